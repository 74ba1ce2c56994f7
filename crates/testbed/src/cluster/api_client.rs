//! Requests to the API server that start no process, for what is polled, watched or sent often.
//!
//! They go through `kubectl proxy` on a Unix socket, which also reaches into a cluster's own network
//! namespace. In HTTP/1.0, a body is simply the rest of the stream.

use std::fmt::Display;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::Program;
use crate::scratch::Scratch;
use crate::shell::Shell;

const SOCKET: &str = "api.sock";

/// How the API server is to read a patch.
#[derive(Clone, Copy, Debug)]
pub enum Patch {
    /// A list of operations.
    Json,
    /// A JSON merge patch.
    Merge,
    /// A server-side apply.
    Apply,
}

#[derive(Clone, Debug)]
pub(super) struct ApiClient {
    socket: PathBuf,
}

struct Response {
    code: u16,
    body: BufReader<UnixStream>,
}

impl ApiClient {
    /// The command that has to run for as long as a client is used.
    pub fn proxy(shell: &Shell) -> Result<Command> {
        let mut command = shell.program(Program::Kubectl)?;
        command.args(["proxy", "--unix-socket", SOCKET]);
        Ok(command)
    }

    pub fn new(scratch: &Scratch) -> Self {
        Self { socket: scratch.path().join(SOCKET) }
    }

    /// Succeeds if the server answers with a success.
    pub fn probe(&self, path: &str) -> Result<()> {
        ensure!(self.read(path)?.is_success(), "{path} is answered with an error");
        Ok(())
    }

    /// Null if it is not found.
    pub fn get(&self, path: &str) -> Result<Value> {
        self.read(path)?.decode(path)
    }

    /// A list whose items have only their metadata; null if it is not found.
    pub fn list_metadata(&self, path: &str) -> Result<Value> {
        let accept = "Accept: application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
        self.send(&format!("GET {path}"), accept, "")?.decode(path)
    }

    /// Null if the object is not found.
    pub fn patch(
        &self,
        path: &str,
        manager: &str,
        kind: Patch,
        patch: &dyn Display,
    ) -> Result<Value> {
        let format = match kind {
            Patch::Json => "json-patch+json",
            Patch::Merge => "merge-patch+json",
            Patch::Apply => "apply-patch+yaml",
        };
        let target = format!("PATCH {path}?fieldManager={manager}");
        self.send(&target, &format!("Content-Type: application/{format}"), &patch.to_string())?
            .decode(path)
    }

    /// Its dependents go in the background, as with kubectl. Null if the object is not found.
    pub fn delete(&self, path: &str) -> Result<Value> {
        let options = r#"{"propagationPolicy": "Background"}"#;
        self.send(&format!("DELETE {path}"), "Content-Type: application/json", options)?
            .decode(path)
    }

    /// The events until the server ends the watch. `path` has the query.
    pub fn watch(&self, path: &str) -> Result<impl Iterator<Item = Value> + use<>> {
        // A line is cut short when the API server is killed.
        let lines = self.read(path)?.body.lines().map_while(Result::ok);
        Ok(lines.filter_map(|line| serde_json::from_str(&line).ok()))
    }

    fn read(&self, path: &str) -> Result<Response> {
        self.send(&format!("GET {path}"), "Accept: */*", "")
    }

    fn send(&self, target: &str, header: &str, body: &str) -> Result<Response> {
        let mut stream = UnixStream::connect(&self.socket).context("cannot reach kubectl proxy")?;
        let headers = format!(
            "Host: localhost\r\nUser-Agent: testbed\r\n{header}\r\nContent-Length: {}",
            body.len()
        );
        stream.write_all(format!("{target} HTTP/1.0\r\n{headers}\r\n\r\n{body}").as_bytes())?;
        let mut body = BufReader::new(stream);
        let lines = body.by_ref().lines().map_while(Result::ok);
        let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        let code = head.first().and_then(|it| it.split(' ').nth(1)?.parse().ok());
        Ok(Response { code: code.context("kubectl proxy gave no answer")?, body })
    }
}

impl Response {
    fn is_success(&self) -> bool {
        (200..300).contains(&self.code)
    }

    fn decode(mut self, path: &str) -> Result<Value> {
        // For a group whose last CRD has just been deleted, this answer is not JSON.
        if self.code == 404 {
            return Ok(Value::Null);
        }
        let answer = std::io::read_to_string(&mut self.body)?;
        let body: Value =
            serde_json::from_str(&answer).with_context(|| format!("{path}: {answer}"))?;
        ensure!(self.is_success(), "{path}: {}", text(&body["message"]));
        Ok(body)
    }
}

pub(super) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
