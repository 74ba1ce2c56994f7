//! The InstallPlan kind.

use kube_derive::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Finding,
    digest::{DIGEST_PATTERN, Digest},
    version::{VERSION_PATTERN, Version},
};

/// The Subscription and the versions that this plan applies to.
#[derive(Debug, Clone, PartialEq, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    crates(kube_core = "::kube_core"),
    group = "oplift.dev",
    version = "v1alpha1",
    kind = "InstallPlan",
    doc = "The controller's record of one install, upgrade or rollback. Editing it has no effect.",
    status = "InstallPlanStatus",
    shortname = "opplan",
    category = "oplift",
    printcolumn = r#"{"name": "Subscription", "type": "string", "jsonPath": ".spec.subscription"}"#,
    printcolumn = r#"{"name": "From", "type": "string", "jsonPath": ".spec.from"}"#,
    printcolumn = r#"{"name": "To", "type": "string", "jsonPath": ".spec.to"}"#,
    printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
pub struct InstallPlanSpec {
    /// The name of the Subscription that this plan belongs to.
    pub subscription: String,

    /// The previously installed version. Unset for a first install.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", regex(pattern = VERSION_PATTERN))]
    pub from: Option<Version>,

    /// The version that this plan installs.
    #[schemars(with = "String", regex(pattern = VERSION_PATTERN))]
    pub to: Version,

    /// The digest of the new bundle's image, or of the chart's archive.
    #[schemars(with = "String", regex(pattern = DIGEST_PATTERN))]
    pub digest: Digest,

    /// For a chart: the revision that this plan installs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<u32>,
}

/// The plan's steps, the results of its checks, and its progress.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct InstallPlanStatus {
    /// Pending: checks passed, and the plan is waiting for approval or for its scheduled time.
    /// Blocked: a check failed and nothing was changed. Running: the steps are being applied.
    /// Failed: the operator did not become healthy before the timeout, or its rollout failed; the
    /// controller keeps waiting for it. Complete: the version is installed. Superseded: the plan was abandoned.
    pub phase: Phase,

    /// The first 200 steps, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<StepSummary>,

    /// The first 50 results of the preflight checks, most severe first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Finding>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    Pending,
    Blocked,
    Running,
    Failed,
    Complete,
    Superseded,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct StepSummary {
    /// The action, such as create, update, wait or delete.
    pub action: String,
    /// The object that the action applies to.
    pub object: String,
}

impl InstallPlan {
    /// The plan's sequence number within its Subscription, taken from the end of its name.
    pub fn number(&self) -> u64 {
        let name = self.metadata.name.as_deref().unwrap_or_default();
        // Parsing as `u32` leaves room to add one, whatever the object was named.
        let number = name.rsplit('-').next().and_then(|digits| digits.parse::<u32>().ok());
        number.map_or(0, u64::from)
    }
}
