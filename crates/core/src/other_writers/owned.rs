//! What one field manager owns of a field, read from its entry in `managedFields`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::labels;
use serde_json::{Map, Value};

use crate::drift;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Owned<'a> {
    Nothing,
    /// A scalar, an atomic list or map, or any part of one.
    Whole,
    Parts(&'a Map<String, Value>),
}

/// A field manager other than oplift.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Writer<'a> {
    pub manager: &'a str,
    pub subresource: Option<&'a str>,
}

impl Writer<'_> {
    /// Whether it is a command that a person runs. `oc` is OpenShift's build of kubectl.
    pub fn is_command_line(self) -> bool {
        self.manager.starts_with("kubectl") || matches!(self.manager, "helm" | "oc")
    }
}

/// The other managers of an object, without those that only report its status.
pub fn by_others(live: &ObjectMeta) -> impl Iterator<Item = (Writer<'_>, Owned<'_>)> {
    live.managed_fields.iter().flatten().filter_map(|entry| {
        let writer = Writer {
            manager: entry.manager.as_deref()?,
            subresource: entry.subresource.as_deref(),
        };
        let fields = entry.fields_v1.as_ref()?.0.as_object()?;
        (writer.manager != labels::FIELD_MANAGER && writer.subresource != Some("status"))
            .then_some((writer, Owned::Parts(fields)))
    })
}

impl<'a> Owned<'a> {
    /// For the field or item that `managedFields` has under this key.
    pub fn below(self, key: &str) -> Self {
        let Self::Parts(parts) = self else { return self };
        match parts.get(key).and_then(Value::as_object) {
            None => Self::Nothing,
            Some(below) if below.is_empty() => Self::Whole,
            Some(below) => Self::Parts(below),
        }
    }

    /// The key that `managedFields` has for an item of this list.
    pub fn key_of(self, item: &Value) -> Option<&'a str> {
        let Self::Parts(parts) = self else { return None };
        parts.keys().map(String::as_str).find(|key| drift::selects(key, item))
    }

    /// The owned part of a value; null if there is none.
    pub fn part_of(self, value: &Value) -> Value {
        match (self, value) {
            (Self::Nothing, _) => Value::Null,
            (Self::Parts(_), Value::Object(fields)) => fields
                .iter()
                .map(|(key, value)| (key.clone(), self.below(&format!("f:{key}")).part_of(value)))
                .filter(|(_, value)| !value.is_null())
                .collect(),
            (Self::Parts(_), Value::Array(items)) => items
                .iter()
                .filter_map(|item| Some(self.below(self.key_of(item)?).part_of(item)))
                .collect(),
            _ => value.clone(),
        }
    }
}
