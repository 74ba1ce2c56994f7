//! Reads the claim on a package, which is a Lease named after it.

use k8s_openapi::api::coordination::v1::Lease;
use oplift_api::{ObjectId, Subscription, kinds};
use oplift_core::ownership;

use super::Engine;
use crate::client::{Error, ObjectPath, oplift_kinds};

pub const LEASE_PREFIX: &str = "oplift-claim-";

pub fn lease_id(engine: &Engine, subscription: &Subscription) -> ObjectId {
    let name = format!("{LEASE_PREFIX}{}", subscription.package());
    ObjectId::new(kinds::LEASE, Some(&engine.namespace), &name)
}

pub fn path_to(lease: &ObjectId) -> ObjectPath {
    ObjectPath::new(kinds::LEASE, lease.namespace.as_deref(), &lease.name)
}

pub fn holder_name(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|name| !name.is_empty())
}

/// The Subscription that the Lease names, if it exists and is for the same package.
pub async fn holder(
    engine: &Engine,
    lease: &Lease,
    package: &str,
) -> Result<Option<Subscription>, Error> {
    let Some(name) = holder_name(lease) else { return Ok(None) };
    let holder = oplift_kinds::get::<Subscription>(&engine.client, name).await?;
    Ok(holder.map(|decoded| decoded.object).filter(|holder| holder.package() == package))
}

/// Whether the Subscription has the finalizer without the claim, as a copy of the holder does.
pub async fn has_copied_finalizer(
    engine: &Engine,
    subscription: &Subscription,
) -> Result<bool, Error> {
    if !subscription.holds_package() {
        return Ok(false);
    }
    let others = engine.subscriptions.other_than(subscription.name()).await?;
    let has_rival =
        others.iter().any(|it| it.holds_package() && it.package() == subscription.package());
    if !subscription.is_deleting() && !has_rival && ownership::has_claimed(subscription, None) {
        return Ok(false);
    }
    let lease = match engine.client.get::<Lease>(&path_to(&lease_id(engine, subscription))).await {
        Err(error) if error.is_forbidden() && engine.check_mode.is_preview() => None,
        lease => lease?,
    };
    let holder = match lease {
        Some(lease) if holder_name(&lease) == Some(subscription.name()) => return Ok(false),
        Some(lease) => holder(engine, &lease, subscription.package()).await?,
        None => None,
    };
    Ok(!ownership::has_claimed(subscription, holder.as_ref().map(Subscription::name)))
}
