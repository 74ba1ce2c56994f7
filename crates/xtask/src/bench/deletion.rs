//! Measures the uninstall of a small operator, alone and among many unrelated objects.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};
use testbed::process::Run;
use testbed::{Cluster, Program, eventually};

use super::BenchEnv;
use super::measure::{self, Cost, PEAK};
use super::operators::{self, Operator};

const UNRELATED_OBJECTS: usize = 100_000;
const NAMESPACES: usize = 100;
const WRITERS: usize = 16;
const DRY_RUNS: usize = 3;
const PROXY_TIMEOUT: Duration = Duration::from_mins(1);

pub(super) fn run(env: &BenchEnv) -> Result<()> {
    let operator = Operator(0);
    let name = operator.name();
    operators::publish(env, &[operator])?;
    println!(
        "| Unrelated objects | Dry run, s | Its peak memory, MiB | Uninstall, s | Controller's peak RSS before / after, MiB |\n\
         |--:|--:|--:|--:|--:|"
    );
    for count in [0, UNRELATED_OBJECTS] {
        if count > 0 {
            create_unrelated(&env.cluster, count)?;
        }
        env.oplift(&format!("install {name}")).read()?;
        let uninstall =
            |options| measure::command(&mut env.oplift(&format!("uninstall {name} {options}")));
        let controller_peak =
            || measure::mebibytes(env.controller.id(), PEAK).context("the controller has exited");
        let dry_runs = (0..DRY_RUNS).map(|_| uninstall("--dry-run"));
        let Cost { time, peak_mib } = Cost::summarize(dry_runs.collect::<Result<_>>()?);
        let before = controller_peak()?;
        let real = uninstall("--yes --timeout=30m")?;
        println!(
            "| {count} | {:.2} | {peak_mib} | {:.1} | {before} / {} |",
            time.as_secs_f64(),
            real.time.as_secs_f64(),
            controller_peak()?
        );
    }
    Ok(())
}

/// Creates ConfigMaps that have owners. kubectl would send them one at a time.
fn create_unrelated(cluster: &Cluster, count: usize) -> Result<()> {
    // The proxy asks for no credentials, so it listens in the cluster's directory and not on a port.
    let socket = cluster.dir().join("proxy.sock");
    let mut proxy = cluster.command(Program::Kubectl.path()?);
    proxy.args(["proxy", "--unix-socket"]).arg(&socket);
    let _proxy = cluster.spawn("kubectl-proxy", proxy)?;
    eventually("kubectl proxy", PROXY_TIMEOUT, || Ok(Some(UnixStream::connect(&socket)?)))?;

    // The owners exist first, so the garbage collector has nothing to look up or delete.
    let owners = (0..NAMESPACES).map(|number| create_owner(&socket, number));
    let owners = owners.collect::<Result<Vec<_>>>()?;
    let write_from = |first: usize| {
        (first..count).step_by(WRITERS).try_for_each(|number| {
            let (namespace, owner) = &owners[number % NAMESPACES];
            let metadata = json!({"name": format!("owned-{number}"), "ownerReferences": [owner]});
            let object = json!({"metadata": metadata, "data": {"number": number.to_string()}});
            post(&socket, &format!("namespaces/{namespace}/configmaps"), &object).map(drop)
        })
    };
    thread::scope(|scope| {
        let writers: Vec<_> =
            (0..WRITERS).map(|first| scope.spawn(move || write_from(first))).collect();
        writers
            .into_iter()
            .try_for_each(|writer| writer.join().map_err(|_| anyhow!("a writer panicked"))?)
    })
}

/// Creates a namespace with one object. Returns its name, and an ownerReference to that object.
fn create_owner(socket: &Path, number: usize) -> Result<(String, Value)> {
    let namespace = format!("unrelated-{number}");
    post(socket, "namespaces", &json!({"metadata": {"name": namespace}}))?;
    let path = format!("namespaces/{namespace}/configmaps");
    let owner = post(socket, &path, &json!({"metadata": {"name": "owner"}}))?;
    let uid = &owner["metadata"]["uid"];
    Ok((namespace, json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": uid})))
}

/// An HTTP/1.0 response is never chunked and ends with the connection, so this needs no HTTP client.
fn post(socket: &Path, collection: &str, object: &Value) -> Result<Value> {
    let body = object.to_string();
    let request = format!(
        "POST /api/v1/{collection} HTTP/1.0\r\nHost: localhost\r\n\
         Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    let mut stream = UnixStream::connect(socket)?;
    stream.write_all(request.as_bytes())?;
    let response = io::read_to_string(stream)?;
    ensure!(response.split(' ').nth(1) == Some("201"), "cannot create in {collection}: {response}");
    let (_, created) = response.split_once("\r\n\r\n").context("the response has no body")?;
    Ok(serde_json::from_str(created)?)
}
