//! The changes to a status that are stored during a reconcile, so that a crash can resume.

use std::collections::BTreeSet;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use oplift_api::{
    Mirror, ObjectId, Release, Subscription, SubscriptionStatus, Target,
    conditions::{self, Health},
    kinds,
};

use super::messages;
use crate::plan::Plan;

/// Makes a release the target. It is stored before the transition writes anything.
pub fn start_transition(
    subscription: &Subscription,
    status: &mut SubscriptionStatus,
    release: Release,
    now: Timestamp,
) {
    let health = Health::Reconciling(messages::transition(status, &release));
    let generation = subscription.metadata.generation;
    status.conditions = conditions::merge(health.conditions(), &status.conditions, generation, now);
    status.observed_generation = generation;
    status.available = None;
    status.next = None;
    status.awaited.clear();
    status.hooks.ended.clear();
    if release.chart.is_some() {
        status.hooks.transition = status.hooks.transition.saturating_add(1);
    }
    status.target = Some(Target { release, started_at: Time(now) });
}

/// Makes the target the installed release.
pub fn complete_transition(status: &mut SubscriptionStatus, now: Timestamp) {
    if let Some(target) = status.target.take() {
        status.upgraded_at = status.installed.is_some().then_some(Time(now));
        status.installed = Some(target.release);
        status.hooks.ended.clear();
    }
}

/// Records the hooks that have ended. True if that has to be stored before the plan runs.
pub fn hooks(status: &mut SubscriptionStatus, plan: &Plan) -> bool {
    let changed = plan.ended_hooks.as_ref().filter(|ended| **ended != status.hooks.ended);
    changed.map(|ended| status.hooks.ended.clone_from(ended)).is_some()
}

/// Replaces the inventory. The operator may have registered webhooks for a Service that leaves it.
pub fn inventory(status: &mut SubscriptionStatus, inventory: &BTreeSet<ObjectId>) {
    let services = status.inventory.iter().filter(|id| id.is(kinds::SERVICE));
    status.former_services.extend(services.cloned());
    status.former_services.retain(|id| !inventory.contains(id));
    status.inventory.clone_from(inventory);
}

/// Records the CRDs that a plan leaves to others. Those that the next release lacks stay on offer for
/// as long as it waits for its providers.
pub fn relinquish(status: &mut SubscriptionStatus, crds: &BTreeSet<ObjectId>) {
    if status.awaited.is_empty() {
        status.relinquished.clear();
    }
    status.relinquished.extend(crds.iter().cloned());
}

/// Drops the objects of a tenant's instance from the inventory, which ends that tenant.
pub fn remove_tenant(status: &mut SubscriptionStatus, objects: &BTreeSet<ObjectId>) {
    status.inventory.retain(|id| !objects.contains(id));
}

/// A release names one namespace, which must not be that of a tenant that is about to be removed.
pub fn follow_tenants(status: &mut SubscriptionStatus, tenants: &[String]) {
    let Some(first) = tenants.first() else { return };
    for release in releases(status).filter(|release| !tenants.contains(&release.namespace)) {
        release.namespace.clone_from(first);
    }
}

/// A release records the mirrors that its pods use, so that a repair never changes them by chance.
pub fn follow_mirrors(status: &mut SubscriptionStatus, mirrors: &[Mirror]) {
    for release in releases(status) {
        release.mirrors = mirrors.to_vec();
    }
}

/// The installed release and the target.
pub fn releases(status: &mut SubscriptionStatus) -> impl Iterator<Item = &mut Release> {
    let target = status.target.as_mut().map(|target| &mut target.release);
    status.installed.iter_mut().chain(target)
}
