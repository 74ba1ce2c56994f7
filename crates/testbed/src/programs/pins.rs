//! Which programs there are, in which versions, and where each comes from.

use std::env;
use std::sync::LazyLock;

use super::{Download, PackageSource, ProgramPackage};

const KUBERNETES: &str = "1.34.3";
const ETCD: &str = "3.4.16";
const CRANE: &str = "0.21.6";
/// The Helm that tests run, and that images have.
pub const HELM_VERSION: &str = "4.2.0";
const SKOPEO: &str = "1.22.0";
const COSIGN: &str = "3.0.4";
const CONTAINERD: &str = "1.7.27";
const RUNC: &str = "1.4.1";
const CNI: &str = "1.3.0";

/// The cluster's version, which `TESTBED_KUBERNETES` overrides. kubectl keeps the pinned one.
pub(crate) static SERVER: LazyLock<String> =
    LazyLock::new(|| env::var("TESTBED_KUBERNETES").unwrap_or_else(|_| KUBERNETES.into()));

const MAC: bool = cfg!(target_os = "macos");
const ARM: bool = cfg!(target_arch = "aarch64");
/// This machine's system, by Go's name.
pub const GO_OS: &str = if MAC { "darwin" } else { "linux" };
/// This machine's architecture, by Go's name.
pub const GO_ARCH: &str = if ARM { "arm64" } else { "amd64" };

/// A program that the testbed can find or fetch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[expect(missing_docs, reason = "each is named after its program")]
pub enum Program {
    Kubectl,
    Crane,
    Helm,
    Skopeo,
    Cosign,
    Etcd,
    KubeApiserver,
    KubeControllerManager,
    KubeScheduler,
    Kubelet,
    KubeProxy,
    Containerd,
    Runc,
    /// The `ptp` plugin, with `host-local` and `loopback` beside it.
    CniPlugins,
    Iptables,
    Ip,
}

impl Program {
    pub(super) const ALL: [Self; 16] = [
        Self::Kubectl,
        Self::Crane,
        Self::Helm,
        Self::Skopeo,
        Self::Cosign,
        Self::Etcd,
        Self::KubeApiserver,
        Self::KubeControllerManager,
        Self::KubeScheduler,
        Self::Kubelet,
        Self::KubeProxy,
        Self::Containerd,
        Self::Runc,
        Self::CniPlugins,
        Self::Iptables,
        Self::Ip,
    ];

    /// The name of its executable.
    pub fn name(self) -> &'static str {
        match self {
            Self::Kubectl => "kubectl",
            Self::Crane => "crane",
            Self::Helm => "helm",
            Self::Skopeo => "skopeo",
            Self::Cosign => "cosign",
            Self::Etcd => "etcd",
            Self::KubeApiserver => "kube-apiserver",
            Self::KubeControllerManager => "kube-controller-manager",
            Self::KubeScheduler => "kube-scheduler",
            Self::Kubelet => "kubelet",
            Self::KubeProxy => "kube-proxy",
            Self::Containerd => "containerd",
            Self::Runc => "runc",
            Self::CniPlugins => "ptp",
            Self::Iptables => "iptables",
            Self::Ip => "ip",
        }
    }

    pub(super) fn package(self) -> ProgramPackage {
        match self {
            Self::Kubectl => {
                kubernetes("kubernetes-client", KUBERNETES, &["kubectl"], &["version", "--client"])
            }
            Self::KubeApiserver
            | Self::KubeControllerManager
            | Self::KubeScheduler
            | Self::Kubelet
            | Self::KubeProxy => kubernetes_server(),
            Self::Crane => crane(),
            Self::Helm => helm(),
            Self::Skopeo => skopeo(),
            Self::Cosign => cosign(),
            Self::Etcd => etcd(),
            Self::Containerd => containerd(),
            Self::Runc => runc(),
            Self::CniPlugins => cni_plugins(),
            Self::Iptables => {
                debian_only("iptables", &["iptables", "iptables-save", "iptables-restore"])
            }
            Self::Ip => debian_only("iproute2", &["ip"]),
        }
    }
}

fn kubernetes_server() -> ProgramPackage {
    const PROGRAMS: &[&str] =
        &["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kube-proxy"];
    // The last three run a node, which takes Linux.
    let programs = if MAC { &PROGRAMS[..2] } else { PROGRAMS };
    kubernetes("kubernetes-server", &SERVER, programs, &["--version"])
}

