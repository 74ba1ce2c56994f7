//! A cluster on which bundles are tried, one after another.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use testbed::process::Run;
use testbed::{AuditEntry, Cluster, Daemon, Pods};

use super::{Candidate, Verdict, needs};

const SETTLING: Duration = Duration::from_mins(1);

pub(super) struct Bench {
    controller: Option<Daemon>,
    cluster: Cluster,
    oplift: PathBuf,
    /// What the cluster holds between two packages.
    at_rest: BTreeSet<String>,
}

impl Bench {
    pub fn start(built: &Path) -> Result<Self> {
        let cluster = Cluster::start(Pods::Simulated)?;
        cluster.apply_oplift_crds()?;
        // A run is long, and a rebuild meanwhile must not change what is tested.
        let oplift = cluster.dir().join("oplift");
        cluster.command("cp").arg(built).arg(&oplift).read()?;
        let mut bench = Self { controller: None, cluster, oplift, at_rest: BTreeSet::new() };
        bench.controller = Some(bench.cluster.spawn("oplift", bench.command(&["controller"]))?);
        Ok(bench)
    }

    pub fn report_on(&mut self, candidate: &Candidate) -> Verdict {
        let verdict = self.try_out(candidate).unwrap_or_else(|error| {
            self.at_rest.clear();
            Verdict::Failed(format!("{error:#}"))
        });
        let (result, notes) = verdict.parts();
        eprintln!("{} {}: {result}. {notes}", candidate.package, candidate.version);
        verdict
    }

    /// Makes the PriorityClasses that a bundle's pods name and the bundle lacks. An operator makes
    /// those once it runs, which a simulated one never does.
    fn stand_in_for_operator(&self, bundle: &Path) -> Result<BTreeSet<String>> {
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
        let lacking: BTreeSet<String> = named
            .filter(|name| !name.is_empty() && !name.starts_with("system-") && !is_shipped(name))
            .map(Into::into)
            .collect();
        for name in &lacking {
            self.cluster.kubectl(&["create", "priorityclass", name, "--value=1"])?;
        }
        Ok(lacking)
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = self.cluster.command(&self.oplift);
        command.args(args).arg("--plain-http").current_dir(self.cluster.dir());
        command
    }

    fn try_out(&mut self, candidate: &Candidate) -> Result<Verdict> {
        let entry = self.publish(&candidate.directory)?;
        let package = entry["package"].as_str().context("the bundle names no package")?;
        if self.at_rest.is_empty() {
            self.at_rest = self.cluster.objects()?;
        }
        let classes = self.stand_in_for_operator(&candidate.directory)?;
        let external = needs::as_external(&entry);
        let mut verdict = self.install_and_remove(package, &BTreeSet::new())?;
        if let Verdict::Refused(cause) = &verdict
            && !external.is_empty()
        {
            let cause = format!("Its needs were declared external. Without that: {cause}");
            verdict = self.install_and_remove(package, &external)?.noting(&cause);
        }
        for name in &classes {
            self.cluster.kubectl(&["delete", "priorityclass", name])?;
        }
        self.cluster.await_objects(&self.at_rest, SETTLING)?;
        let made = "A PriorityClass that it names but does not ship was made for it.";
        Ok(if classes.is_empty() { verdict } else { verdict.noting(made) })
    }

    fn install_and_remove(&self, package: &str, options: &BTreeSet<String>) -> Result<Verdict> {
        let mark = self.cluster.audit()?.len();
        let Output { status, stderr, .. } =
            self.command(&["install", package, "--timeout=4m"]).args(options).output()?;
        let said = String::from_utf8_lossy(&stderr);
        let has_written = self.cluster.audit()?[mark..].iter().any(AuditEntry::changes_an_operator);
        let providers = self.cluster.get(&["opsub", "--selector=oplift.dev/installed-for"])?;
        self.cluster.kubectl(&["delete", "opsub", "--all", "--timeout=3m"])?;
        if !status.success() {
            let reason = said.rsplit_once("error: ").filter(|_| status.code() == Some(1));
            let (_, reason) = reason.with_context(|| said.to_string())?;
            ensure!(!has_written, "it was refused after a write: {said}");
            return Ok(Verdict::Refused(reason.trim().into()));
        }
        let providers = providers["items"].as_array().into_iter().flatten();
        let providers = providers.filter_map(|provider| {
            let version = provider["status"]["installed"]["version"].as_str()?;
            Some(format!("With {} {version}.", provider["metadata"]["name"].as_str()?))
        });
        let skipped =
            said.contains("warning: Skipped").then(|| "Monitoring objects skipped.".into());
        Ok(Verdict::Installed(providers.chain(skipped).collect::<Vec<_>>().join(" ")))
    }

    /// Makes a bundle and its providers the whole content of the cluster's one Catalog, and returns its entry.
    fn publish(&self, bundle: &Path) -> Result<Value> {
        let (registry, index) = (self.cluster.registry().host(), tempfile::tempdir()?);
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
        for provider in needs::providers(&entry)? {
            images.push(push("bundle", &provider)?);
        }
        self.command(&["catalog", "add"]).arg(index.path()).args(images).read()?;
        let spec = json!({"image": push("catalog", index.path())?, "plainHTTP": true});
        self.cluster.apply(&json!({"apiVersion": "oplift.dev/v1alpha1", "kind": "Catalog", "metadata": {"name": "corpus"}, "spec": spec}).to_string())?;
        self.cluster.kubectl(&["wait", "opcat/corpus", "--for=condition=Ready", "--timeout=1m"])?;
        Ok(entry)
    }
}
