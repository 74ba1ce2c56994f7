//! What wakes a Subscription besides its own changes. Only metadata is watched and none is kept,
//! so the cost does not grow with the cluster.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    pin::pin,
    sync::Mutex,
    time::Duration,
};

use futures::{
    Stream, StreamExt,
    channel::mpsc::{self, UnboundedReceiver, UnboundedSender},
};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, PartialObjectMeta},
    runtime::{
        WatchStreamExt,
        watcher::{self, Event, watcher},
    },
};
use oplift_api::{kinds, labels};
use oplift_core::seen::SeenVersion;
use oplift_format::{object::Crd, sync::lock};
use tokio::task::AbortHandle;

use crate::cluster::{Cluster, Collection};

pub enum Wake {
    /// One of its objects is in this state, which may be no news.
    Show(String, SeenVersion),
    One(String),
    All,
}

pub struct Watches {
    cluster: Cluster,
    wakes: UnboundedSender<Wake>,
    kinds: Mutex<Kinds>,
    /// The Subscriptions that a change in the APIs or in another operator may help on.
    expectant: Mutex<BTreeSet<String>>,
}

#[derive(Default)]
struct Kinds {
    needed_by: BTreeMap<String, HashSet<Collection>>,
    running: HashMap<Collection, AbortHandle>,
}

impl Watches {
    pub fn new(cluster: Cluster) -> (Self, UnboundedReceiver<Wake>) {
        let (wakes, received) = mpsc::unbounded();
        let watches = Self { cluster, wakes, kinds: Mutex::default(), expectant: Mutex::default() };
        (watches, received)
    }

    pub fn wake(&self, wake: Wake) {
        // The receiver is gone only when the process is ending.
        let _ = self.wakes.unbounded_send(wake);
    }

    pub fn sender(&self) -> UnboundedSender<Wake> {
        self.wakes.clone()
    }

    pub fn wake_expectant(&self) {
        lock(&self.expectant).iter().for_each(|name| self.wake(Wake::One(name.clone())));
    }

    /// Watches exactly the kinds that some Subscription has objects of.
    pub fn set(&self, subscription: &str, collections: HashSet<Collection>, is_expectant: bool) {
        let Kinds { needed_by, running } = &mut *lock(&self.kinds);
        let mut expectant = lock(&self.expectant);
        needed_by.insert(subscription.into(), collections);
        needed_by.retain(|_, collections| !collections.is_empty());
        expectant.remove(subscription);
        expectant.extend(is_expectant.then(|| subscription.into()));

        let needed: HashSet<&Collection> = needed_by.values().flatten().collect();
        running
            .extract_if(|collection, _| !needed.contains(collection))
            .for_each(|(_, task)| task.abort());
        for collection in needed {
            running.entry(collection.clone()).or_insert_with(|| self.follow(collection));
        }
    }

    fn follow(&self, collection: &Collection) -> AbortHandle {
        let labelled = watcher::Config::default().labels(labels::SUBSCRIPTION);
        let events =
            self.events(&collection.api_version, &collection.kind, &collection.plural, labelled);
        let wakes = events.filter_map(|event| {
            let owner = |live| labels::label(live, labels::SUBSCRIPTION).map(String::from);
            let wake = match &event {
                Event::Apply(object) | Event::InitApply(object) => owner(&object.metadata)
                    .map(|name| Wake::Show(name, SeenVersion::from_metadata(&object.metadata))),
                Event::Delete(object) => owner(&object.metadata).map(Wake::One),
                // A list does not show what was deleted before the watch began, or while it was broken.
                Event::InitDone => Some(Wake::All),
                Event::Init => None,
            };
            std::future::ready(wake)
        });
        tokio::spawn(wakes.map(Ok).forward(self.wakes.clone())).abort_handle()
    }

    /// Follows CRDs, whose coming and going changes what can be installed.
    pub async fn follow_apis(&self) {
        let crd = kinds::CRD;
        let mut events =
            pin!(self.events(crd.api_version, crd.name, crd.plural, watcher::Config::default()));
        let mut sweep: Option<AbortHandle> = None;
        while let Some(event) = events.next().await {
            match event {
                Event::Apply(crd) | Event::InitApply(crd) | Event::Delete(crd)
                    if labels::label(&crd.metadata, labels::SCRATCH).is_some() =>
                {
                    sweep.take_if(|running| running.is_finished());
                    sweep.get_or_insert_with(|| {
                        tokio::spawn(sweep_until_clean(self.cluster.clone())).abort_handle()
                    });
                }
                Event::Apply(crd) | Event::Delete(crd) => {
                    let name = crd.metadata.name.unwrap_or_default();
                    self.cluster.forget_group(Crd::group_in(&name));
                    self.wake_expectant();
                }
                _ => {}
            }
        }
    }

    pub fn events(
        &self,
        api_version: &str,
        kind: &str,
        plural: &str,
        config: watcher::Config,
    ) -> impl Stream<Item = Event<PartialObjectMeta<DynamicObject>>> + use<> {
        let resource = ApiResource {
            group: kinds::group_of(api_version).into(),
            version: api_version.rsplit('/').next().unwrap_or_default().into(),
            api_version: api_version.into(),
            kind: kind.into(),
            plural: plural.into(),
        };
        let events =
            watcher(Api::all_with(self.cluster.client(), &resource), config).default_backoff();
        events.filter_map(move |event| {
            let event = event.inspect_err(|error| tracing::warn!(%error, kind = resource.kind, "a watch failed, and is retried"));
            std::future::ready(event.ok())
        })
    }
}

/// A check that was killed, here or on someone's laptop, leaves its scratch CRD behind.
async fn sweep_until_clean(cluster: Cluster) {
    while !cluster.sweep_scratch().await.is_ok_and(|left| left == 0) {
        tokio::time::sleep(Duration::from_secs(10)).await;
    }
}
