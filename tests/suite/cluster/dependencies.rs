//! Operators that need each other.

use insta::assert_snapshot;
use serde_json::json;

use crate::support::{
    ClusterEnv, TestEnv, Widget, assert_mentions, condition, corpus, items, position,
};

/// Publishes a widget that needs these packages, each as `name range`.
fn publish_with_dependencies(
    env: &ClusterEnv,
    package: &str,
    version: &str,
    dependencies: &[&str],
) {
    let directory = env.build(&Widget::for_package(package, version));
    let dependency = |text: &&str| {
        text.split_once(' ').map(|(name, range)| json!({"type": "olm.package", "value": {"packageName": name, "version": range}}))
    };
    std::fs::write(
        directory.join("metadata/dependencies.yaml"),
        json!({"dependencies": dependencies.iter().map(dependency).collect::<Vec<_>>()})
            .to_string(),
    )
    .unwrap();
    env.push(directory, &format!("{package}:{version}"));
}

/// `app` needs `db` below 1.2, which needs `disk`.
fn stack() -> ClusterEnv {
    let env = ClusterEnv::simulated();
    publish_with_dependencies(&env, "app", "1.0.0", &["db <1.2.0"]);
    publish_with_dependencies(&env, "db", "1.0.0", &["disk >=1.0.0"]);
    publish_with_dependencies(&env, "disk", "1.0.0", &[]);
    env.create_catalog(&["app", "db", "disk"]);
    env
}

#[test]
#[ignore = "needs a cluster"]
fn providers_come_first_stay_in_range_and_go_last() {
    let env = stack();
    env.apply(&Widget::for_package("disk", "1.0.0").crd.to_string());
    env.oplift("install db").refused(&["Subscription disk is stalled", "Nothing was installed"]);
    assert_eq!(env.kubectl("get opsub -o name"), "");
    env.delete("crd widgets.disk.example");

    let before = env.objects();
    let offset = env.audit_offset();
    assert_snapshot!("missing_providers", env.oplift("install app --dry-run").ok());
    env.oplift("install app").ok();
    let deployments = |offset, verb: &str| -> Vec<String> {
        let writes = env.writes_since(offset).into_iter();
        writes
            .filter(|write| write.resource == "deployments" && write.verb == verb)
            .map(|write| write.name)
            .collect()
    };
    assert_eq!(deployments(offset, "patch"), ["disk", "db", "app"]);
    env.await_object("opsub db", |db| {
        db["status"]["neededBy"] == json!(["app"])
            && db["metadata"]["labels"]["oplift.dev/installed-for"] == "app"
    });

    for version in ["1.1.0", "1.2.0"] {
        publish_with_dependencies(&env, "db", version, &["disk >=1.0.0"]);
    }
    env.await_installed("db", "1.1.0");
    assert_mentions(
        &env.await_condition("opsub db", "UpgradeAvailable", "Blocked"),
        &["1.2.0 would break Subscription app, which needs db <1.2.0"],
    );
    env.oplift("uninstall disk --yes").refused(&["needed by Subscription db"]);

    let offset = env.audit_offset();
    env.kubectl("delete opsub disk db --wait=false");
    env.await_not_ready("db", "InUse", &["needed by Subscription app"]);
    env.assert_no_writes_since(offset);
    env.kubectl("delete opsub --all");
    assert_eq!(deployments(offset, "delete"), ["app", "db", "disk"]);
    env.await_only(&before);
}

#[test]
#[ignore = "needs a cluster"]
fn missing_providers_can_be_only_reported_and_an_unneeded_one_stays() {
    let env = stack();
    env.subscribe("app", "dependencies: {install: false}");
    env.await_not_ready("app", "Blocked", &["needs db 1.0.0, disk 1.0.0"]);
    assert_eq!(items(&env.find("opsub")["items"]).len(), 1);

    env.subscribe("db", "suspend: true, dependencies: {externalPackages: [disk]}");
    env.subscribe("app", "dependencies: {externalPackages: [disk]}");
    env.await_not_ready(
        "app",
        "Blocked",
        &["needs db 1.0.0", "Subscription db is stalled", "spec.suspend"],
    );
    env.delete("opsub db");
    env.await_installed("app", "1.0.0");
    assert!(env.find("opsub disk").is_null());

    env.oplift("uninstall app --yes").ok();
    assert_mentions(
        &env.await_condition("opsub db", "Unneeded", "Unneeded"),
        &["oplift uninstall db"],
    );
    env.await_installed("db", "1.0.0");
}

#[test]
#[ignore = "needs a cluster"]
fn a_cycle_is_installed_and_removed() {
    let env = ClusterEnv::simulated();
    publish_with_dependencies(&env, "hen", "1.0.0", &["egg 1.0.0", "hen 1.0.0"]);
    publish_with_dependencies(&env, "egg", "1.0.0", &["hen 1.0.0"]);
    env.create_catalog(&["hen", "egg"]);
    let before = env.objects();
    env.oplift("install hen").ok();
    env.await_installed("egg", "1.0.0");
    env.kubectl("delete opsub hen egg");
    env.await_only(&before);
}

#[test]
#[ignore = "needs a cluster"]
fn the_corpus_dependencies_are_met_by_operators_and_not_by_leftover_crds() {
    if !testbed::run_long_test("the corpus's dependencies") {
        return;
    }
    let Some(corpus) = corpus() else { return };
    let env = ClusterEnv::simulated();
    let bundles = [
        "cluster-aas-operator/0.1.5",
        "argocd-operator/0.5.0",
        "pelorus-operator/0.0.9",
        "prometheus/0.47.0",
        "prometheus/0.56.3",
        "grafana-operator/4.8.0",
        "l5-operator/0.0.3",
    ];
    for bundle in bundles {
        env.push(corpus.join("bundles").join(bundle), &bundle.replace('/', ":"));
    }
    env.create_catalog(&[
        "cluster-aas-operator",
        "pelorus-operator",
        "prometheus",
        "grafana-operator",
        "l5-operator",
    ]);
    env.catalog("down", "image: 127.0.0.1:1/index");
    env.oplift("install l5-operator")
        .refused(&["needs crunchy-postgres-operator >=5.1.0, which no Catalog offers"]);
    env.oplift("install pelorus-operator").ok();
    env.await_installed("grafana-operator", "4.8.0");
    assert_eq!(condition(&env.await_installed("prometheus", "0.47.0"), "Unneeded"), &json!(null));

    env.catalog("argo", "repositories: [$R/argocd-operator]");
    env.await_reason("opcat argo", "Loaded");
    env.oplift("install argocd-operator").ok();
    env.oplift("uninstall argocd-operator --policy KeepData --yes").ok();
    let offset = env.audit_offset();
    env.oplift("install cluster-aas-operator").ok();
    let writes = env.writes_since(offset);
    assert!(writes[position(&writes, "patch", "deployments")].name.starts_with("argocd-operator"));
}
