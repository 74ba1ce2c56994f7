//! From the outcome of a reconcile to the Subscription's next status, its events and its requeue.

pub mod catalog;
mod contested;
mod health;
pub mod messages;
mod outcome;
pub mod record;
mod report;
mod requeue;
#[cfg(test)]
mod tests;

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use oplift_api::{
    Reason, Subscription, SubscriptionStatus, TenantStatus,
    conditions::{self, Health, READY},
    labels,
};

use self::{health::HealthInput, report::StatusReport};
pub use self::{
    outcome::{OperatorState, Outcome, PendingRemoval},
    report::Event,
    requeue::{Requeue, Retry},
};
use crate::{
    backoff::{self, ErrorClass},
    dependency::dependents,
};

/// How long transient errors and conflicts are retried before the conditions show them.
const ERROR_GRACE: Duration = Duration::from_secs(5);
/// The same, before such an error turns Ready false.
const READY_ERROR_GRACE: Duration = Duration::from_mins(2);
/// How long a refusal lasts before it is reported as Stalled.
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Debug, Clone, PartialEq)]
pub struct NextStatus {
    pub status: SubscriptionStatus,
    pub events: Vec<Event>,
    pub requeue: Requeue,
    /// Whether nothing is left to retry, and no object waits for its API.
    pub is_settled: bool,
}

/// `old` is the status with what the reconcile has recorded in it so far. `previous` is the requeue
/// of the reconcile before, which tells how long a problem has lasted.
pub fn next_status(
    subscription: &Subscription,
    old: &SubscriptionStatus,
    outcome: &Outcome,
    previous: &Requeue,
    now: Timestamp,
) -> NextStatus {
    let mut status = old.clone();
    if outcome.operator.follows_channel() {
        update_fields(subscription, &mut status, outcome, now);
    }
    let mut health = HealthInput { subscription, status: &status, outcome, now }.health();
    let after_error = outcome.api_error.map(|class| {
        let mut requeue = Requeue::after_error(class, previous, now);
        if outcome.operator_error.is_none() {
            requeue.operator_failing_since = None;
        }
        requeue
    });
    if let Some(requeue) = &after_error
        && let Some((class, lasted)) = reported_error(outcome, requeue, now)
    {
        if lasted < grace(class, subscription, old, &health) {
            let (status, requeue) = (old.clone(), requeue.clone());
            return NextStatus { status, events: Vec::new(), requeue, is_settled: false };
        }
        // A transition that is under way has a timeout of its own.
        if let Health::Reconciling(cause) = &health
            && cause.reason == Reason::ApiError
            && class == ErrorClass::Terminal
            && lasted >= REFUSAL_TIMEOUT
            && status.target.is_none()
        {
            health = Health::Stalled(cause.clone());
        }
    }

    let report = StatusReport::new(subscription, &status, outcome, health);
    let generation = subscription.metadata.generation;
    status.conditions = conditions::merge(report.conditions(), &old.conditions, generation, now);
    status.observed_generation = generation;
    status.available = report.available().cloned();
    if !outcome.is_refresh_pending {
        status.refreshed =
            labels::annotation(&subscription.metadata, labels::REFRESH).map(Into::into);
    }

    let mut requeue = requeue(subscription, &status, outcome, &report, after_error, previous, now);
    requeue.deadline = requeue.deadline.into_iter().chain(outcome.repair_deadline).min();
    let is_settled = requeue.retry.is_none() && outcome.skipped().is_empty();
    NextStatus { events: report.events(old), status, requeue, is_settled }
}

