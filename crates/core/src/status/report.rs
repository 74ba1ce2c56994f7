//! The conditions that describe an outcome, and which of them deserve an event.

use oplift_api::{
    Reason, Subscription, SubscriptionStatus,
    conditions::{
        self, CONTENT_CHANGED, CONTESTED, DEPRECATED, DesiredCondition, Health, MIRRORS_PENDING,
        NAMESPACE_MISSING, READY, SKIPPED, StatusMessage, TENANT_LEAVING, UNNEEDED,
        UPGRADE_AVAILABLE,
    },
    labels, text,
    version::Version,
};

use super::{
    contested, messages,
    outcome::{OperatorState, Outcome},
};
use crate::plan::namespaces;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Event {
    Normal(StatusMessage),
    Warning(StatusMessage),
}

pub struct StatusReport {
    pub health: Health,
    upgrade: Option<UpgradeStatus>,
    /// The conditions that are present only while they are true.
    notices: Vec<DesiredCondition>,
}

enum UpgradeStatus {
    UpToDate,
    Available(Version, StatusMessage),
    Unknown(StatusMessage),
}

impl StatusReport {
    pub fn new(
        subscription: &Subscription,
        status: &SubscriptionStatus,
        outcome: &Outcome,
        health: Health,
    ) -> Self {
        let notices = if outcome.operator.follows_channel() {
            notices(subscription, status, outcome)
        } else {
            Vec::new()
        };
        Self { health, upgrade: upgrade_status(status, outcome), notices }
    }

    pub fn available(&self) -> Option<&Version> {
        match &self.upgrade {
            Some(UpgradeStatus::Available(version, _)) => Some(version),
            _ => None,
        }
    }

    pub fn conditions(&self) -> Vec<DesiredCondition> {
        let upgrade = self.upgrade.as_ref().map(|upgrade| match upgrade {
            UpgradeStatus::UpToDate => {
                let message = Reason::UpToDate.with_message("the channel has nothing newer");
                DesiredCondition::new(UPGRADE_AVAILABLE, false, &message)
            }
            UpgradeStatus::Available(_, cause) => {
                DesiredCondition::new(UPGRADE_AVAILABLE, true, cause)
            }
            UpgradeStatus::Unknown(cause) => DesiredCondition::new(UPGRADE_AVAILABLE, None, cause),
        });
        self.health.conditions().into_iter().chain(upgrade).chain(self.notices.clone()).collect()
    }

    /// An event for each condition whose reason differs from that in `old`.
    pub fn events(&self, old: &SubscriptionStatus) -> Vec<Event> {
        let is_new = |desired: &DesiredCondition| {
            let before = conditions::find(&old.conditions, desired.kind);
            before.is_none_or(|before| !desired.message.reason.is_reason_of(before))
        };
        let mut reported: Vec<StatusMessage> = Vec::new();
        let mut events = Vec::new();
        for desired in self.conditions().into_iter().filter(is_new) {
            if !reported.contains(&desired.message)
                && let Some(event) = self.event(&desired)
            {
                events.push(event);
                reported.push(desired.message);
            }
        }
        events
    }

    fn event(&self, desired: &DesiredCondition) -> Option<Event> {
        let message = desired.message.clone();
        match (desired.kind, message.reason) {
            // A transition records its own start and end.
            (
                _,
                Reason::Installed
                | Reason::Installing
                | Reason::Upgrading
                | Reason::UpToDate
                | Reason::CatalogLoading,
            ) => None,
            (READY, _) if matches!(self.health, Health::Stalled(_)) => {
                Some(Event::Warning(message))
            }
            (UPGRADE_AVAILABLE, Reason::Blocked | Reason::Conflict | Reason::Unverified)
            | (CONTESTED, Reason::RepairedRepeatedly)
            | (CONTENT_CHANGED | DEPRECATED | NAMESPACE_MISSING | SKIPPED, _) => {
                Some(Event::Warning(message))
            }
            (READY | UPGRADE_AVAILABLE | MIRRORS_PENDING | CONTESTED, _) => {
                Some(Event::Normal(message))
            }
            _ => None,
        }
    }

