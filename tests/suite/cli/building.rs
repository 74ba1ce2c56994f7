//! `bundle build`, `validate` and `manifests`.

use serde_json::{Value, json};

use crate::support::{CliEnv, TestEnv, Widget, children, corpus, example, items};

const BUILD: &str = "bundle build --package widget --version 1.0.0";

fn manifests(env: &CliEnv, bundle: &str) -> Vec<Value> {
    items(&env.oplift(&format!("bundle manifests {bundle} -o json")).json()["items"]).to_vec()
}

#[test]
fn files_directories_and_standard_input_give_the_same_bundle() {
    let env = CliEnv::new();
    let widget = Widget::new("1.0.0");
    let text = widget.manifests();
    env.write(
        "saved.yaml",
        format!("\u{feff}# a comment\n---\n---\n{text}\n---\n").replace('\n', "\r\n"),
    );
    env.write("tree/crd.json", widget.crd.to_string());
    let rest =
        [vec![widget.deployment.clone(), widget.role.clone()], widget.others.clone()].concat();
    env.write(
        "tree/deep/rest.yml",
        json!({"apiVersion": "v1", "kind": "List", "items": rest}).to_string(),
    );
    env.write("tree/README.md", "Not a manifest.");
    env.oplift_with_input(&format!("{BUILD} - --out piped"), &text).exits(0, &["7 objects, 1 CRD"]);
    env.oplift(&format!("{BUILD} saved.yaml --out saved")).ok();
    env.oplift(&format!("{BUILD} tree --out gathered")).exits(0, &["README.md is skipped"]);
    let piped = manifests(&env, "piped");
    assert_eq!(
        [manifests(&env, "saved"), manifests(&env, "gathered")],
        [piped.clone(), piped.clone()]
    );
    let kinds: Vec<&Value> = piped.iter().map(|object| &object["kind"]).collect();
    assert_eq!(
        [kinds[0], kinds[1], kinds[7]],
        ["Namespace", "CustomResourceDefinition", "Deployment"]
    );
}

#[test]
fn the_last_definition_of_an_object_is_used_as_kubectl_would_leave_it() {
    let env = CliEnv::new();
    let config = |n| {
        format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: a}}, data: {{n: '{n}'}}}}")
    };
    env.write(
        "in.yaml",
        format!("---\n{}", (1..=11).map(config).collect::<Vec<_>>().join("\n---\n")),
    );
    env.oplift(&format!("{BUILD} in.yaml --out out"))
        .exits(0, &["ConfigMap a: it is defined more than once"]);
    let data: Vec<Value> =
        manifests(&env, "out").iter().filter_map(|it| it.get("data").cloned()).collect();
    assert_eq!(data, [json!({"n": "11"})]);
}

#[test]
fn bad_sources_are_named_and_nothing_is_written() {
    let env = CliEnv::new();
    let account = "{apiVersion: v1, kind: ServiceAccount, metadata: {name: a}}";
    let deep = format!("a: {}", "[".repeat(100_000));
    for (content, phrases) in [
        ("# nothing\n", &["in.yaml has no manifests"][..]),
        (&format!("{account}\n---\nkind: [\n"), &["in.yaml", "line 3"]),
        (
            &format!("{account}\n---\nkind: Secret\napiVersion: v1\n"),
            &["in.yaml:3", "metadata.name"],
        ),
        (
            "{apiVersion: policy/v1beta1, kind: PodSecurityPolicy, metadata: {name: a}}",
            &["no longer serves"],
        ),
        (&deep, &["in.yaml", "levels deep"]),
    ] {
        env.write("in.yaml", content);
        env.oplift(&format!("{BUILD} in.yaml --out out")).refused(phrases);
        assert!(!env.dir().join("out").exists());
    }
    env.write("in.yaml", account);
    env.oplift(&format!("{BUILD} in.yaml --out out --skip-range '<v1'")).refused(&["--skip-range"]);
    env.write("out/precious", "mine");
    env.oplift(&format!("{BUILD} in.yaml --out out")).refused(&["out is not empty"]);
    env.write("chart/Chart.yaml", "");
    env.oplift(&format!("{BUILD} chart --out new")).refused(&["helm cannot be run"]);
}

#[test]
fn validate_reports_every_fault_and_push_warns_of_them() {
    let env = CliEnv::new();
    for version in children(example("").as_ref()) {
        assert_eq!(
            env.oplift(&format!("bundle validate '{}' -o json", version.display())).json()["warnings"],
            json!([])
        );
    }
    env.oplift(&format!("bundle build '{}' --out cache", example("1.1.0"))).ok();
    let csv = "cache/manifests/clusterserviceversion_cache.v1.1.0.yaml";
    env.write(csv, env.read(csv).replace("deploymentName: cache-operator", "deploymentName: typo"));
    std::fs::remove_file(
        env.dir().join("cache/manifests/customresourcedefinition_caches.example.oplift.dev.yaml"),
    )
    .unwrap();
    env.oplift("bundle validate cache").refused(&[
        "\"typo\"",
        "caches.example.oplift.dev is named here",
        "2 errors",
    ]);
    env.oplift("bundle push cache $R/cache:1 --plain-http")
        .exits(3, &["warning: manifests/", "\"typo\""]);
}

#[test]
fn a_published_bundle_with_no_manifests_is_refused() {
    let Some(corpus) = corpus() else { return };
    let bundle = corpus.join("malformed/jupyter-notebook-validator-operator/1.0.7");
    CliEnv::new()
        .oplift(&format!("bundle validate '{}'", bundle.display()))
        .refused(&["has no manifests"]);
}

#[test]
fn every_version_in_the_package_manifest_layout_is_converted() {
    let Some(corpus) = corpus() else { return };
    let env = CliEnv::new();
    let versions = children(&corpus.join("legacy"))
        .into_iter()
        .flat_map(|package| children(&package))
        .filter(|path| path.is_dir());
    let versions: Vec<_> = versions.collect();
    assert_eq!(versions.len(), 39);
    let step = if testbed::run_long_test("three in four of the package manifests") { 1 } else { 4 };
    for (number, version) in versions.iter().enumerate().step_by(step) {
        env.oplift(&format!("bundle build '{}' --out {number}", version.display())).ok();
    }
    let zalando = format!(
        "bundle build '{}' --out zalando",
        corpus.join("legacy/postgres-operator").display()
    );
    env.oplift(&zalando).refused(&["--version", "1.2.0, 1.3.0, 1.4.0"]);
    env.oplift(&format!("{zalando} --version 1.4.0"))
        .exits(0, &["converted from apiextensions.k8s.io/v1beta1", "unknown fields are kept"]);
}
