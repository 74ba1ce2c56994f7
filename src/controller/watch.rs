//! The watches that trigger reconciles. Of other kinds than oplift's, only metadata is watched and
//! none is kept, so the cost does not grow with the cluster.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    fmt::Debug,
    pin::pin,
    sync::Mutex,
    time::Duration,
};

use futures::{
    Stream, StreamExt, TryStreamExt,
    channel::mpsc::{self, UnboundedReceiver, UnboundedSender},
};
use kube::{
    Api, Resource,
    api::{ApiResource, DynamicObject, PartialObjectMeta},
    runtime::{
        WatchStreamExt,
        watcher::{self, Event, watcher},
    },
};
use oplift_api::{
    json,
    kinds::{self, Kind},
    labels,
};
use oplift_core::seen::SeenVersion;
use oplift_format::{object::Crd, sync::lock};
use serde::de::DeserializeOwned;
use tokio::task::AbortHandle;

use crate::{
    client::{
        Client, Deep, ServedKind,
        oplift_kinds::{Decoded, OpliftKind},
    },
    engine::check::scratch,
};

const SCRATCH_CLEANUP_INTERVAL: Duration = Duration::from_secs(10);
/// The API server puts this on the APIServices of built-in and custom kinds.
const LOCAL_API_LABEL: &str = "kube-aggregator.kubernetes.io/automanaged";

/// A request to reconcile Subscriptions.
pub enum Trigger {
    /// One of this Subscription's objects has this version, which the event filter may know already.
    Object(String, SeenVersion),
    One(String),
    All,
}

pub struct Watches {
    client: Client,
    triggers: UnboundedSender<Trigger>,
    kinds: Mutex<WatchedKinds>,
    /// The Subscriptions that a change in the cluster's APIs or in another operator may unblock.
    waiting: Mutex<BTreeSet<String>>,
    /// The API groups that each Subscription's chart asks about.
    groups: Mutex<BTreeMap<String, BTreeSet<String>>>,
}

#[derive(Default)]
struct WatchedKinds {
    by_subscription: BTreeMap<String, HashSet<ServedKind>>,
    tasks: HashMap<ServedKind, AbortHandle>,
}

impl Watches {
    pub fn new(client: Client) -> (Self, UnboundedReceiver<Trigger>) {
        let (triggers, received) = mpsc::unbounded();
        let (kinds, waiting, groups) = Default::default();
        (Self { client, triggers, kinds, waiting, groups }, received)
    }

    pub fn trigger(&self, trigger: Trigger) {
        // The receiver is gone only when the process is ending.
        let _ = self.triggers.unbounded_send(trigger);
    }

    pub fn sender(&self) -> UnboundedSender<Trigger> {
        self.triggers.clone()
    }

    pub fn trigger_waiting(&self) {
        for name in lock(&self.waiting).iter() {
            self.trigger(Trigger::One(name.clone()));
        }
    }

    pub fn set_waiting(&self, subscription: &str, is_waiting: bool) {
        let mut waiting = lock(&self.waiting);
        if is_waiting {
            waiting.insert(subscription.into());
        } else {
            waiting.remove(subscription);
        }
    }

    pub fn set_groups(&self, subscription: &str, groups: BTreeSet<String>) {
        lock(&self.groups).insert(subscription.into(), groups);
    }

    /// Watches exactly the kinds that some Subscription has objects of.
    pub fn set_kinds(&self, subscription: &str, kinds: HashSet<ServedKind>) {
        let WatchedKinds { by_subscription, tasks } = &mut *lock(&self.kinds);
        by_subscription.insert(subscription.into(), kinds);
        by_subscription.retain(|_, kinds| !kinds.is_empty());
        let needed: HashSet<&ServedKind> = by_subscription.values().flatten().collect();
        for (_, task) in tasks.extract_if(|kind, _| !needed.contains(kind)) {
            task.abort();
        }
        for kind in needed {
            tasks.entry(kind.clone()).or_insert_with(|| self.watch_labelled(kind));
        }
    }

    pub fn forget(&self, subscription: &str) {
        self.set_kinds(subscription, HashSet::new());
        self.set_waiting(subscription, false);
        lock(&self.groups).remove(subscription);
    }

