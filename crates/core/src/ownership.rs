//! Whose an object is.

use std::{collections::BTreeSet, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{
    Class, ObjectId, Reason, Subscription, SubscriptionStatus,
    conditions::StatusMessage,
    kinds,
    labels::{self, label},
    text,
};

use crate::installer::Manager;

/// One Subscription holds a package at a time, so the package's label is what counts.
pub fn has_package_label(metadata: &ObjectMeta, package: &str) -> bool {
    label(metadata, labels::PACKAGE) == Some(package)
}

/// The manager that an object declares, if any does.
pub fn declared_holder(metadata: &ObjectMeta) -> Option<String> {
    let oplift = label(metadata, labels::PACKAGE).map(|package| {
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
pub fn holder(metadata: &ObjectMeta) -> String {
    let writers =
        metadata.managed_fields.iter().flatten().filter(|entry| entry.subresource.is_none());
    let first =
        writers.min_by_key(|entry| entry.time.clone()).and_then(|entry| entry.manager.as_deref());
    declared_holder(metadata).unwrap_or_else(|| match first {
        Some("helm") => "Helm".into(),
        Some(manager) if manager.starts_with("kubectl") => "kubectl".into(),
        Some(manager) => format!("the field manager {manager:?}"),
        None => "an unknown installer".into(),
    })
}

/// Explains that these objects exist and are another's. A CRD is named first: it is the real clash.
pub fn conflict(mut taken: Vec<(&ObjectId, &ObjectMeta)>) -> Option<StatusMessage> {
    taken.sort_by_key(|(id, _)| id.class() != Class::Crd);
    let (first, metadata) = taken.first()?;
    let mut holders: Vec<String> = taken.iter().map(|(_, metadata)| holder(metadata)).collect();
    holders.sort();
    holders.dedup();
    let others = match taken.len() - 1 {
        0 => String::new(),
        more => format!(", like {} of this bundle,", text::count(more, "more object")),
    };
    let way_out = if label(metadata, labels::PACKAGE).is_some() {
        "uninstall that package first"
    } else {
        "take it over with `oplift adopt`, or remove that installation first (deleting a CRD deletes its resources)"
    };
    Some(Reason::Conflict.with_message(format!(
        "{first}{others} already exists, installed by {}; an operator exists once in a cluster, so {way_out}",
        text::some_of(holders)
    )))
}

/// Objects that are used as they are if someone else has made them.
pub fn is_shared(id: &ObjectId) -> bool {
    id.class() == Class::Namespace || (id.is(kinds::SERVICE_ACCOUNT) && id.name == "default")
}

/// Explains that another Subscription holds the package, or has one of the wanted objects on record.
pub fn subscription_conflict(
    subscription: &Subscription,
    wanted: &BTreeSet<ObjectId>,
    all: &[Arc<Subscription>],
) -> Option<StatusMessage> {
    let mut rivals =
        all.iter().filter(|other| other.name() != subscription.name() && other.holds_package());
    if let Some(rival) = rivals.clone().find(|rival| rival.package() == subscription.package()) {
        return Some(held_by(rival));
    }
    rivals.find_map(|rival| {
        let contested = wanted.intersection(&rival.status.as_ref()?.inventory).filter(|id| !is_shared(id));
        let first = contested.min_by_key(|id| id.class() != Class::Crd)?;
        Some(Reason::Conflict.with_message(format!(
            "{first} belongs to Subscription {} (package {}), and can have one owner only; uninstall that package first",
            rival.name(),
            rival.package()
        )))
    })
}

pub fn held_by(rival: &Subscription) -> StatusMessage {
    Reason::Conflict.with_message(format!(
        "the package {} is held by Subscription {}; an operator exists once in a cluster, so edit that Subscription and delete this one",
        rival.package(),
        rival.name()
    ))
}

/// Explains that the operator was left running in another namespace than the spec names.
pub fn namespace_mismatch(
    subscription: &Subscription,
    found: &SubscriptionStatus,
) -> Option<StatusMessage> {
    let (wanted, actual) = (subscription.spec.namespace.as_ref()?, &found.current()?.namespace);
    (wanted != actual).then(|| {
        Reason::Conflict.with_message(format!(
            "an earlier Subscription left {} running in {actual}, not in {wanted}; to take it over, create this one with that namespace",
            subscription.package()
        ))
    })
}
