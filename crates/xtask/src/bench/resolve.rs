//! Measures the choice of a version and its providers, in a large catalog and a busy cluster.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use testbed::process::Run;

use super::BenchEnv;

const PACKAGES: usize = 325;
const VERSIONS: usize = 20;
const INSTALLED: usize = 50;
const APIS_EACH: usize = 5;
const RUNS: usize = 21;

pub(super) fn run(env: &BenchEnv) -> Result<()> {
    let subject = PACKAGES - 1;
    let mut blobs = String::new();
    for number in 0..PACKAGES {
        blobs.extend(package(env, number).iter().map(Value::to_string));
    }
    fs::create_dir(env.cluster.dir().join("index"))?;
    fs::write(env.cluster.dir().join("index/catalog.json"), blobs)?;
    env.oplift("catalog push index $R/index --plain-http").read()?;
    env.apply("Catalog", "main", &json!({"image": "$R/index", "plainHTTP": true}))?;
    for number in 0..INSTALLED {
        let name = format!("p{number}");
        let newest = VERSIONS - 1;
        let crds: String = (0..APIS_EACH).map(|kind| crd(number, kind).to_string()).collect();
        env.oplift(&format!("bundle build - --package {name} --version 1.{newest}.0 --out {name}"))
            .read_with_input(&crds)?;
        env.oplift(&format!("bundle push {name} $R/{name}:{newest} --plain-http")).read()?;
        env.apply("Subscription", &name, &json!({}))?;
    }
    env.cluster.kubectl(&["wait", "opsub", "--all", "--for=condition=Ready", "--timeout=10m"])?;

    // The dry run ends after resolving, as the subject's image does not exist.
    let mut micros = Vec::new();
    for _ in 0..RUNS {
        let mut plan = env.oplift(&format!("install p{subject} --dry-run"));
        let messages = String::from_utf8(plan.env("OPLIFT_LOG", "oplift=debug").output()?.stderr)?;
        let line = messages.lines().find(|line| line.contains("resolved")).unwrap_or(&messages);
        ensure!(line.contains("providers=4"), "the choice is not the expected one: {line}");
        micros.extend(
            line.split(' ').find_map(|word| word.strip_prefix("micros=")?.parse::<u32>().ok()),
        );
    }
    micros.sort_unstable();
    ensure!(micros.len() == RUNS, "the log has no timing");
    let median = f64::from(micros[RUNS / 2]) / 1000.0;
    let slowest = f64::from(micros[RUNS - 1]) / 1000.0;
    println!(
        "Resolving among {} bundles and {INSTALLED} operators: median {median:.1} ms, slowest {slowest:.1} ms",
        PACKAGES * VERSIONS
    );
    Ok(())
}

fn api(package: usize, kind: usize) -> Value {
    json!({"group": format!("p{package}.example"), "version": "v1", "kind": format!("Kind{kind}")})
}

fn crd(package: usize, kind: usize) -> Value {
    let group = format!("p{package}.example");
    let plural = format!("kind{kind}s");
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": format!("Kind{kind}"), "plural": plural}, "versions": [version]});
    json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("{plural}.{group}")}, "spec": spec})
}

/// The last package needs an installed API, an API to install, and a package in a range that
/// differs by version. Those two need a third, in ranges that force the solver to step back.
fn package(env: &BenchEnv, number: usize) -> Vec<Value> {
    let name = format!("p{number}");
    let needs_api = |package| json!({"type": "olm.gvk.required", "value": api(package, 0)});
    let needs_up_to = |package: usize, minor: usize| json!({"type": "olm.package.required", "value": {"packageName": format!("p{package}"), "versionRange": format!("<=1.{minor}.0")}});
    let needs_from = |package: usize, minor: usize| json!({"type": "olm.package.required", "value": {"packageName": format!("p{package}"), "versionRange": format!(">=1.{minor}.0")}});
    let bundle = |minor: usize| {
        let mut properties = match PACKAGES - number {
            1 => vec![needs_api(7), needs_api(number - 1), needs_up_to(number - 2, minor)],
            2 => vec![needs_from(number - 2, minor)],
            3 => vec![needs_up_to(number - 1, minor / 2)],
            _ => Vec::new(),
        };
        properties.extend(
            (0..APIS_EACH).map(|kind| json!({"type": "olm.gvk", "value": api(number, kind)})),
        );
        properties.push(json!({"type": "olm.package", "value": {"packageName": name, "version": format!("1.{minor}.0")}}));
        let image = format!("{}/{name}:{minor}", env.cluster.registry().host());
        json!({"schema": "olm.bundle", "package": name, "name": format!("{name}.v1.{minor}.0"), "image": image, "properties": properties})
    };
    let entry = |minor: usize| json!({"name": format!("{name}.v1.{minor}.0"), "replaces": minor.checked_sub(1).map(|earlier| format!("{name}.v1.{earlier}.0"))});
    let channel = json!({"schema": "olm.channel", "package": name, "name": "stable", "entries": (0..VERSIONS).map(entry).collect::<Vec<_>>()});
    [json!({"schema": "olm.package", "name": name, "defaultChannel": "stable"}), channel]
        .into_iter()
        .chain((0..VERSIONS).map(bundle))
        .collect()
}
