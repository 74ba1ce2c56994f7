//! Benchmarks. All but `validate` use a real API server with simulated pods.

mod catalog;
mod chart_index;
mod charts;
mod check;
mod deletion;
mod footprint;
mod handover;
mod install;
mod large;
mod measure;
mod olm_footprint;
mod operators;
mod plan;
mod resolve;
mod stored_resources;
mod validate;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{Cluster, Daemon, Pods, cargo};

#[derive(clap::Args)]
pub struct Args {
    /// Which one. Without it, all are run
    #[arg(value_parser = ["plan", "check", "resolve", "handover", "install", "footprint", "olm-footprint", "chart-footprint", "charts", "catalog", "chart-index", "deletion", "validate"])]
    name: Option<String>,
    /// The Cargo profile to build oplift with. Published images use `dist`
    #[arg(long, default_value = "release")]
    profile: String,
    /// Measure this oplift instead of building one, such as that of a release's archive
    #[arg(long, value_name = "FILE", conflicts_with = "profile")]
    binary: Option<PathBuf>,
    /// For `charts`: only this one
    #[arg(long, value_parser = charts::CHARTS.map(|chart| chart.name))]
    chart: Option<String>,
    /// For `charts`: how often to run each tool
    #[arg(long, default_value = "3")]
    runs: std::num::NonZero<usize>,
}

type Benchmark = fn(&BenchEnv) -> Result<()>;

/// A cluster with oplift's controller running beside it.
struct BenchEnv {
    controller: Daemon,
    cluster: Cluster,
    binary: PathBuf,
}

pub fn run(Args { name, profile, binary, chart, runs }: &Args) -> Result<()> {
    let binary = match binary {
        Some(path) => std::path::absolute(path)?,
        None => cargo::build_with_profile("oplift", profile, &[])?,
    };
    println!("Measuring {}", binary.display());
    let benchmarks: [(&str, Benchmark); _] = [
        ("plan", plan::run),
        ("check", check::run),
        ("resolve", resolve::run),
        ("handover", handover::run),
        ("install", install::run),
        ("footprint", footprint::run),
        ("chart-footprint", charts::idle),
        ("catalog", catalog::run),
        ("chart-index", chart_index::run),
        ("deletion", deletion::run),
    ];
    let is_chosen = |known: &str| name.as_ref().is_none_or(|name| name == known);
    if is_chosen("validate") {
        validate::run(&binary)?;
    }
    for (_, benchmark) in benchmarks.into_iter().filter(|(known, _)| is_chosen(known)) {
        benchmark(&BenchEnv::start(&binary, &[])?)?;
    }
    if is_chosen("olm-footprint") {
        olm_footprint::run(&BenchEnv::start(&binary, &olm_footprint::FLAGS)?)?;
    }
    if is_chosen("charts") {
        charts::run(&binary, chart.as_deref(), *runs)?;
    }
    Ok(())
}

impl BenchEnv {
    fn start(binary: &Path, flags: &[&str]) -> Result<Self> {
        let cluster = Cluster::start(Pods::Simulated)?;
        cluster.apply_oplift_crds()?;
        let mut controller = cluster.command(binary);
        controller.arg("controller").args(flags);
        Ok(Self {
            controller: cluster.spawn("oplift", controller)?,
            cluster,
            binary: binary.into(),
        })
    }

    /// `$R` stands for the registry.
    fn oplift(&self, line: &str) -> Command {
        let mut command = self.cluster.command(&self.binary);
        command
            .args(line.replace("$R", self.cluster.registry().host()).split(' '))
            .current_dir(self.cluster.dir());
        command
    }

    fn apply(&self, kind: &str, name: &str, spec: &Value) -> Result<()> {
        let manifest = json!({"apiVersion": "oplift.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec});
        self.cluster
            .apply(&manifest.to_string().replace("$R", self.cluster.registry().host()))
            .map(drop)
    }
}
