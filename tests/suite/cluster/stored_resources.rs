//! Stored resources, judged by the API server against a schema that is not installed yet.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{Place, Widget, World, assert_mentions, findings, items, wait};

const WITHOUT_COLOUR: &str = "{size: {type: integer}}";

/// Widget 1.0.0, pinned, with these resources; 1.1.0 is on offer.
fn before_upgrade(old: Widget, new: Widget, resources: &[(&str, &str)]) -> World {
    let world = World::offering(&[old, new]);
    world.oplift("install widget --version 1.0.0").ok();
    for (name, spec) in resources {
        world.apply(&Widget::resource(name, spec));
    }
    world
}

fn plan(world: &World, options: &str, code: i32) -> Value {
    serde_json::from_str(
        &world
            .oplift(&format!("plan widget --to 1.1.0 -o json {options}"))
            .exits(code, &["findings"]),
    )
    .unwrap()
}

fn scratch_crds(world: &World) -> usize {
    items(&world.find("crd -l oplift.dev/scratch")["items"]).len()
}

#[test]
#[ignore = "needs a cluster"]
fn a_field_in_use_blocks_until_it_is_accepted_and_is_saved_first() {
    let resources = [("red", "{size: 1, colour: red}"), ("plain", "{size: 2}")];
    let world = before_upgrade(
        Widget::new("1.0.0"),
        Widget::new("1.1.0").fields(WITHOUT_COLOUR),
        &resources,
    );
    let mark = world.mark();
    let planned = plan(&world, "", 1);
    assert_eq!(findings(&planned), ["block erased-field Widget default/red"]);
    let id = planned["findings"][0]["id"].as_str().unwrap();

    world
        .patch("opsub widget", "spec: {version: null, upgrade: {accept: [erased-field-00000000]}}");
    assert_mentions(
        &world.await_condition("opsub widget", "UpgradeAvailable", "Blocked"),
        &["default/red", "spec.colour", id],
    );
    world.await_installed("widget", "1.0.0");
    assert_eq!(world.history("widget"), ["1.0.0 Complete", "1.1.0 Blocked"]);
    world.assert_no_writes_since(mark);

    world.oplift(&format!("upgrade widget --accept {id}")).exits(0, &["1.1.0 is installed"]);
    let backup =
        world.oplift("backups widget -o json").json()[0]["name"].as_str().unwrap().to_owned();
    let saved = crate::support::yaml(&world.oplift(&format!("backups widget {backup}")).ok());
    assert_eq!(
        json!([saved["metadata"]["name"], saved["spec"]]),
        json!(["red", {"size": 1, "colour": "red"}])
    );
    let writes = world.writes_since(mark);
    assert!(writes[0].name.starts_with(&backup), "{writes:#?}");
    world.oplift("history widget").exits(0, &[&format!("{id} (accepted)")]);
    wait("the scratch CRDs to go", || scratch_crds(&world) == 0);
}

#[test]
#[ignore = "needs a cluster"]
fn a_block_lifts_by_itself_once_the_resource_is_put_right() {
    let world = before_upgrade(
        Widget::new("1.0.0"),
        Widget::new("1.1.0").fields(WITHOUT_COLOUR),
        &[("red", "{colour: red}")],
    );
    world.patch("opsub widget", "spec: {version: null}");
    world.await_condition("opsub widget", "UpgradeAvailable", "Blocked");
    world.patch("widget red", "spec: {colour: null}");
    world.await_installed("widget", "1.1.0");
    assert_eq!(
        findings(&world.find("opplan widget-2")["status"]),
        ["warn removed-field CustomResourceDefinition widgets.widget.example"]
    );
}

/// With field report R23.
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
    let world = before_upgrade(Widget::new("1.0.0").fields(old), next, &resources);
    world.patch("widget running --subresource=status", "status: {phase: hunter2}");
    // The resource `huge` gets in before the rule that it breaks.
    let rule = json!([{"op": "add", "path": "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/size/maximum", "value": 100}]);
    world.patch("opsub widget", &json!({"spec": {"config": {"patches": [{"target": {"kind": "CustomResourceDefinition"}, "patch": rule.to_string()}]}}}).to_string());
    let message = world.await_reason("opsub widget", "Blocked");
    let id = message.split(' ').find(|word| word.starts_with("invalid-resource-")).unwrap();
    world.patch("opsub widget", &format!("spec: {{upgrade: {{accept: [{id}]}}}}"));
    world.await_installed("widget", "1.0.0");

    let planned = plan(&world, "", 1);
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
    let world = before_upgrade(Widget::new("1.0.0"), new, &[("red", "{size: 1, colour: red}")]);
    let mark = world.mark();
    let expected =
        ["block erased-field Widget default/red", "unchecked invalid-resource Widget default/red"];
    assert_eq!(findings(&plan(&world, "--read-only", 1)), expected);

    let readable = "customresourcedefinitions,widgets.widget.example,opcat,opsub,namespaces,deployments,services,serviceaccounts,clusterroles,clusterrolebindings,validatingwebhookconfigurations";
    world.kubectl(&format!("create clusterrole reader --verb=get,list --resource={readable}"));
    world.kubectl("create clusterrolebinding reader --clusterrole=reader --user=reader");
    let mut kubeconfig: Value = serde_json::from_str(&world.read("admin.kubeconfig")).unwrap();
    kubeconfig["users"][0]["user"]["as"] = "reader".into();
    world.write("reader.kubeconfig", kubeconfig.to_string());
    let found = findings(&plan(&world, "--kubeconfig reader.kubeconfig", 1));
    let (dry_runs, others): (Vec<&String>, Vec<&String>) =
        found.iter().partition(|line| line.starts_with("unchecked dry-run"));
    assert_eq!(others, expected);
    assert_eq!(dry_runs.len(), 9, "{dry_runs:#?}");
    assert!(
        !world
            .requests_since(mark)
            .iter()
            .any(|request| request.name.contains("scratch") && request.code < 300)
    );
}

#[test]
#[ignore = "needs a cluster"]
fn the_scratch_crd_of_a_killed_plan_is_swept() {
    let world = before_upgrade(
        Widget::new("1.0.0"),
        Widget::new("1.1.0").fields(WITHOUT_COLOUR),
        &[("red", "{colour: red}")],
    );
    wait("a plan to be killed in the act", || {
        let mark = world.mark();
        let mut plan = world
            .command("plan widget --to 1.1.0")
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        while plan.try_wait().unwrap().is_none()
            && !world.requests_since(mark).iter().any(|request| request.name.contains("scratch"))
        {
        }
        plan.kill().unwrap();
        plan.wait().unwrap();
        scratch_crds(&world) > 0
    });
    wait("the sweep", || scratch_crds(&world) == 0);
}

#[test]
#[ignore = "needs a cluster"]
fn a_version_that_still_holds_data_is_judged_though_storage_has_moved_on() {
    let both = |version: &str, old_fields: &str| {
        Widget::new(version).versions([
            Widget::api_version("v1", false, old_fields),
            Widget::api_version("v2", true, "{colour: {type: string}}"),
        ])
    };
    let world = before_upgrade(
        Widget::new("1.0.0"),
        both("1.0.1", "{colour: {type: string}}"),
        &[("red", "{colour: red}")],
    );
    world.oplift("upgrade widget --to 1.0.1").ok();
    world.publish(&both("1.1.0", "{}"));
    assert_eq!(findings(&plan(&world, "", 1)), ["block erased-field Widget default/red"]);
}
