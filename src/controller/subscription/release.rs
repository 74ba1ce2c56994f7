//! Executes the intents that apply a release: starting and resuming a transition, and repairing.
//!
//! What a plan may write is claimed, backed up and stored in the inventory before the plan runs.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use oplift_api::{Check, InstallPlan, ObjectId, Phase, Reason, Release, text};
use oplift_core::{
    certificate,
    decide::{Intent, Observation},
    plan::{Plan, Progress, namespaces::MissingNamespaces, repairs::Drift},
    resolve::gate::Blocker,
    seen::SeenVersions,
    status::{Event, OperatorState, messages, record},
};
use oplift_format::object::Object;

use super::{backups, blocker_watch, claim, failure::Failure, install_plans, status_writer};
use crate::{
    controller::{context::Context, state::PreflightKey},
    engine::{
        self, backup,
        execute::Executor,
        plan::{self, CheckedPlan},
    },
};

pub struct ReleaseRunner<'a> {
    context: &'a Context,
    /// Set while the last plan of this reconcile has left nothing to do.
    pub applied: Option<AppliedRelease>,
    /// What the last plan that ran has left out.
    pub missing_namespaces: MissingNamespaces,
    /// Whether that plan has left a deletion for when every kind can be listed.
    pub has_postponed_deletions: bool,
}

/// A release that is in place, so that another plan for it would be empty.
pub struct AppliedRelease {
    release: Release,
    pub seen: SeenVersions,
}

/// A transition that has passed its checks and is on record. Nothing of it has been written yet.
pub struct Started {
    checked: CheckedPlan,
    record: InstallPlan,
}

