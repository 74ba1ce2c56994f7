//! The result of running `oplift`, with assertions on it.

use std::{
    io::{Seek, Write},
    process::Command,
};

use serde_json::Value;

use super::assert_mentions;

#[derive(Debug)]
#[must_use]
pub struct CliRun {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    command: String,
}

impl CliRun {
    pub fn execute(command: &mut Command, input: &str) -> Self {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(input.as_bytes()).unwrap();
        file.rewind().unwrap();
        let output = command.stdin(file).output().unwrap();
        Self {
            code: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
            command: format!("{:?}", command.get_args().collect::<Vec<_>>()),
        }
    }

    /// Asserts the exit code, and that each phrase is on stdout or stderr. Returns stdout.
    #[track_caller]
    pub fn exits(self, code: i32, phrases: &[&str]) -> String {
        let both = format!("{}\n{}{}", self.command, self.stdout, self.stderr);
        assert_eq!(self.code, Some(code), "{both}");
        assert_mentions(&format!("{}{}", self.stdout, self.stderr), phrases);
        self.stdout
    }

    #[track_caller]
    pub fn ok(self) -> String {
        self.exits(0, &[])
    }

    #[track_caller]
    pub fn refused(self, phrases: &[&str]) -> String {
        self.exits(1, phrases)
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    #[track_caller]
    pub fn json_stream(self) -> Vec<Value> {
        serde_json::Deserializer::from_str(&self.ok()).into_iter().map(Result::unwrap).collect()
    }
}
