//! Published operators, taken through their real upgrades. Their pods are simulated.

use std::path::Path;

use serde_json::Value;
use testbed::{kubernetes_is_at_least, run_long_test};

use crate::support::{ClusterEnv, TestEnv, children, corpus, items};

fn crds(subscription: &Value) -> usize {
    items(&subscription["status"]["inventory"])
        .iter()
        .filter(|id| id["kind"] == "CustomResourceDefinition")
        .count()
}

#[test]
#[ignore = "needs a cluster"]
fn cloudnative_pg_is_built_installed_upgraded_and_removed() {
    let Some(corpus) = corpus() else { return };
    let env = ClusterEnv::simulated();
    for version in ["1.29.1", "1.30.0"] {
        let release = corpus.join(format!("releases/cnpg-{version}.yaml"));
        env.oplift(&format!(
            "bundle build '{}' --package cloudnative-pg --version {version} --out {version}",
            release.display()
        ))
        .ok();
        env.oplift(&format!("bundle push {version} $R/cnpg:{version} --plain-http")).ok();
    }
    env.oplift("catalog add index $R/cnpg:1.29.1 $R/cnpg:1.30.0 --plain-http").ok();
    env.oplift("catalog push index $R/index --plain-http").ok();
    env.catalog("main", "image: $R/index");
    let before = env.objects();

    assert_eq!(crds(&env.oplift("install cloudnative-pg --version ~1.29 -o json").json()), 10);
    env.apply("{apiVersion: postgresql.cnpg.io/v1, kind: Cluster, metadata: {name: db, namespace: default}, spec: {instances: 3, storage: {size: 1Gi}}}");
    assert_eq!(crds(&env.oplift("upgrade cloudnative-pg --to 1.30.0 -o json").json()), 11);
    let deployment = env.find("deployment cnpg-controller-manager -n cnpg-system");
    assert!(
        deployment["spec"]["template"]["spec"]["containers"][0]["image"]
            .as_str()
            .unwrap()
            .ends_with(":1.30.0")
    );
    assert_eq!(env.find("cluster db")["spec"]["instances"], 3);
    env.oplift("uninstall cloudnative-pg --policy DeleteAll --yes").ok();
    env.await_only(&before);
}

/// Installs `from`, lets it float, and returns the versions that it went through.
fn follow(series: &Path, from: &str, to: &str) -> Vec<String> {
    let env = ClusterEnv::simulated();
    let package = series.file_name().unwrap().to_str().unwrap();
    for bundle in children(series).into_iter().skip_while(|bundle| !bundle.ends_with(from)) {
        env.push(&bundle, &format!("{package}:{}", bundle.file_name().unwrap().display()));
    }
    env.create_catalog(&[package]);
    let before = env.objects();
    env.oplift(&format!("install {package} --version {from}")).ok();
    env.patch(&format!("opsub {package}"), "spec: {version: null}");
    env.await_installed(package, to);
    let history = env.history(package);
    env.oplift(&format!("uninstall {package} --yes")).ok();
    env.await_only(&before);
    history
}

#[test]
#[ignore = "needs a cluster"]
fn cert_manager_follows_edges_by_version() {
    if !run_long_test("cert-manager's upgrades by version") {
        return;
    }
    let Some(corpus) = corpus() else { return };
    assert_eq!(
        follow(&corpus.join("bundles/cert-manager"), "1.15.0", "1.16.5"),
        ["1.15.0", "1.15.2", "1.16.5"].map(|to| format!("{to} Complete"))
    );
}

#[test]
#[ignore = "needs a cluster"]
fn strimzi_follows_its_own_edges() {
    if !run_long_test("Strimzi's upgrades by its own edges") || !kubernetes_is_at_least(30) {
        return;
    }
    let Some(corpus) = corpus() else { return };
    let history = follow(&corpus.join("bundles/strimzi-kafka-operator"), "1.0.0", "1.2.0");
    assert_eq!(history, ["1.0.0", "1.0.1", "1.1.0", "1.2.0"].map(|to| format!("{to} Complete")));
}
