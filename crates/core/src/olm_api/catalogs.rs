//! A Catalog for each CatalogSource, and its state back.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube_core::ResourceExt;
use oplift_api::{
    CATALOG, Catalog, CatalogSpec, ObjectId, Reason,
    conditions::{self, READY},
    digest::Digest,
    kinds, labels,
    olm::{CatalogSourceStatus, ConnectionState, Connectivity},
};
use oplift_format::object::Object;

use super::{
    access,
    observed::{WatchedObjects, namespace_of},
    write::{self, Write},
};
use crate::convert::{Converted, served};

pub enum SourceState {
    Loading,
    Ready,
    /// The last poll failed.
    Failing(String),
    /// There can be no Catalog for it.
    Unusable(String),
}

/// A namespace has no dot in its name, so no two sources share a Catalog.
pub fn name_for(namespace: &str, source: &str) -> String {
    let name = format!("olm.{namespace}.{source}");
    match oplift_api::check_name(&name) {
        Ok(()) => name,
        Err(_) => format!("olm.{}", Digest::sha256(name).short()),
    }
}

/// The namespace and name of the CatalogSource that a Catalog was made for.
pub fn source_of(catalog: &Catalog) -> Option<(&str, &str)> {
    let namespace = labels::label(&catalog.metadata, labels::OLM_API)?;
    let source = labels::annotation(&catalog.metadata, labels::CATALOG_SOURCE)?;
    (catalog.name_any() == name_for(namespace, source)).then_some((namespace, source))
}

pub fn writes(observed: &WatchedObjects, now: Timestamp) -> Vec<Write> {
    let mut writes = Vec::new();
    for source in observed.live(kinds::CATALOG_SOURCE) {
        let mut notes = Vec::new();
        if let Ok(wanted) = wanted(observed, source) {
            notes = wanted.notes;
            writes.extend(match observed.catalog(&wanted.spec.name_any()) {
                Some(live) => Write::update(live, &wanted.spec),
                None => Some(Write::create(&wanted.spec)),
            });
        }
        let (state, problem) = match state(observed, source) {
            SourceState::Loading => (Connectivity::Connecting, None),
            SourceState::Ready => (Connectivity::Ready, None),
            SourceState::Failing(cause) => {
                (Connectivity::TransientFailure, Some(("RegistryServerError", cause)))
            }
            SourceState::Unusable(cause) => {
                (Connectivity::TransientFailure, Some(("SpecInvalidError", cause)))
            }
        };
        let (reason, message) = problem.unzip();
        let unusable = message.iter().map(|cause| write::unusable(cause, now));
        let conditions: Vec<_> = unusable.chain(write::ignored_fields(&notes, now)).collect();
        let status = CatalogSourceStatus {
            connection_state: ConnectionState {
                last_observed_state: state,
                last_connect: Time(now),
            },
            reason: reason.map(Into::into),
            message,
            conditions: Some(conditions).filter(|it| !it.is_empty()),
        };
        writes.extend(Write::status(source, &status));
    }
    let has_lost_its_source = |catalog: &&Catalog| {
        source_of(catalog).is_some_and(|(namespace, name)| {
            observed.get(kinds::CATALOG_SOURCE, Some(namespace), name).is_none()
        }) && catalog.metadata.deletion_timestamp.is_none()
    };
    writes.extend(observed.catalogs.iter().filter(has_lost_its_source).map(Write::delete));
    writes
}

pub fn state(observed: &WatchedObjects, source: &Object) -> SourceState {
    let wanted = match wanted(observed, source) {
        Ok(wanted) => wanted.spec,
        Err(cause) => return SourceState::Unusable(cause),
    };
    let name = wanted.name_any();
    if let Some(refusal) = observed.refusals.get(&ObjectId::new(CATALOG, None, &name)) {
        return SourceState::Unusable(refusal.clone());
    }
    let ready = observed.catalog(&name).filter(|live| live.spec == wanted.spec).and_then(|live| {
        let ready = conditions::find(&live.status.as_ref()?.conditions, READY)?;
        (ready.observed_generation == live.metadata.generation).then_some(ready)
    });
    match ready {
        Some(ready) if ready.status == "True" => SourceState::Ready,
        Some(ready) if !Reason::CatalogLoading.is_reason_of(ready) => {
            SourceState::Failing(format!("Catalog {name}: {}", ready.message))
        }
        _ => SourceState::Loading,
    }
}

/// What the CatalogSource has no field for, such as mirrors, stays as an administrator has set it.
fn wanted(observed: &WatchedObjects, source: &Object) -> Result<Converted<Catalog>, String> {
    let (namespace, options) = (namespace_of(source), &observed.options);
    if let Some(refusal) = access::source_refusal(observed, namespace) {
        return Err(refusal);
    }
    let Converted { spec, notes } = served::catalog(source).map_err(|error| error.0.message)?;
    let name = name_for(namespace, &source.id().name);
    let mut catalog = match observed.catalog(&name) {
        None => Catalog::new(&name, CatalogSpec::default()),
        Some(live) if live.is_for_olm_api() => live.clone(),
        Some(_) => return Err(format!("Catalog {name} exists already; delete it, or rename this")),
    };
    let CatalogSpec { image, poll_interval, priority, pull_secrets, .. } = spec;
    let plain_http = options.plain_http;
    catalog.spec =
        CatalogSpec { image, poll_interval, priority, pull_secrets, plain_http, ..catalog.spec };
    catalog.labels_mut().insert(labels::OLM_API.into(), namespace.into());
    let annotations = catalog.annotations_mut();
    annotations.insert(labels::CATALOG_SOURCE.into(), source.id().name.clone());
    if namespace == options.global_namespace {
        annotations.remove(labels::ONLY_NAMESPACE);
    } else {
        annotations.insert(labels::ONLY_NAMESPACE.into(), namespace.into());
    }
    Ok(Converted { spec: catalog, notes })
}
