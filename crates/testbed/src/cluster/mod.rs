//! A throwaway Kubernetes cluster, with a registry beside it.

mod api_client;
mod audit;
mod control_plane;
mod credentials;
mod deploy;
mod etcd;
mod injector;
mod node;
mod planned_writes;
mod reuse;
mod sandbox;
mod simulator;
mod snapshot;

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::process::Run;
use crate::scratch::Scratch;
use crate::shell::Shell;
use crate::{Daemon, Program, Registry};
use api_client::ApiClient;
pub use api_client::Patch;
pub use audit::AuditEntry;
use control_plane::ControlPlane;
pub use deploy::Images;
use node::RealNode;
use planned_writes::ControllerLogs;
use sandbox::Sandbox;

/// How the names of the Secrets that hold oplift's backups begin.
pub const BACKUP_PREFIX: &str = "oplift-backup-";

/// Whether a cluster's pods really run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pods {
    /// A kubelet runs them, in a network that has no way out. This takes root on Linux.
    Real,
    /// They are marked ready without running, and admission webhooks are not called.
    /// A pod with `never-ready` in an image name stays in `ImagePullBackOff`, and one with
    /// `exits-with-error` fails. oplift's webhooks get a CA, unless `never-injected` is in their name.
    Simulated,
}

impl Pods {
    /// Real pods where they are possible; otherwise simulated ones, saying why on standard error.
    pub fn best_available() -> Self {
        match Self::Real.prepare() {
            Ok(()) => Self::Real,
            Err(reason) => {
                eprintln!("Pods will be simulated: {reason:#}");
                Self::Simulated
            }
        }
    }

    /// Gets the programs that such a cluster needs, or explains why this machine cannot run one.
    pub fn prepare(self) -> Result<()> {
        let mut programs = control_plane::PROGRAMS.to_vec();
        if self == Self::Real {
            Sandbox::check_possible()?;
            programs.extend(node::PROGRAMS);
        }
        programs.extend([Program::Kubectl, Program::Crane]);
        programs.iter().try_for_each(|p| p.path().map(drop))
    }
}

/// A running cluster. Dropping it, or the death of this process, removes every trace of it.
#[derive(Debug)]
pub struct Cluster {
    // Fields drop in order: clients go before what they use.
    controller_logs: Mutex<ControllerLogs>,
    _node: Option<RealNode>,
    control_plane: Arc<ControlPlane>,
    registry: Registry,
    _sandbox: Option<Sandbox>,
    scratch: Arc<Scratch>,
    shell: Shell,
    pods: Pods,
}

impl Cluster {
    /// Starts a cluster and waits until it can take pods.
    pub fn start(pods: Pods) -> Result<Self> {
        Self::start_with(pods, |_, shell| ControlPlane::start(shell, pods).map(Arc::new))
    }

    /// An empty cluster with simulated pods. Its API server may have served an earlier cluster from
    /// this function, which saves most of the time to start, and it runs until this process ends.
    pub fn start_or_reuse() -> Result<Self> {
        Self::start_with(Pods::Simulated, reuse::control_plane)
    }

    fn start_with(
        pods: Pods,
        control_plane: impl FnOnce(&Arc<Scratch>, &Shell) -> Result<Arc<ControlPlane>>,
    ) -> Result<Self> {
        pods.prepare()?;
        let scratch = Scratch::new()?;
        let (sandbox, shell) = match pods {
            Pods::Real => {
                let sandbox = Sandbox::create(&scratch)?;
                let shell = sandbox.shell().clone();
                (Some(sandbox), shell)
            }
            Pods::Simulated => (None, Shell::new(scratch.path())?),
        };
        let registry = Registry::start_in(&scratch, &shell)?;
        let control_plane = control_plane(&scratch, &shell)?;
        control_plane.copy_client_files(&scratch)?;
        let node =
            sandbox.as_ref().map(|it| RealNode::start(&scratch, it, &registry)).transpose()?;
        Ok(Self {
            controller_logs: Mutex::default(),
            _node: node,
            control_plane,
            registry,
            _sandbox: sandbox,
            scratch,
            shell,
            pods,
        })
    }

    /// Whether its pods really run.
    pub fn pods(&self) -> Pods {
        self.pods
    }

    /// The registry, which commands and real pods can reach.
    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    /// Starts another registry that commands and real pods can reach.
    pub fn start_registry(&self) -> Result<Registry> {
        let registry = Registry::start_in(&Scratch::new()?, &self.shell)?;
        node::pull_from(&self.scratch, registry.host(), &registry)?;
        Ok(registry)
    }

    /// Where the kubeconfig and the logs of its clients are. The directory is removed with the cluster.
    pub fn dir(&self) -> &Path {
        self.scratch.path()
    }

    /// A command that reaches this cluster, as the user `admin`, and no other.
    ///
    /// Helm and skopeo are on its PATH once [`Program::path`] has been asked for them.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        self.shell.command(program)
    }

    /// Runs a command in the background, logging to `NAME.log` in [`dir`](Self::dir).
    pub fn spawn(&self, name: &str, command: Command) -> Result<Daemon> {
        Daemon::spawn(&self.scratch, name, command)
    }

    /// Kills the API server, and waits until another is ready on the same port and storage.
    pub fn restart_api_server(&self) -> Result<()> {
        self.control_plane.restart_api_server()
    }

    /// Runs kubectl and returns its standard output. An error carries its standard error.
    pub fn kubectl(&self, args: &[&str]) -> Result<String> {
        self.shell.kubectl(args)
    }

    /// Applies YAML or JSON, server-side.
    pub fn apply(&self, manifest: &str) -> Result<String> {
        self.command(Program::Kubectl.path()?)
            // The server refuses unknown fields in any case, and validating would fetch its OpenAPI.
            .args(["apply", "--server-side", "--validate=false", "--filename=-"])
            .read_with_input(manifest)
    }

    /// The result of `kubectl get ARGS`; null if `--ignore-not-found` found nothing.
    pub fn get(&self, args: &[&str]) -> Result<Value> {
        let json = self.kubectl(&[&["get", "--output=json"], args].concat())?;
        if json.is_empty() {
            return Ok(Value::Null);
        }
        serde_json::from_str(&json).context("kubectl did not print JSON")
    }

    /// The object or list at a path of the API; null if it is not found. Cheaper than [`get`](Self::get).
    pub fn get_path(&self, path: &str) -> Result<Value> {
        self.control_plane.client.get(path)
    }

    /// Patches the object at a path of the API as `manager`, and fails if it is not found.
    pub fn patch_path(&self, path: &str, manager: &str, kind: Patch, patch: &Value) -> Result<()> {
        let patched = self.control_plane.client.patch(path, manager, kind, patch)?;
        ensure!(!patched.is_null(), "{path} is not found");
        Ok(())
    }

    /// Asks for the deletion of the object at a path of the API, and returns its uid.
    pub fn delete_path(&self, path: &str) -> Result<String> {
        let answer = self.control_plane.client.delete(path)?;
        // The answer is the object, or a Status that names it.
        let uid = answer["metadata"]["uid"].as_str().or(answer["details"]["uid"].as_str());
        uid.map(String::from).with_context(|| format!("{path} is not found"))
    }

    /// Every request that the API server has answered, in the order it received them.
    pub fn audit(&self) -> Result<Vec<AuditEntry>> {
        audit::read(&self.control_plane.audit_log())
    }
}
