//! Rebuilding a Subscription's status from the marks on its objects.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::Live;
use crate::{
    api::{SubscriptionStatus, Target, marks},
    object::Class,
};

/// The oldest workload tells what is installed, and any newer object that a move was under way.
/// CRDs tell neither: they outlast a downgrade and an uninstall.
pub fn complete(status: &mut SubscriptionStatus, traces: &Live, now: Timestamp) {
    status.inventory.extend(traces.keys().cloned());
    let releases = |wanted: fn(Class) -> bool| {
        let objects = traces.iter().filter(move |(id, _)| wanted(id.class()));
        objects.filter_map(|(_, live)| marks::release(live))
    };
    let Some(installed) =
        releases(|class| class == Class::Workload).min_by(|a, b| a.version.cmp(&b.version))
    else {
        return;
    };
    let newest = releases(|class| class != Class::Crd).max_by(|a, b| a.version.cmp(&b.version));
    status.target = newest
        .filter(|newest| newest.version > installed.version)
        .map(|release| Target { release, started_at: Time(now) });
    status.installed = Some(installed);
}
