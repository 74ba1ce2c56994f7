//! Values from other objects, random values, and when a chart is rendered again.

use std::{fs::File, io::Write, process::Command, thread};

use serde_json::json;
use testbed::process::Run;

use super::{data, public_record};
use crate::support::{Chart, ClusterEnv, TestEnv, Widget, assert_mentions, condition, wait};

const REFRESH: &str = "annotate opsub widget --overwrite oplift.dev/refresh";

fn set_values(env: &ClusterEnv, values: &str) {
    env.apply(&format!("{{apiVersion: v1, kind: Secret, metadata: {{name: mine, namespace: default}}, stringData: {{values.yaml: '{values}'}}}}"));
}

fn await_revision(env: &ClusterEnv, revision: u32) {
    env.await_object("opsub widget", |it| {
        it["status"]["installed"]["chart"]["revision"] == revision
            && condition(it, "Ready")["status"] == "True"
    });
}

#[test]
#[ignore = "needs a cluster and Helm"]
fn a_change_of_referenced_values_is_checked_recorded_and_can_be_rolled_back() {
    if !testbed::run_long_test("values from a Secret") {
        return;
    }
    let env = ClusterEnv::simulated();
    let service = "apiVersion: v1\nkind: Service\nmetadata: {name: extra}\nspec:\n  ports: [{port: 1}]\n  type: {{ .Values.type | default \"ClusterIP\" }}";
    let seen = [
        ("a", ".Values.a"),
        ("b", ".Values.b"),
        ("other", r#".Capabilities.APIVersions.Has "other.example/v1""#),
    ];
    let chart = Chart::new(&Widget::new("1.0.0"))
        .config_map("seen", &seen)
        .file("templates/service.yaml", service);
    let resource = "{{ if not .Values.b }}\napiVersion: widget.example/v1\nkind: Widget\nmetadata: {name: own}\n{{ end }}";
    env.oplift(&format!("install {}", chart.file("templates/own.yaml", resource).write(&env))).ok();
    assert!(env.find("widget own -n widget-system").is_object());

    env.patch(
        "opsub widget",
        "spec: {values: {b: inline}, valuesFrom: [{kind: Secret, name: mine, namespace: default}]}",
    );
    env.await_not_ready("widget", "InvalidSpec", &["Secret default/mine", "create it"]);
    set_values(&env, "{a: first-value, b: overridden}");
    await_revision(&env, 2);
    assert!(env.find("widget own -n widget-system").is_null());
    set_values(&env, "a: second-value");
    await_revision(&env, 3);
    assert_eq!(
        ["a", "b"].map(|key| data(&env, "configmap seen")[key].clone()),
        ["second-value", "inline"]
    );

    env.oplift("rollback widget").ok();
    assert_eq!(data(&env, "configmap seen")["a"], "first-value");

    // The API server quotes the type that it refuses.
    let offset = env.audit_offset();
    set_values(&env, "type: not-a-type");
    env.await_not_ready("widget", "Blocked", &["Service widget-system/extra", "(hidden)"]);
    env.assert_no_writes_since(offset);
    let record = public_record(&env);
    assert!(
        ["not-a-type", "first-value", "second-value"].iter().all(|value| !record.contains(value))
    );
    set_values(&env, "not: [yaml");
    env.await_not_ready("widget", "InvalidSpec", &["not valid YAML"]);
    env.oplift("rollback widget").ok();
    await_revision(&env, 2);
    env.oplift("upgrade widget --set c=1 --dry-run").refused(&["this ends the rollback"]);
    set_values(&env, "a: third-value");
    await_revision(&env, 5);

    env.apply(&Widget::for_package("other", "1.0.0").crd.to_string());
    assert_mentions(
        &env.await_condition("opsub widget", "ContentChanged", "ContentChanged"),
        &["other.example/v1", REFRESH],
    );
    assert_eq!(data(&env, "configmap seen")["other"], "false");
    env.kubectl(&format!("{REFRESH}=1"));
    await_revision(&env, 6);
    assert_eq!(data(&env, "configmap seen")["other"], "true");

    env.oplift("upgrade widget --inline-values --set a=null,large=1000000")
        .exits(0, &["/large as a float"]);
    assert_eq!(data(&env, "configmap seen")["a"], "<nil>");
    for expected in [6, 5, 2] {
        env.oplift("rollback widget").ok();
        await_revision(&env, expected);
    }
}

#[test]
#[ignore = "needs a cluster and Helm"]
fn a_random_value_is_no_drift_and_is_replaced_only_if_that_is_accepted() {
    if !testbed::run_long_test("random values") {
        return;
    }
    let mut env = ClusterEnv::simulated();
    let secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: login}\nstringData:\n  password: {{ randAlpha 20 }}";
    // Too large for one Secret, even when it is compressed.
    let filler = "{{ range until 3 }}\n---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: large-{{ . }} }\nbinaryData: {a: {{ randBytes 400000 }} }\n{{ end }}";
    let write = |env: &ClusterEnv, version| {
        Chart::new(&Widget::new(version))
            .file("templates/secret.yaml", secret)
            .file("templates/large.yaml", filler)
            .write(env)
    };
    env.oplift(&format!("install {}", write(&env, "1.0.0"))).ok();
    let password = data(&env, "secret login");

    env.kill_controller();
    env.delete("secret login -n widget-system");
    env.start_controller("");
    wait("the repair", || data(&env, "secret login") == password);
    let offset = env.audit_offset();
    env.oplift("upgrade widget").ok();
    env.assert_no_writes_since(offset);

    let upgrade = format!("upgrade widget --chart {}", write(&env, "1.1.0"));
    let rule = "{kind: Secret, name: login, jsonPointers: [/data/password]}";
    env.oplift(&upgrade).refused(&["generates password anew", rule]);
    env.patch("opsub widget", &format!("spec: {{ignoreDifferences: [{rule}]}}"));
    env.oplift(&upgrade).ok();
    assert_eq!(data(&env, "secret login"), password);
    env.delete("secret login -n widget-system");
    wait("the repair", || data(&env, "secret login") == password);

    let upgrade = format!("upgrade widget --chart {}", write(&env, "1.2.0"));
    env.patch("opsub widget", "spec: {ignoreDifferences: null}");
    env.await_installed("widget", "1.1.0");
    assert_eq!(data(&env, "secret login"), password);
    let plan: serde_json::Value =
        serde_json::from_str(&env.oplift(&format!("{upgrade} --dry-run -o json")).refused(&[]))
            .unwrap();
    env.oplift(&format!("{upgrade} --accept {}", plan["findings"][0]["id"].as_str().unwrap())).ok();
    assert_ne!(data(&env, "secret login"), password);
    assert_mentions(&env.backups("widget"), &[password["password"].as_str().unwrap()]);
}

