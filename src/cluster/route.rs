//! Where objects are in the API. Every name is escaped.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{ObjectId, kinds::Kind};
use oplift_format::object::Crd;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};

/// The objects of one kind at one version.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Collection {
    pub api_version: String,
    pub kind: String,
    pub plural: String,
    pub short_names: Vec<String>,
    pub namespaced: bool,
    /// Whether it can be listed and deleted from, unlike a review or a metric.
    pub holds_objects: bool,
}

/// The place of an object, a subresource or a collection.
#[derive(Debug, Clone)]
pub struct Route {
    pub(super) path: String,
    /// What errors call it.
    pub(super) subject: String,
}

impl Collection {
    pub fn of_crd(crd: &Crd, version: &str) -> Self {
        Self {
            api_version: format!("{}/{version}", crd.group),
            kind: crd.kind.clone(),
            plural: crd.plural.clone(),
            short_names: crd.short_names.clone(),
            namespaced: crd.namespaced,
            holds_objects: true,
        }
    }

    /// Across all namespaces, or in one.
    pub fn route(&self, namespace: Option<&str>) -> Route {
        Route::collection(&self.api_version, &self.plural, namespace)
    }

    pub fn route_to(&self, id: &ObjectId) -> Route {
        self.route(id.namespace.as_deref()).named(id)
    }

    pub(super) fn id_of(&self, metadata: &ObjectMeta) -> ObjectId {
        ObjectId {
            api_version: self.api_version.clone(),
            kind: self.kind.clone(),
            namespace: metadata.namespace.clone(),
            name: metadata.name.clone().unwrap_or_default(),
        }
    }
}

impl Route {
    pub fn all(kind: Kind, namespace: Option<&str>) -> Self {
        Self::collection(kind.api_version, kind.plural, namespace)
    }

    pub fn one(kind: Kind, namespace: Option<&str>, name: &str) -> Self {
        Self::all(kind, namespace).named(&ObjectId::new(kind, namespace, name))
    }

    pub(super) fn raw(path: &str, subject: &str) -> Self {
        let (path, subject) = (path.into(), subject.into());
        Self { path, subject }
    }

    pub(super) fn api_groups() -> Self {
        Self::raw("/apis", "the list of APIs")
    }

    pub(super) fn api_version(api_version: &str) -> Self {
        let path = match api_version.split_once('/') {
            Some((group, version)) => format!("/apis/{}/{}", escaped(group), escaped(version)),
            None => format!("/api/{}", escaped(api_version)),
        };
        Self::raw(&path, &format!("the API {api_version}"))
    }

    fn collection(api_version: &str, plural: &str, namespace: Option<&str>) -> Self {
        let scope =
            namespace.map(|name| format!("/namespaces/{}", escaped(name))).unwrap_or_default();
        let path = format!("{}{scope}/{}", Self::api_version(api_version).path, escaped(plural));
        Self::raw(&path, &format!("{plural} ({api_version})"))
    }

    fn named(self, id: &ObjectId) -> Self {
        Self::raw(&format!("{}/{}", self.path, escaped(&id.name)), &id.to_string())
    }

    pub fn status(self) -> Self {
        Self::raw(&format!("{}/status", self.path), &format!("the status of {}", self.subject))
    }

    pub fn with(mut self, key: &str, value: impl fmt::Display) -> Self {
        let separator = if self.path.contains('?') { '&' } else { '?' };
        self.path = format!("{}{separator}{key}={}", self.path, escaped(&value.to_string()));
        self
    }

    pub fn labelled(self, key: &str, value: &str) -> Self {
        self.with("labelSelector", format_args!("{key}={value}"))
    }
}

fn escaped(text: &str) -> PercentEncode<'_> {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(text, RESERVED)
}