fn update_fields(
    subscription: &Subscription,
    status: &mut SubscriptionStatus,
    outcome: &Outcome,
    now: Timestamp,
) {
    // An edit may be the fix for a failed transition, so it gets the whole timeout again.
    if health::has_new_spec(subscription, status)
        && let Some(target) = &mut status.target
    {
        target.started_at = Time(now);
    }
    if matches!(outcome.operator, OperatorState::Applied { .. }) {
        status.applied_generation = subscription.metadata.generation;
    }
    if !matches!(&outcome.choice, Some(Ok(choice)) if !choice.providers.is_empty()) {
        status.awaited.clear();
    }
    match &outcome.choice {
        Some(Ok(choice)) => status.next = choice.next_version(status),
        // An approval must outlast a restart of the controller, or an outage.
        Some(Err(cause))
            if matches!(Health::from_problem(cause.clone()), Health::Reconciling(_)) => {}
        _ => status.next = None,
    }
    let tenants = subscription.spec.active_tenants(status).into_iter();
    status.tenants = tenants.map(|tenant| tenant_status(tenant, outcome)).collect();
    let dependents = dependents::dependents(subscription, &outcome.others);
    status.needed_by = dependents.into_iter().map(Into::into).collect();
}

fn tenant_status(namespace: String, outcome: &Outcome) -> TenantStatus {
    let wait = match outcome.tenants.get(&namespace) {
        _ if outcome.missing_namespaces.contains_key(&namespace) => {
            Some("its namespace is being deleted")
        }
        Some(workloads) => workloads.waiting_for(),
        None => Some("it is not installed yet"),
    };
    let removal = outcome.pending_removals.iter().find(|removal| removal.tenant == namespace);
    let message = removal.map(|removal| removal.cause.message.as_str()).or(wait);
    TenantStatus { ready: wait.is_none(), message: message.map(Into::into), namespace }
}

/// The class of the error that the conditions would show, and how long it has lasted. An old
/// failure elsewhere, such as in a tenant's removal, must not age a new one in the repair.
fn reported_error(
    outcome: &Outcome,
    requeue: &Requeue,
    now: Timestamp,
) -> Option<(ErrorClass, Duration)> {
    let of_operator = outcome.operator_error.zip(requeue.operator_failing_since);
    let (class, since) = of_operator.or(outcome.api_error.zip(requeue.failing_since))?;
    Some((class, backoff::elapsed(since, now)))
}

/// How long the conditions stay as they are, because the error may be over in a moment.
fn grace(
    class: ErrorClass,
    subscription: &Subscription,
    old: &SubscriptionStatus,
    health: &Health,
) -> Duration {
    let reason = health.status_message().reason;
    let was_ready =
        conditions::is_true(&old.conditions, READY) && !health::has_new_spec(subscription, old);
    if class == ErrorClass::Terminal || reason == Reason::TimedOut {
        Duration::ZERO
    } else if was_ready && reason == Reason::ApiError {
        READY_ERROR_GRACE
    } else {
        ERROR_GRACE
    }
}

fn requeue(
    subscription: &Subscription,
    status: &SubscriptionStatus,
    outcome: &Outcome,
    report: &StatusReport,
    after_error: Option<Requeue>,
    previous: &Requeue,
    now: Timestamp,
) -> Requeue {
    if let Health::Stalled(cause) = &report.health
        && cause.reason != Reason::ApiError
    {
        let since = previous.stalled_since(cause).unwrap_or(now);
        return Requeue {
            retry: Some(Retry::Stalled(cause.clone(), since)),
            ..after_error.unwrap_or_default()
        };
    }
    if let Some(requeue) = after_error {
        return requeue;
    }
    if let Some(deleted) = &subscription.metadata.deletion_timestamp {
        return Requeue { retry: Some(Retry::Uninstalling(deleted.0)), ..Requeue::default() };
    }
    let waiting =
        report.condition_to_retry().and_then(|kind| conditions::find(&status.conditions, kind));
    let waiting = waiting.map(|condition| Retry::Waiting(condition.last_transition_time.0));
    let postponed = Retry::PostponedDeletion(previous.deletion_postponed_since().unwrap_or(now));
    let blockers = outcome.blocker.iter().chain(&outcome.mirror_blocker);
    Requeue {
        retry: waiting.or(outcome.has_postponed_deletions.then_some(postponed)),
        deadline: blockers.filter_map(|blocker| blocker.until).min(),
        ..Requeue::default()
    }
}
