//! One Subscription for each package, and one for each object.
//!
//! The claim on a package is a Lease named after it, which only one create can win. The winner
//! then gets the finalizer, so a Subscription without one has written nothing and deletes nothing.

use std::collections::BTreeSet;

use k8s_openapi::api::coordination::v1::Lease;
use kube::{ResourceExt, core::params::Patch};
use oplift_api::{ObjectId, Subscription, kinds, labels};
use oplift_core::ownership;
use serde::de::IgnoredAny;
use serde_json::json;

use crate::{
    client::{self, Client, CollectionPath, MetadataOnly, ObjectPath, oplift_kinds},
    controller::{context::Context, object_locks::ObjectsGuard},
    engine::Error,
};

/// Claims the package and these objects. The caller keeps the guard until it has stored the
/// inventory, where other Subscriptions will find it.
pub async fn take<'a>(
    context: &'a Context,
    subscription: &mut Subscription,
    inventory: &BTreeSet<ObjectId>,
) -> Result<ObjectsGuard<'a>, Error> {
    let lease = lease_id(context, subscription);
    let guard = context.locks.lock(inventory.iter().chain([&lease]).cloned().collect()).await;
    let all = context.engine.subscriptions.all().await?;
    if let Some(conflict) = ownership::subscription_conflict(subscription, inventory, &all) {
        return Err(conflict.into());
    }
    if !subscription.holds_package() {
        take_lease(context.client(), &lease, subscription).await?;
        let finalizers = [subscription.finalizers(), &[labels::FINALIZER.into()]].concat();
        set_finalizers(context.client(), subscription, finalizers).await?;
    }
    Ok(guard)
}

/// Gives up the package, which lets the API server delete the Subscription.
pub async fn release(
    context: &Context,
    subscription: &mut Subscription,
) -> Result<(), client::Error> {
    let (client, path) = (context.client(), path_to(&lease_id(context, subscription)));
    if let Some(lease) = client.get::<Lease>(&path).await?
        && holder(&lease) == Some(subscription.name())
    {
        client.delete(&path, &lease.metadata).await?;
    }
    let mut finalizers = subscription.finalizers().to_vec();
    finalizers.retain(|name| name != labels::FINALIZER);
    client::found(set_finalizers(client, subscription, finalizers).await).map(drop)
}

async fn take_lease(
    client: &Client,
    id: &ObjectId,
    subscription: &Subscription,
) -> Result<(), Error> {
    let path = path_to(id);
    if let Some(lease) = client.get::<Lease>(&path).await? {
        let other = match holder(&lease) {
            Some(name) if name == subscription.name() => return Ok(()),
            Some(name) => oplift_kinds::get::<Subscription>(client, name).await?,
            None => None,
        };
        if let Some(other) = other.map(|decoded| decoded.object)
            && other.package() == subscription.package()
            && !other.is_deleting()
        {
            return Err(ownership::package_conflict(&other).into());
        }
        client.delete(&path, &lease.metadata).await?;
    }
    let lease =
        json!({"metadata": {"name": id.name}, "spec": {"holderIdentity": subscription.name()}});
    let leases = CollectionPath::new(kinds::LEASE, id.namespace.as_deref());
    client.create::<IgnoredAny>(&leases, &lease).await?;
    Ok(())
}

/// Fails with a conflict if the Subscription has changed since it was read.
async fn set_finalizers(
    client: &Client,
    subscription: &mut Subscription,
    finalizers: Vec<String>,
) -> Result<(), client::Error> {
    let version = &subscription.metadata.resource_version;
    let patch = json!({"metadata": {"resourceVersion": version, "finalizers": finalizers}});
    let path = oplift_kinds::path::<Subscription>(subscription.name());
    subscription.metadata =
        client.patch::<MetadataOnly>(&path, &Patch::Merge(patch)).await?.metadata;
    Ok(())
}

fn lease_id(context: &Context, subscription: &Subscription) -> ObjectId {
    let name = format!("oplift-claim-{}", subscription.package());
    ObjectId::new(kinds::LEASE, Some(&context.engine.namespace), &name)
}

fn path_to(lease: &ObjectId) -> ObjectPath {
    ObjectPath::new(kinds::LEASE, lease.namespace.as_deref(), &lease.name)
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|name| !name.is_empty())
}
