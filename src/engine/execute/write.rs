//! The steps that create or change one object.

use std::collections::BTreeSet;

use oplift_api::{ObjectId, SUBSCRIPTION, Subscription};
use oplift_core::{
    plan::{DeleteTarget, Progress},
    seen::SeenVersions,
};
use oplift_format::object::Object;
use serde::de::IgnoredAny;
use serde_json::json;

use super::{delete, waits};
use crate::{
    client::{self, ApplyMode, Client, CollectionPath, Error, ObjectPath, found},
    engine::read::objects,
};

pub async fn apply(
    client: &Client,
    object: &Object,
    mode: ApplyMode,
    seen: &mut SeenVersions,
) -> Result<(), Error> {
    let id = object.id();
    let path = client.discovery().path_to(id).await?.ok_or_else(|| Error::NotServed {
        api_version: id.api_version.clone(),
        kind: id.kind.clone(),
    })?;
    seen.note(id, &client.apply(&path, object.body(), mode).await?);
    Ok(())
}

pub async fn recreate(
    client: &Client,
    object: &Object,
    old: &DeleteTarget,
    seen: &mut SeenVersions,
) -> Result<Progress, Error> {
    delete::one(client, old).await?;
    let progress = waits::gone(client, std::slice::from_ref(old)).await?;
    if progress == Progress::Done {
        apply(client, object, ApplyMode::Create, seen).await?;
    }
    Ok(progress)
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

pub async fn remove_owners(
    client: &Client,
    id: &ObjectId,
    owners: &BTreeSet<String>,
) -> Result<(), Error> {
    let Some((path, live)) = objects::find(client, id).await? else {
        return Ok(());
    };
    let mut kept = live.owner_references.unwrap_or_default();
    kept.retain(|owner| !owners.contains(&owner.uid));
    let metadata = json!({"resourceVersion": live.resource_version, "ownerReferences": kept});
    let merged = client.merge(&path, json!({"metadata": metadata})).await;
    found(merged).map(drop).map_err(|error| error.without_values_of(id))
}
