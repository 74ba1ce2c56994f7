//! `oplift check --from --to`, which needs no cluster.

use serde_json::Value;

use crate::support::{Chart, CliEnv, TestEnv, Widget, example, findings};

const NARROW: &str = "{size: {type: integer}}";

fn compare(env: &CliEnv, arguments: &str, code: i32) -> Vec<String> {
    let report: Value =
        serde_json::from_str(&env.oplift(&format!("check {arguments} -o json")).exits(code, &[]))
            .unwrap();
    findings(&report)
        .iter()
        .map(|line| line.split(' ').take(2).collect::<Vec<_>>().join(" "))
        .collect()
}

#[test]
fn manifests_are_compared_and_what_needs_a_server_is_unchecked() {
    let env = CliEnv::new();
    env.write("old.yaml", Widget::new("1.0.0").manifests());
    env.write("new.yaml", Widget::new("2.0.0").fields(NARROW).manifests());
    env.write(
        "v2.yaml",
        Widget::new("2.0.0").versions([Widget::api_version("v2", true, NARROW)]).manifests(),
    );
    env.write("stored.yaml", Widget::resource("one", "{colour: red, typo: 1}"));
    let line = "--from old.yaml --to new.yaml";
    assert_eq!(compare(&env, line, 0), ["warn removed-field", "unchecked dry-run"]);
    assert_eq!(compare(&env, &format!("{line} --fail-on warn"), 1).len(), 2);
    assert_eq!(
        compare(&env, &format!("{line} --resources stored.yaml"), 1),
        ["block erased-field", "unchecked invalid-resource", "unchecked dry-run"]
    );
    assert_eq!(compare(&env, "--from old.yaml --to v2.yaml", 1)[0], "block stored-version");
    env.oplift("check --from old.yaml --to old.yaml --fail-on warn").exits(0, &["Nothing to do"]);
    env.oplift("check --from old.yaml --to absent.yaml").refused(&["absent.yaml"]);
    for usage in [
        "check",
        "check --from old.yaml",
        "check widget",
        "check --all --manifests old.yaml",
        "check --kubernetes 34",
        "check --from old.yaml --to new.yaml --context a",
        "--all-contexts check --from old.yaml --to new.yaml",
    ] {
        env.oplift(usage).exits(2, &[]);
    }
}

#[test]
fn bundles_are_compared() {
    let line = format!("check --from {} --to {}", example("1.0.0"), example("1.1.0"));
    CliEnv::new()
        .oplift(&line)
        .exits(0, &["1.0.0 → 1.1.0", "CustomResourceDefinition caches.example.oplift.dev"]);
}

#[test]
#[ignore = "needs Helm"]
fn charts_are_compared_by_helms_rules() {
    let env = CliEnv::new();
    let old = Chart::new(&Widget::new("1.0.0")).templated().write(&env);
    let moved = Chart::new(&Widget::new("2.0.0")).write(&env);
    env.oplift(&format!("check --from {old} --to {moved}")).refused(&["install Helm"]);
    env.add_helm();
    assert_eq!(compare(&env, &format!("--from {old} --to {moved}"), 1)[0], "block deleted-crd");

    let mut reselected = Widget::new("3.0.0").with(
        "{apiVersion: autoscaling/v2beta2, kind: HorizontalPodAutoscaler, metadata: {name: a}}",
    );
    reselected.deployment["spec"]["selector"]["matchLabels"]["tier"] = "new".into();
    let line = format!("--from {moved} --to {}", Chart::new(&reselected).write(&env));
    assert_eq!(
        compare(&env, &line, 1),
        ["block immutable-field", "block removed-api", "unchecked dry-run"]
    );
    assert_eq!(
        compare(&env, &format!("{line} --kubernetes 1.25"), 1),
        ["block immutable-field", "unchecked dry-run"]
    );
}
