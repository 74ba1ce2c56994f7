//! Installs and uninstalls the newest bundle of each package in the public corpus.

mod report;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Value, json};
use testbed::process::Run;
use testbed::{Cluster, Daemon, Pods, cargo, workspace_root};

const MOST_CLUSTERS: usize = 4;
const SETTLING: Duration = Duration::from_mins(1);

/// Well-known operators, and one of each rare shape: dependencies, an absent monitoring API,
/// several deployments, no CRD, no AllNamespaces, kinds named like built-in ones.
const SAMPLE: [&str; 15] = [
    "ack-iam-controller",
    "argocd-operator",
    "cert-manager",
    "cluster-aas-operator",
    "deployment-validation-operator",
    "external-secrets-operator",
    "gitops-primer",
    "keda",
    "kepler-operator",
    "microcks",
    "oadp-operator",
    "prometheus",
    "sailoperator",
    "strimzi-kafka-operator",
    "universal-crossplane",
];

#[derive(clap::Args, Default)]
pub struct Args {
    /// Only these packages. Either way, the rows of docs/conformance.md are brought up to date
    packages: Vec<String>,
    /// Only a varied sample, each of which must install
    #[arg(long, conflicts_with = "packages")]
    sample: bool,
}

struct Candidate {
    package: String,
    version: String,
    directory: PathBuf,
}

enum Verdict {
    Installed(String),
    Refused(String),
    Failed(String),
}

impl Verdict {
    /// The result in a word, and what there is to add.
    fn parts(&self) -> (&'static str, &str) {
        match self {
            Self::Installed(notes) => ("installed", notes),
            Self::Refused(reason) => ("refused", reason),
            Self::Failed(error) => ("FAILED", error),
        }
    }
}

struct Bench {
    controller: Option<Daemon>,
    cluster: Cluster,
    oplift: PathBuf,
    /// What the cluster holds between two packages.
    at_rest: BTreeSet<String>,
}

pub fn run_sample() -> Result<()> {
    if !corpus().exists() && std::env::var_os("CI").is_none() {
        eprintln!("SKIPPED: conformance, as {} is missing", corpus().display());
        return Ok(());
    }
    run(&Args { sample: true, ..Args::default() })
}

pub fn run(args: &Args) -> Result<()> {
    let wanted: Vec<&str> = if args.sample {
        SAMPLE.into()
    } else {
        args.packages.iter().map(String::as_str).collect()
    };
    let mut candidates = candidates()?;
    candidates
        .retain(|candidate| wanted.is_empty() || wanted.contains(&candidate.package.as_str()));
    let unknown: Vec<_> =
        wanted.iter().filter(|name| candidates.iter().all(|c| c.package != **name)).collect();
    ensure!(unknown.is_empty(), "the corpus has no {unknown:?}");

    let (oplift, queue) = (cargo::build("oplift")?, Mutex::new(candidates.iter()));
    let work = || -> Result<Vec<(&Candidate, Verdict)>> {
        let mut bench = Bench::start(&oplift)?;
        let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
        Ok(std::iter::from_fn(next)
            .map(|candidate| (candidate, bench.report_on(candidate)))
            .collect())
    };
    // Much of the time goes into waiting for namespaces to be deleted.
    let benches = thread::available_parallelism()?
        .get()
        .saturating_add(1)
        .min(candidates.len())
        .min(MOST_CLUSTERS);
    let outcomes: Result<Vec<_>> = thread::scope(|scope| {
        let workers: Vec<_> = (0..benches).map(|_| scope.spawn(work)).collect();
        workers
            .into_iter()
            .map(|worker| worker.join().map_err(|_| anyhow!("a worker panicked"))?)
            .collect()
    });
    let verdicts: Vec<_> = outcomes?.into_iter().flatten().collect();
    if !args.sample {
        report::update(&verdicts)?;
    }
    let has_failed = |verdict: &Verdict| {
        matches!(verdict, Verdict::Failed(_))
            || (args.sample && matches!(verdict, Verdict::Refused(_)))
    };
    let failed: Vec<_> = verdicts
        .iter()
        .filter(|(_, verdict)| has_failed(verdict))
        .map(|(candidate, _)| &candidate.package)
        .collect();
    ensure!(failed.is_empty(), "these did not pass: {failed:?}");
    Ok(())
}

fn corpus() -> PathBuf {
    workspace_root().join("../shared/corpus")
}

/// The highest version of each package, and its newest stable one where the corpus marks another.
fn candidates() -> Result<Vec<Candidate>> {
    let path = corpus().join("packages.tsv");
    let table =
        fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
    let rows: Vec<Vec<&str>> = table.lines().skip(1).map(|row| row.split('\t').collect()).collect();
    let is_alone =
        |package| rows.iter().filter(|cells| cells.first() == Some(&package)).count() == 1;
    let newest = rows.iter().filter_map(|cells| match cells[..] {
        [package, version, _, role, ..]
            if role.contains("latest") || role.contains("newest-stable") || is_alone(package) =>
        {
            Some(Candidate {
                package: package.into(),
                version: version.into(),
                directory: corpus().join("bundles").join(package).join(version),
            })
        }
        _ => None,
    });
    Ok(newest.collect())
}

