//! Everything that a decision depends on, apart from the time.

use std::{collections::BTreeSet, sync::Arc};

use oplift_api::{
    ObjectId, Release, Subscription, SubscriptionStatus, UninstallPolicy, conditions::StatusMessage,
};

use super::{choice::Choice, error::Refusal};
use crate::{backoff::ErrorClass, resolve::gate::Blocker};

#[derive(Debug, Clone)]
pub struct Observation {
    pub subscription: Subscription,
    /// The status to act on. It differs from the stored one if it was rebuilt from labels, or has
    /// taken up a change of mirrors or tenants.
    pub status: SubscriptionStatus,
    /// Every other Subscription in the cluster.
    pub others: Vec<Arc<Subscription>>,
    /// Deleting oplift's CRD deletes every Subscription, and that must not uninstall anything.
    pub is_own_crd_being_deleted: bool,
    /// Where the channel leads. It is not looked up for a Subscription that is being deleted.
    pub choice: Option<Result<Choice, Refusal>>,
    /// The release that the choice leads to next, pinned to its digest.
    pub next_release: Option<Result<Release, Refusal>>,
    /// The current version of a chart, rendered again. It takes the place of a next release that has to wait.
    pub next_revision: Option<NextRevision>,
    /// The API groups that the installed chart's templates ask about.
    pub queried_groups: BTreeSet<String>,
    /// The operator's CRDs that the next release lacks.
    pub dropped_crds: BTreeSet<ObjectId>,
    /// The operator's own statement that it cannot be upgraded now.
    pub operator_blocker: Option<StatusMessage>,
    /// What a change of the Catalog's mirrors waits for.
    pub mirror_blocker: Option<Blocker>,
    /// Set if the catalog has other content under the installed version.
    pub changed_content: Option<StatusMessage>,
    /// Set if a failed request to the API server caused one of the errors above.
    pub api_error: Option<ErrorClass>,
    /// The objects whose next repair has to wait, because someone keeps undoing it.
    pub postponed_repairs: BTreeSet<ObjectId>,
}

#[derive(Debug, Clone)]
pub struct NextRevision {
    pub release: Result<Release, Refusal>,
    /// False if it is only the result of a refresh, so that the installed release still fits the spec.
    pub is_required: bool,
}

impl Observation {
    /// With nothing known beyond the Subscription.
    pub fn new(subscription: Subscription, status: SubscriptionStatus) -> Self {
        Self {
            subscription,
            status,
            others: Vec::new(),
            is_own_crd_being_deleted: false,
            choice: None,
            next_release: None,
            next_revision: None,
            queried_groups: BTreeSet::new(),
            dropped_crds: BTreeSet::new(),
            operator_blocker: None,
            mirror_blocker: None,
            changed_content: None,
            api_error: None,
            postponed_repairs: BTreeSet::new(),
        }
    }

    pub fn is_suspended(&self) -> bool {
        self.subscription.spec.suspend == Some(true)
    }

    pub fn uninstall_policy(&self) -> UninstallPolicy {
        if self.is_own_crd_being_deleted {
            UninstallPolicy::Orphan
        } else {
            self.subscription.spec.uninstall_policy()
        }
    }

    /// Whether this release would upgrade an operator that has no transition under way.
    pub fn is_upgrade_to(&self, release: &Release) -> bool {
        let installed = self.status.installed.as_ref();
        // A new release number leaves the version as it is.
        let is_older = |it: &Release| {
            it.version < release.version
                || (it.version == release.version && it.bundle != release.bundle)
        };
        self.status.target.is_none() && installed.is_some_and(is_older)
    }
}
