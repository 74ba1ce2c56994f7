//! The environment that commands run in: the testbed's, never the user's.

use std::ffi::{OsStr, OsString};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::process::Run;
use crate::{Program, programs};

/// Variables that would lead a command to a proxy, or to the user's own cluster and credentials.
const REMOVED: [&str; 14] = [
    "ALL_PROXY",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "all_proxy",
    "http_proxy",
    "https_proxy",
    "no_proxy",
    "KUBECACHEDIR",
    "KUBERNETES_SERVICE_HOST",
    "REGISTRY_AUTH_FILE",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_RUNTIME_DIR",
];

/// Makes commands whose home is a scratch directory.
#[derive(Clone, Debug)]
pub(crate) struct Shell {
    dir: PathBuf,
    path: OsString,
    address: Ipv4Addr,
    network_of: Option<u32>,
}

impl Shell {
    pub fn new(dir: &Path) -> Result<Self> {
        Ok(Self {
            dir: dir.to_owned(),
            path: programs::search_path()?,
            address: Ipv4Addr::LOCALHOST,
            network_of: None,
        })
    }

    /// The same, inside the network namespace of process `pid`, where servers use `address`.
    pub fn in_network_of(self, pid: u32, address: Ipv4Addr) -> Self {
        Self { address, network_of: Some(pid), ..self }
    }

    /// The same, with another home.
    pub fn in_dir(self, dir: &Path) -> Self {
        Self { dir: dir.to_owned(), ..self }
    }

    /// Where servers listen so that every client, pods included, can reach them.
    pub fn address(&self) -> Ipv4Addr {
        self.address
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = match self.network_of {
            None => Command::new(program),
            Some(pid) => {
                let mut nsenter = Command::new("nsenter");
                nsenter.arg(format!("--net=/proc/{pid}/ns/net"));
                nsenter.arg("--").arg(program);
                nsenter
            }
        };
        for name in REMOVED {
            command.env_remove(name);
        }
        command
            .env("PATH", &self.path)
            .env("HOME", &self.dir)
            // Go programs that live for seconds spend much of their time collecting garbage.
            .env("GOGC", "400")
            .env("KUBECONFIG", self.dir.join("admin.kubeconfig"))
            .env("DOCKER_CONFIG", self.dir.join(".docker"))
            .env("XDG_CACHE_HOME", self.dir.join(".cache"));
        command
    }

    /// A pinned program that runs in the scratch directory, so its flags can name files briefly.
    pub fn program(&self, program: Program) -> Result<Command> {
        let mut command = self.command(program.path()?);
        command.current_dir(&self.dir);
        Ok(command)
    }

    pub fn kubectl(&self, args: &[&str]) -> Result<String> {
        self.command(Program::Kubectl.path()?).args(args).read()
    }
}
