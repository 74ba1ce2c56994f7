//! Measures a command that checks CloudNativePG's Clusters, with more and more of them stored.

use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::json;
use testbed::process::Run;
use testbed::{AuditEntry, Cluster, Program};

use super::measure::{self, Cost};

const RESOURCES: [usize; 3] = [100, 1000, 10_000];
const RUNS: usize = 3;
/// How many resources oplift sends in one request.
const BATCH: usize = 25;

/// No two of the resources have the same content, so each has to be validated.
pub(super) fn time(cluster: &Cluster, command: &mut Command) -> Result<()> {
    println!("| Stored resources | Wall time, s | Peak memory, MiB |\n|--:|--:|--:|");
    let mut stored = 0;
    for count in RESOURCES {
        store_clusters(cluster, stored..count)?;
        stored = count;
        let mut runs = Vec::new();
        for _ in 0..RUNS {
            let offset = cluster.audit()?.len();
            runs.push(measure::command(command)?);
            let validated: usize = cluster.audit()?.iter().skip(offset).map(validated_by).sum();
            ensure!(validated >= count, "the server validated {validated} of {count} resources");
        }
        let Cost { time, peak_mib } = Cost::summarize(runs);
        println!("| {count} | {:.1} | {peak_mib} |", time.as_secs_f64());
    }
    Ok(())
}

fn validated_by(request: &AuditEntry) -> usize {
    match (request.resource.as_str(), request.code, request.name.as_str()) {
        ("oplifttrials", 201, "batch") => BATCH,
        ("oplifttrials", 201, _) => 1,
        _ => 0,
    }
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
