//! The steps that delete objects. Each delete names the uid and resourceVersion that were analyzed.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::core::params::Patch;
use oplift_api::{kinds, text::some_of};
use oplift_core::{
    deletion::{Deletion, DeletionTarget, SideEffects},
    plan::{Progress, callers::PartialCaller},
};
use oplift_format::object::Crd;
use serde_json::{Value, json};

use super::{owners, saver::Saver};
use crate::{
    client::{Client, Error, MetadataOnly, ObjectPath},
    engine::read::{concurrently, resources},
};

/// Saves what goes, and detaches what stays. After a detach nothing is deleted until a new analysis
/// has found nothing left to detach, since a running operator may put an ownerReference back.
pub async fn prepare(
    client: &Client,
    saver: &Saver<'_>,
    effects: &SideEffects,
) -> Result<Progress, Error> {
    if effects.to_detach.is_empty() {
        saver.save(&effects.to_save).await?;
        return Ok(Progress::Done);
    }
    let detach = effects.to_detach.iter().map(async |detachment| {
        let uids = detachment.owners.iter().map(|owner| owner.uid.clone()).collect();
        owners::remove(client, &detachment.object, &uids).await
    });
    concurrently(detach).await?;
    Ok(Progress::Waiting(format!(
        "waiting to see that {} stays without its ownerReference; if the operator keeps adding that, scale it to zero (with spec.config.replicas, unless it is being uninstalled), or if the owner is being pruned, annotate that with helm.sh/resource-policy=keep",
        some_of(effects.to_detach.iter().map(|it| &it.object))
    )))
}

pub async fn all(client: &Client, deletion: &Deletion) -> Result<Progress, Error> {
    let targets = deletion.targets();
    let preconditions = concurrently(targets.iter().map(|it| end_aggregation(client, it))).await?;
    let deletes = targets.iter().zip(&preconditions).map(|(it, read)| one(client, it, read));
    let results = concurrently(deletes).await?;
    Ok(results.into_iter().find(|it| *it != Progress::Done).unwrap_or(Progress::Done))
}

pub async fn crd_if_unused(
    client: &Client,
    crd: &Crd,
    deletion: &Deletion,
) -> Result<Progress, Error> {
    if let Some(resource) = resources::custom(client, crd).await?.keys().next() {
        return Ok(Progress::Waiting(format!("{resource} has appeared, so its CRD stays for now")));
    }
    all(client, deletion).await
}

pub async fn webhooks(client: &Client, caller: &PartialCaller) -> Result<(), Error> {
    let Some(path) = client.discovery().path_to(&caller.id).await? else { return Ok(()) };
    client.merge(&path, caller.patch.clone()).await
}

async fn one(
    client: &Client,
    target: &DeletionTarget,
    read: &ObjectMeta,
) -> Result<Progress, Error> {
    let id = target.id();
    let Some(path) = client.discovery().path_to(id).await? else {
        return Ok(Progress::Done);
    };
    let mut deleted = client.delete(&path, read).await;
    if deleted.as_ref().is_err_and(Error::is_conflict)
        && let Some(live) = client.metadata(&path).await?
        // Otherwise it is admission that answered with a conflict.
        && live.resource_version != read.resource_version
    {
        if !target.is_unchanged_in(&live) {
            return Ok(Progress::Waiting(format!("{id} has changed, and is checked again")));
        }
        deleted = client.delete(&path, &live).await;
    }
    deleted.map(|()| Progress::Done).map_err(|error| error.without_values_of(id))
}

/// Kubernetes applies an aggregated role's rules when a role that feeds it is deleted. If both are
/// deleted at once, that apply can bring the role back, without our labels. Returns the preconditions.
async fn end_aggregation(client: &Client, target: &DeletionTarget) -> Result<ObjectMeta, Error> {
    let read = target.preconditions();
    if !target.id().is(kinds::CLUSTER_ROLE) {
        return Ok(read);
    }
    let path = ObjectPath::new(kinds::CLUSTER_ROLE, None, &target.id().name);
    let live = client.get::<Value>(&path).await?.unwrap_or_default();
    if live["aggregationRule"].is_null() {
        return Ok(read);
    }
    let patch = Patch::Merge(json!({"metadata": read, "aggregationRule": null}));
    Ok(client.patch::<MetadataOnly>(&path, &patch).await?.metadata)
}
