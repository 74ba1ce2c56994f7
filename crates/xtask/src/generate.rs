//! The committed files that derive from the code. The `oplift` binary prints their content.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use testbed::process::Run;
use testbed::{cargo, workspace_root};

use crate::field_reference;

const CRDS: [&str; 3] = ["catalogs", "subscriptions", "installplans"];
const KUSTOMIZATION_HEAD: &str = "\
# This directory is written by `cargo xtask generate`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
";

const CHART_HEAD: &str = "\
# This file is written by `cargo xtask generate`.
# The CRDs are templates, as Helm never upgrades what is in a chart's crds/.
";
/// Deleting a CRD would delete every object of its kind.
const KEPT_METADATA: &str = "
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
";

#[derive(clap::Args)]
pub struct Args {
    /// Write nothing, and fail if a file is out of date
    #[arg(long)]
    check: bool,
}

struct GeneratedFile {
    path: String,
    content: String,
}

pub fn run(args: &Args) -> Result<()> {
    let files = generate(&cargo::build("oplift")?)?;
    if args.check { check(workspace_root(), &files) } else { write(workspace_root(), &files) }
}

fn generate(oplift: &Path) -> Result<Vec<GeneratedFile>> {
    let printed_by = |args: &[&str], path: String| -> Result<GeneratedFile> {
        let content = Command::new(oplift).args(args).read()?;
        Ok(GeneratedFile { path, content })
    };
    let mut files = Vec::new();
    let mut chart = CHART_HEAD.to_owned();
    for name in CRDS {
        let crd = printed_by(&["crds", name], format!("crds/{name}.oplift.dev.yaml"))?;
        chart += &as_template(&crd.content);
        files.push(crd);
    }
    let crds: Vec<&str> = files.iter().map(|crd| crd.content.as_str()).collect();
    let fields = field_reference::markdown(&crds)?;
    files.push(GeneratedFile { path: "docs/reference/fields.md".into(), content: fields });
    files.push(printed_by(&["reference"], "docs/reference/commands.md".into())?);
    files.push(GeneratedFile { path: "deploy/chart/templates/crds.yaml".into(), content: chart });
    let resources = CRDS.map(|name| format!("  - {name}.oplift.dev.yaml\n"));
    files.push(GeneratedFile {
        path: "crds/kustomization.yaml".into(),
        content: KUSTOMIZATION_HEAD.to_owned() + &resources.concat(),
    });
    Ok(files)
}

/// Braces in a field's description stay text.
fn as_template(crd: &str) -> String {
    crd.replace("{{", r#"{{ "{{" }}"#).replacen("\nmetadata:\n", KEPT_METADATA, 1)
}

fn check(root: &Path, files: &[GeneratedFile]) -> Result<()> {
    let stale: Vec<_> = stale(root, files).map(|file| file.path.as_str()).collect();
    ensure!(
        stale.is_empty(),
        "out of date: {}; run `cargo xtask generate` and commit the result",
        stale.join(", ")
    );
    Ok(())
}

fn write(root: &Path, files: &[GeneratedFile]) -> Result<()> {
    for file in stale(root, files) {
        let path = root.join(&file.path);
        fs::create_dir_all(path.parent().unwrap_or(root))?;
        fs::write(path, &file.content).with_context(|| format!("cannot write {}", file.path))?;
        eprintln!("Wrote {}", file.path);
    }
    Ok(())
}

fn stale<'a>(root: &Path, files: &'a [GeneratedFile]) -> impl Iterator<Item = &'a GeneratedFile> {
    files.iter().filter(move |file| {
        !fs::read_to_string(root.join(&file.path)).is_ok_and(|found| found == file.content)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn check_names_missing_and_changed_files_until_they_are_written() -> Result<()> {
        let root = tempfile::tempdir()?;
        let root = root.path();
        let files = ["current", "changed", "new/missing"]
            .map(|path| GeneratedFile { path: path.into(), content: "generated".into() });
        fs::write(root.join("current"), "generated")?;
        fs::write(root.join("changed"), "edited")?;

        let error = check(root, &files).unwrap_err().to_string();
        assert!(error.starts_with("out of date: changed, new/missing;"), "{error}");
        write(root, &files)?;
        check(root, &files)
    }
}
