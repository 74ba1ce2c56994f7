//! Asks the real oplift for the model's operations, and reads what it said and saved.

use std::collections::BTreeSet;

use serde_json::Value;
use testbed::model::{Cluster, Ending, Goal, HOME, Kind, Names, Operation, Release, Report, Uid};

use super::{manifests, twin::Twin};
use crate::support::{ClusterEnv, TestEnv, condition, items, wait};

pub fn publish(env: &ClusterEnv, names: &Names, releases: &[Release]) {
    let package = &names.package;
    for (minor, release) in releases.iter().enumerate() {
        let shipped = release.render(&[]).into_iter().filter(|it| it.key.kind != Kind::Namespace);
        let bodies: Vec<_> = shipped.map(|it| manifests::shipped(names, it).to_string()).collect();
        let (version, out) = (format!("1.{minor}.0"), format!("{package}-{minor}"));
        let build = format!("bundle build - --package {package} --version {version} --out {out}");
        env.oplift_with_input(&build, &bodies.join("\n---\n")).ok();
        env.push(out, &format!("{package}:{version}"));
    }
    env.catalog(package, &format!("repositories: [$R/{package}]"));
    env.await_reason(&format!("opcat {package}"), "Loaded");
}

/// The model makes all of a turn's changes before oplift looks at any.
pub fn suspend(env: &ClusterEnv, names: &Names) {
    let subscription = format!("opsub {}", names.package);
    if env.find(&subscription).is_object() {
        env.patch(&subscription, "spec: {suspend: true}");
        env.await_object(&subscription, |it| condition(it, "Ready").is_object());
    }
}

/// What counts as named is what the preview showed beforehand.
pub fn run(twin: &Twin<'_>, operation: &Operation) -> Report {
    let Twin { env, names, .. } = twin;
    let (package, subscription) = (&names.package, format!("opsub {}", names.package));
    let (preview, ending) = match &operation.goal {
        Goal::Release { version, .. } => {
            let (version, home) = (format!("1.{version}.0"), names.numbered(HOME));
            let spec = format!(
                "namespace: {home}, version: {version}, upgrade: {{ignoreGraphTo: {version}}}"
            );
            let manifest = ClusterEnv::subscription(package, &spec);
            let preview = env.oplift_with_input("plan -f - -o json", &manifest).json();
            env.apply(&manifest);
            env.patch(&subscription, "spec: {suspend: false}");
            env.await_installed(package, &version);
            (preview, Ending::Done)
        }
        Goal::Removal { policy, .. } => {
            // It exits with an error if the operator is in use.
            let shown =
                env.oplift(&format!("uninstall {package} --policy {policy:?} --dry-run -o json"));
            env.patch(&subscription, &format!("spec: {{uninstall: {{policy: {policy:?}}}}}"));
            env.kubectl(&format!("delete {subscription} --wait=false --ignore-not-found"));
            (
                serde_json::from_str(&shown.stdout).unwrap_or_default(),
                await_uninstall(twin, &subscription),
            )
        }
    };
    let key = |entry: &Value| names.printed_key(entry["object"].as_str()?);
    let steps = |actions: &[&str]| -> BTreeSet<_> {
        let steps = items(&preview["steps"]).iter();
        steps
            .filter(|it| actions.iter().any(|action| it["action"] == *action))
            .filter_map(key)
            .collect()
    };
    let mut named_as_staying = steps(&["keep"]);
    named_as_staying.extend(items(&preview["findings"]).iter().filter_map(key));
    let named_as_going = steps(&["delete", "delete-if-empty", "collect"]);
    Report { ending, named_as_going, named_as_staying, ..Report::default() }
}

fn await_uninstall(twin: &Twin<'_>, subscription: &str) -> Ending {
    let mut live = Value::Null;
    wait(subscription, || {
        // A CRD can go at any moment of this, and the next round makes up for it.
        _ = twin.read_and_finalize();
        live = twin.env.find(subscription);
        live.is_null() || condition(&live, "Ready")["reason"] == "InUse"
    });
    if live.is_null() { Ending::Done } else { Ending::InUse }
}

pub fn saved(env: &ClusterEnv, names: &Names, before: &Cluster) -> BTreeSet<Uid> {
    let backups = env.oplift(&format!("backups {} -o json", names.package)).json();
    let read = |backup: &Value| -> Vec<Value> {
        let line = format!("backups {} {}", names.package, backup["name"].as_str().unwrap());
        serde_saphyr::from_multiple(&env.oplift(&line).ok()).unwrap()
    };
    let bodies = items(&backups).iter().flat_map(read);
    bodies.filter_map(|body| Some(before.get(names.key_of(&body)?)?.uid)).collect()
}
