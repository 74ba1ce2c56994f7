//! Measures published charts beside Helm, and the idle controller with twenty charts.

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};
use testbed::process::Run;
use testbed::{AuditEntry, Program};

use super::BenchEnv;
use super::handover::await_log;
use super::large::corpus;
use super::measure::{self, median};
use super::operators::Operator;

pub(super) const CHARTS: [Chart; 3] = [
    Chart { name: "cloudnative-pg", from: "0.28.3", to: "0.29.0" },
    Chart { name: "cert-manager", from: "v1.19.6", to: "v1.20.3" },
    Chart { name: "kube-prometheus-stack", from: "87.21.0", to: "88.5.0" },
];

const IDLE_CHARTS: usize = 20;
/// For a new cluster's own controllers to finish starting.
const SETTLING: Duration = Duration::from_secs(3);
/// The controller drops a parsed chart after 15 s. A real upgrade would not find it in memory.
const UNTIL_DROPPED: Duration = Duration::from_secs(17);
const IDLE: Duration = Duration::from_secs(15);

/// Two versions of a chart in the corpus.
pub(super) struct Chart {
    pub name: &'static str,
    pub from: &'static str,
    pub to: &'static str,
}

#[derive(Debug, Clone, Copy)]
enum Installer {
    Helm,
    Oplift,
}

pub(super) fn run(binary: &Path, only: Option<&str>, runs: NonZero<usize>) -> Result<()> {
    // The controller needs it too.
    Program::Helm.path()?;
    let is_chosen = |chart: &&Chart| only.is_none_or(|name| name == chart.name);

    println!("| Chart | Step | oplift, s | Helm, s | Ratio |\n|---|---|--:|--:|--:|");
    CHARTS.iter().filter(is_chosen).try_for_each(|chart| chart.compare(binary, runs))
}

impl Chart {
    fn compare(&self, binary: &Path, runs: NonZero<usize>) -> Result<()> {
        let Self { name, from, to } = self;
        let (mut ours, mut helms) = (Vec::new(), Vec::new());
        for _ in 0..runs.get() {
            helms.push(self.time(binary, Installer::Helm)?);
            ours.push(self.time(binary, Installer::Oplift)?);
        }
        for (index, step) in
            [format!("Install {from}"), format!("Upgrade to {to}")].iter().enumerate()
        {
            let [ours, helms] =
                [&ours, &helms].map(|runs| median(runs.iter().map(|run| run[index])).as_secs_f64());
            println!("| {name} | {step} | {ours:.2} | {helms:.2} | {:.2} |", ours / helms);
        }
        Ok(())
    }

    /// Each run has a new cluster, since the tools leave different things behind.
    fn time(&self, binary: &Path, installer: Installer) -> Result<[Duration; 2]> {
        let env = BenchEnv::start(binary, &[])?;
        await_log(&env.controller, "leading")?;
        let [mut install, mut upgrade] = match installer {
            Installer::Helm => self.helm_commands(&env)?,
            Installer::Oplift => self.oplift_commands(&env),
        };
        sleep(SETTLING);
        let install = measure::command(&mut install)?.time;
        sleep(UNTIL_DROPPED);
        let upgrade = measure::command(&mut upgrade)?.time;
        eprintln!("{} with {installer:?}: install {install:.2?}, upgrade {upgrade:.2?}", self.name);
        Ok([install, upgrade])
    }

    fn helm_commands(&self, env: &BenchEnv) -> Result<[Command; 2]> {
        let program = Program::Helm.path()?;
        Ok([self.from, self.to].map(|version| {
            let mut helm = env.cluster.command(&program);
            helm.args(["upgrade", "--install", "--wait", "--create-namespace"]);
            helm.args(["--namespace", self.name, self.name]).arg(self.archive(version));
            helm.arg("--values").arg(self.values());
            helm
        }))
    }

    fn oplift_commands(&self, env: &BenchEnv) -> [Command; 2] {
        let mut install = env.oplift(&format!("install --namespace {}", self.name));
        install.arg(self.archive(self.from)).arg("--values").arg(self.values());
        let mut upgrade = env.oplift(&format!("upgrade {} --chart", self.name));
        upgrade.arg(self.archive(self.to)).arg("--values").arg(self.values());
        [install, upgrade]
    }

    pub fn archive(&self, version: &str) -> PathBuf {
        corpus().join(format!("charts/{}-{version}.tgz", self.name))
    }

    pub fn values(&self) -> PathBuf {
        corpus().join(format!("charts/values/{}.yaml", self.name))
    }
}

/// Installs and upgrades the published charts, and adds small ones until there are twenty.
pub(super) fn idle(env: &BenchEnv) -> Result<()> {
    Program::Helm.path()?;
    await_log(&env.controller, "leading")?;
    for chart in &CHARTS {
        for mut command in chart.oplift_commands(env) {
            command.read()?;
        }
    }
    for operator in (CHARTS.len()..IDLE_CHARTS).map(Operator) {
        let chart = operator.write_chart(env)?;
        env.oplift(&format!("install --namespace {}", operator.name())).arg(chart).read()?;
    }
    sleep(UNTIL_DROPPED);
    let offset = env.cluster.audit()?.len();
    sleep(IDLE);
    let mut requests = env.cluster.audit()?.split_off(offset);
    requests.retain(AuditEntry::is_oplift_request);
    let memory =
        |field| measure::mebibytes(env.controller.id(), field).context("the controller has ended");
    println!(
        "\n| Charts | Idle RSS / anonymous, MiB | Peak RSS, MiB | Requests / writes in {IDLE:?} |\n|--:|--:|--:|--:|\n\
         | {IDLE_CHARTS} | {} / {} | {} | {} / {} |",
        memory(measure::RESIDENT)?,
        memory(measure::ANONYMOUS)?,
        memory(measure::PEAK)?,
        requests.len(),
        requests.iter().filter(|request| request.is_write()).count()
    );
    Ok(())
}
