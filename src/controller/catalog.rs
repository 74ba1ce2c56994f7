//! The Catalog controller: polls when due, reports, and triggers the Subscriptions on a change.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use kube::{
    ResourceExt,
    runtime::{Controller, WatchStreamExt, controller::Action, reflector, watcher},
};
use oplift_api::{
    CATALOG, Catalog, Reason, Subscription, SubscriptionStatus,
    conditions::{self, READY, Reportable},
    labels,
};
use oplift_core::{
    backoff::{self, Backoff},
    status::{Requeue, catalog::next_status},
};
use tokio::time::Instant;
use tracing::Instrument;

use super::{
    context::Context,
    state::{Poll, PollResult, PollState},
    watch::{self, Trigger},
};
use crate::client::{
    Error,
    oplift_kinds::{self, Decoded},
    request_count,
};

/// A Subscription that asks for fresh catalogs goes on with what there is after this long.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn run(context: Arc<Context>) {
    let (store, writer) = reflector::store();
    context.metrics.catalogs.follow(store.clone());
    let on_delete = context.clone();
    let catalogs = watch::oplift_events::<Catalog>(context.client()).reflect(writer).inspect_ok(
        move |event| {
            if let watcher::Event::Delete(catalog) = event {
                let uid = catalog.uid().unwrap_or_default();
                on_delete.engine.catalogs.forget(&uid);
                on_delete.catalogs.forget(&uid);
                on_delete.watches.trigger(Trigger::All);
            }
        },
    );
    let reconcile = |catalog: Arc<Catalog>, context: Arc<Context>| {
        let span = tracing::info_span!("reconcile", catalog = catalog.name_any());
        let reconcile = async move {
            let _timer = context.metrics.catalogs.time();
            let delay = reconcile(&context, &catalog, None).await;
            Ok(Action::requeue(delay.min(context.resync())))
        };
        reconcile.instrument(span)
    };
    Controller::for_stream(catalogs.applied_objects(), store)
        .run(reconcile, |_, never: &Infallible, _| match *never {}, context)
        .for_each(async |_| {})
        .await;
}

/// Polls the named Catalog now, or all. A slow poll finishes in the background.
pub async fn refresh(context: &Arc<Context>, only: Option<&str>) -> Result<(), Error> {
    let requested = Instant::now();
    let mut catalogs = oplift_kinds::list_lenient::<Catalog>(context.client()).await?;
    catalogs.retain(|catalog| only.is_none_or(|name| name == catalog.name_any()));
    let polls = catalogs.into_iter().map(|catalog| {
        let context = context.clone();
        tokio::spawn(async move { reconcile(&context, &catalog, Some(requested)).await })
    });
    let _ = tokio::time::timeout(REFRESH_TIMEOUT, futures::future::join_all(polls)).await;
    Ok(())
}

/// Returns the delay until the next reconcile. A poll from before `not_before` does not count.
async fn reconcile(context: &Context, seen: &Catalog, not_before: Option<Instant>) -> Duration {
    let state = context.catalogs.get(&seen.uid().unwrap_or_default());
    let state = &mut *state.lock().await;
    let (result, requests) =
        request_count::counted(Box::pin(poll_if_due(context, seen, state, not_before))).await;
    let requeue = &mut state.requeue;
    let delay = match result {
        Ok(next) => {
            *requeue = Requeue::default();
            next.map(|next| next - Instant::now())
        }
        Err(error) => {
            context.metrics.catalogs.fail(&seen.name_any(), &error);
            let now = Timestamp::now();
            *requeue = Requeue::after_error(error.class(), requeue, now);
            requeue.delay(requests, now)
        }
    };
    delay.unwrap_or(Duration::MAX)
}

/// Returns when the next poll is due. None is, for a Catalog that is gone or cannot be decoded.
async fn poll_if_due(
    context: &Context,
    seen: &Catalog,
    state: &mut PollState,
    not_before: Option<Instant>,
) -> Result<Option<Instant>, Error> {
    let began = Instant::now();
    let for_same_request = state.last.as_ref().filter(|poll| poll.request == request(seen));
    if let Some(poll) = for_same_request
        && began < poll.next
        && Some(poll.began) >= not_before
        && seen.status.is_some()
    {
        return Ok(Some(poll.next));
    }
    let is_routine = not_before.is_none()
        && for_same_request.is_some_and(|poll| seen.status.as_ref() == Some(&poll.status));
    let decoded = if is_routine {
        Some(Decoded { object: seen.clone(), error: None })
    } else {
        oplift_kinds::get(context.client(), &seen.name_any()).await?
    };
    let Some(Decoded { object: catalog, error }) = decoded else { return Ok(None) };

    let (content, last_error) = if let Some(error) = &error {
        (None, Some(error.status_message()))
    } else {
        let (catalogs, subscriptions) =
            (&context.engine.catalogs, context.engine.subscriptions.all().await?);
        if !is_routine || has_failed_transition(&subscriptions) {
            catalogs.forget_tags(&catalog);
        }
        if catalogs.recheck_installed(&catalog, &subscriptions).await {
            context.watches.trigger(Trigger::All);
        }
        let polled = catalogs.poll(&catalog).await;
        (polled.content, polled.last_error)
    };
    let now = Timestamp::now();
    let (status, event) = next_status(&catalog, content.as_deref(), last_error.as_ref(), now);
    context.metrics.note_poll(&catalog, &status, now);
    let result = PollResult {
        generation: catalog.metadata.generation,
        digest: content.map(|content| content.digest.clone()),
        error: last_error.clone(),
    };
    if state.publish(result) {
        context.catalog_changed.notify_one();
        context.watches.trigger(Trigger::All);
    }
    if catalog.status.as_ref() != Some(&status) {
        oplift_kinds::set_status(context.client(), CATALOG, &catalog.metadata, &status).await?;
        context.events.record(&catalog, event).await;
    }
    if error.is_some() {
        return Ok(None);
    }

    let interval = catalog.spec.poll_interval();
    let ready = conditions::find(&status.conditions, READY);
    let lasted =
        ready.map(|it| backoff::elapsed(it.last_transition_time.0, now)).unwrap_or_default();
    let delay = match last_error.map(|it| it.reason) {
        None => interval,
        Some(Reason::RegistryError | Reason::RegistryUnreachable) => {
            backoff::after_failed_poll(lasted, interval)
        }
        Some(_) => Backoff::WAITING.at_most(interval).delay(lasted),
    };
    let next = Instant::now() + delay;
    state.last = Some(Poll { request: request(&catalog), status, began, next });
    Ok(Some(next))
}

fn request(catalog: &Catalog) -> (Option<i64>, Option<String>) {
    let refresh = labels::annotation(&catalog.metadata, labels::REFRESH);
    (catalog.metadata.generation, refresh.map(String::from))
}

/// Whether any transition has timed out. Its fix may be pushed under the same tag.
fn has_failed_transition(all: &[Arc<Subscription>]) -> bool {
    all.iter().any(|it| it.status.as_ref().is_some_and(SubscriptionStatus::has_failed))
}
