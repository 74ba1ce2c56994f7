//! What a bundle provides, and what it needs of others.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    DependenciesSpec, Gvk, RawExtension,
    version::{CatalogRange, Version},
};

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Dependencies {
    /// Its APIs, each as group, version and kind.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<RawExtension>")]
    pub provides: Vec<Gvk>,
    /// What other operators must be there for it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<RawExtension>")]
    pub needs: Vec<Requirement>,
}

/// A test that one bundle in the cluster must pass.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Requirement {
    Package {
        name: String,
        range: String,
    },
    Api(Gvk),
    All(Vec<Requirement>),
    Any(Vec<Requirement>),
    Not(Vec<Requirement>),
    /// Nothing passes it. The text says what it is.
    Unsupported(String),
}

impl Dependencies {
    pub fn is_empty(&self) -> bool {
        self.provides.is_empty() && self.needs.is_empty()
    }

    /// The group and kind of each API. A CRD has one owner, whatever its versions.
    pub fn kinds(&self) -> impl Iterator<Item = (&str, &str)> {
        self.provides.iter().map(|api| (api.group.as_str(), api.kind.as_str()))
    }

    /// Whether both would own one CRD.
    pub fn clashes_with(&self, other: &Self) -> bool {
        self.kinds().any(|ours| other.kinds().any(|theirs| ours == theirs))
    }
}

impl Requirement {
    /// The first part that cannot be evaluated. It spoils the whole, wherever it stands.
    pub fn unsupported(&self) -> Option<&str> {
        match self {
            Self::Unsupported(what) => Some(what),
            Self::All(parts) | Self::Any(parts) | Self::Not(parts) => {
                parts.iter().find_map(Self::unsupported)
            }
            Self::Package { .. } | Self::Api(_) => None,
        }
    }

    pub fn is_met_by(&self, package: &str, version: &Version, provides: &[Gvk]) -> bool {
        let is_met = |part: &Self| part.is_met_by(package, version, provides);
        match self {
            Self::Package { name, range } => {
                name == package
                    && range.parse().is_ok_and(|range: CatalogRange| range.contains(version))
            }
            Self::Api(api) => provides.contains(api),
            _ if self.unsupported().is_some() => false,
            Self::All(parts) => parts.iter().all(is_met),
            Self::Any(parts) => parts.iter().any(is_met),
            Self::Not(parts) => !parts.iter().any(is_met),
            Self::Unsupported(_) => false,
        }
    }

    /// Whether the name alone shows that no version of a package meets it, which spares a look at each.
    pub fn rules_out(&self, package: &str) -> bool {
        match self {
            Self::Package { name, .. } => name != package,
            Self::All(parts) => parts.iter().any(|part| part.rules_out(package)),
            Self::Any(parts) => parts.iter().all(|part| part.rules_out(package)),
            Self::Api(_) | Self::Not(_) | Self::Unsupported(_) => false,
        }
    }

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

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let joined = |parts: &[Self], word: &str| {
            parts.iter().map(ToString::to_string).collect::<Vec<_>>().join(word)
        };
        match self {
            Self::Package { name, range } => write!(f, "{name} {range}"),
            Self::Api(api) => write!(f, "the API {api}"),
            Self::All(parts) => f.write_str(&joined(parts, " and ")),
            Self::Any(parts) => write!(f, "either {}", joined(parts, " or ")),
            Self::Not(parts) => write!(f, "not {}", joined(parts, " nor ")),
            Self::Unsupported(what) => f.write_str(what),
        }
    }
}
