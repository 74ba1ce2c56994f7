//! The Subscription kind.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube_derive::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Class, Config, DNS_LABEL, Dependencies, GoDuration, Mirror, ObjectId, Reason, Upgrade,
    conditions, digest::Digest, labels, version::Version,
};

/// Which operator to run, and how to upgrade and remove it. Every field is optional.
#[derive(Debug, Clone, Default, PartialEq, CustomResource, KubeSchema, Serialize, Deserialize)]
#[kube(
    crates(kube_core = "::kube_core"),
    group = "oplift.dev",
    version = "v1alpha1",
    kind = "Subscription",
    doc = "An operator to install and keep up to date. Deleting it uninstalls the operator.",
    status = "SubscriptionStatus",
    shortname = "opsub",
    category = "oplift",
    printcolumn = r#"{"name": "Installed", "type": "string", "jsonPath": ".status.installed.version"}"#,
    printcolumn = r#"{"name": "Available", "type": "string", "jsonPath": ".status.available"}"#,
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name": "Status", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Catalog", "type": "string", "priority": 1, "jsonPath": ".status.installed.catalog"}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "priority": 1, "jsonPath": ".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
// A field's own rule does not run when the field is absent on either side.
#[x_kube(
    crates(kube_core = "::kube_core"),
    validation = Rule::new("has(self.__namespace__) == has(oldSelf.__namespace__) && (!has(self.__namespace__) || self.__namespace__ == oldSelf.__namespace__)")
        .message("spec.namespace is immutable; to move the operator, uninstall it with the policy KeepData and install it again"),
    validation = Rule::new("!has(self.tenants) || (!has(self.__namespace__) && !has(self.watchNamespaces))")
        .message("spec.tenants stands in for spec.namespace and spec.watchNamespaces; remove those"),
    validation = Rule::new("has(self.tenants) == has(oldSelf.tenants)")
        .message("spec.tenants cannot be added or removed as a whole; uninstall with the policy KeepData, and install again")
)]
#[serde(rename_all = "camelCase")]
pub struct SubscriptionSpec {
    /// The package to install. The default is the Subscription's name. Immutable.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = DNS_LABEL), length(max = 63))]
    pub package: Option<String>,

    /// The Catalog to install from. The default is the one of highest priority that has the
    /// package; after that the operator stays with it until this field says otherwise.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub catalog: Option<String>,

    /// The channel to follow. The default is the package's default channel.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub channel: Option<String>,

    /// A range such as "~1.29" or ">=1.2.0 <2.0.0", or an exact version, which never floats.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256))]
    pub version: Option<String>,

    /// Where the operator runs; created if absent. The default is the bundle's own or suggested
    /// namespace, else `<package>-system`. Immutable.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = DNS_LABEL), length(max = 63))]
    pub namespace: Option<String>,

    /// The namespaces that the operator serves; its roles and webhooks are narrowed to them. The
    /// default is all of them where the bundle allows that, else the operator's own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(regex(pattern = DNS_LABEL)))]
    pub watch_namespaces: Vec<String>,

    /// Runs one instance in each of these namespaces, serving that one alone, and all at one version.
    /// Taking one off the list uninstalls it there, by uninstall.policy.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1), inner(regex(pattern = DNS_LABEL)))]
    pub tenants: Vec<String>,

    /// Changes to the operator's Deployments and other objects.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config: Option<Config>,

    /// What the bundle needs from other operators.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dependencies: Option<DependenciesSpec>,

    /// Takes over the operator, at the version that runs, if Helm, OLM or kubectl installed it. It
    /// has no effect after the first install. `oplift adopt` also keeps the install's settings.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adopt: Option<bool>,

    /// Stops installs, upgrades and repairs. Deleting the Subscription still uninstalls.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suspend: Option<bool>,

    /// How the operator moves between versions.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upgrade: Option<Upgrade>,

    /// What deleting the Subscription does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uninstall: Option<Uninstall>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DependenciesSpec {
    /// Whether to subscribe to missing providers, or only to report them. The default is true.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub install: Option<bool>,

    /// Required packages that are provided by other means.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub external_packages: Vec<String>,

    /// API groups that are provided by other means. The bundle's own CRDs of these groups are
    /// left to their owner.
    #[serde(default, skip_serializing_if = "Vec::is_empty", rename = "externalAPIGroups")]
    pub external_api_groups: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Uninstall {
    /// DeleteIfUnused, the default, removes everything unless users' custom resources exist, and
    /// waits while they do. DeleteAll removes those too. KeepData removes the operator and keeps
    /// CRDs and resources. Orphan leaves everything running. It can be changed while a delete waits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub policy: Option<UninstallPolicy>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum UninstallPolicy {
    #[default]
    DeleteIfUnused,
    DeleteAll,
    KeepData,
    Orphan,
}

/// What is installed, and what is happening to it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SubscriptionStatus {
    /// The last release that was installed completely.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub installed: Option<Release>,

    /// Who had installed the operator, if it was adopted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adopted_from: Option<String>,

    /// When the last hop was completed. A first install is none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upgraded_at: Option<Time>,

    /// The release that is being installed now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<Target>,

    /// The version that an upgrade would lead to, or else a newer one that is held back. UpgradeAvailable says why it waits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub available: Option<Version>,

    /// When the first of the operator's serving certificates expires, unless it is renewed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub certificate_expires_at: Option<Time>,

    /// The name of the latest InstallPlan.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan: Option<String>,

    /// Every object that belongs to the operator. One is listed before it is written, and until it is gone.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(with = "Vec<ObjectId>")]
    pub inventory: BTreeSet<ObjectId>,

