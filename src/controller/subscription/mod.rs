//! The Subscription controller: when to reconcile. [`reconcile`] is what a reconcile does.

mod backups;
mod blocker_watch;
mod claim;
mod failure;
mod install_plans;
mod intents;
mod namespace_watch;
mod reconcile;
mod release;
mod removal;
mod status_writer;
mod values_watch;

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::{Stream, StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use kube::runtime::{
    Controller, WatchStreamExt,
    controller::{self, Action},
    reflector::{self, ObjectRef, Store},
    watcher::Event,
};
use oplift_api::{Reason, Subscription};
use oplift_core::status::{self, Requeue};
use tokio::{task::JoinSet, time::Instant};
use tracing::Instrument;

use self::reconcile::Reconciled;
use super::{
    context::Context,
    state::SubscriptionStates,
    watch::{self, Trigger},
};
use crate::client::request_count;

/// Lets a burst of events, such as those of our own writes, cost one reconcile.
const DEBOUNCE: Duration = Duration::from_millis(10);

pub async fn run(context: Arc<Context>, triggers: impl Stream<Item = Trigger> + Send + 'static) {
    let (store, writer) = reflector::store();
    context.metrics.subscriptions.follow(store.clone());
    context.engine.subscriptions.follow(store.clone());

    let on_delete = context.clone();
    let subscriptions = watch::oplift_events::<Subscription>(context.client())
        .reflect(writer)
        .inspect_ok(move |event| {
            if let Event::Delete(subscription) = event {
                on_delete.watches.forget(subscription.name());
                on_delete.subscriptions.forget(subscription.name());
                on_delete.engine.charts.forget(subscription.name());
                // Another may have been waiting for its package or its objects.
                on_delete.watches.trigger(Trigger::All);
            }
        });
    let (known, states) = (store.clone(), context.subscriptions.clone());
    let triggered =
        triggers.flat_map(move |trigger| stream::iter(deliver(&trigger, &known, &states)));

    let reconcile = |seen: Arc<Subscription>, context: Arc<Context>| {
        let span = tracing::info_span!("reconcile", subscription = seen.name());
        async move { Ok(reconcile_if_needed(&context, &seen).await) }.instrument(span)
    };
    Controller::for_stream(subscriptions.applied_objects(), store)
        .with_config(controller::Config::default().debounce(DEBOUNCE))
        .reconcile_on(triggered)
        .run(reconcile, |_, never: &Infallible, _| match *never {}, context)
        .for_each(async |_| {})
        .await;
}

/// Passes a trigger to the event filter of each Subscription that it is for, and returns those.
fn deliver(
    trigger: &Trigger,
    store: &Store<Subscription>,
    states: &SubscriptionStates,
) -> Vec<ObjectRef<Subscription>> {
    let triggered = match trigger {
        Trigger::Object(name, _) | Trigger::One(name) => {
            Vec::from_iter(store.get(&ObjectRef::new(name)))
        }
        Trigger::All => {
            let mut all = store.state();
            // These keep to their backoff, however busy the cluster is.
            all.retain(|it| !states.with(it.name(), |state| state.requeue.is_refused()));
            all
        }
    };
    for subscription in &triggered {
        states.with(subscription.name(), |state| match trigger {
            Trigger::Object(_, version) => state.event_filter.observe(version.clone()),
            Trigger::One(_) | Trigger::All => state.event_filter.force(),
        });
    }
    triggered.iter().map(|subscription| ObjectRef::from_obj(&**subscription)).collect()
}

async fn reconcile_if_needed(context: &Arc<Context>, seen: &Subscription) -> Action {
    let (name, states) = (seen.name(), &context.subscriptions);
    if let Some(delay) = states.with(name, |it| it.event_filter.skip_for(seen, Instant::now())) {
        return Action::requeue(delay);
    }
    let previous = states.with(name, |state| state.requeue.clone());
    let timer = context.metrics.subscriptions.time();
    let (result, requests) =
        request_count::counted(Box::pin(reconcile::run(context, name, &previous))).await;
    drop(timer);

    let Reconciled { requeue, is_settled, known_versions } = match result {
        Ok(Some(reconciled)) => reconciled,
        Ok(None) => {
            states.forget(name);
            return Action::await_change();
        }
        Err(error) => {
            context.metrics.subscriptions.fail(name, &error);
            let requeue = Requeue::after_error(error.class(), &previous, Timestamp::now());
            if requeue.is_refused() {
                // The status may be what is refused, and then only an event can say so.
                let event = status::Event::Warning(Reason::ApiError.with_message(&error));
                context.events.record(seen, event).await;
            }
            Reconciled { requeue, ..Reconciled::default() }
        }
    };
    context.watches.set_waiting(name, !is_settled && !requeue.is_refused());

    let resync = context.resync();
    let delay = requeue.delay(requests, Timestamp::now()).map_or(resync, |delay| delay.min(resync));
    states.with(name, |state| {
        state.requeue = requeue;
        if is_settled {
            state.blocker_watch = JoinSet::new();
        }
        if let Some(known) = known_versions {
            state.event_filter.ignore_until(known, Instant::now() + delay);
        }
    });
    Action::requeue(delay)
}

#[cfg(test)]
mod tests {
    use oplift_api::SubscriptionSpec;
    use oplift_core::backoff::ErrorClass;

    use super::*;

    #[test]
    fn a_refused_subscription_is_triggered_only_by_name() {
        let ((store, mut writer), states) = (reflector::store(), SubscriptionStates::default());
        for (name, class) in [("refused", ErrorClass::Terminal), ("failing", ErrorClass::Transient)]
        {
            let subscription = Subscription::new(name, SubscriptionSpec::default());
            writer.apply_watcher_event(&Event::Apply(subscription));
            let requeue = Requeue::after_error(class, &Requeue::default(), Timestamp::UNIX_EPOCH);
            states.with(name, |state| state.requeue = requeue);
        }
        let triggered = |trigger| deliver(&trigger, &store, &states);
        assert_eq!(triggered(Trigger::All), [ObjectRef::new("failing")]);
        assert_eq!(triggered(Trigger::One("refused".into())), [ObjectRef::new("refused")]);
    }
}
