//! What to do about a Subscription now. The controller executes the answer, and `oplift plan` and
//! every `--dry-run` print it.

mod choice;
mod error;
mod intent;
mod observation;
mod providers;
#[cfg(test)]
mod tests;

use jiff::Timestamp;
use oplift_api::{Release, UninstallPolicy};

pub use self::{
    choice::{Choice, ChoiceInput, NextTransition, choose},
    error::Refusal,
    intent::Intent,
    observation::{NextRevision, Observation},
};
use crate::{
    dependency,
    resolve::{
        VersionPolicy,
        gate::{self, Blocker},
    },
};

/// The intents, in the order in which they run.
///
/// The last one is often a fallback. [`Intent::Resume`] and [`Intent::Repair`] do not run after an
/// [`Intent::Start`] that passed its checks, and [`Intent::KeepRunning`] runs only while an
/// [`Intent::Uninstall`] needs the operator.
pub fn decide(observed: &Observation, now: Timestamp) -> Vec<Intent> {
    let Observation { subscription, status, .. } = observed;
    if subscription.is_deleting() {
        return deletion(observed);
    }
    if observed.is_suspended() {
        return vec![Intent::Suspended];
    }
    let tenants = subscription.spec.active_tenants(status).into_iter();
    let removed = tenants.filter(|tenant| !subscription.spec.tenants.contains(tenant));
    let mut intents: Vec<Intent> = removed.map(Intent::RemoveTenant).collect();
    match next_transition(observed, now) {
        Ok(transition) => intents.extend(transition),
        Err(cause) => intents.push(Intent::Refuse(cause)),
    }
    intents.extend(current_release(observed));
    intents
}

/// Whether a chart's values apply to its current version, because no other version is due now.
pub fn stays_at_version(observed: &Observation, now: Timestamp) -> bool {
    let is_allowed = |current: &Release| {
        VersionPolicy::from_spec(&observed.subscription.spec)
            .is_ok_and(|it| it.allows(&current.version))
    };
    let is_due = |intent: &Intent| matches!(intent, Intent::Start(_) | Intent::AwaitProviders(..));
    !observed.is_suspended()
        && observed.status.current().is_some_and(is_allowed)
        && !next_transition(observed, now).is_ok_and(|intents| intents.iter().any(is_due))
}

fn deletion(observed: &Observation) -> Vec<Intent> {
    let Observation { subscription, status, .. } = observed;
    // A Subscription that never won its package has written nothing, and must delete nothing.
    if !subscription.holds_package() {
        return Vec::new();
    }
    if status.is_half_adopted() {
        return vec![Intent::AbandonAdoption];
    }
    let policy = observed.uninstall_policy();
    let mut intents = vec![Intent::Uninstall(policy)];
    if policy != UninstallPolicy::Orphan && !observed.is_suspended() {
        intents.extend(status.current().cloned().map(Intent::KeepRunning));
    }
    intents
}

fn next_transition(observed: &Observation, now: Timestamp) -> Result<Vec<Intent>, Refusal> {
    let Observation { subscription, status, .. } = observed;
    if let Some(next) = &observed.next_revision {
        return Ok(vec![Intent::Start(next.release.clone()?)]);
    }
    let Some(choice) = observed.choice.as_ref() else {
        return Ok(Vec::new());
    };
    let choice = choice.as_ref().map_err(Clone::clone)?;
    let Some(release) = observed.next_release.clone().transpose()? else {
        if status.current().is_none() {
            return Err(Refusal::NothingToInstall);
        }
        return Ok(Vec::new());
    };
    if status.target.as_ref().is_some_and(|target| target.release == release) {
        return Ok(Vec::new());
    }
    if let Some(refusal) =
        dependency::check_install_allowed(subscription, &release.version, &choice.providers)
    {
        return Err(refusal.into());
    }
    match blocker(observed, choice, &release, now)? {
        Some(blocker) => Ok(vec![Intent::Defer(release, blocker)]),
        None => providers::start_after_providers(observed, release, &choice.providers),
    }
}

/// What delays a transition. Only approval delays the way out of a failed hop, and nothing delays
/// going back.
fn blocker(
    observed: &Observation,
    choice: &Choice,
    release: &Release,
    now: Timestamp,
) -> Result<Option<Blocker>, Refusal> {
    let Observation { subscription, status, .. } = observed;
    if choice.awaits_approval {
        let last = choice.destination.as_ref().unwrap_or(&release.version);
        return Ok(Some(gate::awaiting_approval(subscription, last).into()));
    }
    if !observed.is_upgrade_to(release) {
        return Ok(None);
    }
    let last_hop = status.upgraded_at.as_ref().map(|time| time.0);
    let schedule =
        gate::check_schedule(&subscription.spec.upgrade(), last_hop, &release.version, now)?;
    Ok(schedule.or_else(|| observed.operator_blocker.clone().map(Blocker::from)))
}

fn current_release(observed: &Observation) -> Option<Intent> {
    if let Some(target) = &observed.status.target {
        return Some(Intent::Resume(target.release.clone()));
    }
    let mut installed = observed.status.installed.clone()?;
    // A change of spec.catalog takes effect even when the version stays.
    if let Some(Ok(choice)) = &observed.choice {
        installed.catalog.clone_from(&choice.catalog);
    }
    Some(Intent::Repair(installed))
}
