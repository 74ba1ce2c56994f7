//! What `oplift plan` shows, apart from the checks of stored resources.

use std::sync::Mutex;

use insta::assert_snapshot;
use serde_json::{Value, json};
use testbed::{Program, process::Run, proxy::Proxy};

use crate::support::{Chart, ClusterEnv, TestEnv, Widget, assert_mentions, findings, items, yaml};

fn steps(plan: &Value) -> Vec<String> {
    let changing = items(&plan["steps"])
        .iter()
        .filter(|step| !["wait", "relabel"].contains(&step["action"].as_str().unwrap()));
    changing
        .map(|step| {
            ["version", "action", "object"].map(|field| step[field].as_str().unwrap()).join(" ")
        })
        .collect()
}

#[test]
#[ignore = "needs a cluster"]
fn several_hops_are_shown_field_by_field_with_secrets_masked() {
    let secret = |value: &str| {
        format!(
            "{{apiVersion: v1, kind: Secret, metadata: {{name: login}}, stringData: {{password: {value}}}}}"
        )
    };
    let settings =
        |name: &str| format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}}}");
    let env = ClusterEnv::with_catalog(&[
        Widget::new("1.0.0").with(&secret("hunter1")).with(&settings("first")),
        Widget::new("1.1.0").with(&secret("hunter2")).with(&settings("second")),
        Widget::new("1.2.0").with(&secret("hunter3")),
    ]);
    env.oplift("install widget --version 1.0.0").ok();
    assert_snapshot!("pinned", env.oplift("plan widget").ok());
    let plan = env.oplift("plan widget --to 1.2.0 -o json").json();
    assert_eq!(plan["path"], json!(["1.1.0", "1.2.0"]));
    assert_eq!(
        steps(&plan),
        [
            "1.1.0 create ConfigMap widget-system/second",
            "1.1.0 save Secret widget-system/login",
            "1.1.0 update Secret widget-system/login",
            "1.1.0 update Deployment widget-system/widget",
            "1.1.0 delete ConfigMap widget-system/first",
            "1.2.0 update Secret widget-system/login",
            "1.2.0 update Deployment widget-system/widget",
            "1.2.0 delete ConfigMap widget-system/second",
        ]
    );
    for format in ["text", "markdown", "json"] {
        let option = if format == "text" { String::new() } else { format!("-o {format}") };
        let report = env.oplift(&format!("plan widget --to 1.2.0 --diff {option}")).ok();
        assert_snapshot!(format!("several_hops_as_{format}"), report);
        assert!(!report.contains("hunter") && !report.contains("aHVudGVy"), "{report}");
    }
}

