//! Rebuilding a Subscription's status from the marks on its objects.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use oplift_api::{Class, Reason, SubscriptionStatus, Target, conditions::StatusMessage, labels};
use oplift_format::object::Live;

/// The traces that a Subscription with these tenants may take up. An instance that was left
/// running for a tenant not on the list is not its to remove.
pub fn for_tenants(mut traces: Live, tenants: &[String]) -> Result<Live, StatusMessage> {
    let mut workloads = traces.iter().filter(|(id, _)| id.class() == Class::Workload);
    if let Some((id, _)) = workloads
        .find(|(_, live)| labels::label(live, labels::TENANT).is_some() == tenants.is_empty())
    {
        let way = if tenants.is_empty() { "with" } else { "without" };
        return Err(Reason::Conflict.with_message(format!("an earlier Subscription {way} spec.tenants left {id} running; to take it over, create this one {way} them too")));
    }
    traces.retain(|_, live| {
        labels::label(live, labels::TENANT)
            .is_none_or(|name| tenants.iter().any(|tenant| tenant == name))
    });
    Ok(traces)
}

/// The oldest workload tells what is installed, and any newer object that a move was under way.
/// CRDs tell neither: they outlast a downgrade and an uninstall.
pub fn rebuild_status(status: &mut SubscriptionStatus, traces: &Live, now: Timestamp) {
    status.inventory.extend(traces.keys().cloned());
    let releases = |wanted: fn(Class) -> bool| {
        let objects = traces.iter().filter(move |(id, _)| wanted(id.class()));
        objects.filter_map(|(_, live)| labels::release(live))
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
