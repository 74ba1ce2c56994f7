//! Watches a user's resource that blocks a Subscription, so that the checks need not poll.

use std::pin::pin;

use futures::{Stream, StreamExt};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::{
    api::{DynamicObject, PartialObjectMeta},
    runtime::watcher::{self, Event},
};
use oplift_api::{ObjectId, Subscription};
use oplift_core::backoff::Backoff;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until},
};

use crate::controller::{
    context::Context,
    watch::{self, Trigger},
};

/// Triggers a reconcile with fresh checks when the resource changes. If the resource cannot be read,
/// that is left to the requeue.
pub async fn start(context: &Context, subscription: &Subscription, resource: Option<&ObjectId>) {
    let (client, Some(id)) = (context.client(), resource) else { return };
    let Ok(Some(kind)) = client.discovery().kind_of(id).await else { return };
    let Ok(seen) = client.metadata(&kind.path_to(id)).await else { return };
    let namespace = id.namespace.as_ref().map(|name| format!(",metadata.namespace={name}"));
    let fields = format!("metadata.name={}{}", id.name, namespace.unwrap_or_default());
    let events = watch::metadata_events(client, &kind, watcher::Config::default().fields(&fields));
    // No edit of a resource helps an uninstall.
    let change = changed(events, seen.unwrap_or_default(), !subscription.is_deleting());

    let name = subscription.name().to_owned();
    let (states, triggers) = (context.subscriptions.clone(), context.watches.sender());
    let mut task = JoinSet::new();
    task.spawn(async move {
        change.await;
        states.with(&name, |state| state.preflight.clear());
        let _ = triggers.unbounded_send(Trigger::One(name));
    });
    context.subscriptions.with(subscription.name(), |state| state.blocker_watch = task);
}

/// Returns when the resource is gone or, if edits count, has another spec, or other labels or
/// annotations, which admission policies judge too.
async fn changed(
    events: impl Stream<Item = Event<PartialObjectMeta<DynamicObject>>>,
    seen: ObjectMeta,
    edits_count: bool,
) {
    let began = Instant::now();
    let mut events = pin!(events);
    let mut is_listed = false;
    while let Some(event) = events.next().await {
        match event {
            Event::Init => is_listed = false,
            Event::InitApply(live) | Event::Apply(live) => {
                is_listed = true;
                let live = live.metadata;
                let is_edited = live.generation != seen.generation
                    || live.labels != seen.labels
                    || live.annotations != seen.annotations;
                if edits_count && is_edited {
                    // A resource that is edited all the time must not be checked all the time.
                    return sleep_until(began + Backoff::RECHECK.shortest()).await;
                }
            }
            Event::InitDone if is_listed => {}
            Event::InitDone | Event::Delete(_) => return,
        }
    }
}
