//! Shows commands as a user would type them, runs exactly that, and checks what happens.

use std::io::{self, BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};

pub struct Narrator {
    /// A shell script that every command starts from.
    environment: PathBuf,
    dir: PathBuf,
}

/// What a command printed, on either stream.
pub struct PrintedText(String);

pub fn chapter(title: &str, introduction: &str) {
    println!("\n== {title} ==");
    say(introduction);
}

pub fn say(text: &str) {
    println!("\n{text}");
}

impl Narrator {
    pub fn new(environment: PathBuf, dir: PathBuf) -> Self {
        Self { environment, dir }
    }

    /// Runs a command that must succeed.
    pub fn run(&self, line: &str) -> Result<PrintedText> {
        self.expect(0, line)
    }

    /// Runs a command that must be refused.
    pub fn refused(&self, line: &str) -> Result<PrintedText> {
        self.expect(1, line)
    }

    fn expect(&self, code: i32, line: &str) -> Result<PrintedText> {
        println!("\n$ {line}");
        let (reader, writer) = io::pipe()?;
        let mut shell = Command::new("sh")
            .args(["-c", &format!(". \"$0\"\n{line}")])
            .arg(&self.environment)
            .current_dir(&self.dir)
            .stdin(Stdio::null())
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .spawn()?;
        let mut printed = Vec::new();
        for text in BufReader::new(reader).lines() {
            let text = text?;
            println!("  {text}");
            printed.push(text);
        }
        let status = shell.wait()?;
        ensure!(
            status.code() == Some(code),
            "the command above should have exited with {code}, but ended with {status}"
        );
        Ok(PrintedText(printed.join("\n")))
    }
}

impl PrintedText {
    pub fn shows(&self, text: &str) -> Result<()> {
        ensure!(self.0.contains(text), "the command above should have printed {text:?}");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_outcome_but_the_expected_one_fails_the_demo() -> Result<()> {
        let dir = tempfile::tempdir()?;
        let environment = dir.path().join("env.sh");
        std::fs::write(&environment, "WHY=Conflict")?;
        let narrator = Narrator::new(environment, dir.path().to_owned());

        narrator.refused("echo $WHY >&2; exit 1")?.shows("Conflict")?;
        assert!(narrator.run("echo fine")?.shows("Conflict").is_err());
        assert!(narrator.run("exit 1").is_err());
        assert!(narrator.refused("exit 0").is_err());
        assert!(narrator.refused("exit 2").is_err());
        Ok(())
    }
}
