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
    client::{self, Client, CollectionPath, MetadataOnly, oplift_kinds},
    controller::{context::Context, object_locks::ObjectsGuard},
    engine::{
        Engine, Error,
        claim::{self, lease_id, path_to},
    },
};

/// Claims the package and these objects. The caller keeps the guard until it has stored the
/// inventory, where other Subscriptions will find it.
pub async fn take<'a>(
    context: &'a Context,
    subscription: &mut Subscription,
    inventory: &BTreeSet<ObjectId>,
) -> Result<ObjectsGuard<'a>, Error> {
    let lease = lease_id(&context.engine, subscription);
    let guard = context.locks.lock(inventory.iter().chain([&lease]).cloned().collect()).await;
    let all = context.engine.subscriptions.all().await?;
    if let Some(conflict) = ownership::subscription_conflict(subscription, inventory, &all) {
        return Err(conflict.into());
    }
    if !subscription.holds_package() {
        take_lease(&context.engine, &lease, subscription).await?;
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
    let (client, path) = (context.client(), path_to(&lease_id(&context.engine, subscription)));
    if let Some(lease) = client.get::<Lease>(&path).await?
        && claim::holder_name(&lease) == Some(subscription.name())
    {
        client.delete(&path, &lease.metadata).await?;
    }
    remove_finalizer(client, subscription).await
}

/// A copy of a Subscription has the original's finalizer. Without it, the copy deletes nothing.
pub async fn remove_copied_finalizer(
    context: &Context,
    subscription: &mut Subscription,
) -> Result<(), client::Error> {
    if claim::has_copied_finalizer(&context.engine, subscription).await? {
        remove_finalizer(context.client(), subscription).await?;
    }
    Ok(())
}

async fn remove_finalizer(
    client: &Client,
    subscription: &mut Subscription,
) -> Result<(), client::Error> {
    let mut finalizers = subscription.finalizers().to_vec();
    finalizers.retain(|name| name != labels::FINALIZER);
    client::found(set_finalizers(client, subscription, finalizers.clone()).await)?;
    // The answer to the patch that lets the object go still has the finalizer.
    subscription.metadata.finalizers = Some(finalizers);
    Ok(())
}

async fn take_lease(
    engine: &Engine,
    id: &ObjectId,
    subscription: &Subscription,
) -> Result<(), Error> {
    let (client, path) = (&engine.client, path_to(id));
    if let Some(lease) = client.get::<Lease>(&path).await? {
        if claim::holder_name(&lease) == Some(subscription.name()) {
            return Ok(());
        }
        let holder = claim::holder(engine, &lease, subscription.package()).await?;
        if let Some(other) = holder.filter(|other| !other.is_deleting()) {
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
