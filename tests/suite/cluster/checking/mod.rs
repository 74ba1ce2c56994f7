//! `oplift check` and `oplift upgrade-crds`, on clusters where nothing of oplift is installed.

mod contexts;
mod corpus;
mod crd_upgrades;
mod hazards;
pub mod manifests;
mod pipelines;
mod safety;
mod survey;
mod truth;

use serde_json::Value;
use testbed::ChartRepository;

use crate::support::{Chart, CliRun, ClusterEnv, TestEnv, Widget, items};

/// The widget's schema without `spec.colour`.
const NARROW: &str = "{size: {type: integer}}";

/// The JSON of a command that fails exactly if a finding blocks.
#[track_caller]
fn report(env: &ClusterEnv, line: &str) -> Value {
    parsed(env.oplift(&format!("{line} -o json")))
}

#[track_caller]
fn parsed(run: CliRun) -> Value {
    let report: Value = serde_json::from_str(&run.stdout).unwrap_or_else(|_| panic!("{run:#?}"));
    run.exits(i32::from(!checks(&report, "block").is_empty()), &[]);
    report
}

/// The checks that have a finding of this severity, each once.
fn checks(report: &Value, severity: &str) -> Vec<String> {
    let found = items(&report["findings"]).iter().filter(|it| it["severity"] == severity);
    let mut checks: Vec<String> = found.map(|it| it["check"].as_str().unwrap().into()).collect();
    checks.sort();
    checks.dedup();
    checks
}

#[track_caller]
fn finding<'a>(report: &'a Value, check: &str) -> &'a Value {
    let found = items(&report["findings"]).iter().find(|it| it["check"] == check);
    found.unwrap_or_else(|| panic!("there is no {check} in {report:#}"))
}

/// Installs a chart as the release `package`, and stores a Widget `one` with a colour.
fn install(env: &ClusterEnv, package: &str, chart: &Chart, flags: &str) {
    let chart = chart.write(env);
    env.helm(&format!("install {package} {chart} -n {package}-system --create-namespace {flags}"));
    env.kubectl(&format!("wait crd widgets.{package}.example --for=condition=Established"));
    env.apply(
        &Widget::resource("one", "{size: 3, colour: red}")
            .replace("widget.example", &format!("{package}.example")),
    );
}

/// Adds a chart to a repository.
fn publish(env: &ClusterEnv, repository: &ChartRepository, chart: &Chart) {
    let directory = chart.write(env);
    env.helm(&format!("package {directory}"));
    let (name, version) = directory.trim_start_matches("./").rsplit_once('-').unwrap();
    repository.add(
        name,
        version,
        std::fs::read(env.dir().join(format!("{directory}.tgz"))).unwrap(),
    );
}
