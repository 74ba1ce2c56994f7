//! Finds who owns an object, and detects conflicts between owners.

use std::{collections::BTreeSet, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{
    Class, ObjectId, Reason, Subscription, SubscriptionStatus,
    conditions::Reportable,
    kinds,
    labels::{self, label},
    text,
};
use oplift_format::object::Crd;

use crate::{installer::Manager, owner_label::OwnerLabel};

/// Something that a Subscription needs belongs to another Subscription or installer.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ConflictError {
    #[error("{object}{} already exists, installed by {}; an operator exists once in a cluster, so {}", more_objects(*.more), text::some_of(.holders), conflict_advice(.object, *.is_held_by_oplift))]
    ObjectExists {
        object: Box<ObjectId>,
        more: usize,
        holders: Vec<String>,
        is_held_by_oplift: bool,
    },
    #[error(
        "{object} belongs to Subscription {subscription} (package {package}), and can have one owner only; {}", uninstall_advice(.object)
    )]
    InOtherInventory { object: Box<ObjectId>, subscription: String, package: String },
    #[error(
        "the package {package} is held by Subscription {subscription}; an operator exists once in a cluster, so edit that Subscription and delete this one"
    )]
    PackageHeld { package: String, subscription: String },
    #[error(
        "an earlier Subscription left {package} running in {actual}, not in {wanted}; to take it over, create this one with that namespace"
    )]
    NamespaceMismatch { package: String, actual: String, wanted: String },
}

impl Reportable for ConflictError {
    fn reason(&self) -> Reason {
        Reason::Conflict
    }
}

fn more_objects(count: usize) -> String {
    match count {
        0 => String::new(),
        _ => format!(", like {} of this bundle,", text::count(count, "more object")),
    }
}

fn conflict_advice(object: &ObjectId, is_held_by_oplift: bool) -> String {
    if is_held_by_oplift {
        // A label stays when its Subscription is deleted with the policy `Orphan`.
        format!(
            "{}. If that Subscription is gone, set spec.adopt to true",
            uninstall_advice(object)
        )
    } else {
        "take it over with `oplift adopt`, or remove that installation first (deleting a CRD deletes its resources)".into()
    }
}

fn uninstall_advice(object: &ObjectId) -> String {
    match object.class() {
        Class::Crd => format!(
            "uninstall that package first, with the policy KeepData to pass its resources on, or leave the CRD to it with spec.dependencies.externalAPIGroups: [{}]",
            Crd::group_in(&object.name)
        ),
        _ => "uninstall that package first".into(),
    }
}

/// The owner that an object's labels or annotations name, if any.
pub fn declared_holder(id: &ObjectId, metadata: &ObjectMeta) -> Option<String> {
    let oplift = OwnerLabel::read(id, metadata).package().map(|package| {
        format!(
            "Subscription {} (package {package})",
            label(metadata, labels::SUBSCRIPTION).unwrap_or(package)
        )
    });
    let component = || {
        let mut keys = metadata.labels.iter().flatten().map(|(key, _)| key);
        Some(format!("OLM ({})", keys.find_map(|key| key.strip_prefix("operators.coreos.com/"))?))
    };
    oplift.or_else(|| Some(Manager::from_metadata(metadata)?.to_string())).or_else(component)
}

/// The best available name for whoever installed an object.
pub fn holder(id: &ObjectId, metadata: &ObjectMeta) -> String {
    let writers =
        metadata.managed_fields.iter().flatten().filter(|entry| entry.subresource.is_none());
    let first =
        writers.min_by_key(|entry| entry.time.clone()).and_then(|entry| entry.manager.as_deref());
    declared_holder(id, metadata).unwrap_or_else(|| match first {
        Some("helm") => "Helm".into(),
        Some(manager) if manager.starts_with("kubectl") => "kubectl".into(),
        Some(manager) => format!("the field manager {manager:?}"),
        None => "an unknown installer".into(),
    })
}

