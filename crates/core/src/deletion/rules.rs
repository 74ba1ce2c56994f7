//! Decides what stays: the table of purposes and policies, and all that has to stay along with it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use oplift_api::{Class, UninstallPolicy, kinds};

use super::{
    data::Data,
    graph::{OwnerGraph, Uids, Vertex},
    request::Purpose,
};
use crate::managed_fields;

#[derive(Debug, Clone, Copy)]
pub(super) struct Table {
    pub policy: UninstallPolicy,
    pub is_adoption: bool,
}

impl Table {
    /// Whether an object stays for its own sake.
    pub fn spares(self, vertex: &Vertex) -> bool {
        // A pod only inherits `keep` from its template.
        if matches!(vertex.purpose, Some(Purpose::Orphan | Purpose::Unblock)) {
            return false;
        }
        let is_still_wanted = vertex.is_shipped() && vertex.purpose.is_none();
        if is_still_wanted || (vertex.is_kept && vertex.data != Some(Data::Crd)) {
            return true;
        }
        let is_previous_managers = vertex.purpose == Some(Purpose::Adoption)
            || (self.is_adoption && managed_fields::is_retired_owner(&vertex.id.api_version));
        if is_previous_managers {
            return false;
        }
        let Some(data) = vertex.data else { return false };
        match (data, self.policy) {
            (_, UninstallPolicy::KeepData | UninstallPolicy::Orphan)
            | (Data::Claim | Data::Volume, UninstallPolicy::DeleteIfUnused) => true,
            (Data::Crd, _) => !vertex.is_shipped(),
            _ => false,
        }
    }
}

/// What becomes of each object of a graph.
pub(super) struct Outcomes<'a> {
    graph: &'a OwnerGraph,
    /// What is on its way out, whatever the plan does.
    pub leaving: Uids<'a>,
    /// What would go if nothing were spared but the targets themselves.
    pub affected: Uids<'a>,
    pub staying: Uids<'a>,
    /// What is gone in the end, including `leaving`.
    pub gone: Uids<'a>,
}

impl<'a> Outcomes<'a> {
    /// The containers in `unseen` hold more than the graph has.
    pub fn decide(graph: &'a OwnerGraph, table: Table, unseen: &Uids<'a>) -> Self {
        let targets = graph.uids(Vertex::is_cascading_target);
        let leaving = graph.cascade(graph.uids(|it| it.termination.is_some()), &targets);
        let spared =
            graph.uids(|it| table.spares(it) && (it.is_shipped() || !runs_a_target(graph, it)));
        let staying = &(&spared | unseen) - &leaving;
        let deleted = |staying: &Uids<'a>| &(&targets - staying) | &leaving;
        let affected = &graph.cascade(deleted(&staying), &Uids::new()) - &leaving;
        let mut outcomes =
            Self { graph, leaving: leaving.clone(), affected, staying, gone: Uids::new() };
        loop {
            outcomes.gone = graph.cascade(deleted(&outcomes.staying), &outcomes.staying);
            let mut more = &outcomes.needed_by_what_stays() - &leaving;
            if more.is_subset(&outcomes.staying) {
                return outcomes;
            }
            outcomes.staying.append(&mut more);
        }
    }

    /// What the plan deletes, directly or not.
    pub fn going(&self) -> impl Iterator<Item = &Vertex> {
        self.graph.get(&self.gone).filter(|it| !self.leaving.contains(it.uid.as_str()))
    }

    /// What stays only if it loses these ownerReferences first, or is to get them back afterwards.
    pub fn to_detach(&self) -> impl Iterator<Item = (&Vertex, Vec<OwnerReference>)> {
        let (graph, gone) = (self.graph, &self.gone);
        let is_recreated =
            |it: &Vertex| it.purpose == Some(Purpose::Recreate) && gone.contains(it.uid.as_str());
        let detached = graph.get(&self.staying).filter(move |it| {
            graph.loses_all_owners(it, gone) || graph.owners_of(it).any(is_recreated)
        });
        detached.filter_map(move |vertex| {
            let lost = vertex.owners.iter().filter(|it| graph.loses(vertex, it, gone));
            let lost: Vec<_> = lost.cloned().collect();
            // A cluster-scoped object never loses a namespaced owner, and a plan must not wait for that.
            (!lost.is_empty()).then_some((vertex, lost))
        })
    }