    /// The condition that describes something worth trying again, if there is one.
    pub fn condition_to_retry(&self) -> Option<&'static str> {
        if !matches!(self.health, Health::Ready(_)) {
            return Some(READY);
        }
        if let Some(UpgradeStatus::Available(_, cause) | UpgradeStatus::Unknown(cause)) =
            &self.upgrade
            && !waits_for_an_event_or_a_time(cause.reason)
        {
            return Some(UPGRADE_AVAILABLE);
        }
        self.notices.iter().map(|notice| notice.kind).find(|kind| *kind == TENANT_LEAVING)
    }
}

fn waits_for_an_event_or_a_time(reason: Reason) -> bool {
    Reason::DELAYS.contains(&reason)
        || matches!(
            reason,
            Reason::AwaitingApproval
                | Reason::OutOfRange
                | Reason::NoUpgradePath
                | Reason::Suspended
        )
}

fn upgrade_status(status: &SubscriptionStatus, outcome: &Outcome) -> Option<UpgradeStatus> {
    // An install over kept resources can wait for approval too, and `oplift approve` needs its version.
    let awaits_approval = matches!(&outcome.choice, Some(Ok(choice)) if choice.awaits_approval);
    if status.installed.is_none() && !awaits_approval {
        return None;
    }
    let cause = match &outcome.operator {
        OperatorState::Suspended { .. } if status.target.is_none() => Some(messages::suspended()),
        OperatorState::RemovingTenant(_) => return None,
        operator if operator.follows_channel() => outcome.blocker_cause().cloned(),
        _ => return None,
    };
    let choice = match outcome.choice.as_ref()? {
        Ok(choice) => choice,
        Err(cause) => return Some(UpgradeStatus::Unknown(cause.clone())),
    };
    let target = status.target.as_ref().map(|target| &target.release.version);
    let revised = if outcome.requires_revision.is_some() { status.current() } else { None };
    let last = choice.destination.as_ref().or(target).or(revised.map(|it| &it.version));
    Some(match (last, &choice.held_back) {
        (Some(last), _) => {
            let under_way = || Reason::Upgrading.with_message(format!("on the way to {last}"));
            UpgradeStatus::Available(last.clone(), cause.unwrap_or_else(under_way))
        }
        (None, Some((version, cause))) => UpgradeStatus::Available(version.clone(), cause.clone()),
        (None, None) => UpgradeStatus::UpToDate,
    })
}

fn notices(
    subscription: &Subscription,
    status: &SubscriptionStatus,
    outcome: &Outcome,
) -> Vec<DesiredCondition> {
    let mut notices = Vec::new();
    let mut add = |kind, message: &StatusMessage| {
        notices.push(DesiredCondition::new(kind, true, message));
    };
    if let Some(Ok(choice)) = &outcome.choice
        && !choice.deprecations.is_empty()
    {
        add(DEPRECATED, &Reason::Deprecated.with_message(choice.deprecations.join("\n")));
    }
    if let Some(dependent) = labels::label(&subscription.metadata, labels::INSTALLED_FOR)
        && status.needed_by.is_empty()
        && status.installed.is_some()
    {
        let message = format!(
            "it was installed for {dependent}, and nothing needs it now; run `oplift uninstall {}`, or remove the label {} to keep it",
            subscription.name(),
            labels::INSTALLED_FOR
        );
        add(UNNEEDED, &Reason::Unneeded.with_message(message));
    }
    if let Some(removal) = outcome.pending_removals.iter().find(|removal| removal.needs_operator) {
        add(TENANT_LEAVING, &removal.cause);
    }
    if let Some(notice) = namespaces::notice(&outcome.missing_namespaces, &subscription.spec) {
        add(NAMESPACE_MISSING, &notice);
    }
    if let Some(notice) = &outcome.changed_content {
        add(CONTENT_CHANGED, notice);
    }
    if let Some(notice) = contested::message(status, outcome) {
        add(CONTESTED, &notice);
    }
    if let Some(blocker) = &outcome.mirror_blocker {
        add(MIRRORS_PENDING, &blocker.cause);
    }
    if !outcome.skipped().is_empty() {
        let objects = text::some_of(outcome.skipped());
        let message = format!("left out until the cluster serves their API: {objects}");
        add(SKIPPED, &Reason::ApiMissing.with_message(message));
    }
    notices
}
