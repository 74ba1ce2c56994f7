//! etcd, the API server and the built-in controllers.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;

use super::{ApiClient, Pods, audit, credentials, simulator};
use crate::port::Port;
use crate::programs::GO_ARCH;
use crate::scratch::Scratch;
use crate::shell::Shell;
use crate::{Daemon, Program};

pub(super) const PROGRAMS: [Program; 3] =
    [Program::Etcd, Program::KubeApiserver, Program::KubeControllerManager];

const SERVICE_RANGE: &str = "10.79.0.0/16";
const KUBERNETES_SERVICE: &str = "10.79.0.1";

/// What its clients need. The rest of its directory is its own.
const CLIENT_FILES: [&str; 5] =
    ["ca.crt", "ca.key", "admin.kubeconfig", "control-plane.kubeconfig", "node.kubeconfig"];

#[derive(Debug)]
pub(super) struct ControlPlane {
    pub client: ApiClient,
    _proxy: Daemon,
    controllers: Mutex<Option<Daemon>>,
    api_server: Mutex<Option<Daemon>>,
    _etcd: Daemon,
    ports: [Port; 3],
    scratch: Arc<Scratch>,
    shell: Shell,
    pods: Pods,
}

impl ControlPlane {
    /// It runs in the network of `shell`, and in a directory of its own.
    pub fn start(shell: &Shell, pods: Pods) -> Result<Self> {
        let scratch = Scratch::new()?;
        let shell = shell.clone().in_dir(scratch.path());
        let [api, storage, peers] = [Port::reserve()?, Port::reserve()?, Port::reserve()?];
        let address = shell.address().to_string();
        let server = format!("https://{address}:{api}");
        credentials::write_users(&scratch, &server)?;
        credentials::write_keys(&scratch, vec![address, KUBERNETES_SERVICE.to_owned()])?;
        scratch.write("audit-policy.json", audit::policy().to_string())?;

        let etcd = Daemon::spawn(&scratch, "etcd", etcd(&shell, &storage, &peers)?)?;
        let proxy = Daemon::spawn(&scratch, "kubectl-proxy", ApiClient::proxy(&shell)?)?;
        let client = ApiClient::new(&scratch);
        let api_server =
            start_api_server(&scratch, api_server(&shell, &api, &storage, pods)?, &client)?;
        if pods == Pods::Simulated {
            simulator::start(&scratch, &client)?;
        }
        let control_plane = Self {
            client,
            _proxy: proxy,
            controllers: Mutex::default(),
            api_server: Mutex::new(Some(api_server)),
            _etcd: etcd,
            ports: [api, storage, peers],
            scratch,
            shell,
            pods,
        };
        control_plane.start_controllers()?;
        Ok(control_plane)
    }

    pub fn copy_client_files(&self, to: &Scratch) -> Result<()> {
        let copy = |name| to.write(name, fs::read(self.scratch.path().join(name))?).map(drop);
        CLIENT_FILES.into_iter().try_for_each(copy)
    }

    pub fn audit_log(&self) -> PathBuf {
        self.scratch.path().join(audit::LOG)
    }

    pub fn etcd_port(&self) -> &Port {
        &self.ports[1]
    }

    /// They count as started once they have made the default ServiceAccount.
    pub fn start_controllers(&self) -> Result<()> {
        let command = controllers(&self.shell)?;
        let mut daemon = Daemon::spawn(&self.scratch, "kube-controller-manager", command)?;
        daemon.await_ready(|| {
            self.client.probe("/api/v1/namespaces/default/serviceaccounts/default")
        })?;
        *self.controllers.lock().unwrap_or_else(PoisonError::into_inner) = Some(daemon);
        Ok(())
    }

    pub fn stop_controllers(&self) {
        *self.controllers.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }

    pub fn restart_api_server(&self) -> Result<()> {
        let [api, storage, _] = &self.ports;
        let command = api_server(&self.shell, api, storage, self.pods)?;
        let mut running = self.api_server.lock().unwrap_or_else(PoisonError::into_inner);
        *running = None;
        *running = Some(start_api_server(&self.scratch, command, &self.client)?);
        Ok(())
    }
}

fn start_api_server(
    scratch: &Arc<Scratch>,
    command: Command,
    client: &ApiClient,
) -> Result<Daemon> {
    let mut daemon = Daemon::spawn(scratch, "kube-apiserver", command)?;
    daemon.await_ready(|| client.probe("/readyz"))?;
    Ok(daemon)
}

fn etcd(shell: &Shell, clients: &Port, peers: &Port) -> Result<Command> {
    let mut command = shell.program(Program::Etcd)?;
    command
        .args(["--data-dir=etcd", "--unsafe-no-fsync"])
        // A lone member elects itself only after this long.
        .args(["--election-timeout=100", "--heartbeat-interval=20"])
        .arg(format!("--listen-client-urls=http://127.0.0.1:{clients}"))
        .arg(format!("--advertise-client-urls=http://127.0.0.1:{clients}"))
        .arg(format!("--listen-peer-urls=http://127.0.0.1:{peers}"))
        // etcd 3.4 runs on Arm only when told to.
        .env("ETCD_UNSUPPORTED_ARCH", GO_ARCH);
    Ok(command)
}

fn api_server(shell: &Shell, port: &Port, etcd: &Port, pods: Pods) -> Result<Command> {
    let address = shell.address();
    let mut command = shell.program(Program::KubeApiserver)?;
    command
        .arg(format!("--etcd-servers=http://127.0.0.1:{etcd}"))
        .arg(format!("--bind-address={address}"))
        .arg(format!("--advertise-address={address}"))
        .arg(format!("--secure-port={port}"))
        .arg(format!("--service-cluster-ip-range={SERVICE_RANGE}"))
        .arg(format!("--audit-log-path={}", audit::LOG))
        .args([
            "--audit-policy-file=audit-policy.json",
            // Megabytes; a rotation would hide the start of the record.
            "--audit-log-maxsize=10000",
            "--tls-cert-file=apiserver.crt",
            "--tls-private-key-file=apiserver.key",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--allow-privileged",
            // The server dials pods, and not a Service's address. On the machine's own network that
            // may belong to another host, and kube-proxy's rules for it can be seconds out of date.
            "--enable-aggregator-routing=true",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            "--client-ca-file=ca.crt",
        ]);
    match pods {
        Pods::Real => command.arg("--kubelet-preferred-address-types=InternalIP"),
        Pods::Simulated => command.args([
            "--disable-admission-plugins=MutatingAdmissionWebhook,ValidatingAdmissionWebhook",
            // A loopback address is not a valid endpoint for the `kubernetes` Service.
            "--endpoint-reconciler-type=none",
        ]),
    };
    Ok(command)
}

fn controllers(shell: &Shell) -> Result<Command> {
    let mut command = shell.program(Program::KubeControllerManager)?;
    command.args([
        "--kubeconfig=control-plane.kubeconfig",
        "--leader-elect=false",
        "--secure-port=0",
        "--root-ca-file=ca.crt",
        "--service-account-private-key-file=accounts.key",
        // Deleting a namespace takes a request for every kind there is.
        "--kube-api-qps=500",
        "--kube-api-burst=1000",
        "--node-monitor-period=1s",
        // It would otherwise create this directory under /usr/libexec.
        "--flex-volume-plugin-dir=volume-plugins",
    ]);
    Ok(command)
}
