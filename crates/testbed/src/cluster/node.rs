//! A real node: containerd, the kubelet, kube-proxy, and the scheduler that sends pods to it.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::sandbox::Sandbox;
use crate::image::Image;
use crate::process::Run;
use crate::scratch::Scratch;
use crate::{Daemon, Program, Registry, cargo};

pub(super) const PROGRAMS: [Program; 8] = [
    Program::Iptables,
    Program::Ip,
    Program::Containerd,
    Program::Runc,
    Program::CniPlugins,
    Program::KubeScheduler,
    Program::Kubelet,
    Program::KubeProxy,
];

/// The node pulls images of this reserved name from the cluster's registry, so that manifests
/// can name them without knowing its address.
const REGISTRY_ALIAS: &str = "registry.example";
const POD_RANGE: &str = "10.78.0.0/24";
const SOCKET: &str = "/run/containerd/containerd.sock";
const PAUSE_PROGRAM: &str = "fn main() { loop { std::thread::park() } }";

#[derive(Debug)]
pub(super) struct RealNode {
    _daemons: [Daemon; 4],
}

impl RealNode {
    pub fn start(scratch: &Arc<Scratch>, sandbox: &Sandbox, registry: &Registry) -> Result<Self> {
        scratch.before_removal(include_str!("cgroups.sh"))?;
        push_pause_image(scratch.path(), registry)?;
        write_configuration(scratch, registry)?;

        let spawn = |program: Program, args: &[&str]| {
            let mut command = sandbox.confine(program)?;
            command.args(args);
            Daemon::spawn(scratch, program.name(), command)
        };
        let identity = ["--kubeconfig=node.kubeconfig", "--hostname-override=node"];
        let shell = sandbox.shell();

        let mut containerd = spawn(Program::Containerd, &["--config=containerd.toml"])?;
        let socket = sandbox.outside_path(SOCKET);
        containerd.await_ready(|| Ok(socket.metadata()?))?;
        let scheduler = spawn(
            Program::KubeScheduler,
            &["--kubeconfig=control-plane.kubeconfig", "--leader-elect=false", "--secure-port=0"],
        )?;

        let node_ip = format!("--node-ip={}", shell.address());
        // The configuration file has this setting only since 1.27.
        let runtime = format!("--container-runtime-endpoint=unix://{SOCKET}");
        let flags = [&identity[..], &["--config=kubelet.json", &node_ip, &runtime]].concat();
        let mut kubelet = spawn(Program::Kubelet, &flags)?;
        kubelet.await_ready(|| {
            // A node is tainted until it is ready.
            let taints = shell.kubectl(&["get", "node/node", "-o=jsonpath={.spec.taints}"])?;
            ensure!(taints.is_empty(), "the node has the taints {taints}");
            // The Lease appears one heartbeat after the node, and would look like a test's leftover.
            shell.kubectl(&["get", "lease/node", "--namespace=kube-node-lease"])
        })?;

        let pod_range = format!("--cluster-cidr={POD_RANGE}");
        let flags = [
            pod_range.as_str(),
            "--iptables-min-sync-period=0s",
            // The size of the connection table is machine-wide; zero leaves it alone.
            "--conntrack-max-per-core=0",
        ];
        let flags = [&identity[..], &flags].concat();
        let mut proxy = spawn(Program::KubeProxy, &flags)?;
        let mut rules = sandbox.confine(Program::Iptables)?;
        rules.args(["--table=nat", "--list-rules", "KUBE-SERVICES"]);
        proxy.await_ready(|| {
            ensure!(rules.read()?.contains("default/kubernetes"), "no rules yet");
            Ok(())
        })?;

        Ok(Self { _daemons: [proxy, kubelet, scheduler, containerd] })
    }
}

/// Every pod starts with a container that only holds its namespaces open.
fn push_pause_image(dir: &Path, registry: &Registry) -> Result<()> {
    let pause = dir.join("pause");
    cargo::rustc()
        .args(["-", cargo::STATIC_LINKING, "-Cstrip=symbols", "-o"])
        .arg(&pause)
        .read_with_input(PAUSE_PROGRAM)?;
    registry.push(&Image::from_binary(&pause)?, "pause:1").map(drop)
}

/// Has the node pull the images of the host `name` from a registry, over plain HTTP.
pub(super) fn pull_from(scratch: &Scratch, name: &str, registry: &Registry) -> Result<()> {
    // Setting `server` too leaves containerd no upstream registry to fall back on.
    let url = format!("http://{}", registry.host());
    let hosts = format!("server = {url:?}\n[host.{url:?}]\n");
    scratch.write(&format!("registries/{name}/hosts.toml"), &hosts).map(drop)
}

fn write_configuration(scratch: &Scratch, registry: &Registry) -> Result<()> {
    for name in [REGISTRY_ALIAS, registry.host()] {
        pull_from(scratch, name, registry)?;
    }
    scratch.write("containerd.toml", containerd_config(scratch.path())?)?;
    scratch.write("cni/pods.conflist", network_config().to_string())?;
    scratch.write("kubelet.json", kubelet_config().to_string())?;
    Ok(())
}

fn containerd_config(dir: &Path) -> Result<String> {
    let mut plugins = Program::CniPlugins.path()?;
    plugins.pop();
    let dir = dir.display();
    let plugins = plugins.display();
    Ok(format!(
        r#"version = 2
root = "{dir}/containerd"

[plugins."io.containerd.internal.v1.opt"]
path = "/var/lib/containerd-opt"

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{REGISTRY_ALIAS}/pause:1"
# Loading a profile would change the machine, and lowering a score is often not permitted.
disable_apparmor = true
restrict_oom_score_adj = true

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "{plugins}"
conf_dir = "{dir}/cni"

[plugins."io.containerd.grpc.v1.cri".registry]
config_path = "{dir}/registries"
"#
    ))
}

fn network_config() -> Value {
    let ipam = json!({"type": "host-local", "subnet": POD_RANGE, "routes": [{"dst": "0.0.0.0/0"}]});
    json!({"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": ipam}]})
}

fn kubelet_config() -> Value {
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        // Only what is inside the sandbox can reach it.
        "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
        "authorization": {"mode": "AlwaysAllow"},
        // The kubelet must not manage the host's control groups, swap or disk space.
        "cgroupsPerQOS": false,
        "enforceNodeAllocatable": [],
        "failSwapOn": false,
        "evictionHard": {"nodefs.available": "0%"},
        "imageGCHighThresholdPercent": 100,
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        "resolvConf": "",
        // How soon a changed Secret reaches a pod, and a ready node the API server.
        "syncFrequency": "5s",
        "nodeStatusUpdateFrequency": "2s",
        // A heartbeat is a quarter of this.
        "nodeLeaseDurationSeconds": 8,
    })
}
