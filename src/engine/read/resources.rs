//! Lists a CRD's resources, the objects of a built-in kind, and an operator's webhook configurations.

use kube::core::params::ListParams;
use oplift_api::{
    ObjectId, json,
    kinds::{self, Kind},
};
use oplift_core::{deletion, plan::uninstall::WebhookMatcher};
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
