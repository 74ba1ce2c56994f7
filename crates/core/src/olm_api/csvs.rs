//! A ClusterServiceVersion for each release in each namespace that it runs in.
//!
//! A finalizer tells a user's deletion from the absence of one that was never made or restored.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use oplift_api::{
    Class, Reason,
    conditions::{READY, TENANT_LEAVING},
    json::{self, Edit},
    kinds, labels,
    olm::{CsvPhase, CsvStatus, RequirementStatus},
};
use oplift_format::object::Object;

use super::{
    csv_manifest,
    observed::{WatchedObjects, is_deleting, namespace_of, olm_api_label},
    operator::{NamespaceHealth, Operator, has_finalizer},
    write::Write,
};

const ABOUT_RESOLUTION: [Reason; 7] = [
    Reason::AwaitingApproval,
    Reason::CatalogUnavailable,
    Reason::NoUpgradePath,
    Reason::OutOfRange,
    Reason::UnknownChannel,
    Reason::UnknownPackage,
    Reason::UnknownVersion,
];

pub fn writes(operator: &Operator<'_>, now: Timestamp) -> Vec<Write> {
    let mut writes = Vec::new();
    if let Some(current) = operator.status.current()
        && let Some(bundle) = operator.observed.bundles.get(&current.digest)
    {
        let new = |namespace| csv_manifest::new(operator, bundle, &current.bundle, namespace);
        writes.extend(missing(operator).map(new).map(Write::Create));
    }
    for csv in &operator.csvs {
        let report = || Write::status(csv, &status(operator, csv, now)?);
        writes.extend(if operator.asks_for_uninstall(csv) {
            report()
        } else if is_deleting(csv) {
            release(csv)
        } else if is_in_use(operator, csv) {
            Write::edit(csv, |csv| csv_manifest::set_metadata(operator, csv)).or_else(report)
        } else if operator.native.is_some() && !operator.is_observed() {
            None
        } else {
            Some(release(csv).unwrap_or_else(|| Write::delete(csv)))
        });
    }
    writes
}

/// The namespaces that lack the current release's. An adoption removes OLM's own first.
pub fn missing<'a>(operator: &Operator<'a>) -> impl Iterator<Item = &'a str> {
    let observed = operator.observed;
    let is_wanted =
        operator.native.is_some_and(|it| !it.is_deleting()) && !observed.is_csv_crd_being_deleted;
    let current = operator.status.current();
    operator.namespaces().into_iter().filter(move |namespace| {
        let is_absent = |name| observed.get(kinds::CSV, Some(namespace), name).is_none();
        is_wanted
            && observed.is_active(namespace)
            && current.is_some_and(|it| is_absent(&it.bundle))
    })
}

/// OLM would install a ClusterServiceVersion that a user creates.
pub fn refuse_unasked(observed: &WatchedObjects, now: Timestamp) -> impl Iterator<Item = Write> {
    let is_unasked = |csv: &&Object| olm_api_label(csv).is_none() && csv.body()["status"].is_null();
    observed.live(kinds::CSV).filter(is_unasked).filter_map(move |csv| {
        Write::status(csv, &CsvStatus {
            phase: CsvPhase::Failed,
            reason: "InvalidInstallStrategy".into(),
            message: "oplift installs only from catalogs; publish its bundle with `oplift catalog add`, and create a Subscription".into(),
            requirement_status: None,
            last_update_time: Time(now),
        })
    })
}

fn is_in_use(operator: &Operator<'_>, csv: &Object) -> bool {
    let releases = operator.status.current().into_iter().chain(&operator.status.installed);
    operator.runs_in(namespace_of(csv)) && releases.into_iter().any(|it| it.bundle == csv.id().name)
}

fn release(csv: &Object) -> Option<Write> {
    Write::edit(csv, |csv| {
        if has_finalizer(csv) {
            csv.body_mut().list(&["metadata", "finalizers"]).retain(|name| name != labels::OLM_API);
        }
    })
}

/// None if the last one holds until more is known.
fn status(operator: &Operator<'_>, csv: &Object, now: Timestamp) -> Option<CsvStatus> {
    let (namespace, status) = (namespace_of(csv), &operator.status);
    let current = status.current()?;
    let is_installed = status.installed.as_ref().is_some_and(|it| it.bundle == csv.id().name);
    let is_leaving =
        operator.is_uninstalled_from(namespace) || !operator.namespaces().contains(namespace);
    let (phase, reason, mut message) = if is_leaving {
        let cause = operator.condition(TENANT_LEAVING).or(operator.condition(READY));
        let cause = cause.filter(|it| it.type_ != READY || it.status != "True");
        let message =
            cause.map_or("the operator is being uninstalled".into(), |it| operator.quote(it));
        (CsvPhase::Deleting, "WaitingOnCleanup", message)
    } else if current.bundle != csv.id().name {
        (CsvPhase::Replacing, "BeingReplaced", format!("being replaced by {}", current.bundle))
    } else if !operator.is_observed() {
        return None;
    } else {
        phase(operator, csv)?
    };
    if csv_manifest::is_narrowed(operator, csv) {
        message += ". The operator cannot watch all namespaces, as its OperatorGroup asks, so it watches only its own";
    }
    if json::metadata(csv.body()).generation > Some(1) && !is_deleting(csv) {
        message += ". Edits to this object have no effect; use spec.config of its Subscription";
    }
    let crds = status.inventory.iter().filter(|id| id.class() == Class::Crd && is_installed);
    let requirements: Vec<_> = crds
        .map(|crd| RequirementStatus {
            group: crd.group().into(),
            version: "v1".into(),
            kind: crd.kind.clone(),
            name: crd.name.clone(),
            status: "Present".into(),
            message: "it is installed with the operator".into(),
        })
        .collect();
    let requirement_status = Some(requirements).filter(|it| !it.is_empty());
    Some(CsvStatus {
        phase,
        reason: reason.into(),
        message,
        requirement_status,
        last_update_time: Time(now),
    })
}

fn phase(operator: &Operator<'_>, csv: &Object) -> Option<(CsvPhase, &'static str, String)> {
    let (namespace, is_under_way) = (namespace_of(csv), operator.status.target.is_some());
    let has_reason = |cause, reasons: &[Reason]| reasons.iter().any(|it| it.is_reason_of(cause));
    let is_new_tenant =
        !operator.status.tenants.is_empty() && !operator.has_ready_tenant(namespace);
    Some(match operator.health_in(namespace) {
        NamespaceHealth::Ready if is_under_way || is_new_tenant => return None,
        NamespaceHealth::Ready => {
            (CsvPhase::Succeeded, "InstallSucceeded", "the operator is ready".into())
        }
        NamespaceHealth::Stalled(cause) if is_under_way => {
            (CsvPhase::Failed, "InstallCheckFailed", operator.quote(cause))
        }
        // These are about the next version, and hide how this one is doing.
        NamespaceHealth::Stalled(cause) if has_reason(cause, &ABOUT_RESOLUTION) => {
            (CsvPhase::Unknown, "RequirementsUnknown", operator.quote(cause))
        }
        NamespaceHealth::Stalled(cause) => {
            (CsvPhase::Failed, "ComponentUnhealthy", operator.quote(cause))
        }
        NamespaceHealth::Reconciling(cause)
            if is_under_way
                || csv.body()["status"].is_null()
                || has_reason(cause, &[Reason::Unavailable]) =>
        {
            (CsvPhase::Installing, "InstallWaiting", operator.quote(cause))
        }
        NamespaceHealth::Reconciling(_) => return None,
    })
}
