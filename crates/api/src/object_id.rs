//! The identity of a Kubernetes object.

use std::{cmp::Ordering, fmt};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Class, json::text, kinds};

/// An object in the cluster.
// The version in `api_version` is not part of the identity: ids that differ only in it are equal.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ObjectId {
    /// The API group and version used to access the object.
    pub api_version: String,
    /// The object's kind.
    pub kind: String,
    /// The object's namespace. Unset for a cluster-scoped object.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// The object's name.
    pub name: String,
}

impl ObjectId {
    /// An object of one of the kinds in [`kinds`].
    pub fn new(kind: kinds::Kind, namespace: Option<&str>, name: &str) -> Self {
        Self {
            api_version: kind.api_version.into(),
            kind: kind.name.into(),
            namespace: namespace.map(Into::into),
            name: name.into(),
        }
    }

    /// The identity of an object that the API server has sent.
    pub fn from_body(body: &Value) -> Self {
        Self {
            api_version: text(&body["apiVersion"]).into(),
            kind: text(&body["kind"]).into(),
            namespace: body["metadata"]["namespace"].as_str().map(Into::into),
            name: text(&body["metadata"]["name"]).into(),
        }
    }

    pub fn group(&self) -> &str {
        kinds::group_of(&self.api_version)
    }

    /// Compares the group too: operators define their own `Role`, `Secret` and `Service`.
    pub fn is(&self, kind: kinds::Kind) -> bool {
        self.kind == kind.name && self.group() == kinds::group_of(kind.api_version)
    }

    pub fn class(&self) -> Class {
        Class::from_kind(self.group(), &self.kind)
    }

    fn key(&self) -> (&str, &str, Option<&str>, &str) {
        (&self.kind, self.group(), self.namespace.as_deref(), &self.name)
    }
}

impl PartialEq for ObjectId {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for ObjectId {}

impl Ord for ObjectId {
    fn cmp(&self, other: &Self) -> Ordering {
        self.key().cmp(&other.key())
    }
}

impl PartialOrd for ObjectId {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{} {namespace}/{}", self.kind, self.name),
            None => write!(f, "{} {}", self.kind, self.name),
        }
    }
}
