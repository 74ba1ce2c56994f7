//! Lists the fields in which two versions of an object differ.

use std::{collections::BTreeSet, fmt};

use oplift_api::{
    json::{Edit, items},
    kinds, labels,
};
use oplift_format::object::Object;
use serde::{Serialize, Serializer};
use serde_json::Value;

const MASK: &str = "(hidden)";

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct FieldChange {
    pub field: Path,
    #[serde(skip_serializing_if = "Value::is_null")]
    pub from: Value,
    #[serde(skip_serializing_if = "Value::is_null")]
    pub to: Value,
}

/// The path of a field, shown as `spec.containers[manager].image`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Path(Vec<PathSegment>);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum PathSegment {
    Key(String),
    /// The item of a list that has this name.
    Item(String),
}

impl Path {
    pub fn parts(&self) -> &[PathSegment] {
        &self.0
    }

    pub fn starts_with(&self, keys: &[&str]) -> bool {
        self.0.iter().take(keys.len()).map(PathSegment::name).eq(keys.iter().copied())
    }

    pub fn ends_with(&self, key: &str) -> bool {
        self.0.last().and_then(PathSegment::key) == Some(key)
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(depth, part)| match part {
            PathSegment::Key(key) if depth == 0 => f.write_str(key),
            PathSegment::Key(key) => write!(f, ".{key}"),
            PathSegment::Item(name) => write!(f, "[{name}]"),
        })
    }
}

impl Serialize for Path {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl PathSegment {
    pub fn name(&self) -> &str {
        let (Self::Key(name) | Self::Item(name)) = self;
        name
    }

    pub fn key(&self) -> Option<&str> {
        matches!(self, Self::Key(_)).then(|| self.name())
    }

    /// Null if the value has no such part.
    pub fn lookup<'a>(&self, value: &'a Value) -> &'a Value {
        match self {
            Self::Key(key) => &value[key],
            Self::Item(name) => {
                items(value).iter().find(|item| item["name"] == *name).unwrap_or(&Value::Null)
            }
        }
    }

    pub fn follow<'a>(parts: &[Self], value: &'a Value) -> &'a Value {
        parts.iter().fold(value, |value, part| part.lookup(value))
    }
}

/// Ignores oplift's own annotations, the status and server-set metadata. A Secret's values are
/// masked.
pub fn between(old: &Object, new: &Object) -> Vec<FieldChange> {
    let mut changes = Vec::new();
    compare(&comparable_body(old), &comparable_body(new), &mut Path::default(), &mut changes);
    if new.id().is(kinds::SECRET) {
        let values =
            changes.iter_mut().filter(|change| !change.field.starts_with(&["metadata", "labels"]));
        for value in values
            .flat_map(|change| [&mut change.from, &mut change.to])
            .filter(|value| !value.is_null())
        {
            *value = MASK.into();
        }
    }
    changes
}

fn comparable_body(object: &Object) -> Value {
    let mut object = object.clone();
    object.drop_server_fields();
    let mut body = object.body_mut().take();
    body.unset(&["status"]);
    for key in [
        labels::RELEASE,
        labels::APPLIED,
        labels::APPLIED_FIELDS,
        labels::SHARED_FIELDS,
        labels::IGNORED_FIELDS,
        labels::OBJECT,
        labels::INHERITED_PODS,
        labels::GENERATION,
    ] {
        body.unset(&["metadata", "annotations", key]);
    }
    body
}

fn compare(old: &Value, new: &Value, path: &mut Path, changes: &mut Vec<FieldChange>) {
    if old == new {
        return;
    }
    if let (Some(old_parts), Some(new_parts)) = (parts(old), parts(new)) {
        let before = changes.len();
        for part in old_parts.union(&new_parts) {
            path.0.push(part.clone());
            compare(part.lookup(old), part.lookup(new), path, changes);
            path.0.pop();
        }
        // If no part differs, only the order does, and the whole list is reported.
        if changes.len() > before {
            return;
        }
    }
    changes.push(FieldChange { field: path.clone(), from: old.clone(), to: new.clone() });
}

/// A mapping's fields, or the items of a list in which each has a name of its own.
fn parts(value: &Value) -> Option<BTreeSet<PathSegment>> {
    match value {
        Value::Object(fields) => Some(fields.keys().cloned().map(PathSegment::Key).collect()),
        Value::Array(items) => {
            let named: Option<BTreeSet<_>> = items
                .iter()
                .map(|item| Some(PathSegment::Item(item["name"].as_str()?.into())))
                .collect();
            named.filter(|named| named.len() == items.len())
        }
        _ => None,
    }
}
