//! Nothing stays behind. Each test starts this test binary again, as an owner that it can kill.
#![cfg(target_os = "linux")]

use std::env;
use std::fs;
use std::io::{BufRead, BufReader, Read, stdin};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;

use anyhow::{Context, Result, ensure};
use testbed::{Cluster, Pods, eventually, possible};

use crate::TIMEOUT;

const OWNER: &str = "TESTBED_CLEANUP_OWNER";
const READY: &str = "the cluster is up: ";

#[test]
#[ignore = "needs cluster programs"]
fn a_killed_owner_of_simulated_pods_leaves_nothing() -> Result<()> {
    kill_an_owner(Pods::Simulated)
}

#[test]
#[ignore = "needs cluster programs"]
fn a_killed_owner_of_real_pods_leaves_nothing() -> Result<()> {
    if possible(Pods::Real.prepare()) {
        kill_an_owner(Pods::Real)?;
    }
    Ok(())
}

fn kill_an_owner(pods: Pods) -> Result<()> {
    if env::var_os(OWNER).is_some() {
        return own_a_cluster(pods);
    }
    let temp = tempfile::tempdir()?;
    let test = thread::current().name().context("unnamed test")?.to_owned();
    let mut owner = Command::new(env::current_exe()?)
        .args([&test, "--exact", "--ignored", "--nocapture"])
        .env(OWNER, "1")
        .env("TMPDIR", temp.path())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let container = BufReader::new(owner.stdout.take().context("no stdout")?)
        .lines()
        .map_while(Result::ok)
        .find_map(|line| Some(line.split_once(READY)?.1.to_owned()))
        .context("the owner did not start its cluster")?;

    let traces = || traces(temp.path(), &container);
    let before = traces()?;
    let has = |prefix: &Path| before.iter().any(|trace| trace.starts_with(prefix));
    assert!(has(temp.path()) && has("/proc".as_ref()), "{before:?}");
    assert_eq!(has("/sys/fs/cgroup".as_ref()), pods == Pods::Real);

    owner.kill()?;
    owner.wait()?;
    eventually("all leftovers to be removed", TIMEOUT, || {
        let left = traces()?;
        ensure!(left.is_empty(), "these are left: {left:?}");
        Ok(Some(()))
    })
}

fn own_a_cluster(pods: Pods) -> Result<()> {
    let cluster = Cluster::start(pods)?;
    cluster.kubectl(&["run", "idle", "--image=registry.example/pause:1"])?;
    cluster.kubectl(&["wait", "pod/idle", "--for=condition=Ready", "--timeout=2m"])?;
    let pod = cluster.get(&["pod/idle"])?;
    let id = pod["status"]["containerStatuses"][0]["containerID"].as_str();
    let id = id.unwrap_or("none").trim_start_matches("containerd://");
    println!("{READY}{id}");
    stdin().read_to_end(&mut Vec::new())?;
    Ok(())
}

/// Files in `temp`, the container's control groups, and processes that belong to either.
fn traces(temp: &Path, container: &str) -> Result<Vec<PathBuf>> {
    let entries = |dir: &Path| -> Result<Vec<PathBuf>> {
        Ok(fs::read_dir(dir)?.flatten().map(|e| e.path()).collect())
    };
    let mentions = |file: PathBuf, text: &str| {
        fs::read(file).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(text))
    };
    let cgroup = format!("k8s.io/{container}");
    let hierarchies = [vec!["/sys/fs/cgroup".into()], entries("/sys/fs/cgroup".as_ref())?].concat();
    let cgroups = hierarchies.iter().map(|dir| dir.join(&cgroup));
    let processes = entries("/proc".as_ref())?.into_iter().filter(|process| {
        mentions(process.join("environ"), &temp.to_string_lossy())
            || mentions(process.join("cgroup"), &cgroup)
    });
    let mut traces = entries(temp)?;
    traces.extend(cgroups.filter(|dir| dir.exists()).chain(processes));
    Ok(traces)
}
