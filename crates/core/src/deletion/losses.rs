//! What is lost when another tool deletes objects. Unlike oplift, it spares nothing that they own or hold.

use std::collections::BTreeSet;

use oplift_api::{ObjectId, kinds};

use super::{
    graph::{OwnerGraph, Uids, Vertex},
    request::Purpose,
};

#[derive(Debug, Clone, Default)]
pub struct Losses {
    /// One for each object that the tool deletes.
    pub by_target: Vec<Loss>,
    /// The kinds that could not be searched.
    pub unlisted: BTreeSet<String>,
}

#[derive(Debug, Clone)]
pub struct Loss {
    pub target: ObjectId,
    /// Whether the target itself may hold data.
    pub holds_data: bool,
    /// What may hold data, and goes with the target.
    pub dependents: BTreeSet<ObjectId>,
}

impl Losses {
    /// An object with several owners counts for the last of them.
    pub(super) fn new(graph: &OwnerGraph, unlisted: BTreeSet<String>) -> Self {
        let mut gone = graph.cascade(graph.uids(|it| it.termination.is_some()), &Uids::new());
        let mut by_target = Vec::new();
        for target in graph.all().filter(|it| it.purpose == Some(Purpose::Prune)) {
            let deleted = graph.uids(|it| it.uid == target.uid || target.contains(it));
            let after = graph.cascade(&gone | &deleted, &Uids::new());
            let lost = &after - &gone;
            let dependents = graph.get(&lost).filter(|it| it.uid != target.uid && is_data(it));
            by_target.push(Loss {
                target: target.id.clone(),
                holds_data: target.data.is_some(),
                dependents: dependents.map(|it| it.id.clone()).collect(),
            });
            gone = after;
        }
        Self { by_target, unlisted }
    }
}

/// What a pod owns goes in any rollout.
fn is_data(vertex: &Vertex) -> bool {
    let is_of_pod = vertex.owners.iter().any(|owner| owner.kind == kinds::POD.name);
    vertex.data.is_some() && !vertex.is_fixture && !is_of_pod
}
