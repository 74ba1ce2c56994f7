//! Reads what a deletion could affect: custom resources, volume claims and webhook configurations.

use std::collections::BTreeSet;

use kube::core::params::ListParams;
use oplift_api::{
    ObjectId, json,
    kinds::{self, Kind},
};
use oplift_core::plan::uninstall::WebhookMatcher;
use oplift_format::object::{Crd, Live, Object};
use serde_json::Value;

use super::{PARALLEL_REQUESTS, objects};
use crate::client::{Client, CollectionPath, Error, ServedKind, identity_only};

/// The names, uids and owners of the objects of a kind.
pub async fn identities(
    client: &Client,
    kind: &ServedKind,
    namespace: Option<&str>,
) -> Result<Live, Error> {
    client.list_metadata(kind, namespace, ListParams::default(), identity_only).await
}

pub async fn built_in(client: &Client, kind: Kind, namespace: Option<&str>) -> Result<Live, Error> {
    identities(client, &client.discovery().required(kind).await?, namespace).await
}

pub async fn custom(client: &Client, crd: &Crd) -> Result<Live, Error> {
    identities(client, &readable_kind(crd)?, None).await
}

/// Every resource of a CRD, as `kubectl apply` would take it back.
pub async fn restorable(client: &Client, crd: &Crd) -> Result<Vec<Object>, Error> {
    let bodies = client.list(readable_kind(crd)?.collection(None), ListParams::default()).await?;
    Ok(bodies.into_iter().map(Object::restorable).collect())
}

/// The volume claims and StatefulSets in the namespaces of these resources. If a resource has no
/// namespace, those of the whole cluster.
pub async fn storage_near(client: &Client, resources: &Live) -> Result<Live, Error> {
    let mut namespaces: BTreeSet<Option<&str>> =
        resources.keys().map(|id| id.namespace.as_deref()).collect();
    if namespaces.contains(&None) || namespaces.len() > PARALLEL_REQUESTS {
        namespaces = [None].into();
    }
    let mut storage = Live::new();
    for kind in [kinds::VOLUME_CLAIM, kinds::STATEFUL_SET] {
        for namespace in &namespaces {
            storage.extend(built_in(client, kind, *namespace).await?);
        }
    }
    Ok(storage)
}

/// The volume claims, and the resources of these CRDs, that have one of these owners.
pub async fn dependents(
    client: &Client,
    crds: &[Crd],
    owners: &BTreeSet<String>,
) -> Result<Live, Error> {
    let mut data = built_in(client, kinds::VOLUME_CLAIM, None).await?;
    // The live CRDs: the release's own storage version may need a webhook that does not run yet.
    for live in objects::bodies(client, &crds.iter().map(Crd::id).collect()).await? {
        let crd = Crd::read(&live);
        if !crd.served.is_empty() {
            data.extend(custom(client, &crd).await?);
        }
    }
    data.retain(|_, live| {
        live.owner_references.iter().flatten().any(|owner| owners.contains(&owner.uid))
    });
    Ok(data)
}

/// The webhook configurations that call an operator, and are not being deleted.
pub async fn webhooks(client: &Client, matcher: &WebhookMatcher) -> Result<Live, Error> {
    let mut matching = Live::new();
    for kind in [kinds::MUTATING_WEBHOOKS, kinds::VALIDATING_WEBHOOKS] {
        let path = CollectionPath::new(kind, None);
        for configuration in client.list::<Value>(path, ListParams::default()).await? {
            let metadata = json::metadata(&configuration);
            let id = ObjectId::new(kind, None, metadata.name.as_deref().unwrap_or_default());
            if metadata.deletion_timestamp.is_none() && matcher.covers(&id, &configuration) {
                matching.insert(id, metadata);
            }
        }
    }
    Ok(matching)
}

/// A CRD that cannot be listed is never assumed to have no resources.
fn readable_kind(crd: &Crd) -> Result<ServedKind, Error> {
    match crd.readable_version() {
        Some(version) => Ok(ServedKind::from_crd(crd, version)),
        None => Err(Error::NoServedVersion { crd: crd.name.clone() }),
    }
}
