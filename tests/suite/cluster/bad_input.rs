//! Each kind of bad input gets a clear error and no write, and holds up nothing else.

use std::{fs, net::TcpListener};

use serde_json::{Value, json};
use testbed::{Program, Registry, possible, process::Run as _};

use crate::support::{ClusterEnv, TestEnv, Widget, assert_mentions, condition};

#[test]
#[ignore = "needs a cluster"]
fn an_unknown_name_in_a_subscription_is_reported_with_the_alternatives() {
    let env = ClusterEnv::with_catalog(&[
        Widget::new("1.0.0"),
        Widget::new("2.0.0").options("--channel fast --default-channel stable"),
    ]);
    let offset = env.audit_offset();
    let cases: [(&str, &str, &[&str]); 6] = [
        ("package: wigdet", "UnknownPackage", &["did you mean widget?"]),
        ("package: widget, channel: stabel", "UnknownChannel", &["stabel", "fast, stable"]),
        (
            "package: widget, version: 2.0.0",
            "UnknownVersion",
            &["one of: 1.0.0", "spec.channel to fast"],
        ),
        (
            "package: widget, version: '>=1.0.0<2'",
            "InvalidSpec",
            &["spec.version", "is not a version range", "write it like"],
        ),
        (
            "package: widget, catalog: other",
            "CatalogUnavailable",
            &["no Catalog other", "one of: main"],
        ),
        (
            "package: widget, config: {containers: [{name: typo}]}",
            "InvalidSpec",
            &["typo", "widget/operator"],
        ),
    ];
    for (number, (spec, reason, phrases)) in cases.iter().enumerate() {
        env.subscribe(&format!("bad-{number}"), spec);
        env.await_not_ready(&format!("bad-{number}"), reason, phrases);
    }
    env.assert_no_writes_since(offset);
    env.oplift("install widget").ok();
}

#[test]
#[ignore = "needs a cluster"]
fn a_damaged_or_unusable_bundle_is_refused_whole() {
    if !possible(Registry::check_distribution()) {
        return;
    }
    let env = ClusterEnv::simulated();
    let crane = |args: &[&str]| {
        env.cluster
            .command(Program::Crane.path().unwrap())
            .current_dir(env.dir())
            .arg("--insecure")
            .args(args)
            .read()
            .unwrap()
    };
    let packages = ["corrupt", "truncated", "forged", "empty", "old", "swapped"];
    let images = packages.map(|package| env.publish(&Widget::for_package(package, "1.0.0")));
    env.oplift(&format!(
        "catalog add index {} --plain-http --cache-dir elsewhere",
        images.join(" ")
    ))
    .ok();
    let [corrupt, truncated, forged, empty, old, swapped] = &images;
    let damage = |digest: &str, change: fn(&mut Vec<u8>)| {
        let path = env.cluster.registry().blob_path(digest);
        let mut bytes = fs::read(&path).unwrap();
        change(&mut bytes);
        fs::write(path, bytes).unwrap();
    };
    let layer = |image: &str| {
        serde_json::from_str::<Value>(&crane(&["manifest", image])).unwrap()["layers"][0]["digest"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    damage(&layer(corrupt), |bytes| bytes[100] ^= 1);
    damage(&layer(truncated), |bytes| bytes.truncate(100));
    let relist = |package: &str, from: &str, to: &str| {
        let file = format!("index/{package}/catalog.yaml");
        env.write(&file, env.read(&file).replace(from, to.trim()));
    };
    relist("forged", forged, &format!("{}/forged@sha256:{}", env.host(), "0".repeat(64)));
    relist("swapped", swapped, old);
    env.cluster
        .command("tar")
        .current_dir(env.dir())
        .args(["-cf", "empty.tar", "-C", "empty-1.0.0", "metadata"])
        .read()
        .unwrap();
    relist(
        "empty",
        empty,
        &crane(&["append", "-f", "empty.tar", "-t", &format!("{}/empty:bare", env.host())]),
    );
    let crd = "old-1.0.0/manifests/customresourcedefinition_widgets.old.example.yaml";
    env.write(
        crd,
        env.read(crd).replace("apiextensions.k8s.io/v1", "apiextensions.k8s.io/v1beta1"),
    );
    relist("old", old, &env.push("old-1.0.0", "old:beta"));
    env.oplift("catalog push index $R/index:latest --plain-http").ok();

    let offset = env.audit_offset();
    env.catalog("main", "image: '$R/index:latest'");
    for package in packages {
        env.subscribe(package, "");
    }
    env.await_not_ready("corrupt", "RegistryError", &["is corrupt", "push it again"]);
    env.await_not_ready("truncated", "RegistryError", &["is truncated", "after 100 of"]);
    env.await_not_ready("forged", "RegistryError", &["has no", "sha256:000"]);
    env.await_not_ready("empty", "InvalidContent", &["has no manifests"]);
    env.await_not_ready(
        "old",
        "InvalidContent",
        &["v1beta1", "widgets.old.example", "oplift bundle build"],
    );
    env.await_not_ready("swapped", "InvalidContent", &["holds old 1.0.0"]);
    env.assert_no_writes_since(offset);
}

#[test]
#[ignore = "needs a cluster"]
fn a_hanging_catalog_and_a_stuck_subscription_delay_no_other() {
    let env = ClusterEnv::with_catalog(&[
        Widget::new("1.0.0"),
        Widget::for_package("stuck", "1.0.0").never_ready(),
    ]);
    // It takes connections and never answers.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    env.catalog("hanging", &format!("image: '{}/index'", silent.local_addr().unwrap()));
    env.catalog("malformed", "image: 'Not A Reference'");
    env.subscribe("waiting", "catalog: hanging");
    env.subscribe("stuck", "");
    env.await_reason("opsub stuck", "Installing");
    env.subscribe("widget", "");
    env.await_installed("widget", "1.0.0");

    assert!(
        env.find("opcat hanging")["status"].is_null(),
        "the install waited for the hanging poll"
    );
    assert_eq!(condition(&env.find("opsub waiting"), "Ready")["reason"], json!("CatalogLoading"));
    assert_mentions(
        &env.await_reason("opcat malformed", "InvalidSpec"),
        &["spec.image", "not an image reference"],
    );
}

#[test]
#[ignore = "needs a cluster"]
fn the_api_server_rejects_specs_that_violate_the_schema() {
    let env = ClusterEnv::without_controller();
    let catalog = |spec: &str| {
        format!(
            "{{apiVersion: oplift.dev/v1alpha1, kind: Catalog, metadata: {{name: c}}, spec: {{{spec}}}}}"
        )
    };
    for (manifest, phrase) in [
        (catalog(""), "exactly one of"),
        (catalog("image: a, repositories: [b]"), "exactly one of"),
        (catalog("image: a, pollInterval: often"), "pollInterval"),
        (ClusterEnv::subscription(&"x".repeat(64), ""), "63"),
        (ClusterEnv::subscription("s", "uninstall: {policy: Delete}"), "DeleteIfUnused"),
        (ClusterEnv::subscription("s", "namespace: Not_One"), "spec.namespace"),
    ] {
        assert_mentions(&env.try_apply(&manifest).unwrap_err().to_string(), &[phrase]);
    }
}
