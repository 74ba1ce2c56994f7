//! Lists a CRD's resources, the objects of a built-in kind, and what the API server calls.

use kube::core::params::ListParams;
use oplift_api::{
    ObjectId,
    json::text,
    kinds::{self, Kind},
};
use oplift_core::deletion;
use oplift_format::object::{Crd, Live};
use serde_json::Value;

use crate::client::{Client, CollectionPath, Error, ServedKind, identity_only};

/// The names, uids and owners of the objects of a kind.
pub async fn built_in(client: &Client, kind: Kind, namespace: Option<&str>) -> Result<Live, Error> {
    let kind = client.discovery().required(kind).await?;
    client.list_metadata(&kind, namespace, ListParams::default(), identity_only).await
}

pub async fn custom(client: &Client, crd: &Crd) -> Result<Live, Error> {
    client
        .list_metadata(&readable_kind(crd)?, None, ListParams::default(), deletion::trim_resource)
        .await
}

/// Every webhook configuration and APIService.
pub async fn registrations(client: &Client) -> Result<Vec<(ObjectId, Value)>, Error> {
    let mut all = Vec::new();
    for kind in [kinds::MUTATING_WEBHOOKS, kinds::VALIDATING_WEBHOOKS, kinds::API_SERVICE] {
        let path = CollectionPath::new(kind, None);
        let bodies = match client.list::<Value>(path, ListParams::default()).await {
            // The analysis of the deletion reports a kind that may not be listed.
            Err(error) if error.is_forbidden() && kind == kinds::API_SERVICE => Vec::new(),
            bodies => bodies?,
        };
        for body in bodies {
            all.push((ObjectId::new(kind, None, text(&body["metadata"]["name"])), body));
        }
    }
    Ok(all)
}

/// Those of these objects that every other namespace has too.
pub async fn replicated(client: &Client, ids: Vec<ObjectId>) -> Result<Vec<ObjectId>, Error> {
    let kind = client.discovery().required(kinds::NAMESPACE).await?;
    let active = ListParams::default().fields("status.phase=Active");
    let namespaces = client.list_metadata(&kind, None, active, identity_only).await?;
    let namespaces = namespaces.into_keys().map(|id| id.name).collect();
    let mut replicated = Vec::new();
    for id in ids {
        let Some(kind) = client.discovery().kind_of(&id).await? else { continue };
        // The name of a role or a binding may have any character.
        let name = id.name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        let named = ListParams::default().fields(&format!("metadata.name={name}"));
        let namesakes: Vec<Value> = client.list(kind.collection(None), named).await?;
        if deletion::is_replicated(&id, &namesakes, &namespaces) {
            replicated.push(id);
        }
    }
    Ok(replicated)
}

/// A CRD that cannot be listed is never assumed to have no resources.
fn readable_kind(crd: &Crd) -> Result<ServedKind, Error> {
    match crd.readable_version() {
        Some(version) => Ok(ServedKind::from_crd(crd, version)),
        None => Err(Error::NoServedVersion { crd: crd.name.clone() }),
    }
}
