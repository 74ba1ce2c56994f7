//! What users and other controllers do between oplift's operations.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Cluster, Fact, Key, Owner, object::Binding};

/// Where a new object gets oplift's marks from.
#[derive(Debug, Clone, Copy)]
pub enum LabelSource {
    /// It has none.
    None,
    /// Labels and annotations, as `kubectl get -o yaml` gives them.
    CopiedFrom(Key),
    /// Only the labels, as a controller passes them on to its children.
    InheritedFrom(Key),
}

/// One write by someone other than oplift.
#[derive(Debug, Clone, Copy)]
pub enum Change {
    /// Makes an object.
    Create(Key, LabelSource),
    /// Gives it one more ownerReference.
    AddOwner(Key, Owner),
    /// Makes a fact true of it.
    Set(Key, Fact),
    /// Binds a volume.
    Bind {
        /// The volume.
        volume: Key,
        /// Its claim.
        claim: Owner,
        /// Whether the reclaim policy is Delete.
        is_reclaimed: bool,
    },
    /// Deletes it.
    Delete(Key),
    /// Leaves it as an oplift would have whose marks did not name their object.
    AgeMark(Key),
}

impl Change {
    pub(super) fn make(self, cluster: &mut Cluster) {
        match self {
            Self::Create(key, label_source) => {
                let written = Arc::new(json!({"metadata": label_source.metadata(cluster)}));
                assert!(cluster.create(key), "{key:?} cannot be created");
                cluster.update(key, |it| it.written = written);
            }
            Self::AddOwner(key, owner) => cluster.update(key, |it| it.owners.push(owner)),
            Self::Set(key, fact) => cluster.update(key, |it| _ = it.facts.insert(fact)),
            Self::Bind { volume, claim, is_reclaimed } => {
                let binding = Binding { claim: claim.uid, is_reclaimed };
                cluster.update(volume, |it| it.binding = Some(binding));
            }
            Self::Delete(key) => cluster.delete(key),
            Self::AgeMark(key) => cluster.update(key, |it| {
                let annotations = &mut Arc::make_mut(&mut it.written)["metadata"]["annotations"];
                annotations.as_object_mut().map(|it| it.remove("oplift.dev/object"));
            }),
        }
    }
}

impl LabelSource {
    fn metadata(self, cluster: &Cluster) -> Value {
        let of = |key| &cluster.objects[&key].written["metadata"];
        match self {
            Self::None => json!({}),
            Self::CopiedFrom(key) => of(key).clone(),
            Self::InheritedFrom(key) => json!({"labels": of(key)["labels"]}),
        }
    }
}
