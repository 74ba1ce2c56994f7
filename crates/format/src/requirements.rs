//! Reads what a bundle provides and requires from its properties.

use oplift_api::{
    Dependencies, Gvk, Requirement,
    json::{items, text},
    version::{CatalogRange, Version},
};
use serde_json::Value;

use crate::property::{self, Property};

const LABEL_REQUIRED: &str = "olm.label.required";

/// Needs that the bundle meets itself are left out.
pub fn from_properties(package: &str, version: &Version, properties: &[Property]) -> Dependencies {
    let provides: Vec<Gvk> = property::values(properties, property::GVK);
    let stated = properties.iter().filter_map(|Property { kind, value }| match kind.as_str() {
        property::PACKAGE_REQUIRED => Some(package_need(value)),
        property::GVK_REQUIRED => Some(api_need(value)),
        property::CONSTRAINT => Some(constraint_need(value)),
        LABEL_REQUIRED => Some(Requirement::Unsupported(format!("the label {}", value["label"]))),
        _ => None,
    });
    let mut needs: Vec<Requirement> = stated
        .flat_map(separated)
        .filter(|need| !need.is_met_by(package, version, &provides))
        .collect();
    needs.sort();
    needs.dedup();
    Dependencies { provides, needs }
}

fn package_need(value: &Value) -> Requirement {
    let (name, range) = (text(&value["packageName"]), text(&value["versionRange"]));
    match range.parse::<CatalogRange>() {
        Ok(_) => Requirement::Package { name: name.into(), range: range.into() },
        // It stays a need of that package, so that declaring the package external still helps.
        Err(_) => Requirement::Any(vec![
            Requirement::Package { name: name.into(), range: ">=0.0.0".into() },
            Requirement::Unsupported(format!("the malformed range {range:?}")),
        ]),
    }
}

fn api_need(value: &Value) -> Requirement {
    Requirement::Api(serde_json::from_value(value.clone()).unwrap_or_default())
}

fn constraint_need(value: &Value) -> Requirement {
    let parts = |key: &str| items(&value[key]["constraints"]).iter().map(constraint_need).collect();
    match ["gvk", "package", "all", "any", "not", "cel"]
        .into_iter()
        .find(|key| !value[key].is_null())
    {
        Some("gvk") => api_need(&value["gvk"]),
        Some("package") => package_need(&value["package"]),
        Some("all") => Requirement::All(parts("all")),
        Some("any") => Requirement::Any(parts("any")),
        Some("not") => Requirement::Not(parts("not")),
        Some(_) => Requirement::Unsupported(format!("the CEL rule {}", value["cel"]["rule"])),
        None => Requirement::Unsupported("an empty olm.constraint".into()),
    }
}

/// In OLM one bundle must pass all of an `all`, which two packages never can. Here each part
/// may have its own provider, and a `not` narrows those. Alone it forbids nothing, as in OLM.
fn separated(need: Requirement) -> Vec<Requirement> {
    match need {
        Requirement::Not(_) if need.unsupported().is_none() => Vec::new(),
        Requirement::All(parts) => {
            let (exclusions, wanted): (Vec<_>, Vec<_>) = parts.into_iter().partition(|part| {
                matches!(part, Requirement::Not(_)) && part.unsupported().is_none()
            });
            let narrowed = |need| {
                if exclusions.is_empty() {
                    need
                } else {
                    Requirement::All([vec![need], exclusions.clone()].concat())
                }
            };
            wanted.into_iter().flat_map(separated).map(narrowed).collect()
        }
        need => vec![need],
    }
}
