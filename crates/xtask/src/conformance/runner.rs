//! Installs and uninstalls bundles on one cluster, one after another.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use testbed::process::Run;
use testbed::{AuditEntry, Cluster, Daemon, Pods};

use super::{Candidate, InstallResult, requirements};

const CLEANUP_TIMEOUT: Duration = Duration::from_mins(1);

pub(super) struct Runner {
    controller: Option<Daemon>,
    cluster: Cluster,
    oplift: PathBuf,
    /// What the cluster holds between two packages.
    baseline: BTreeSet<String>,
}

impl Runner {
    pub fn start(built: &Path) -> Result<Self> {
        let cluster = Cluster::start(Pods::Simulated)?;
        cluster.apply_oplift_crds()?;
        // A run is long, and a rebuild meanwhile must not change what is tested.
        let oplift = cluster.dir().join("oplift");
        cluster.command("cp").arg(built).arg(&oplift).read()?;
        let mut runner = Self { controller: None, cluster, oplift, baseline: BTreeSet::new() };
        runner.controller =
            Some(runner.cluster.spawn_controller("oplift", runner.command(&["controller"]))?);
        Ok(runner)
    }

    pub fn run_and_report(&mut self, candidate: &Candidate) -> InstallResult {
        let outcome = self.run_candidate(candidate).unwrap_or_else(|error| {
            self.baseline.clear();
            InstallResult::Failed(format!("{error:#}"))
        });
        let (result, notes) = outcome.parts();
        eprintln!("{} {}: {result}. {notes}", candidate.package, candidate.version);
        outcome
    }

    /// Makes the PriorityClasses that a bundle's pods name and the bundle lacks. An operator makes
    /// those once it runs, which a simulated one never does.
    fn create_priority_classes(&self, bundle: &Path) -> Result<BTreeSet<String>> {
        let manifests: Value = serde_json::from_str(
            &self
                .command(&["bundle", "manifests", "--output=json"])
                .arg(bundle)
                .read()
                .unwrap_or("{}".into()),
        )?;
        let objects = || manifests["items"].as_array().into_iter().flatten();
        let is_shipped = |name: &str| {
            objects().any(|object| {
                object["kind"] == "PriorityClass" && object["metadata"]["name"] == name
            })
        };
        let named = objects()
            .filter_map(|object| object["spec"]["template"]["spec"]["priorityClassName"].as_str());
        let missing: BTreeSet<String> = named
            .filter(|name| !name.is_empty() && !name.starts_with("system-") && !is_shipped(name))
            .map(Into::into)
            .collect();
        for name in &missing {
            self.cluster.kubectl(&["create", "priorityclass", name, "--value=1"])?;
        }
        Ok(missing)
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = self.cluster.command(&self.oplift);
        command.args(args).arg("--plain-http").current_dir(self.cluster.dir());
        command
    }

    fn run_candidate(&mut self, candidate: &Candidate) -> Result<InstallResult> {
        let offset = self.cluster.audit()?.len();
        let entry = self.publish(&candidate.directory)?;
        let package = entry["package"].as_str().context("the bundle names no package")?;
        if self.baseline.is_empty() {
            self.baseline = self.cluster.objects()?;
        }
        let classes = self.create_priority_classes(&candidate.directory)?;
        let external = requirements::as_external(&entry);
        let mut outcome = self.install_and_remove(package, &BTreeSet::new())?;
        if let InstallResult::Refused(cause) = &outcome
            && !external.is_empty()
        {
            let cause = format!("Its dependencies were declared external. Without that: {cause}");
            outcome = self.install_and_remove(package, &external)?.with_note(&cause);
        }
        for name in &classes {
            self.cluster.kubectl(&["delete", "priorityclass", name])?;
        }
        self.cluster.await_objects(&self.baseline, CLEANUP_TIMEOUT)?;
        self.cluster.check_planned_writes(offset)?;
        let made = "A PriorityClass that it names but does not ship was made for it.";
        Ok(if classes.is_empty() { outcome } else { outcome.with_note(made) })
    }

    fn install_and_remove(
        &self,
        package: &str,
        options: &BTreeSet<String>,
    ) -> Result<InstallResult> {
        let offset = self.cluster.audit()?.len();
        let Output { status, stderr, .. } =
            self.command(&["install", package, "--timeout=4m"]).args(options).output()?;
        let messages = String::from_utf8_lossy(&stderr);
        let has_written =
            self.cluster.audit()?[offset..].iter().any(AuditEntry::changes_an_operator);
        let providers = self.cluster.get(&["opsub", "--selector=oplift.dev/installed-for"])?;
        self.cluster.kubectl(&["delete", "opsub", "--all", "--timeout=3m"])?;
        if !status.success() {
            ensure!(status.code() == Some(1), "{messages}");
            let reason = messages.rsplit_once("error: ");
            let (_, reason) = reason.with_context(|| messages.to_string())?;
            ensure!(!has_written, "it was refused after a write: {messages}");
            return Ok(InstallResult::Refused(reason.trim().into()));
        }
        let providers = providers["items"].as_array().into_iter().flatten();
        let providers = providers.filter_map(|provider| {
            let version = provider["status"]["installed"]["version"].as_str()?;
            Some(format!("With {} {version}.", provider["metadata"]["name"].as_str()?))
        });
        let skipped =
            messages.contains("warning: Skipped").then(|| "Monitoring objects skipped.".into());
        Ok(InstallResult::Installed(providers.chain(skipped).collect::<Vec<_>>().join(" ")))
    }

    /// Makes a bundle and its providers the whole content of the cluster's one Catalog, and returns its entry.
    fn publish(&self, bundle: &Path) -> Result<Value> {
        let registry = self.cluster.registry().host();
        let index = tempfile::tempdir()?;
        let push = |kind: &str, directory: &Path| {
            let pushed = self
                .command(&[kind, "push"])
                .arg(directory)
                .arg(format!("{registry}/{kind}"))
                .read();
            pushed.map(|image| image.trim().to_owned())
        };
        let mut images = vec![push("bundle", bundle)?];
        let entry =
            serde_json::from_str(&self.command(&["render", "--migrate", &images[0]]).read()?)?;
        for provider in requirements::providers(&entry)? {
            images.push(push("bundle", &provider)?);
        }
        self.command(&["catalog", "add"]).arg(index.path()).args(images).read()?;
        let spec = json!({"image": push("catalog", index.path())?, "plainHTTP": true});
        self.cluster.apply(&json!({"apiVersion": "oplift.dev/v1alpha1", "kind": "Catalog", "metadata": {"name": "corpus"}, "spec": spec}).to_string())?;
        self.cluster.kubectl(&["wait", "opcat/corpus", "--for=condition=Ready", "--timeout=1m"])?;
        Ok(entry)
    }
}
