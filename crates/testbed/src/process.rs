//! Running a command to its end, with errors that say what ran and what it printed.

use std::ffi::OsStr;
use std::fs;
use std::io::{Seek, Write};
use std::iter::once;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// Ways to run a [`Command`] that treat a non-zero exit as an error.
pub trait Run {
    /// Runs it and returns its standard output. An error carries its standard error.
    fn read(&mut self) -> Result<String>;

    /// Like [`read`](Run::read), with `input` on standard input.
    fn read_with_input(&mut self, input: &str) -> Result<String>;

    /// Runs it with its output going where ours does.
    fn run(&mut self) -> Result<()>;
}

impl Run for Command {
    fn read(&mut self) -> Result<String> {
        let output = self.output().with_context(|| cannot_start(self))?;
        ensure!(
            output.status.success(),
            "`{}` failed ({}): {}",
            command_line(self),
            output.status,
            String::from_utf8_lossy(&output.stderr).trim_end()
        );
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    fn read_with_input(&mut self, input: &str) -> Result<String> {
        // Unlike a pipe, a file cannot fill up while the child is busy writing.
        let mut file = tempfile::tempfile()?;
        file.write_all(input.as_bytes())?;
        file.rewind()?;
        self.stdin(file).read()
    }

    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| cannot_start(self))?;
        ensure!(status.success(), "`{}` failed ({status})", command_line(self));
        Ok(())
    }
}

/// Writes an executable script that runs `command`, in its environment, with any further arguments.
pub fn write_launcher(path: &Path, command: &Command) -> Result<()> {
    let mut lines = vec!["#!/bin/sh".to_owned()];
    lines.extend(command.get_envs().map(|(name, value)| match value {
        Some(value) => format!("export {}={}", name.display(), quote(value)),
        None => format!("unset {}", name.display()),
    }));
    lines.push(format!("exec {} \"$@\"\n", command_line(command)));
    fs::write(path, lines.join("\n"))
        .with_context(|| format!("cannot write {}", path.display()))?;
    make_executable(path)
}

/// Quotes a word for a POSIX shell, if it needs that.
pub fn quote(word: impl AsRef<OsStr>) -> String {
    let word = word.as_ref().to_string_lossy();
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_=+./:,@".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        word.into_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

pub(crate) fn make_executable(path: &Path) -> Result<()> {
    Ok(fs::set_permissions(path, fs::Permissions::from_mode(0o755))?)
}

pub(crate) fn cannot_start(command: &Command) -> String {
    let program = command.get_program().display();
    format!("cannot start {program}; is it installed and on PATH?")
}

fn command_line(command: &Command) -> String {
    let words = once(command.get_program()).chain(command.get_args());
    words.map(quote).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_names_the_command_and_carries_its_stderr() {
        let mut command = Command::new("sh");
        command.args(["-c", "cat >&2; exit 3"]);
        assert_eq!(
            command.read_with_input("oops").unwrap_err().to_string(),
            "`sh -c 'cat >&2; exit 3'` failed (exit status: 3): oops"
        );
    }

    #[test]
    fn a_launcher_keeps_environment_and_arguments_intact() -> Result<()> {
        let dir = tempfile::tempdir()?;
        let launcher = dir.path().join("launcher");
        let mut command = Command::new("sh");
        command.args(["-c", r#"echo "$SET|${REMOVED-gone}|$0""#]);
        write_launcher(&launcher, command.env("SET", "it's $x").env_remove("REMOVED"))?;

        let mut launch = Command::new("sh");
        launch.arg(launcher).arg("a b").env("REMOVED", "here");
        assert_eq!(launch.read()?, "it's $x|gone|a b\n");
        Ok(())
    }
}
