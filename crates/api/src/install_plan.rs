//! The InstallPlan kind.

use kube_derive::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Finding, digest::Digest, version::Version};

/// Which move this records.
#[derive(Debug, Clone, PartialEq, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    crates(kube_core = "::kube_core"),
    group = "oplift.dev",
    version = "v1alpha1",
    kind = "InstallPlan",
    doc = "The controller's record of one move between versions. Editing it has no effect.",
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
    /// The Subscription that moved.
    pub subscription: String,

    /// The version before; absent for an install.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub from: Option<Version>,

    /// The version after.
    #[schemars(with = "String")]
    pub to: Version,

    /// The digest of the new bundle's image.
    #[schemars(with = "String")]
    pub digest: Digest,
}

/// What was planned, and how it went.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct InstallPlanStatus {
    /// Pending: checked, and waiting for its approval or its time. Blocked: nothing was changed.
    /// Running. Failed: not healthy in time, and still awaited. Complete. Superseded: given up.
    pub phase: Phase,

    /// The first 200 steps, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<StepSummary>,

    /// The first 50 findings, the gravest first.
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
    /// What is done, such as create, update, wait or delete.
    pub action: String,
    /// The object that it is done to.
    pub object: String,
}

impl InstallPlan {
    /// Its place among its Subscription's plans, which ends its name.
    pub fn number(&self) -> u64 {
        let name = self.metadata.name.as_deref().unwrap_or_default();
        name.rsplit('-').next().and_then(|digits| digits.parse().ok()).unwrap_or(0)
    }
}
