//! The parts of a Subscription that apply only to Helm charts.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    DNS_LABEL, DNS_SUBDOMAIN, ObjectId,
    digest::{DIGEST_PATTERN, Digest},
    kinds,
};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ValuesReference {
    /// The kind of object that holds the values.
    pub kind: ValuesKind,

    /// The object's name.
    #[schemars(regex(pattern = DNS_SUBDOMAIN), length(max = 253))]
    pub name: String,

    /// The object's namespace. Defaults to the controller's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = DNS_LABEL))]
    pub namespace: Option<String>,

    /// The key that holds the values. Defaults to values.yaml.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub values_key: Option<String>,

    /// Makes the key's content the single value at this path, as `helm --set PATH=CONTENT` does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 250))]
    pub target_path: Option<String>,

    /// Ignores this entry if the object or the key does not exist.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub optional: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ValuesKind {
    Secret,
    ConfigMap,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum HookPolicy {
    #[default]
    Run,
    Skip,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Rollback {
    /// The revision to leave.
    #[schemars(range(min = 1, max = 2_147_483_647))]
    pub from: u32,
    /// The revision to go back to.
    #[schemars(range(min = 1, max = 2_147_483_647))]
    pub to: u32,
    /// Identifies the versions of the objects in valuesFrom at the time. Until one of them changes,
    /// they are not read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub sources: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ChartRevision {
    /// Counts the renderings of the chart for this operator, from 1.
    pub revision: u32,

    /// Identifies the stored rendering.
    #[schemars(with = "String", regex(pattern = DIGEST_PATTERN))]
    pub rendering: Digest,

    /// The chart's appVersion.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub app_version: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HookProgress {
    /// Counts the installs, upgrades and rollbacks, so that each runs its own hooks.
    #[serde(default)]
    pub transition: u32,

    /// The hooks that have ended in the latest of them, or in the uninstall.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ended: Vec<HookResult>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HookResult {
    /// The event that the hook ran for, such as pre-upgrade.
    pub event: String,

    /// The hook.
    pub object: ObjectId,

    /// Set if the hook failed. It runs again after the next edit of the spec or refresh request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_attempt: Option<String>,
}

impl ValuesReference {
    pub const DEFAULT_KEY: &str = "values.yaml";

    pub fn to_secret(name: &str) -> Self {
        Self {
            kind: ValuesKind::Secret,
            name: name.into(),
            namespace: None,
            values_key: None,
            target_path: None,
            optional: false,
        }
    }

    pub fn object(&self, default_namespace: &str) -> ObjectId {
        let kind = match self.kind {
            ValuesKind::Secret => kinds::SECRET,
            ValuesKind::ConfigMap => kinds::CONFIG_MAP,
        };
        ObjectId::new(kind, self.namespace.as_deref().or(Some(default_namespace)), &self.name)
    }

    pub fn key(&self) -> &str {
        self.values_key.as_deref().unwrap_or(Self::DEFAULT_KEY)
    }
}

impl HookProgress {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}
