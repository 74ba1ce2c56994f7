//! The status of one of OLM's Subscriptions.
//!
//! Argo CD takes a true `ResolutionFailed`, `InstallPlanFailed` or `CatalogSourcesUnhealthy` for
//! Degraded, and a true `InstallPlanPending` for Progressing. It takes even a false
//! `InstallPlanMissing` for Degraded, so that is never written.

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::ObjectReference,
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
};
use oplift_api::{
    ObjectId,
    conditions::{DEPRECATED, UPGRADE_AVAILABLE},
    json::text,
    kinds, labels,
    olm::{CatalogHealth, OldPlanReference, PlanPhase, SubscriptionState, SubscriptionStatus},
};
use oplift_format::object::Object;

use super::{
    catalogs::{self, SourceState},
    install_plans,
    operator::{NamespaceHealth, Operator, is_about_pods},
    progress::{self, VersionProgress},
    subscriber::{Subscriber, SubscriberBlocker},
    write::{self, Write, condition},
};

const PENDING: &str = "InstallPlanPending";
const PLAN_FAILED: &str = "InstallPlanFailed";
const RESOLUTION_FAILED: &str = "ResolutionFailed";

/// None also while its InstallPlan is not there yet, since clients follow the reference at once.
pub fn write(
    operator: &Operator<'_>,
    subscriber: &Subscriber<'_>,
    progress: &[VersionProgress<'_>],
    now: Timestamp,
) -> Option<Write> {
    let current = progress.last();
    let plan = current.and_then(|it| operator.plan(subscriber, it.bundle));
    let is_planned = plan.is_some_and(|plan| plan.body()["status"].is_object());
    let refusal = current.and_then(|it| refusal(operator, subscriber, it.bundle));
    if current.is_some() && subscriber.settings.is_some() && !is_planned && refusal.is_none() {
        return None;
    }
    // Clearing `currentCSV` would lose the annotation that is still to be written.
    if operator.uninstall_annotation(subscriber).is_some() {
        return None;
    }
    let installed = progress.iter().find(|it| it.phase == PlanPhase::Complete).map(|it| it.bundle);
    let installed = installed.or(subscriber.installed_by_olm.map(|csv| csv.id().name.as_str()));
    let (catalog_health, of_catalog) = catalog_health(operator, subscriber, now);
    let (state, mut conditions) = match refusal {
        Some(cause) => (
            SubscriptionState::UpgradeFailed,
            vec![condition(PLAN_FAILED, "InstallComponentFailed", cause, now)],
        ),
        None => state(operator, subscriber, progress, now),
    };
    conditions.insert(0, of_catalog);
    conditions.extend(notices(operator, subscriber, current, now));
    let status = SubscriptionStatus {
        state,
        current_csv: current.map(|it| it.bundle).or(installed).map(Into::into),
        installed_csv: installed.map(Into::into),
        install_plan_ref: plan.map(reference),
        installplan: plan.map(|plan| OldPlanReference {
            api_version: plan.id().api_version.clone(),
            kind: plan.id().kind.clone(),
            name: plan.id().name.clone(),
            uuid: text(&plan.body()["metadata"]["uid"]).into(),
        }),
        install_plan_generation: plan.and_then(install_plans::generation),
        catalog_health: catalog_health.map(|it| vec![it]),
        conditions,
        last_updated: Time(now),
    };
    Write::status(subscriber.object, &status)
}

/// Why the API server does not take a version's InstallPlan or its ClusterServiceVersion.
fn refusal<'a>(
    operator: &Operator<'a>,
    subscriber: &Subscriber<'_>,
    bundle: &str,
) -> Option<&'a String> {
    let plan = operator.plan_name(subscriber, bundle);
    let ids = [(kinds::OLM_INSTALL_PLAN, plan.as_str()), (kinds::CSV, bundle)];
    let ids = ids.map(|(kind, name)| ObjectId::new(kind, Some(subscriber.namespace), name));
    ids.iter().find_map(|id| operator.observed.refusals.get(id))
}