impl<'a> ReleaseRunner<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self {
            context,
            applied: None,
            missing_namespaces: MissingNamespaces::new(),
            has_postponed_deletions: false,
        }
    }

    /// Checks a transition and, unless it is blocked or deferred, makes its release the target.
    pub async fn start(
        &mut self,
        observed: &mut Observation,
        intent: &Intent,
        release: &Release,
    ) -> Result<Result<Started, Blocker>, Failure> {
        let (context, name) = (self.context, observed.subscription.name().to_owned());
        let deferral = match intent {
            Intent::Defer(_, blocker) => Some(blocker),
            _ => None,
        };
        let key = PreflightKey::new(&observed.subscription, release, deferral);
        let cached =
            context.subscriptions.with(&name, |it| it.preflight.get(&key, Timestamp::now()));
        if let Some(blocker) = cached {
            return Ok(Err(blocker));
        }
        // Checks take time, in which the installed release may change.
        self.applied = None;
        let checked = self.plan(observed, intent).await?;
        let (phase, blocker, valid_for) = match (&checked.block, deferral) {
            (Some(block), _) => (Phase::Blocked, block.cause.clone().into(), Duration::ZERO),
            (None, Some(blocker)) => (Phase::Pending, blocker.clone(), context.resync()),
            (None, None) => return self.record_start(observed, release, checked).await.map(Ok),
        };
        // What is approved or accepted later is what was checked now.
        if observed.subscription.holds_package() {
            context.engine.charts.store(&observed.subscription, &observed.status, release).await?;
        }
        install_plans::record(context.client(), observed, release, &checked.plan, phase).await?;
        Ok(Err(context.subscriptions.with(&name, |state| {
            state.preflight.insert(key, blocker, valid_for, Timestamp::now())
        })))
    }

    /// Runs the transition to `status.target` as far as it goes. When done, that release is installed.
    pub async fn resume(
        &mut self,
        observed: &mut Observation,
        release: &Release,
        started: Option<Started>,
    ) -> Result<Progress, Failure> {
        let (checked, record) = match started {
            Some(Started { checked, record }) => (checked, Some(record)),
            None => {
                (self.prepare(observed, &Intent::Resume(release.clone()), release).await?, None)
            }
        };
        let progress = self.execute(observed, release, &checked).await?;
        if progress != Progress::Done {
            return Ok(progress);
        }
        let (client, name) = (self.context.client(), observed.subscription.name());
        match record {
            Some(record) => install_plans::set_phase(client, &record, Phase::Complete).await?,
            None => install_plans::set_current_phase(client, name, Phase::Complete).await?,
        }
        record::complete_transition(&mut observed.status, Timestamp::now());
        status_writer::store(self.context, observed).await.map_err(Failure::Fatal)?;
        let installed = messages::installed(observed.subscription.package(), release);
        self.context.events.record(&observed.subscription, Event::Normal(installed)).await;
        Ok(Progress::Done)
    }

    pub async fn repair(
        &mut self,
        observed: &mut Observation,
        release: &Release,
    ) -> Result<OperatorState, Failure> {
        observed.status.installed = Some(release.clone());
        if self.applied.as_ref().is_some_and(|applied| applied.release == *release) {
            return Ok(OperatorState::Applied { progress: Progress::Done, skipped: Vec::new() });
        }
        self.applied = None;
        let checked = self.prepare(observed, &Intent::Repair(release.clone()), release).await?;
        let progress = self.execute(observed, release, &checked).await?;

        // The Contested condition reports a repair that keeps being undone.
        let repeated = (self.context.subscriptions)
            .with(observed.subscription.name(), |it| it.repairs.repeated(Timestamp::now()));
        let mut repaired: Vec<&ObjectId> = checked.plan.writes().map(Object::id).collect();
        repaired.retain(|id| !repeated.contains_key(id));
        repaired.dedup();
        if !repaired.is_empty() {
            let objects = text::some_of(repaired);
            let message = format!("applied {objects}, to match the bundle and the spec");
            let event = Event::Normal(Reason::Repaired.with_message(message));
            self.context.events.record(&observed.subscription, event).await;
        }
        Ok(OperatorState::Applied { progress, skipped: checked.release.skipped })
    }

    pub async fn keep_running(
        &mut self,
        observed: &mut Observation,
        release: &Release,
    ) -> Result<Progress, Failure> {
        let checked =
            self.prepare(observed, &Intent::KeepRunning(release.clone()), release).await?;
        self.execute(observed, release, &checked).await
    }

    async fn plan(&self, observed: &Observation, intent: &Intent) -> Result<CheckedPlan, Failure> {
        let checked = plan::for_intent(&self.context.engine, observed, intent, Timestamp::now());
        let checked = Box::pin(checked).await?;
        if let Some(block) = &checked.block {
            blocker_watch::start(self.context, &observed.subscription, block.resource.as_ref())
                .await;
        }
        Ok(checked)
    }

    async fn record_start(
        &self,
        observed: &mut Observation,
        release: &Release,
        checked: CheckedPlan,
    ) -> Result<Started, Failure> {
        let (context, CheckedPlan { plan, release: details, .. }) = (self.context, &checked);
        self.back_up_affected(observed, plan, release).await?;
        let guard = claim::take(context, &mut observed.subscription, &plan.inventory).await;
        let guard = guard.map_err(Failure::after_checked_claim)?;
        context.engine.charts.store(&observed.subscription, &observed.status, release).await?;
        // The new record supersedes that of a transition under way, which a withdrawn edit must not.
        if observed.status.target.is_some() {
            status_writer::store_unless_edited(context, observed).await.map_err(Failure::Fatal)?;
        }
        let record =
            install_plans::record(context.client(), observed, release, plan, Phase::Running)
                .await?;

        let Observation { subscription, status, .. } = &mut *observed;
        if details.adoption.has_operator() {
            status.adopted_from.get_or_insert_with(|| details.adoption.origin());
        }
        let message = messages::transition(status, release);
        record::start_transition(subscription, status, release.clone(), Timestamp::now());
        record::inventory(status, &plan.inventory);
        status.detached.clone_from(&plan.detached);
        status.set_dependencies(details.dependencies.clone());
        record::relinquish(status, &details.relinquished);
        if let Err(error) = status_writer::store_unless_edited(context, observed).await {
            // Nothing else would end the record, if the edit has withdrawn the transition.
            if error.is_conflict() {
                install_plans::set_phase(context.client(), &record, Phase::Superseded).await?;
            }
            return Err(Failure::Fatal(error));
        }
        drop(guard);
        context.events.record(&observed.subscription, Event::Normal(message)).await;
        Ok(Started { checked, record })
    }

    /// Plans for a release that is on record, and stores the inventory that the plan needs.
    async fn prepare(
        &self,
        observed: &mut Observation,
        intent: &Intent,
        release: &Release,
    ) -> Result<CheckedPlan, Failure> {
        let mut checked = self.plan(observed, intent).await?;
        // A transition or an edit of the spec is applied in full or not at all.
        let Observation { subscription, status, .. } = &*observed;
        let only_repairs_drift = match intent {
            Intent::Repair(_) => status.applied_generation == subscription.metadata.generation,
            intent => matches!(intent, Intent::KeepRunning(_)),
        };
        if let Some(block) = &checked.block
            && !(only_repairs_drift && checked.plan.leave_out_refused())
        {
            return Err(engine::Error::from(block.cause.clone()).into());
        }
        let plan = &checked.plan;
        self.back_up_affected(observed, plan, release).await?;
        let needs_claim = !plan.inventory.is_subset(&observed.status.inventory)
            || !observed.subscription.holds_package();
        let guard = if needs_claim {
            Some(claim::take(self.context, &mut observed.subscription, &plan.inventory).await?)
        } else {
            None
        };
        record::inventory(&mut observed.status, &plan.inventory);
        let detaches = !plan.detached.is_subset(&observed.status.detached);
        observed.status.detached.clone_from(&plan.detached);
        observed.status.set_dependencies(checked.release.dependencies.clone());
        record::relinquish(&mut observed.status, &checked.release.relinquished);
        // A renewal counts only once it is in the cluster.
        if !plan.writes().any(certificate::is_secret) {
            note_certificates(observed, &checked);
        }
        let has_hook_ended = record::hooks(&mut observed.status, plan);
        if guard.is_some() || detaches || has_hook_ended {
            status_writer::store(self.context, observed).await.map_err(Failure::Fatal)?;
        }
        Ok(checked)
    }

    async fn execute(
        &mut self,
        observed: &mut Observation,
        release: &Release,
        checked: &CheckedPlan,
    ) -> Result<Progress, Failure> {
        self.applied = None;
        let CheckedPlan { plan, release: details, .. } = checked;
        self.missing_namespaces.clone_from(&checked.missing_namespaces);
        let unlisted = plan.findings.iter().find(|it| it.is(Check::Unlisted) && !it.accepted);
        self.has_postponed_deletions = unlisted.is_some();
        let version = release.version.to_string();
        let mut executor =
            Executor::new(&self.context.engine, observed.subscription.name(), &version);
        executor.seen = details.seen.clone();
        executor.redactor = details.redactor.clone();
        let execution = executor.run(plan).await;
        backups::report(self.context, &observed.subscription, executor.take_backups()).await;
        let Executor { seen, written, .. } = executor;
        self.record_drift(observed, &details.drift, &written);
        let execution = execution.map_err(|it| engine::Error::Api(it).redacted(&details.redactor));
        let progress = Progress::from(execution?);
        // The plan has run without the objects that are refused.
        if let Some(block) = &checked.block {
            return Err(engine::Error::from(block.cause.clone()).into());
        }
        if progress == Progress::Done {
            observed.status.detached.clear();
            if let Some(unlisted) = unlisted {
                let event = Event::Warning(Reason::Kept.with_message(unlisted));
                self.context.events.record(&observed.subscription, event).await;
            }
        }
        // A plan that changes, prunes, adopts or skips anything is followed by another plan.
        if progress == Progress::Done
            && plan.is_final()
            && details.adoption.is_empty()
            && details.skipped.is_empty()
        {
            note_certificates(observed, checked);
            for id in plan.hook_cleanups() {
                observed.status.inventory.remove(id);
            }
            self.applied = Some(AppliedRelease { release: release.clone(), seen });
        }
        Ok(progress)
    }

    fn record_drift(
        &self,
        observed: &mut Observation,
        drift: &Drift,
        written: &BTreeSet<ObjectId>,
    ) {
        drift.record(&mut observed.status, written);
        self.context.subscriptions.with(observed.subscription.name(), |state| {
            for id in written {
                match drift.repairs.get(id) {
                    Some(changes) => state.repairs.record(id, changes.clone(), Timestamp::now()),
                    None => state.repairs.forget(id),
                }
            }
        });
    }

    /// Saves the resources of accepted findings, and what an adoption changes.
    async fn back_up_affected(
        &self,
        observed: &Observation,
        plan: &Plan,
        release: &Release,
    ) -> Result<(), Failure> {
        let accepted = plan.findings.iter().filter(|finding| finding.accepted);
        let affected: BTreeSet<ObjectId> =
            accepted.flat_map(|finding| &finding.resources).chain(&plan.to_save).cloned().collect();
        let (engine, name) = (&self.context.engine, observed.subscription.name());
        let (client, namespace, before) =
            (&engine.client, &engine.namespace, &release.version.to_string());
        let backups = backup::Backups { client, namespace, subscription: name, before };
        backups::report(self.context, &observed.subscription, backups.save(&affected).await?).await;
        Ok(())
    }
}

fn note_certificates(observed: &mut Observation, checked: &CheckedPlan) {
    let expiry = certificate::first_expiry(&checked.release.objects);
    observed.status.certificate_expires_at = expiry.map(Time);
}
