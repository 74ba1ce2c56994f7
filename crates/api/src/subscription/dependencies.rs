//! `spec.dependencies` of a Subscription, and how it applies to a bundle's requirements.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Requirement;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DependenciesSpec {
    /// Whether to create Subscriptions for missing dependencies. If false, they are only reported.
    /// Defaults to true.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub install: Option<bool>,

    /// Required packages that are installed outside oplift. Requirements on them count as met.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub external_packages: Vec<String>,

    /// API groups that are provided by other means. Requirements on them count as met, and the
    /// bundle's own CRDs in these groups are not applied. If a Subscription provides such a group,
    /// this operator needs that one.
    #[serde(default, skip_serializing_if = "Vec::is_empty", rename = "externalAPIGroups")]
    pub external_api_groups: Vec<String>,
}

impl Requirement {
    /// Whether `declared` says that this is provided outside oplift.
    pub fn is_external(&self, declared: &DependenciesSpec) -> bool {
        match self {
            Self::Package { name, .. } => declared.external_packages.contains(name),
            Self::Api(api) => declared.external_api_groups.contains(&api.group),
            Self::Any(parts) => parts.iter().any(|part| part.is_external(declared)),
            Self::All(parts) => {
                parts.iter().all(|part| part.is_external(declared) || matches!(part, Self::Not(_)))
            }
            Self::Not(_) | Self::Unsupported(_) => false,
        }
    }

    pub fn declare_external(&self, declared: &mut DependenciesSpec) {
        match self {
            _ if self.is_external(declared) => {}
            Self::Package { name, .. } => declared.external_packages.push(name.clone()),
            Self::Api(api) => declared.external_api_groups.push(api.group.clone()),
            Self::All(parts) | Self::Any(parts) => {
                for part in parts {
                    part.declare_external(declared);
                }
            }
            Self::Not(_) | Self::Unsupported(_) => {}
        }
    }

    /// What to put in `spec.dependencies` to declare it external.
    pub fn declaration(&self) -> Option<String> {
        match self {
            Self::Package { name, .. } => Some(format!("externalPackages: [{name}]")),
            Self::Api(api) => Some(format!("externalAPIGroups: [{}]", api.group)),
            Self::All(parts) | Self::Any(parts) => parts.iter().find_map(Self::declaration),
            Self::Not(_) | Self::Unsupported(_) => None,
        }
    }
}
