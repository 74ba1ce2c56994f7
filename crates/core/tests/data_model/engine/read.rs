//! Reads the model as the engine reads a cluster.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{ObjectId, json};
use oplift_core::deletion::{Analysis, DeletionRequest, DependentSearch, ListableKind};
use oplift_format::object::Live;
use testbed::model::{Cluster, Key, Kind, Names, Object};

use super::Handicap;

type Item = Rc<(ObjectId, ObjectMeta)>;

pub struct Api {
    pub names: Names,
    handicap: Option<Handicap>,
    kinds: Vec<Kind>,
    listable: Vec<ListableKind>,
    /// By key and resourceVersion. Building metadata would otherwise take most of the test's time.
    items: RefCell<BTreeMap<(Key, u32), Item>>,
}

impl Api {
    pub fn new(names: Names, has_projects: bool, handicap: Option<Handicap>) -> Self {
        let kinds: Vec<Kind> =
            Kind::ALL.into_iter().filter(|it| has_projects || *it != Kind::Project).collect();
        let listable = |kind: &Kind| ListableKind {
            name: names.resource(*kind),
            is_namespaced: kind.is_namespaced(),
        };
        let listable = kinds.iter().map(listable).collect();
        Self { names, handicap, kinds, listable, items: RefCell::default() }
    }

    pub fn lacks(&self, handicap: Handicap) -> bool {
        self.handicap == Some(handicap)
    }

    pub fn key(&self, id: &ObjectId) -> Key {
        self.names.key(&id.kind, id.namespace.as_deref(), &id.name).unwrap()
    }

    pub fn get<'a>(&self, cluster: &Cluster, ids: impl Iterator<Item = &'a ObjectId>) -> Live {
        let item = |key| Some(Rc::unwrap_or_clone(self.item(cluster, key, cluster.get(key)?)));
        ids.filter_map(|id| item(self.key(id))).collect()
    }

    pub fn list(&self, cluster: &Cluster, kind: Kind) -> Vec<Item> {
        let stored = if kind == Kind::Project { Kind::Namespace } else { kind };
        let objects = cluster.of_kind(stored);
        objects.map(|it| self.item(cluster, Key { kind, ..it.key }, it)).collect()
    }

    pub fn list_all(&self, cluster: &Cluster) -> impl Iterator<Item = Item> {
        self.kinds.iter().flat_map(|kind| self.list(cluster, *kind))
    }

    pub fn analyze(
        &self,
        cluster: &Cluster,
        outage: Option<Kind>,
        request: DeletionRequest,
    ) -> Analysis {
        let mut search = DependentSearch::new(request);
        if search.is_needed() {
            search.set_kinds(self.listable.clone());
            while self.add_lists(&mut search, cluster, outage)
                | self.add_volumes(&mut search, cluster)
            {}
            while self.add_owners(&mut search, cluster) {}
        }
        search.finish()
    }

    fn add_lists(
        &self,
        search: &mut DependentSearch,
        cluster: &Cluster,
        outage: Option<Kind>,
    ) -> bool {
        let lists = search.next_lists();
        for list in &lists {
            let kind = self.kinds[list.kind];
            if outage == Some(kind) {
                if !self.lacks(Handicap::Unlisted) {
                    search.note_unlisted(self.names.resource(kind));
                }
                continue;
            }
            for item in self.list(cluster, kind) {
                let (id, live) = &*item;
                let is_listed = list.namespace.is_none() || list.namespace == id.namespace;
                if is_listed && !self.is_hidden(kind, live) {
                    search.add(list, id.clone(), live);
                }
            }
        }
        !lists.is_empty()
    }

    /// An object without owners is reached only as the content of a CRD or a namespace.
    fn is_hidden(&self, kind: Kind, live: &ObjectMeta) -> bool {
        let handicap = match kind {
            Kind::Widget | Kind::Fleet => Handicap::CrdContents,
            _ => Handicap::NamespaceContents,
        };
        self.lacks(handicap) && live.owner_references.is_none()
    }

    fn add_volumes(&self, search: &mut DependentSearch, cluster: &Cluster) -> bool {
        let is_wanted = search.wants_volumes() && !self.lacks(Handicap::Volumes);
        for volume in cluster.of_kind(Kind::PersistentVolume).filter(|_| is_wanted) {
            let mut body = cluster.volume(volume);
            body["metadata"] = json::to_value(&self.item(cluster, volume.key, volume).1);
            search.add_volume(&body);
        }
        is_wanted
    }

    fn add_owners(&self, search: &mut DependentSearch, cluster: &Cluster) -> bool {
        let unknown = search.unknown_owners();
        for (owner, namespace) in &unknown {
            let key = self.names.key(&owner.kind, namespace.as_deref(), &owner.name).unwrap();
            let is_namespaced = key.kind.is_namespaced();
            if is_namespaced && namespace.is_none() {
                continue;
            }
            let key = Key { namespace: key.namespace.filter(|_| is_namespaced), ..key };
            let found = cluster.get(key).map(|it| Rc::unwrap_or_clone(self.item(cluster, key, it)));
            if found.is_some() || !self.lacks(Handicap::AbsentOwners) {
                search.add_owner(owner, namespace.as_deref(), found);
            }
        }
        !unknown.is_empty()
    }

    fn item(&self, cluster: &Cluster, key: Key, object: &Object) -> Item {
        let build = || {
            let id = ObjectId {
                api_version: self.names.api_version(key.kind),
                kind: key.kind.name().into(),
                namespace: key.namespace.map(|it| self.names.numbered(it)),
                name: self.names.name(key),
            };
            let mut live = json::typed(object.metadata(&self.names)).unwrap();
            if let Some(handicap) = self.handicap {
                handicap.distort(cluster, object, &id, &mut live);
            }
            Rc::new((id, live))
        };
        self.items.borrow_mut().entry((key, object.version)).or_insert_with(build).clone()
    }
}
