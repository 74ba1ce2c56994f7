//! The dry run: observes, decides, plans and checks as the controller does, and executes nothing.

use jiff::Timestamp;
use oplift_api::{Check, Reason, Release, Severity, Subscription, conditions::StatusMessage};
use oplift_core::{
    decide::{Choice, Intent, Observation, decide},
    plan::{Action, install::Mode, uninstall::UninstallState},
    preview::{Hop, Preview},
    status::{messages, record},
};

use super::{
    Engine,
    error::Error,
    observe::{observe, pin},
    plan::{self, CheckedPlan, ReleaseRequest},
};

#[derive(Default)]
pub struct DryRun {
    pub preview: Preview,
    /// What there is of the operator, if the Subscription is being deleted.
    pub removed: UninstallState,
}

struct Previewer<'a> {
    engine: &'a Engine,
    observed: Observation,
    now: Timestamp,
    result: &'a mut DryRun,
}

/// The catalogs must have been polled. Whatever rules the change out becomes a blocking finding.
pub async fn dry_run(engine: &Engine, subscription: &Subscription) -> Result<DryRun, Error> {
    let mut result = DryRun::default();
    match Box::pin(run(engine, subscription, &mut result)).await {
        Err(Error::Rejected(cause)) if !cause.reason.is_unreachable() => {
            result.preview.note(Severity::Block, subscription.name(), &cause);
        }
        other => other?,
    }
    result.preview.sort_findings();
    Ok(result)
}

async fn run(
    engine: &Engine,
    subscription: &Subscription,
    result: &mut DryRun,
) -> Result<(), Error> {
    let now = Timestamp::now();
    let stored = subscription.status.clone().unwrap_or_default();
    let observed = observe(engine, subscription, &stored, now).await?;
    let intents = decide(&observed, now);
    let mut previewer = Previewer { engine, observed, now, result };
    previewer.describe_channel();

    // The transition is shown last, since what the controller does meanwhile comes before it.
    let mut transition = None;
    let mut refusal = None;
    for intent in &intents {
        match intent {
            Intent::Suspended => previewer.note(Severity::Warn, &messages::suspended()),
            Intent::Refuse(cause) => refusal = Some(cause),
            Intent::Start(release)
            | Intent::Defer(release, _)
            | Intent::AwaitProviders(release, _) => {
                transition = Some((intent, release));
            }
            Intent::Resume(_) | Intent::Repair(_) if transition.is_some() || refusal.is_some() => {
                if !matches!(transition, Some((Intent::Start(_), _))) {
                    previewer.add_meanwhile(intent).await?;
                }
            }
            Intent::Resume(release) | Intent::Repair(release) => {
                transition = Some((intent, release))
            }
            Intent::RemoveTenant(_) | Intent::Uninstall(_) => previewer.add_removal(intent).await?,
            Intent::SubscribeToProviders { .. } | Intent::AbandonAdoption => {
                let checked = previewer.plan(intent).await?;
                previewer.result.preview.add_plan(&checked.plan);
            }
            // It runs only while an uninstall waits, and an uninstall must not need a registry.
            Intent::KeepRunning(_) => {}
        }
    }
    if let Some(cause) = refusal {
        return Err(cause.clone().into());
    }
    match transition {
        Some((intent, release)) => previewer.add_hops(intent, release).await,
        None => Ok(()),
    }
}

