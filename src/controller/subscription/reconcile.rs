//! One reconcile: observe, decide, run each intent, and store the next status.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use jiff::Timestamp;
use oplift_api::{
    ObjectId, Phase, Reason, Release, SUBSCRIPTION, Subscription, conditions::StatusMessage,
};
use oplift_core::{
    backoff::ErrorClass,
    decide::{Intent, Observation, decide},
    plan::Progress,
    seen::SeenVersions,
    status::{Event, OperatorState, Outcome, PendingRemoval, Requeue, next_status},
};

use super::{
    claim,
    failure::Failure,
    install_plans,
    release::{ReleaseRunner, Started},
    removal::{self, UninstallProgress},
    status_writer,
};
use crate::{
    client::{
        self,
        oplift_kinds::{self, Decoded},
    },
    controller::{catalog, context::Context},
    engine::{
        execute::Executor,
        observe::observe,
        plan,
        read::{objects, readiness},
    },
};

/// What a reconcile tells the scheduler.
#[derive(Default)]
pub struct Reconciled {
    pub requeue: Requeue,
    pub is_settled: bool,
    /// The object versions whose events need no reconcile before the requeue.
    pub known_versions: Option<SeenVersions>,
    /// How long to hold off the next reconcile, whatever triggers it.
    pub pause: Duration,
}

struct Reconciler<'a> {
    context: &'a Arc<Context>,
    observed: Observation,
    outcome: Outcome,
    releases: ReleaseRunner<'a>,
}

/// What follows an intent.
#[derive(PartialEq, Eq)]
enum Continue {
    /// The next intent, or else the status.
    Intent,
    /// The status. The remaining intents do not run.
    Status,
    /// A new decision, because a transition is complete. So `Ready` is never true between two hops.
    Decision,
    /// Nothing, because the Subscription is gone.
    Nothing,
}

/// `None` if the Subscription is gone. `previous` is what the reconcile before this one left.
pub async fn run(
    context: &Arc<Context>,
    name: &str,
    previous: &Requeue,
) -> Result<Option<Reconciled>, client::Error> {
    let subscription: Subscription = match oplift_kinds::get(context.client(), name).await? {
        Some(Decoded { object, error: None }) => object,
        Some(Decoded { object, error: Some(error) }) => {
            status_writer::store_undecodable(context, object, &error).await?;
            return Ok(Some(Reconciled { is_settled: true, ..Reconciled::default() }));
        }
        None => return Ok(None),
    };
    context.metrics.note_subscription(&subscription);
    let status = subscription.status.clone().unwrap_or_default();
    let mut reconciler = Reconciler {
        context,
        observed: Observation::new(subscription, status),
        outcome: Outcome::default(),
        releases: ReleaseRunner::new(context),
    };
    match reconciler.converge().await {
        Ok(Continue::Nothing) => return Ok(None),
        Ok(_) => {}
        Err(failure) => reconciler.abort(failure),
    }
    reconciler.finish(previous).await.map(Some)
}

