//! `oplift upgrade-crds`, and the `helm upgrade` that follows it.

use serde_json::{Value, json};

use super::{NARROW, checks, finding, install, report};
use crate::support::{Chart, ClusterEnv, TestEnv, Widget, wait};

const FIELDS: &str = "{size: {type: integer}, colour: {type: string}}";

fn in_versions(package: &str, version: &str, names: &[&str]) -> Chart {
    let entry = |name: &&str| Widget::api_version(name, Some(name) == names.last(), FIELDS);
    Chart::new(&Widget::for_package(package, version).versions(names.iter().map(entry)))
}

fn stored_versions(env: &ClusterEnv, package: &str) -> Value {
    env.find(&format!("crd widgets.{package}.example"))["status"]["storedVersions"].take()
}

#[test]
#[ignore = "needs a cluster and Helm"]
fn storage_is_migrated_and_helm_goes_on_without_a_conflict_wherever_the_crd_is() {
    let env = ClusterEnv::without_oplift();
    for (package, was_templated, is_templated, method) in [
        ("plain", false, false, ""),
        ("templated", true, true, ""),
        ("client", true, true, "--server-side=false"),
        ("inward", false, true, ""),
        ("outward", true, false, ""),
    ] {
        let placed =
            |chart: Chart, is_templated| if is_templated { chart.templated() } else { chart };
        install(
            &env,
            package,
            &placed(in_versions(package, "1.0.0", &["v1"]), was_templated),
            method,
        );
        let arguments = |version, names: &[&str]| {
            let chart = placed(in_versions(package, version, names), is_templated).write(&env);
            format!("{package} {chart} -n {package}-system")
        };
        let (second, offset) = (arguments("2.0.0", &["v2"]), env.audit_offset());
        env.oplift(&format!("upgrade-crds {second} --dry-run")).exits(0, &["migrate"]);
        env.assert_no_writes_since(offset);
        env.oplift(&format!("upgrade-crds {second} --backup {package}.yaml"))
            .exits(0, &["Saved 1 resource"]);
        let written = env.writes_since(offset);
        assert!(
            written
                .iter()
                .all(|it| ["customresourcedefinitions", "widgets"].contains(&&*it.resource)),
            "{written:#?}"
        );
        assert_eq!(stored_versions(&env, package), json!(["v2"]));
        assert_eq!(checks(&report(&env, &format!("check {second}")), "block"), [""; 0]);
        env.helm(&format!("upgrade {second}"));
        // Helm's next change of the versions must not conflict with the migration's.
        env.helm(&format!("upgrade {}", arguments("3.0.0", &["v3", "v2"])));
        assert_eq!(env.find(&format!("widgets.v2.{package}.example one"))["spec"]["colour"], "red");
    }
}

#[test]
#[ignore = "needs a cluster and Helm"]
fn a_value_is_erased_only_once_that_is_accepted_and_it_is_saved_first() {
    let env = ClusterEnv::without_oplift();
    install(&env, "widget", &Chart::new(&Widget::new("1.0.0")), "");
    let chart = Chart::new(&Widget::new("2.0.0").fields(NARROW)).write(&env);
    let (line, offset) =
        (format!("upgrade-crds widget {chart} -n widget-system --yes"), env.audit_offset());
    let id = finding(&report(&env, &line), "erased-field")["id"].as_str().unwrap().to_owned();
    env.assert_no_writes_since(offset);

    let run = env.oplift(&format!("{line} --accept {id} --backup saved.yaml"));
    let restore =
        testbed::advice::commands(&run.stderr).last().unwrap().replace("oplift restore", "restore");
    run.ok();
    assert!(env.read("saved.yaml").contains("red"));
    wait("the new schema", || env.find("widget one")["spec"]["colour"].is_null());
    env.oplift(&line).exits(0, &["Nothing to do"]);

    env.oplift("upgrade-crds widget ./widget-1.0.0 -n widget-system").ok();
    env.patch("widget one", "spec: {colour: blue}");
    env.oplift(&format!("{restore} --overwrite --yes")).ok();
    assert_eq!(env.find("widget one")["spec"]["colour"], "red");
}

#[test]
#[ignore = "needs a cluster and Helm"]
fn a_run_that_is_killed_after_any_write_is_finished_by_the_next() {
    let env = ClusterEnv::without_oplift();
    let is_long = testbed::run_long_test("upgrade-crds, killed after each write");
    for writes in if is_long { 1..=4 } else { 2..=2 } {
        let package = &format!("killed{writes}");
        install(&env, package, &in_versions(package, "1.0.0", &["v1"]).templated(), "");
        let chart = in_versions(package, "2.0.0", &["v2"]).templated().write(&env);
        let (arguments, offset) =
            (format!("{package} {chart} -n {package}-system"), env.audit_offset());
        let first = env.cluster.spawn(
            package,
            env.command(&format!("upgrade-crds {arguments} --backup {package}.yaml")),
        );
        wait("the writes", || env.writes_since(offset).len() >= writes);
        drop(first);

        env.oplift(&format!("upgrade-crds {arguments}")).ok();
        assert_eq!(stored_versions(&env, package), json!(["v2"]));
        env.helm(&format!("upgrade {arguments}"));
        assert_eq!(env.find(&format!("widgets.{package}.example one"))["spec"]["colour"], "red");
    }
}

#[test]
#[ignore = "needs a cluster"]
fn stale_storage_is_migrated_unless_that_erases_a_value_or_needs_the_new_operator() {
    let env = ClusterEnv::without_oplift();
    let crd = |v2: &str| {
        Widget::new("1.0.0")
            .versions([
                Widget::api_version("v1", false, FIELDS),
                Widget::api_version("v2", true, v2),
            ])
            .crd
    };
    env.apply(&Widget::new("1.0.0").crd.to_string());
    env.kubectl("wait crd --all --for=condition=Established");
    env.apply(&Widget::resource("one", "{size: 3, colour: red}"));
    env.apply(&crd(NARROW).to_string());
    let upgrade =
        |crd: &Value| env.oplift_with_input("upgrade-crds --manifests -", &crd.to_string());
    upgrade(&crd(NARROW)).refused(&["spec.colour would be erased"]);
    upgrade(&crd(FIELDS)).exits(
        0,
        &["apply a CRD that has its field", "The CRDs are up to date. Now apply the manifests"],
    );
    assert_eq!(stored_versions(&env, "widget"), json!(["v2"]));

    let mut converted = Widget::new("1.0.0")
        .versions([
            Widget::api_version("v2", false, FIELDS),
            Widget::api_version("v3", true, FIELDS),
        ])
        .crd;
    let client = json!({"service": {"name": "absent", "namespace": "default"}});
    converted["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": client}});
    let run = env.oplift_with_input(
        "upgrade-crds --manifests - --backup second.yaml",
        &converted.to_string(),
    );
    run.exits(0, &["only once the new operator runs"]);
    assert_eq!(stored_versions(&env, "widget"), json!(["v2"]));
    assert_eq!(env.find("widgets.v2.widget.example one")["spec"]["colour"], "red");
}
