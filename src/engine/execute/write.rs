//! The steps that create or change one object.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::core::params::Patch;
use oplift_api::{ObjectId, SUBSCRIPTION, Subscription, json::Edit, labels};
use oplift_core::{
    deletion::Deletion,
    managed_fields,
    plan::{ObjectUid, Progress, stateful_sets},
    seen::SeenVersions,
};
use oplift_format::object::Object;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{delete, waits};
use crate::client::{self, ApplyMode, Client, CollectionPath, Error, MetadataOnly, ObjectPath};

pub async fn apply(client: &Client, object: &Object, mode: ApplyMode) -> Result<ObjectMeta, Error> {
    let id = object.id();
    let path = client.discovery().required_for(id).await?.path_to(id);
    client.apply(&path, object.body(), mode).await
}

pub async fn recreate(
    client: &Client,
    object: &Object,
    old: &Deletion,
    seen: &mut SeenVersions,
) -> Result<Progress, Error> {
    let mut progress = delete::all(client, old).await?;
    if progress == Progress::Done {
        let deleted: Vec<ObjectUid> = old.targets().iter().map(ObjectUid::from_target).collect();
        progress = waits::gone(client, &deleted).await?;
    }
    if progress == Progress::Done {
        seen.note(object.id(), &apply(client, object, ApplyMode::Create).await?);
    }
    Ok(progress)
}

pub async fn retain_claims(client: &Client, set: &ObjectId) -> Result<Progress, Error> {
    if let Some(path) = client.discovery().path_to(set).await? {
        client.merge(&path, stateful_sets::retain_claims()).await?;
    }
    Ok(Progress::Waiting(format!("waiting for {set} to release its claims before it is recreated")))
}

pub async fn subscribe(client: &Client, provider: &Subscription) -> Result<(), Error> {
    match client.create::<IgnoredAny>(&CollectionPath::new(SUBSCRIPTION, None), provider).await {
        // Another dependent was first. The next decision sees whether it is the right one.
        Err(error) if error.is_conflict() => Ok(()),
        created => created.map(drop),
    }
}

pub async fn replace_spec(client: &Client, crd: &Object) -> Result<(), Error> {
    let patch = client::replace_spec(crd.body());
    client.patch::<IgnoredAny>(&ObjectPath::crd(&crd.id().name), &patch).await.map(drop)
}

pub async fn relabel(client: &Client, ObjectUid { id, uid }: &ObjectUid) -> Result<(), Error> {
    let Some(path) = client.discovery().path_to(id).await? else { return Ok(()) };
    let annotations = json!({labels::OBJECT: labels::object_name(id)});
    match client.merge(&path, json!({"metadata": {"uid": uid, "annotations": annotations}})).await {
        // The older label still works, and the operator's own webhook must not hold up its repair.
        Err(error) if !error.is_inconclusive() => Ok(()),
        labelled => labelled,
    }
}

/// The apply that follows owns what the patch has set, so that a later release can remove it.
pub async fn clear_conflicts(client: &Client, id: &ObjectId, patch: &Value) -> Result<(), Error> {
    let Some(path) = client.discovery().path_to(id).await? else { return Ok(()) };
    let patched: MetadataOnly = client.patch(&path, &Patch::Merge(patch.clone())).await?;
    let entries = managed_fields::without_own_updates(&patched.metadata);
    let mut patch = json!({"metadata": {"uid": patched.metadata.uid}});
    patch.set(&["metadata", "managedFields"], json!(entries));
    client.merge(&path, patch).await
}

pub async fn claim_fields(
    client: &Client,
    id: &ObjectId,
    claimed: &ObjectMeta,
) -> Result<(), Error> {
    let Some(path) = client.discovery().path_to(id).await? else { return Ok(()) };
    let ObjectMeta { resource_version, managed_fields, .. } = claimed;
    let metadata = json!({"resourceVersion": resource_version, "managedFields": managed_fields});
    client.merge(&path, json!({"metadata": metadata})).await
}
