//! The demo's environment: a cluster, a registry, the controller, and a shell that reaches them.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::Result;
use testbed::process::{quote, write_launcher};
use testbed::{Cluster, Daemon, Pods, Program, cargo, workspace_root};

use super::narrator::{Narrator, chapter, say};

pub struct DemoEnv {
    /// With real pods, the controller is one of them instead.
    _controller: Option<Daemon>,
    pub cluster: Cluster,
    pub narrator: Narrator,
    /// A file to `source`, after which `kubectl`, `helm` and `oplift` reach the cluster.
    pub environment: PathBuf,
}

impl DemoEnv {
    pub fn start(pods: Pods) -> Result<Self> {
        chapter(
            "A throwaway cluster",
            "Starting Kubernetes and a registry, and building oplift. The first time, this takes\n\
             a few minutes. Your own kubeconfig and clusters are not touched.",
        );
        Program::Helm.path()?;
        let cluster = Cluster::start(pods)?;
        let (oplift, controller) = match pods {
            Pods::Real => {
                let images = cluster.push_images()?;
                cluster.deploy_oplift(&images)?;
                say("Pods are real. oplift's controller runs in one, applied from deploy/.");
                (images.oplift_binary, None)
            }
            Pods::Simulated => {
                let oplift = cargo::build("oplift")?;
                let controller = start_local_controller(&cluster, &oplift)?;
                say(
                    "Pods are SIMULATED: they are marked ready, but nothing runs in them. So the\n\
                     example operator adds no finalizers, and its webhook is never called. The API\n\
                     server is real, and oplift's controller runs beside it. As root on Linux, pods\n\
                     can be real.",
                );
                (oplift, Some(controller))
            }
        };

        // Commands run in a directory that looks like the checkout but can be written to freely.
        let dir = cluster.dir().join("demo");
        fs::create_dir(&dir)?;
        symlink(workspace_root().join("catalog"), dir.join("catalog"))?;
        let environment = write_environment(&cluster, &oplift)?;
        Ok(Self {
            _controller: controller,
            narrator: Narrator::new(environment.clone(), dir),
            cluster,
            environment,
        })
    }
}

fn start_local_controller(cluster: &Cluster, oplift: &Path) -> Result<Daemon> {
    cluster.apply_oplift_crds()?;
    let mut command = cluster.command(oplift);
    command.arg("controller");
    cluster.spawn_controller("oplift", command)
}

/// The launchers carry the cluster's settings, so that the user's shell need not.
fn write_environment(cluster: &Cluster, oplift: &Path) -> Result<PathBuf> {
    let bin = cluster.dir().join("bin");
    fs::create_dir(&bin)?;
    write_launcher(&bin.join("oplift"), &cluster.command(oplift))?;
    for program in [Program::Kubectl, Program::Helm, Program::Crane] {
        write_launcher(&bin.join(program.name()), &cluster.command(program.path()?))?;
    }
    let bin = quote(bin);
    let registry = cluster.registry().host();
    let script = format!("export PATH={bin}:\"$PATH\"\nexport REGISTRY={registry}\n");
    let path = cluster.dir().join("env.sh");
    fs::write(&path, script)?;
    Ok(path)
}
