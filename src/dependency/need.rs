//! What a bundle provides, and what it needs of others.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    api::{Dependencies, Fragment},
    object::json::{items, text},
    property::{self, Gvk, Property},
    version::{CatalogRange, Version},
};

const LABEL_REQUIRED: &str = "olm.label.required";

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Contract {
    /// Its APIs, each as group, version and kind.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<Fragment>")]
    pub provides: Vec<Gvk>,
    /// What other operators must be there for it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<Fragment>")]
    pub needs: Vec<Need>,
}

/// A test that one bundle in the cluster must pass.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Need {
    Package {
        name: String,
        range: String,
    },
    Api(Gvk),
    All(Vec<Need>),
    Any(Vec<Need>),
    Not(Vec<Need>),
    /// Nothing passes it. The text says what it is.
    Unsupported(String),
}

impl Contract {
    /// Needs that the bundle meets itself are left out.
    pub fn of(package: &str, version: &Version, properties: &[Property]) -> Self {
        let provides: Vec<Gvk> = property::values(properties, property::GVK);
        let stated = properties.iter().filter_map(|Property { kind, value }| match kind.as_str() {
            property::PACKAGE_REQUIRED => Some(Need::package(value)),
            property::GVK_REQUIRED => Some(Need::api(value)),
            property::CONSTRAINT => Some(Need::constraint(value)),
            LABEL_REQUIRED => Some(Need::Unsupported(format!("the label {}", value["label"]))),
            _ => None,
        });
        let mut needs: Vec<Need> = stated
            .flat_map(Need::separated)
            .filter(|need| !need.is_met_by(package, version, &provides))
            .collect();
        needs.sort();
        needs.dedup();
        Self { provides, needs }
    }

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

impl Need {
    fn package(value: &Value) -> Self {
        let (name, range) = (text(&value["packageName"]), text(&value["versionRange"]));
        match range.parse::<CatalogRange>() {
            Ok(_) => Self::Package { name: name.into(), range: range.into() },
            // It stays a need of that package, so that declaring the package external still helps.
            Err(_) => Self::Any(vec![
                Self::Package { name: name.into(), range: ">=0.0.0".into() },
                Self::Unsupported(format!("the malformed range {range:?}")),
            ]),
        }
    }

    fn api(value: &Value) -> Self {
        Self::Api(serde_json::from_value(value.clone()).unwrap_or_default())
    }

    fn constraint(value: &Value) -> Self {
        let parts =
            |key: &str| items(&value[key]["constraints"]).iter().map(Self::constraint).collect();
        match ["gvk", "package", "all", "any", "not", "cel"]
            .into_iter()
            .find(|key| !value[key].is_null())
        {
            Some("gvk") => Self::api(&value["gvk"]),
            Some("package") => Self::package(&value["package"]),
            Some("all") => Self::All(parts("all")),
            Some("any") => Self::Any(parts("any")),
            Some("not") => Self::Not(parts("not")),
            Some(_) => Self::Unsupported(format!("the CEL rule {}", value["cel"]["rule"])),
            None => Self::Unsupported("an empty olm.constraint".into()),
        }
    }

    /// In OLM one bundle must pass all of an `all`, which two packages never can. Here each part
    /// may have its own provider, and a `not` narrows those. Alone it forbids nothing, as in OLM.
    fn separated(self) -> Vec<Self> {
        match self {
            Self::Not(_) if self.unsupported().is_none() => Vec::new(),
            Self::All(parts) => {
                let (exclusions, wanted): (Vec<_>, Vec<_>) = parts
                    .into_iter()
                    .partition(|part| matches!(part, Self::Not(_)) && part.unsupported().is_none());
                let narrowed = |need| {
                    if exclusions.is_empty() {
                        need
                    } else {
                        Self::All([vec![need], exclusions.clone()].concat())
                    }
                };
                wanted.into_iter().flat_map(Self::separated).map(narrowed).collect()
            }
            need => vec![need],
        }
    }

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

    pub fn is_external(&self, declared: &Dependencies) -> bool {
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

    pub fn declare_external(&self, declared: &mut Dependencies) {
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

impl fmt::Display for Need {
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
