//! One reconcile: observe, decide, run the intents, and store the next status.

use std::sync::Arc;

use jiff::Timestamp;
use oplift_api::{ObjectId, Phase, SUBSCRIPTION, Subscription};
use oplift_core::{
    decide::{Observation, decide},
    seen::SeenVersions,
    status::{OperatorState, Outcome, Requeue, next_status},
};

use super::{
    claim,
    failure::Failure,
    install_plans,
    intents::{Continue, Reconciler},
    namespace_watch,
    release::ReleaseRunner,
    status_writer, values_watch,
};
use crate::{
    client::{
        self,
        oplift_kinds::{self, Decoded},
    },
    controller::{catalog, context::Context},
    engine::{
        observe::observe,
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
    values_watch::set(context, &subscription);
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
        claim::remove_copied_finalizer(self.context, &mut self.observed.subscription).await?;
        let subscription = &self.observed.subscription;
        if !subscription.has_refreshed() && subscription.spec.uploaded_chart.is_none() {
            let refreshed = catalog::refresh(self.context, subscription.catalog()).await;
            self.outcome.is_refresh_pending = refreshed.is_err();
            refreshed?;
        }
        let (states, started) = (&self.context.subscriptions, Timestamp::now());
        loop {
            self.observe().await?;
            self.observed.postponed_repairs =
                states.with(self.name(), |state| state.repairs.postponed(started));
            let intents = decide(&self.observed, Timestamp::now());
            let decision: Vec<String> = intents.iter().map(ToString::to_string).collect();
            tracing::info!(decision = decision.join(", "), "decided");
            match self.run_intents(&intents).await? {
                Continue::Decision => {}
                Continue::Nothing => return Ok(Continue::Nothing),
                Continue::Intent | Continue::Status => break,
            }
        }
        (self.outcome.repeated_repairs, self.outcome.repair_deadline) = states
            .with(self.name(), |state| {
                (state.repairs.repeated(started), state.repairs.deadline(started))
            });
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
        self.outcome.missing_namespaces.clone_from(&self.releases.missing_namespaces);
        self.outcome.has_postponed_deletions = self.releases.has_postponed_deletions;
        namespace_watch::set(context, &name, self.outcome.missing_namespaces.clone());
        context.watches.set_groups(&name, self.observed.queried_groups.clone());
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
        Ok(Reconciled { requeue: next.requeue, is_settled: next.is_settled, known_versions })
    }
}