#[test]
#[ignore = "needs a cluster and Helm"]
fn an_edit_keeps_what_others_wrote_meanwhile_and_values_that_never_ran_are_saved() {
    if !testbed::run_long_test("values without a controller") {
        return;
    }
    let env = ClusterEnv::without_controller();
    env.kubectl("create namespace oplift-system");
    let chart = Chart::new(&Widget::new("1.0.0")).write(&env);
    env.oplift(&format!("install {chart} --set a=first --no-wait")).ok();

    // The command reads the Subscription, and then waits for its values in this pipe.
    let pipe = env.dir().join("pipe");
    Command::new("mkfifo").arg(&pipe).read().unwrap();
    let upgrade_during = |patch: &str| {
        thread::scope(|scope| {
            let run = scope
                .spawn(|| env.oplift("upgrade widget --inline-values --values pipe --no-wait"));
            let mut values = File::create(&pipe).unwrap();
            env.patch("opsub widget", patch);
            values.write_all(b"b: second").unwrap();
            drop(values);
            run.join().unwrap()
        })
    };
    upgrade_during("spec: {values: {c: theirs}}")
        .refused(&["spec.values", "run the command again"]);
    upgrade_during("metadata: {annotations: {team: db}}").ok();
    let live = env.find("opsub widget");
    assert_eq!(live["metadata"]["annotations"]["team"], "db");
    assert_eq!(live["spec"]["values"], json!({"a": "first", "b": "second", "c": "theirs"}));

    let secrets = "secrets -n oplift-system -l oplift.dev/chart-of";
    let stored = env.kubectl(&format!("get {secrets} -o jsonpath={{..values\\.yaml}}"));
    env.oplift("uninstall widget --yes --no-wait").exits(0, &["Saved its values"]);
    assert_eq!(env.kubectl(&format!("get {secrets} -o name")), "");
    assert!(!stored.is_empty() && env.backups("widget").contains(&stored), "{stored}");
}
