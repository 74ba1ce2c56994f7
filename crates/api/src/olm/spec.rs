//! What users write. Every field of OLM's is here, so that none is pruned before it can be reported.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube_derive::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::status::{
    CatalogSourceStatus, CsvStatus, InstallPlanStatus, OperatorGroupStatus, SubscriptionStatus,
};
use crate::RawExtension;

/// The package, and where it comes from.
#[derive(Debug, Clone, PartialEq, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    crates(kube_core = "::kube_core"),
    group = "operators.coreos.com",
    version = "v1alpha1",
    kind = "Subscription",
    namespaced,
    doc = "An operator to install in this namespace. Deleting it leaves the operator running.",
    status = "SubscriptionStatus",
    shortname = "sub",
    shortname = "subs",
    category = "olm",
    printcolumn = r#"{"name": "Package", "type": "string", "jsonPath": ".spec.name"}"#,
    printcolumn = r#"{"name": "Source", "type": "string", "jsonPath": ".spec.source"}"#,
    printcolumn = r#"{"name": "Channel", "type": "string", "jsonPath": ".spec.channel"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct SubscriptionSpec {
    /// The package.
    name: String,
    /// The name of the CatalogSource.
    source: String,
    /// The CatalogSource's namespace: this one, or the global one.
    source_namespace: String,
    /// The channel to follow. Defaults to the package's default channel.
    channel: Option<String>,
    /// Automatic (the default), or Manual to hold each version until its InstallPlan is approved.
    install_plan_approval: Option<String>,
    /// The name of the bundle to install first. Defaults to the newest in the channel.
    #[serde(rename = "startingCSV")]
    starting_csv: Option<String>,
    /// Customizes the operator's Deployments.
    config: Option<SubscriptionConfig>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct SubscriptionConfig {
    /// Replaces parts of the pods' affinity.
    affinity: Option<RawExtension>,
    /// Annotations to add to the Deployments and their pods.
    annotations: Option<BTreeMap<String, String>>,
    /// Environment variables to add.
    env: Option<Vec<RawExtension>>,
    /// Sources of environment variables to add.
    env_from: Option<Vec<RawExtension>>,
    /// Replaces the pods' node selector.
    node_selector: Option<BTreeMap<String, String>>,
    /// Replaces the containers' requests and limits.
    resources: Option<RawExtension>,
    /// Has no effect, as in OLM.
    selector: Option<RawExtension>,
    /// Tolerations to add.
    tolerations: Option<Vec<RawExtension>>,
    /// Volume mounts to add.
    volume_mounts: Option<Vec<RawExtension>>,
    /// Volumes to add.
    volumes: Option<Vec<RawExtension>>,
}

/// The namespaces to watch. With neither a list nor a selector, all.
#[derive(Debug, Clone, PartialEq, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    crates(kube_core = "::kube_core"),
    group = "operators.coreos.com",
    version = "v1",
    kind = "OperatorGroup",
    namespaced,
    doc = "The namespaces that the operators in this namespace watch.",
    status = "OperatorGroupStatus",
    shortname = "og",
    category = "olm"
)]
#[serde(rename_all = "camelCase")]
pub struct OperatorGroupSpec {
    /// The namespaces, by name.
    target_namespaces: Option<Vec<String>>,
    /// The namespaces, by their labels. It is used if targetNamespaces is empty.
    selector: Option<LabelSelector>,
    /// Not supported. While it is set, nothing is installed or upgraded in this namespace.
    service_account_name: Option<String>,
    /// Has no effect: a CRD has one owner in the cluster.
    #[serde(rename = "staticProvidedAPIs")]
    static_provided_apis: Option<bool>,
    /// Has no effect: a later release can always supersede a failed one.
    upgrade_strategy: Option<String>,
}

