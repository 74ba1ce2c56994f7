//! The result of a search: what may be deleted, and what has to be done first.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use oplift_api::{Class, Finding, ObjectId, UninstallPolicy, digest::Digest, kinds};

use super::{
    data::Data,
    findings,
    graph::{self, Origin, OwnerGraph, Uids, Vertex},
    request::Purpose,
    rules::{Outcomes, Table},
};

/// The default approves nothing.
#[derive(Debug, Clone, Default)]
pub struct Analysis {
    /// The targets that do not stay.
    going: BTreeMap<ObjectId, DeletionTarget>,
    staying: BTreeSet<ObjectId>,
    side_effects: Arc<SideEffects>,
    is_searched: bool,
    users_resources: BTreeSet<ObjectId>,
    waits_for_users: bool,
    unlisted: BTreeSet<String>,
    /// Names each object that may hold data, and what becomes of it.
    pub findings: Vec<Finding>,
}

/// Objects that may be deleted, once the side effects have been prepared for.
#[derive(Debug, Clone, PartialEq)]
pub struct Deletion {
    targets: Vec<DeletionTarget>,
    side_effects: Arc<SideEffects>,
}

/// An object as the analysis saw it.
#[derive(Debug, Clone, PartialEq)]
pub struct DeletionTarget {
    id: ObjectId,
    purpose: Purpose,
    uid: String,
    resource_version: Option<String>,
    spec_hash: Option<Digest>,
    is_terminating: bool,
}

/// Those of all the deletions of one plan.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct SideEffects {
    pub to_save: BTreeSet<ObjectId>,
    pub to_detach: Vec<Detachment>,
    /// What may hold data, and is deleted by Kubernetes along with a target.
    pub collected: BTreeSet<ObjectId>,
}

/// An object that stays, and the ownerReferences that it has to lose for that.
#[derive(Debug, Clone, PartialEq)]
pub struct Detachment {
    pub object: ObjectId,
    pub owners: Vec<OwnerReference>,
}

impl Analysis {
    pub(super) fn new(
        graph: &OwnerGraph,
        table: Table,
        unseen: &Uids<'_>,
        unlisted: BTreeSet<String>,
        is_searched: bool,
    ) -> Self {
        let outcomes = Outcomes::decide(graph, table, unseen);
        let stays = |it: &Vertex| {
            outcomes.staying.contains(it.uid.as_str()) || (it.purpose.is_some() && table.spares(it))
        };
        let going = graph.all().filter(|it| !stays(it)).filter_map(DeletionTarget::new);
        let (listed, others): (Vec<_>, Vec<_>) =
            outcomes.users_resources().partition(|it| it.purpose.is_some());
        // Dependents of the resources that are named would only lengthen the message.
        let users = if listed.is_empty() { others } else { listed };
        Self {
            going: going.map(|target| (target.id.clone(), target)).collect(),
            staying: graph.all().filter(|it| stays(it)).map(|it| it.id.clone()).collect(),
            side_effects: SideEffects::new(&outcomes).into(),
            findings: findings::for_outcomes(graph, &outcomes, table.policy),
            users_resources: users.into_iter().map(|it| it.id.clone()).collect(),
            waits_for_users: table.policy == UninstallPolicy::DeleteIfUnused,
            is_searched,
            unlisted,
        }
    }

    /// The deletion of the chosen targets. `None` if there are none, or if nothing may be deleted yet.
    pub fn approve(&self, is_chosen: impl Fn(&DeletionTarget) -> bool) -> Option<Deletion> {
        let targets: Vec<DeletionTarget> =
            self.going().filter(|it| is_chosen(it)).cloned().collect();
        let is_known =
            self.unlisted.is_empty() || !targets.iter().any(DeletionTarget::needs_every_kind);
        let is_safe = self.is_searched && is_known && self.in_use().is_empty();
        (is_safe && !targets.is_empty())
            .then(|| Deletion { targets, side_effects: self.side_effects.clone() })
    }

    /// The targets that no rule keeps, including those that are terminating already.
    pub fn going(&self) -> impl Iterator<Item = &DeletionTarget> {
        self.going.values()
    }

    pub fn stays(&self, id: &ObjectId) -> bool {
        self.staying.contains(id)
    }

    pub fn side_effects(&self) -> &SideEffects {
        &self.side_effects
    }

    pub fn is_users_resource(&self, id: &ObjectId) -> bool {
        self.users_resources.contains(id)
    }

