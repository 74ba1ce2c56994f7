//! The APIs that a bundle provides, and its requirements on other operators.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Gvk, RawExtension,
    version::{CatalogRange, Version},
};

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Dependencies {
    /// The APIs that the operator provides, each with a group, version and kind.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<RawExtension>")]
    pub provides: Vec<Gvk>,
    /// The packages and APIs that the operator requires from other operators.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<RawExtension>")]
    pub needs: Vec<Requirement>,
}

/// A constraint that some installed bundle must satisfy.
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
    /// A constraint that oplift cannot evaluate, and that is therefore never met. The text
    /// describes it.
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
    /// The first part that cannot be evaluated. Any such part makes the whole requirement
    /// unsatisfiable.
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

    /// Whether the package name alone shows that no version can match, so its versions need not be
    /// checked.
    pub fn rules_out(&self, package: &str) -> bool {
        match self {
            Self::Package { name, .. } => name != package,
            Self::All(parts) => parts.iter().any(|part| part.rules_out(package)),
            Self::Any(parts) => parts.iter().all(|part| part.rules_out(package)),
            Self::Api(_) | Self::Not(_) | Self::Unsupported(_) => false,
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
