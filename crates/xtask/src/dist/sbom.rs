//! The software bill of materials: the crates in the binary, and the Helm in the image.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use testbed::process::Run;
use testbed::{HELM_VERSION, cargo};

use super::VERSION;

pub(super) fn cyclonedx() -> Result<String> {
    let mut tree = cargo::command();
    tree.args(["tree", "--locked", "--package=oplift", "--edges=normal,no-proc-macro"]);
    let listing = tree.args(["--prefix=none", "--no-dedupe", "--format={l}|{p}"]).read()?;
    let lines: BTreeSet<&str> = listing.lines().skip(1).collect();
    let mut components = lines
        .into_iter()
        .map(component)
        .collect::<Option<Vec<_>>>()
        .context("cargo tree printed another format")?;
    components.push(json!({
        "type": "application",
        "name": "helm",
        "version": HELM_VERSION,
        "purl": format!("pkg:golang/helm.sh/helm/v4@v{HELM_VERSION}"),
        "licenses": [{"expression": "Apache-2.0"}],
    }));
    let bill = json!({
        "bomFormat": "CycloneDX",
        "specVersion": "1.5",
        "version": 1,
        "metadata": {"component": {"type": "application", "name": "oplift", "version": VERSION}},
        "components": components,
    });
    Ok(format!("{bill:#}\n"))
}

/// After its version, a crate of the workspace has its path, which is left out.
fn component(line: &str) -> Option<Value> {
    let (license, package) = line.split_once('|')?;
    let mut words = package.split(' ');
    let (name, version) = (words.next()?, words.next()?.strip_prefix('v')?);
    Some(json!({
        "type": "library",
        "name": name,
        "version": version,
        "purl": format!("pkg:cargo/{name}@{}", version.replace('+', "%2B")),
        "licenses": [{"expression": license.replace('/', " OR ")}],
    }))
}
