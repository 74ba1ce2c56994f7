//! Saves the content of etcd, and puts it back. It uses etcd's JSON gateway, where bytes are base64.

use std::collections::BTreeMap;
use std::io::{Write, read_to_string};
use std::net::TcpStream;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::port::Port;

/// The range of all keys that begin with `/registry/`, which is where Kubernetes stores objects.
const OBJECTS: [&str; 2] = ["/registry/", "/registry0"];
/// etcd's default for `--max-txn-ops`.
const OPERATIONS_PER_TRANSACTION: usize = 128;

/// Values by key, both in base64.
#[derive(Debug)]
pub(super) struct Content(BTreeMap<String, String>);

#[derive(Deserialize)]
struct KeyValue {
    key: String,
    #[serde(default)]
    value: String,
}

impl Content {
    pub fn read(etcd: &Port) -> Result<Self> {
        Self::range(etcd, false)
    }

    fn range(etcd: &Port, keys_only: bool) -> Result<Self> {
        let [key, end] = OBJECTS.map(|key| BASE64_STANDARD.encode(key));
        let mut range =
            call(etcd, "range", &json!({"key": key, "range_end": end, "keys_only": keys_only}))?;
        let pairs: Vec<KeyValue> = serde_json::from_value(range["kvs"].take())?;
        Ok(Self(pairs.into_iter().map(|it| (it.key, it.value)).collect()))
    }

    pub fn without(mut self, key: &str) -> Self {
        self.0.remove(&BASE64_STANDARD.encode(key));
        self
    }

    /// Makes etcd hold exactly this, and returns how many keys differed.
    pub fn restore(&self, etcd: &Port) -> Result<usize> {
        // The gateway returns at most 4 MiB, so what was added goes before any value is read.
        let (Self(saved), Self(current)) = (self, Self::range(etcd, true)?);
        let added = current.keys().filter(|key| !saved.contains_key(*key));
        let deleted = commit(etcd, added.map(|key| json!({"request_delete_range": {"key": key}})))?;

        let Self(current) = Self::read(etcd)?;
        let changed = saved.iter().filter(|(key, value)| current.get(*key) != Some(value));
        let puts = changed.map(|(key, value)| json!({"request_put": {"key": key, "value": value}}));
        Ok(deleted + commit(etcd, puts)?)
    }
}

/// Returns the number of operations.
fn commit(etcd: &Port, operations: impl Iterator<Item = Value>) -> Result<usize> {
    let operations: Vec<Value> = operations.collect();
    for operations in operations.chunks(OPERATIONS_PER_TRANSACTION) {
        call(etcd, "txn", &json!({"success": operations}))?;
    }
    Ok(operations.len())
}

/// In HTTP/1.0, a body is simply the rest of the stream.
fn call(etcd: &Port, method: &str, request: &Value) -> Result<Value> {
    let mut stream = TcpStream::connect(format!("127.0.0.1:{etcd}"))?;
    let body = request.to_string();
    let head = format!("POST /v3/kv/{method} HTTP/1.0\r\nContent-Length: {}", body.len());
    stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes())?;
    let answer = read_to_string(stream)?;
    let (head, body) = answer.split_once("\r\n\r\n").context("etcd's answer has no body")?;
    ensure!(head.starts_with("HTTP/1.0 200"), "etcd refused a {method}: {body}");
    Ok(serde_json::from_str(body)?)
}
