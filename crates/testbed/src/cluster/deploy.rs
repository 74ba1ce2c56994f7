//! Running this workspace's own programs as pods.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::Cluster;
use super::api_client::{Patch, items};
use super::planned_writes::LOG_FILTER;
use crate::image::Image;
use crate::process::Run;
use crate::{Program, cargo, eventually, workspace_root};

/// The charts and bundles in `catalog/` name this repository, under the node's alias for the registry.
const OPERATOR_REPOSITORY: &str = "oplift/cache-operator";

const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

/// What [`Cluster::push_images`] built.
#[derive(Clone, Debug)]
pub struct Images {
    /// The controller's image, pinned by digest.
    pub oplift: String,
    /// The binary in the controller's image, which also runs on this machine.
    pub oplift_binary: PathBuf,
}

impl Cluster {
    /// Builds oplift and the example operator, and pushes their images to the cluster's registry.
    pub fn push_images(&self) -> Result<Images> {
        let [oplift, operator] = [cargo::build("oplift")?, cargo::build("example-operator")?];
        self.push_example_operator(&operator)?;
        let controller = Image::with_shared_libraries(&oplift)?.with_ca_roots()?.with_helm()?;
        Ok(Images {
            oplift: self.registry.push(&controller, "oplift/oplift:dev")?,
            oplift_binary: oplift,
        })
    }

    /// Pushes one build of the example operator under the tag of every version in `catalog/`.
    fn push_example_operator(&self, binary: &Path) -> Result<()> {
        let name = format!("{OPERATOR_REPOSITORY}:dev");
        let image = self.registry.push(&Image::with_shared_libraries(binary)?, &name)?;
        for bundle in fs::read_dir(workspace_root().join("catalog/cache"))? {
            let mut crane = self.shell.program(Program::Crane)?;
            crane.args(["tag", "--insecure", &image]);
            crane.arg(bundle?.file_name()).read()?;
        }
        Ok(())
    }

    /// Applies `deploy/` with only the image and `OPLIFT_LOG` changed, and waits for the rollout.
    pub fn deploy_oplift(&self, images: &Images) -> Result<()> {
        let overlay = tempfile::tempdir_in(self.dir())?;
        // Kustomize takes no absolute path as a base.
        symlink(workspace_root().join("deploy"), overlay.path().join("base"))?;
        let field = |name: &str| format!("/spec/template/spec/containers/0/{name}");
        let variable = json!({"name": "OPLIFT_LOG", "value": LOG_FILTER});
        let patch = json!([
            {"op": "replace", "path": field("image"), "value": images.oplift},
            {"op": "add", "path": field("env/-"), "value": variable},
        ]);
        let kustomization = json!({
            "resources": ["base"],
            "patches": [{"target": {"kind": "Deployment"}, "patch": patch.to_string()}],
        });
        let file = overlay.path().join("kustomization.yaml");
        fs::write(file, kustomization.to_string())?;

        let overlay = overlay.path().to_string_lossy();
        self.kubectl(&["apply", "--server-side", "--kustomize", &overlay])?;
        self.await_oplift_crds()?;
        let controller = ["--namespace=oplift-system", "deployment/oplift"];
        self.kubectl(&[&["rollout", "status", "--timeout=3m"], &controller[..]].concat())
            .with_context(|| {
                let log = self.kubectl(&[&["logs", "--tail=20"], &controller[..]].concat());
                let log = log.unwrap_or_else(|error| error.to_string());
                format!("the controller did not become ready. Its log ends:\n{log}")
            })?;
        self.follow_controller_pods()
    }

    /// Applies `crds/` alone, for a controller that runs beside the cluster.
    pub fn apply_oplift_crds(&self) -> Result<()> {
        for name in oplift_crds()? {
            let manifest = fs::read_to_string(workspace_root().join(format!("crds/{name}.yaml")))?;
            let path = format!("{CRDS}/{name}");
            self.control_plane.client.patch(&path, "kubectl", Patch::Apply, &manifest)?;
        }
        self.await_oplift_crds()
    }

    fn await_oplift_crds(&self) -> Result<()> {
        for name in oplift_crds()? {
            let is_served = || Ok(self.serves_crd(&name)?.then_some(()));
            eventually(&format!("{name} to be served"), Duration::from_mins(1), is_served)?;
        }
        // kubectl looks again for a kind that its cache lacks, but not for a category.
        let _ = fs::remove_dir_all(self.dir().join(".kube/cache/discovery"));
        Ok(())
    }

    /// Whether a CRD is established, and each of its served versions is in discovery.
    fn serves_crd(&self, name: &str) -> Result<bool> {
        let client = &self.control_plane.client;
        let crd = client.get(&format!("{CRDS}/{name}"))?;
        let is_established = |it: &Value| it["type"] == "Established" && it["status"] == "True";
        if !items(&crd["status"]["conditions"]).any(is_established) {
            return Ok(false);
        }
        let (plural, group) = name.split_once('.').unwrap_or_default();
        for version in items(&crd["spec"]["versions"]).filter(|it| it["served"] == true) {
            let version = version["name"].as_str().unwrap_or_default();
            let discovery = client.get(&format!("/apis/{group}/{version}"))?;
            if !items(&discovery["resources"]).any(|resource| resource["name"] == plural) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Each file in `crds/` is named after its CRD.
fn oplift_crds() -> Result<Vec<String>> {
    let mut names = Vec::new();
    for file in fs::read_dir(workspace_root().join("crds"))? {
        let file = file?.file_name().to_string_lossy().into_owned();
        names.extend(file.strip_suffix(".yaml").filter(|it| it.contains('.')).map(String::from));
    }
    Ok(names)
}
