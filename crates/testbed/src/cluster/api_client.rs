//! Requests to the API server by curl, for what is polled or watched.
//!
//! kubectl takes several times as long to start, which added up to a quarter of the tests' CPU time.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, bail};
use serde_json::Value;

use crate::process::Run;
use crate::scratch::Scratch;
use crate::shell::Shell;

#[derive(Clone, Copy, Debug)]
pub(super) enum Patch {
    Json,
    Merge,
}

#[derive(Clone, Debug)]
pub(super) struct ApiClient {
    shell: Shell,
    server: String,
    config: PathBuf,
}

impl ApiClient {
    pub fn new(scratch: &Scratch, shell: &Shell, server: String, token: &str) -> Result<Self> {
        let authority = scratch.path().join("ca.crt");
        let config = format!(
            "silent\nshow-error\ngloboff\ncacert = \"{}\"\noauth2-bearer = {token}\n",
            authority.display()
        );
        Ok(Self { shell: shell.clone(), server, config: scratch.write("curl.conf", config)? })
    }

    /// Succeeds if the server answers with a success.
    pub fn probe(&self, path: &str) -> Result<()> {
        self.curl(path).arg("--fail").read().map(drop)
    }

    /// Null if it is not found.
    pub fn get(&self, path: &str) -> Result<Value> {
        decode(path, &self.curl(path).read()?)
    }

    /// Null if the object is not found.
    pub fn patch(&self, path: &str, manager: &str, kind: Patch, patch: &Value) -> Result<Value> {
        let content_type = match kind {
            Patch::Json => "Content-Type: application/json-patch+json",
            Patch::Merge => "Content-Type: application/merge-patch+json",
        };
        let mut curl = self.curl(&format!("{path}?fieldManager={manager}"));
        curl.args(["--request", "PATCH", "--header", content_type, "--data-binary", "@-"]);
        decode(path, &curl.read_with_input(&patch.to_string())?)
    }

    /// A command that prints watch events until it is killed. `path` has the query.
    pub fn watch(&self, path: &str) -> Command {
        let curl = self.curl(path);
        let mut command = self.shell.command("sh");
        // The API server ends every watch after a while.
        command.args(["-c", r#"while :; do "$@" --no-buffer; echo; sleep 1; done"#, "watch"]);
        command.arg(curl.get_program()).args(curl.get_args());
        command
    }

    fn curl(&self, path: &str) -> Command {
        let mut curl = self.shell.command("curl");
        curl.args(["--disable", "--config"]).arg(&self.config);
        curl.arg(format!("{}{path}", self.server));
        curl
    }
}

fn decode(path: &str, answer: &str) -> Result<Value> {
    let body: Value = serde_json::from_str(answer).with_context(|| format!("{path}: {answer}"))?;
    match body["kind"].as_str() {
        Some("Status") if body["reason"] == "NotFound" => Ok(Value::Null),
        Some("Status") => bail!("{path}: {}", body["message"]),
        _ => Ok(body),
    }
}
