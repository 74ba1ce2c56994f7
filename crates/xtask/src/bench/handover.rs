//! Measures how soon a standby leads, once the leader has gone in the middle of an upgrade.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use testbed::process::Run;
use testbed::{Daemon, workspace_root};

use super::BenchEnv;

const RUNS: u32 = 5;
/// Spreads the runs over the three seconds between two renewals.
const STAGGER: Duration = Duration::from_millis(700);
const WAIT_TIMEOUT: Duration = Duration::from_mins(1);

pub(super) fn run(env: &BenchEnv) -> Result<()> {
    for version in ["1.0.0", "1.0.1"] {
        let bundle = workspace_root().join("catalog/cache").join(version);
        env.oplift("bundle push --plain-http")
            .arg(bundle)
            .arg(format!("{}/cache:{version}", env.cluster.registry().host()))
            .read()?;
    }
    env.apply("Catalog", "main", &json!({"repositories": ["$R/cache"], "plainHTTP": true}))?;
    env.oplift("install cache --version 1.0.0").read()?;
    // With this image, the hop lasts through every handover.
    let config = json!({"containers": [{"name": "operator", "image": "never-ready"}]});
    patch(env, &json!({"version": "1.0.1", "config": config}))?;
    await_status(env, "target")?;

    println!("| The leader gets | Median, s | Slowest, s |\n|---|--:|--:|");
    let mut successor = None;
    for signal in ["TERM", "KILL"] {
        let mut times = Vec::new();
        for run in 0..RUNS {
            let command = env.oplift("controller --health-address 127.0.0.1:0");
            let standby = env.cluster.spawn(&format!("{signal}-{run}"), command)?;
            await_log(&standby, "serving")?;
            sleep(STAGGER * run);
            let began = Instant::now();
            successor.as_ref().unwrap_or(&env.controller).signal(signal)?;
            await_log(&standby, "leading")?;
            times.push(began.elapsed());
            successor = Some(standby);
        }
        times.sort();
        let [median, slowest] =
            [times.len() / 2, times.len() - 1].map(|at| times[at].as_secs_f64());
        println!("| SIG{signal} | {median:.1} | {slowest:.1} |");
    }
    patch(env, &json!({"config": null}))?;
    await_status(env, "installed")
}

fn patch(env: &BenchEnv, spec: &serde_json::Value) -> Result<()> {
    let patch = format!("--patch={}", json!({"spec": spec}));
    env.cluster.kubectl(&["patch", "opsub/cache", "--type=merge", &patch]).map(drop)
}

fn await_status(env: &BenchEnv, field: &str) -> Result<()> {
    let state = format!("--for=jsonpath={{.status.{field}.version}}=1.0.1");
    env.cluster.kubectl(&["wait", "opsub/cache", &state]).map(drop)
}

/// Polls much more often than `eventually`, whose pauses would distort the result.
pub(super) fn await_log(replica: &Daemon, phrase: &str) -> Result<()> {
    let began = Instant::now();
    while !replica.log().contains(phrase) {
        ensure!(began.elapsed() < WAIT_TIMEOUT, "{phrase:?} is not in the log:\n{}", replica.log());
        sleep(Duration::from_millis(10));
    }
    Ok(())
}
