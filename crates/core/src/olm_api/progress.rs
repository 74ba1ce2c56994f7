//! How far each version has got for one subscriber. Its InstallPlans and its status both show this.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use oplift_api::{
    Finding, InstallPlan, Reason, Release,
    conditions::{READY, UPGRADE_AVAILABLE},
    labels,
    olm::PlanPhase,
    text::some_of,
    version::Version,
};

use super::{
    operator::{NamespaceHealth, Operator},
    subscriber::{Subscriber, SubscriberBlocker},
};

/// With one of these, a version goes ahead without any action by this subscriber.
const WAITS: [Reason; 9] = [
    Reason::ApiError,
    Reason::AwaitingApproval,
    Reason::AwaitingProviders,
    Reason::CatalogLoading,
    Reason::Installing,
    Reason::RegistryUnreachable,
    Reason::Suspended,
    Reason::Terminating,
    Reason::Upgrading,
];

pub struct VersionProgress<'a> {
    pub bundle: &'a str,
    pub version: &'a Version,
    pub phase: PlanPhase,
    /// Whether it is too late to withhold an approval.
    pub has_started: bool,
    /// Whether it waits for a time, or for the operator's consent.
    pub is_delayed: bool,
    pub message: Option<String>,
}

/// The installed version, the one under way and the next one, as far as there are any.
pub fn by_version<'a>(
    operator: &'a Operator<'_>,
    subscriber: &Subscriber<'_>,
) -> Vec<VersionProgress<'a>> {
    let (status, namespace) = (&operator.status, subscriber.namespace);
    let started = |release: &'a Release, phase, cause: Option<&Condition>| VersionProgress {
        bundle: &release.bundle,
        version: &release.version,
        phase,
        has_started: true,
        is_delayed: false,
        message: cause.map(|cause| operator.quote(cause)),
    };
    let under_way = |release| match operator.health_in(namespace) {
        NamespaceHealth::Stalled(cause) => started(release, PlanPhase::Failed, Some(cause)),
        NamespaceHealth::Reconciling(cause) => started(release, PlanPhase::Installing, Some(cause)),
        NamespaceHealth::Ready => started(release, PlanPhase::Installing, None),
    };
    match &subscriber.blocker {
        Some(SubscriberBlocker::Unapproved) => {
            let waiting =
                |it: &'a Release| unapproved(operator, subscriber, &it.bundle, &it.version);
            return status.current().map(waiting).into_iter().collect();
        }
        Some(SubscriberBlocker::Duplicate(_) | SubscriberBlocker::Uninstalled) => {
            return Vec::new();
        }
        _ if !operator.namespaces().contains(namespace) => return Vec::new(),
        _ if operator.is_uninstalled_from(namespace) => return Vec::new(),
        _ => {}
    }
    // A new tenant comes to an operator that is installed already.
    let has_run = operator.native.is_some_and(|it| it.spec.tenants.is_empty())
        || operator.has_ready_tenant(namespace)
        || subscriber.reported("installedCSV").is_some();
    let installed = status.installed.as_ref().map(|release| {
        if has_run { started(release, PlanPhase::Complete, None) } else { under_way(release) }
    });
    let target = status.target.as_ref().map(|target| under_way(&target.release));
    let next = if subscriber.settings.is_some() { status.next.as_ref() } else { None };
    let next = next.map(|next| {
        let waiting = unapproved(operator, subscriber, &next.bundle, &next.version);
        if !operator.has_approved(subscriber, &next.bundle) {
            return waiting;
        }
        let cause = operator.condition(UPGRADE_AVAILABLE).or(operator.condition(READY));
        let has_failed = cause.is_some_and(|cause| !ends_by_itself(cause));
        VersionProgress {
            phase: if has_failed { PlanPhase::Failed } else { PlanPhase::Installing },
            is_delayed: cause
                .is_some_and(|it| Reason::DELAYS.iter().any(|delay| delay.is_reason_of(it))),
            message: cause.map(|cause| {
                if Reason::AwaitingApproval.is_reason_of(cause) {
                    awaited_tenants(operator, &next.bundle)
                } else {
                    operator.quote(cause)
                }
            }),
            ..waiting
        }
    });
    let mut all: Vec<_> = [installed, target, next].into_iter().flatten().collect();
    // Going back, the installed release is also the target.
    all.dedup_by_key(|progress| progress.bundle);
    all
}

fn awaited_tenants(operator: &Operator<'_>, bundle: &str) -> String {
    let tenants = operator.subscribers_in(&operator.namespaces());
    let awaited = tenants.into_iter().filter(|it| !operator.has_approved(it, bundle));
    let awaited: Vec<_> = awaited.map(|it| it.object.id()).collect();
    if awaited.is_empty() {
        return "it is about to start".into();
    }
    format!(
        "all namespaces move together, and {} has not approved {bundle}, or cannot be used; see its conditions",
        some_of(awaited)
    )
}

pub fn ends_by_itself(cause: &Condition) -> bool {
    WAITS.iter().chain(&Reason::DELAYS).any(|reason| reason.is_reason_of(cause))
}

fn unapproved<'a>(
    operator: &Operator<'_>,
    subscriber: &Subscriber<'_>,
    bundle: &'a str,
    version: &'a Version,
) -> VersionProgress<'a> {
    let command = format!(
        r#"kubectl patch installplans.operators.coreos.com {} -n {} --type=merge -p '{{"spec":{{"approved":true}}}}'"#,
        operator.plan_name(subscriber, bundle),
        subscriber.namespace
    );
    let message = Some(format!("{bundle} waits for approval; run `{command}`"));
    let phase = PlanPhase::RequiresApproval;
    VersionProgress { bundle, version, phase, has_started: false, is_delayed: false, message }
}

/// The latest native record of a transition to this version.
pub fn record<'a>(operator: &Operator<'a>, version: &Version) -> Option<&'a InstallPlan> {
    let records = operator.observed.install_plans.iter().filter(|plan| {
        plan.spec.subscription == operator.package && plan.spec.to.cmp_precedence(version).is_eq()
    });
    records.max_by_key(|plan| plan.number())
}

/// The reason and the message of the condition that lists a version's findings, if it has any.
pub fn findings(
    operator: &Operator<'_>,
    subscriber: &Subscriber<'_>,
    version: &Version,
) -> Option<(String, String)> {
    let findings = &record(operator, version)?.status.as_ref()?.findings;
    let line = |it: &Finding| format!("{:?} {}: {it}", it.severity, it.id);
    let mut lines: Vec<String> = findings.iter().map(line).collect();
    let acceptable = findings.iter().filter(|it| it.is_acceptable()).map(|it| it.id.as_str());
    if acceptable.clone().next().is_some() {
        let ids = subscriber.accepted().chain(acceptable).collect::<Vec<_>>().join(",");
        let (name, namespace) = (&subscriber.object.id().name, subscriber.namespace);
        // First, so that it is not cut off.
        lines.insert(0, format!(
            "To accept what blocks, run `kubectl annotate subscriptions.operators.coreos.com {name} -n {namespace} --overwrite {}={ids}`",
            labels::ACCEPT
        ));
    }
    Some((format!("{:?}", findings.first()?.severity), lines.join("\n")))
}
