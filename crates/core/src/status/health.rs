//! Whether a Subscription is Ready, Reconciling or Stalled.

use jiff::Timestamp;
use oplift_api::{
    Reason, Release, Subscription, SubscriptionStatus, Target,
    conditions::{self, Health, READY, StatusMessage},
    labels,
};

use super::{
    messages,
    outcome::{OperatorState, Outcome},
};
use crate::{backoff, plan::Progress, resolve::VersionPolicy};

pub struct HealthInput<'a> {
    pub subscription: &'a Subscription,
    pub status: &'a SubscriptionStatus,
    pub outcome: &'a Outcome,
    pub now: Timestamp,
}

/// Whether the spec has changed since the conditions were written.
pub fn has_new_spec(subscription: &Subscription, status: &SubscriptionStatus) -> bool {
    let ready = conditions::find(&status.conditions, READY);
    ready.is_some_and(|ready| ready.observed_generation != subscription.metadata.generation)
}

impl HealthInput<'_> {
    pub fn health(&self) -> Health {
        if let Some(cause) = self.blocker_of_replacement() {
            return Health::from_problem(cause.clone());
        }
        let health = self.operator_health();
        match self.unstarted_provider() {
            Some(name) if matches!(health, Health::Ready(_)) => {
                Health::from_problem(Reason::AwaitingProviders.with_message(format!(
                    "it needs Subscription {name}, which has not started; see `oplift status {name}`"
                )))
            }
            _ => health,
        }
    }

    /// What keeps an unfinished first install from being left for the version that the spec now asks
    /// for. With nothing installed, no `UpgradeAvailable` condition could say it.
    fn blocker_of_replacement(&self) -> Option<&StatusMessage> {
        let target = self.status.target.as_ref()?;
        if self.status.installed.is_some() || self.satisfies_spec(&target.release) {
            return None;
        }
        self.outcome.blocker_cause()
    }

    fn operator_health(&self) -> Health {
        let (target, installed) = (&self.status.target, &self.status.installed);
        match (&self.outcome.operator, target, installed) {
            (OperatorState::Unknown(cause), Some(target), _)
                if self.is_overdue(target.started_at.0) && !self.subscription.is_deleting() =>
            {
                Health::Stalled(Reason::TimedOut.with_message(cause))
            }
            (OperatorState::Suspended { workloads }, None, Some(installed)) => {
                self.suspended(installed, workloads)
            }
            (OperatorState::Suspended { .. }, ..) => Health::Stalled(messages::suspended()),
            (OperatorState::TransitionWaiting(wait), Some(target), _) => {
                let transition = messages::transition(self.status, &target.release);
                let message = transition.reason.with_message(format!("{transition}: {wait}"));
                self.unless_timed_out(target, Health::Reconciling(message))
            }
            (OperatorState::RolloutFailed(cause), ..) => {
                let message = format!("{cause}. Fix the cause, {}", self.alternatives());
                Health::Stalled(Reason::RolloutFailed.with_message(message))
            }
            (OperatorState::Applied { progress: Progress::Failed(cause), .. }, ..) => {
                let message = format!("{cause}. Fix the cause, for example with spec.config");
                Health::Stalled(Reason::RolloutFailed.with_message(message))
            }
            (OperatorState::TransitionFailed(cause), Some(target), _) => {
                self.unless_timed_out(target, Health::from_problem(cause.clone()))
            }
            (OperatorState::Applied { progress, .. }, _, Some(installed)) => {
                self.installed(installed, progress.waiting_for(), self.is_installed(installed))
            }
            (OperatorState::RepairUnavailable { cause, workloads }, _, Some(installed)) => {
                let wait = (workloads.waiting_for())
                    .map(|wait| format!("{wait}; it cannot be repaired for now: {cause}"));
                let message = cause.reason.with_message(format!(
                    "{}; drift cannot be repaired for now: {cause}",
                    self.is_installed(installed)
                ));
                self.installed(installed, wait.as_deref(), message)
            }
            (OperatorState::UninstallWaiting(cause), ..) => {
                let deleted = self.subscription.metadata.deletion_timestamp.as_ref();
                if deleted.is_some_and(|deleted| self.is_overdue(deleted.0)) {
                    Health::Stalled(cause.clone())
                } else {
                    Health::Reconciling(cause.clone())
                }
            }
            (
                OperatorState::Unknown(cause)
                | OperatorState::RemovingTenant(cause)
                | OperatorState::TransitionFailed(cause)
                | OperatorState::RepairFailed(cause)
                | OperatorState::RepairUnavailable { cause, .. }
                | OperatorState::UninstallBlocked(cause),
                ..,
            ) => Health::from_problem(cause.clone()),
            (
                OperatorState::Absent
                | OperatorState::TransitionWaiting(_)
                | OperatorState::Applied { .. },
                ..,
            ) => Health::from_problem(match self.outcome.blocker_cause() {
                Some(cause) => cause.clone(),
                None => Reason::Unavailable.with_message("nothing is installed"),
            }),
        }
    }

    fn is_installed(&self, release: &Release) -> StatusMessage {
        messages::installed(self.subscription.package(), release)
    }

    /// A blocked or delayed upgrade leaves the operator Ready, as long as its version is allowed.
    fn installed(&self, release: &Release, wait: Option<&str>, ready: StatusMessage) -> Health {
        if let Some(cause) = self.outcome.blocker_cause()
            && (!self.satisfies_spec(release) || cause.reason == Reason::UnknownChannel)
        {
            return Health::from_problem(cause.clone());
        }
        let Some(wait) = wait else {
            return Health::Ready(ready);
        };
        let cause = Reason::Unavailable.with_message(wait);
        let is_long_down = conditions::find(&self.status.conditions, READY).is_some_and(|ready| {
            ready.status == "False" && self.is_overdue(ready.last_transition_time.0)
        });
        if is_long_down && !has_new_spec(self.subscription, self.status) {
            Health::Stalled(Reason::Unavailable.with_message(format!(
                "{cause}. Fix the cause, which may be in spec.config, or set spec.version to another version"
            )))
        } else {
            Health::Reconciling(cause)
        }
    }

    fn suspended(&self, release: &Release, workloads: &Progress) -> Health {
        let message = |state: &dyn std::fmt::Display| {
            Reason::Suspended.with_message(format!("{state}; {}", messages::suspended()))
        };
        match workloads {
            Progress::Waiting(wait) | Progress::Failed(wait) => Health::Stalled(message(wait)),
            Progress::Done if self.satisfies_spec(release) => {
                Health::Ready(message(&self.is_installed(release)))
            }
            Progress::Done => Health::Stalled(message(&format_args!(
                "{} is not what the spec asks for",
                release.version
            ))),
        }
    }

    fn unless_timed_out(&self, target: &Target, health: Health) -> Health {
        if !self.is_overdue(target.started_at.0) {
            return health;
        }
        Health::Stalled(Reason::TimedOut.with_message(format!(
            "not healthy after {}: {}. Fix the cause, {}",
            self.subscription.spec.timeout(),
            health.status_message(),
            self.alternatives()
        )))
    }

    /// The other ways out of a failed transition.
    fn alternatives(&self) -> String {
        match &self.status.installed {
            Some(installed)
                if self.status.current().is_some_and(|it| it.bundle != installed.bundle) =>
            {
                format!(
                    "publish a later version, or go back with `oplift rollback {}`, which sets spec.version to {}",
                    self.subscription.name(),
                    installed.version
                )
            }
            _ => "or set spec.version to another version".into(),
        }
    }

    fn satisfies_spec(&self, release: &Release) -> bool {
        let spec = &self.subscription.spec;
        let is_from_named_catalog =
            spec.catalog.as_ref().is_none_or(|name| name.is_empty() || *name == release.catalog);
        is_from_named_catalog
            && self.outcome.requires_revision != Some(true)
            && VersionPolicy::from_spec(spec).is_ok_and(|policy| {
                policy.allows(&release.version) && !self.pins_another_build(&policy, release)
            })
    }

    /// The pin may name a release number, which the status does not record. A pending hop tells.
    fn pins_another_build(&self, policy: &VersionPolicy, release: &Release) -> bool {
        let has_hops = matches!(&self.outcome.choice, Some(Ok(choice)) if !choice.hops.is_empty());
        policy.pinned_build().is_some_and(|pin| *pin != release.version) && has_hops
    }

    /// Only where two operators need each other does one start before its provider.
    fn unstarted_provider(&self) -> Option<&str> {
        if !self.outcome.operator.follows_channel() || self.status.contract.needs.is_empty() {
            return None;
        }
        let provider = self.outcome.others.iter().find(|other| {
            labels::label(&other.metadata, labels::INSTALLED_FOR) == Some(self.subscription.name())
                && !other.is_deleting()
                && !self.status.awaited.contains(other.package())
                && !self.subscription.spec.waives_package(other.package())
                && !other.holds_package()
        });
        provider.map(|provider| provider.name())
    }

    fn is_overdue(&self, since: Timestamp) -> bool {
        backoff::elapsed(since, self.now) > self.subscription.spec.timeout().duration()
    }
}
