//! Measures `oplift plan` for an upgrade of CloudNativePG, with more and more stored resources.

use anyhow::{Result, ensure};
use serde_json::json;
use testbed::process::Run;
use testbed::{Cluster, Program, workspace_root};

use super::BenchEnv;
use super::measure::{self, Cost};

const FROM: &str = "1.29.1";
const TO: &str = "1.30.0";
const RESOURCES: [usize; 3] = [100, 1000, 10_000];
const RUNS: usize = 3;

pub(super) fn run(env: &BenchEnv) -> Result<()> {
    let cluster = &env.cluster;
    let oplift = |line: &str| env.oplift(line);
    for version in [FROM, TO] {
        let release =
            workspace_root().join(format!("../shared/corpus/releases/cnpg-{version}.yaml"));
        oplift(&format!("bundle build --package cnpg --version {version} --out {version}"))
            .arg(release)
            .read()?;
        oplift(&format!("bundle push {version} $R/cnpg:{version} --plain-http")).read()?;
    }
    env.apply("Catalog", "main", &json!({"repositories": ["$R/cnpg"], "plainHTTP": true}))?;
    oplift(&format!("install cnpg --version {FROM}")).read()?;

    println!("| Stored resources | Wall time, s | Peak memory, MiB |\n|--:|--:|--:|");
    let mut stored = 0;
    for count in RESOURCES {
        store_clusters(cluster, stored..count)?;
        stored = count;
        let mut runs = Vec::new();
        for _ in 0..RUNS {
            let validated_count = || {
                Ok::<_, anyhow::Error>(
                    cluster
                        .audit()?
                        .iter()
                        .filter(|entry| {
                            entry.resource == "oplifttrials" && entry.dry_run && entry.code == 201
                        })
                        .count(),
                )
            };
            let before = validated_count()?;
            runs.push(measure::command(&mut oplift(&format!("plan cnpg --to {TO}")))?);
            ensure!(
                validated_count()? - before == count,
                "the server did not validate each resource once"
            );
        }
        let Cost { time, peak_mib } = Cost::summarize(runs);
        println!("| {count} | {:.1} | {peak_mib} |", time.as_secs_f64());
    }
    Ok(())
}

fn store_clusters(cluster: &Cluster, numbers: std::ops::Range<usize>) -> Result<()> {
    let database = |number: usize| {
        let spec = json!({
            "instances": 1 + number % 3,
            "storage": {"size": format!("{}Gi", 1 + number)},
            "postgresql": {"parameters": {"max_connections": "200"}},
            "bootstrap": {"initdb": {"database": "app", "owner": format!("team{number}")}},
            "resources": {"requests": {"cpu": "1", "memory": "2Gi"}},
        });
        json!({"apiVersion": "postgresql.cnpg.io/v1", "kind": "Cluster", "metadata": {"name": format!("db-{number}")}, "spec": spec}).to_string()
    };
    let mut kubectl = cluster.command(Program::Kubectl.path()?);
    kubectl
        .args(["create", "--filename=-", "--validate=false"])
        .read_with_input(&numbers.map(database).collect::<String>())
        .map(drop)
}
