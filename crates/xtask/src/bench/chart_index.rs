//! Measures the controller with a chart repository whose index has 50 MB.

use std::fmt::Write;

use anyhow::Result;
use serde_json::json;
use testbed::ChartRepository;

use super::{BenchEnv, catalog};

const INDEX_BYTES: usize = 50_000_000;
const VERSIONS_OF_A_CHART: usize = 200;

pub(super) fn run(env: &BenchEnv) -> Result<()> {
    let (mut index, mut charts) = (String::from("apiVersion: v1\nentries:\n"), 0);
    while index.len() < INDEX_BYTES {
        writeln!(index, "  chart-{charts}:")?;
        for minor in (0..VERSIONS_OF_A_CHART).rev() {
            index += &entry(&format!("chart-{charts}"), minor);
        }
        charts += 1;
    }
    let repository = ChartRepository::start()?;
    repository.put("/index.yaml", index);

    // Each load gets a controller of its own, since a process has one peak.
    env.controller.signal("TERM")?;
    println!("{}", catalog::HEADER);
    let (url, versions) = (repository.url(), charts * VERSIONS_OF_A_CHART);
    let label = format!("An index of 50 MB: {charts} charts, {versions} versions");
    catalog::time_load(env, "all", &label, &json!({"helmRepository": url}), versions)?;
    let one = json!({"helmRepository": url, "charts": ["chart-1"]});
    catalog::time_load(env, "one", "One chart of it", &one, VERSIONS_OF_A_CHART)
}

/// A version as `helm repo index` writes it, at the 1.4 kB of those in VictoriaMetrics' index.
fn entry(name: &str, minor: usize) -> String {
    let change = "        - kind: fixed\n          description: \"Set the probe's timeout from the values\"\n";
    let changes = change.repeat(7);
    format!(
        "  - annotations:
      artifacthub.io/changes: |
{changes}      artifacthub.io/license: Apache-2.0
    apiVersion: v2
    appVersion: v2.{minor}.0
    created: \"2026-01-01T00:00:00.000000000Z\"
    dependencies:
    - name: common
      repository: https://charts.example/library
      version: 2.x.x
    description: An operator that runs a database with its replicas, backups and monitoring,
      and that upgrades it without downtime.
    digest: {minor:064x}
    home: https://charts.example/{name}
    keywords:
    - database
    - operator
    kubeVersion: '>=1.25.0-0'
    maintainers:
    - email: team@charts.example
      name: The team
    name: {name}
    type: application
    urls:
    - https://charts.example/releases/download/{name}-1.{minor}.0/{name}-1.{minor}.0.tgz
    version: 1.{minor}.0
"
    )
}
