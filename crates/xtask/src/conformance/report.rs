//! The table in `docs/internals/conformance.md`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::process::Command;

use anyhow::Result;
use testbed::process::Run;
use testbed::{Program, workspace_root};

use super::{Candidate, InstallResult};

/// Replaces the rows of these bundles, and keeps the others.
pub(super) fn update(results: &[(&Candidate, InstallResult)]) -> Result<()> {
    let path = workspace_root().join("docs/internals/conformance.md");
    let row = |(Candidate { package, version, .. }, outcome): &(&Candidate, InstallResult)| {
        let (result, notes) = outcome.parts();
        format!(
            "| {package} | {version} | {result} | {} |",
            notes.replace('|', "\\|").replace('\n', " ")
        )
    };
    let (old, new): (String, Vec<String>) =
        (fs::read_to_string(&path).unwrap_or_default(), results.iter().map(row).collect());
    let old = old.lines().skip_while(|line| !line.starts_with("|---")).skip(1);
    let rows: BTreeMap<Vec<&str>, &str> = old
        .chain(new.iter().map(String::as_str))
        .map(|row| (row.split(" | ").take(2).collect(), row))
        .collect();
    let packages = |result: &str| {
        rows.iter()
            .filter(|(_, row)| row.contains(result))
            .map(|(key, _)| key[0])
            .collect::<BTreeSet<_>>()
    };
    // A package with several bundles counts by its worst.
    let failed = packages("| FAILED |");
    let refused = packages("| refused |").difference(&failed).count();
    let all = packages("|").len();
    let failed = failed.len();
    let kubernetes = Command::new(Program::KubeApiserver.path()?).arg("--version").read()?;
    let page = format!(
        "# Conformance\n\n<!-- Written by `cargo xtask conformance`. -->\n\n\
         | Packages | Installed and removed completely | Refused before any write | Failed |\n|--:|--:|--:|--:|\n\
         | {all} | {} | {refused} | {failed} |\n\n\
         `cargo xtask conformance` publishes each bundle unchanged, installs it on {}, uninstalls it,\n\
         and compares every object in the cluster with what was there before. The API server is real. **Pods are\n\
         simulated**, so this shows nothing of what an operator does once it runs. `cargo xtask test --all` runs a sample.\n\
         A bundle's providers are published with it, where the corpus has them, and oplift chooses and installs them.\n\n\
         The bundles are the newest in the test corpus, from redhat-openshift-ecosystem/community-operators-prod@699495f2f\n\
         and operator-framework/community-operators@1591b5e1 (both Apache-2.0).\n\n\
         | Package | Version | Result | Notes |\n|---|---|---|---|\n{}\n",
        all - refused - failed,
        kubernetes.trim(),
        rows.values().copied().collect::<Vec<_>>().join("\n")
    );
    Ok(fs::write(path, page)?)
}
