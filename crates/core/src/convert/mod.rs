//! OLM's objects as oplift's. A field is carried over, named in a [`Note`], or refused.

mod fields;
mod set;
#[cfg(test)]
mod tests;
mod v0;
mod v1;

use std::fmt;

use serde_json::{Value, json};
pub use set::{Made, manifests};

use oplift_api::{
    Catalog, GoDuration, ObjectId, SubscriptionSpec,
    kinds::{
        CATALOG_SOURCE, CLUSTER_CATALOG, CLUSTER_EXTENSION, CSV, Kind, NAMESPACE, OLM_SUBSCRIPTION,
        OPERATOR_GROUP,
    },
};
use oplift_format::{object::Object, reference::Reference};

use self::fields::Fields;
use crate::resolve::VersionPolicy;

/// The kinds that ask OLM for an operator.
pub const INSTALLS: [Kind; 2] = [OLM_SUBSCRIPTION, CLUSTER_EXTENSION];

/// The kinds that give those their scope and their source.
pub const SURROUNDINGS: [Kind; 4] = [NAMESPACE, OPERATOR_GROUP, CATALOG_SOURCE, CLUSTER_CATALOG];

const OWN_RIGHTS: &str =
    "oplift installs with its own rights, and `oplift audit` shows what the operator gets";

/// Something about one of OLM's objects that was not carried over, or works differently now.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Note {
    pub object: ObjectId,
    pub message: String,
}

/// Why one of OLM's objects cannot be converted.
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
    INSTALLS.into_iter().any(|kind| id.is(kind))
}

/// What a v0 Subscription or a ClusterExtension asks for, from a file or from a cluster.
///
/// Of the objects `around` it, these are consulted: OperatorGroups, Namespaces, other
/// Subscriptions, ClusterServiceVersions and ClusterCatalogs. `package` is always set, and
/// `catalog` is OLM's name for the source; see [`catalog_for`].
pub fn subscription(
    object: &Object,
    around: &[Object],
) -> Result<Converted<SubscriptionSpec>, Error> {
    let mut fields = Fields::new(object);
    let spec = if object.id().is(CLUSTER_EXTENSION) {
        v1::extension(&mut fields, around)?
    } else {
        v0::subscription(&mut fields, around)?
    };
    VersionPolicy::from_spec(&spec).map_err(|why| Note::new(object, why))?;
    Ok(fields.finish(spec))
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

/// Which of oplift's Catalogs stands for a source of OLM's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Counterpart<'a> {
    Catalog(&'a str),
    /// The source is the public one, so any Catalog that has the package will do.
    Any,
    /// A private source must not give way to a public package of the same name.
    Unknown,
}

/// Goes by name, and then by the image that the source has among the objects `around`.
pub fn catalog_for<'a>(
    source: &str,
    around: &[Object],
    catalogs: &'a [Catalog],
) -> Counterpart<'a> {
    const PUBLIC: [&str; 3] = ["operatorhubio-catalog", "operatorhubio", "community-operators"];
    let sources = all(around, CATALOG_SOURCE).chain(all(around, CLUSTER_CATALOG));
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
        Some(name) => Counterpart::Catalog(name),
        None if PUBLIC.contains(&source) => Counterpart::Any,
        None => Counterpart::Unknown,
    }
}

fn all(objects: &[Object], kind: Kind) -> impl Iterator<Item = &Object> {
    objects.iter().filter(move |object| object.id().is(kind))
}

/// What the two kinds of catalog have in common.
fn catalog_spec(
    fields: &mut Fields<'_>,
    image_field: &str,
    poll: Option<GoDuration>,
) -> Result<Value, Error> {
    let image: String = fields.require(image_field)?;
    let reference: Reference = image.parse().map_err(|cause| fields.error(image_field, cause))?;
    if poll.is_none() && reference.digest().is_none() {
        fields.note(
            image_field,
            "OLM did not poll this tag, and oplift does every 10m; name a digest to hold it still",
        );
    }
    let priority: Option<i32> = fields.take("spec.priority")?;
    Ok(json!({
        "image": image,
        "pollInterval": poll.map(|interval| interval.to_string()),
        "priority": priority.filter(|priority| *priority != 0),
    }))
}