impl Reconciler<'_> {
    async fn converge(&mut self) -> Result<Continue, Failure> {
        let subscription = &self.observed.subscription;
        if !subscription.is_deleting() && !subscription.has_refreshed() {
            let refreshed = catalog::refresh(self.context, subscription.catalog()).await;
            self.outcome.is_refresh_pending = refreshed.is_err();
            refreshed?;
        }
        loop {
            self.observe().await?;
            let intents = decide(&self.observed, Timestamp::now());
            let decision: Vec<String> = intents.iter().map(ToString::to_string).collect();
            tracing::info!(decision = decision.join(", "), "decided");
            match self.run_intents(&intents).await? {
                Continue::Decision => {}
                Continue::Nothing => return Ok(Continue::Nothing),
                Continue::Intent | Continue::Status => break,
            }
        }
        if self.outcome.operator.follows_channel() {
            self.outcome.tenants =
                readiness::by_tenant(self.context.client(), &self.observed).await?;
            // Others may have changed during the intents, and only a later change triggers a reconcile.
            let others = self.context.engine.subscriptions.other_than(self.name());
            self.outcome.others = others.await?;
        }
        Ok(Continue::Status)
    }

    /// What the observation adds to the status is stored at once, so that a crash cannot lose it.
    async fn observe(&mut self) -> Result<(), Failure> {
        let Observation { subscription, status: stored, .. } = &self.observed;
        let observed = observe(&self.context.engine, subscription, stored, Timestamp::now());
        let mut observed = Box::pin(observed).await?;
        let Observation { subscription, status, .. } = &mut observed;
        let is_recovered = stored.inventory.is_empty() && !status.inventory.is_empty();
        let guard = if is_recovered && !subscription.is_deleting() {
            Some(claim::take(self.context, subscription, &status.inventory).await?)
        } else {
            None
        };
        self.outcome = Outcome::new(&observed);
        self.observed = observed;
        status_writer::store(self.context, &mut self.observed).await.map_err(Failure::Fatal)?;
        drop(guard);
        Ok(())
    }

    async fn run_intents(&mut self, intents: &[Intent]) -> Result<Continue, Failure> {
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
                    OperatorState::Suspended { workloads: self.workloads().await? };
            }
            Intent::RemoveTenant(tenant) => self.remove_tenant(intent, tenant).await?,
            Intent::SubscribeToProviders { packages, .. } => {
                if let Err(failure) = self.subscribe(intent, packages).await {
                    self.outcome.blocker = Some(self.report(failure)?.into());
                }
            }
            // The providers could not be subscribed to.
            Intent::Start(_) | Intent::AwaitProviders(..) if self.outcome.blocker.is_some() => {}
            Intent::AwaitProviders(_, cause) | Intent::Refuse(cause) => {
                self.outcome.blocker = Some(cause.clone().into());
            }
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
        status_writer::store(context, observed).await.map_err(Failure::Fatal)?;
        let checked = plan::for_intent(&context.engine, observed, intent, Timestamp::now()).await?;
        // Creating a Subscription waits for nothing.
        let _ =
            Executor::new(&context.engine, observed.subscription.name()).run(&checked.plan).await?;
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
            OperatorState::RepairUnavailable { cause, workloads: self.workloads().await? }
        } else if self.outcome.operator_error == Some(ErrorClass::Transient)
            // A passing error leaves Ready alone, but not if the operator is seen to be down.
            && let Ok(workloads @ Progress::Waiting(_)) = self.workloads().await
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

    /// Ends the reconcile early. What was not stored by then is dropped.
    fn abort(&mut self, failure: Failure) {
        let subscription = &self.observed.subscription;
        self.outcome.operator_error = failure.api_class();
        let cause = failure.report(self.context, subscription.name(), &mut self.outcome);
        self.observed.status = subscription.status.clone().unwrap_or_default();
        self.outcome.operator = OperatorState::Unknown(cause);
    }

    async fn finish(mut self, previous: &Requeue) -> Result<Reconciled, client::Error> {
        let (context, name) = (self.context, self.name().to_owned());
        let Observation { subscription, status, .. } = &self.observed;
        let next = next_status(subscription, status, &self.outcome, previous, Timestamp::now());
        if next.status.has_failed() && !status.has_failed() {
            install_plans::set_current_phase(context.client(), &name, Phase::Failed).await?;
        }
        self.observed.status = next.status;
        status_writer::store(context, &mut self.observed).await?;

        let Observation { subscription, status, .. } = &self.observed;
        for event in next.events {
            context.events.record(subscription, event).await;
        }
        context
            .watches
            .set_kinds(&name, objects::kinds_of(context.client(), &status.inventory).await?);
        let mut known_versions = match self.releases.applied {
            Some(applied) if next.is_settled => Some(applied.seen),
            // A message that differs each time must not turn our own status writes into a hot loop.
            _ if next.requeue.failing_since.is_some() => Some(SeenVersions::default()),
            _ => None,
        };
        if let Some(known) = &mut known_versions {
            known.note(&ObjectId::new(SUBSCRIPTION, None, &name), &subscription.metadata);
        }
        Ok(Reconciled {
            requeue: next.requeue,
            is_settled: next.is_settled,
            known_versions,
            pause: self.releases.pause,
        })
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

    async fn workloads(&self) -> Result<Progress, client::Error> {
        readiness::check(self.context.client(), &readiness::workloads(&self.observed.status)).await
    }

    fn name(&self) -> &str {
        self.observed.subscription.name()
    }
}
