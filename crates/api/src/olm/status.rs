//! What oplift reports.

use k8s_openapi::{
    api::core::v1::ObjectReference,
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What is installed, and what comes next.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SubscriptionStatus {
    /// AtLatestKnown, UpgradeAvailable, UpgradePending or UpgradeFailed.
    pub state: SubscriptionState,
    /// The version being moved to, or else the installed one.
    #[serde(rename = "currentCSV")]
    pub current_csv: Option<String>,
    /// The last version that was installed completely.
    #[serde(rename = "installedCSV")]
    pub installed_csv: Option<String>,
    /// The InstallPlan of currentCSV.
    pub install_plan_ref: Option<ObjectReference>,
    /// The same, for older clients.
    pub installplan: Option<OldPlanReference>,
    /// That plan's spec.generation.
    pub install_plan_generation: Option<i64>,
    /// The state of the CatalogSource that the spec names.
    pub catalog_health: Option<Vec<CatalogHealth>>,
    /// CatalogSourcesUnhealthy is always present, and the others while they are true.
    pub conditions: Vec<Condition>,
    /// When this status last changed.
    pub last_updated: Time,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SubscriptionState {
    AtLatestKnown,
    UpgradeAvailable,
    UpgradePending,
    UpgradeFailed,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OldPlanReference {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uuid: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CatalogHealth {
    pub catalog_source_ref: ObjectReference,
    pub healthy: bool,
    pub last_updated: Time,
}

/// The namespaces that the spec stands for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OperatorGroupStatus {
    /// The namespaces. One empty name stands for all.
    pub namespaces: Option<Vec<String>>,
    /// Present while the group cannot be used, or a field has no effect.
    pub conditions: Option<Vec<Condition>>,
    /// When this status last changed.
    pub last_updated: Time,
}

/// Whether the catalog can be used.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CatalogSourceStatus {
    /// The result of the last poll.
    pub connection_state: ConnectionState,
    /// Why the catalog cannot be used.
    pub reason: Option<String>,
    /// The cause and the way out.
    pub message: Option<String>,
    /// Present while the catalog cannot be used, or a field has no effect.
    pub conditions: Option<Vec<Condition>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConnectionState {
    /// CONNECTING, READY or `TRANSIENT_FAILURE`.
    pub last_observed_state: Connectivity,
    /// When this status last changed.
    pub last_connect: Time,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Connectivity {
    Connecting,
    Ready,
    TransientFailure,
}

/// The plan's progress, and the findings of its checks.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct InstallPlanStatus {
    /// RequiresApproval, Installing, Complete or Failed. A failed plan goes on once its cause is fixed.
    pub phase: PlanPhase,
    /// What the plan waits for, or why it has failed.
    pub message: Option<String>,
    /// The name of the CatalogSource.
    pub catalog_sources: Vec<String>,
    /// The ClusterServiceVersion that the plan installs.
    pub plan: Vec<Step>,
    /// Installed once the plan has ended, and Findings if the checks have any.
    pub conditions: Option<Vec<Condition>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PlanPhase {
    RequiresApproval,
    Installing,
    Complete,
    Failed,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    pub resolving: String,
    pub resource: StepResource,
    pub status: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StepResource {
    pub group: String,
    pub version: String,
    pub kind: String,
    pub name: String,
    pub source_name: String,
    pub source_namespace: String,
}

/// The state of the operator.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CsvStatus {
    /// Installing, Succeeded, Failed, Unknown, Replacing or Deleting.
    pub phase: CsvPhase,
    /// The phase's cause, as one of OLM's reasons.
    pub reason: String,
    /// The cause and the way out.
    pub message: String,
    /// The operator's CRDs, once it is installed.
    pub requirement_status: Option<Vec<RequirementStatus>>,
    /// When this status last changed.
    pub last_update_time: Time,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum CsvPhase {
    Installing,
    Succeeded,
    Failed,
    Unknown,
    Replacing,
    Deleting,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RequirementStatus {
    pub group: String,
    pub version: String,
    pub kind: String,
    pub name: String,
    pub status: String,
    pub message: String,
}