/// The catalog's image, and how to pull it.
#[derive(Debug, Clone, PartialEq, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    crates(kube_core = "::kube_core"),
    group = "operators.coreos.com",
    version = "v1alpha1",
    kind = "CatalogSource",
    namespaced,
    doc = "A catalog for the Subscriptions of this namespace or, in the global namespace, of all.",
    status = "CatalogSourceStatus",
    shortname = "catsrc",
    category = "olm",
    printcolumn = r#"{"name": "Display", "type": "string", "jsonPath": ".spec.displayName"}"#,
    printcolumn = r#"{"name": "Type", "type": "string", "jsonPath": ".spec.sourceType"}"#,
    printcolumn = r#"{"name": "Publisher", "type": "string", "jsonPath": ".spec.publisher"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct CatalogSourceSpec {
    /// Only grpc is supported, with an image.
    source_type: String,
    /// An image that holds a file-based catalog.
    image: Option<String>,
    /// Pull Secrets in this namespace, for the catalog and its bundles.
    secrets: Option<Vec<String>>,
    /// Decides between catalogs that offer a dependency; the highest wins.
    priority: Option<i64>,
    /// How often to look for a new image.
    update_strategy: Option<UpdateStrategy>,
    /// Not supported: oplift reads catalogs from a registry.
    address: Option<String>,
    /// Not supported: oplift reads catalogs from a registry.
    config_map: Option<String>,
    /// Has no effect: oplift runs no catalog pods.
    grpc_pod_config: Option<RawExtension>,
    /// Has no effect: oplift runs no catalog pods.
    run_as_root: Option<bool>,
    /// For display.
    display_name: Option<String>,
    /// For display.
    description: Option<String>,
    /// For display.
    publisher: Option<String>,
    /// For display.
    icon: Option<RawExtension>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct UpdateStrategy {
    /// Polling of the registry.
    registry_poll: Option<RegistryPoll>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
struct RegistryPoll {
    /// A duration, such as 10m.
    interval: Option<String>,
}

/// The version that the plan installs, and whether it may.
#[derive(Debug, Clone, PartialEq, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    crates(kube_core = "::kube_core"),
    group = "operators.coreos.com",
    version = "v1alpha1",
    kind = "InstallPlan",
    namespaced,
    doc = "The install of one version for a Subscription. Set spec.approved to let it go ahead.",
    status = "InstallPlanStatus",
    shortname = "ip",
    category = "olm",
    printcolumn = r#"{"name": "CSV", "type": "string", "jsonPath": ".spec.clusterServiceVersionNames[0]"}"#,
    printcolumn = r#"{"name": "Approval", "type": "string", "jsonPath": ".spec.approval"}"#,
    printcolumn = r#"{"name": "Approved", "type": "boolean", "jsonPath": ".spec.approved"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct InstallPlanSpec {
    /// The name of the bundle.
    pub cluster_service_version_names: Vec<String>,
    /// Automatic or Manual, as in the Subscription.
    #[schemars(with = "String")]
    pub approval: PlanApproval,
    /// Whether this version may be installed. It does not override a blocking finding.
    pub approved: bool,
    /// Orders the plans of a namespace.
    pub generation: Option<i64>,
    /// Not used.
    pub source: Option<String>,
    /// Not used.
    pub source_namespace: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum PlanApproval {
    Automatic,
    Manual,
}

/// The spec from the operator's bundle.
#[derive(Debug, Clone, PartialEq, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    crates(kube_core = "::kube_core"),
    group = "operators.coreos.com",
    version = "v1alpha1",
    kind = "ClusterServiceVersion",
    namespaced,
    doc = "An installed version of an operator. Editing it has no effect. Deleting it uninstalls the operator, and keeps its CRDs and their resources.",
    status = "CsvStatus",
    shortname = "csv",
    shortname = "csvs",
    category = "olm",
    printcolumn = r#"{"name": "Display", "type": "string", "jsonPath": ".spec.displayName"}"#,
    printcolumn = r#"{"name": "Version", "type": "string", "jsonPath": ".spec.version"}"#,
    printcolumn = r#"{"name": "Release", "type": "string", "jsonPath": ".spec.release"}"#,
    printcolumn = r#"{"name": "Replaces", "type": "string", "jsonPath": ".spec.replaces"}"#,
    printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct CsvSpec {
    /// The operator's name, for display.
    display_name: Option<String>,
    /// The bundle's version.
    version: Option<String>,
}
