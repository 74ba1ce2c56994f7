//! Measures `oplift check` of CloudNativePG's chart, beside Helm's own dry run.

use std::process::Command;

use anyhow::Result;
use testbed::Program;
use testbed::process::Run;

use super::charts::CHARTS;
use super::measure::{self, median};
use super::{BenchEnv, stored_resources};

const RUNS: usize = 7;

pub(super) fn run(env: &BenchEnv) -> Result<()> {
    env.controller.signal("TERM")?;
    let [chart, ..] = &CHARTS;
    let upgrade = |mut command: Command, version: &str| {
        command.args(["--namespace", chart.name, chart.name]).arg(chart.archive(version));
        command.arg("--values").arg(chart.values());
        command
    };
    let program = Program::Helm.path()?;
    let helm = |line: &str| {
        let mut helm = env.cluster.command(&program);
        helm.args(line.split(' '));
        helm
    };
    upgrade(helm("install --wait --create-namespace"), chart.from).read()?;

    let mut ours = upgrade(env.oplift("check"), chart.to);
    let mut helms = upgrade(helm("upgrade --dry-run=server"), chart.to);
    let mut runs = Vec::new();
    for _ in 0..RUNS {
        runs.push([measure::command(&mut ours)?.time, measure::command(&mut helms)?.time]);
    }
    let [our_time, helms_time] =
        [0, 1].map(|tool| median(runs.iter().map(|run| run[tool])).as_secs_f64());
    println!(
        "| oplift check, s | helm upgrade --dry-run=server, s | Ratio |\n|--:|--:|--:|\n\
         | {our_time:.2} | {helms_time:.2} | {:.2} |\n",
        our_time / helms_time
    );
    stored_resources::time(&env.cluster, &mut ours)
}
