//! Finds what a deletion could reach. It says which lists it needs, and the caller makes them.
//!
//! The first round lists every kind. Of an object that is not known to be reached, only a hash of each
//! owner is remembered, so memory stays small in a large cluster. Later rounds list again only where
//! such a hash belongs to an object that has been reached since.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    hash::{BuildHasher, RandomState},
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use oplift_api::{ObjectId, UninstallPolicy, json, kinds};
use serde_json::Value;

use super::{
    analysis::Analysis,
    data::{self, Data},
    fixtures,
    graph::{Binding, OwnerGraph, OwnerLookup, Vertex},
    losses::Losses,
    request::{DeletionRequest, Purpose},
    rules::Table,
};

/// For more namespaces than this, one list of the whole cluster is cheaper.
const MOST_NAMESPACES: usize = 4;
/// A namespace that holds more objects than this, besides those that are reached, is not empty.
const MOST_CONTENTS: usize = 1000;
/// With more unknown objects than this, a namespace stays without a list for each of them.
const MOST_REPLICATED: usize = 32;

#[derive(Debug, Clone)]
pub struct ListableKind {
    /// `<plural>.<group>`, which is also the name of its CRD, if it has one.
    pub name: String,
    pub is_namespaced: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ListRequest {
    /// An index into the kinds that the search was given.
    pub kind: usize,
    /// `None` for the whole cluster.
    pub namespace: Option<String>,
}

pub struct DependentSearch {
    table: Table,
    shipped: BTreeSet<ObjectId>,
    kinds: Vec<ListableKind>,
    graph: OwnerGraph,
    /// The uids of the targets, and of all that has a chain of owners to one.
    reached: BTreeSet<String>,
    /// The names of the CRDs that are targets.
    crds: BTreeSet<String>,
    /// The namespaces that may be deleted, with how many other objects each was seen to hold.
    contents: BTreeMap<String, usize>,
    /// The namespaces in which every kind has been listed; `None` for the whole cluster.
    covered: BTreeSet<Option<String>>,
    /// The hashed owners of the objects that were not kept, by where they were seen.
    owners_seen: BTreeMap<ListRequest, HashSet<u64>>,
    hasher: RandomState,
    has_volumes: bool,
    owners_asked_for: BTreeSet<OwnerLookup>,
    unlisted: BTreeSet<String>,
}

impl DependentSearch {
    pub fn new(DeletionRequest { policy, shipped, targets }: DeletionRequest) -> Self {
        let is_adoption = targets.values().any(|(purpose, _)| *purpose == Purpose::Adoption);
        let mut search = Self {
            table: Table { policy, is_adoption },
            shipped,
            kinds: Vec::new(),
            graph: OwnerGraph::default(),
            reached: BTreeSet::new(),
            crds: BTreeSet::new(),
            contents: BTreeMap::new(),
            covered: BTreeSet::new(),
            owners_seen: BTreeMap::new(),
            hasher: RandomState::new(),
            has_volumes: false,
            owners_asked_for: BTreeSet::new(),
            unlisted: BTreeSet::new(),
        };
        for (id, (purpose, live)) in targets {
            search.insert(id, &live).purpose = Some(purpose);
        }
        for target in search.graph.all() {
            if target.is_cascading_target() && !search.table.spares(target) {
                search.reached.insert(target.uid.clone());
                search
                    .crds
                    .extend((target.data == Some(Data::Crd)).then(|| target.id.name.clone()));
            }
        }
        search
    }

    /// False if nothing would be deleted, whatever the cluster holds. Nothing need be read then.
    pub fn is_needed(&self) -> bool {
        let is_users = |it: &Vertex| {
            it.data == Some(Data::CustomResource)
                && !it.is_shipped()
                && it.owners.is_empty()
                && it.termination.is_none()
        };
        let is_in_use =
            self.table.policy == UninstallPolicy::DeleteIfUnused && self.graph.all().any(is_users);
        !is_in_use && self.reached().any(|it| it.termination.is_none())
    }

    /// Every kind that stores objects.
    pub fn set_kinds(&mut self, kinds: Vec<ListableKind>) {
        self.kinds = kinds;
    }