    /// The users' resources that the policy waits for.
    pub fn in_use(&self) -> Vec<ObjectId> {
        if self.waits_for_users {
            self.users_resources.iter().cloned().collect()
        } else {
            Vec::new()
        }
    }

    /// The block for what could not be listed, if that keeps anything from being approved.
    pub fn unlisted_finding(&self) -> Option<Finding> {
        let is_pending = self.going().any(|it| !it.is_terminating && it.needs_every_kind());
        (is_pending && !self.unlisted.is_empty()).then(|| findings::unlisted(&self.unlisted))
    }

    /// For when the user has accepted that block, or only wants to see the plan.
    pub fn disregard_unlisted(&mut self) {
        self.unlisted.clear();
    }
}

impl Deletion {
    /// Never empty.
    pub fn targets(&self) -> &[DeletionTarget] {
        &self.targets
    }

    pub fn side_effects(&self) -> &SideEffects {
        &self.side_effects
    }
}

impl DeletionTarget {
    fn new(vertex: &Vertex) -> Option<Self> {
        Some(Self {
            id: vertex.id.clone(),
            purpose: vertex.purpose?,
            uid: vertex.uid.clone(),
            resource_version: vertex.resource_version.clone(),
            spec_hash: vertex.spec_hash.clone(),
            is_terminating: vertex.termination.is_some(),
        })
    }

    pub fn id(&self) -> &ObjectId {
        &self.id
    }

    /// Whether the deletion waits for a kind that cannot be listed. A broken pod's does not: it may be
    /// why that kind is down, and Kubernetes deletes a workload's pods in any rollout or eviction.
    fn needs_every_kind(&self) -> bool {
        self.purpose != Purpose::Unblock
    }

    /// Whether the plan cannot end while such a kind holds the deletion back. An object that is merely
    /// left over can stay.
    pub fn is_urgent(&self) -> bool {
        match self.purpose {
            Purpose::Prune => {
                matches!(self.id.class(), Class::Workload | Class::Webhooks | Class::ApiService)
            }
            Purpose::Rerun => self.id.class() == Class::Task,
            Purpose::Cleanup => false,
            _ => self.needs_every_kind() && self.id.class() != Class::Namespace,
        }
    }

    pub fn purpose(&self) -> Purpose {
        self.purpose
    }

    pub fn uid(&self) -> &str {
        &self.uid
    }

    pub fn is_terminating(&self) -> bool {
        self.is_terminating
    }

    /// The uid and resourceVersion that the delete must name.
    pub fn preconditions(&self) -> ObjectMeta {
        ObjectMeta {
            uid: Some(self.uid.clone()),
            resource_version: self.resource_version.clone(),
            ..ObjectMeta::default()
        }
    }

    /// Whether a later version differs in nothing that the analysis rests on. Without this, an object
    /// whose status changes all the time could never be deleted.
    pub fn is_unchanged_in(&self, live: &ObjectMeta) -> bool {
        self.spec_hash.is_some() && self.spec_hash == graph::spec_hash(live)
    }
}

impl SideEffects {
    fn new(outcomes: &Outcomes<'_>) -> Self {
        let with_data: Vec<&Vertex> = outcomes.going().filter(|it| it.data.is_some()).collect();
        // The bundle can give back a CRD or Namespace that is as shipped. It is saved only so that
        // its saved contents can be restored without the bundle.
        let needs_saving = |it: &&Vertex| match it.data {
            Some(Data::Crd | Data::Namespace) if it.origin == Origin::Shipped => {
                with_data.iter().any(|content| it.contains(content))
            }
            data => data.is_some() || it.id.is(kinds::SECRET),
        };
        let detachment = |(it, owners): (&Vertex, _)| Detachment { object: it.id.clone(), owners };
        let mut to_detach: Vec<Detachment> = outcomes.to_detach().map(detachment).collect();
        to_detach.sort_by(|a, b| a.object.cmp(&b.object));
        let secrets = outcomes.lost_fixtures().filter(|it| it.id.is(kinds::SECRET));
        let collected = with_data.iter().filter(|it| it.purpose.is_none());
        Self {
            to_save: outcomes
                .going()
                .filter(needs_saving)
                .chain(secrets)
                .map(|it| it.id.clone())
                .collect(),
            to_detach,
            collected: collected.map(|it| it.id.clone()).collect(),
        }
    }
}
