//! The steps that change an object's ownerReferences.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use oplift_api::{Detached, ObjectId};
use serde_json::json;

use crate::{
    client::{Client, Error, found},
    engine::read::objects,
};

pub async fn remove(client: &Client, id: &ObjectId, uids: &BTreeSet<String>) -> Result<(), Error> {
    edit(client, id, |owners| owners.retain(|owner| !uids.contains(&owner.uid))).await
}

/// A reference to an owner that is gone or going would delete the object, so none is made then.
pub async fn attach(client: &Client, detached: &Detached) -> Result<(), Error> {
    let Detached { object, owner, controller, block_owner_deletion } = detached;
    let live = objects::find(client, owner).await?.map(|(_, live)| live);
    let Some(uid) = live.filter(|live| live.deletion_timestamp.is_none()).and_then(|it| it.uid)
    else {
        return Ok(());
    };
    let add = |owners: &mut Vec<OwnerReference>| {
        if owners.iter().all(|known| known.uid != uid) {
            let has_controller = owners.iter().any(|known| known.controller == Some(true));
            owners.push(OwnerReference {
                api_version: owner.api_version.clone(),
                kind: owner.kind.clone(),
                name: owner.name.clone(),
                uid,
                controller: if has_controller { None } else { *controller },
                block_owner_deletion: *block_owner_deletion,
            });
        }
    };
    edit(client, object, add).await
}

async fn edit(
    client: &Client,
    id: &ObjectId,
    edit: impl FnOnce(&mut Vec<OwnerReference>),
) -> Result<(), Error> {
    let Some((path, live)) = objects::find(client, id).await? else {
        return Ok(());
    };
    let before = live.owner_references.unwrap_or_default();
    let mut owners = before.clone();
    edit(&mut owners);
    if owners == before {
        return Ok(());
    }
    let metadata = json!({"resourceVersion": live.resource_version, "ownerReferences": owners});
    let merged = client.merge(&path, json!({"metadata": metadata})).await;
    found(merged).map(drop).map_err(|error| error.without_values_of(id))
}