    /// How each tenant's instance is doing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tenants: Vec<TenantStatus>,

    /// What the operator provides and needs, so that others can go by it with no catalog.
    #[serde(default, skip_serializing_if = "Dependencies::is_empty")]
    pub contract: Dependencies,

    /// The packages that the next move waits for.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub awaited: BTreeSet<String>,

    /// The Subscriptions that need this operator.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub needed_by: Vec<String>,

    /// The last value of the annotation oplift.dev/refresh that the catalogs were polled for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refreshed: Option<String>,

    /// Ready, and where they apply Reconciling, Stalled, UpgradeAvailable, Deprecated, Skipped, MirrorsPending, Unneeded and TenantLeaving.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,

    /// The last generation of the spec that the operator's objects were made to match.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub applied_generation: Option<i64>,

    /// The generation of the spec that this status describes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Release {
    /// The bundle's version.
    #[schemars(with = "String")]
    pub version: Version,
    /// The bundle's name in its catalog.
    pub bundle: String,
    /// The repository that the bundle was pulled from.
    pub repository: String,
    /// The digest of the bundle's image.
    #[schemars(with = "String")]
    pub digest: Digest,
    /// The Catalog that listed the bundle.
    pub catalog: String,
    /// The namespace that the operator runs in.
    pub namespace: String,
    /// The Catalog's mirrors, as the operator's pods use them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mirrors: Vec<Mirror>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Target {
    #[serde(flatten)]
    pub release: Release,
    /// When the move to this release began.
    pub started_at: Time,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TenantStatus {
    /// The tenant's namespace.
    pub namespace: String,
    /// Whether its pods run as they should.
    pub ready: bool,
    /// What it is waiting for, if anything.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

impl Subscription {
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn package(&self) -> &str {
        self.spec.package.as_deref().unwrap_or(self.name())
    }

    /// Whether it has won its package. Until then it has written nothing.
    pub fn holds_package(&self) -> bool {
        self.metadata.finalizers.iter().flatten().any(|name| name == labels::FINALIZER)
    }

    /// The Catalog that it is bound to: the one that it names, else the one that it came from.
    pub fn catalog(&self) -> Option<&str> {
        let named = self.spec.catalog.as_deref().filter(|name| !name.is_empty());
        named.or_else(|| Some(&self.status.as_ref()?.current()?.catalog))
    }

    /// Whether the status describes the current spec.
    pub fn is_observed(&self) -> bool {
        self.status
            .as_ref()
            .is_some_and(|status| status.observed_generation == self.metadata.generation)
    }

    pub fn is_ready(&self) -> bool {
        self.is_observed()
            && self
                .status
                .as_ref()
                .is_some_and(|status| conditions::is_true(&status.conditions, conditions::READY))
    }

    pub fn awaited(&self) -> &BTreeSet<String> {
        static NONE: BTreeSet<String> = BTreeSet::new();
        self.status.as_ref().map_or(&NONE, |status| &status.awaited)
    }

    /// Whether no request for a poll is waiting.
    pub fn has_refreshed(&self) -> bool {
        let answered = self.status.as_ref().and_then(|status| status.refreshed.as_deref());
        self.is_deleting() || labels::annotation(&self.metadata, labels::REFRESH) == answered
    }

    pub fn is_deleting(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }
}

impl SubscriptionSpec {
    pub fn uninstall_policy(&self) -> UninstallPolicy {
        self.uninstall.as_ref().and_then(|u| u.policy).unwrap_or_default()
    }

    pub fn timeout(&self) -> GoDuration {
        let chosen = self.upgrade.as_ref().and_then(|upgrade| upgrade.timeout);
        chosen.unwrap_or_else(|| GoDuration::minutes(10))
    }

    /// The listed tenants, and those that were and still have an instance.
    pub fn active_tenants(&self, status: &SubscriptionStatus) -> BTreeSet<String> {
        let workloads = status
            .inventory
            .iter()
            .filter(|id| !self.tenants.is_empty() && id.class() == Class::Workload);
        workloads
            .filter_map(|id| id.namespace.clone())
            .chain(self.tenants.iter().cloned())
            .collect()
    }

    /// An adoption that has begun is finished, whatever becomes of the field.
    pub fn is_adopting(&self, status: &SubscriptionStatus) -> bool {
        status.is_half_adopted() || (self.adopt == Some(true) && status.installed.is_none())
    }

    pub fn installs_dependencies(&self) -> bool {
        self.dependencies.as_ref().is_none_or(|declared| declared.install != Some(false))
    }

    pub fn upgrade(&self) -> Upgrade {
        self.upgrade.clone().unwrap_or_default()
    }
}

impl SubscriptionStatus {
    /// During a move the old pods still run, so their needs hold as well.
    pub fn set_contract(&mut self, mut contract: Dependencies) {
        if self.target.is_some() && self.installed.is_some() {
            contract.needs.append(&mut self.contract.needs);
            contract.needs.sort();
            contract.needs.dedup();
        }
        self.contract = contract;
    }

    pub fn is_half_adopted(&self) -> bool {
        self.installed.is_none() && self.adopted_from.is_some()
    }

    /// Whether the move under way was tried for its whole timeout.
    pub fn has_failed(&self) -> bool {
        let stalled = conditions::find(&self.conditions, conditions::STALLED);
        self.target.is_some()
            && stalled.is_some_and(|stalled| Reason::TimedOut.is_reason_of(stalled))
    }

    /// The release that the cluster's objects are meant to match: the target, else the installed one.
    pub fn current(&self) -> Option<&Release> {
        let target = self.target.as_ref().map(|target| &target.release);
        target.or(self.installed.as_ref())
    }
}
