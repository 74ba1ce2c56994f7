//! The parts of a Subscription about fields that others write to its objects.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ObjectId;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct IgnoreDifference {
    /// The API group of the objects, or "" for the core group. Defaults to any group.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// The kind of the objects.
    pub kind: String,
    /// The namespace of the objects. Defaults to any namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// The name of the object. Defaults to any name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The fields, as JSON Pointers into the bundle's object, such as /spec/replicas. Write a "/"
    /// in a key as "~1".
    #[schemars(length(min = 1), inner(regex(pattern = "^(/([^~]|~[01])*)?$")))]
    pub json_pointers: Vec<String>,
}

impl IgnoreDifference {
    pub fn matches(&self, id: &ObjectId) -> bool {
        self.kind == id.kind
            && self.group.as_ref().is_none_or(|group| group == id.group())
            && (self.namespace.is_none() || self.namespace == id.namespace)
            && self.name.as_ref().is_none_or(|name| *name == id.name)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ContestedField {
    /// The object that has the field.
    pub object: ObjectId,
    /// The path of the field, with list items by name.
    pub field: String,
    /// The same as a JSON Pointer, for spec.ignoreDifferences.
    pub pointer: String,
    /// The field manager that changed it.
    pub manager: String,
    /// Whether the field is left to that manager. If false, it has been repaired once.
    pub yielded: bool,
    /// A salted digest of the release's value. The entry ends when that value changes.
    pub digest: String,
    /// Set if a chart's hook wrote the field: a salted digest of what it wrote.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hook_digest: Option<String>,
}
