//! Renders Helm charts into manifests, and converts their hooks.

use std::{
    io,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use oplift_api::{Class, json::Edit};

use crate::{
    chart::hook::{HOOK, HOOK_DELETE_POLICY, HOOK_WEIGHT},
    object::Object,
};

/// How to render a chart.
pub struct RenderOptions<'a> {
    pub release: &'a str,
    pub namespace: &'a str,
    pub value_files: &'a [PathBuf],
    pub values: &'a [String],
    /// Added to the APIs that Helm assumes.
    pub api_versions: &'a [String],
    pub kube_version: Option<&'a str>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "{chart} is a Helm chart, but helm cannot be run ({cause}); install Helm, or pipe rendered manifests to `-`"
    )]
    NoHelm { chart: String, cause: io::Error },
    #[error("helm cannot render {chart}: {stderr}")]
    Failed { chart: String, stderr: String },
}

pub fn is_chart(source: &Path) -> bool {
    source.join("Chart.yaml").is_file()
        || source.extension().is_some_and(|extension| extension == "tgz")
        || source.starts_with("oci:")
}

/// Runs the user's `helm template --include-crds`, which needs no cluster.
pub fn template(source: &Path, rendering: &RenderOptions<'_>) -> Result<Vec<u8>, Error> {
    let mut helm = Command::new("helm");
    helm.args(["template", "--include-crds", "--namespace", rendering.namespace]);
    for file in rendering.value_files {
        helm.arg("--values").arg(file);
    }
    for value in rendering.values {
        helm.arg("--set").arg(value);
    }
    for api in rendering.api_versions {
        helm.arg("--api-versions").arg(api);
    }
    if let Some(version) = rendering.kube_version {
        helm.arg("--kube-version").arg(version);
    }
    helm.args(["--", rendering.release]).arg(source).stdin(Stdio::null());
    let chart = source.display().to_string();
    match helm.output() {
        Ok(output) if output.status.success() => Ok(without_pull_report(&output.stdout)),
        Ok(output) => Err(Error::Failed {
            chart,
            stderr: String::from_utf8_lossy(&output.stderr).trim().into(),
        }),
        Err(cause) => Err(Error::NoHelm { chart, cause }),
    }
}

/// For a chart in a registry, Helm prints what it pulled ahead of the manifests.
fn without_pull_report(output: &[u8]) -> Vec<u8> {
    let lines = output.split_inclusive(|byte| *byte == b'\n');
    let is_report = |line: &&[u8]| line.starts_with(b"Pulled: ") || line.starts_with(b"Digest: ");
    lines.skip_while(is_report).flatten().copied().collect()
}

/// Converts a hook that creates lasting state into an ordinary object, and drops any other hook.
/// Both cases are reported to `note`. Other objects are returned unchanged.
pub fn convert_hook(mut object: Object, note: &mut impl FnMut(String)) -> Option<Object> {
    let Some(events) = object.annotation(HOOK).map(str::to_owned) else {
        return Some(object);
    };
    let on_install = events.split(',').any(|event| event.trim().ends_with("-install"));
    let temporary =
        object.annotation(HOOK_DELETE_POLICY).is_some_and(|p| p.contains("hook-succeeded"));
    let cause = match object.class() {
        Class::Crd if on_install => None,
        Class::Task => Some("oplift runs no hooks"),
        _ if !on_install => Some("it is not part of an install"),
        _ if temporary => Some("Helm deletes it after use"),
        _ => None,
    };
    if let Some(cause) = cause {
        note(format!(
            "this Helm hook ({events}) is left out, as {cause}; if the operator needs it, do its work another way"
        ));
        return None;
    }
    for key in [HOOK, HOOK_DELETE_POLICY, HOOK_WEIGHT] {
        object.body_mut().unset(&["metadata", "annotations", key]);
    }
    note(format!("this Helm hook ({events}) is kept as an ordinary object"));
    Some(object)
}
