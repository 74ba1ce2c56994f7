//! Background processes that cannot outlive their owner.
//!
//! Each one joins the process group of a watchdog, which kills that group when its standard input
//! ends. Only the owner holds the other end of that pipe, so dropping and dying have one effect.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use crate::eventually;
use crate::process::{Run, cannot_start};
use crate::scratch::Scratch;

const WATCHDOG: &str = "read -r _; kill -s KILL 0";
const START_TIMEOUT: Duration = Duration::from_mins(3);
const STOP_TIMEOUT: Duration = Duration::from_mins(1);
const LOG_LINES_IN_ERRORS: usize = 20;

/// A running program with a log file. Dropping it kills the program and its children.
#[derive(Debug)]
pub struct Daemon {
    name: String,
    log: PathBuf,
    child: Child,
    watchdog: Child,
    _scratch: Arc<Scratch>,
}

impl Daemon {
    pub(crate) fn spawn(scratch: &Arc<Scratch>, name: &str, command: Command) -> Result<Self> {
        Self::start(scratch, name, command, None)
    }

    fn start(
        scratch: &Arc<Scratch>,
        name: &str,
        mut command: Command,
        stdout: Option<Stdio>,
    ) -> Result<Self> {
        let log = scratch.path().join(format!("{name}.log"));
        let file = File::options().create(true).append(true).open(&log)?;
        let watchdog = Command::new("sh")
            .args(["-c", WATCHDOG, "watchdog"])
            .stdin(Stdio::piped())
            .stdout(scratch.lease()?)
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .context("cannot start sh")?;
        let child = command
            .stdin(Stdio::null())
            .stdout(stdout.unwrap_or(file.try_clone()?.into()))
            .stderr(file)
            .process_group(watchdog.id().try_into()?)
            .spawn()
            .with_context(|| cannot_start(&command))?;
        Ok(Self { name: name.to_owned(), log, child, watchdog, _scratch: Arc::clone(scratch) })
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// All that it, and any earlier daemon of the same name, has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Whether the program has ended by itself.
    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().is_ok_and(|status| status.is_some())
    }

    /// Sends the program a signal, such as `STOP`.
    pub fn signal(&self, name: &str) -> Result<()> {
        Command::new("sh").args(["-c", &format!("kill -s {name} {}", self.id())]).read().map(drop)
    }

    /// Sends SIGTERM and waits for the program to exit.
    pub fn terminate(mut self) -> Result<()> {
        if self.child.try_wait()?.is_none() {
            self.signal("TERM")?;
        }
        let what = format!("{} to exit on SIGTERM", self.name);
        eventually(&what, STOP_TIMEOUT, || Ok(self.child.try_wait()?)).map(drop)
    }

    /// Waits until `probe` succeeds, giving up at once if the program exits.
    pub(crate) fn await_ready<T>(&mut self, mut probe: impl FnMut() -> Result<T>) -> Result<()> {
        eventually("it to be ready", START_TIMEOUT, || match self.child.try_wait()? {
            Some(status) => Ok(Some(Err(anyhow!("it ended with {status}")))),
            None => probe().map(|_| Some(Ok(()))),
        })
        .flatten()
        .with_context(|| format!("{} did not start. Its log ends:\n{}", self.name, self.tail()))
    }

    /// The last lines of its log.
    pub fn tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(LOG_LINES_IN_ERRORS)..].join("\n")
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        // `wait` first closes the watchdog's standard input, which sets it off.
        let _ = self.watchdog.wait();
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[cfg(test)]
mod tests {
    use std::io::read_to_string;

    use super::*;

    fn sh(script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        command
    }

    #[test]
    fn dropping_kills_grandchildren_and_removes_the_directory() -> Result<()> {
        let scratch = Scratch::new()?;
        let dir = scratch.path().to_owned();
        let script = sh("(sleep 60; echo survived) & echo started >&2; wait");
        let mut daemon = Daemon::start(&scratch, "parent", script, Some(Stdio::piped()))?;
        let stdout = daemon.child.stdout.take().unwrap();
        daemon.await_ready(|| fs::read(dir.join("parent.log"))?.pop().context("silent"))?;

        drop(scratch);
        assert!(dir.exists(), "the daemon still needs it");
        drop(daemon);
        assert!(!dir.exists());
        assert_eq!(read_to_string(stdout)?, "");
        Ok(())
    }

    #[test]
    fn terminate_lets_the_program_finish() -> Result<()> {
        let scratch = Scratch::new()?;
        let script = sh("trap 'echo bye; exit' TERM; echo hello; sleep 60 & wait");
        let daemon = Daemon::spawn(&scratch, "polite", script)?;
        eventually("a greeting", START_TIMEOUT, || Ok(daemon.log().pop()))?;

        daemon.terminate()?;
        let log = fs::read_to_string(scratch.path().join("polite.log"))?;
        assert_eq!(log, "hello\nbye\n");
        Ok(())
    }

    #[test]
    fn an_early_exit_is_reported_with_the_log() -> Result<()> {
        let mut daemon = Daemon::spawn(&Scratch::new()?, "broken", sh("echo bad flag; exit 2"))?;
        let error = daemon.await_ready(|| sh("false").read()).unwrap_err();
        assert_eq!(
            format!("{error:#}"),
            "broken did not start. Its log ends:\nbad flag: it ended with exit status: 2"
        );
        Ok(())
    }
}
