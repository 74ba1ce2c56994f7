//! What a reconcile found and did, as a plain value.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use oplift_api::{
    ObjectId, Subscription,
    conditions::{Reportable, StatusMessage},
};

use crate::{
    backoff::ErrorClass,
    decide::{Choice, Observation},
    plan::{Progress, namespaces::MissingNamespaces},
    resolve::gate::Blocker,
};

#[derive(Debug, Clone, Default)]
pub struct Outcome {
    pub operator: OperatorState,
    /// Where the channel leads, if that was looked up.
    pub choice: Option<Result<Choice, StatusMessage>>,
    /// Why the next transition did not start.
    pub blocker: Option<Blocker>,
    /// Set if that transition only renders the current chart again, with whether the spec requires it.
    pub requires_revision: Option<bool>,
    /// What a change of the Catalog's mirrors waits for.
    pub mirror_blocker: Option<Blocker>,
    /// Set if the catalog has other content under the installed version.
    pub changed_content: Option<StatusMessage>,
    pub pending_removals: Vec<PendingRemoval>,
    /// What keeps happening to each object whose repairs are undone.
    pub repeated_repairs: BTreeMap<ObjectId, String>,
    /// When a postponed repair is due, or the report of a repeated one ends.
    pub repair_deadline: Option<Timestamp>,
    /// Whether the last plan has left a deletion for when every kind can be listed.
    pub has_postponed_deletions: bool,
    /// The watched and tenant namespaces that the last plan left out.
    pub missing_namespaces: MissingNamespaces,
    /// The workloads of each tenant that has any.
    pub tenants: BTreeMap<String, Progress>,
    /// Every other Subscription in the cluster, as it is after the intents.
    pub others: Vec<Arc<Subscription>>,
    /// The gravest failure of a request to the API server, if any failed.
    pub api_error: Option<ErrorClass>,
    /// The failure, among those, that `operator` reports.
    pub operator_error: Option<ErrorClass>,
    /// Whether the spec asks for a poll of the catalogs that could not be made.
    pub is_refresh_pending: bool,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub enum OperatorState {
    /// Nothing is installed, and no install has started. The outcome's blocker says why.
    #[default]
    Absent,
    /// The reconcile ended early.
    Unknown(StatusMessage),
    Suspended {
        workloads: Progress,
    },
    /// A removed tenant's instance is half deleted, and a repair would bring it back.
    RemovingTenant(StatusMessage),
    /// The transition to `status.target` waits for this.
    TransitionWaiting(String),
    /// Kubernetes has given up on a Job or a workload of that transition, for this cause.
    RolloutFailed(String),
    TransitionFailed(StatusMessage),
    /// The installed release was applied, or needed no change.
    Applied {
        progress: Progress,
        /// Optional objects that are left out, because the cluster lacks their API.
        skipped: Vec<ObjectId>,
    },
    RepairFailed(StatusMessage),
    /// The bundle or the API server is unavailable, so drift is not repaired. The operator may be running.
    RepairUnavailable {
        cause: StatusMessage,
        workloads: Progress,
    },
    /// The uninstall has started, and waits for this.
    UninstallWaiting(StatusMessage),
    /// The uninstall cannot start or continue.
    UninstallBlocked(StatusMessage),
}

/// A tenant that has left `spec.tenants` and whose instance is still there.
#[derive(Debug, Clone, PartialEq)]
pub struct PendingRemoval {
    pub tenant: String,
    pub cause: StatusMessage,
    /// Whether the instance has to keep running meanwhile.
    pub needs_operator: bool,
}

impl Outcome {
    /// Before any intent has run.
    pub fn new(observed: &Observation) -> Self {
        Self {
            choice: observed
                .choice
                .clone()
                .map(|it| it.map_err(|refusal| refusal.status_message())),
            changed_content: observed.changed_content.clone(),
            requires_revision: observed.next_revision.as_ref().map(|it| it.is_required),
            mirror_blocker: observed.mirror_blocker.clone(),
            api_error: observed.api_error,
            ..Self::default()
        }
    }

    /// Why a tenant's instance is half deleted, if one is. A repair would bring it back.
    pub fn half_removed_tenant(&self) -> Option<&StatusMessage> {
        let removal = self.pending_removals.iter().find(|removal| !removal.needs_operator)?;
        Some(&removal.cause)
    }

    pub fn note_api_error(&mut self, class: Option<ErrorClass>) {
        self.api_error = self.api_error.max(class);
    }

    pub(super) fn blocker_cause(&self) -> Option<&StatusMessage> {
        self.blocker.as_ref().map(|blocker| &blocker.cause)
    }

    pub(super) fn skipped(&self) -> &[ObjectId] {
        match &self.operator {
            OperatorState::Applied { skipped, .. } => skipped,
            _ => &[],
        }
    }
}

impl OperatorState {
    /// Whether the reconcile got as far as following the channel of a live Subscription.
    pub fn follows_channel(&self) -> bool {
        !matches!(
            self,
            Self::Unknown(_)
                | Self::Suspended { .. }
                | Self::UninstallWaiting(_)
                | Self::UninstallBlocked(_)
        )
    }
}
