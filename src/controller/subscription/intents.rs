//! Runs each intent of a decision, and notes in the outcome what came of it.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use oplift_api::{
    Reason, Release,
    conditions::{Reportable, StatusMessage},
};
use oplift_core::{
    backoff::ErrorClass,
    decide::{Intent, Observation},
    plan::Progress,
    status::{Event, OperatorState, Outcome, PendingRemoval, record},
};

use super::{
    failure::Failure,
    release::{ReleaseRunner, Started},
    removal::{self, UninstallProgress},
    status_writer,
};
use crate::{
    client,
    controller::context::Context,
    engine::{execute::Executor, plan, read::readiness},
};

/// The state of one reconcile.
pub struct Reconciler<'a> {
    pub context: &'a Arc<Context>,
    pub observed: Observation,
    pub outcome: Outcome,
    pub releases: ReleaseRunner<'a>,
}

/// What follows an intent.
#[derive(PartialEq, Eq)]
pub enum Continue {
    /// The next intent, or else the status.
    Intent,
    /// The status. The remaining intents do not run.
    Status,
    /// A new decision, because a transition is complete. So `Ready` is never true between two hops.
    Decision,
    /// Nothing, because the Subscription is gone.
    Nothing,
}

impl Reconciler<'_> {
    pub async fn run_intents(&mut self, intents: &[Intent]) -> Result<Continue, Failure> {
        // It never held its package, so it has no finalizer.
        if intents.is_empty() && self.observed.subscription.is_deleting() {
            return Ok(Continue::Nothing);
        }
        for intent in intents {
            if !matches!(intent, Intent::RemoveTenant(_))
                && let Some(cause) = self.outcome.half_removed_tenant()
            {
                self.outcome.operator = OperatorState::RemovingTenant(cause.clone());
                break;
            }
            match Box::pin(self.run_intent(intent)).await? {
                Continue::Intent => {}
                next => return Ok(next),
            }
        }
        Ok(Continue::Status)
    }

    async fn run_intent(&mut self, intent: &Intent) -> Result<Continue, Failure> {
        match intent {
            Intent::Suspended => {
                self.outcome.operator =
                    OperatorState::Suspended { workloads: self.readiness().await? };
            }
            Intent::RemoveTenant(tenant) => self.remove_tenant(intent, tenant).await?,
            Intent::SubscribeToProviders { packages, .. } => {
                if let Err(failure) = self.subscribe(intent, packages).await {
                    self.outcome.blocker = Some(self.report(failure)?.into());
                }
            }
            // The providers could not be subscribed to.
            Intent::Start(_) | Intent::AwaitProviders(..) if self.outcome.blocker.is_some() => {}
            Intent::AwaitProviders(_, cause) => self.outcome.blocker = Some(cause.clone().into()),
            Intent::Refuse(refusal) => self.outcome.blocker = Some(refusal.status_message().into()),
            Intent::Start(release) | Intent::Defer(release, _) => {
                let blocker = match self.releases.start(&mut self.observed, intent, release).await {
                    Ok(Ok(started)) => return self.resume(release, Some(started)).await,
                    Ok(Err(blocker)) => blocker,
                    Err(failure) => self.report(failure)?.into(),
                };
                self.outcome.blocker = Some(blocker);
            }
            Intent::Resume(release) => return self.resume(release, None).await,
            Intent::Repair(release) => self.repair(release).await?,
            Intent::Uninstall(_) | Intent::AbandonAdoption => return self.uninstall(intent).await,
            Intent::KeepRunning(release) => self.keep_running(release).await?,
        }
        Ok(Continue::Intent)
    }

    async fn remove_tenant(&mut self, intent: &Intent, tenant: &str) -> Result<(), Failure> {
        let pending = match removal::remove_tenant(
            self.context,
            &mut self.observed,
            &mut self.outcome,
            intent,
            tenant,
        )
        .await
        {
            Ok(pending) => pending,
            // The instance's own webhook may be what refuses. The other tenants are still served.
            Err(failure) => {
                let cause = self.report(failure)?;
                Some(PendingRemoval { tenant: tenant.into(), cause, needs_operator: true })
            }
        };
        self.outcome.pending_removals.extend(pending);
        Ok(())
    }

    async fn subscribe(
        &mut self,
        intent: &Intent,
        packages: &BTreeSet<String>,
    ) -> Result<(), Failure> {
        let (context, observed) = (self.context, &mut self.observed);
        // Stored first, because it keeps each new provider at the version that was chosen for it.
        observed.status.awaited.clone_from(packages);
        // A provider may be what takes these over, and could not become ready without them.
        record::relinquish(&mut observed.status, &observed.dropped_crds);
        status_writer::store(context, observed).await.map_err(Failure::Fatal)?;
        let checked = plan::for_intent(&context.engine, observed, intent, Timestamp::now()).await?;
        // Creating a Subscription waits for nothing.
        let _ = Executor::new(&context.engine, observed.subscription.name(), "")
            .run(&checked.plan)
            .await?;
        let providers = observed.choice.iter().flatten().flat_map(|choice| &choice.providers);
        for provider in providers.filter(|provider| provider.subscription.is_none()) {
            let message =
                Reason::AwaitingProviders.with_message(format!("subscribed to {provider}"));
            context.events.record(&observed.subscription, Event::Normal(message)).await;
        }
        Ok(())
    }

    async fn resume(
        &mut self,
        release: &Release,
        started: Option<Started>,
    ) -> Result<Continue, Failure> {
        self.outcome.operator =
            match self.releases.resume(&mut self.observed, release, started).await {
                Ok(Progress::Done) => return Ok(Continue::Decision),
                Ok(Progress::Waiting(what)) => OperatorState::TransitionWaiting(what),
                Ok(Progress::Failed(cause)) => OperatorState::RolloutFailed(cause),
                Err(failure) => OperatorState::TransitionFailed(self.report_for_operator(failure)?),
            };
        Ok(Continue::Status)
    }

    async fn repair(&mut self, release: &Release) -> Result<(), Failure> {
        let cause = match self.releases.repair(&mut self.observed, release).await {
            Ok(state) => {
                self.outcome.operator = state;
                return Ok(());
            }
            Err(failure) => self.report_for_operator(failure)?,
        };
        let Observation { subscription, status, .. } = &self.observed;
        let is_spec_applied = status.applied_generation == subscription.metadata.generation;
        self.outcome.operator = if cause.reason.is_about_source() && is_spec_applied {
            OperatorState::RepairUnavailable { cause, workloads: self.readiness().await? }
        } else if self.outcome.operator_error == Some(ErrorClass::Transient)
            // A passing error leaves Ready alone, but not if the operator is seen to be down.
            && let Ok(workloads @ (Progress::Waiting(_) | Progress::Failed(_))) = self.workloads().await
        {
            OperatorState::RepairUnavailable { cause, workloads }
        } else {
            OperatorState::RepairFailed(cause)
        };
        Ok(())
    }

    /// The next intent, which keeps the operator running, runs only if the uninstall needs it.
    async fn uninstall(&mut self, intent: &Intent) -> Result<Continue, Failure> {
        let progress = removal::uninstall(self.context, &mut self.observed, intent).await?;
        self.outcome.operator = match progress {
            UninstallProgress::Done => return Ok(Continue::Nothing),
            UninstallProgress::Waiting(cause) => {
                self.outcome.operator = OperatorState::UninstallWaiting(cause);
                return Ok(Continue::Status);
            }
            UninstallProgress::HookFailed(cause) => {
                self.outcome.operator = OperatorState::UninstallBlocked(cause);
                return Ok(Continue::Status);
            }
            UninstallProgress::WaitingForOperator(cause) => OperatorState::UninstallWaiting(cause),
            UninstallProgress::Blocked(block) => {
                self.outcome.note_api_error(block.api_error);
                self.outcome.operator_error = block.api_error;
                OperatorState::UninstallBlocked(block.cause)
            }
            UninstallProgress::FailedWithResources(failure) => {
                OperatorState::UninstallBlocked(self.report_for_operator(failure)?)
            }
        };
        Ok(Continue::Intent)
    }

    async fn keep_running(&mut self, release: &Release) -> Result<(), Failure> {
        let problem = match self.releases.keep_running(&mut self.observed, release).await {
            Ok(progress) => progress.waiting_for().map(String::from),
            Err(failure) => {
                let cause = self.report(failure)?;
                let workloads = self.workloads().await?;
                workloads
                    .waiting_for()
                    .map(|wait| format!("{wait}; it cannot be repaired: {cause}"))
            }
        };
        if let Some(problem) = problem
            && let OperatorState::UninstallWaiting(cause) | OperatorState::UninstallBlocked(cause) =
                &mut self.outcome.operator
        {
            cause.message = format!("{cause}. The operator is not running: {problem}");
        }
        Ok(())
    }

    /// The message for a failure, unless that has to end the reconcile.
    fn report(&mut self, failure: Failure) -> Result<StatusMessage, Failure> {
        if matches!(failure, Failure::Fatal(_)) {
            return Err(failure);
        }
        Ok(failure.report(self.context, self.observed.subscription.name(), &mut self.outcome))
    }

    /// The same, for the failure that becomes the operator's state.
    fn report_for_operator(&mut self, failure: Failure) -> Result<StatusMessage, Failure> {
        self.outcome.operator_error = failure.api_class();
        self.report(failure)
    }

    async fn readiness(&self) -> Result<Progress, client::Error> {
        readiness::inventory_progress(self.context.client(), &self.observed).await
    }

    async fn workloads(&self) -> Result<Progress, client::Error> {
        readiness::check(self.context.client(), &readiness::workloads(&self.observed.status)).await
    }

    pub fn name(&self) -> &str {
        self.observed.subscription.name()
    }
}
