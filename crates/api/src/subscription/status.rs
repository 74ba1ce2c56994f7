//! A Subscription's status.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ChartRevision, ContestedField, HookProgress};
use crate::{
    Dependencies, Mirror, ObjectId, Reason, conditions,
    digest::{DIGEST_PATTERN, Digest},
    version::{VERSION_PATTERN, Version},
};

/// The installed version, and the progress of any install, upgrade or uninstall.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SubscriptionStatus {
    /// The last release that was installed completely.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub installed: Option<Release>,

    /// The tool that previously managed the operator, if it was adopted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adopted_from: Option<String>,

    /// When the last upgrade finished. Unset after a first install.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upgraded_at: Option<Time>,

    /// The release that is being installed now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<Target>,

    /// The version that an upgrade would install, or a newer version that is being held back. The
    /// UpgradeAvailable condition explains why it is not installed yet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", regex(pattern = VERSION_PATTERN))]
    pub available: Option<Version>,

    /// The version to install next, while that has not started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next: Option<NextVersion>,

    /// The earliest expiry time among the operator's serving certificates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub certificate_expires_at: Option<Time>,

    /// The name of the latest InstallPlan.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan: Option<String>,

    /// Every object that belongs to the operator. An object is listed before it is created, and
    /// stays listed until it is gone.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(with = "Vec<ObjectId>")]
    pub inventory: BTreeSet<ObjectId>,

    /// The ownerReferences that were removed while their owner is recreated, and are still to be
    /// put back.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(with = "Vec<Detached>")]
    pub detached: BTreeSet<Detached>,

    /// The fields that the release sets and that another controller has changed.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(with = "Vec<ContestedField>")]
    pub contested: BTreeSet<ContestedField>,

    /// Which of the chart's hooks have run.
    #[serde(default, skip_serializing_if = "HookProgress::is_empty")]
    pub hooks: HookProgress,

    /// The state of each tenant's instance.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tenants: Vec<TenantStatus>,

    /// The APIs that the operator provides and the dependencies that it requires. Recorded here so
    /// that dependencies can be resolved when the catalog is unavailable.
    #[serde(default, skip_serializing_if = "Dependencies::is_empty")]
    pub contract: Dependencies,

    /// The packages that the next install or upgrade is waiting for.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub awaited: BTreeSet<String>,

    /// The CRDs that may pass to another package, or have passed, because the installed or the next
    /// release lacks them.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(with = "Vec<ObjectId>")]
    pub relinquished: BTreeSet<ObjectId>,

    /// The Services that only earlier releases had. An uninstall removes the webhooks and APIServices
    /// that still call them.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(with = "Vec<ObjectId>")]
    pub former_services: BTreeSet<ObjectId>,

    /// The Subscriptions that depend on this operator.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub needed_by: Vec<String>,

    /// The last value of the oplift.dev/refresh annotation that the controller has handled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refreshed: Option<String>,

    /// The Ready condition is always present. Reconciling, Stalled, UpgradeAvailable, Deprecated,
    /// Skipped, NamespaceMissing, MirrorsPending, ContentChanged, Contested, Unneeded and TenantLeaving
    /// are present when they apply.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,

    /// The last generation of the spec that was applied to the operator's objects.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub applied_generation: Option<i64>,

    /// The generation of the spec that this status describes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Release {
    /// The bundle's version.
    #[schemars(with = "String", regex(pattern = VERSION_PATTERN))]
    pub version: Version,
    /// The bundle's name in its catalog.
    pub bundle: String,
    /// The repository that the bundle or chart was pulled from.
    pub repository: String,
    /// The digest of the bundle's image, or of the chart's archive.
    #[schemars(with = "String", regex(pattern = DIGEST_PATTERN))]
    pub digest: Digest,
    /// The Catalog that listed the bundle. Empty for an uploaded chart.
    pub catalog: String,
    /// The namespace that the operator runs in.
    pub namespace: String,
    /// The Catalog's registry mirrors, as applied to the operator's pods.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mirrors: Vec<Mirror>,
    /// Set if the release was rendered from a Helm chart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chart: Option<ChartRevision>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NextVersion {
    /// The version, as an approval or a pin names it.
    #[schemars(with = "String", regex(pattern = VERSION_PATTERN))]
    pub version: Version,
    /// The bundle's name in its catalog.
    pub bundle: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Target {
    #[serde(flatten)]
    pub release: Release,
    /// When the install of this release started.
    pub started_at: Time,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Detached {
    /// The object that lost the ownerReference.
    pub object: ObjectId,
    /// The owner that is recreated.
    pub owner: ObjectId,
    /// The field of that name in the ownerReference.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub controller: Option<bool>,
    /// The field of that name in the ownerReference.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub block_owner_deletion: Option<bool>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TenantStatus {
    /// The tenant's namespace.
    pub namespace: String,
    /// Whether the instance's pods are ready.
    pub ready: bool,
    /// What the instance is waiting for, if it is not ready.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

impl Release {
    pub fn revision(&self) -> Option<u32> {
        self.chart.as_ref().map(|chart| chart.revision)
    }
}

impl SubscriptionStatus {
    /// Records the dependencies. During a transition the old pods still run, so their requirements
    /// are kept too.
    pub fn set_dependencies(&mut self, mut dependencies: Dependencies) {
        if self.target.is_some() && self.installed.is_some() {
            dependencies.needs.append(&mut self.contract.needs);
            dependencies.needs.sort();
            dependencies.needs.dedup();
        }
        self.contract = dependencies;
    }

    pub fn is_half_adopted(&self) -> bool {
        self.installed.is_none() && self.adopted_from.is_some()
    }

    /// Whether the operator has run, under oplift or under the manager that it is being adopted from.
    pub fn has_run(&self) -> bool {
        self.installed.is_some() || self.adopted_from.is_some()
    }

    /// Whether the transition in progress has timed out, or Kubernetes has given up on a part of it.
    pub fn has_failed(&self) -> bool {
        let stalled = conditions::find(&self.conditions, conditions::STALLED);
        let is_failure = |stalled| {
            Reason::TimedOut.is_reason_of(stalled) || Reason::RolloutFailed.is_reason_of(stalled)
        };
        self.target.is_some() && stalled.is_some_and(is_failure)
    }

    /// The release that the cluster's objects are meant to match: the target, else the installed one.
    pub fn current(&self) -> Option<&Release> {
        let target = self.target.as_ref().map(|target| &target.release);
        target.or(self.installed.as_ref())
    }
}
