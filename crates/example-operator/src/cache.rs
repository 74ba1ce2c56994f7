//! The `Cache` kind. Its schema differs between releases, so each bundle carries its own CRD.

use std::collections::BTreeMap;

use kube::CustomResource;
use serde::{Deserialize, Serialize};

/// The cache that a user asks for.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize)]
#[kube(group = "example.oplift.dev", version = "v1alpha1", kind = "Cache")]
#[kube(namespaced, status = "CacheStatus", schema = "disabled")]
#[serde(rename_all = "camelCase")]
pub struct CacheSpec {
    #[serde(rename = "sizeMiB")]
    size_mib: u32,
    /// In the CRD since release 1.1.0. The first chart has it under another name.
    #[serde(alias = "eviction")]
    eviction_policy: Option<String>,
}

/// What the operator has done about it.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CacheStatus {
    pub config_map: String,
    pub observed_generation: Option<i64>,
}

/// Why a spec is rejected.
#[derive(Debug, thiserror::Error)]
pub enum InvalidSpec {
    #[error("spec is malformed: {0}")]
    Malformed(#[from] serde_json::Error),
    #[error("spec.sizeMiB must be a power of two, and {size} is not; try {next}")]
    Size { size: u32, next: u64 },
}

impl CacheSpec {
    /// Checks what the schema cannot.
    pub fn validate(&self) -> Result<(), InvalidSpec> {
        let size = self.size_mib;
        if size.is_power_of_two() {
            return Ok(());
        }
        let next = u64::from(size).next_power_of_two();
        Err(InvalidSpec::Size { size, next })
    }

    /// The settings that a cache server would read.
    pub fn settings(&self) -> BTreeMap<&'static str, String> {
        let mut settings = BTreeMap::from([("sizeMiB", self.size_mib.to_string())]);
        if let Some(policy) = &self.eviction_policy {
            settings.insert("evictionPolicy", policy.clone());
        }
        settings
    }
}
