//! Where objects are in the API.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::core::{ApiResource, Request};
use oplift_api::{
    ObjectId,
    kinds::{self, Kind},
};
use oplift_format::object::Crd;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};

/// One kind at one version, as discovery describes it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct ServedKind {
    pub resource: ApiResource,
    pub short_names: Vec<String>,
    pub namespaced: bool,
    /// Whether it can be listed and deleted, unlike a review or a metric.
    pub is_stored: bool,
}

/// The objects of one kind, in one namespace or in all.
#[derive(Debug, Clone)]
pub struct CollectionPath {
    pub(super) request: Request,
    /// What errors call it.
    pub(super) description: String,
}

#[derive(Debug, Clone)]
pub struct ObjectPath {
    pub(super) request: Request,
    pub(super) name: String,
    pub(super) description: String,
}

impl ServedKind {
    pub fn new(api_version: &str, kind: &str, plural: &str) -> Self {
        let resource = ApiResource {
            group: kinds::group_of(api_version).into(),
            version: api_version.rsplit('/').next().unwrap_or_default().into(),
            api_version: api_version.into(),
            kind: kind.into(),
            plural: plural.into(),
        };
        Self { resource, short_names: Vec::new(), namespaced: false, is_stored: true }
    }

    pub fn from_crd(crd: &Crd, version: &str) -> Self {
        Self {
            short_names: crd.short_names.clone(),
            namespaced: crd.namespaced,
            ..Self::new(&format!("{}/{version}", crd.group), &crd.kind, &crd.plural)
        }
    }

    pub fn is_built_in(&self) -> bool {
        kinds::is_built_in(&self.resource.group)
    }

    pub fn collection(&self, namespace: Option<&str>) -> CollectionPath {
        CollectionPath::from_parts(&self.resource.api_version, &self.resource.plural, namespace)
    }

    pub fn path_to(&self, id: &ObjectId) -> ObjectPath {
        self.collection(id.namespace.as_deref()).object(id)
    }

    pub fn id_of(&self, metadata: &ObjectMeta) -> ObjectId {
        ObjectId {
            api_version: self.resource.api_version.clone(),
            kind: self.resource.kind.clone(),
            namespace: metadata.namespace.clone(),
            name: metadata.name.clone().unwrap_or_default(),
        }
    }
}

impl CollectionPath {
    pub fn new(kind: Kind, namespace: Option<&str>) -> Self {
        Self::from_parts(kind.api_version, kind.plural, namespace)
    }

    fn from_parts(api_version: &str, plural: &str, namespace: Option<&str>) -> Self {
        let scope =
            namespace.map(|name| format!("/namespaces/{}", escaped(name))).unwrap_or_default();
        let url = format!("{}{scope}/{}", api_version_url(api_version), escaped(plural));
        Self { request: Request::new(url), description: format!("{plural} ({api_version})") }
    }

    fn object(self, id: &ObjectId) -> ObjectPath {
        ObjectPath { request: self.request, name: id.name.clone(), description: id.to_string() }
    }
}

impl ObjectPath {
    pub fn new(kind: Kind, namespace: Option<&str>, name: &str) -> Self {
        CollectionPath::new(kind, namespace).object(&ObjectId::new(kind, namespace, name))
    }

    pub fn crd(name: &str) -> Self {
        Self::new(kinds::CRD, None, name)
    }
}

pub(super) fn api_version_url(api_version: &str) -> String {
    match api_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", escaped(group), escaped(version)),
        None => format!("/api/{}", escaped(api_version)),
    }
}

/// These parts come from bundles. kube escapes only an object's name.
fn escaped(text: &str) -> PercentEncode<'_> {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(text, RESERVED)
}
