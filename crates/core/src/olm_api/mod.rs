//! Maps OLM v0's API onto oplift's own kinds, and their state back.
//!
//! ```text
//! CatalogSource                 ->  Catalog       ->  the CatalogSource's status
//! Subscriptions, OperatorGroups ->  Subscription  ->  their status, InstallPlans, ClusterServiceVersions
//! ```
//!
//! All of OLM's Subscriptions to one package are its *subscribers*, and share one *native*
//! Subscription. Which version is next, and whether it is safe, is decided there.

pub mod access;
mod catalogs;
mod csv_manifest;
mod csvs;
mod groups;
mod install_plans;
mod native;
mod observed;
mod operator;
mod progress;
mod providers;
mod settings;
mod subscriber;
mod subscription_status;
mod tenants;
#[cfg(test)]
mod tests;
mod write;

use std::collections::BTreeSet;

use jiff::Timestamp;
use oplift_api::{Release, Subscription};

use self::operator::Operator;
pub use self::{
    csv_manifest::keep_what_is_read,
    observed::{Options, WatchedObjects},
    write::Write,
};

/// The writes that are due. None depends on another: a later step comes from a later call, once the
/// earlier one is observed. So any of them may fail, and a crash may come between any two.
pub fn writes(observed: &WatchedObjects, now: Timestamp) -> Vec<Write> {
    if access::running_olm(observed.objects()).is_some() {
        return Vec::new();
    }
    let mut writes = catalogs::writes(observed, now);
    writes.extend(groups::writes(observed, now));
    writes.extend(csvs::refuse_unasked(observed, now));
    for mut operator in operators(observed) {
        // What was last written holds, or each restart would take a waiting plan out of the status.
        if operator.subscribers.iter().any(|it| it.awaits_reload) {
            continue;
        }
        let change = native::next_change(&mut operator);
        let refusal = change.as_ref().and_then(|change| observed.refusals.get(change.id()));
        if let Some(refusal) = refusal {
            operator.refuse_all(refusal);
        }
        // The native status is about to be out of date.
        let is_changing = change.is_some() && refusal.is_none();
        writes.extend(change);
        writes.extend(operator.uninstall_annotations());
        writes.extend(providers::writes(&operator));
        writes.extend(csvs::writes(&operator, now));
        for subscriber in &operator.subscribers {
            let progress = progress::by_version(&operator, subscriber);
            writes.extend(install_plans::writes(&operator, subscriber, &progress, now));
            if subscriber.blocker.is_some() || (operator.is_observed() && !is_changing) {
                writes.extend(subscription_status::write(&operator, subscriber, &progress, now));
            }
        }
    }
    writes
}

/// The releases whose bundles [`writes`] needs in [`WatchedObjects::bundles`].
pub fn needed_bundles(observed: &WatchedObjects) -> Vec<Release> {
    let needing = operators(observed).filter(|operator| {
        let is_joining = |it: &subscriber::Subscriber<'_>| {
            it.blocker.is_none() && !operator.runs_in(it.namespace)
        };
        csvs::missing(operator).next().is_some() || operator.subscribers.iter().any(is_joining)
    });
    needing.filter_map(|operator| operator.status.current().cloned()).collect()
}

fn operators(observed: &WatchedObjects) -> impl Iterator<Item = Operator<'_>> {
    let subscribed = observed.olm_subscriptions().map(subscriber::package_of);
    let native =
        observed.subscriptions.iter().filter(|it| it.is_for_olm_api()).map(Subscription::name);
    let reported = observed.own_csvs().map(|(package, _)| package);
    let packages: BTreeSet<&str> = subscribed.chain(native).chain(reported).collect();
    packages.into_iter().map(|package| Operator::new(observed, package))
}
