//! The dry run: observes, decides, plans and checks as the controller does, and executes nothing.

use std::collections::BTreeSet;

use jiff::Timestamp;
use oplift_api::{
    Check, ObjectId, Reason, Release, Severity, Subscription, SubscriptionStatus,
    conditions::StatusMessage, version::Version,
};
use oplift_core::{
    decide::{Choice, Intent, Observation, decide},
    plan::{Action, install::Mode},
    preview::{Hop, Preview},
    status::{messages, record},
};

use super::{
    Engine, claim,
    error::Error,
    observe::{observe, pin},
    plan::{self, CheckedPlan, ReleaseRequest},
};

#[derive(Default)]
pub struct DryRun {
    pub preview: Preview,
    /// The custom resources that an uninstall deletes.
    pub deleted_resources: BTreeSet<ObjectId>,
    /// The hop after the first that could not be planned at all, and why.
    pub rejected_hop: Option<(Version, StatusMessage)>,
}

impl DryRun {
    fn note_rejected(&mut self, hop: &Version, error: &Error) {
        if let Error::Rejected(cause) = error {
            self.rejected_hop = Some((hop.clone(), cause.clone()));
        }
    }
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
    // A diff shows the values that are replaced, too.
    let status = subscription.status.iter();
    for release in status
        .flat_map(|it| it.installed.iter().chain(it.current()))
        .filter(|it| it.chart.is_some())
    {
        if result.preview.steps.iter().any(|step| !step.changes.is_empty())
            && let Ok(bundle) = engine.bundle(release).await
        {
            result.preview.redact(&bundle.redactor());
        }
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
    let mut subscription = subscription.clone();
    if claim::has_copied_finalizer(engine, &subscription).await? {
        subscription.metadata.finalizers = None;
    }
    let observed = observe(engine, &subscription, &stored, now).await?;
    let intents = decide(&observed, now);
    let mut previewer = Previewer { engine, observed, now, result };
    previewer.describe_channel();

    let mut next = None;
    let mut current = None;
    for intent in &intents {
        match intent {
            Intent::Suspended => previewer.note(Severity::Warn, &messages::suspended()),
            Intent::RemoveTenant(_) | Intent::Uninstall(_) => previewer.add_removal(intent).await?,
            Intent::SubscribeToProviders { .. } | Intent::AbandonAdoption => {
                let checked = previewer.plan(intent).await?;
                previewer.result.preview.add_plan(&checked.plan);
            }
            Intent::Refuse(cause) => next = Some(Err(Error::from(cause.clone()))),
            Intent::Start(release)
            | Intent::Defer(release, _)
            | Intent::AwaitProviders(release, _) => {
                let checked = previewer.plan_transition(intent, release).await;
                next = Some(checked.map(|checked| (intent, release, checked)));
            }
            Intent::Resume(release) | Intent::Repair(release) => current = Some((intent, release)),
            // It runs only while an uninstall waits, and an uninstall must not need a registry.
            Intent::KeepRunning(_) => {}
        }
    }
    match (next, current) {
        (Some(next), current) => {
            let starts_now =
                matches!(&next, Ok((Intent::Start(_), _, checked)) if checked.block.is_none());
            if !starts_now && let Some((intent, release)) = current {
                previewer.add_meanwhile(intent, release).await?;
            }
            let (intent, release, checked) = next?;
            previewer.add_hops(intent, release, checked).await
        }
        (None, Some((intent, release))) => {
            let checked = previewer.plan(intent).await?;
            previewer.add_hops(intent, release, checked).await
        }
        (None, None) => Ok(()),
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
        let held_back = choice.held_back.map(|(_, cause)| cause);
        for notice in
            [mirrors, held_back, self.observed.changed_content.clone()].into_iter().flatten()
        {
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
        // A block that is one of the plan's findings is shown with the plan.
        if let (Some(block), None) = (&checked.block, checked.plan.blocks().next()) {
            // Waiting for a dependent that is being deleted needs nothing from the user.
            let ends_by_itself = block.cause.reason == Reason::Uninstalling;
            self.note(if ends_by_itself { Severity::Warn } else { Severity::Block }, &block.cause);
            if !ends_by_itself {
                return Ok(());
            }
        }
        self.result.preview.add_plan(&checked.plan);
        record::remove_tenant(&mut self.observed.status, &checked.removed.inventory);
        let deleted =
            checked.plan.actions().into_iter().filter(|(action, _)| *action == Action::Delete);
        let deleted = deleted.map(|(_, id)| id).filter(|id| checked.removed.is_resource(id));
        self.result.deleted_resources.extend(deleted);
        Ok(())
    }

    /// What is applied of the current release while the next one cannot start.
    async fn add_meanwhile(&mut self, intent: &Intent, release: &Release) -> Result<(), Error> {
        let checked = match self.plan(intent).await {
            // The controller then writes nothing, so only what stops the next release is shown.
            Err(Error::Rejected(_)) => return Ok(()),
            checked => checked?,
        };
        if checked.block.is_none()
            && checked.plan.actions().iter().any(|(action, _)| *action != Action::Wait)
        {
            self.add_hop(release, &checked, None);
        }
        Ok(())
    }

    /// Notes what the transition waits for, and plans it as if it could start.
    async fn plan_transition(
        &mut self,
        intent: &Intent,
        release: &Release,
    ) -> Result<CheckedPlan, Error> {
        match intent {
            Intent::Defer(_, blocker) => self.note(Severity::Warn, &blocker.cause),
            Intent::AwaitProviders(_, cause) if cause.reason != Reason::AwaitingProviders => {
                self.note(Severity::Block, cause);
            }
            _ => {}
        }
        self.plan(&Intent::Start(release.clone())).await
    }

    /// Adds the plan of an intent, and that of each hop that the channel has after it.
    async fn add_hops(
        &mut self,
        intent: &Intent,
        first: &Release,
        mut checked: CheckedPlan,
    ) -> Result<(), Error> {
        // A new revision stays at its version, whatever waits beyond that.
        let is_revision = self.observed.next_revision.is_some();
        let later = if is_revision { Vec::new() } else { self.later_releases(first).await? };
        if !matches!(intent, Intent::Repair(_)) {
            let versions = [first].into_iter().chain(&later).map(|it| it.version.clone());
            self.result.preview.path = versions.collect();
        }
        self.add_hop(first, &checked, None);
        for release in &later {
            let Observation { subscription, status, .. } = &self.observed;
            let (earlier, now) = (Some(&checked.release.objects[..]), self.now);
            let request = ReleaseRequest {
                subscription,
                status,
                release,
                mode: Mode::Start,
                earlier,
                postponed_repairs: &BTreeSet::new(),
                now,
            };
            let next = request.plan(self.engine).await;
            let next =
                next.inspect_err(|error| self.result.note_rejected(&release.version, error))?;
            self.add_hop(release, &next, Some(&checked));
            checked = next;
        }
        Ok(())
    }

    async fn later_releases(&mut self, first: &Release) -> Result<Vec<Release>, Error> {
        let Observation { subscription, status, .. } = &self.observed;
        // After its adoption, a chart is rendered as an upgrade, and for the namespace that it runs in.
        let installed = status.installed.clone().or_else(|| Some(first.clone()));
        let status = &SubscriptionStatus { installed, ..status.clone() };
        let mut releases = Vec::new();
        let Some(Choice { hops, catalog, .. }) = self.choice() else { return Ok(releases) };
        for hop in hops.iter().skip_while(|hop| hop.name == first.bundle) {
            let release = pin::release(self.engine, subscription, status, &catalog, hop).await;
            let release =
                release.inspect_err(|error| self.result.note_rejected(&hop.version, error))?;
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
        self.result.preview.redact(&checked.release.redactor);
    }
}
