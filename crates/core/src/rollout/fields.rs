//! Reads a live object's fields, and who wrote them when.

use jiff::Timestamp;
use oplift_api::{
    json::{items, text},
    labels::FIELD_MANAGER,
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

/// An absent field decodes as the type's default.
pub fn decode<T: DeserializeOwned + Default>(parent: &Value, key: &str) -> serde_json::Result<T> {
    Option::<T>::deserialize(&parent[key]).map(Option::unwrap_or_default)
}

pub fn time(value: &Value) -> Option<Timestamp> {
    text(value).parse().ok()
}

/// Whether oplift set this field of the spec, from the bundle or from `spec.config`.
pub fn is_set_by_oplift(object: &Value, field: &str) -> bool {
    managers(object).any(|entry| {
        entry["manager"] == FIELD_MANAGER
            && entry["fieldsV1"]["f:spec"][format!("f:{field}")].is_object()
    })
}

/// When a manager of the spec last changed the object, to the second.
pub fn spec_written_at(object: &Value) -> Option<Timestamp> {
    let of_spec = managers(object).filter(|entry| entry["fieldsV1"]["f:spec"].is_object());
    of_spec.filter_map(|entry| time(&entry["time"])).max()
}

/// Whether the object's controller has acted on its current spec.
pub fn is_observed(object: &Value) -> bool {
    object["status"]["observedGeneration"].as_i64() >= object["metadata"]["generation"].as_i64()
}

pub fn is_on_delete(workload: &Value) -> bool {
    workload["spec"]["updateStrategy"]["type"] == "OnDelete"
}

fn managers(object: &Value) -> impl Iterator<Item = &Value> {
    items(&object["metadata"]["managedFields"]).iter()
}
