//! A throwaway OCI registry, open and over plain HTTP unless it is secured.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use serde_json::json;

use crate::image::Image;
use crate::port::Port;
use crate::process::Run;
use crate::scratch::Scratch;
use crate::shell::Shell;
use crate::{Daemon, Program, programs, tls};

/// The bcrypt hash of [`Registry::PASSWORD`].
const PASSWORD_HASH: &str = "$2b$04$/h7gfGPK4dMBZFSDIPcrEuuiD.LTPiykprLYjsfa4QWwC1ug.Nn8K";

/// A registry that anyone who can reach it may push to. Dropping it removes it and its content.
#[derive(Debug)]
pub struct Registry {
    state: Mutex<RegistryState>,
    server: Server,
    host: String,
    shell: Shell,
    scratch: Arc<Scratch>,
    _port: Port,
}

#[derive(Debug)]
enum Server {
    /// The reference implementation, which is the stricter of the two.
    Distribution(PathBuf),
    /// The same, with TLS and a password.
    Secured(PathBuf),
    Crane,
}

#[derive(Debug, Default)]
struct RegistryState {
    daemon: Option<Daemon>,
    /// Crane keeps manifests in memory only, so tagged images wait here while it is down.
    saved: Vec<(String, PathBuf)>,
}

impl Registry {
    /// The one user of a secured registry.
    pub const USER: &str = "robot";
    /// That user's password.
    pub const PASSWORD: &str = "hunter2";

    /// Fails if this machine lacks the reference implementation. Crane, which then stands in, cannot
    /// be secured, and serves no damaged blob.
    pub fn check_distribution() -> Result<()> {
        Self::distribution().map(drop)
    }

    /// Starts a registry that demands a password, under the authority `ca.crt` in [`dir`](Self::dir).
    pub fn start_secured() -> Result<Self> {
        let scratch = Scratch::new()?;
        let shell = Shell::new(scratch.path())?;
        tls::write_certificate(&scratch, "registry", vec![shell.address().to_string()])?;
        scratch.write("htpasswd", format!("{}:{PASSWORD_HASH}", Self::USER))?;
        Self::start_as(Server::Secured(Self::distribution()?), &scratch, &shell)
    }

    fn distribution() -> Result<PathBuf> {
        programs::find_installed("docker-registry").context("docker-registry is not installed")
    }

    /// Starts a registry on a free loopback port.
    pub fn start() -> Result<Self> {
        let scratch = Scratch::new()?;
        Self::start_in(&scratch, &Shell::new(scratch.path())?)
    }

    pub(crate) fn start_in(scratch: &Arc<Scratch>, shell: &Shell) -> Result<Self> {
        let server = Self::distribution().map_or(Server::Crane, Server::Distribution);
        Self::start_as(server, scratch, shell)
    }

    fn start_as(server: Server, scratch: &Arc<Scratch>, shell: &Shell) -> Result<Self> {
        let port = Port::reserve()?;
        let registry = Self {
            state: Mutex::default(),
            server,
            host: format!("{}:{port}", shell.address()),
            shell: shell.clone(),
            scratch: Arc::clone(scratch),
            _port: port,
        };
        registry.resume()?;
        Ok(registry)
    }

