//! Detects drift of a live object from its metadata alone.
//!
//! An annotation holds a hash of what was applied, which shows changes to the desired state. Anyone
//! who changes or removes a field also removes it from oplift's `managedFields` entry, which shows
//! changes to the live state. No values are compared, so defaults and normalised values never look
//! like drift.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{
    digest::Digest,
    json::{Edit, is_empty},
    kinds, labels,
};
use oplift_format::object::Object;
use serde_json::{Map, Value};

use crate::{applied_fields, installer_labels};

/// The object as it is to be applied.
pub fn with_applied_hash(mut object: Object, live: Option<&ObjectMeta>) -> Object {
    let digest = Digest::sha256(object.body().to_string());
    object.set_annotation(labels::APPLIED, &digest.short());
    // Not part of the hash, so that objects from before these annotations are not applied again.
    applied_fields::record(&mut object);
    object.set_annotation(labels::OBJECT, &labels::object_name(object.id()));
    if let Some(live) = live
        && object.id().is(kinds::SECRET)
    {
        omit_filled_blank_values(&mut object, live);
    }
    object
}

pub fn is_current(desired: &Object, live: &ObjectMeta) -> bool {
    let Some(owned) = owned_fields(live) else { return false };
    let is_owned = |(key, value): (&String, &Value)| match key.as_str() {
        // No field manager owns these.
        "apiVersion" | "kind" => true,
        "metadata" => {
            let mut metadata = value.clone();
            metadata.unset(&["name"]);
            metadata.unset(&["namespace"]);
            unset_optional_annotations(&mut metadata);
            owns_field(owned, key, &metadata)
        }
        "spec" if has_inherited_pods(live) => {
            let mut spec = value.clone();
            spec.each(&["template"]).into_iter().for_each(installer_labels::strip_template);
            owns_field(owned, key, &spec)
        }
        _ => owns_field(owned, key, value),
    };
    let mut sets = live.managed_fields.iter().flatten().filter_map(|it| it.fields_v1.as_ref());
    has_same_hash(desired, live)
        && desired.body().as_object().into_iter().flatten().all(is_owned)
        && !sets.any(|other| has_taken_a_last_key(owned, &other.0, desired.body()))
}

/// A schemaless map whose last key someone took stays in oplift's set, and looks like an atomic one.
fn has_taken_a_last_key(ours: &Map<String, Value>, theirs: &Value, desired: &Value) -> bool {
    desired.as_object().into_iter().flatten().any(|(key, value)| {
        let key = format!("f:{key}");
        let (ours, theirs) = (ours.get(&key).and_then(Value::as_object), &theirs[&key]);
        ours.is_some_and(|ours| match (ours.is_empty(), theirs.as_object()) {
            (_, None) => false,
            (true, Some(parts)) => !parts.is_empty() && !is_empty(value),
            (false, Some(_)) => has_taken_a_last_key(ours, theirs, value),
        })
    })
}

/// Whether the live object was last applied from this desired one.
pub fn has_same_hash(desired: &Object, live: &ObjectMeta) -> bool {
    applied_hash(live) == desired.annotation(labels::APPLIED)
}

/// The desired object without the fields that a current one may lack.
pub fn required_fields(desired: &Object, live: &ObjectMeta) -> Value {
    let mut body = desired.body().clone();
    unset_optional_annotations(body.entry(&["metadata"]));
    if has_inherited_pods(live) {
        body.each(&["spec", "template"]).into_iter().for_each(installer_labels::strip_template);
    }
    body
}

fn unset_optional_annotations(metadata: &mut Value) {
    for key in [labels::OBJECT, labels::APPLIED_FIELDS] {
        metadata.unset(&["annotations", key]);
    }
}

fn has_inherited_pods(live: &ObjectMeta) -> bool {
    labels::annotation(live, labels::INHERITED_PODS).is_some()
}

/// Whether applying a Secret replaces or removes one of the live one's values.
pub fn replaces_a_value(desired: &Object, live: &Value, metadata: &ObjectMeta) -> bool {
    let wanted = &desired.body()["data"];
    let ours = owned_fields(metadata).and_then(|fields| fields.get("f:data"));
    live["data"].as_object().into_iter().flatten().any(|(key, value)| match wanted.get(key) {
        _ if value == "" => false,
        Some(new) => new != value,
        None => ours.is_some_and(|ours| ours.get(format!("f:{key}")).is_some()),
    })
}

pub fn applied_hash(live: &ObjectMeta) -> Option<&str> {
    labels::annotation(live, labels::APPLIED)
}

/// The fields that are still as oplift applied them.
pub fn owned_fields(live: &ObjectMeta) -> Option<&Map<String, Value>> {
    let ours = live.managed_fields.iter().flatten().find(|entry| {
        entry.manager.as_deref() == Some(labels::FIELD_MANAGER)
            && entry.operation.as_deref() == Some("Apply")
    });
    ours?.fields_v1.as_ref()?.0.as_object()
}

/// Bundles ship Secrets with blank values for their operator to fill in.
fn omit_filled_blank_values(secret: &mut Object, live: &ObjectMeta) {
    let is_filled = |key: &str| {
        let others = live
            .managed_fields
            .iter()
            .flatten()
            .filter(|entry| entry.manager.as_deref() != Some(labels::FIELD_MANAGER));
        others
            .filter_map(|entry| entry.fields_v1.as_ref())
            .any(|fields| !fields.0["f:data"][format!("f:{key}")].is_null())
    };
    if let Some(Value::Object(data)) = secret.body_mut().get_mut("data") {
        data.retain(|key, value| value != "" || !is_filled(key));
    }
}

/// An empty list or map is no setting, except where it chooses the type of a volume.
pub fn sets_nothing(key: &str, value: &Value) -> bool {
    value.is_null() || (is_empty(value) && key != "emptyDir")
}

pub(crate) fn owns_field(owned: &Map<String, Value>, key: &str, value: &Value) -> bool {
    sets_nothing(key, value)
        || owned.get(&format!("f:{key}")).is_some_and(|owned| owns(owned, value))
}

fn owns(owned: &Value, value: &Value) -> bool {
    // An entry with no children means that the whole value is owned.
    let Some(owned) = owned.as_object().filter(|owned| !owned.is_empty()) else {
        return true;
    };
    match value {
        Value::Object(fields) => fields.iter().all(|(key, value)| owns_field(owned, key, value)),
        Value::Array(items) => items
            .iter()
            .all(|item| owned.iter().any(|(key, owned)| selects(key, item) && owns(owned, item))),
        _ => true,
    }
}

/// Whether a `k:{...}` or `v:...` key stands for this item. A key may hold a defaulted field.
pub fn selects(key: &str, item: &Value) -> bool {
    let parsed = |text| serde_json::from_str::<Value>(text).unwrap_or_default();
    match key.split_once(':').map(|(tag, text)| (tag, parsed(text))) {
        Some(("k", Value::Object(fields))) => {
            fields.iter().all(|(name, value)| item.get(name).is_none_or(|own| own == value))
        }
        Some(("v", value)) => value == *item,
        _ => false,
    }
}
