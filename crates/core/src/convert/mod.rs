//! Converts the objects of OLM, Flux and Argo CD to oplift's. Each field is converted, reported in
//! a [`Note`], or refused.

mod argo;
mod chart;
mod common;
mod fields;
mod flux;
pub mod served;
mod set;
#[cfg(test)]
mod tests;
mod v0;
mod v1;

use std::fmt;

use oplift_api::{
    Catalog, ObjectId, SubscriptionSpec,
    kinds::{
        CATALOG_SOURCE, CLUSTER_CATALOG, CLUSTER_EXTENSION, HELM_CHART, HELM_RELEASE,
        HELM_REPOSITORY, Kind, NAMESPACE, OCI_REPOSITORY, OLM_SUBSCRIPTION, OPERATOR_GROUP,
    },
};
use oplift_format::object::Object;
use serde_json::Value;

pub use self::{
    chart::{ChartCatalog, ChartInstall},
    fields::is_olm_key,
    set::{ConvertedObject, manifests},
};
use self::{common::all, fields::Fields};
use crate::resolve::VersionPolicy;

/// The kinds with which a user requests an operator from OLM.
pub const INSTALL_KINDS: [Kind; 2] = [OLM_SUBSCRIPTION, CLUSTER_EXTENSION];

/// The kinds that define the watched namespaces and the catalog of an install.
pub const CONTEXT_KINDS: [Kind; 4] = [NAMESPACE, OPERATOR_GROUP, CATALOG_SOURCE, CLUSTER_CATALOG];

/// The kinds that say where the chart of a HelmRelease is.
pub const FLUX_SOURCE_KINDS: [Kind; 3] = [HELM_REPOSITORY, OCI_REPOSITORY, HELM_CHART];

/// Something about an object that was not carried over, or works differently now.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Note {
    pub object: ObjectId,
    pub message: String,
}

/// Why an object cannot be converted.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub Box<Note>);

#[derive(Debug, Clone, PartialEq)]
pub struct Converted<T> {
    pub spec: T,
    pub notes: Vec<Note>,
}

impl Note {
    fn new(object: &Object, message: impl fmt::Display) -> Self {
        Self { object: object.id().clone(), message: message.to_string() }
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.object, self.message)
    }
}

impl From<Note> for Error {
    fn from(note: Note) -> Self {
        Self(note.into())
    }
}

pub fn is_install(id: &ObjectId) -> bool {
    INSTALL_KINDS.into_iter().any(|kind| id.is(kind))
}

/// The kinds of live objects that these manifests may refer to.
pub fn context_kinds(objects: &[Object]) -> Vec<Kind> {
    let mut kinds = Vec::new();
    if objects.iter().any(|object| is_install(object.id())) {
        kinds.extend(CONTEXT_KINDS);
    }
    if all(objects, HELM_RELEASE).next().is_some() {
        kinds.extend(FLUX_SOURCE_KINDS);
    }
    kinds
}

/// Converts an OLM v0 Subscription or a ClusterExtension. It consults the OperatorGroups,
/// Namespaces, other Subscriptions, ClusterServiceVersions and ClusterCatalogs in `context`.
/// `package` is always set, and `catalog` is OLM's name for the source; see [`catalog_for`].
pub fn subscription(
    object: &Object,
    context: &[Object],
) -> Result<Converted<SubscriptionSpec>, Error> {
    let mut fields = Fields::new(object);
    let spec = if object.id().is(CLUSTER_EXTENSION) {
        v1::extension(&mut fields, context)?
    } else {
        v0::subscription(&mut fields, context)?
    };
    VersionPolicy::from_spec(&spec).map_err(|cause| Note::new(object, cause))?;
    Ok(fields.finish(spec))
}

/// The charts of a HelmRelease or an Application. Flux's sources are looked for in `context`.
pub fn charts(object: &Object, context: &[Object]) -> Result<Converted<Vec<ChartInstall>>, Error> {
    Fields::read(object, |fields| {
        if object.id().is(HELM_RELEASE) {
            Ok(Vec::from_iter(flux::release(fields, context, &mut Vec::new())?))
        } else {
            argo::application(fields)
        }
    })
}

/// The spec of a Catalog for a CatalogSource or a ClusterCatalog, if there can be one.
pub fn catalog(object: &Object) -> Result<Converted<Option<Value>>, Error> {
    let mut fields = Fields::new(object);
    let spec = if object.id().is(CLUSTER_CATALOG) {
        v1::catalog(&mut fields)?
    } else {
        v0::catalog(&mut fields)?
    };
    Ok(fields.finish(spec))
}

/// The oplift Catalog that corresponds to an OLM catalog.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CatalogMatch<'a> {
    Catalog(&'a str),
    /// The source is the public one, so any Catalog that has the package will do.
    Any,
    /// No Catalog matches. A private catalog must not be replaced by a public package of the same
    /// name.
    Unknown,
}

/// Matches by name, and then by the image that the source has in `context`.
pub fn catalog_for<'a>(
    source: &str,
    context: &[Object],
    catalogs: &'a [Catalog],
) -> CatalogMatch<'a> {
    const PUBLIC: [&str; 3] = ["operatorhubio-catalog", "operatorhubio", "community-operators"];
    let sources = all(context, CATALOG_SOURCE).chain(all(context, CLUSTER_CATALOG));
    let images: Vec<&str> = sources
        .filter(|object| object.id().name == source)
        .map(|object| &object.body()["spec"])
        .filter_map(|spec| spec["image"].as_str().or(spec["source"]["image"]["ref"].as_str()))
        .collect();
    let has_image =
        |it: &&Catalog| it.spec.image.as_deref().is_some_and(|own| images.contains(&own));
    let by_name = catalogs.iter().find(|it| it.metadata.name.as_deref() == Some(source));
    let found = by_name.or_else(|| catalogs.iter().find(has_image));
    match found.and_then(|it| it.metadata.name.as_deref()) {
        Some(name) => CatalogMatch::Catalog(name),
        None if PUBLIC.contains(&source) => CatalogMatch::Any,
        None => CatalogMatch::Unknown,
    }
}
