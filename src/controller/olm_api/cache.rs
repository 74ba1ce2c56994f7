//! The watched objects. The controller's own writes go in at once, so that it never acts on a state
//! from before them.

use std::{collections::BTreeMap, sync::Arc};

use futures::{Stream, StreamExt, stream};
use kube::{
    api::DynamicObject,
    runtime::watcher::{Config, Event},
};
use oplift_api::{
    self as api, ObjectId,
    json::{self, Edit},
    kinds::{self, Kind},
};
use oplift_core::{
    olm_api::{self, WatchedObjects, access},
    seen::resource_version,
};
use oplift_format::object::Object;
use serde_json::Value;

use crate::{
    client::{
        Client, ServedKind,
        oplift_kinds::{Decoded, OpliftKind},
    },
    controller::watch,
};

/// A ClusterServiceVersion or an InstallPlan of OLM's can take a megabyte.
const LARGE_OBJECTS_PER_PAGE: u32 = 20;

type Objects = BTreeMap<ObjectId, Arc<Object>>;

pub struct WatchCache(Vec<Watched>);

struct Watched {
    kind: Kind,
    /// `None` until the first list has ended.
    objects: Option<Objects>,
    /// The list that is being read.
    listed: Objects,
}

/// An event of the watch at this position.
pub struct WatchEvent(usize, Event<DynamicObject>);

impl WatchCache {
    pub fn watch(client: &Client) -> (Self, impl Stream<Item = WatchEvent> + Unpin + use<>) {
        let whole = [
            api::CATALOG,
            api::INSTALL_PLAN,
            api::SUBSCRIPTION,
            kinds::CATALOG_SOURCE,
            kinds::CLUSTER_ROLE,
            kinds::NAMESPACE,
            kinds::OLM_INSTALL_PLAN,
            kinds::OLM_SUBSCRIPTION,
            kinds::OPERATOR_GROUP,
        ];
        let named = |name| Config::default().fields(&format!("metadata.name={name}"));
        let watches = (whole.map(|kind| (kind, Config::default())).into_iter())
            .chain([(kinds::CSV, Config::default().labels("!olm.copiedFrom"))])
            .chain(access::OLM_DEPLOYMENTS.map(|name| (kinds::DEPLOYMENT, named(name))));
        let watch = |(at, (kind, config)): (usize, (Kind, Config))| {
            let served = ServedKind::new(kind.api_version, kind.name, kind.plural);
            let is_large = [kinds::CSV, kinds::OLM_INSTALL_PLAN].contains(&kind);
            let config = if is_large { config.page_size(LARGE_OBJECTS_PER_PAGE) } else { config };
            let events = watch::events(client, &served, config).map(move |it| WatchEvent(at, it));
            (Watched { kind, objects: None, listed: Objects::new() }, events.boxed())
        };
        let (watched, events): (_, Vec<_>) = watches.enumerate().map(watch).unzip();
        (Self(watched), stream::select_all(events))
    }

    pub fn is_complete(&self) -> bool {
        self.0.iter().all(|watched| watched.objects.is_some())
    }

    /// Whether anything has changed.
    pub fn apply(&mut self, WatchEvent(at, event): WatchEvent) -> bool {
        let Watched { kind, objects, listed } = &mut self.0[at];
        let read = |live: &DynamicObject| Object::with_kind(*kind, json::to_value(live));
        match (event, objects) {
            (Event::Init, _) => listed.clear(),
            (Event::InitApply(live), _) => drop(store(listed, read(&live))),
            (Event::InitDone, objects) => {
                *objects = Some(std::mem::take(listed));
                return true;
            }
            (Event::Apply(live), Some(objects)) => return store(objects, read(&live)),
            (Event::Delete(live), Some(objects)) => {
                let gone = read(&live);
                // An object of the same name may have been created since.
                return !is_older(&gone, objects) && objects.remove(gone.id()).is_some();
            }
            (Event::Apply(_) | Event::Delete(_), None) => {}
        }
        false
    }

    /// Takes the answer to a write; none for a deletion, whose result the watch shows.
    pub fn note_written(&mut self, id: &ObjectId, stored: Option<Value>) -> bool {
        let watched = self.0.iter_mut().find(|watched| id.is(watched.kind));
        match (watched, stored) {
            (Some(Watched { kind, objects: Some(objects), .. }), Some(body)) => {
                store(objects, Object::with_kind(*kind, body))
            }
            _ => false,
        }
    }

    /// Without the Catalogs, and without what no watch shows.
    pub fn observed(&self) -> WatchedObjects {
        let all = self.0.iter().flat_map(|watched| watched.objects.iter().flatten());
        WatchedObjects {
            objects: all.map(|(id, object)| (id.clone(), object.clone())).collect(),
            subscriptions: self.decoded().into_iter().map(|it| it.object).collect(),
            install_plans: self.bodies(api::INSTALL_PLAN).flat_map(json::typed_copy).collect(),
            ..WatchedObjects::default()
        }
    }

    pub fn decoded<K: OpliftKind>(&self) -> Vec<Decoded<K>> {
        self.bodies(K::KIND).map(Decoded::new).collect()
    }

    fn bodies(&self, kind: Kind) -> impl Iterator<Item = &Value> {
        let watched = self.0.iter().filter(move |watched| watched.kind == kind);
        watched
            .flat_map(|watched| watched.objects.iter().flatten())
            .map(|(_, object)| object.body())
    }
}

/// Whether anything has changed.
fn store(objects: &mut Objects, mut object: Object) -> bool {
    if is_older(&object, objects) {
        return false;
    }
    let id = object.id().clone();
    if id.is(kinds::CLUSTER_ROLE) && !access::opens_the_api(&object) {
        return objects.remove(&id).is_some();
    }
    olm_api::keep_what_is_read(&mut object);
    if id.is(api::INSTALL_PLAN) {
        object.body_mut().unset(&["status", "steps"]);
    }
    let object = Arc::new(object);
    objects.insert(id, object.clone()) != Some(object)
}

fn is_older(object: &Object, objects: &Objects) -> bool {
    let version = |object: &Object| resource_version(&json::metadata(object.body()));
    objects.get(object.id()).is_some_and(|known| version(object) < version(known))
}
