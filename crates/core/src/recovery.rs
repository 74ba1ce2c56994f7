//! Rebuilds a Subscription's status from the labels and annotations on its objects.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use oplift_api::{
    Class, ObjectId, Reason, SubscriptionStatus, Target, conditions::Reportable, labels,
};
use oplift_format::object::Live;

/// An earlier Subscription left the operator running, and only one of the two has `spec.tenants`.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum TenancyError {
    #[error(
        "an earlier Subscription with spec.tenants left {workload} running; to take it over, create this one with them too"
    )]
    HadTenants { workload: Box<ObjectId> },
    #[error(
        "an earlier Subscription without spec.tenants left {workload} running; to take it over, create this one without them too"
    )]
    HadNoTenants { workload: Box<ObjectId> },
}

impl Reportable for TenancyError {
    fn reason(&self) -> Reason {
        Reason::Conflict
    }
}

/// Keeps the labelled objects that a Subscription with these tenants may take over. It must not
/// remove an instance that was left running for a tenant that is not listed.
pub fn for_tenants(mut labelled: Live, tenants: &[String]) -> Result<Live, TenancyError> {
    let mut workloads = labelled.iter().filter(|(id, _)| id.class() == Class::Workload);
    if let Some((id, _)) = workloads
        .find(|(_, live)| labels::label(live, labels::TENANT).is_some() == tenants.is_empty())
    {
        let workload = Box::new(id.clone());
        return Err(if tenants.is_empty() {
            TenancyError::HadTenants { workload }
        } else {
            TenancyError::HadNoTenants { workload }
        });
    }
    labelled.retain(|_, live| {
        labels::label(live, labels::TENANT)
            .is_none_or(|name| tenants.iter().any(|tenant| tenant == name))
    });
    Ok(labelled)
}

/// The oldest workload gives the installed release, and any newer object means that an upgrade was
/// in progress. CRDs are ignored, because they remain after a downgrade or an uninstall.
pub fn rebuild_status(status: &mut SubscriptionStatus, labelled: &Live, now: Timestamp) {
    status.inventory.extend(labelled.keys().cloned());
    let releases = |wanted: fn(Class) -> bool| {
        let objects = labelled.iter().filter(move |(id, _)| wanted(id.class()));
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
