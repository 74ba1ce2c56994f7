//! What the install planner is given.

use std::collections::{BTreeMap, BTreeSet};

use oplift_api::{Detached, ObjectId, Release, UninstallPolicy};
use oplift_format::object::Live;
use serde_json::Value;

use super::{hooks::Hooks, newer_crd::CrdRollback, webhooks::EntryId};
use crate::{adopt::Adoption, deletion::Analysis, other_writers::FieldDecisions, rollout::Rollout};

/// The live state of a release's objects and of those in the inventory.
#[derive(Debug, Clone, Default)]
pub struct Observed {
    pub live: Live,
    /// Those of them that are proven to be the operator's.
    pub owned: BTreeSet<ObjectId>,
    /// The CRDs that were the operator's, and may be another's by now.
    pub relinquished: BTreeSet<ObjectId>,
    /// The live CRDs that differ from the release's.
    pub crds: BTreeMap<ObjectId, Value>,
    /// What a dry run has shown cannot be changed in place, and the tasks that are to run again.
    pub immutable: BTreeSet<ObjectId>,
    /// What can, after this merge patch.
    pub conflicts: BTreeMap<ObjectId, Value>,
    /// The Secrets in which applying the release replaces or removes a value.
    pub replaced_secrets: BTreeSet<ObjectId>,
    /// The objects that may be written, and that others have written to.
    pub field_decisions: BTreeMap<ObjectId, FieldDecisions>,
    /// The objects that are not repaired now, because they were only just repaired.
    pub postponed: BTreeSet<ObjectId>,
    /// The CRDs of a newer release that can go back to this release without harm, and how.
    pub restorable_crds: BTreeMap<ObjectId, CrdRollback>,
    /// The CRDs of a newer release whose conversion webhook does not answer.
    pub dead_conversions: BTreeSet<ObjectId>,
    /// The webhook entries that have rules.
    pub active_webhooks: BTreeSet<EntryId>,
    pub rollouts: BTreeMap<ObjectId, Rollout>,
    /// The broken pods that Kubernetes does not replace with the release's.
    pub stuck_pods: Live,
    /// The StatefulSets among `immutable` whose claims could go with them.
    pub claim_owners: BTreeSet<ObjectId>,
    /// Present if what another manager installed may be taken over.
    pub adoption: Option<Adoption>,
    pub is_chart: bool,
    /// None, unless it is a transition to a chart.
    pub hooks: Hooks,
    /// The answer to [`super::install::deletion_request`].
    pub deletions: Analysis,
    /// The CRDs whose schema an interrupted migration left lifted. `crds` has them restored.
    pub lifted_schemas: BTreeSet<ObjectId>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// The first plan of a transition. Nothing of it has been written yet.
    Start,
    /// A later plan of that transition.
    Resume,
    /// The release is installed, and may have drifted.
    Repair,
    /// An uninstall waits for the operator, which must run. Its custom resources are not created again.
    KeepAliveForUninstall(UninstallPolicy),
}

impl Mode {
    pub fn is_transition(self) -> bool {
        matches!(self, Self::Start | Self::Resume)
    }
}

#[derive(Debug, Clone, Copy)]
pub struct PlanInput<'a> {
    pub package: &'a str,
    pub release: &'a Release,
    pub mode: Mode,
    /// Whether some release was installed completely.
    pub is_installed: bool,
    /// Whether the plan ends only once its webhooks have a CA.
    pub awaits_ca_bundles: bool,
    pub inventory: &'a BTreeSet<ObjectId>,
    pub detached: &'a BTreeSet<Detached>,
}
