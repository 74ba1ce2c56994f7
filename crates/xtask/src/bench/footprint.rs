//! Measures the controller's memory and idle cost, as operators and namespaces grow tenfold.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;

use super::operators::{Operator, Tool, add_namespaces, publish};
use super::{BenchEnv, measure};

/// Operators and namespaces.
const SIZES: [(usize, usize); 3] = [(20, 200), (20, 2000), (200, 2000)];
const BATCH: usize = 20;
const SETTLING: Duration = Duration::from_secs(5);
const IDLE: Duration = Duration::from_secs(15);
const POLL: Duration = Duration::from_secs(5);

pub(super) fn run(env: &BenchEnv) -> Result<()> {
    let most = SIZES[2].0;
    let operators: Vec<Operator> = (0..most + 2 * BATCH).map(Operator).collect();
    let (operators, mut for_kubectl) = (&operators[..most], operators[most..].chunks(BATCH));
    publish(env, operators)?;
    let interval = format!("--patch={}", json!({"spec": {"pollInterval": format!("{POLL:?}")}}));
    env.cluster.kubectl(&["patch", "opcat/main", "--type=merge", &interval])?;
    add_namespaces(env, most..most + 2 * BATCH)?;
    println!(
        "| Operators | Namespaces | RSS / anonymous, MiB | Last {BATCH} installs, s | Controller's CPU, s | All CPU, s | kubectl's {BATCH}, s | Idle requests / polls' in {IDLE:?} |\n|--:|--:|--:|--:|--:|--:|--:|--:|"
    );
    let mut installed = 0;
    let mut made = 0;
    for (count, namespaces) in SIZES {
        add_namespaces(env, made..namespaces)?;
        let mut cost = "| | |".to_owned();
        if count > installed {
            let (earlier, last) = operators[installed..count].split_at(count - installed - BATCH);
            earlier
                .chunks(BATCH)
                .try_for_each(|batch| Tool::Oplift.install(env, batch).map(drop))?;
            let own = measure::cpu_time(env.controller.id())?;
            let all = measure::machine_cpu_time()?;
            let time = Tool::Oplift.install(env, last)?.as_secs_f64();
            let own = measure::cpu_time(env.controller.id())?.saturating_sub(own).as_secs_f64();
            let all = measure::machine_cpu_time()?.saturating_sub(all).as_secs_f64();
            let floor =
                Tool::Kubectl.install(env, for_kubectl.next().unwrap_or_default())?.as_secs_f64();
            cost = format!("{time:.1} | {own:.2} | {all:.1} | {floor:.1}");
        }
        (installed, made) = (count, namespaces);

        sleep(SETTLING);
        let offset = env.cluster.audit()?.len();
        let polled = env.cluster.registry().requests();
        sleep(IDLE);
        let polls = env.cluster.registry().requests() - polled;
        let idle =
            env.cluster.audit()?[offset..].iter().filter(|entry| entry.is_oplift_request()).count();
        let memory = |field| {
            measure::mebibytes(env.controller.id(), field).context("the controller has ended")
        };
        let resident = memory(measure::RESIDENT)?;
        let anonymous = memory(measure::ANONYMOUS)?;
        println!(
            "| {count} | {namespaces} | {resident} / {anonymous} | {cost} | {idle} / {polls} |"
        );
    }
    Ok(())
}
