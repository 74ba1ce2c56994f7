//! The Catalog controller: poll when due, report, and wake the Subscriptions on a change.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use kube::{
    Api, ResourceExt,
    runtime::{
        Controller, WatchStreamExt,
        controller::Action,
        reflector,
        watcher::{self, Event, watcher},
    },
};
use oplift_api::{
    self as api, Catalog, CatalogStatus, Reason, Subscription, SubscriptionStatus,
    conditions::{self, DesiredCondition, Health},
    labels, text,
};
use oplift_format::sync::lock;
use tokio::time::Instant;

use super::{
    Context,
    events::{self, Tone},
    pace,
    watch::Wake,
};
use crate::{
    cluster::{Error, Route},
    pipeline::Shelf,
};

/// A Subscription that asks for fresh catalogs goes on with what there is after this long.
const REFRESH_PATIENCE: Duration = Duration::from_secs(5);

/// The last poll of each Catalog, by uid. Its lock keeps two polls of one Catalog apart.
#[derive(Default)]
pub struct Polls(Mutex<HashMap<String, Arc<tokio::sync::Mutex<Option<Poll>>>>>);

struct Poll {
    /// The generation and the refresh annotation that it was made for.
    request: (Option<i64>, Option<String>),
    /// As it left it.
    status: CatalogStatus,
    began: Instant,
    next: Instant,
}

pub async fn control(context: Arc<Context>) {
    let (store, writer) = reflector::store();
    context.metrics.catalogs.follow(store.clone());
    let on_delete = context.clone();
    let catalogs =
        watcher(Api::<Catalog>::all(context.cluster().client()), watcher::Config::default())
            .default_backoff()
            .reflect(writer)
            .inspect_ok(move |event| {
                if let Event::Delete(catalog) = event {
                    let uid = catalog.uid().unwrap_or_default();
                    on_delete.pipeline.library.forget(&uid);
                    lock(&on_delete.polls.0).remove(&uid);
                    on_delete.watches.wake(Wake::All);
                }
            });
    let reconcile = async |catalog: Arc<Catalog>, context: Arc<Context>| {
        let _timer = context.metrics.catalogs.time();
        let next = poll_if_due(&context, &catalog, None).await?;
        Ok::<_, Error>(Action::requeue(next - Instant::now()))
    };
    let retry = |catalog: Arc<Catalog>, error: &Error, context: Arc<Context>| {
        context.metrics.catalogs.fail(&catalog.name_any(), error);
        Action::requeue(Duration::from_secs(5))
    };
    let controller = Controller::for_stream(catalogs.applied_objects(), store);
    controller.run(reconcile, retry, context).for_each(async |_| {}).await;
}

/// Polls now: the named Catalog, or all. A slow one finishes in the background.
pub async fn refresh(context: &Arc<Context>, only: Option<&str>) -> Result<(), Error> {
    let asked = Instant::now();
    let catalogs = context.cluster().catalogs().await?.into_iter();
    let polls = catalogs.filter(|catalog| only.is_none_or(|name| name == catalog.name_any())).map(
        |catalog| {
            let context = context.clone();
            tokio::spawn(async move { poll_if_due(&context, &catalog, Some(asked)).await })
        },
    );
    let _ = tokio::time::timeout(REFRESH_PATIENCE, futures::future::join_all(polls)).await;
    Ok(())
}

/// Returns when the next poll is due.
async fn poll_if_due(
    context: &Context,
    seen: &Catalog,
    not_before: Option<Instant>,
) -> Result<Instant, Error> {
    let slot = lock(&context.polls.0).entry(seen.uid().unwrap_or_default()).or_default().clone();
    let mut last = slot.lock().await;
    let began = Instant::now();
    let request = |catalog: &Catalog| {
        (
            catalog.metadata.generation,
            labels::annotation(&catalog.metadata, labels::REFRESH).map(String::from),
        )
    };
    let is_current = |poll: &&Poll| {
        poll.request == request(seen) && began < poll.next && Some(poll.began) >= not_before
    };
    if let Some(poll) = last.as_ref().filter(is_current).filter(|_| seen.status.is_some()) {
        return Ok(poll.next);
    }
    let (cluster, route) = (context.cluster(), Route::one(api::CATALOG, None, &seen.name_any()));
    let is_routine = not_before.is_none()
        && last.as_ref().is_some_and(|poll| {
            poll.request == request(seen) && seen.status.as_ref() == Some(&poll.status)
        });
    let catalog = if is_routine { Some(seen.clone()) } else { cluster.get(&route).await? };
    let Some(catalog) = catalog else { return Ok(began + super::RESYNC) };
    // A failed move may be waiting for a fix that is pushed under the same version.
    let has_failed =
        |it: &Arc<Subscription>| it.status.as_ref().is_some_and(SubscriptionStatus::has_failed);
    if !is_routine || cluster.neighbours().await?.iter().any(has_failed) {
        context.pipeline.library.forget_tags(&catalog);
    }
    let shelf = context.pipeline.library.poll(&catalog).await;
    let before = catalog.status.clone().unwrap_or_default();
    let (status, health) = status_of(&catalog, &shelf, Timestamp::now());
    context.metrics.note_poll(&catalog, &status, Timestamp::now());
    if status != before || last.is_none() {
        context.watches.wake(Wake::All);
    }
    if status != before {
        cluster.set_status(route, &catalog, &status).await?;
        let tone = if shelf.last_error.is_some() { Tone::Warning } else { Tone::Normal };
        events::record(cluster, &catalog, tone, health.why()).await;
    }
    let interval = catalog.spec.poll_interval();
    let failing_since = conditions::find(&status.conditions, conditions::READY)
        .filter(|_| shelf.last_error.is_some());
    let next = Instant::now()
        + failing_since
            .map_or(interval, |ready| pace::backoff(ready.last_transition_time.0, interval));
    *last = Some(Poll { request: request(&catalog), status, began, next });
    Ok(next)
}

fn status_of(catalog: &Catalog, shelf: &Shelf, now: Timestamp) -> (CatalogStatus, Health) {
    let before = catalog.status.clone().unwrap_or_default();
    let counts = shelf
        .content
        .as_ref()
        .map(|content| (content.index.packages.len(), content.index.bundle_count()));
    let serving = match counts {
        Some((packages, bundles)) => Reason::Loaded.with_message(format!(
            "serving {} with {}",
            text::count(packages, "package"),
            text::count(bundles, "bundle")
        )),
        None => Reason::CatalogUnavailable.with_message("there is no content to serve"),
    };
    let health = match &shelf.last_error {
        None => Health::Ready(serving.clone()),
        Some(why) if counts.is_none() => Health::from_problem(why.clone()),
        Some(why) => Health::from_problem(
            why.reason.with_message(format!("{why}. The last good content stays in use")),
        ),
    };
    let mut proposals = health.proposals();
    proposals.push(DesiredCondition::new(conditions::SERVING, counts.is_some(), &serving));
    let generation = catalog.metadata.generation;
    let status = CatalogStatus {
        // With no content, the old digest is the way back to it once the registry returns.
        digest: shelf.content.as_ref().map(|content| content.digest.to_string()).or(before.digest),
        packages: counts.and_then(|(packages, _)| packages.try_into().ok()),
        bundles: counts.and_then(|(_, bundles)| bundles.try_into().ok()),
        conditions: conditions::settle(proposals, &before.conditions, generation, now),
        observed_generation: generation,
    };
    (status, health)
}
