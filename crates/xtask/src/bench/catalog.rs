//! Measures the controller with a catalog as large as OperatorHub's, and a tenfold one.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use testbed::process::Run;

use super::BenchEnv;
use super::handover::await_log;
use super::large::{self, Catalog, Generator};
use super::measure::{self, Cost};

pub(super) const HEADER: &str =
    "| Catalog | Usable, s | Peak memory, MiB | Afterwards, MiB |\n|---|--:|--:|--:|";
const RUNS: usize = 5;
const WAIT_TIMEOUT: Duration = Duration::from_mins(2);
/// For the controller to finish with a load, before its memory is read.
const SETTLING: Duration = Duration::from_secs(1);

pub(super) fn run(env: &BenchEnv) -> Result<()> {
    let generator = Generator::from_corpus(&env.binary)?;
    // Each load gets a controller of its own, since a process has one peak.
    env.controller.signal("TERM")?;
    println!("{HEADER}");
    large::SHAPES
        .into_iter()
        .try_for_each(|shape| load(env, &generator.write(env.cluster.dir(), shape)?))
}

fn load(env: &BenchEnv, Catalog { name, root, label, bundles }: &Catalog) -> Result<()> {
    env.oplift("catalog push --plain-http")
        .arg(root)
        .arg(format!("{}/{name}", env.cluster.registry().host()))
        .read()?;
    let spec = json!({"image": format!("$R/{name}"), "plainHTTP": true});
    time_load(env, name, label, &spec, *bundles)
}

/// Times a controller with an empty cache, from the Catalog's creation to its status.
pub(super) fn time_load(
    env: &BenchEnv,
    name: &str,
    label: &str,
    spec: &Value,
    bundles: usize,
) -> Result<()> {
    let mut costs = Vec::new();
    let mut resident = 0;
    for run in 0..RUNS {
        let line =
            format!("controller --health-address 127.0.0.1:0 --cache-dir cache-{name}-{run}");
        let controller = env.cluster.spawn(&format!("{name}-{run}"), env.oplift(&line))?;
        await_log(&controller, "leading")?;
        sleep(SETTLING / 2);
        let began = Instant::now();
        env.apply("Catalog", "main", spec)?;
        let served = format!("--for=jsonpath={{.status.bundles}}={bundles}");
        let timeout = format!("--timeout={}s", WAIT_TIMEOUT.as_secs());
        env.cluster.kubectl(&["wait", "catalogs.oplift.dev/main", &served, &timeout])?;
        let time = began.elapsed();
        sleep(SETTLING);
        let memory = |field| measure::mebibytes(controller.id(), field).context("it has ended");
        costs.push(Cost { time, peak_mib: memory(measure::PEAK)? });
        resident = resident.max(memory(measure::RESIDENT)?);
        let status = env.cluster.get(&["catalogs.oplift.dev/main"])?["status"].take();
        ensure!(!status.to_string().contains("InvalidContent"), "the catalog has faults: {status}");
        env.cluster.kubectl(&["delete", "catalogs.oplift.dev/main"])?;
        controller.terminate()?;
    }
    let Cost { time, peak_mib } = Cost::summarize(costs);
    println!("| {label} | {:.2} | {peak_mib} | {resident} |", time.as_secs_f64());
    Ok(())
}
