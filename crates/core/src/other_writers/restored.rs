//! Lets a release drop fields of an object that a backup tool has restored.
//!
//! The tool's field manager owns every field of such an object, and an apply removes only what no
//! other manager owns. So the fields to drop are moved to oplift's entry in `managedFields` first.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry, ObjectMeta};
use oplift_api::{json::is_empty, labels};
use oplift_format::object::Object;
use serde_json::{Map, Value};

use super::field::is_string_map;
use crate::{applied_fields, drift, managed_fields};

/// The live metadata after that move; `None` if there is nothing to move.
pub fn with_dropped_fields_claimed(desired: &Object, live: &ObjectMeta) -> Option<ObjectMeta> {
    let mut entries = live.managed_fields.clone().filter(|it| it.iter().any(is_restorer))?;
    let previous = applied_fields::read(live)?;
    let mut dropped = Value::Object(Map::new());
    for entry in entries.iter_mut().filter(|entry| is_restorer(entry)) {
        if let Some(FieldsV1(Value::Object(fields))) = &mut entry.fields_v1 {
            json_patch::merge(
                &mut dropped,
                &take_dropped(fields, &previous, desired.body()).into(),
            );
        }
    }
    if is_empty(&dropped) {
        return None;
    }
    if let Some(owned) = drift::owned_fields(live) {
        json_patch::merge(&mut dropped, &owned.clone().into());
    }
    entries.retain(|entry| entry.manager.as_deref() != Some(labels::FIELD_MANAGER));
    entries.push(managed_fields::own_entry(&desired.id().api_version, dropped));
    Some(ObjectMeta { managed_fields: Some(entries), ..live.clone() })
}

/// Only a manager that created the object from a copy owns oplift's label as well.
fn is_restorer(entry: &ManagedFieldsEntry) -> bool {
    let label = format!("f:{}", labels::PACKAGE);
    let fields = entry.fields_v1.as_ref();
    entry.manager.as_deref() != Some(labels::FIELD_MANAGER)
        && fields.is_some_and(|fields| !fields.0["f:metadata"]["f:labels"][label].is_null())
}

/// Takes out of a set of fields those that the previous release set and this one does not.
fn take_dropped(
    fields: &mut Map<String, Value>,
    previous: &Value,
    release: &Value,
) -> Map<String, Value> {
    let mut taken = Map::new();
    fields.retain(|key, below| {
        let [previous, release] =
            [previous, release].map(|it| managed_fields::part(it, key).unwrap_or(&Value::Null));
        let name = key.strip_prefix("f:").unwrap_or_default();
        let holds_others_keys = name == "metadata" || is_string_map(name);
        match below.as_object_mut().filter(|parts| !parts.is_empty()) {
            _ if previous.is_null() => true,
            Some(parts) if !release.is_null() || holds_others_keys => {
                let dropped = take_dropped(parts, previous, release);
                taken.extend((!dropped.is_empty()).then(|| (key.clone(), dropped.into())));
                !parts.is_empty()
            }
            _ if !release.is_null() => true,
            // With the defaults in it, which are not valid alone.
            _ => {
                taken.insert(key.clone(), below.take());
                false
            }
        }
    });
    taken
}
