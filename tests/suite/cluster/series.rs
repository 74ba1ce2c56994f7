//! Every version series of the corpus, hop by hop, with its authors' example resources stored.
//!
//! Pods are simulated, so no webhook answers: a kind that is ever converted by one gets no resources.

use std::{collections::BTreeSet, path::Path};

use serde_json::{Value, json};
use testbed::{kubernetes_is_at_least, run_long_test};

use crate::support::{ClusterEnv, TestEnv, corpus, findings, items};

/// The series that runs without `--all`. It has conversion and a blocker.
const SAMPLE: &str = "external-secrets-operator";

/// Publishes the versions. One with `v1beta1` CRDs is converted first.
fn env_with_catalog(bundles: &Path, package: &str, versions: &[&str]) -> ClusterEnv {
    let env = ClusterEnv::simulated();
    for version in versions {
        let mut directory = bundles.join(package).join(version);
        if env
            .oplift(&format!("bundle validate '{}'", directory.display()))
            .stderr
            .contains("v1beta1")
        {
            env.oplift(&format!("bundle build '{}' --out converted", directory.display())).ok();
            directory = "converted".into();
        }
        env.push(directory, &format!("{package}:{version}"));
    }
    env.create_catalog(&[package]);
    env
}

/// Applies the examples in a bundle's CSV that the server takes, and returns how to get each.
fn store_examples(env: &ClusterEnv, package: &str, version: &str, except: &[&str]) -> Vec<String> {
    let entry = env.oplift(&format!("render $R/{package}:{version} --migrate --plain-http")).json();
    let metadata = items(&entry["properties"])
        .iter()
        .find(|property| property["type"] == "olm.csv.metadata")
        .unwrap();
    let examples: Vec<Value> =
        serde_json::from_str(metadata["value"]["annotations"]["alm-examples"].as_str().unwrap())
            .unwrap();
    let stored = examples
        .into_iter()
        .filter(|example| !except.iter().any(|kind| example["kind"] == *kind))
        .filter_map(|mut example| {
            example["metadata"]["namespace"] = "default".into();
            let applied = env.try_apply(&example.to_string()).ok()?;
            applied.split(' ').next().map(String::from)
        });
    stored.collect::<BTreeSet<_>>().into_iter().collect()
}

/// Goes through a series, accepting what blocks, and returns that as `version check`.
fn blockers_in_series(
    package: &str,
    versions: &[&str],
    converted: &[&str],
    stored: usize,
) -> Option<Vec<String>> {
    let env = env_with_catalog(&corpus()?.join("bundles"), package, versions);
    let info = env.oplift(&format!("info {package} -o json")).json();
    let channel = |version: &str| {
        items(&info["channels"])
            .iter()
            .find(|c| items(&c["versions"]).contains(&json!(version)))
            .unwrap()["name"]
            .as_str()
            .unwrap()
    };
    env.oplift(&format!(
        "install {package} --version {} --channel {}",
        versions[0],
        channel(versions[0])
    ))
    .ok();
    let resources = store_examples(&env, package, versions[0], converted);
    assert_eq!(resources.len(), stored, "{resources:?}");
    let uids = || -> Vec<Value> {
        resources
            .iter()
            .map(|name| {
                env.find(&format!(
                    "{name} --cache-dir={}",
                    tempfile::tempdir_in(env.dir()).unwrap().path().display()
                ))["metadata"]["uid"]
                    .clone()
            })
            .collect()
    };
    let before = uids();
    let mut blocks = Vec::new();
    for version in &versions[1..] {
        let upgrade = format!(
            "upgrade {package} --to {version} --channel {} --ignore-graph --timeout 5m",
            channel(version)
        );
        let attempt = env.oplift(&upgrade);
        if attempt.code != Some(0) {
            attempt.refused(&["is blocked"]);
            let plans = env.oplift(&format!("history {package} -o json")).json();
            let found = items(&items(&plans).last().unwrap()["status"]["findings"])
                .iter()
                .filter(|finding| finding["severity"] == "block");
            let ids: Vec<&str> =
                found.clone().map(|finding| finding["id"].as_str().unwrap()).collect();
            blocks.extend(
                found.map(|finding| format!("{version} {}", finding["check"].as_str().unwrap())),
            );
            env.oplift(&format!("{upgrade} --accept {}", ids.join(","))).ok();
        }
    }
    assert_eq!(uids(), before);
    blocks.dedup();
    Some(blocks)
}

