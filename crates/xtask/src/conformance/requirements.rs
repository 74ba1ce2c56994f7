//! A catalog entry's requirements, and the corpus bundles that provide them.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::Value;

use super::corpus;

/// The options of `oplift install` that declare every requirement as external.
pub(super) fn as_external(entry: &Value) -> BTreeSet<String> {
    let option = |requirement: &Value| match requirement["packageName"].as_str() {
        Some(name) => Some(format!("--external-package={name}")),
        None => Some(format!("--external-api-group={}", requirement["group"].as_str()?)),
    };
    requirements(entry).into_iter().filter_map(option).collect()
}

/// Every bundle of a needed package or with a needed API. The choice among them is oplift's.
pub(super) fn providers(entry: &Value) -> Result<Vec<PathBuf>> {
    let requirements = requirements(entry);
    let mut providers = Vec::new();
    for package in fs::read_dir(corpus().join("expected"))? {
        let package = package?;
        if requirements.is_empty() || !package.path().is_dir() {
            continue;
        }
        for rendered in fs::read_dir(package.path())? {
            let path = rendered?.path();
            let other: Value = serde_json::from_slice(&fs::read(&path)?)?;
            let apis = values(&other, &["olm.gvk"]);
            let meets = |requirement: &&Value| {
                requirement["packageName"] == other["package"] || apis.contains(requirement)
            };
            if other["package"] != entry["package"] && requirements.iter().any(meets) {
                let version = path.file_stem().unwrap_or_default();
                providers.push(corpus().join("bundles").join(package.file_name()).join(version));
            }
        }
    }
    Ok(providers)
}

/// The packages and APIs that are named, at any depth of a constraint, less the entry's own APIs.
fn requirements(entry: &Value) -> Vec<&Value> {
    fn leaves(value: &Value) -> Vec<&Value> {
        match value {
            _ if value["packageName"].is_string() || value["group"].is_string() => vec![value],
            Value::Object(fields) => fields.values().flat_map(leaves).collect(),
            Value::Array(items) => items.iter().flat_map(leaves).collect(),
            _ => Vec::new(),
        }
    }
    let own = values(entry, &["olm.gvk"]);
    let stated = values(entry, &["olm.package.required", "olm.gvk.required", "olm.constraint"]);
    stated.into_iter().flat_map(leaves).filter(|requirement| !own.contains(requirement)).collect()
}

fn values<'a>(entry: &'a Value, types: &[&str]) -> Vec<&'a Value> {
    let properties = entry["properties"].as_array().into_iter().flatten();
    properties
        .filter(|property| types.iter().any(|kind| property["type"] == *kind))
        .map(|property| &property["value"])
        .collect()
}
