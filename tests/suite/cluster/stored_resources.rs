//! Stored resources, validated by the API server against a schema that is not installed yet.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{ClusterEnv, TestEnv, Widget, assert_mentions, findings, items, wait};

/// How many resources oplift reads at a time.
const PAGE_SIZE: usize = 200;
const WITHOUT_COLOUR: &str = "{size: {type: integer}}";

/// Widget 1.0.0, pinned, with these resources. The catalog also has 1.1.0.
fn before_upgrade(old: Widget, new: Widget, resources: &[(&str, &str)]) -> ClusterEnv {
    let env = ClusterEnv::with_catalog(&[old, new]);
    env.oplift("install widget --version 1.0.0").ok();
    for (name, spec) in resources {
        env.apply(&Widget::resource(name, spec));
    }
    env
}

fn plan(env: &ClusterEnv, options: &str, code: i32) -> Value {
    serde_json::from_str(
        &env.oplift(&format!("plan widget --to 1.1.0 -o json {options}"))
            .exits(code, &["findings"]),
    )
    .unwrap()
}

fn scratch_crds(env: &ClusterEnv) -> usize {
    items(&env.find("crd -l oplift.dev/scratch")["items"]).len()
}

#[test]
#[ignore = "needs a cluster"]
fn a_field_in_use_blocks_until_it_is_accepted_and_is_saved_first() {
    let resources = [("red", "{size: 1, colour: red}"), ("plain", "{size: 2}")];
    let env = before_upgrade(
        Widget::new("1.0.0"),
        Widget::new("1.1.0").fields(WITHOUT_COLOUR),
        &resources,
    );
    let offset = env.audit_offset();
    let planned = plan(&env, "", 1);
    assert_eq!(findings(&planned), ["block erased-field Widget default/red"]);
    let id = planned["findings"][0]["id"].as_str().unwrap();

    env.patch("opsub widget", "spec: {version: null, upgrade: {accept: [erased-field-00000000]}}");
    assert_mentions(
        &env.await_condition("opsub widget", "UpgradeAvailable", "Blocked"),
        &["default/red", "spec.colour", id],
    );
    env.await_installed("widget", "1.0.0");
    assert_eq!(env.history("widget"), ["1.0.0 Complete", "1.1.0 Blocked"]);
    env.assert_no_writes_since(offset);

    env.oplift(&format!("upgrade widget --accept {id}")).exits(0, &["1.1.0 is installed"]);
    let backup =
        env.oplift("backups widget -o json").json()[0]["name"].as_str().unwrap().to_owned();
    let saved = crate::support::yaml(&env.oplift(&format!("backups widget {backup}")).ok());
    assert_eq!(
        json!([saved["metadata"]["name"], saved["spec"]]),
        json!(["red", {"size": 1, "colour": "red"}])
    );
    let mut writes = env.requests_since(offset);
    writes.retain(|it| it.changes_an_operator() || (it.is_write() && it.resource == "secrets"));
    assert!(writes[0].name.starts_with(&backup), "{writes:#?}");
    env.oplift("history widget").exits(0, &[&format!("{id} (accepted)")]);
    wait("the scratch CRDs to go", || scratch_crds(&env) == 0);
}

#[test]
#[ignore = "needs a cluster"]
fn a_blocked_upgrade_continues_once_the_resource_is_fixed() {
    let env = before_upgrade(
        Widget::new("1.0.0"),
        Widget::new("1.1.0").fields(WITHOUT_COLOUR),
        &[("red", "{colour: red}")],
    );
    env.patch("opsub widget", "spec: {version: null}");
    env.await_condition("opsub widget", "UpgradeAvailable", "Blocked");
    env.patch("widget red", "spec: {colour: null}");
    env.await_installed("widget", "1.1.0");
    assert_eq!(
        findings(&env.find("opplan widget-2")["status"]),
        ["warn removed-field CustomResourceDefinition widgets.widget.example"]
    );
}

#[test]
#[ignore = "needs a cluster"]
fn a_field_that_only_a_later_page_of_resources_has_is_validated() {
    let fields = "{size: {type: integer}, colour: {type: string, enum: [blue]}}";
    let new = Widget::new("1.1.0").fields(fields);
    let env = before_upgrade(Widget::new("1.0.0"), new, &[("red", "{colour: red}")]);
    let first_page = (0..PAGE_SIZE).map(|it| Widget::resource(&format!("a{it}"), "{size: 1}"));
    env.apply(&first_page.collect::<Vec<_>>().join("\n---\n"));
    assert_eq!(findings(&plan(&env, "", 1)), ["block invalid-resource Widget default/red"]);
}

