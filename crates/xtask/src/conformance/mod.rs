//! Installs and uninstalls the newest bundle of each package in the public corpus.

mod report;
mod requirements;
mod runner;

use std::fs;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::thread;

use anyhow::{Context, Result, anyhow, ensure};
use testbed::{cargo, workspace_root};

use self::runner::Runner;

const MAX_CLUSTERS: usize = 4;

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
    /// Only these packages. Either way, the rows of docs/internals/conformance.md are brought up to date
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

enum InstallResult {
    Installed(String),
    Refused(String),
    Failed(String),
}

impl InstallResult {
    /// The result in a word, and what there is to add.
    fn parts(&self) -> (&'static str, &str) {
        match self {
            Self::Installed(notes) => ("installed", notes),
            Self::Refused(reason) => ("refused", reason),
            Self::Failed(error) => ("FAILED", error),
        }
    }

    fn with_note(self, note: &str) -> Self {
        match self {
            Self::Installed(notes) => Self::Installed(format!("{notes} {note}").trim().into()),
            other => other,
        }
    }
}

pub fn run_sample() -> Result<()> {
    if testbed::shared("corpus").is_none() {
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

    let oplift = cargo::build("oplift")?;
    let queue = Mutex::new(candidates.iter());
    let work = || -> Result<Vec<(&Candidate, InstallResult)>> {
        let mut runner = Runner::start(&oplift)?;
        let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
        Ok(std::iter::from_fn(next)
            .map(|candidate| (candidate, runner.run_and_report(candidate)))
            .collect())
    };
    // Much of the time goes into waiting for namespaces to be deleted.
    let runners = thread::available_parallelism()?
        .get()
        .saturating_add(1)
        .min(candidates.len())
        .min(MAX_CLUSTERS);
    let outcomes: Result<Vec<_>> = thread::scope(|scope| {
        let workers: Vec<_> = (0..runners).map(|_| scope.spawn(work)).collect();
        workers
            .into_iter()
            .map(|worker| worker.join().map_err(|_| anyhow!("a worker panicked"))?)
            .collect()
    });
    let results: Vec<_> = outcomes?.into_iter().flatten().collect();
    if !args.sample {
        report::update(&results)?;
    }
    let has_failed = |outcome: &InstallResult| {
        matches!(outcome, InstallResult::Failed(_))
            || (args.sample && matches!(outcome, InstallResult::Refused(_)))
    };
    let failed: Vec<_> = results
        .iter()
        .filter(|(_, outcome)| has_failed(outcome))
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
