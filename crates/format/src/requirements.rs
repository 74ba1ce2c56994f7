//! Reads what a bundle provides and requires from its properties.

use oplift_api::{
    Dependencies, Gvk, Requirement,
    json::{items, text},
    version::{CatalogRange, Version},
};
use serde_json::Value;

use crate::property::{self, Property};

const LABEL_REQUIRED: &str = "olm.label.required";

/// Requirements that the bundle satisfies itself are omitted.
pub fn from_properties(package: &str, version: &Version, properties: &[Property]) -> Dependencies {
    let provides: Vec<Gvk> = property::values(properties, property::GVK);
    let stated = properties.iter().filter_map(|Property { kind, value }| match kind.as_str() {
        property::PACKAGE_REQUIRED => Some(package_requirement(value)),
        property::GVK_REQUIRED => Some(api_requirement(value)),
        property::CONSTRAINT => Some(constraint_requirement(value)),
        LABEL_REQUIRED => Some(Requirement::Unsupported(format!("the label {}", value["label"]))),
        _ => None,
    });
    let mut needs: Vec<Requirement> = stated
        .flat_map(split_conjunction)
        .filter(|requirement| !requirement.is_met_by(package, version, &provides))
        .collect();
    needs.sort();
    needs.dedup();
    Dependencies { provides, needs }
}

fn package_requirement(value: &Value) -> Requirement {
    let name = text(&value["packageName"]);
    let range = text(&value["versionRange"]);
    match range.parse::<CatalogRange>() {
        Ok(_) => Requirement::Package { name: name.into(), range: range.into() },
        // Keep the package name, so that declaring the package external still satisfies it.
        Err(_) => Requirement::Any(vec![
            Requirement::Package { name: name.into(), range: ">=0.0.0".into() },
            Requirement::Unsupported(format!("the malformed range {range:?}")),
        ]),
    }
}

fn api_requirement(value: &Value) -> Requirement {
    Requirement::Api(serde_json::from_value(value.clone()).unwrap_or_default())
}

fn constraint_requirement(value: &Value) -> Requirement {
    let parts =
        |key: &str| items(&value[key]["constraints"]).iter().map(constraint_requirement).collect();
    match ["gvk", "package", "all", "any", "not", "cel"]
        .into_iter()
        .find(|key| !value[key].is_null())
    {
        Some("gvk") => api_requirement(&value["gvk"]),
        Some("package") => package_requirement(&value["package"]),
        Some("all") => Requirement::All(parts("all")),
        Some("any") => Requirement::Any(parts("any")),
        Some("not") => Requirement::Not(parts("not")),
        Some(_) => Requirement::Unsupported(format!("the CEL rule {}", value["cel"]["rule"])),
        None => Requirement::Unsupported("an empty olm.constraint".into()),
    }
}

/// Splits an `all` into separate requirements. OLM requires one bundle to satisfy all of it, which
/// is impossible for two packages. Here each part may have its own provider, and a `not` restricts
/// those providers. A `not` on its own forbids nothing, as in OLM.
fn split_conjunction(requirement: Requirement) -> Vec<Requirement> {
    match requirement {
        Requirement::Not(_) if requirement.unsupported().is_none() => Vec::new(),
        Requirement::All(parts) => {
            let (exclusions, wanted): (Vec<_>, Vec<_>) = parts.into_iter().partition(|part| {
                matches!(part, Requirement::Not(_)) && part.unsupported().is_none()
            });
            let narrowed = |requirement| {
                if exclusions.is_empty() {
                    requirement
                } else {
                    Requirement::All([vec![requirement], exclusions.clone()].concat())
                }
            };
            wanted.into_iter().flat_map(split_conjunction).map(narrowed).collect()
        }
        requirement => vec![requirement],
    }
}
