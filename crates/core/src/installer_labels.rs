//! Labels, annotations and fields that installers add for their own use. None is a user's setting.

use oplift_api::json::{Edit, text};
use oplift_format::object::LAST_APPLIED;
use serde_json::Value;

use crate::certificate::{INHERITED, RESTART_ANNOTATION};

/// The only OLM annotation that changes what an operator does.
pub const TARGET_NAMESPACES: &str = "olm.targetNamespaces";
pub const CONDITION_VARIABLE: &str = "OPERATOR_CONDITION_NAME";
pub const OLM_V1_OWNER: &str = "olm.operatorframework.io/owner-name";

/// Key prefixes of installers' labels and annotations.
const KEY_PREFIXES: [&str; 15] = [
    "app.kubernetes.io/managed-by",
    "argocd.argoproj.io/",
    "boxcutter.operatorframework.io/",
    "checksum/",
    "helm.sh/",
    "helm.toolkit.fluxcd.io/",
    LAST_APPLIED,
    "kubectl.kubernetes.io/restartedAt",
    "kustomize.toolkit.fluxcd.io/",
    "meta.helm.sh/",
    "olm.",
    "olmcahash",
    "operatorframework.io/",
    "operators.coreos.com/",
    "oplift.dev/",
];

/// Those of them that Helm and its charts set.
const HELM_PREFIXES: [&str; 4] =
    ["app.kubernetes.io/managed-by", "checksum/", "helm.sh/", "meta.helm.sh/"];

/// Annotations with which OLM v1 requests certificates. On objects of other managers they come from
/// the chart, and are kept.
const CA_INJECTION_ANNOTATIONS: [&str; 3] = [
    "cert-manager.io/inject-ca-from",
    "service.beta.openshift.io/inject-cabundle",
    "service.beta.openshift.io/serving-cert-secret-name",
];

/// Removes installers' metadata so that the rest can be compared. Labels, annotations and variables
/// are left empty and not removed, so that a diff reports each entry separately.
pub fn strip(object: &mut Value) {
    strip_metadata(object.entry(&["metadata"]));
    for path in [&["metadata", "finalizers"][..], &["spec", "revisionHistoryLimit"]] {
        object.unset(path);
    }
    object.each(&["spec", "template"]).into_iter().for_each(strip_template);
}

pub fn strip_template(template: &mut Value) {
    template.each(&["metadata"]).into_iter().for_each(strip_metadata);
    template.unset(&["spec", "serviceAccount"]);
    for container in template.each(&["spec", "containers", "*"]) {
        container.list(&["env"]).retain(|variable| variable["name"] != CONDITION_VARIABLE);

        for mount in container.each(&["volumeMounts", "*"]) {
            // A Secret is mounted read-only whatever this says.
            if matches!(text(&mount["name"]), "apiservice-cert" | "webhook-cert") {
                mount.unset(&["readOnly"]);
            }
        }
    }
}

pub fn strip_metadata(metadata: &mut Value) {
    strip_keys(metadata, &[]);
}

pub fn strip_all_but_helms(metadata: &mut Value) {
    strip_keys(metadata, &HELM_PREFIXES);
}

fn strip_keys(metadata: &mut Value, kept_prefixes: &[&str]) {
    let is_olm_v1 = metadata["labels"][OLM_V1_OWNER].is_string();
    let is_installer_key = |key: &str, value: &Value| match key {
        TARGET_NAMESPACES => value == "",
        RESTART_ANNOTATION => text(value).starts_with(INHERITED),
        _ if CA_INJECTION_ANNOTATIONS.contains(&key) => is_olm_v1,
        _ if kept_prefixes.iter().any(|prefix| key.starts_with(prefix)) => false,
        _ => KEY_PREFIXES.iter().any(|prefix| key.starts_with(prefix)),
    };
    for kind in ["labels", "annotations"] {
        let mut pairs = metadata[kind].as_object().cloned().unwrap_or_default();
        pairs.retain(|key, value| !is_installer_key(key, value));
        metadata.set(&[kind], pairs);
    }
}
