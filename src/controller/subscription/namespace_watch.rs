//! Watches the namespaces that a Subscription's plan has left out, so that they are served again at once.

use std::{collections::BTreeSet, pin::pin};

use futures::{Stream, StreamExt};
use kube::{
    ResourceExt,
    api::{DynamicObject, PartialObjectMeta},
    runtime::watcher::{self, Event},
};
use oplift_api::kinds::NAMESPACE;
use oplift_core::plan::namespaces::{Absence, MissingNamespaces};
use tokio::task::JoinSet;

use crate::{
    client::ServedKind,
    controller::{
        context::Context,
        watch::{self, Trigger},
    },
};

/// Triggers a reconcile when one of them is gone or back. It replaces the earlier watch.
pub fn set(context: &Context, subscription: &str, missing: MissingNamespaces) {
    let mut task = JoinSet::new();
    if !missing.is_empty() {
        let kind = ServedKind::new(NAMESPACE.api_version, NAMESPACE.name, NAMESPACE.plural);
        let names: Vec<&str> = missing.keys().map(String::as_str).collect();
        let selector = format!("kubernetes.io/metadata.name in ({})", names.join(","));
        let config = watcher::Config::default().labels(&selector);
        let events = watch::metadata_events(context.client(), &kind, config);
        let (triggers, name) = (context.watches.sender(), subscription.to_owned());
        task.spawn(async move {
            changed(events, &missing).await;
            let _ = triggers.unbounded_send(Trigger::One(name));
        });
    }
    context.subscriptions.with(subscription, |state| state.namespace_watch = task);
}

async fn changed(
    events: impl Stream<Item = Event<PartialObjectMeta<DynamicObject>>>,
    missing: &MissingNamespaces,
) {
    let terminating = missing.iter().filter(|(_, absence)| **absence == Absence::Terminating);
    let mut events = pin!(events);
    let mut listed = BTreeSet::new();
    while let Some(event) = events.next().await {
        match event {
            Event::Init => listed.clear(),
            Event::InitApply(live) | Event::Apply(live)
                if live.metadata.deletion_timestamp.is_some() =>
            {
                listed.insert(live.name_any());
            }
            Event::InitDone if terminating.clone().all(|(name, _)| listed.contains(name)) => {}
            _ => return,
        }
    }
}
