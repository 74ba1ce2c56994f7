//! The content of the ClusterServiceVersion that reports a release.

use oplift_api::{
    ObjectId,
    json::{self, Edit, items},
    kinds, labels,
};
use oplift_format::{bundle::Bundle, object::Object};
use serde_json::{Value, json};

use super::{groups, observed::namespace_of, operator::Operator, subscriber::component_label};
use crate::installer_labels::TARGET_NAMESPACES;

/// The limit of a label's name, without its prefix.
const LABEL_NAME_BYTES: usize = 63;

/// Drops the bulk of an object before it is kept in memory. A ClusterServiceVersion holds an icon and
/// pages of text.
pub fn keep_what_is_read(object: &mut Object) {
    let is_csv = object.id().is(kinds::CSV);
    let body = object.body_mut();
    body.unset(&["metadata", "managedFields"]);
    if let Some(Value::Object(annotations)) = body.pointer_mut("/metadata/annotations") {
        annotations.retain(|key, _| {
            labels::is_own(key)
                || (crate::convert::is_olm_key(key) && (!is_csv || key.starts_with("olm.")))
        });
    }
    if is_csv && let Some(Value::Object(spec)) = body.get_mut("spec") {
        spec.retain(|key, _| key == "installModes");
    }
}

pub fn new(operator: &Operator<'_>, bundle: &Bundle, name: &str, namespace: &str) -> Object {
    let mut spec = bundle
        .csv
        .as_ref()
        .map_or_else(|| spec_for_manifests(bundle), |csv| csv.body["spec"].clone());
    json::drop_nulls(&mut spec);
    spec.set(&["version"], bundle.version.to_string());
    let id = ObjectId::new(kinds::CSV, Some(namespace), name);
    let mut csv = Object::generated(id, json!({"spec": spec}));
    let annotations = bundle.csv.iter().flat_map(|csv| &csv.annotations);
    for (key, value) in annotations.filter(|(key, _)| !labels::is_own(key)) {
        csv.set_annotation(key, value);
    }
    csv.set_label(labels::OLM_API, operator.package);
    if operator.package.len() + namespace.len() < LABEL_NAME_BYTES {
        csv.set_label(&component_label(operator.package, namespace), "");
    }
    set_metadata(operator, &mut csv);
    csv
}

/// The part that can change while the version stays.
pub fn set_metadata(operator: &Operator<'_>, csv: &mut Object) {
    let namespace = namespace_of(csv).to_owned();
    if let Ok(group) = groups::group_in(operator.observed, &namespace) {
        csv.set_annotation("olm.operatorGroup", &group.id().name);
    }
    csv.set_annotation("olm.operatorNamespace", &namespace);
    let watched = match operator.native.map(|native| &native.spec) {
        Some(spec) if spec.tenants.is_empty() && !is_narrowed(operator, csv) => {
            spec.watch_namespaces.join(",")
        }
        _ => namespace,
    };
    csv.set_annotation(TARGET_NAMESPACES, &watched);
    let finalizers = csv.body_mut().list(&["metadata", "finalizers"]);
    if !finalizers.iter().any(|name| name == labels::OLM_API) {
        finalizers.push(labels::OLM_API.into());
    }
}

/// Whether it watches only its own namespace, because it cannot watch all as it was asked to.
pub fn is_narrowed(operator: &Operator<'_>, csv: &Object) -> bool {
    let modes = items(&csv.body()["spec"]["installModes"]);
    let is_for_all = operator
        .native
        .is_some_and(|it| it.spec.tenants.is_empty() && it.spec.watch_namespaces.is_empty());
    is_for_all
        && !modes.iter().any(|mode| mode["type"] == "AllNamespaces" && mode["supported"] == true)
}

/// For a plain bundle, which has no ClusterServiceVersion of its own.
fn spec_for_manifests(bundle: &Bundle) -> Value {
    let owned = bundle.crds().into_iter().map(|crd| {
        json!({"name": crd.name, "kind": crd.kind, "version": crd.readable_version().unwrap_or_default()})
    });
    let deployments = bundle.objects().filter(|it| it.id().is(kinds::DEPLOYMENT));
    let deployments =
        deployments.map(|it| json!({"name": it.id().name, "spec": it.body()["spec"]}));
    json!({
        "displayName": bundle.package(),
        "installModes": [{"type": "AllNamespaces", "supported": true}],
        "customresourcedefinitions": {"owned": owned.collect::<Vec<_>>()},
        "install": {"strategy": "deployment", "spec": {"deployments": deployments.collect::<Vec<_>>()}},
    })
}
