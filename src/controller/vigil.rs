//! Watching a user's resource that stands in a Subscription's way.
//!
//! Nothing can go on until that one is changed or deleted, so a single watch replaces polling.

use std::{collections::HashMap, pin::pin, sync::Mutex};

use futures::{Stream, StreamExt};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::{
    ResourceExt,
    api::{DynamicObject, PartialObjectMeta},
    runtime::watcher::{self, Event},
};
use oplift_api::ObjectId;
use oplift_core::plan::Plan;
use oplift_format::sync::lock;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until},
};

use super::{pace::SOONEST_RECHECK, subscription::Pass, watch::Wake};

/// By Subscription. Dropping a set ends its task.
#[derive(Default)]
pub struct Vigils(Mutex<HashMap<String, JoinSet<()>>>);

impl Vigils {
    pub fn end(&self, subscription: &str) {
        lock(&self.0).remove(subscription);
    }
}

impl Pass<'_> {
    pub async fn keep_vigil_over_blocks(&self, plan: &Plan) {
        self.keep_vigil(plan.blocks().flat_map(|finding| &finding.resources).next()).await;
    }

    /// Brings a pass, with fresh checks, when the resource changes. If it cannot be read, the timer does.
    pub async fn keep_vigil(&self, resource: Option<&ObjectId>) {
        let Some(id) = resource else { return };
        let Ok(Some(kind)) = self.cluster().collection(&id.api_version, &id.kind).await else {
            return;
        };
        let Ok(seen) = self.cluster().metadata(&kind.route_to(id)).await else { return };
        let namespace = id.namespace.as_ref().map(|name| format!(",metadata.namespace={name}"));
        let only = watcher::Config::default().fields(&format!(
            "metadata.name={}{}",
            id.name,
            namespace.unwrap_or_default()
        ));
        let context = self.context;
        let events = context.watches.events(&kind.api_version, &kind.kind, &kind.plural, only);
        let (name, uid) =
            (self.subscription.name_any(), self.subscription.uid().unwrap_or_default());
        // No edit helps an uninstall.
        let change = changed(events, seen.unwrap_or_default(), !self.subscription.is_deleting());
        let (verdicts, wakes) = (context.verdicts.clone(), context.watches.sender());
        let mut task = JoinSet::new();
        task.spawn(async move {
            change.await;
            verdicts.forget(&uid);
            let _ = wakes.unbounded_send(Wake::One(name));
        });
        lock(&context.vigils.0).insert(self.subscription.name_any(), task);
    }
}

/// Returns when the resource is gone or, if edits count, has another spec.
async fn changed(
    events: impl Stream<Item = Event<PartialObjectMeta<DynamicObject>>>,
    seen: ObjectMeta,
    edits_count: bool,
) {
    let (mut events, began, mut is_listed) = (pin!(events), Instant::now(), false);
    while let Some(event) = events.next().await {
        match event {
            Event::Init => is_listed = false,
            Event::InitApply(live) | Event::Apply(live) => {
                is_listed = true;
                if edits_count && live.metadata.generation != seen.generation {
                    // A resource that is edited all the time must not be checked all the time.
                    return sleep_until(began + SOONEST_RECHECK).await;
                }
            }
            Event::InitDone if is_listed => {}
            Event::InitDone | Event::Delete(_) => return,
        }
    }
}
