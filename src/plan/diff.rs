//! The fields in which two forms of an object differ.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::Value;

use crate::{
    api::marks,
    object::{Object, json::Edit, kinds},
};

const MASK: &str = "(hidden)";

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct FieldChange {
    pub field: String,
    #[serde(skip_serializing_if = "Value::is_null")]
    pub from: Value,
    #[serde(skip_serializing_if = "Value::is_null")]
    pub to: Value,
}

/// Leaves out oplift's marks and what the server keeps for itself. A Secret's values are masked.
pub fn between(old: &Object, new: &Object) -> Vec<FieldChange> {
    let mut changes = Vec::new();
    compare(&substance(old), &substance(new), "", &mut changes);
    if new.id().is(kinds::SECRET) {
        let values =
            changes.iter_mut().filter(|change| !change.field.starts_with("metadata.labels"));
        for value in values
            .flat_map(|change| [&mut change.from, &mut change.to])
            .filter(|value| !value.is_null())
        {
            *value = MASK.into();
        }
    }
    changes
}

fn substance(object: &Object) -> Value {
    let mut object = object.clone();
    object.drop_server_fields();
    let mut body = object.body_mut().take();
    body.unset(&["status"]);
    for key in [marks::RELEASE, marks::APPLIED] {
        body.unset(&["metadata", "annotations", key]);
    }
    body
}

fn compare(old: &Value, new: &Value, path: &str, changes: &mut Vec<FieldChange>) {
    if old == new {
        return;
    }
    if let (Some(old), Some(new)) = (parts(old, path), parts(new, path)) {
        let before = changes.len();
        for path in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
            compare(
                old.get(path).unwrap_or(&&Value::Null),
                new.get(path).unwrap_or(&&Value::Null),
                path,
                changes,
            );
        }
        // Otherwise only the order differs, which is shown whole.
        if changes.len() > before {
            return;
        }
    }
    changes.push(FieldChange { field: path.into(), from: old.clone(), to: new.clone() });
}

/// A mapping's fields, or the items of a list in which each has a name of its own, by their paths.
fn parts<'a>(value: &'a Value, path: &str) -> Option<BTreeMap<String, &'a Value>> {
    match value {
        Value::Object(fields) => Some(
            fields
                .iter()
                .map(|(name, field)| {
                    (format!("{path}.{name}").trim_start_matches('.').into(), field)
                })
                .collect(),
        ),
        Value::Array(items) => {
            let named: Option<BTreeMap<_, _>> = items
                .iter()
                .map(|item| Some((format!("{path}[{}]", item["name"].as_str()?), item)))
                .collect();
            named.filter(|named| named.len() == items.len())
        }
        _ => None,
    }
}