fn kubernetes(
    name: &'static str,
    version: &'static str,
    programs: &'static [&'static str],
    version_args: &'static [&'static str],
) -> ProgramPackage {
    let release = format!("https://dl.k8s.io/release/v{version}/bin/{GO_OS}/{GO_ARCH}");
    let download = |program| Download {
        url: format!("{release}/{program}"),
        checksums: format!("{release}/{program}.sha256"),
    };
    ProgramPackage {
        name,
        version,
        programs,
        version_args: Some(version_args),
        sources: vec![
            PackageSource::Conda,
            PackageSource::Maker(programs.iter().map(download).collect()),
        ],
    }
}

fn etcd() -> ProgramPackage {
    let file = format!("etcd-v{ETCD}-linux-{GO_ARCH}.tar.gz");
    let mut sources = vec![PackageSource::Conda];
    if !MAC {
        sources.push(github("etcd-io/etcd", ETCD, &file, "SHA256SUMS"));
    }
    ProgramPackage {
        name: "etcd",
        version: ETCD,
        programs: &["etcd"],
        version_args: Some(&["--version"]),
        sources,
    }
}

fn crane() -> ProgramPackage {
    let os = if MAC { "Darwin" } else { "Linux" };
    let arch = if ARM { "arm64" } else { "x86_64" };
    let file = format!("go-containerregistry_{os}_{arch}.tar.gz");
    let release = github("google/go-containerregistry", CRANE, &file, "checksums.txt");
    ProgramPackage {
        name: "crane",
        version: CRANE,
        programs: &["crane"],
        version_args: Some(&["version"]),
        sources: vec![PackageSource::Conda, release],
    }
}

fn helm() -> ProgramPackage {
    let url = format!("https://get.helm.sh/helm-v{HELM_VERSION}-{GO_OS}-{GO_ARCH}.tar.gz");
    let checksums = format!("{url}.sha256sum");
    ProgramPackage {
        name: "kubernetes-helm",
        version: HELM_VERSION,
        programs: &["helm"],
        version_args: Some(&["version"]),
        sources: vec![
            PackageSource::Conda,
            PackageSource::Maker(vec![Download { url, checksums }]),
        ],
    }
}

/// Its makers publish no binaries, so any installed version is welcome.
fn skopeo() -> ProgramPackage {
    ProgramPackage {
        name: "skopeo",
        version: SKOPEO,
        programs: &["skopeo"],
        version_args: None,
        sources: vec![PackageSource::Conda, PackageSource::Debian("skopeo")],
    }
}

fn cosign() -> ProgramPackage {
    let file = format!("cosign-{GO_OS}-{GO_ARCH}");
    ProgramPackage {
        name: "cosign",
        version: COSIGN,
        programs: &["cosign"],
        version_args: Some(&["version"]),
        sources: vec![
            PackageSource::Conda,
            github("sigstore/cosign", COSIGN, &file, "cosign_checksums.txt"),
        ],
    }
}

// The rest work closely with the kernel, so the distribution's own builds come first.

fn containerd() -> ProgramPackage {
    let file = format!("containerd-static-{CONTAINERD}-linux-{GO_ARCH}.tar.gz");
    let checksums = format!("{file}.sha256sum");
    let release = github("containerd/containerd", CONTAINERD, &file, &checksums);
    ProgramPackage {
        name: "containerd",
        version: CONTAINERD,
        programs: &["containerd", "containerd-shim-runc-v2"],
        version_args: None,
        sources: vec![PackageSource::Debian("containerd"), release],
    }
}

fn runc() -> ProgramPackage {
    let file = format!("runc.{GO_ARCH}");
    let release = github("opencontainers/runc", RUNC, &file, "runc.sha256sum");
    ProgramPackage {
        name: "runc",
        version: RUNC,
        programs: &["runc"],
        version_args: None,
        sources: vec![PackageSource::Debian("runc"), PackageSource::Conda, release],
    }
}

fn cni_plugins() -> ProgramPackage {
    let file = format!("cni-plugins-linux-{GO_ARCH}-v{CNI}.tgz");
    let checksums = format!("{file}.sha256");
    let release = github("containernetworking/plugins", CNI, &file, &checksums);
    ProgramPackage {
        name: "cni-plugins",
        version: CNI,
        programs: &["ptp", "host-local", "loopback"],
        version_args: None,
        sources: vec![PackageSource::Debian("containernetworking-plugins"), release],
    }
}

fn debian_only(name: &'static str, programs: &'static [&'static str]) -> ProgramPackage {
    ProgramPackage {
        name,
        version: "debian",
        programs,
        version_args: None,
        sources: vec![PackageSource::Debian(name)],
    }
}

fn github(repository: &str, version: &str, file: &str, checksums: &str) -> PackageSource {
    let release = format!("https://github.com/{repository}/releases/download/v{version}");
    PackageSource::Maker(vec![Download {
        url: format!("{release}/{file}"),
        checksums: format!("{release}/{checksums}"),
    }])
}
