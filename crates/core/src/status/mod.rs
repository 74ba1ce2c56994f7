//! From the outcome of a reconcile to the Subscription's next status, its events and its requeue.

pub mod catalog;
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

use self::{health::HealthInput, report::Report};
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
/// The same, if they would take Ready from an operator about which they say nothing.
const READY_ERROR_GRACE: Duration = Duration::from_mins(2);
/// How long the API server may refuse a request before someone is taken to have to act.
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
    if let Some(class) = outcome.api_error
        && is_within_grace(class, subscription, old, &health, previous, now)
    {
        let requeue = Requeue::after_error(class, previous, now);
        return NextStatus { status: old.clone(), events: Vec::new(), requeue, is_settled: false };
    }

    if let Health::Reconciling(cause) = &health
        && cause.reason == Reason::ApiError
        && is_lasting_refusal(&status, outcome, previous, now)
    {
        health = Health::Stalled(cause.clone());
    }

    let report = Report::new(subscription, &status, outcome, health);
    let generation = subscription.metadata.generation;
    status.conditions = conditions::merge(report.conditions(), &old.conditions, generation, now);
    status.observed_generation = generation;
    status.available = report.available().cloned();
    status.refreshed = labels::annotation(&subscription.metadata, labels::REFRESH).map(Into::into);

    let requeue = requeue(subscription, &status, outcome, &report, previous, now);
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
    let tenants = subscription.spec.active_tenants(status).into_iter();
    status.tenants = tenants.map(|tenant| tenant_status(tenant, outcome)).collect();
    let dependents = dependents::dependents(subscription, &outcome.others);
    status.needed_by = dependents.into_iter().map(Into::into).collect();
}

fn tenant_status(namespace: String, outcome: &Outcome) -> TenantStatus {
    let wait = match outcome.tenants.get(&namespace) {
        Some(workloads) => workloads.waiting_for(),
        None => Some("it is not installed yet"),
    };
    let removal = outcome.pending_removals.iter().find(|removal| removal.tenant == namespace);
    let message = removal.map(|removal| removal.cause.message.as_str()).or(wait);
    TenantStatus { ready: wait.is_none(), message: message.map(Into::into), namespace }
}

/// Whether the conditions stay as they are, because the error may be over in a moment.
fn is_within_grace(
    class: ErrorClass,
    subscription: &Subscription,
    old: &SubscriptionStatus,
    health: &Health,
    previous: &Requeue,
    now: Timestamp,
) -> bool {
    let reason = health.status_message().reason;
    if class == ErrorClass::Terminal || reason == Reason::TimedOut {
        return false;
    }
    let was_ready =
        conditions::is_true(&old.conditions, READY) && !health::has_new_spec(subscription, old);
    let grace =
        if was_ready && reason == Reason::ApiError { READY_ERROR_GRACE } else { ERROR_GRACE };
    previous.failing_since.is_none_or(|since| backoff::elapsed(since, now) < grace)
}

/// A transition under way has a timeout of its own.
fn is_lasting_refusal(
    status: &SubscriptionStatus,
    outcome: &Outcome,
    previous: &Requeue,
    now: Timestamp,
) -> bool {
    outcome.api_error == Some(ErrorClass::Terminal)
        && status.target.is_none()
        && previous
            .failing_since
            .is_some_and(|since| backoff::elapsed(since, now) >= REFUSAL_TIMEOUT)
}

fn requeue(
    subscription: &Subscription,
    status: &SubscriptionStatus,
    outcome: &Outcome,
    report: &Report,
    previous: &Requeue,
    now: Timestamp,
) -> Requeue {
    let after_error = outcome.api_error.map(|class| Requeue::after_error(class, previous, now));
    if let Health::Stalled(cause) = &report.health {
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
    let blockers = outcome.blocker.iter().chain(&outcome.mirror_blocker);
    Requeue {
        retry: waiting.map(|condition| Retry::Waiting(condition.last_transition_time.0)),
        deadline: blockers.filter_map(|blocker| blocker.until).min(),
        failing_since: None,
    }
}
