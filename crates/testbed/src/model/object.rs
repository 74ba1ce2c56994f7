//! An object of the model, and the truth about it.

use std::{collections::BTreeSet, fmt, sync::Arc};

use serde_json::Value;

use super::{Key, Kind, Manifest};

/// Never used twice in a cluster.
pub type Uid = u32;

/// An ownerReference.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "as in Kubernetes")]
pub struct Owner {
    pub key: Key,
    pub uid: Uid,
}

/// Something that a user or a controller has done to an object.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fact {
    /// Changed a resource's spec.
    Edited,
    /// Wrote a resource's status, which is no edit.
    HasStatus,
    /// Put a key into a Secret or ConfigMap.
    HasForeignKey,
    /// Gave it a finalizer, which a controller removes some time after the delete.
    HasFinalizer,
    /// Marked it `helm.sh/resource-policy: keep`.
    Kept,
}

/// What binds a volume to a claim.
#[derive(Debug, Clone, Copy)]
pub(super) struct Binding {
    pub claim: Uid,
    /// Whether the reclaim policy is Delete.
    pub is_reclaimed: bool,
}

/// A stored object.
#[derive(Clone)]
pub struct Object {
    /// Where it is.
    pub key: Key,
    /// Its uid.
    pub uid: Uid,
    /// Its resourceVersion.
    pub version: u32,
    /// Its ownerReferences.
    pub owners: Vec<Owner>,
    /// What oplift last applied, if it made this object.
    pub shipped: Option<Manifest>,
    /// Whether it has a deletionTimestamp.
    pub is_terminating: bool,
    /// False if oplift did not make it, or left it behind when its tenant was removed.
    pub(super) is_held: bool,
    pub(super) facts: BTreeSet<Fact>,
    pub(super) binding: Option<Binding>,
    /// The body that oplift applied, or the labels and annotations that someone copied.
    pub(super) written: Arc<Value>,
}

impl Object {
    pub(super) fn new(key: Key, uid: Uid) -> Self {
        Self {
            key,
            uid,
            version: uid,
            owners: Vec::new(),
            shipped: None,
            is_terminating: false,
            is_held: false,
            facts: BTreeSet::new(),
            binding: None,
            written: Arc::default(),
        }
    }

    /// A reference to this object.
    pub fn as_owner(&self) -> Owner {
        Owner { key: self.key, uid: self.uid }
    }

    /// Sets an annotation.
    pub fn annotate(&mut self, key: &str, value: &str) {
        Arc::make_mut(&mut self.written)["metadata"]["annotations"][key] = value.into();
    }

    pub(super) fn has(&self, fact: Fact) -> bool {
        self.facts.contains(&fact)
    }

    pub(super) fn is_owned_by(&self, owner: &Self) -> bool {
        self.owners.iter().any(|it| it.uid == owner.uid)
    }

    /// The garbage collector never acts on a cluster-scoped object that names a namespaced owner.
    pub(super) fn is_uncollectable(&self) -> bool {
        self.key.namespace.is_none() && self.owners.iter().any(|it| it.key.namespace.is_some())
    }

    pub(super) fn is_bound_to(&self, claim: &Self) -> bool {
        self.binding.is_some_and(|it| it.claim == claim.uid)
    }

    pub(super) fn is_marked_keep(&self) -> bool {
        self.has(Fact::Kept) || self.shipped.is_some_and(|it| it.is_kept)
    }

    /// On a CRD, the policy decides instead.
    pub(super) fn is_kept(&self) -> bool {
        self.is_marked_keep() && self.key.kind != Kind::CustomResourceDefinition
    }

    pub(super) fn may_hold_data(&self) -> bool {
        let kind = self.key.kind;
        let is_changed = self.has(Fact::HasFinalizer) || self.has(Fact::Edited);
        let is_left_behind = self.shipped.is_some() && !self.is_held;
        kind.is_container()
            || kind.is_storage()
            || (kind.is_custom() && (!self.is_held || is_changed))
            || (kind.has_keys() && (self.has(Fact::HasForeignKey) || is_left_behind))
            || self.is_marked_keep()
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} #{}", self.key, self.uid)?;
        let flags = [
            (self.shipped.is_some(), " shipped"),
            (self.is_held, " held"),
            (self.is_marked_keep(), " keep"),
            (self.is_terminating, " terminating"),
        ];
        flags.iter().filter(|(is_set, _)| *is_set).try_for_each(|(_, flag)| f.write_str(flag))?;
        self.facts.iter().try_for_each(|fact| write!(f, " {fact:?}"))?;
        self.binding.iter().try_for_each(|binding| write!(f, " {binding:?}"))?;
        self.owners.iter().try_for_each(|it| write!(f, ", owned by {:?} #{}", it.key, it.uid))
    }
}
