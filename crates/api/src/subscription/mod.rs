//! The Subscription kind.

mod chart;
mod dependencies;
mod other_writers;
mod status;

use std::collections::BTreeSet;

use kube_derive::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::{
    chart::{
        ChartRevision, HookPolicy, HookProgress, HookResult, Rollback, ValuesKind, ValuesReference,
    },
    dependencies::DependenciesSpec,
    other_writers::{ContestedField, IgnoreDifference},
    status::{Detached, NextVersion, Release, SubscriptionStatus, Target, TenantStatus},
};
use crate::{
    Class, Config, DNS_LABEL, DNS_SUBDOMAIN, GoDuration, RawExtension, Upgrade, conditions,
    digest::{DIGEST_PATTERN, Digest},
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
    derive = "PartialEq",
    category = "oplift",
    printcolumn = r#"{"name": "Installed", "type": "string", "jsonPath": ".status.installed.version"}"#,
    printcolumn = r#"{"name": "Available", "type": "string", "jsonPath": ".status.available"}"#,
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name": "Status", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Catalog", "type": "string", "priority": 1, "jsonPath": ".status.installed.catalog"}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "priority": 1, "jsonPath": ".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
// These rules are on the spec because a rule on a field is skipped when the old or new value is
// absent.
#[x_kube(
    crates(kube_core = "::kube_core"),
    validation = Rule::new("has(self.tenants) != has(oldSelf.tenants) || (has(self.__namespace__) == has(oldSelf.__namespace__) && (!has(self.__namespace__) || self.__namespace__ == oldSelf.__namespace__))")
        .message("spec.namespace is immutable; to move the operator, uninstall it with the policy KeepData and install it again"),
    validation = Rule::new("has(self.releaseName) == has(oldSelf.releaseName) && (!has(self.releaseName) || self.releaseName == oldSelf.releaseName)")
        .message("spec.releaseName is immutable; to rename the release, uninstall it with the policy KeepData and install it again"),
    validation = Rule::new("!has(self.uploadedChart) || !has(self.catalog)")
        .message("spec.uploadedChart replaces spec.catalog; remove one of them"),
    validation = Rule::new("!has(self.tenants) || (!has(self.__namespace__) && !has(self.watchNamespaces))")
        .message("spec.tenants replaces spec.namespace and spec.watchNamespaces; remove those"),
    validation = Rule::new("!has(self.tenants) || has(oldSelf.tenants) || (has(oldSelf.__namespace__) && has(oldSelf.watchNamespaces) && size(oldSelf.watchNamespaces) == 1 && oldSelf.watchNamespaces[0] == oldSelf.__namespace__ && oldSelf.__namespace__ in self.tenants)")
        .message("spec.tenants cannot be added as a whole, unless it lists a spec.namespace that was also the only watched one; uninstall with the policy KeepData, and install again"),
    validation = Rule::new("has(self.tenants) || !has(oldSelf.tenants) || (has(self.__namespace__) && size(oldSelf.tenants) == 1 && oldSelf.tenants[0] == self.__namespace__)")
        .message("spec.tenants cannot be removed as a whole, unless its only tenant becomes spec.namespace; uninstall with the policy KeepData, and install again")
)]
#[serde(rename_all = "camelCase")]
pub struct SubscriptionSpec {
    /// The package to install. Defaults to the Subscription's name. Immutable.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = DNS_LABEL), length(max = 63))]
    pub package: Option<String>,

    /// The Catalog to install from. Defaults to the highest-priority Catalog that has the package.
    /// Once installed, the operator keeps using that Catalog until this field names another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub catalog: Option<String>,

    /// The channel to follow. Defaults to the package's default channel.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub channel: Option<String>,

    /// The versions to allow: a range such as "~1.29" or ">=1.2.0 <2.0.0", or an exact version,
    /// which pins the operator to it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256))]
    pub version: Option<String>,

    /// The namespace to run the operator in, created if it does not exist. Defaults to the
    /// namespace that the bundle uses or suggests, and otherwise to `<package>-system`. Immutable.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = DNS_LABEL), length(max = 63))]
    pub namespace: Option<String>,

    /// The namespaces that the operator watches. Its roles and webhooks are limited to them.
    /// Defaults to all namespaces if the bundle supports that, and otherwise to the operator's own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(regex(pattern = DNS_LABEL)))]
    pub watch_namespaces: Vec<String>,

    /// Runs a separate instance of the operator in each of these namespaces. Each instance watches
    /// only its own namespace, and all run the same version. Removing a namespace from the list
    /// uninstalls that instance according to uninstall.policy.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1), inner(regex(pattern = DNS_LABEL)))]
    pub tenants: Vec<String>,

    /// Whether to create the operator's namespace, or a tenant's, if it does not exist. Defaults to
    /// true. If false, the operators that this one needs are installed in its namespace too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub create_namespace: Option<bool>,

    /// Customizes the operator's Deployments and other objects.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config: Option<Config>,

    /// For a chart: the name of the Helm release. Defaults to the Subscription's name. Immutable.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = DNS_SUBDOMAIN), length(max = 53))]
    pub release_name: Option<String>,