#[test]
#[ignore = "needs a cluster"]
fn new_violations_block_in_spec_and_status_and_old_ones_only_warn() {
    let old = "{size: {type: integer}, colour: {type: string}, secret: {type: object, properties: {name: {type: string}}}}";
    let new = "{size: {type: integer, maximum: 100, x-kubernetes-validations: [{rule: self != 13, message: unlucky}]}, colour: {type: string, default: grey}, secret: {type: string}}";
    let mut next = Widget::new("1.1.0").fields(new);
    next.crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"]["properties"]
        ["phase"]["enum"] = json!(["Up"]);
    let resources = [
        ("huge", "{size: 500}"),
        ("unlucky", "{size: 13}"),
        ("retyped", "{secret: {name: hunter2}}"),
        ("running", "{}"),
    ];
    let env = before_upgrade(Widget::new("1.0.0").fields(old), next, &resources);
    env.patch("widget running --subresource=status", "status: {phase: hunter2}");
    // The resource `huge` gets in before the rule that it breaks.
    let rule = json!([{"op": "add", "path": "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/size/maximum", "value": 100}]);
    env.patch("opsub widget", &json!({"spec": {"config": {"patches": [{"target": {"kind": "CustomResourceDefinition"}, "patch": rule.to_string()}]}}}).to_string());
    let message = env.await_reason("opsub widget", "Blocked");
    let id = message.split(' ').find(|word| word.starts_with("invalid-resource-")).unwrap();
    env.patch("opsub widget", &format!("spec: {{upgrade: {{accept: [{id}]}}}}"));
    env.await_installed("widget", "1.0.0");

    let planned = plan(&env, "", 1);
    assert_eq!(
        findings(&planned),
        [
            "block erased-field Widget default/retyped",
            "block invalid-resource Widget default/retyped",
            "block invalid-resource Widget default/unlucky",
            "block invalid-resource Widget default/running",
            "warn old-violation Widget default/huge",
            "warn changed-default CustomResourceDefinition widgets.widget.example",
        ]
    );
    assert_mentions(
        &planned.to_string(),
        &[
            "spec.secret.name",
            "must be of type string",
            "(unlucky)",
            "status.phase",
            "spec.colour (none to",
        ],
    );
    assert!(!planned.to_string().contains("hunter2"));
}

#[test]
#[ignore = "needs a cluster"]
fn without_a_scratch_crd_erased_fields_are_still_found_and_the_rest_is_unchecked() {
    let new = Widget::new("1.1.0")
        .fields("{size: {type: integer, maximum: 0}}")
        .with("{apiVersion: v1, kind: Secret, metadata: {name: s}}");
    let env = before_upgrade(Widget::new("1.0.0"), new, &[("red", "{size: 1, colour: red}")]);
    let offset = env.audit_offset();
    let expected =
        ["block erased-field Widget default/red", "unchecked invalid-resource Widget default/red"];
    assert_eq!(findings(&plan(&env, "--read-only", 1)), expected);

    let readable = "customresourcedefinitions,widgets.widget.example,opcat,opsub,namespaces,deployments,services,serviceaccounts,clusterroles,clusterrolebindings,validatingwebhookconfigurations";
    env.kubectl(&format!("create clusterrole reader --verb=get,list --resource={readable}"));
    env.kubectl("create clusterrolebinding reader --clusterrole=reader --user=reader");
    let mut kubeconfig: Value = serde_json::from_str(&env.read("admin.kubeconfig")).unwrap();
    kubeconfig["users"][0]["user"]["as"] = "reader".into();
    env.write("reader.kubeconfig", kubeconfig.to_string());
    let found = findings(&plan(&env, "--kubeconfig reader.kubeconfig", 1));
    let (dry_runs, others): (Vec<&String>, Vec<&String>) =
        found.iter().partition(|line| line.starts_with("unchecked dry-run"));
    assert_eq!(others, expected);
    assert_eq!(dry_runs.len(), 9, "{dry_runs:#?}");
    assert!(
        !env.requests_since(offset)
            .iter()
            .any(|request| request.name.contains("scratch") && request.code < 300)
    );
}

#[test]
#[ignore = "needs a cluster"]
fn the_scratch_crd_of_a_killed_plan_is_swept() {
    let env = before_upgrade(
        Widget::new("1.0.0"),
        Widget::new("1.1.0").fields(WITHOUT_COLOUR),
        &[("red", "{colour: red}")],
    );
    wait("a plan to be killed while its scratch CRD exists", || {
        let offset = env.audit_offset();
        let mut plan = env
            .command("plan widget --to 1.1.0")
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        while plan.try_wait().unwrap().is_none()
            && !env.requests_since(offset).iter().any(|request| request.name.contains("scratch"))
        {
        }
        plan.kill().unwrap();
        plan.wait().unwrap();
        scratch_crds(&env) > 0
    });
    wait("the scratch CRD to be deleted", || scratch_crds(&env) == 0);
}

#[test]
#[ignore = "needs a cluster"]
fn an_old_version_that_still_holds_data_is_validated() {
    let both = |version: &str, old_fields: &str| {
        Widget::new(version).versions([
            Widget::api_version("v1", false, old_fields),
            Widget::api_version("v2", true, "{colour: {type: string}}"),
        ])
    };
    let env = before_upgrade(
        Widget::new("1.0.0"),
        both("1.0.1", "{colour: {type: string}}"),
        &[("red", "{colour: red}")],
    );
    env.oplift("upgrade widget --to 1.0.1").ok();
    env.publish(&both("1.1.0", "{}"));
    assert_eq!(findings(&plan(&env, "", 1)), ["block erased-field Widget default/red"]);
}
