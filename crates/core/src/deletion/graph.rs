//! The objects around a deletion, and how Kubernetes would carry it from one to the next.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use oplift_api::{ObjectId, digest::Digest, labels};

use super::{
    data::{self, Data},
    fixtures,
    request::Purpose,
};

pub(super) type Uids<'a> = BTreeSet<&'a str>;
/// An owner's uid and its dependent's namespace. The same owner can be absent for one dependent and
/// exist for another.
pub(super) type OwnerLookup = (String, Option<String>);

#[derive(Debug, Clone)]
pub(super) struct Vertex {
    pub id: ObjectId,
    pub uid: String,
    pub resource_version: Option<String>,
    pub spec_hash: Option<Digest>,
    pub owners: Vec<OwnerReference>,
    /// Set if the plan asks to delete it.
    pub purpose: Option<Purpose>,
    pub data: Option<Data>,
    pub origin: Origin,
    pub is_kept: bool,
    /// Whether a platform put it into its namespace.
    pub is_fixture: bool,
    pub termination: Option<Termination>,
    /// The name of the CRD that would define its kind. Known once it has been listed.
    pub crd: Option<String>,
    /// For a volume that is bound.
    pub binding: Option<Binding>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Shipped,
    ShippedAndEdited,
    Other,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Termination {
    Cascading,
    Orphaning,
}

#[derive(Debug, Clone)]
pub(super) struct Binding {
    pub claim_uid: String,
    /// Whether the reclaim policy destroys the volume's content when the claim is deleted.
    pub is_reclaimed: bool,
}

#[derive(Debug, Default)]
pub(super) struct OwnerGraph {
    /// By uid, since a platform can show one object under two APIs.
    pub vertices: BTreeMap<String, Vertex>,
    /// Owners that were looked up and do not exist. Any other unknown owner is assumed to exist.
    pub absent: BTreeSet<OwnerLookup>,
}

impl Vertex {
    pub fn new(id: ObjectId, live: &ObjectMeta, is_shipped: bool) -> Self {
        let is_orphaning = live.finalizers.iter().flatten().any(|name| name == "orphan");
        let termination =
            if is_orphaning { Termination::Orphaning } else { Termination::Cascading };
        Self {
            uid: live.uid.clone().unwrap_or_else(|| id.to_string()),
            resource_version: live.resource_version.clone(),
            spec_hash: spec_hash(live),
            owners: live.owner_references.clone().unwrap_or_default(),
            purpose: None,
            data: data::held_by(&id, live, is_shipped),
            origin: match is_shipped {
                true if data::is_edited(live) => Origin::ShippedAndEdited,
                true => Origin::Shipped,
                false => Origin::Other,
            },
            is_kept: data::is_kept(live),
            is_fixture: !is_shipped && fixtures::is_well_known(&id, live),
            termination: live.deletion_timestamp.as_ref().map(|_| termination),
            crd: None,
            binding: None,
            id,
        }
    }

    pub fn is_shipped(&self) -> bool {
        self.origin != Origin::Other
    }

    /// Whether it is deleted in a way that takes its dependents.
    pub fn is_cascading_target(&self) -> bool {
        self.purpose.is_some_and(|purpose| purpose != Purpose::Orphan)
    }

    pub fn is_container(&self) -> bool {
        matches!(self.data, Some(Data::Crd | Data::Namespace))
    }

    /// Whether deleting this CRD or Namespace deletes `other`.
    pub fn contains(&self, other: &Self) -> bool {
        match self.data {
            Some(Data::Crd) => other.crd.as_ref() == Some(&self.id.name),
            Some(Data::Namespace) => other.id.namespace.as_ref() == Some(&self.id.name),
            _ => false,
        }
    }

    /// The claim whose deletion takes this volume.
    pub fn reclaimed_with(&self) -> Option<&str> {
        self.binding.as_ref().filter(|it| it.is_reclaimed).map(|it| it.claim_uid.as_str())
    }
}

/// Covers what the rules depend on, but not the status. `None` for a kind without a generation,
/// where metadata cannot tell a change of status from any other.
pub(super) fn spec_hash(live: &ObjectMeta) -> Option<Digest> {
    let parts = serde_json::json!([
        live.uid,
        live.generation?,
        live.owner_references,
        live.finalizers,
        data::is_kept(live),
        labels::annotation(live, labels::OBJECT),
    ]);
    Some(Digest::sha256(parts.to_string()))
}

impl OwnerGraph {
    pub fn all(&self) -> impl Iterator<Item = &Vertex> {
        self.vertices.values()
    }

    pub fn uids(&self, is_wanted: impl Fn(&Vertex) -> bool) -> Uids<'_> {
        self.all().filter(|it| is_wanted(it)).map(|it| it.uid.as_str()).collect()
    }

    pub fn get<'a>(&'a self, uids: &'a Uids<'_>) -> impl Iterator<Item = &'a Vertex> {
        uids.iter().filter_map(|uid| self.vertices.get(*uid))
    }

    pub fn owners_of<'a>(&'a self, vertex: &'a Vertex) -> impl Iterator<Item = &'a Vertex> {
        vertex.owners.iter().filter_map(|owner| self.vertices.get(&owner.uid))
    }

    /// Whether the garbage collector deletes the object once these are gone.
    pub fn loses_all_owners(&self, vertex: &Vertex, gone: &Uids<'_>) -> bool {
        !vertex.owners.is_empty() && vertex.owners.iter().all(|it| self.loses(vertex, it, gone))
    }

    pub fn loses(&self, vertex: &Vertex, reference: &OwnerReference, gone: &Uids<'_>) -> bool {
        match self.vertices.get(&reference.uid) {
            None => self.absent.contains(&(reference.uid.clone(), vertex.id.namespace.clone())),
            Some(owner) if owner.termination == Some(Termination::Orphaning) => false,
            Some(owner) => match (&owner.id.namespace, &vertex.id.namespace) {
                // The collector cannot look such an owner up, and so never acts on it.
                (Some(_), None) => false,
                (Some(theirs), Some(ours)) if theirs != ours => true,
                _ => gone.contains(owner.uid.as_str()),
            },
        }
    }

    /// Adds all that Kubernetes deletes after these, at any depth, except what is `spared`.
    pub fn cascade<'a>(&'a self, mut gone: Uids<'a>, spared: &Uids<'_>) -> Uids<'a> {
        loop {
            let follows = |vertex: &Vertex| {
                let uid = vertex.uid.as_str();
                !gone.contains(uid)
                    && !spared.contains(uid)
                    && (self.loses_all_owners(vertex, &gone)
                        || vertex.reclaimed_with().is_some_and(|claim| gone.contains(claim)))
            };
            let mut next = self.uids(follows);
            if next.is_empty() {
                return gone;
            }
            gone.append(&mut next);
        }
    }
}
