//! The steps that take an operator from its previous manager.
//!
//! Deleting a ClusterExtension deletes the CRDs, and deleting a ClusterServiceVersion resets their
//! conversion. So each is deleted with its dependents orphaned, and a finalizer keeps it terminating
//! until nothing refers to it any more.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::core::params::{ListParams, Patch, PropagationPolicy};
use oplift_api::{ObjectId, kinds, labels};
use oplift_core::{
    backoff,
    deletion::{Deletion, DeletionTarget},
    managed_fields::{self, FieldTransfer},
    owner_label::OwnerLabel,
    plan::Progress,
    rollout::Rollout,
};
use oplift_format::object::Object;
use serde_json::json;

use crate::{
    client::{ApplyMode, Client, CollectionPath, Error, MetadataOnly, ObjectPath, found},
    engine::{
        poll::Poller,
        read::{concurrently, objects},
    },
};

/// How long OLM gets to remove its finalizer, if its Deployment is not seen to run.
const OLM_FINALIZER_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn orphan_olm_owners(
    client: &Client,
    package: &str,
    owners: &Deletion,
) -> Result<Progress, Error> {
    for target in owners.targets() {
        let id = target.id();
        let Some((path, live)) = find(client, target).await? else {
            continue;
        };
        if live.deletion_timestamp.is_none() {
            let finalizers: BTreeSet<&str> =
                finalizers(&live).chain([labels::ADOPTION_FINALIZER]).collect();
            let metadata = json!({
                "resourceVersion": live.resource_version,
                "labels": {labels::RETIRED_FOR: package},
                "finalizers": finalizers,
            });
            let patch = Patch::Merge(json!({"metadata": metadata}));
            let held: MetadataOnly = client.patch(&path, &patch).await?;
            client.delete_with(&path, &held.metadata, PropagationPolicy::Orphan).await?;
        }
        if id.is(kinds::CSV) {
            // OLM reads these when the object is gone, to find the conversion to reset.
            found(client.merge(&path, json!({"spec": {"webhookdefinitions": null}})).await)?;
        }
    }
    await_olm_finalizers(client, owners).await
}

pub async fn take_over(
    client: &Client,
    transfers: &[(ObjectId, FieldTransfer)],
) -> Result<(), Error> {
    let transfers = transfers.iter().map(|(id, transfer)| transfer_fields(client, id, transfer));
    concurrently(transfers).await.map(drop)
}

pub async fn release_olm_owners(client: &Client, owners: &Deletion) -> Result<(), Error> {
    for target in owners.targets() {
        let id = target.id();
        if let Some((path, live)) = find(client, target).await? {
            // OLM's last write may have claimed again what was orphaned the first time.
            client.delete_with(&path, &live, PropagationPolicy::Orphan).await?;
        }
        // The garbage collector is editing the same list.
        let poller = Poller::start();
        while let Err(error) = remove_finalizers(client, id).await {
            if !error.is_conflict() || !poller.again().await {
                return Err(error);
            }
        }
    }
    Ok(())
}

/// OLM removes its finalizer only after its last write, which could have put an ownerReference back.
async fn await_olm_finalizers(client: &Client, owners: &Deletion) -> Result<Progress, Error> {
    let poller = Poller::start();
    for id in owners.targets().iter().map(DeletionTarget::id) {
        while let Some((_, live)) = objects::find(client, id).await? {
            let Some(finalizer) = finalizers(&live).find(|name| is_olm_finalizer(name)) else {
                break;
            };
            let is_late = live.deletion_timestamp.as_ref().is_some_and(|since| {
                backoff::elapsed(since.0, Timestamp::now()) > OLM_FINALIZER_TIMEOUT
            });
            if is_late && !is_olm_running(client, id).await? {
                break;
            }
            if !poller.again().await {
                return Ok(Progress::Waiting(format!(
                    "waiting for OLM to remove its finalizer {finalizer} from {id}"
                )));
            }
        }
    }
    Ok(Progress::Done)
}

async fn is_olm_running(client: &Client, owner: &ObjectId) -> Result<bool, Error> {
    let name = if owner.is(kinds::CSV) {
        "olm-operator"
    } else {
        "operator-controller-controller-manager"
    };
    let params = ListParams::default().fields(&format!("metadata.name={name}"));
    let deployments = client.list(CollectionPath::new(kinds::DEPLOYMENT, None), params).await?;
    Ok(deployments.iter().any(|deployment| Rollout::from_body(deployment).serving))
}

async fn transfer_fields(
    client: &Client,
    id: &ObjectId,
    transfer: &FieldTransfer,
) -> Result<(), Error> {
    let Some((path, mut live)) = objects::find(client, id).await? else {
        return Ok(());
    };
    if OwnerLabel::read(id, &live) != OwnerLabel::Absent {
        return Ok(());
    }
    let mut transfer = transfer.clone();
    if live.managed_fields.is_none() {
        // The first apply to such an object gives all of its fields to `before-first-apply`.
        let empty = Object::generated(id.clone(), json!({"metadata": {"uid": live.uid}}));
        live = client.apply(&path, empty.body(), ApplyMode::Update).await?;
        transfer.managers.extend(managed_fields::writers(&live).map(|(manager, _)| manager.into()));
    }
    client.merge(&path, transfer.patch(&live, &id.api_version)).await
}

/// An OLM that is not running leaves its finalizers, whose cleanup has been done by now.
async fn remove_finalizers(client: &Client, owner: &ObjectId) -> Result<(), Error> {
    let Some((path, live)) = objects::find(client, owner).await? else {
        return Ok(());
    };
    let kept: Vec<&str> = finalizers(&live)
        .filter(|name| *name != labels::ADOPTION_FINALIZER && !is_olm_finalizer(name))
        .collect();
    let metadata = json!({"resourceVersion": live.resource_version, "finalizers": kept});
    found(client.merge(&path, json!({"metadata": metadata})).await).map(drop)
}

/// An orphaning delete takes nothing with it, so any version of the analyzed object may be deleted.
async fn find(
    client: &Client,
    target: &DeletionTarget,
) -> Result<Option<(ObjectPath, ObjectMeta)>, Error> {
    let found = objects::find(client, target.id()).await?;
    Ok(found.filter(|(_, live)| live.uid.as_deref() == Some(target.uid())))
}

fn finalizers(live: &ObjectMeta) -> impl Iterator<Item = &str> {
    live.finalizers.iter().flatten().map(String::as_str)
}

fn is_olm_finalizer(name: &str) -> bool {
    name.starts_with("operators.coreos.com/") || name.starts_with("olm.operatorframework.io/")
}