    /// The next round. The search has found all dependents when this is empty.
    pub fn next_lists(&mut self) -> Vec<ListRequest> {
        self.follow_known_links();
        let mut everywhere = BTreeSet::new();
        for vertex in self.reached.iter().filter_map(|uid| self.graph.vertices.get(uid)) {
            let scope = &vertex.id.namespace;
            if !self.covered.contains(&None) && self.covered.insert(scope.clone()) {
                everywhere.insert(scope.clone());
            }
            if vertex.data == Some(Data::Namespace)
                && !self.table.spares(vertex)
                && !self.contents.contains_key(&vertex.id.name)
            {
                self.contents.insert(vertex.id.name.clone(), 0);
                everywhere.insert(Some(vertex.id.name.clone()));
            }
        }
        let reached: HashSet<u64> =
            self.reached.iter().map(|it| self.hasher.hash_one(it)).collect();
        let again = self.owners_seen.extract_if(.., |_, owners| !owners.is_disjoint(&reached));
        let mut wanted = vec![BTreeSet::new(); self.kinds.len()];
        for (ListRequest { kind, namespace }, _) in again {
            wanted[kind].insert(namespace);
        }

        let mut lists = Vec::new();
        for (kind, mut namespaces) in wanted.into_iter().enumerate() {
            let is_namespaced = self.kinds[kind].is_namespaced;
            namespaces
                .extend(everywhere.iter().filter(|it| is_namespaced || it.is_none()).cloned());
            if namespaces.contains(&None) || namespaces.len() > MOST_NAMESPACES {
                namespaces = [None].into();
            }
            lists.extend(namespaces.into_iter().map(|namespace| ListRequest { kind, namespace }));
        }
        lists
    }

    /// For each object of each list.
    pub fn add(&mut self, list: &ListRequest, id: ObjectId, live: &ObjectMeta) {
        let Some(kind) = self.kinds.get(list.kind) else { return };
        let owners = live.owner_references.as_deref().unwrap_or_default();
        let is_resource = self.crds.contains(&kind.name);
        let is_wanted = is_resource
            || live.uid.as_ref().is_some_and(|uid| self.graph.vertices.contains_key(uid))
            || owners.iter().any(|owner| self.reached.contains(&owner.uid))
            || count_as_content(&mut self.contents, &id, live);
        if is_wanted {
            let crd = (!kinds::is_built_in(id.group())).then(|| kind.name.clone());
            let vertex = self.insert(id, live);
            vertex.crd = crd.or(vertex.crd.take());
            if is_resource && vertex.purpose.is_none() && !vertex.is_shipped() {
                // It has appeared since the request was made.
                vertex.purpose = Some(Purpose::Uninstall);
                self.reached.extend(live.uid.clone());
            }
        } else if !owners.is_empty() {
            let hashes = owners.iter().map(|owner| self.hasher.hash_one(&owner.uid));
            let place = ListRequest { kind: list.kind, namespace: id.namespace };
            self.owners_seen.entry(place).or_default().extend(hashes);
        }
    }

    /// True once, when a claim or a volume has been reached. Metadata does not show their binding.
    pub fn wants_volumes(&mut self) -> bool {
        self.follow_known_links();
        let is_wanted = !self.has_volumes && self.reached().any(|it| data::is_storage(&it.id));
        self.has_volumes |= is_wanted;
        is_wanted
    }

    pub fn add_volume(&mut self, volume: &Value) {
        let (live, spec) = (json::metadata(volume), &volume["spec"]);
        let is_released = matches!(json::text(&volume["status"]["phase"]), "Released" | "Failed");
        if let (Some(claim), false) = (spec["claimRef"]["uid"].as_str(), is_released) {
            let id = ObjectId::new(kinds::VOLUME, None, live.name.as_deref().unwrap_or_default());
            let is_reclaimed = spec["persistentVolumeReclaimPolicy"] != "Retain";
            self.insert(id, &live).binding =
                Some(Binding { claim_uid: claim.into(), is_reclaimed });
        }
    }

    /// The other owners of what was found, each with its dependent's namespace. An object stays with
    /// its other owner only if that exists. Ask again until there are none.
    pub fn unknown_owners(&mut self) -> Vec<(OwnerReference, Option<String>)> {
        let graph = &self.graph;
        let matters = |it: &&Vertex| {
            graph.owners_of(it).next().is_some() || (it.purpose.is_none() && it.binding.is_none())
        };
        let mut unknown = Vec::new();
        for vertex in graph.all().filter(matters) {
            for owner in vertex.owners.iter().filter(|it| !graph.vertices.contains_key(&it.uid)) {
                if self.owners_asked_for.insert((owner.uid.clone(), vertex.id.namespace.clone())) {
                    unknown.push((owner.clone(), vertex.id.namespace.clone()));
                }
            }
        }
        unknown
    }

