//! `bundle build`, `validate` and `manifests`.

use serde_json::{Value, json};

use crate::support::{Desk, Place, Widget, children, corpus, example, items};

const BUILD: &str = "bundle build --package widget --version 1.0.0";

fn manifests(desk: &Desk, bundle: &str) -> Vec<Value> {
    items(&desk.oplift(&format!("bundle manifests {bundle} -o json")).json()["items"]).to_vec()
}

#[test]
fn files_directories_and_standard_input_give_the_same_bundle() {
    let (desk, widget) = (Desk::new(), Widget::new("1.0.0"));
    let text = widget.manifests();
    desk.write(
        "saved.yaml",
        format!("\u{feff}# a comment\n---\n---\n{text}\n---\n").replace('\n', "\r\n"),
    );
    desk.write("tree/crd.json", widget.crd.to_string());
    let rest =
        [vec![widget.deployment.clone(), widget.role.clone()], widget.others.clone()].concat();
    desk.write(
        "tree/deep/rest.yml",
        json!({"apiVersion": "v1", "kind": "List", "items": rest}).to_string(),
    );
    desk.write("tree/README.md", "Not a manifest.");
    desk.oplift_with_input(&format!("{BUILD} - --out piped"), &text)
        .exits(0, &["7 objects, 1 CRD"]);
    desk.oplift(&format!("{BUILD} saved.yaml --out saved")).ok();
    desk.oplift(&format!("{BUILD} tree --out gathered")).exits(0, &["README.md is left out"]);
    let piped = manifests(&desk, "piped");
    assert_eq!(
        [manifests(&desk, "saved"), manifests(&desk, "gathered")],
        [piped.clone(), piped.clone()]
    );
    let kinds: Vec<&Value> = piped.iter().map(|object| &object["kind"]).collect();
    assert_eq!(
        [kinds[0], kinds[1], kinds[7]],
        ["Namespace", "CustomResourceDefinition", "Deployment"]
    );
}

#[test]
fn bad_sources_are_named_and_nothing_is_written() {
    let desk = Desk::new();
    let account = "{apiVersion: v1, kind: ServiceAccount, metadata: {name: a}}";
    let deep = format!("a: {}", "[".repeat(100_000));
    for (content, phrases) in [
        ("# nothing\n", &["in.yaml has no manifests"][..]),
        (&format!("{account}\n---\nkind: [\n"), &["in.yaml", "line 3"]),
        (
            &format!("{account}\n---\nkind: Secret\napiVersion: v1\n"),
            &["in.yaml:3", "metadata.name"],
        ),
        (&format!("{account}\n---\n{account}"), &["ServiceAccount a is also defined"]),
        (
            "{apiVersion: policy/v1beta1, kind: PodSecurityPolicy, metadata: {name: a}}",
            &["no longer serves"],
        ),
        (&deep, &["in.yaml", "invalid YAML"]),
    ] {
        desk.write("in.yaml", content);
        desk.oplift(&format!("{BUILD} in.yaml --out out")).refused(phrases);
        assert!(!desk.dir().join("out").exists());
    }
    desk.write("in.yaml", account);
    desk.oplift(&format!("{BUILD} in.yaml --out out --skip-range '<v1'"))
        .refused(&["--skip-range"]);
    desk.write("out/precious", "mine");
    desk.oplift(&format!("{BUILD} in.yaml --out out")).refused(&["out is not empty"]);
    desk.write("chart/Chart.yaml", "");
    desk.oplift(&format!("{BUILD} chart --out new")).refused(&["helm cannot be run"]);
}

#[test]
fn validate_reports_every_fault_and_push_warns_of_them() {
    let desk = Desk::new();
    for version in children(example("").as_ref()) {
        assert_eq!(
            desk.oplift(&format!("bundle validate '{}' -o json", version.display())).json()["warnings"],
            json!([])
        );
    }
    desk.oplift(&format!("bundle build '{}' --out cache", example("1.1.0"))).ok();
    let csv = "cache/manifests/clusterserviceversion_cache.v1.1.0.yaml";
    desk.write(
        csv,
        desk.read(csv).replace("deploymentName: cache-operator", "deploymentName: typo"),
    );
    std::fs::remove_file(
        desk.dir().join("cache/manifests/customresourcedefinition_caches.example.oplift.dev.yaml"),
    )
    .unwrap();
    desk.oplift("bundle validate cache").refused(&[
        "\"typo\"",
        "caches.example.oplift.dev is named here",
        "2 errors",
    ]);
    desk.oplift("bundle push cache $R/cache:1 --plain-http")
        .exits(3, &["warning: manifests/", "\"typo\""]);
}

#[test]
fn a_published_bundle_with_no_manifests_is_refused() {
    let Some(corpus) = corpus() else { return };
    let bundle = corpus.join("malformed/jupyter-notebook-validator-operator/1.0.7");
    Desk::new()
        .oplift(&format!("bundle validate '{}'", bundle.display()))
        .refused(&["has no manifests"]);
}

#[test]
fn every_version_in_the_package_manifest_layout_is_converted() {
    let Some(corpus) = corpus() else { return };
    let desk = Desk::new();
    let versions = children(&corpus.join("legacy"))
        .into_iter()
        .flat_map(|package| children(&package))
        .filter(|path| path.is_dir());
    let versions: Vec<_> = versions.collect();
    assert_eq!(versions.len(), 39);
    for (number, version) in versions.iter().enumerate() {
        desk.oplift(&format!("bundle build '{}' --out {number}", version.display())).ok();
    }
    let zalando = format!(
        "bundle build '{}' --out zalando",
        corpus.join("legacy/postgres-operator").display()
    );
    desk.oplift(&zalando).refused(&["--version", "1.2.0, 1.3.0, 1.4.0"]);
    desk.oplift(&format!("{zalando} --version 1.4.0"))
        .exits(0, &["converted from apiextensions.k8s.io/v1beta1", "unknown fields are kept"]);
}