    /// Its address and port, as they begin an image reference.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// A command that can reach the registry and sees none of the user's credentials.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        self.shell.command(program)
    }

    /// A directory that is removed with the registry.
    pub fn dir(&self) -> &Path {
        self.scratch.path()
    }

    /// Pushes `image` as `name` (`repository:tag`) and returns a reference pinned by digest.
    pub fn push(&self, image: &Image, name: &str) -> Result<String> {
        image.push(self.crane()?, &format!("{}/{name}", self.host))
    }

    /// Runs crane where it can reach the registry, and returns what it prints.
    pub fn run_crane(&self, args: &[&str]) -> Result<String> {
        Ok(self.crane()?.args(args).read()?.trim().into())
    }

    /// How many requests it has answered since it last started.
    pub fn requests(&self) -> usize {
        let log = self.state().daemon.as_ref().map(Daemon::log).unwrap_or_default();
        log.lines().filter(|line| line.contains(" /v2/")).count()
    }

    /// Takes the registry down: connections are refused until [`resume`](Self::resume).
    pub fn stop(&self) -> Result<()> {
        let mut state = self.state();
        if state.daemon.is_some() && matches!(self.server, Server::Crane) {
            state.saved = self.save_images()?;
        }
        state.daemon = None;
        Ok(())
    }

    /// Brings the registry back, on the same port and with the same content.
    pub fn resume(&self) -> Result<()> {
        let mut state = self.state();
        if state.daemon.is_some() {
            return Ok(());
        }
        let mut daemon = Daemon::spawn(&self.scratch, "registry", self.serve()?)?;
        let mut probe = self.crane()?;
        probe.args(["catalog", &self.host]);
        daemon.await_ready(|| match probe.read() {
            Err(refusal) if refusal.to_string().contains("UNAUTHORIZED") => Ok(String::new()),
            answer => answer,
        })?;
        state.daemon = Some(daemon);
        for (reference, layout) in state.saved.drain(..) {
            self.crane()?.arg("push").arg(&layout).arg(reference).read()?;
            std::fs::remove_dir_all(layout)?;
        }
        Ok(())
    }

    /// The file that holds the blob `sha256:…`, for tests that damage it.
    pub fn blob_path(&self, digest: &str) -> PathBuf {
        let hash = digest.trim_start_matches("sha256:");
        self.storage().join(match self.server {
            Server::Distribution(_) | Server::Secured(_) => {
                format!("docker/registry/v2/blobs/sha256/{hash:.2}/{hash}/data")
            }
            Server::Crane => format!("sha256/{hash}"),
        })
    }

    fn serve(&self) -> Result<Command> {
        match &self.server {
            Server::Distribution(program) | Server::Secured(program) => {
                let mut config = json!({
                    "version": "0.1",
                    "http": {"addr": self.host},
                    "storage": {
                        "filesystem": {"rootdirectory": self.storage()},
                        "delete": {"enabled": true},
                    },
                });
                if matches!(self.server, Server::Secured(_)) {
                    let file = |name| self.dir().join(name);
                    config["http"]["tls"] =
                        json!({"certificate": file("registry.crt"), "key": file("registry.key")});
                    config["auth"] =
                        json!({"htpasswd": {"realm": "testbed", "path": file("htpasswd")}});
                }
                let config = self.scratch.write("registry.json", config.to_string())?;
                let mut command = self.command(program);
                command.arg("serve").arg(config);
                Ok(command)
            }
            Server::Crane => {
                std::fs::create_dir_all(self.storage())?;
                let mut command = self.crane()?;
                command.args(["registry", "serve", "--address", &self.host, "--disk"]);
                command.arg(self.storage());
                Ok(command)
            }
        }
    }

    fn save_images(&self) -> Result<Vec<(String, PathBuf)>> {
        let list = |verb, of: &str| self.crane()?.args([verb, "--full-ref", of]).read();
        let mut saved = Vec::new();
        for repository in list("catalog", &self.host)?.lines() {
            for reference in list("ls", repository)?.lines() {
                let layout = self.dir().join(format!("parked-{}", saved.len()));
                let pull = ["pull", "--format=oci", reference];
                self.crane()?.args(pull).arg(&layout).read()?;
                saved.push((reference.to_owned(), layout));
            }
        }
        Ok(saved)
    }

    fn crane(&self) -> Result<Command> {
        let mut crane = self.shell.program(Program::Crane)?;
        crane.arg("--insecure");
        Ok(crane)
    }

    fn storage(&self) -> PathBuf {
        self.dir().join("registry")
    }

    fn state(&self) -> MutexGuard<'_, RegistryState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
