//! Tells whether Flux or Argo CD still manages an object.
//!
//! Their labels stay when they let go. So an object is free if this cluster serves the kind that
//! would deploy it, and has no such deployer. Otherwise only the user can know.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{
    ObjectId,
    json::{items, text},
    labels::{annotation, label},
};
use serde_json::Value;

use crate::managed_fields;

/// The name and the namespace of a HelmRelease, which Flux adds to what Helm has rendered.
pub(crate) const HELM_RELEASE_LABELS: [&str; 2] =
    ["helm.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/namespace"];
pub(crate) const TRACKING_ID: &str = "argocd.argoproj.io/tracking-id";
const ARGO_MANAGERS: [&str; 2] = ["argocd-application-controller", "argocd-controller"];

/// A kind of object that deploys others.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Deployer {
    Application,
    HelmRelease,
    Kustomization,
}

/// The live objects of each kind that could be listed.
pub type Deployers = BTreeMap<Deployer, Vec<Value>>;

impl Deployer {
    pub fn from_metadata(live: &ObjectMeta) -> Option<Self> {
        let mut managers = managed_fields::writers(live).map(|(manager, _)| manager);
        if label(live, HELM_RELEASE_LABELS[0]).is_some() {
            Some(Self::HelmRelease)
        } else if label(live, "kustomize.toolkit.fluxcd.io/name").is_some() {
            Some(Self::Kustomization)
        } else if annotation(live, TRACKING_ID).is_some()
            || managers.any(|it| ARGO_MANAGERS.contains(&it))
        {
            Some(Self::Application)
        } else {
            None
        }
    }

    pub fn tool(self) -> &'static str {
        match self {
            Self::Application => "Argo CD",
            Self::HelmRelease | Self::Kustomization => "Flux",
        }
    }

    /// Its API group and kind. A Kustomization outlives the objects that it lets go, and so tells nothing.
    pub fn api(self) -> Option<(&'static str, &'static str)> {
        match self {
            Self::Application => Some(("argoproj.io", "Application")),
            Self::HelmRelease => Some(("helm.toolkit.fluxcd.io", "HelmRelease")),
            Self::Kustomization => None,
        }
    }

    /// The steps that make it let go of an object, unless it has.
    pub(super) fn steps(
        self,
        id: &ObjectId,
        live: &ObjectMeta,
        known: &Deployers,
    ) -> Option<String> {
        let [name, namespace] = self.named_by(live);
        let Some(candidates) = known.get(&self) else {
            let steps = self.steps_for(name.unwrap_or("NAME"), namespace.unwrap_or("NAMESPACE"));
            return Some(format!(
                "{steps}. oplift cannot see when that is done, so then give this finding's id to --accept"
            ));
        };
        let is_named = |it: &Value| {
            name.is_some_and(|name| it["metadata"]["name"] == name)
                && namespace.is_none_or(|name| it["metadata"]["namespace"] == name)
        };
        let lists_it = |it: &Value| {
            let mut listed = items(&it["status"]["resources"]).iter();
            listed.any(|it| {
                text(&it["group"]) == id.group()
                    && it["kind"] == *id.kind
                    && it["name"] == *id.name
                    && id.namespace.as_ref().is_none_or(|name| it["namespace"] == **name)
            })
        };
        let found = &candidates.iter().find(|it| is_named(it) || lists_it(it))?["metadata"];
        Some(self.steps_for(text(&found["name"]), text(&found["namespace"])))
    }

    fn named_by(self, live: &ObjectMeta) -> [Option<&str>; 2] {
        match self {
            Self::HelmRelease => HELM_RELEASE_LABELS.map(|key| label(live, key)),
            Self::Kustomization => [None, None],
            Self::Application => {
                let name = annotation(live, TRACKING_ID).and_then(|id| id.split(':').next());
                match name.and_then(|name| name.split_once('_')) {
                    Some((namespace, name)) => [Some(name), Some(namespace)],
                    None => [name.or_else(|| label(live, "app.kubernetes.io/instance")), None],
                }
            }
        }
    }

    fn steps_for(self, name: &str, namespace: &str) -> String {
        match self {
            Self::HelmRelease => format!(
                "suspend the HelmRelease with `kubectl patch helmrelease {name} -n {namespace} --type=merge --patch='{{\"spec\":{{\"suspend\":true}}}}'`, and only then delete it with `kubectl delete helmrelease {name} -n {namespace}`, which uninstalls nothing. If it is kept in Git, make these two changes there, one after the other"
            ),
            Self::Application => format!(
                "save the Application's Helm values, remove its finalizers with `kubectl patch applications.argoproj.io {name} -n {namespace} --type=merge --patch='{{\"metadata\":{{\"finalizers\":null}}}}'`, and only then delete it with `kubectl delete applications.argoproj.io {name} -n {namespace}`, which deletes nothing else. If it is kept in Git, make these two changes there, one after the other; an ApplicationSet needs preserveResourcesOnDeletion first"
            ),
            Self::Kustomization => "set spec.prune to false in its Kustomization, and only then remove the operator's manifests from Git".into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use oplift_api::{json, kinds};
    use oplift_format::testing::yaml;

    use super::*;

    #[test]
    fn an_object_is_free_only_if_its_deployer_is_seen_to_be_gone() {
        let flux = "labels: {helm.toolkit.fluxcd.io/name: db, helm.toolkit.fluxcd.io/namespace: a}";
        let tracked = "annotations: {argocd.argoproj.io/tracking-id: 'a_db:apps/Deployment:ns/d'}";
        let written = "managedFields: [{manager: argocd-controller, fieldsV1: {}}]";
        let (same, other) =
            ("[{metadata: {name: db, namespace: a}}]", "[{metadata: {name: db, namespace: b}}]");
        let listing = "[{metadata: {name: x, namespace: b}, status: {resources: [{group: apps, kind: Deployment, namespace: ns, name: d}]}}]";
        for (metadata, listed, expected) in [
            (flux, Some(same), Some("kubectl delete helmrelease db -n a")),
            (flux, Some(other), None),
            (flux, None, Some("--accept")),
            (tracked, Some(same), Some("kubectl delete applications.argoproj.io db -n a")),
            (tracked, Some(other), None),
            (written, Some(listing), Some("applications.argoproj.io x -n b")),
            (written, Some(same), None),
            (written, None, Some("--accept")),
        ] {
            let live = json::typed(yaml(metadata)).unwrap();
            let deployer = Deployer::from_metadata(&live).unwrap();
            let known =
                listed.map(|it| (deployer, items(&yaml(it)).to_vec())).into_iter().collect();
            let steps =
                deployer.steps(&ObjectId::new(kinds::DEPLOYMENT, Some("ns"), "d"), &live, &known);
            let is_expected =
                expected.map_or(steps.is_none(), |it| steps.iter().any(|steps| steps.contains(it)));
            assert!(is_expected, "{metadata} {listed:?}: {steps:?}");
        }
    }
}
