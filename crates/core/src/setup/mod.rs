//! Installs and upgrades oplift itself.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use oplift_api::{
    Check, Class, Finding, ObjectId,
    json::{self, Edit, items, text},
    kinds, labels,
    version::Version,
};
use oplift_format::{
    chart::ReleaseOwnership,
    object::{Crd, Object},
};
use serde_json::Value;

use crate::{adopt::gitops::Deployer, checks::schema};

/// That of the Deployment and of all its RBAC objects.
pub const NAME: &str = "oplift";
pub const NAME_LABEL: &str = "app.kubernetes.io/name";
const CONTAINER: [&str; 5] = ["spec", "template", "spec", "containers", "*"];

pub struct SetupRequest<'a> {
    pub namespace: &'a str,
    pub version: &'a Version,
    pub image: Option<&'a str>,
    /// That of a release build.
    pub default_image: Option<&'a str>,
    pub allows_downgrade: bool,
    /// For the controller. Each replaces the running one of its name.
    pub flags: &'a [String],
}

/// What the cluster has of oplift.
#[derive(Default)]
pub struct InstalledOplift {
    pub objects: BTreeMap<ObjectId, Value>,
    /// That of the controller which leads, or which last did.
    pub leader_version: Option<Version>,
}

pub struct Setup {
    /// To be applied in this order.
    pub objects: Vec<Object>,
    pub findings: Vec<Finding>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "this oplift was built from source, and knows no image of itself; push one with `cargo xtask image REF` in its source directory, and give that with --image"
)]
pub struct NoImage;

/// Moves the manifests of `deploy/` to a namespace.
pub fn in_namespace(mut objects: Vec<Object>, namespace: &str) -> Vec<Object> {
    for object in &mut objects {
        if object.id().is(kinds::NAMESPACE) {
            let id = ObjectId::new(kinds::NAMESPACE, None, namespace);
            *object = Object::generated(id, object.body().clone());
        } else if object.id().namespace.is_some() {
            object.set_namespace(Some(namespace));
        }
        for subject in object.body_mut().each(&["subjects", "*"]) {
            subject.set(&["namespace"], namespace);
        }
    }
    objects
}

impl InstalledOplift {
    pub fn version(&self) -> Option<Version> {
        let stated = self.find(kinds::DEPLOYMENT).and_then(|deployment| {
            text(&deployment["metadata"]["annotations"][labels::CONTROLLER_VERSION]).parse().ok()
        });
        stated.max(self.leader_version.clone())
    }

    /// Blocks if this is not for the command to change.
    pub fn other_owner(&self, namespace: &str) -> Option<Finding> {
        let binding = self.find(kinds::CLUSTER_ROLE_BINDING)?;
        let (metadata, mut subjects) =
            (json::metadata(binding), items(&binding["subjects"]).iter());
        let home = subjects.find(|it| it["name"] == NAME).map(|it| text(&it["namespace"]));
        let deployer = Deployer::from_metadata(&metadata);
        let message = match (deployer, ReleaseOwnership::read(&metadata), home) {
            (Some(_), ..) => {
                "a GitOps tool manages oplift, and would undo this; change it in Git, where `oplift setup --dry-run -o yaml` gives the manifests".into()
            }
            (_, Some(ReleaseOwnership { name, namespace }), _) => {
                format!("oplift is the Helm release {namespace}/{name}; upgrade or uninstall it with Helm")
            }
            (.., Some(home)) if home != namespace => format!(
                "oplift is installed in the namespace {home}, and a cluster has only one; give --controller-namespace {home}"
            ),
            _ => return None,
        };
        Some(Check::Conflict.block(&ObjectId::from_body(binding), message))
    }

    fn find(&self, kind: kinds::Kind) -> Option<&Value> {
        self.objects.iter().find(|(id, _)| id.is(kind)).map(|(_, live)| live)
    }

    fn image(&self) -> Option<&str> {
        let pod = &self.find(kinds::DEPLOYMENT)?["spec"]["template"]["spec"];
        items(&pod["containers"]).iter().find(|it| it["name"] == "controller")?["image"].as_str()
    }
}

impl SetupRequest<'_> {
    /// `manifests` are in the request's namespace.
    pub fn plan(
        &self,
        manifests: Vec<Object>,
        installed: &InstalledOplift,
    ) -> Result<Setup, NoImage> {
        let (version, current) = (self.version, installed.version());
        // The running image may be a mirror's.
        let running = if current.as_ref() == Some(version) { installed.image() } else { None };
        let image = self.image.or(running).or(self.default_image).ok_or(NoImage)?;
        let mut findings = Vec::from_iter(installed.other_owner(self.namespace));
        if let Some(newer) = current.filter(|it| it > version && !self.allows_downgrade) {
            let message = format!(
                "oplift {newer} is installed, and this is {version}; use the newer command, or give --allow-downgrade"
            );
            findings.push(Check::Downgrade.block(&NAME, message));
        }
        let mut objects = Vec::new();
        for mut object in manifests {
            let live = installed.objects.get(object.id());
            match (object.class(), live) {
                // Its Pod Security level could keep other pods from starting.
                (Class::Namespace, Some(live))
                    if live["metadata"]["labels"][NAME_LABEL] != NAME =>
                {
                    continue;
                }
                (Class::Crd, Some(live)) if would_erase(live, object.body()) => {
                    let message =
                        "it stays as a newer version left it, since this one would erase fields";
                    findings.push(Check::Downgrade.warn(object.id(), message));
                    continue;
                }
                (Class::Workload, _) => self.complete(&mut object, image, live),
                _ => {}
            }
            objects.push(object);
        }
        Ok(Setup { objects, findings })
    }

    /// What users tune stays as it is: the replicas, the flags and the resources.
    fn complete(&self, deployment: &mut Object, image: &str, live: Option<&Value>) {
        deployment.set_annotation(labels::CONTROLLER_VERSION, &self.version.to_string());
        let live = live.map_or(&Value::Null, |it| &it["spec"]);
        if live["replicas"].as_u64() > Some(1) {
            deployment.body_mut().set(&["spec", "replicas"], live["replicas"].clone());
        }
        for container in deployment.body_mut().each(&CONTAINER) {
            container.set(&["image"], image);
            let mut running = items(&live["template"]["spec"]["containers"]).iter();
            let running =
                running.find(|it| it["name"] == container["name"]).unwrap_or(&Value::Null);
            for field in ["args", "resources"].into_iter().filter(|it| !running[it].is_null()) {
                container.set(&[field], running[field].clone());
            }
            for flag in self.flags {
                let args = container.list(&["args"]);
                match args
                    .iter_mut()
                    .find(|arg| text(arg).split('=').next() == flag.split('=').next())
                {
                    Some(arg) => *arg = flag.as_str().into(),
                    None => args.push(flag.as_str().into()),
                }
            }
            for variable in container.each(&["env", "*"]) {
                let set = items(&running["env"]).iter().find(|it| it["name"] == variable["name"]);
                if let Some(set) = set.filter(|it| it["value"].is_string()) {
                    variable.clone_from(set);
                }
            }
        }
    }
}

fn would_erase(live: &Value, new: &Value) -> bool {
    Crd::read(live).versions.iter().any(|name| {
        let [old, new] =
            [live, new].map(|it| &Crd::version_entry(it, name)["schema"]["openAPIV3Schema"]);
        new.is_null() || !schema::changes(old, new).removed.is_empty()
    })
}
