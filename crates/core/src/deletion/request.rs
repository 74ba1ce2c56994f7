//! What a plan would like to delete.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{ObjectId, UninstallPolicy};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// The release no longer has the object.
    Prune,
    /// The object cannot be changed in place.
    Recreate,
    /// It is a broken pod that holds up a rollout. Its controller creates it again.
    Unblock,
    /// A hook has left it, and is about to run again.
    Rerun,
    /// It is a hook that has ended, and its delete policy applies.
    Cleanup,
    /// It is a previous manager's record, or oplift replaces it under another name.
    Adoption,
    /// It is a previous manager's owner object, which is deleted without its dependents.
    Orphan,
    Uninstall,
}

impl Purpose {
    /// Whether a new object takes the place of the deleted one.
    pub fn comes_back(self) -> bool {
        matches!(self, Self::Recreate | Self::Unblock)
    }
}

/// All the deletions of one plan. They are analyzed together, since an object with several owners
/// goes only with the last of them.
#[derive(Debug, Clone)]
pub struct DeletionRequest {
    /// What becomes of data. Outside an uninstall, it is kept.
    pub(super) policy: UninstallPolicy,
    /// The objects that are proven to be the operator's. Those that are not targets stay.
    pub(super) shipped: BTreeSet<ObjectId>,
    pub(super) targets: BTreeMap<ObjectId, (Purpose, ObjectMeta)>,
}

impl DeletionRequest {
    pub fn for_release(shipped: BTreeSet<ObjectId>) -> Self {
        Self::for_uninstall(UninstallPolicy::KeepData, shipped)
    }

    pub fn for_uninstall(policy: UninstallPolicy, shipped: BTreeSet<ObjectId>) -> Self {
        Self { policy, shipped, targets: BTreeMap::new() }
    }

    /// An object that is added twice keeps its first purpose and metadata.
    pub fn add<'a>(
        &mut self,
        purpose: Purpose,
        objects: impl IntoIterator<Item = (&'a ObjectId, &'a ObjectMeta)>,
    ) {
        for (id, live) in objects {
            self.targets.entry(id.clone()).or_insert_with(|| (purpose, live.clone()));
        }
    }
}