/// The conflict for objects that exist and belong to someone else. It names a CRD first, because
/// that is usually the cause.
pub fn conflict(mut taken: Vec<(&ObjectId, &ObjectMeta)>) -> Option<ConflictError> {
    taken.sort_by_key(|(id, _)| id.class() != Class::Crd);
    let (first, metadata) = taken.first()?;
    let mut holders: Vec<String> =
        taken.iter().map(|(id, metadata)| holder(id, metadata)).collect();
    holders.sort();
    holders.dedup();
    Some(ConflictError::ObjectExists {
        object: Box::new((*first).clone()),
        more: taken.len() - 1,
        holders,
        is_held_by_oplift: OwnerLabel::read(first, metadata) != OwnerLabel::Absent,
    })
}

/// Whether an object that someone else created is used unchanged instead of being a conflict.
pub fn is_shared(id: &ObjectId) -> bool {
    id.class() == Class::Namespace || (id.is(kinds::SERVICE_ACCOUNT) && id.name == "default")
}

/// The conflict if another Subscription holds the package, or has a wanted object in its inventory.
pub fn subscription_conflict(
    subscription: &Subscription,
    wanted: &BTreeSet<ObjectId>,
    all: &[Arc<Subscription>],
) -> Option<ConflictError> {
    let mut others =
        all.iter().filter(|other| other.name() != subscription.name() && other.holds_package());
    // A copy of the holder has its finalizer too, until the controller has looked at that copy.
    if !subscription.holds_package()
        && let Some(other) = others.clone().find(|other| other.package() == subscription.package())
    {
        return Some(package_conflict(other));
    }
    others.find_map(|other| {
        let both = wanted.intersection(&other.status.as_ref()?.inventory);
        let contested = both.filter(|id| !is_shared(id) && !offers(other, id));
        let first = contested.min_by_key(|id| id.class() != Class::Crd)?;
        Some(ConflictError::InOtherInventory {
            object: Box::new(first.clone()),
            subscription: other.name().into(),
            package: other.package().into(),
        })
    })
}

/// Whether another package may claim an object in spite of the owner's inventory. An uninstall has to
/// end first, since it may be deleting the object.
pub fn offers(owner: &Subscription, id: &ObjectId) -> bool {
    !owner.is_deleting() && owner.status.as_ref().is_some_and(|status| is_relinquished(status, id))
}

/// A relinquished CRD stands for its resources too. Its name tells only their group, which is enough:
/// a resource passes only to a package that ships its CRD.
pub fn is_relinquished(status: &SubscriptionStatus, id: &ObjectId) -> bool {
    status.relinquished.iter().any(|crd| crd == id || Crd::group_in(&crd.name) == id.group())
}

/// Whether a Subscription's finalizer stands for a claim, and was not just copied with it. `holder`
/// is the Subscription of that package that the Lease names, if there is one.
pub fn has_claimed(subscription: &Subscription, holder: Option<&str>) -> bool {
    match holder {
        Some(name) => name == subscription.name(),
        // The Lease is lost. Only the controller writes an inventory, and only after a claim.
        None => subscription.status.as_ref().is_some_and(|status| !status.inventory.is_empty()),
    }
}

pub fn package_conflict(other: &Subscription) -> ConflictError {
    ConflictError::PackageHeld {
        package: other.package().into(),
        subscription: other.name().into(),
    }
}

/// The conflict if the operator was left running in a different namespace than the spec names.
pub fn namespace_mismatch(
    subscription: &Subscription,
    found: &SubscriptionStatus,
) -> Option<ConflictError> {
    let wanted = subscription.spec.namespace.as_ref()?;
    let actual = &found.current()?.namespace;
    (wanted != actual).then(|| ConflictError::NamespaceMismatch {
        package: subscription.package().into(),
        actual: actual.clone(),
        wanted: wanted.clone(),
    })
}
