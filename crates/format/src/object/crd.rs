//! A summary of a CustomResourceDefinition, without its schemas.

use oplift_api::{
    Class, ObjectId,
    json::{items, strings, text},
    kinds,
};
use serde_json::Value;

use super::Object;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Crd {
    pub name: String,
    pub group: String,
    pub kind: String,
    pub plural: String,
    pub short_names: Vec<String>,
    pub namespaced: bool,
    pub versions: Vec<String>,
    pub served: Vec<String>,
    pub storage: Option<String>,
    /// The versions that objects may still be stored in. Only a live CRD has any.
    pub stored: Vec<String>,
    pub converts_by_webhook: bool,
}

impl Crd {
    /// Reads a CRD from the cluster or a bundle. Validation is left to the API server.
    pub fn read(body: &Value) -> Self {
        let spec = &body["spec"];
        let named = |keep: fn(&Value) -> bool| -> Vec<String> {
            let versions = items(&spec["versions"]).iter().filter(|v| keep(v));
            versions.map(|version| text(&version["name"]).into()).collect()
        };
        let mut versions = named(|_| true);
        if versions.is_empty() {
            // The v1beta1 way to have one version.
            versions.extend(spec["version"].as_str().map(String::from));
        }
        Self {
            name: text(&body["metadata"]["name"]).into(),
            group: text(&spec["group"]).into(),
            kind: text(&spec["names"]["kind"]).into(),
            plural: text(&spec["names"]["plural"]).into(),
            short_names: strings(&spec["names"]["shortNames"]).map(Into::into).collect(),
            namespaced: spec["scope"] != "Cluster",
            versions,
            served: named(|version| version["served"] == true),
            storage: named(|version| version["storage"] == true).pop(),
            stored: strings(&body["status"]["storedVersions"]).map(Into::into).collect(),
            converts_by_webhook: spec["conversion"]["strategy"] == "Webhook",
        }
    }

    /// The CRDs among some objects.
    pub fn among<'a>(objects: impl IntoIterator<Item = &'a Object>) -> Vec<Self> {
        let crds = objects.into_iter().filter(|object| object.class() == Class::Crd);
        crds.map(|object| Self::read(object.body())).collect()
    }

    /// The group in a CRD's name, which reads `<plural>.<group>`.
    pub fn group_in(name: &str) -> &str {
        name.split_once('.').map_or("", |(_, group)| group)
    }

    /// An entry of `spec.versions`; null if there is none of that name.
    pub fn version_entry<'a>(body: &'a Value, name: &str) -> &'a Value {
        items(&body["spec"]["versions"])
            .iter()
            .find(|entry| entry["name"] == name)
            .unwrap_or(&Value::Null)
    }

    /// The plural and short names that kubectl accepts for it.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        [&self.plural].into_iter().chain(&self.short_names)
    }

    pub fn id(&self) -> ObjectId {
        ObjectId::new(kinds::CRD, None, &self.name)
    }

    pub fn defines(&self, id: &ObjectId) -> bool {
        id.group() == self.group && id.kind == self.kind
    }

    /// The version to read resources in. Prefers the storage version, which needs no conversion.
    pub fn readable_version(&self) -> Option<&str> {
        let storage = self.storage.as_ref().filter(|name| self.served.contains(name));
        storage.or(self.served.first()).map(String::as_str)
    }
}
