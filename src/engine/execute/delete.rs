//! The steps that delete objects.

use oplift_api::kinds;
use oplift_core::plan::{DeleteTarget, Progress};
use oplift_format::object::Crd;
use serde_json::{Value, json};

use crate::{
    client::{Client, Error, ObjectPath, found},
    engine::read::{concurrently, resources},
};

pub async fn all(client: &Client, targets: &[DeleteTarget]) -> Result<(), Error> {
    let roles = targets.iter().filter(|target| target.id.is(kinds::CLUSTER_ROLE));
    concurrently(roles.map(|role| end_aggregation(client, role))).await?;
    concurrently(targets.iter().map(|target| one(client, target))).await.map(drop)
}

pub async fn one(client: &Client, target: &DeleteTarget) -> Result<(), Error> {
    match client.discovery().path_to(&target.id).await? {
        Some(path) => {
            let deleted = client.delete_latest(&path, target.uid.as_deref()).await;
            deleted.map_err(|error| error.without_values_of(&target.id))
        }
        None => Ok(()),
    }
}

pub async fn crd_if_unused(
    client: &Client,
    crd: &Crd,
    target: &DeleteTarget,
) -> Result<Progress, Error> {
    if let Some(resource) = resources::custom(client, crd).await?.keys().next() {
        return Ok(Progress::Waiting(format!("{resource} has appeared, so its CRD stays for now")));
    }
    one(client, target).await?;
    Ok(Progress::Done)
}

/// Kubernetes applies an aggregated role's rules when a role that feeds it is deleted. If both are
/// deleted at once, that apply can bring the role back, without our labels.
async fn end_aggregation(client: &Client, role: &DeleteTarget) -> Result<(), Error> {
    let path = ObjectPath::new(kinds::CLUSTER_ROLE, None, &role.id.name);
    let live = client.get::<Value>(&path).await?.unwrap_or_default();
    let uid = live["metadata"]["uid"].as_str();
    if live["aggregationRule"].is_null() || uid != role.uid.as_deref() {
        return Ok(());
    }
    let patch = json!({"metadata": {"uid": uid}, "aggregationRule": null});
    found(client.merge(&path, patch).await).map(drop)
}