fn state(
    operator: &Operator<'_>,
    subscriber: &Subscriber<'_>,
    progress: &[VersionProgress<'_>],
    now: Timestamp,
) -> (SubscriptionState, Vec<Condition>) {
    use SubscriptionState::{AtLatestKnown, UpgradeAvailable, UpgradeFailed, UpgradePending};
    let unresolved =
        |cause: &str| condition(RESOLUTION_FAILED, "ErrorPreventedResolution", cause, now);
    let failed = |cause: &str| condition(PLAN_FAILED, "InstallComponentFailed", cause, now);
    let pending = |reason: &str, cause: &str| condition(PENDING, reason, cause, now);
    match &subscriber.blocker {
        Some(SubscriberBlocker::Refused(cause)) => return (UpgradeFailed, vec![unresolved(cause)]),
        Some(SubscriberBlocker::Duplicate(first)) => {
            let cause =
                format!("Subscription {first} in this namespace has the same package; delete one");
            return (UpgradeFailed, vec![unresolved(&cause)]);
        }
        Some(SubscriberBlocker::Uninstalled) => {
            let cause = format!(
                "the operator was uninstalled; delete this Subscription, or to install it again, run `kubectl annotate subscriptions.operators.coreos.com {} -n {} {}-`",
                subscriber.object.id().name,
                subscriber.namespace,
                labels::UNINSTALLED
            );
            return (UpgradeFailed, vec![unresolved(&cause)]);
        }
        Some(SubscriberBlocker::Waiting(cause)) => {
            return (UpgradePending, vec![pending("InstallPlanNotYetReconciled", cause)]);
        }
        Some(SubscriberBlocker::Unapproved) | None => {}
    }
    let message = |it: &VersionProgress<'_>| it.message.clone().unwrap_or_default();
    let failure =
        progress.iter().rfind(|it| it.phase == PlanPhase::Failed).map(|it| failed(&message(it)));
    let health = match subscriber.blocker {
        None => operator.health_in(subscriber.namespace),
        Some(_) => NamespaceHealth::Ready,
    };
    let down = match health {
        NamespaceHealth::Stalled(cause) if is_about_pods(cause) => {
            Some(failed(&operator.quote(cause)))
        }
        _ => None,
    };
    if let Some(last) = progress.last().filter(|last| last.phase != PlanPhase::Complete) {
        let state = match last.phase {
            PlanPhase::Failed => return (UpgradeFailed, Vec::from_iter(failure)),
            _ if last.is_delayed => UpgradeAvailable,
            _ => UpgradePending,
        };
        let waiting = pending(&format!("{:?}", last.phase), &message(last));
        return (state, [waiting].into_iter().chain(failure.or(down)).collect());
    }
    let unknown = operator.condition(UPGRADE_AVAILABLE).filter(|it| it.status == "Unknown");
    match (health, unknown) {
        _ if down.is_some() => (AtLatestKnown, Vec::from_iter(down)),
        (NamespaceHealth::Stalled(cause), _) => {
            (UpgradeFailed, vec![unresolved(&operator.quote(cause))])
        }
        (_, Some(cause)) if !progress::ends_by_itself(cause) => {
            (UpgradeFailed, vec![unresolved(&operator.quote(cause))])
        }
        (NamespaceHealth::Reconciling(cause), _) => {
            let state = if is_about_pods(cause) { AtLatestKnown } else { UpgradePending };
            (state, vec![pending("Installing", &operator.quote(cause))])
        }
        (NamespaceHealth::Ready, _) => (AtLatestKnown, Vec::new()),
    }
}

/// The conditions that do not bear on the state.
fn notices(
    operator: &Operator<'_>,
    subscriber: &Subscriber<'_>,
    current: Option<&VersionProgress<'_>>,
    now: Timestamp,
) -> Vec<Condition> {
    let mut notices = Vec::from_iter(write::ignored_fields(&subscriber.notes, now));
    let Some(current) = current else { return notices };
    let copy = |kind| {
        let native = operator.condition(kind).filter(|it| it.status == "True")?;
        Some(condition(kind, &native.reason, &operator.quote(native), now))
    };
    notices.extend(copy(DEPRECATED));
    if current.phase == PlanPhase::Complete {
        // A newer version that no upgrade leads to.
        notices.extend(copy(UPGRADE_AVAILABLE));
    } else if let Some((reason, message)) =
        progress::findings(operator, subscriber, current.version)
    {
        notices.push(condition("Findings", &reason, &message, now));
    }
    notices
}

fn catalog_health(
    operator: &Operator<'_>,
    subscriber: &Subscriber<'_>,
    now: Timestamp,
) -> (Option<CatalogHealth>, Condition) {
    let source = subscriber.source(operator.observed);
    let state = source.as_ref().map(|source| catalogs::state(operator.observed, source));
    let (status, reason, message) = match &state {
        Ok(SourceState::Ready) => {
            ("False", "AllCatalogSourcesHealthy", "its CatalogSource is healthy")
        }
        Ok(SourceState::Loading) => {
            ("Unknown", "CatalogSourcesUpdated", "its CatalogSource is loading")
        }
        Ok(SourceState::Failing(cause) | SourceState::Unusable(cause)) => {
            ("True", "UnhealthyCatalogSourceFound", cause.as_str())
        }
        Err(cause) => ("True", "NoCatalogSourcesFound", cause.as_str()),
    };
    let health = source.as_ref().ok().map(|source| CatalogHealth {
        catalog_source_ref: reference(source),
        healthy: matches!(state, Ok(SourceState::Ready)),
        last_updated: Time(now),
    });
    let unhealthy = condition("CatalogSourcesUnhealthy", reason, message, now);
    (health, Condition { status: status.into(), ..unhealthy })
}

fn reference(object: &Object) -> ObjectReference {
    let id = object.id().clone();
    ObjectReference {
        api_version: Some(id.api_version),
        kind: Some(id.kind),
        namespace: id.namespace,
        name: Some(id.name),
        uid: object.body()["metadata"]["uid"].as_str().map(Into::into),
        ..ObjectReference::default()
    }
}
