//! Kubernetes objects of any kind, as plain JSON with a checked identity.

mod crd;
pub mod rbac;
pub mod schema;

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{
    Class, ObjectId,
    json::{self, Edit},
    kinds,
};
use serde::{Serialize, Serializer};
use serde_json::Value;

pub use self::crd::Crd;

/// The metadata of objects that exist in the cluster.
pub type Live = BTreeMap<ObjectId, ObjectMeta>;

/// The annotation in which a client-side `kubectl apply` keeps its manifest.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The metadata that belongs to one stored object, and cannot be given to another.
pub const SERVER_FIELDS: [&str; 9] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generation",
    "managedFields",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// A manifest whose `apiVersion`, `kind` and name are present and safe to put in a URL.
#[derive(Debug, Clone, PartialEq)]
pub struct Object {
    id: ObjectId,
    body: Value,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("this is not a Kubernetes object: {0} is missing or is not a string")]
    Missing(&'static str),
    #[error("{0} is {1:?}, which Kubernetes does not allow")]
    Invalid(&'static str, String),
}

impl Object {
    /// Null fields are dropped: generators emit them freely, and in an apply they mean "delete".
    pub fn new(mut body: Value) -> Result<Self, Malformed> {
        drop_nulls(&ObjectId::from_body(&body), &mut body);
        let field = |value: &Value, label, slashes| {
            let text = value.as_str().filter(|text| !text.is_empty());
            let text = text.ok_or(Malformed::Missing(label))?;
            let is_path_part = |part: &str| !matches!(part, "" | "." | "..") && !part.contains('%');
            if text.matches('/').count() > slashes || !text.split('/').all(is_path_part) {
                return Err(Malformed::Invalid(label, text.into()));
            }
            Ok(text.to_owned())
        };
        let namespace = match field(&body["metadata"]["namespace"], "metadata.namespace", 0) {
            Err(Malformed::Missing(_)) => None,
            namespace => Some(namespace?),
        };
        let id = ObjectId {
            kind: field(&body["kind"], "kind", 0)?,
            api_version: field(&body["apiVersion"], "apiVersion", 1)?,
            name: field(&body["metadata"]["name"], "metadata.name", 0)?,
            namespace,
        };
        Ok(Self { id, body })
    }

    /// Builds an object that oplift generates, from its identity and its other fields.
    pub fn generated(id: ObjectId, mut body: Value) -> Self {
        drop_nulls(&id, &mut body);
        body.set(&["apiVersion"], id.api_version.as_str());
        body.set(&["kind"], id.kind.as_str());
        body.set(&["metadata", "name"], id.name.as_str());
        let namespace = id.namespace.clone();
        let mut object = Self { id, body };
        object.set_namespace(namespace.as_deref());
        object
    }

    /// A stored object without its server-set fields. Nulls are kept, since here they are user
    /// data.
    pub fn restorable(body: Value) -> Self {
        let mut object = Self { id: ObjectId::from_body(&body), body };
        object.drop_server_fields();
        object
    }

    /// Wraps an item from a list response. Items of built-in kinds omit `apiVersion` and `kind`.
    pub fn with_kind(kind: kinds::Kind, body: Value) -> Self {
        let ObjectId { namespace, name, .. } = ObjectId::from_body(&body);
        Self::generated(ObjectId::new(kind, namespace.as_deref(), &name), body)
    }

    pub fn id(&self) -> &ObjectId {
        &self.id
    }

    pub fn body(&self) -> &Value {
        &self.body
    }

    pub fn into_body(self) -> Value {
        self.body
    }

    /// Must not be used to change the identity, since [`Self::id`] would not be updated.
    pub fn body_mut(&mut self) -> &mut Value {
        &mut self.body
    }

    pub fn class(&self) -> Class {
        self.id.class()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.body["metadata"]["annotations"][key].as_str()
    }

    pub fn set_annotation(&mut self, key: &str, value: &str) {
        self.body.set(&["metadata", "annotations", key], value);
    }

    pub fn set_label(&mut self, key: &str, value: &str) {
        self.body.set(&["metadata", "labels", key], value);
    }

    pub fn set_namespace(&mut self, namespace: Option<&str>) {
        self.id.namespace = namespace.map(Into::into);
        match namespace {
            Some(namespace) => self.body.set(&["metadata", "namespace"], namespace),
            None => drop(self.body.unset(&["metadata", "namespace"])),
        }
    }

    /// Removes the server-set fields found in the output of `kubectl get -o yaml`.
    pub fn drop_server_fields(&mut self) {
        for field in SERVER_FIELDS {
            self.body.unset(&["metadata", field]);
        }
        self.body.unset(&["metadata", "annotations", LAST_APPLIED]);
    }
}

impl Serialize for Object {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.body.serialize(serializer)
    }
}

/// Keeps the nulls in a chart's values and in patches, where they remove a default or a field.
fn drop_nulls(id: &ObjectId, body: &mut Value) {
    let kept: &[&[&str]] = if id.is(oplift_api::SUBSCRIPTION) {
        &[&["spec", "values"]]
    } else if id.is(kinds::HELM_RELEASE) {
        &[&["spec", "values"], &["spec", "postRenderers", "*"]]
    } else if id.is(kinds::APPLICATION) {
        &[
            &["spec", "source", "helm", "valuesObject"],
            &["spec", "sources", "*", "helm", "valuesObject"],
        ]
    } else {
        &[]
    };
    let mut saved = Vec::new();
    for path in kept {
        saved.extend(
            body.each(path).into_iter().filter_map(Value::as_object_mut).map(std::mem::take),
        );
    }
    json::drop_nulls(body);
    let mut saved = saved.into_iter();
    for path in kept {
        for map in body.each(path).into_iter().filter_map(Value::as_object_mut) {
            *map = saved.next().unwrap_or_default();
        }
    }
}

/// A document's objects: itself, or the items of a `List` or of a JSON array.
pub fn expand_lists(mut value: Value) -> Vec<Value> {
    let is_list = value["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
    if is_list && value["items"].is_array() {
        value = value["items"].take();
    }
    match value {
        Value::Array(items) => items.into_iter().flat_map(expand_lists).collect(),
        single => vec![single],
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    #[test]
    fn names_that_are_unsafe_in_a_url_are_refused() {
        for name in ["..", "a/b", "a%2Fb"] {
            let body =
                yaml(&format!("{{apiVersion: v1, kind: Secret, metadata: {{name: '{name}'}}}}"));
            assert_eq!(Object::new(body), Err(Malformed::Invalid("metadata.name", name.into())));
        }
    }

    #[test]
    fn other_documents_are_not_objects() {
        assert_eq!(Object::new(yaml("just text")), Err(Malformed::Missing("kind")));
        let nameless = yaml("{apiVersion: v1, kind: Pod, metadata: 3}");
        assert_eq!(Object::new(nameless), Err(Malformed::Missing("metadata.name")));
    }
}
