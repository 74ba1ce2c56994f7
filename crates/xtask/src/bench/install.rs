//! Measures what an install costs in time and requests, beside kubectl and Helm.

use std::collections::BTreeMap;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use testbed::AuditEntry;

use super::BenchEnv;
use super::measure::median;
use super::operators::{Operator, Tool, add_namespaces, publish};

const RUNS: usize = 7;
const CONCURRENCY: usize = 20;
const ROUNDS: usize = 5;
/// Long enough for the reconciles that an install's own writes trigger.
const SETTLE_TIME: Duration = Duration::from_secs(2);

pub(super) fn run(env: &BenchEnv) -> Result<()> {
    let count = Tool::ALL.len() * (RUNS + ROUNDS * CONCURRENCY);
    let operators: Vec<Operator> = (0..count).map(Operator).collect();
    add_namespaces(env, 0..count.max(200))?;
    publish(env, &operators)?;
    let (singles, crowds) = operators.split_at(Tool::ALL.len() * RUNS);

    // The tools take turns, as each CRD makes the server a little slower.
    let mut alone: BTreeMap<Tool, Vec<(Duration, Vec<AuditEntry>)>> = BTreeMap::new();
    for (operator, tool) in singles.chunks(1).zip(Tool::ALL.into_iter().cycle()) {
        let offset = env.cluster.audit()?.len();
        let time = timed(env, tool, operator)?;
        let mut requests = env.cluster.audit()?.split_off(offset);
        requests.retain(|entry| {
            entry.user_agent.starts_with(tool.agent()) && entry.resource != "leases"
        });
        alone.entry(tool).or_default().push((time, requests));
    }
    let mut together: BTreeMap<Tool, Vec<Duration>> = BTreeMap::new();
    for (crowd, tool) in crowds.chunks(CONCURRENCY).zip(Tool::ALL.into_iter().cycle()) {
        together.entry(tool).or_default().push(timed(env, tool, crowd)?);
    }

    println!(
        "| | One install, s | Requests | Writes | Dry runs | {CONCURRENCY} at once, s |\n|---|--:|--:|--:|--:|--:|"
    );
    for (tool, runs) in &alone {
        let count = |wanted: fn(&AuditEntry) -> bool| {
            median(
                runs.iter()
                    .map(|(_, requests)| requests.iter().filter(|entry| wanted(entry)).count()),
            )
        };
        println!(
            "| {tool:?} | {:.2} | {} | {} | {} | {:.1} |",
            median(runs.iter().map(|(time, _)| *time)).as_secs_f64(),
            count(|_| true),
            count(AuditEntry::is_write),
            count(|entry| entry.dry_run),
            median(together[tool].iter().copied()).as_secs_f64()
        );
    }
    let mut profile: BTreeMap<String, usize> = BTreeMap::new();
    for entry in alone[&Tool::Oplift].last().iter().flat_map(|(_, requests)| requests) {
        let resource = if entry.resource.is_empty() { "discovery" } else { &entry.resource };
        *profile.entry(format!("{} {resource}", entry.verb)).or_default() += 1;
    }
    println!("\noplift's requests in its last run: {profile:?}");
    Ok(())
}

fn timed(env: &BenchEnv, tool: Tool, operators: &[Operator]) -> Result<Duration> {
    let time = tool.install(env, operators)?;
    eprintln!("{tool:?}, {} at once: {time:.2?}", operators.len());
    thread::sleep(SETTLE_TIME);
    Ok(time)
}