macro_rules! series {
    ($($name:ident: $package:literal $versions:expr, converted $converted:expr, stores $stored:literal, blocks $blocks:expr $(, kubernetes $minor:literal)?;)*) => {$(
        #[test]
        #[ignore = "needs a cluster"]
        fn $name() {
            if $package != SAMPLE && !run_long_test(concat!("the series of ", $package)) {
                return;
            }
            $(if !kubernetes_is_at_least($minor) { return; })?
            let expected: &[&str] = &$blocks;
            if let Some(blocks) = blockers_in_series($package, &$versions, &$converted, $stored) {
                assert_eq!(blocks, expected);
            }
        }
    )*};
}

series! {
    argocd: "argocd-operator" ["0.5.0", "0.7.0", "0.8.0"], converted ["ArgoCD"], stores 1, blocks [];
    authorino: "authorino-operator" ["0.11.1", "0.12.0", "0.13.0", "0.13.1", "0.14.0"], converted ["AuthConfig"], stores 1, blocks [];
    cert_manager: "cert-manager" ["1.15.0", "1.15.2", "1.16.0-beta.0", "1.16.1", "1.16.5"], converted [], stores 3, blocks [];
    dynatrace: "dynatrace-operator" ["1.7.3", "1.8.0", "1.8.1", "1.9.0"], converted ["DynaKube", "EdgeConnect"], stores 0, blocks [];
    external_secrets: "external-secrets-operator" ["0.4.3", "0.4.4", "0.5.0"], converted ["ClusterSecretStore", "ExternalSecret", "SecretStore"], stores 1, blocks ["0.5.0 takeover"];
    global_hub: "multicluster-global-hub-operator" ["0.5.0", "0.6.0", "0.7.0", "1.0.0"], converted [], stores 1, blocks ["0.6.0 takeover", "0.6.0 erased-field", "0.6.0 invalid-resource", "0.7.0 erased-field"];
    keda: "keda" ["2.4.0", "2.5.0", "2.6.0", "2.6.1", "2.7.1"], converted [], stores 4, blocks [];
    oadp: "oadp-operator" ["0.4.2", "0.5.0", "0.5.1", "0.5.2"], converted [], stores 2, blocks [];
    opentelemetry: "opentelemetry-operator" ["0.97.1", "0.98.0", "0.99.0"], converted ["OpenTelemetryCollector"], stores 2, blocks [];
    prometheus: "prometheus" ["0.37.0", "0.47.0", "0.56.3"], converted [], stores 5, blocks [];
    strimzi: "strimzi-kafka-operator" ["0.51.0", "1.0.0", "1.0.1", "1.1.0", "1.2.0"], converted [], stores 10, blocks [], kubernetes 30;
}

#[test]
#[ignore = "needs a cluster"]
fn strimzi_1_0_blocks_for_a_kafka_that_uses_a_removed_field_and_migrates_one_that_does_not() {
    if !run_long_test("Strimzi's migration") {
        return;
    }
    if !kubernetes_is_at_least(30) {
        return;
    }
    let Some(corpus) = corpus() else { return };
    let env =
        env_with_catalog(&corpus.join("bundles"), "strimzi-kafka-operator", &["0.51.0", "1.0.0"]);
    env.oplift("install strimzi-kafka-operator --name strimzi --version 0.51.0").ok();
    let kafka = |name: &str, extra: &str| {
        let listeners = "listeners: [{name: plain, port: 9092, type: internal, tls: false}]";
        format!(
            "{{apiVersion: kafka.strimzi.io/v1beta2, kind: Kafka, metadata: {{name: {name}, namespace: default}}, spec: {{kafka: {{{listeners}, {extra}}}}}}}"
        )
    };
    env.apply(&kafka("modern", "version: 4.1.0"));
    env.apply(&kafka("dated", "replicas: 3"));
    let spec = env.find("kafkas.v1beta2.kafka.strimzi.io modern")["spec"].clone();
    let upgrade = "upgrade strimzi --channel strimzi-1.x --to 1.0.0 --ignore-graph";
    let plan = serde_json::from_str(
        &env.oplift(&format!("{upgrade} --dry-run -o json")).refused(&["spec.kafka.replicas"]),
    )
    .unwrap();
    assert_eq!(
        findings(&plan).into_iter().filter(|line| line.starts_with("block")).collect::<Vec<_>>(),
        ["block erased-field Kafka default/dated"]
    );
    env.oplift(upgrade).refused(&["Kafka default/dated"]);

    env.apply(&kafka("dated", ""));
    env.oplift(upgrade).ok();
    assert_eq!(env.find("crd kafkas.kafka.strimzi.io")["status"]["storedVersions"], json!(["v1"]));
    assert_eq!(env.find("kafkas.v1.kafka.strimzi.io modern")["spec"], spec);
}
