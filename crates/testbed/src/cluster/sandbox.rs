//! Private network, mount and PID namespaces, in which a node can do what nodes do to a machine.
//!
//! When their first process dies, the kernel ends every pod, mount and firewall rule inside.

use std::fs;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use crate::process::Run;
use crate::scratch::Scratch;
use crate::shell::Shell;
use crate::{Daemon, Program};

const ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 77, 0, 1);
const UNSHARE: [&str; 6] = ["--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"];

#[derive(Debug)]
pub(super) struct Sandbox {
    unshare: Daemon,
    shell: Shell,
}

impl Sandbox {
    pub fn check_possible() -> Result<()> {
        ensure!(cfg!(target_os = "linux"), "real pods need Linux");
        let probe = Command::new("unshare").args(UNSHARE).arg("true").read();
        probe.map(drop).context("real pods need root, with permission to create namespaces")
    }

    pub fn create(scratch: &Arc<Scratch>) -> Result<Self> {
        let shell = Shell::new(scratch.path())?;
        let script = scratch.write("sandbox.sh", include_str!("sandbox.sh"))?;
        let mut command = shell.command("unshare");
        command.current_dir(scratch.path()).args(UNSHARE);
        command.arg("sh").arg(script).arg(ADDRESS.to_string());

        let mut unshare = Daemon::spawn(scratch, "sandbox", command)?;
        unshare.await_ready(|| Ok(fs::metadata(scratch.path().join("sandbox-ready"))?))?;
        Ok(Self { shell: shell.in_network_of(unshare.id(), ADDRESS), unshare })
    }

    /// For commands that share the sandbox's network but see the machine's own files.
    pub fn shell(&self) -> &Shell {
        &self.shell
    }

    /// Where this process finds what the sandbox sees at the absolute `path`.
    pub fn outside_path(&self, path: &str) -> PathBuf {
        format!("/proc/{}/root{path}", self.unshare.id()).into()
    }

    /// A program that runs inside all of the namespaces, in the scratch directory.
    pub fn confine(&self, program: Program) -> Result<Command> {
        let unshare = format!("/proc/{}", self.unshare.id());
        let mut command = self.shell.command("nsenter");
        command
            .arg(format!("--mount={unshare}/ns/mnt"))
            .arg(format!("--pid={unshare}/ns/pid_for_children"))
            .arg(format!("--wd={unshare}/cwd"))
            .arg(program.path()?);
        Ok(command)
    }
}
