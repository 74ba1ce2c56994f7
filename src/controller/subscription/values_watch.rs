//! Watches the Secrets and ConfigMaps that hold a chart's values.

use futures::{StreamExt, future};
use kube::runtime::watcher::{self, Event};
use oplift_api::{ObjectId, Subscription, kinds};
use tokio::task::JoinSet;

use crate::{
    client::ServedKind,
    controller::{
        context::Context,
        watch::{self, Trigger},
    },
};

/// Keeps the watches that run already, so that a reconcile causes no other.
pub fn set(context: &Context, subscription: &Subscription) {
    let references = subscription.spec.values_from.iter();
    let wanted: Vec<ObjectId> = references.map(|it| it.object(&context.engine.namespace)).collect();
    context.subscriptions.with(subscription.name(), |state| {
        state.values_watches.retain(|id, _| wanted.contains(id));
        for id in &wanted {
            let start = || start(context, subscription.name(), id);
            state.values_watches.entry(id.clone()).or_insert_with(start);
        }
    });
}

fn start(context: &Context, subscription: &str, id: &ObjectId) -> JoinSet<()> {
    let kind = if id.is(kinds::SECRET) { kinds::SECRET } else { kinds::CONFIG_MAP };
    let kind = ServedKind::new(kind.api_version, kind.name, kind.plural);
    let namespace = id.namespace.as_deref().unwrap_or_default();
    let fields = format!("metadata.name={},metadata.namespace={namespace}", id.name);
    let events =
        watch::metadata_events(context.client(), &kind, watcher::Config::default().fields(&fields));
    let (triggers, name) = (context.watches.sender(), subscription.to_owned());
    let mut task = JoinSet::new();
    // The end of a list counts too, since the object may have changed before it.
    let changes =
        events.filter(|it| future::ready(!matches!(it, Event::Init | Event::InitApply(_))));
    task.spawn(changes.for_each(move |_| {
        let _ = triggers.unbounded_send(Trigger::One(name.clone()));
        future::ready(())
    }));
    task
}