    /// For a chart: Secrets and ConfigMaps that hold values. Later entries are merged over earlier
    /// ones. A change of their content is checked and applied like an upgrade.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub values_from: Vec<ValuesReference>,

    /// For a chart: values, which are merged over valuesFrom.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub values: Option<RawExtension>,

    /// For a chart: Run (the default) runs its hooks, and Skip runs none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hooks: Option<HookPolicy>,

    /// For a chart: the namespaces in which its templates may read Secrets with lookup, in addition
    /// to the operator's own. "*" allows all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lookup_secrets_in: Vec<String>,

    /// The digest of a chart that `oplift install` or `oplift upgrade --chart` has stored in the
    /// cluster. It is used instead of a Catalog.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", regex(pattern = DIGEST_PATTERN))]
    pub uploaded_chart: Option<Digest>,

    /// For a chart: goes back to a stored revision, as `oplift rollback` does. The operator stays
    /// there until it is given other values or another version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollback: Option<Rollback>,

    /// Fields that are set when their object is created, and are then left alone by repairs and
    /// upgrades.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ignore_differences: Vec<IgnoreDifference>,

    /// How to satisfy the bundle's dependencies on other operators.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dependencies: Option<DependenciesSpec>,

    /// Adopts an existing installation made by Helm, OLM or kubectl, at its running version. Has no
    /// effect after the first install. A chart's values must be those of its Helm release. Use
    /// `oplift adopt` to also carry over the installation's settings.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adopt: Option<bool>,

    /// Pauses installs, upgrades and drift repair. Deleting the Subscription still uninstalls the
    /// operator.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suspend: Option<bool>,

    /// Whether Ready waits until each fail-closed or conversion webhook that calls one of the
    /// operator's Services has a caBundle. Defaults to true. Set it to false if the API server
    /// trusts their certificates without one.
    #[serde(default, rename = "requireCABundles", skip_serializing_if = "Option::is_none")]
    pub require_ca_bundles: Option<bool>,

    /// Controls when and how the operator is upgraded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upgrade: Option<Upgrade>,

    /// Controls what happens when the Subscription is deleted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uninstall: Option<Uninstall>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Uninstall {
    /// DeleteIfUnused (the default) waits until users have deleted their custom resources, then
    /// removes the operator with its CRDs. DeleteAll also deletes those custom resources. KeepData
    /// removes the operator but keeps its CRDs and custom resources. Orphan leaves everything
    /// running. The policy can be changed while a deletion is waiting.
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

impl Subscription {
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn package(&self) -> &str {
        self.spec.package.as_deref().unwrap_or(self.name())
    }

    /// The Catalog named in the spec, or else the one that the current release came from.
    pub fn catalog(&self) -> Option<&str> {
        let named = self.spec.catalog.as_deref().filter(|name| !name.is_empty());
        let current = || Some(self.status.as_ref()?.current()?.catalog.as_str());
        named.or_else(|| current().filter(|name| !name.is_empty()))
    }

    pub fn release_name(&self) -> &str {
        self.spec.release_name.as_deref().unwrap_or(self.name())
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

    /// The tenants in the spec, plus removed tenants whose instance still exists.
    pub fn active_tenants(&self, status: &SubscriptionStatus) -> BTreeSet<String> {
        if self.tenants.is_empty() {
            return BTreeSet::new();
        }
        let workloads = status.inventory.iter().filter(|id| id.class() == Class::Workload);
        workloads
            .filter_map(|id| id.namespace.clone())
            .chain(self.tenants.iter().cloned())
            .collect()
    }

    /// Whether an adoption is requested or in progress. Once started, it continues even if
    /// `spec.adopt` is unset.
    pub fn is_adopting(&self, status: &SubscriptionStatus) -> bool {
        status.is_half_adopted() || (self.adopt == Some(true) && status.installed.is_none())
    }

    pub fn installs_dependencies(&self) -> bool {
        self.dependencies.as_ref().is_none_or(|declared| declared.install != Some(false))
    }

    /// Whether the group is in `dependencies.externalAPIGroups`.
    pub fn leaves_group(&self, group: &str) -> bool {
        self.dependencies.iter().flat_map(|it| &it.external_api_groups).any(|it| it == group)
    }

    /// Whether the package is in `dependencies.externalPackages`.
    pub fn waives_package(&self, package: &str) -> bool {
        self.dependencies.iter().flat_map(|it| &it.external_packages).any(|it| it == package)
    }

    pub fn creates_namespace(&self) -> bool {
        self.create_namespace != Some(false)
    }

    /// The namespaces that it names for the operator to run in.
    pub fn namespaces(&self) -> impl Iterator<Item = &String> {
        self.namespace.iter().chain(&self.tenants)
    }

    pub fn requires_ca_bundles(&self) -> bool {
        self.require_ca_bundles != Some(false)
    }

    pub fn upgrade(&self) -> Upgrade {
        self.upgrade.clone().unwrap_or_default()
    }
}
