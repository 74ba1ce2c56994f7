//! Stores a Subscription's status, and triggers the other Subscriptions that the change concerns.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{
    SUBSCRIPTION, Subscription, SubscriptionSpec, SubscriptionStatus,
    conditions::{self, Health, READY, Reportable, STALLED},
};
use oplift_core::{decide::Observation, dependency::needs};
use serde_json::{Value, json};

use crate::{
    client::{
        Error,
        oplift_kinds::{self, Decoded, UndecodableError},
    },
    controller::{context::Context, watch::Trigger},
};

/// Makes `observed.status` the stored status, unless it is that already.
pub async fn store(context: &Context, observed: &mut Observation) -> Result<(), Error> {
    let Observation { subscription, status, .. } = &*observed;
    if subscription.status.clone().unwrap_or_default() == *status {
        return Ok(());
    }
    let body =
        oplift_kinds::set_status(context.client(), SUBSCRIPTION, &subscription.metadata, status);
    note_stored(context, &body.await?, observed);
    Ok(())
}

/// For the start of a transition. It fails with a conflict if the spec that asked for it was edited
/// during the checks.
pub async fn store_unless_edited(
    context: &Context,
    observed: &mut Observation,
) -> Result<(), Error> {
    let (client, read) = (context.client(), &observed.subscription.metadata);
    let body = oplift_kinds::set_status_unless_edited(client, SUBSCRIPTION, read, &observed.status);
    note_stored(context, &body.await?, observed);
    Ok(())
}

fn note_stored(context: &Context, body: &Value, observed: &mut Observation) {
    let Observation { subscription, status, .. } = observed;
    let stored = Decoded::<Subscription>::new(body).object;
    // After an edit that this reconcile has not read, its resource version must stay the older one.
    if without_versions(&stored.metadata) == without_versions(&subscription.metadata) {
        subscription.metadata = stored.metadata.clone();
    }
    let before = subscription.status.replace(status.clone()).unwrap_or_default();
    context.engine.subscriptions.note_written(stored);
    context.metrics.note_subscription(subscription);
    trigger_others(context, &subscription.spec, &before, status);
}

/// Sets only the conditions, since the rest of the status may be what cannot be decoded.
pub async fn store_undecodable(
    context: &Context,
    mut subscription: Subscription,
    error: &UndecodableError,
) -> Result<(), Error> {
    let generation = subscription.metadata.generation;
    let desired = Health::Stalled(error.status_message()).conditions();
    let status = subscription.status.get_or_insert_default();
    let merged = conditions::merge(desired, &status.conditions, generation, Timestamp::now());
    if merged != status.conditions {
        let fields = json!({"conditions": merged, "observedGeneration": generation});
        status.conditions = merged;
        oplift_kinds::merge_status(context.client(), SUBSCRIPTION, subscription.name(), fields)
            .await?;
        tracing::warn!(%error, "cannot reconcile");
    }
    context.metrics.note_subscription(&subscription);
    Ok(())
}

/// A provider must learn of a change in what is needed, and a dependent of its provider's readiness.
fn trigger_others(
    context: &Context,
    spec: &SubscriptionSpec,
    before: &SubscriptionStatus,
    after: &SubscriptionStatus,
) {
    let readiness = |status: &SubscriptionStatus| {
        let health = [READY, STALLED].map(|kind| conditions::is_true(&status.conditions, kind));
        (health, status.current().cloned())
    };
    let may_declare_anew = spec.dependencies.is_some()
        && (before.observed_generation != after.observed_generation
            || before.contract != after.contract);
    if may_declare_anew
        || before.contract.needs != after.contract.needs
        || needs::used_apis(before) != needs::used_apis(after)
        || before.awaited != after.awaited
        || before.relinquished != after.relinquished
    {
        context.watches.trigger(Trigger::All);
    } else if readiness(before) != readiness(after) {
        context.watches.trigger_waiting();
    }
}

fn without_versions(metadata: &ObjectMeta) -> ObjectMeta {
    ObjectMeta { resource_version: None, managed_fields: None, ..metadata.clone() }
}