#[test]
#[ignore = "needs a cluster"]
fn a_file_is_planned_as_it_would_be_applied() {
    let widget = Widget::new("1.0.0").with(
        "{apiVersion: widget.example/v1, kind: Widget, metadata: {name: own}, spec: {size: 1}}",
    );
    let env = ClusterEnv::with_catalog(&[widget]);
    let plan_of = |spec: &str| {
        env.oplift_with_input(
            "plan -f - -o json --diff",
            &format!("\u{feff}# mine\r\n---\r\n{}", ClusterEnv::subscription("widget", spec)),
        )
    };
    assert_eq!(findings(&plan_of("").json()), [""; 0]);
    plan_of("verison: 1.0.0").refused(&["standard input:3", "verison"]);

    env.oplift("install widget").ok();
    let plan =
        plan_of("config: {replicas: 2, nodeSelector: {beta.kubernetes.io/os: linux}}").json();
    assert_eq!(
        json!([plan["path"], steps(&plan)]),
        json!([[], ["1.0.0 update Deployment widget-system/widget"]])
    );
    assert_eq!(
        plan["steps"][0]["changes"][0],
        json!({"field": "spec.replicas", "from": 1, "to": 2})
    );
    assert_eq!(findings(&plan), ["warn server-warning Deployment widget-system/widget"]);
    plan_of("namespace: elsewhere").refused(&["immutable"]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_new_privilege_escalation_blocks_for_one_version() {
    let granting = |version: &str, rule: &str| {
        let mut widget = Widget::new(version);
        widget.role["rules"].as_array_mut().unwrap().push(yaml(rule));
        widget
    };
    let mut admin = Widget::new("1.3.0");
    admin.others[2]["roleRef"]["name"] = "cluster-admin".into();
    let env = ClusterEnv::with_catalog(&[
        Widget::new("1.0.0"),
        granting("1.1.0", "{apiGroups: [''], resources: [configmaps], verbs: [get, list]}"),
        granting("1.2.0", "{apiGroups: [''], resources: [secrets], verbs: [list]}"),
        admin,
    ]);
    env.oplift("install widget --version 1.0.0").ok();
    assert_snapshot!("new_permissions", env.oplift("plan widget --to 1.1.0").ok());
    env.patch("opsub widget", "spec: {version: null}");
    env.await_installed("widget", "1.1.0");
    let message = env.await_condition("opsub widget", "UpgradeAvailable", "Blocked");
    assert_mentions(&message, &["1.2.0 is blocked", "list on secrets cluster-wide"]);
    let id = message.split(' ').find(|word| word.starts_with("takeover-")).unwrap();
    let spec = env.find("opsub widget")["spec"].clone();
    let advice = format!("upgrade widget --accept {id} --to 1.2.0");
    env.oplift(&format!("upgrade widget --accept {id}")).refused(&["1.3.0 is blocked", &advice]);
    assert_eq!(env.await_installed("widget", "1.1.0")["spec"], spec);
    env.oplift(&advice).ok();
    env.await_installed("widget", "1.2.0");
    assert_snapshot!("privilege_escalation", env.oplift("plan widget --to 1.3.0").refused(&[]));
}

#[test]
#[ignore = "needs a cluster"]
fn changes_to_the_api_are_named() {
    let old = Widget::new("1.0.0")
        .with(&Widget::for_package("retired", "1.0.0").crd.to_string().replace("idget", "adget"));
    let mut new = Widget::new("1.1.0");
    new.crd["spec"]["scope"] = "Cluster".into();
    new.crd["spec"]["names"]["shortNames"] = json!(["svc"]);
    let env = ClusterEnv::with_catalog(&[old, new]);
    env.oplift("install widget --version 1.0.0").ok();
    assert_snapshot!("api_changes", env.oplift("plan widget --to 1.1.0").refused(&[]));

    // The rest of an edit is applied although its upgrade is blocked.
    let edit = ClusterEnv::subscription("widget", "config: {replicas: 2}");
    let plan = yaml(&env.oplift_with_input("plan -f - -o json", &edit).refused(&[]));
    assert_eq!(steps(&plan)[0], "1.0.0 update Deployment widget-system/widget");
    env.apply(&edit);
    env.await_object("deployment widget -n widget-system", |it| it["spec"]["replicas"] == 2);
}

#[test]
#[ignore = "needs a cluster"]
fn a_shipped_resource_is_checked_and_diffed_even_if_its_schema_changes() {
    let shipping = |version: &str, fields: &str, spec: &str| {
        Widget::new(version).fields(fields).with(&format!(
            "{{apiVersion: widget.example/v1, kind: Widget, metadata: {{name: own}}, spec: {spec}}}"
        ))
    };
    let (old, new) = ("{size: {type: integer}}", "{size: {type: integer}, bucket: {type: string}}");
    let env = ClusterEnv::with_catalog(&[
        shipping("1.0.0", old, "{size: 1}"),
        shipping("1.1.0", old, "{size: 2}"),
        shipping("1.2.0", new, "{size: 2, bucket: backups}"),
        shipping("1.3.0", new, "{size: large}"),
    ]);
    env.oplift("install widget --version 1.0.0").ok();
    assert_snapshot!("shipped_resource", env.oplift("plan widget --to 1.3.0 --diff").refused(&[]));
    env.oplift("upgrade widget --to 1.2.0").ok();
    assert_eq!(env.find("widget own -n widget-system")["spec"]["bucket"], "backups");
}

#[test]
#[ignore = "needs a cluster"]
fn an_upgrade_that_is_withdrawn_during_its_checks_does_not_start() {
    let env = ClusterEnv::without_controller();
    let mut kubectl = env.cluster.command(Program::Kubectl.path().unwrap());
    kubectl.args(["patch", "opsub/widget", "--type=merge", r#"-p={"spec":{"version":"1.0.0"}}"#]);
    let withdrawal = Mutex::new(Some(kubectl));
    let _proxy = Proxy::for_api_server(&env.cluster, "proxied", move |request| {
        // The InstallPlan is made once the checks have passed.
        if request.is_write() && String::from_utf8_lossy(&request.body).contains("widget-2") {
            withdrawal.lock().unwrap().take()?.read().unwrap();
        }
        None
    });
    let _controller = env.spawn_controller("oplift", "--kubeconfig proxied");
    for version in ["1.0.0", "1.1.0"] {
        env.publish(&Widget::new(version));
    }
    env.create_catalog(&["widget"]);
    env.oplift("install widget --version 1.0.0").ok();

    let offset = env.audit_offset();
    env.patch("opsub widget", "spec: {version: 1.1.0}");
    env.await_object("opsub widget", |it| it["status"]["observedGeneration"] == 3);
    assert_eq!(env.history("widget"), ["1.0.0 Complete", "1.1.0 Superseded"]);
    env.await_installed("widget", "1.0.0");
    env.assert_no_writes_since(offset);
}

#[test]
#[ignore = "needs a cluster and Helm"]
fn the_metadata_of_a_shipped_resource_is_checked_before_its_crd_exists() {
    let metadata =
        ["name: a, labels: {a: b c}", "name: b, lables: {a: b}", "name: c, namespace: absent"];
    let widget = metadata.iter().fold(Widget::new("1.0.0"), |widget, metadata| {
        widget.with(&format!(
            "{{apiVersion: widget.example/v1, kind: Widget, metadata: {{{metadata}}}}}"
        ))
    });
    let env = ClusterEnv::simulated();
    let chart = Chart::new(&widget).write(&env);
    env.oplift(&format!("install {chart} --dry-run")).exits(
        1,
        &[
            "metadata.labels is invalid",
            "metadata.lables is not",
            "namespace absent does not exist",
        ],
    );
}
