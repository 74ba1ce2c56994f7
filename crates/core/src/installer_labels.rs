//! What installers put on objects for their own bookkeeping. None of it is a user's setting.

use oplift_api::json::{Edit, text};
use serde_json::Value;

use crate::certificate::{INHERITED, RESTART_ANNOTATION};

/// The one annotation of OLM's that changes what an operator does.
pub const TARGET_NAMESPACES: &str = "olm.targetNamespaces";
pub const CONDITION_VARIABLE: &str = "OPERATOR_CONDITION_NAME";
pub const OLM_V1_OWNER: &str = "olm.operatorframework.io/owner-name";

/// How the keys of labels and annotations begin.
const MARKS: [&str; 15] = [
    "app.kubernetes.io/managed-by",
    "argocd.argoproj.io/",
    "boxcutter.operatorframework.io/",
    "checksum/",
    "helm.sh/",
    "helm.toolkit.fluxcd.io/",
    "kubectl.kubernetes.io/last-applied-configuration",
    "kubectl.kubernetes.io/restartedAt",
    "kustomize.toolkit.fluxcd.io/",
    "meta.helm.sh/",
    "olm.",
    "olmcahash",
    "operatorframework.io/",
    "operators.coreos.com/",
    "oplift.dev/",
];

/// How OLM v1 asks for certificates. On another's object these are the chart's own arrangement.
const INJECTIONS: [&str; 3] = [
    "cert-manager.io/inject-ca-from",
    "service.beta.openshift.io/inject-cabundle",
    "service.beta.openshift.io/serving-cert-secret-name",
];

/// Removes all of it from an object, so that what is left can be compared. Labels, annotations and
/// variables are left empty rather than absent, so that they differ one by one.
pub fn strip(object: &mut Value) {
    strip_marks(object.entry(&["metadata"]));
    for path in [&["metadata", "finalizers"][..], &["spec", "revisionHistoryLimit"]] {
        object.unset(path);
    }
    object.each(&["spec", "template"]).into_iter().for_each(strip_template);
}

pub fn strip_template(template: &mut Value) {
    template.each(&["metadata"]).into_iter().for_each(strip_marks);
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

pub fn strip_marks(metadata: &mut Value) {
    let is_of_olm_v1 = metadata["labels"][OLM_V1_OWNER].is_string();
    let is_mark = |key: &str, value: &Value| match key {
        TARGET_NAMESPACES => value == "",
        RESTART_ANNOTATION => text(value).starts_with(INHERITED),
        _ if INJECTIONS.contains(&key) => is_of_olm_v1,
        _ => MARKS.iter().any(|mark| key.starts_with(mark)),
    };
    for kind in ["labels", "annotations"] {
        let mut pairs = metadata[kind].as_object().cloned().unwrap_or_default();
        pairs.retain(|key, value| !is_mark(key, value));
        metadata.set(&[kind], pairs);
    }
}
