//! From what a pass found to a Subscription's conditions.

use std::time::Duration;

use jiff::Timestamp;
use oplift_api::{
    ObjectId, Reason, SubscriptionStatus,
    conditions::{
        self, DEPRECATED, DesiredCondition, Health, MIRRORS_PENDING, READY, SKIPPED, StatusMessage,
        UPGRADE_AVAILABLE,
    },
    text,
    version::Version,
};
use oplift_core::resolve::gate::Blocker;

use super::events::Tone;

#[derive(Debug, Clone)]
pub struct Report {
    pub health: Health,
    pub outlook: Outlook,
    pub deprecations: Vec<String>,
    pub skipped: Vec<ObjectId>,
    pub leaving: Option<StatusMessage>,
    pub unneeded: Option<StatusMessage>,
    /// What a change of mirrors waits for.
    pub mirrors: Option<Blocker>,
    /// How long to keep the next pass off, whatever happens.
    pub rest: Duration,
    /// When something that is waited for will have changed, though no event says so.
    pub look_again: Option<Timestamp>,
}

/// What lies beyond the installed version.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Outlook {
    /// There is no installed version to look on from.
    #[default]
    None,
    UpToDate,
    Available(Version, StatusMessage),
    Unknown(StatusMessage),
}

impl Report {
    pub fn of(health: Health) -> Self {
        Self {
            health,
            outlook: Outlook::None,
            deprecations: Vec::new(),
            skipped: Vec::new(),
            leaving: None,
            unneeded: None,
            mirrors: None,
            rest: Duration::ZERO,
            look_again: None,
        }
    }

    pub fn of_fault(why: StatusMessage) -> Self {
        Self::of(Health::from_problem(why))
    }

    /// The condition that describes something worth trying again, if there is any such thing.
    pub fn unsettled_condition(&self) -> Option<&'static str> {
        let needs_no_retry = |why: &StatusMessage| {
            matches!(
                why.reason,
                Reason::AwaitingApproval
                    | Reason::OutOfRange
                    | Reason::NoUpgradePath
                    | Reason::Suspended
            ) || Reason::DELAYS.contains(&why.reason)
        };
        match (&self.health, &self.outlook) {
            (Health::Reconciling(_) | Health::Stalled(_), _) => Some(READY),
            (_, Outlook::Available(_, why) | Outlook::Unknown(why)) if !needs_no_retry(why) => {
                Some(UPGRADE_AVAILABLE)
            }
            _ => self.leaving.as_ref().map(|_| conditions::TENANT_LEAVING),
        }
    }

    pub fn is_settled(&self) -> bool {
        self.unsettled_condition().is_none() && self.skipped.is_empty()
    }

    /// Sets the conditions, and returns those that are worth an event.
    pub fn write_into(
        &self,
        status: &mut SubscriptionStatus,
        generation: Option<i64>,
        now: Timestamp,
    ) -> Vec<(Tone, StatusMessage)> {
        let proposals = self.proposals();
        let news = proposals.iter().filter_map(|proposal| {
            let tone = self.tone(proposal)?;
            let before = conditions::find(&status.conditions, proposal.kind);
            let is_same = before.is_some_and(|before| proposal.why.reason.is_reason_of(before));
            (!is_same).then(|| (tone, proposal.why.clone()))
        });
        let mut news: Vec<_> = news.collect();
        news.dedup_by(|a, b| a.1 == b.1);
        status.conditions = conditions::settle(proposals, &status.conditions, generation, now);
        status.observed_generation = generation;
        status.available = match &self.outlook {
            Outlook::Available(version, _) => Some(version.clone()),
            _ => None,
        };
        news
    }

    fn proposals(&self) -> Vec<DesiredCondition> {
        let mut proposals = self.health.proposals();
        proposals.extend(match &self.outlook {
            Outlook::None => None,
            Outlook::UpToDate => Some(DesiredCondition::new(
                UPGRADE_AVAILABLE,
                false,
                &Reason::UpToDate.with_message("the channel has nothing newer"),
            )),
            Outlook::Available(_, why) => Some(DesiredCondition::new(UPGRADE_AVAILABLE, true, why)),
            Outlook::Unknown(why) => Some(DesiredCondition::new(UPGRADE_AVAILABLE, None, why)),
        });
        if !self.deprecations.is_empty() {
            proposals.push(DesiredCondition::new(
                DEPRECATED,
                true,
                &Reason::Deprecated.with_message(self.deprecations.join("\n")),
            ));
        }
        proposals.extend(
            self.unneeded.iter().map(|why| DesiredCondition::new(conditions::UNNEEDED, true, why)),
        );
        proposals.extend(
            self.leaving
                .iter()
                .map(|why| DesiredCondition::new(conditions::TENANT_LEAVING, true, why)),
        );
        proposals.extend(
            self.mirrors
                .iter()
                .map(|hold| DesiredCondition::new(MIRRORS_PENDING, true, &hold.cause)),
        );
        if !self.skipped.is_empty() {
            let message = format!(
                "left out until the cluster serves their API: {}",
                text::some_of(&self.skipped)
            );
            proposals.push(DesiredCondition::new(
                SKIPPED,
                true,
                &Reason::ApiMissing.with_message(message),
            ));
        }
        proposals
    }

    fn tone(&self, proposal: &DesiredCondition) -> Option<Tone> {
        match (proposal.kind, proposal.why.reason) {
            // A move announces its own start and end.
            (
                _,
                Reason::Installed
                | Reason::Installing
                | Reason::Upgrading
                | Reason::UpToDate
                | Reason::CatalogLoading,
            ) => None,
            (READY, _) if matches!(self.health, Health::Stalled(_)) => Some(Tone::Warning),
            (UPGRADE_AVAILABLE, Reason::Blocked | Reason::Conflict | Reason::Unverified)
            | (DEPRECATED | SKIPPED, _) => Some(Tone::Warning),
            (READY | UPGRADE_AVAILABLE | MIRRORS_PENDING, _) => Some(Tone::Normal),
            _ => None,
        }
    }
}