    /// The fixtures that go only because their namespace does.
    pub fn lost_fixtures(&self) -> impl Iterator<Item = &Vertex> {
        let containers: Vec<&Vertex> = self.going().filter(|it| it.is_container()).collect();
        self.graph.all().filter(move |vertex| {
            vertex.is_fixture
                && !self.gone.contains(vertex.uid.as_str())
                && containers.iter().any(|it| it.contains(vertex))
        })
    }

    /// What keeps a CRD or Namespace from being deleted.
    pub fn other_contents(&self, container: &'a Vertex) -> impl Iterator<Item = &'a Vertex> {
        self.graph.all().filter(move |it| {
            container.contains(it)
                && !self.gone.contains(it.uid.as_str())
                && (it.is_kept || !it.is_fixture)
        })
    }

    /// A user's custom resources among those that would go. The operator's own are those that its
    /// objects own. A CRD or Namespace says nothing about who created what it owns.
    pub fn users_resources(&self) -> impl Iterator<Item = &'a Vertex> {
        let operator =
            self.graph.uids(|it| it.is_shipped() && it.purpose.is_some() && !it.is_container());
        // What stays is detached from the operator, so the next analysis would not see past it.
        let operators =
            self.graph.cascade(&(&operator - &self.staying) | &self.leaving, &self.staying);
        self.graph.all().filter(move |it| {
            it.data == Some(Data::CustomResource)
                && (it.purpose.is_some() || self.gone.contains(it.uid.as_str()))
                && !it.is_shipped()
                && !operators.contains(it.uid.as_str())
        })
    }

    fn needed_by_what_stays(&self) -> Uids<'a> {
        let graph = self.graph;
        let is_gone = |uid: &str| self.gone.contains(uid);
        let mut needed = Uids::new();
        for vertex in graph.all() {
            let uid = vertex.uid.as_str();
            if self.staying.contains(uid) {
                if graph.loses_all_owners(vertex, &self.gone) {
                    let between = graph.owners_of(vertex).filter(|it| self.stays_for_dependent(it));
                    needed.extend(between.map(|owner| owner.uid.as_str()));
                }
                needed.extend(vertex.reclaimed_with().filter(|claim| is_gone(claim)));
            } else if is_gone(uid) {
                let is_bound = vertex.binding.as_ref().is_some_and(|it| !is_gone(&it.claim_uid));
                if is_bound
                    || (vertex.is_container() && self.other_contents(vertex).next().is_some())
                {
                    needed.insert(uid);
                }
            }
        }
        needed
    }

    /// Whether an owner stays along with its dependent, instead of being detached from it.
    fn stays_for_dependent(&self, owner: &Vertex) -> bool {
        match owner.purpose {
            Some(purpose) => purpose == Purpose::Prune && !kinds::is_built_in(owner.id.group()),
            None => !runs_a_target(self.graph, owner),
        }
    }
}

/// The pods of a deleted workload have to stop, whatever they own. They also inherit annotations,
/// and a ReplicaSet keeps one that its Deployment has lost.
fn runs_a_target(graph: &OwnerGraph, vertex: &Vertex) -> bool {
    let is_target = |it: &Vertex| {
        it.purpose.is_some() && matches!(it.id.class(), Class::Workload | Class::Task)
    };
    let is_targets_replica_set =
        |it: &Vertex| it.id.is(kinds::REPLICA_SET) && graph.owners_of(it).any(is_target);
    is_targets_replica_set(vertex)
        || (vertex.id.is(kinds::POD)
            && graph.owners_of(vertex).any(|it| is_target(it) || is_targets_replica_set(it)))
}
