//! Each kind of bad input gets a clear error and no write, and holds up nothing else.

use std::{fs, net::TcpListener};

use serde_json::{Value, json};
use testbed::{Program, process::Run as _};

use crate::support::{Place, Widget, World, assert_mentions, condition};

#[test]
#[ignore = "needs a cluster"]
fn a_subscription_that_names_what_does_not_exist_says_what_does() {
    let world = World::offering(&[
        Widget::new("1.0.0"),
        Widget::new("2.0.0").options("--channel fast --default-channel stable"),
    ]);
    let mark = world.mark();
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
        world.subscribe(&format!("bad-{number}"), spec);
        world.await_refusal(&format!("bad-{number}"), reason, phrases);
    }
    world.assert_no_writes_since(mark);
    world.oplift("install widget").ok();
}

#[test]
#[ignore = "needs a cluster"]
fn a_damaged_or_unusable_bundle_is_refused_whole() {
    let world = World::simulated();
    let crane = |args: &[&str]| {
        world
            .cluster
            .command(Program::Crane.path().unwrap())
            .current_dir(world.dir())
            .arg("--insecure")
            .args(args)
            .read()
            .unwrap()
    };
    let packages = ["corrupt", "truncated", "forged", "empty", "old", "swapped"];
    let images = packages.map(|package| world.publish(&Widget::of(package, "1.0.0")));
    world
        .oplift(&format!(
            "catalog add index {} --plain-http --cache-dir elsewhere",
            images.join(" ")
        ))
        .ok();
    let [corrupt, truncated, forged, empty, old, swapped] = &images;
    let damage = |digest: &str, change: fn(&mut Vec<u8>)| {
        let path = world.cluster.registry().blob_path(digest);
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
        world.write(&file, world.read(&file).replace(from, to.trim()));
    };
    relist("forged", forged, &format!("{}/forged@sha256:{}", world.host(), "0".repeat(64)));
    relist("swapped", swapped, old);
    world
        .cluster
        .command("tar")
        .current_dir(world.dir())
        .args(["-cf", "empty.tar", "-C", "empty-1.0.0", "metadata"])
        .read()
        .unwrap();
    relist(
        "empty",
        empty,
        &crane(&["append", "-f", "empty.tar", "-t", &format!("{}/empty:bare", world.host())]),
    );
    let crd = "old-1.0.0/manifests/customresourcedefinition_widgets.old.example.yaml";
    world.write(
        crd,
        world.read(crd).replace("apiextensions.k8s.io/v1", "apiextensions.k8s.io/v1beta1"),
    );
    relist("old", old, &world.push("old-1.0.0", "old:beta"));
    world.oplift("catalog push index $R/index:latest --plain-http").ok();

    let mark = world.mark();
    world.catalog("main", "image: '$R/index:latest'");
    for package in packages {
        world.subscribe(package, "");
    }
    world.await_refusal("corrupt", "RegistryError", &["is corrupt", "push it again"]);
    world.await_refusal("truncated", "RegistryError", &["is truncated", "after 100 of"]);
    world.await_refusal("forged", "RegistryError", &["has no", "sha256:000"]);
    world.await_refusal("empty", "InvalidContent", &["has no manifests"]);
    world.await_refusal(
        "old",
        "InvalidContent",
        &["v1beta1", "widgets.old.example", "oplift bundle build"],
    );
    world.await_refusal("swapped", "InvalidContent", &["holds old 1.0.0"]);
    world.assert_no_writes_since(mark);
}

#[test]
#[ignore = "needs a cluster"]
fn a_hanging_catalog_and_a_stuck_subscription_delay_no_other() {
    let world =
        World::offering(&[Widget::new("1.0.0"), Widget::of("stuck", "1.0.0").never_ready()]);
    // It takes connections and never answers.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    world.catalog("hanging", &format!("image: '{}/index'", silent.local_addr().unwrap()));
    world.catalog("malformed", "image: 'Not A Reference'");
    world.subscribe("waiting", "catalog: hanging");
    world.subscribe("stuck", "");
    world.await_reason("opsub stuck", "Installing");
    world.subscribe("widget", "");
    world.await_installed("widget", "1.0.0");

    assert!(
        world.find("opcat hanging")["status"].is_null(),
        "the install waited for the hanging poll"
    );
    assert_eq!(condition(&world.find("opsub waiting"), "Ready")["reason"], json!("CatalogLoading"));
    assert_mentions(
        &world.await_reason("opcat malformed", "InvalidSpec"),
        &["spec.image", "not an image reference"],
    );
}

#[test]
#[ignore = "needs a cluster"]
fn the_api_server_refuses_what_the_schema_can_tell() {
    let world = World::without_controller();
    let catalog = |spec: &str| {
        format!(
            "{{apiVersion: oplift.dev/v1alpha1, kind: Catalog, metadata: {{name: c}}, spec: {{{spec}}}}}"
        )
    };
    for (manifest, phrase) in [
        (catalog(""), "exactly one of"),
        (catalog("image: a, repositories: [b]"), "exactly one of"),
        (catalog("image: a, pollInterval: often"), "pollInterval"),
        (World::subscription(&"x".repeat(64), ""), "63"),
        (World::subscription("s", "uninstall: {policy: Delete}"), "DeleteIfUnused"),
        (World::subscription("s", "namespace: Not_One"), "spec.namespace"),
    ] {
        assert_mentions(&world.try_apply(&manifest).unwrap_err().to_string(), &[phrase]);
    }
}
