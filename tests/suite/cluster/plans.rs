//! What `oplift plan` shows, beside stored resources.

use serde_json::{Value, json};

use crate::support::{ClusterEnv, TestEnv, Widget, assert_mentions, findings, items, yaml};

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
    assert_mentions(&env.oplift("plan widget").ok(), &["Nothing to do", "1.2.0 is available"]);
    let plan = env.oplift("plan widget --to 1.2.0 -o json").json();
    assert_eq!(plan["path"], json!(["1.1.0", "1.2.0"]));
    assert_eq!(
        steps(&plan),
        [
            "1.1.0 create ConfigMap widget-system/second",
            "1.1.0 update Secret widget-system/login",
            "1.1.0 update Deployment widget-system/widget",
            "1.1.0 delete ConfigMap widget-system/first",
            "1.2.0 update Secret widget-system/login",
            "1.2.0 update Deployment widget-system/widget",
            "1.2.0 delete ConfigMap widget-system/second",
        ]
    );
    for (format, phrase) in
        [("", "1.0.0 → 1.1.0 → 1.2.0"), ("-o markdown", "```diff"), ("-o json", "\"changes\"")]
    {
        let report = env.oplift(&format!("plan widget --to 1.2.0 --diff {format}")).ok();
        assert_mentions(
            &report,
            &[
                phrase,
                "containers[operator].image",
                "registry.example/widget:1.2.0",
                "data.password",
                "(hidden)",
            ],
        );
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
    assert_eq!(findings(&plan_of("").json()), ["unchecked dry-run Widget widget-system/own"]);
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
    env.oplift("plan widget --to 1.1.0").exits(0, &["gains get/list on configmaps cluster-wide"]);
    env.patch("opsub widget", "spec: {version: null}");
    env.await_installed("widget", "1.1.0");
    let message = env.await_condition("opsub widget", "UpgradeAvailable", "Blocked");
    assert_mentions(&message, &["1.2.0 is blocked", "list on secrets cluster-wide"]);
    let id = message.split(' ').find(|word| word.starts_with("takeover-")).unwrap();
    env.oplift(&format!("upgrade widget --accept {id}")).refused(&["1.3.0 is blocked"]);
    env.await_installed("widget", "1.2.0");
    env.oplift("plan widget").refused(&[
        "pods/exec",
        "write RBAC",
        "write webhook configurations",
        "escalate",
        "bind",
        "impersonate",
        "wildcards",
    ]);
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
    let phrases = [
        "from Namespaced to Cluster",
        "`kubectl get svc` could also mean services",
        "wadgets.retired.example",
        "no longer has it",
    ];
    env.oplift("plan widget --to 1.1.0").refused(&phrases);
}