impl Bench {
    fn start(built: &Path) -> Result<Self> {
        let cluster = Cluster::start(Pods::Simulated)?;
        cluster.apply_oplift_crds()?;
        // A run is long, and a rebuild meanwhile must not change what is tested.
        let oplift = cluster.dir().join("oplift");
        cluster.command("cp").arg(built).arg(&oplift).read()?;
        let mut bench = Self { controller: None, cluster, oplift, at_rest: BTreeSet::new() };
        bench.controller = Some(bench.cluster.spawn("oplift", bench.command(&["controller"]))?);
        Ok(bench)
    }

    fn report_on(&mut self, candidate: &Candidate) -> Verdict {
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
        let (external, classes) =
            (external_options(&entry), self.stand_in_for_operator(&candidate.directory)?);
        let Output { status, stderr, .. } =
            self.command(&["install", package, "--timeout=2m"]).args(&external).output()?;
        let said = String::from_utf8_lossy(&stderr);
        let verdict = if status.success() {
            let skipped =
                said.contains("warning: Skipped").then_some("Monitoring objects skipped.");
            let declared = (!external.is_empty()).then_some("Dependencies declared external.");
            let made = (!classes.is_empty())
                .then_some("A PriorityClass that it names but does not ship was made for it.");
            Verdict::Installed(
                skipped.into_iter().chain(declared).chain(made).collect::<Vec<_>>().join(" "),
            )
        } else if let (Some(1), Some((_, reason))) =
            (status.code(), said.split_once("withdrawn\nerror: "))
        {
            let mut writes = self.cluster.audit()?;
            let subscribed = writes
                .iter()
                .rposition(|entry| entry.verb == "create" && entry.resource == "subscriptions");
            writes.drain(..subscribed.unwrap_or(0));
            ensure!(
                !writes.iter().any(testbed::AuditEntry::changes_an_operator),
                "it was refused after a write: {said}"
            );
            Verdict::Refused(reason.trim().into())
        } else {
            self.command(&["uninstall", package, "--policy=DeleteAll", "--yes"]).output()?;
            bail!("{said}");
        };
        if status.success() {
            self.command(&["uninstall", package, "--yes", "--timeout=2m"]).read()?;
        }
        for name in &classes {
            self.cluster.kubectl(&["delete", "priorityclass", name])?;
        }
        self.cluster.await_objects(&self.at_rest, SETTLING)?;
        Ok(verdict)
    }

    /// Makes a bundle the whole content of the cluster's one Catalog, and returns its entry.
    fn publish(&self, bundle: &Path) -> Result<Value> {
        let (registry, index) = (self.cluster.registry().host(), tempfile::tempdir()?);
        let image = self
            .command(&["bundle", "push"])
            .arg(bundle)
            .arg(format!("{registry}/bundle"))
            .read()?;
        self.command(&["catalog", "add"]).arg(index.path()).arg(image.trim()).read()?;
        let catalog = self
            .command(&["catalog", "push"])
            .arg(index.path())
            .arg(format!("{registry}/index"))
            .read()?;
        let spec = json!({"image": catalog.trim(), "plainHTTP": true});
        self.cluster.apply(&json!({"apiVersion": "oplift.dev/v1alpha1", "kind": "Catalog", "metadata": {"name": "corpus"}, "spec": spec}).to_string())?;
        self.cluster.kubectl(&["wait", "opcat/corpus", "--for=condition=Ready", "--timeout=1m"])?;
        Ok(serde_json::from_str(&self.command(&["render", "--migrate", image.trim()]).read()?)?)
    }
}

/// Declares every package and API that a catalog entry requires of others as provided.
fn external_options(entry: &Value) -> BTreeSet<String> {
    fn collect(value: &Value, own: &[&Value], options: &mut BTreeSet<String>) {
        match value {
            Value::Object(_) if own.contains(&value) => {}
            Value::Object(fields) => {
                options.extend(
                    value["packageName"].as_str().map(|name| format!("--external-package={name}")),
                );
                options.extend(
                    value["group"].as_str().map(|name| format!("--external-api-group={name}")),
                );
                fields.values().for_each(|field| collect(field, own, options));
            }
            Value::Array(items) => items.iter().for_each(|item| collect(item, own, options)),
            _ => {}
        }
    }
    let of_types = |types: &[&str]| -> Vec<&Value> {
        let properties = entry["properties"].as_array().into_iter().flatten();
        properties
            .filter(|property| types.iter().any(|kind| property["type"] == *kind))
            .map(|property| &property["value"])
            .collect()
    };
    let mut options = BTreeSet::new();
    for need in of_types(&["olm.package.required", "olm.gvk.required", "olm.constraint"]) {
        collect(need, &of_types(&["olm.gvk"]), &mut options);
    }
    options
}