    /// `found` is the object that has the owner's name, as seen from `namespace`, if there is one.
    pub fn add_owner(
        &mut self,
        owner: &OwnerReference,
        namespace: Option<&str>,
        found: Option<(ObjectId, ObjectMeta)>,
    ) {
        match found.filter(|(_, live)| live.uid.as_ref() == Some(&owner.uid)) {
            Some((id, live)) => {
                self.insert(id, &live);
            }
            None => {
                self.graph.absent.insert((owner.uid.clone(), namespace.map(Into::into)));
            }
        }
    }

    /// What would keep a namespace, unless it is [replicated](super::is_replicated).
    pub fn possible_fixtures(&self) -> Vec<ObjectId> {
        let unknown = self.graph.all().filter(|it| {
            it.id.namespace.as_ref().is_some_and(|name| self.contents.contains_key(name))
                && !(it.is_fixture || it.is_kept || it.is_shipped())
                && !self.reached.contains(&it.uid)
                && fixtures::may_be_replicated(&it.id)
        });
        let ids: Vec<ObjectId> = unknown.map(|it| it.id.clone()).collect();
        if ids.len() > MOST_REPLICATED { Vec::new() } else { ids }
    }

    pub fn note_fixture(&mut self, id: &ObjectId) {
        for vertex in self.graph.vertices.values_mut().filter(|it| it.id == *id) {
            vertex.is_fixture = true;
        }
    }

    /// For a kind or an API that may hold dependents, and does not answer.
    pub fn note_unlisted(&mut self, what: String) {
        self.unlisted.insert(what);
    }

    pub fn unlisted(&self) -> &BTreeSet<String> {
        &self.unlisted
    }

    pub fn finish(self) -> Analysis {
        let is_full = |it: &Vertex| {
            it.data == Some(Data::Namespace)
                && self.contents.get(&it.id.name).is_some_and(|count| *count > MOST_CONTENTS)
        };
        let is_searched = !self.covered.is_empty() || !self.is_needed();
        Analysis::new(
            &self.graph,
            self.table,
            &self.graph.uids(is_full),
            self.unlisted,
            is_searched,
        )
    }

    /// For a tool that deletes the targets without sparing anything.
    pub fn losses(self) -> Losses {
        Losses::new(&self.graph, self.unlisted)
    }

    fn reached(&self) -> impl Iterator<Item = &Vertex> {
        self.reached.iter().filter_map(|uid| self.graph.vertices.get(uid))
    }

    fn follow_known_links(&mut self) {
        loop {
            let is_next = |it: &&Vertex| {
                let owners = it.owners.iter().map(|owner| owner.uid.as_str());
                !self.reached.contains(&it.uid)
                    && owners.chain(it.reclaimed_with()).any(|uid| self.reached.contains(uid))
            };
            let next: Vec<_> = self.graph.all().filter(is_next).map(|it| it.uid.clone()).collect();
            if next.is_empty() {
                return;
            }
            self.reached.extend(next);
        }
    }

    /// An object that a platform shows under a second API is known by its built-in kind.
    fn insert(&mut self, id: ObjectId, live: &ObjectMeta) -> &mut Vertex {
        let is_shipped = self.shipped.contains(&id);
        let new = Vertex::new(id, live, is_shipped);
        let is_built_in = |it: &Vertex| kinds::is_built_in(it.id.group());
        let entry = self.graph.vertices.entry(new.uid.clone()).and_modify(|known| {
            if known.purpose.is_none() && is_built_in(&new) && !is_built_in(known) {
                *known = new.clone();
            }
        });
        entry.or_insert(new)
    }
}

/// Whether the object is in a namespace that may be deleted, and is within the limit for it.
fn count_as_content(
    contents: &mut BTreeMap<String, usize>,
    id: &ObjectId,
    live: &ObjectMeta,
) -> bool {
    if fixtures::is_record(id) && !data::is_kept(live) {
        return false;
    }
    let count = id.namespace.as_ref().and_then(|namespace| contents.get_mut(namespace));
    count.is_some_and(|count| {
        *count += 1;
        *count <= MOST_CONTENTS
    })
}