impl Previewer<'_> {
    async fn plan(&self, intent: &Intent) -> Result<CheckedPlan, Error> {
        plan::for_intent(self.engine, &self.observed, intent, self.now).await
    }

    fn note(&mut self, severity: Severity, message: &StatusMessage) {
        self.result.preview.note(severity, self.observed.subscription.name(), message);
    }

    fn choice(&self) -> Option<Choice> {
        self.observed.choice.clone()?.ok()
    }

    fn describe_channel(&mut self) {
        if !self.observed.subscription.is_deleting() {
            let installed = self.observed.status.installed.as_ref();
            self.result.preview.from = installed.map(|release| release.version.clone());
        }
        let (Some(choice), false) = (self.choice(), self.observed.is_suspended()) else { return };
        let mirrors = self.observed.mirror_blocker.clone().map(|blocker| blocker.cause);
        for notice in mirrors.into_iter().chain(choice.held_back.map(|(_, cause)| cause)) {
            self.note(Severity::Warn, &notice);
        }
        for provider in choice.providers.iter().filter(|provider| provider.subscription.is_none()) {
            let message = "it is installed first, with checks of its own";
            self.result.preview.findings.push(Check::Dependency.unchecked(provider, message));
        }
        self.result.preview.dependencies = choice.providers;
    }

    async fn add_removal(&mut self, intent: &Intent) -> Result<(), Error> {
        let checked = self.plan(intent).await?;
        if let Some(block) = &checked.block {
            // Waiting for a dependent that is being deleted needs nothing from the user.
            let ends_by_itself = block.cause.reason == Reason::Uninstalling;
            self.note(if ends_by_itself { Severity::Warn } else { Severity::Block }, &block.cause);
            if !ends_by_itself {
                return Ok(());
            }
        }
        self.result.preview.add_plan(&checked.plan);
        record::remove_tenant(&mut self.observed.status, &checked.removed.inventory);
        self.result.removed = checked.removed;
        Ok(())
    }

    /// What is applied of the current release while the next one cannot start.
    async fn add_meanwhile(&mut self, intent: &Intent) -> Result<(), Error> {
        let (Intent::Resume(release) | Intent::Repair(release)) = intent else { return Ok(()) };
        let checked = match self.plan(intent).await {
            // Then the controller writes nothing either, and what delays the next release matters more.
            Err(Error::Rejected(_)) => return Ok(()),
            checked => checked?,
        };
        if checked.plan.actions().iter().any(|(action, _)| *action != Action::Wait) {
            self.add_hop(release, &checked, None);
        }
        Ok(())
    }

    /// The plan of an intent, and of each hop that the channel has after it.
    async fn add_hops(&mut self, intent: &Intent, first: &Release) -> Result<(), Error> {
        let later = self.later_releases(first).await?;
        if !matches!(intent, Intent::Repair(_)) {
            let versions = [first].into_iter().chain(&later).map(|it| it.version.clone());
            self.result.preview.path = versions.collect();
        }
        let mut checked = match intent {
            Intent::Defer(_, blocker) => {
                self.note(Severity::Warn, &blocker.cause);
                self.plan(intent).await?
            }
            // The controller plans it once the providers are ready.
            Intent::AwaitProviders(release, cause) => {
                if cause.reason != Reason::AwaitingProviders {
                    self.note(Severity::Block, cause);
                }
                self.plan(&Intent::Start(release.clone())).await?
            }
            _ => self.plan(intent).await?,
        };
        self.add_hop(first, &checked, None);
        for release in &later {
            let Observation { subscription, status, .. } = &self.observed;
            let (earlier, now) = (Some(&checked.release.objects[..]), self.now);
            let request =
                ReleaseRequest { subscription, status, release, mode: Mode::Start, earlier, now };
            let next = request.plan(self.engine).await?;
            self.add_hop(release, &next, Some(&checked));
            checked = next;
        }
        Ok(())
    }

    async fn later_releases(&self, first: &Release) -> Result<Vec<Release>, Error> {
        let Observation { subscription, status, .. } = &self.observed;
        let mut releases = Vec::new();
        let Some(Choice { hops, catalog, .. }) = self.choice() else { return Ok(releases) };
        for hop in hops.iter().skip_while(|hop| hop.name == first.bundle) {
            let release = pin::release(self.engine, subscription, status, &catalog, hop).await?;
            releases.push(Release { namespace: first.namespace.clone(), ..release });
        }
        Ok(releases)
    }

    fn add_hop(&mut self, release: &Release, checked: &CheckedPlan, earlier: Option<&CheckedPlan>) {
        let hop = Hop {
            version: &release.version,
            plan: &checked.plan,
            objects: &checked.release.objects,
            changes: &checked.release.changes,
        };
        self.result.preview.add_hop(hop, earlier.map_or(&[], |earlier| &earlier.release.objects));
    }
}