    fn watch_labelled(&self, kind: &ServedKind) -> AbortHandle {
        let labelled = watcher::Config::default().labels(labels::SUBSCRIPTION);
        let triggers = metadata_events(&self.client, kind, labelled).filter_map(|event| {
            let owner = |live| labels::label(live, labels::SUBSCRIPTION).map(String::from);
            let trigger = match &event {
                Event::Apply(object) | Event::InitApply(object) => {
                    owner(&object.metadata).map(|name| {
                        Trigger::Object(name, SeenVersion::from_metadata(&object.metadata))
                    })
                }
                Event::Delete(object) => owner(&object.metadata).map(Trigger::One),
                // A list does not show what was deleted before the watch began, or while it was broken.
                Event::InitDone => Some(Trigger::All),
                Event::Init => None,
            };
            std::future::ready(trigger)
        });
        tokio::spawn(triggers.map(Ok).forward(self.triggers.clone())).abort_handle()
    }

    /// A new or deleted CRD changes what can be installed.
    pub async fn watch_crds(&self) {
        let crds = ServedKind::new(kinds::CRD.api_version, kinds::CRD.name, kinds::CRD.plural);
        let mut events = pin!(metadata_events(&self.client, &crds, watcher::Config::default()));
        let mut cleanup: Option<AbortHandle> = None;
        while let Some(event) = events.next().await {
            match event {
                Event::Apply(crd) | Event::InitApply(crd) | Event::Delete(crd)
                    if labels::label(&crd.metadata, labels::SCRATCH).is_some() =>
                {
                    let running = cleanup.filter(|task| !task.is_finished());
                    let start =
                        || tokio::spawn(delete_scratch_crds(self.client.clone())).abort_handle();
                    cleanup = Some(running.unwrap_or_else(start));
                }
                Event::Apply(crd) | Event::Delete(crd) => {
                    let name = crd.metadata.name.unwrap_or_default();
                    self.note_changed_group(Crd::group_in(&name));
                }
                _ => {}
            }
        }
    }

    /// An aggregated API that comes back, or goes, may be what a plan waits for.
    pub async fn watch_aggregated_apis(&self) {
        let Kind { api_version, name, plural } = kinds::API_SERVICE;
        let aggregated = watcher::Config::default().labels(&format!("!{LOCAL_API_LABEL}"));
        let kind = ServedKind::new(api_version, name, plural);
        let mut events = pin!(metadata_events(&self.client, &kind, aggregated));
        while let Some(event) = events.next().await {
            if let Event::Apply(api) | Event::Delete(api) = event
                && let Some((_, group)) = api.metadata.name.unwrap_or_default().split_once('.')
            {
                self.note_changed_group(group);
            }
        }
    }

    fn note_changed_group(&self, group: &str) {
        self.client.discovery().forget_group(group);
        self.trigger_waiting();
        for (name, _) in lock(&self.groups).iter().filter(|it| it.1.contains(group)) {
            self.trigger(Trigger::One(name.clone()));
        }
    }
}

pub fn metadata_events(
    client: &Client,
    kind: &ServedKind,
    config: watcher::Config,
) -> impl Stream<Item = Event<PartialObjectMeta<DynamicObject>>> + use<> {
    events(client, kind, config)
}

/// A failure is logged, and the watch goes on after a backoff.
pub fn events<K>(
    client: &Client,
    kind: &ServedKind,
    config: watcher::Config,
) -> impl Stream<Item = Event<K>> + use<K>
where
    K: Resource<DynamicType = ApiResource> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let api = Api::all_with(client.for_watches(), &kind.resource);
    let kind = kind.resource.kind.clone();
    watcher(api, config).default_backoff().filter_map(move |event| {
        let log = |error: &_| tracing::warn!(%error, kind, "a watch failed, and is retried");
        std::future::ready(event.inspect_err(log).ok().map(Deep::unwrap_event))
    })
}

/// Watches one of oplift's kinds. An object that cannot be decoded does not break the watch.
pub fn oplift_events<K: OpliftKind>(
    client: &Client,
) -> impl Stream<Item = watcher::Result<Event<K>>> + use<K> {
    let api = Api::all_with(client.for_watches(), &ApiResource::erase::<K>(&()));
    let decode = |mut object: DynamicObject| {
        object.metadata.managed_fields = None;
        Decoded::<K>::new(&json::to_value(&object)).object
    };
    let events = watcher(api, watcher::Config::default()).default_backoff();
    events.map_ok(Deep::unwrap_event).map_ok(move |event| match event {
        Event::Apply(object) => Event::Apply(decode(object)),
        Event::Delete(object) => Event::Delete(decode(object)),
        Event::InitApply(object) => Event::InitApply(decode(object)),
        Event::Init => Event::Init,
        Event::InitDone => Event::InitDone,
    })
}

/// A check that was killed, here or on a user's machine, leaves its scratch CRD behind.
async fn delete_scratch_crds(client: Client) {
    while !scratch::delete_abandoned(&client).await.is_ok_and(|left| left == 0) {
        tokio::time::sleep(SCRATCH_CLEANUP_INTERVAL).await;
    }
}
