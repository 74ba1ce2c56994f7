//! Changes that other tools refuse or get stuck on: stored versions, conversion, immutable fields.

use serde_json::{Value, json};

use crate::support::{
    Place, Widget, World, assert_mentions, condition, example, findings, items, wait, yaml,
};

const CRD: &str = "crd widgets.widget.example";
const FIELDS: &str = "{size: {type: integer}, colour: {type: string}}";

/// A widget whose CRD has these versions; the first is that of storage.
fn serving(version: &str, names: &[&str]) -> Widget {
    Widget::new(version)
        .versions(names.iter().map(|name| Widget::api_version(name, *name == names[0], FIELDS)))
}

fn converting(mut widget: Widget) -> Widget {
    widget.crd["spec"]["conversion"] = yaml(
        "{strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {service: {name: widget, namespace: widget-system}}}}",
    );
    widget
}

fn in_version(version: &str, name: &str, spec: &str) -> String {
    Widget::resource(name, spec).replace("/v1,", &format!("/{version},"))
}

/// Field reports R16 and R17.
#[test]
#[ignore = "needs a cluster"]
fn a_dropped_stored_version_is_migrated_with_its_managed_fields() {
    let world = World::offering(&[
        serving("1.0.0", &["v1"]),
        serving("1.1.0", &["v2", "v1"]),
        serving("1.2.0", &["v2"]),
    ]);
    world.oplift("install widget --version 1.0.0").ok();
    world.apply(&Widget::resource("a", "{size: 1, colour: red}"));
    let uid = world.find("widget a")["metadata"]["uid"].clone();
    world.oplift("upgrade widget --to 1.1.0").ok();
    assert_eq!(world.find(CRD)["status"]["storedVersions"], json!(["v1", "v2"]));
    world.oplift("rollback widget").refused(&["has moved its storage to v2"]);
    world.oplift("plan widget --to 1.2.0").exits(0, &["migrate", "v1 will no longer be served"]);
    world.oplift("upgrade widget --to 1.2.0").ok();

    let (crd, resource) =
        (world.find(CRD), world.find("widgets.v2.widget.example a --show-managed-fields"));
    assert_eq!(
        json!([crd["status"]["storedVersions"], items(&crd["spec"]["versions"]).len()]),
        json!([["v2"], 1])
    );
    assert_eq!(
        json!([resource["metadata"]["uid"], resource["spec"]]),
        json!([uid, {"size": 1, "colour": "red"}])
    );
    assert!(
        items(&resource["metadata"]["managedFields"])
            .iter()
            .all(|entry| entry["apiVersion"] == "widget.example/v2")
    );
    world.apply(&in_version("v2", "a", "{size: 2}"));
    assert_eq!(world.find("widgets.v2.widget.example a")["spec"], json!({"size": 2}));
}

#[test]
#[ignore = "needs a cluster"]
fn a_migration_with_no_shared_version_is_paged_and_resumes_after_a_crash() {
    let mut world = World::offering(&[serving("1.0.0", &["v1"]), serving("1.1.0", &["v2"])]);
    world.oplift("install widget --version 1.0.0").ok();
    world.apply(
        &(0..600)
            .map(|n| Widget::resource(&format!("w{n}"), &format!("{{size: {n}}}")))
            .collect::<Vec<_>>()
            .join("\n---\n"),
    );
    let mark = world.mark();
    world.patch("opsub widget", "spec: {version: 1.1.0}");
    wait("the first rewrite", || {
        world.writes_since(mark).iter().any(|write| write.resource == "widgets")
    });
    world.kill_controller();
    world.start_controller("");
    world.await_installed("widget", "1.1.0");
    assert_eq!(world.find(CRD)["status"]["storedVersions"], json!(["v2"]));
    let all = world.find("widgets.v2.widget.example");
    assert_eq!(
        items(&all["items"])
            .iter()
            .filter(|w| w["metadata"]["name"] == format!("w{}", w["spec"]["size"]))
            .count(),
        600
    );
}

#[test]
#[ignore = "needs a cluster"]
fn a_resource_that_is_written_during_the_rollout_is_judged_before_storage_moves() {
    let new = Widget::new("1.1.0")
        .versions([Widget::api_version("v2", true, "{size: {type: integer}}")])
        .never_ready();
    let world = World::offering(&[serving("1.0.0", &["v1"]), new]);
    world.oplift("install widget --version 1.0.0").ok();
    world.patch("opsub widget", "spec: {version: 1.1.0}");
    world.await_object("opsub widget", |subscription| {
        condition(subscription, "Ready").to_string().contains("ImagePullBackOff")
    });
    world.apply(&Widget::resource("late", "{colour: red}"));
    world.patch(
        "opsub widget",
        "spec: {config: {containers: [{name: operator, image: registry.example/fixed}]}}",
    );
    world.await_refusal("widget", "Blocked", &["Widget default/late", "spec.colour"]);
    assert_eq!(world.find("widgets.v1.widget.example late")["spec"]["colour"], "red");
}

/// Field report R18.
#[test]
#[ignore = "needs a cluster"]
fn a_conversion_webhook_is_removed_though_another_manager_owns_its_ca() {
    let world =
        World::offering(&[converting(serving("1.0.0", &["v1"])), serving("1.1.0", &["v1"])]);
    world.oplift("install widget --version 1.0.0").ok();
    let authority = rcgen::generate_simple_self_signed([]).unwrap().cert.pem();
    let injected = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, authority);
    world.patch(
        CRD,
        &format!("spec: {{conversion: {{webhook: {{clientConfig: {{caBundle: {injected}}}}}}}}}"),
    );
    world
        .oplift("plan widget --to 1.1.0 --diff")
        .exits(0, &["set-conversion", "- spec.conversion.webhook"]);
    world.oplift("upgrade widget").ok();
    assert_eq!(world.find(CRD)["spec"]["conversion"], json!({"strategy": "None"}));
}

/// Field report R20. The webhook is declared in the CSV alone, and the upgrade changes its path.
#[test]
#[ignore = "needs a cluster"]
fn a_watch_never_sees_a_crd_without_its_conversion() {
    let world = World::simulated();
    for version in ["1.2.0", "1.2.1"] {
        world.oplift(&format!("bundle build '{}' --out {version}", example("1.2.0"))).ok();
        let file = format!("{version}/manifests/clusterserviceversion_cache.v1.2.0.yaml");
        let mut csv = yaml(
            &world
                .read(&file)
                .replace("1.2.0", version)
                .replace("/convert", &format!("/{version}")),
        );
        // An APIService is never available without a real pod.
        json_patch::merge(&mut csv, &yaml("spec: {replaces: null, apiservicedefinitions: null}"));
        world.write(&file, csv.to_string());
        world.push(version, &format!("cache:{version}"));
    }
    world.catalog_of(&["cache"]);
    world.oplift("install cache --version 1.2.0").ok();
    let mut watch = world.cluster.command("kubectl");
    watch.args([
        "get",
        "crd",
        "caches.example.oplift.dev",
        "--watch",
        "--output=jsonpath=<{.spec.conversion.webhook.clientConfig.service.path}>",
    ]);
    let watch = world.cluster.spawn("watch", watch).unwrap();
    wait("the watch to begin", || watch.log().contains("</1.2.0>"));
    world.oplift("upgrade cache").ok();
    wait("the watch to catch up", || watch.log().contains("</1.2.1>"));
    assert!(!watch.log().contains("<>"), "{}", watch.log());
}

/// Field report R21: no webhook ever answers here.
#[test]
#[ignore = "needs a cluster"]
fn storage_stays_until_conversion_works_and_a_rollback_leaves_all_readable() {
    let world =
        World::offering(&[serving("1.0.0", &["v1"]), converting(serving("1.1.0", &["v2", "v1"]))]);
    world.oplift("install widget --version 1.0.0").ok();
    world.apply(&Widget::resource("a", "{size: 1}"));
    world
        .oplift("plan widget --to 1.1.0")
        .exits(0, &["Unchecked", "a webhook that does not run yet"]);
    world.patch("opsub widget", "spec: {version: 1.1.0}");
    world.await_object("opsub widget", |subscription| {
        condition(subscription, "Ready").to_string().contains("waiting for the conversion webhook")
    });
    // An operator that needs the new version to start finds it served.
    assert_mentions(&world.kubectl("api-versions"), &["widget.example/v2"]);
    assert_eq!(world.find("widgets.v1.widget.example a")["spec"]["size"], 1);
    assert_eq!(world.find(CRD)["status"]["storedVersions"], json!(["v1"]));

    world.oplift("rollback widget").exits(0, &["1.0.0 is installed"]);
    assert_eq!(world.find(CRD)["spec"]["conversion"], json!({"strategy": "None"}));
    wait("v2 to go", || !world.kubectl("api-versions").contains("widget.example/v2"));
    assert_eq!(world.find("widgets.v1.widget.example a")["spec"]["size"], 1);
}

/// Field report R24.
#[test]
#[ignore = "needs a cluster"]
fn an_immutable_field_leads_to_a_recreate_but_never_of_data() {
    let settings = |value: &str| {
        format!(
            "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: frozen}}, immutable: true, data: {{k: {value}}}}}"
        )
    };
    let reshaped = |version: &str, value: &str| {
        let mut widget = Widget::new(version).with(&settings(value));
        widget.deployment["spec"]["selector"]["matchLabels"]["tier"] = "new".into();
        widget.deployment["spec"]["template"]["metadata"]["labels"]["tier"] = "new".into();
        widget.others[1]["spec"]["clusterIP"] = "None".into();
        widget.others[2]["roleRef"]["name"] = "renamed".into();
        widget.role["metadata"]["name"] = "renamed".into();
        widget
    };
    let world =
        World::offering(&[Widget::new("1.0.0").with(&settings("a")), reshaped("1.1.0", "b")]);
    world.oplift("install widget --version 1.0.0").ok();
    let plan: Value = serde_json::from_str(
        &world.oplift("plan widget --to 1.1.0 -o json").refused(&["never recreates"]),
    )
    .unwrap();
    assert_eq!(
        findings(&plan),
        [
            "block dry-run ConfigMap widget-system/frozen",
            "warn recreate ClusterRoleBinding widget",
            "warn recreate Deployment widget-system/widget",
            "warn recreate Service widget-system/widget",
        ]
    );
    let owner = world.find("deployment widget -n widget-system")["metadata"]["uid"].clone();
    let owned = format!(
        "namespace: widget-system, ownerReferences: [{{apiVersion: apps/v1, kind: Deployment, name: widget, uid: {owner}}}]"
    );
    world.apply(&Widget::resource("owned", "{}").replace("namespace: default", &owned));
    let frozen = world.find("configmap frozen -n widget-system")["metadata"]["uid"].clone();
    world.patch("opsub widget", "spec: {version: null}");
    world.await_condition("opsub widget", "UpgradeAvailable", "Blocked");
    world.publish(&reshaped("1.1.1", "a"));
    world.await_installed("widget", "1.1.1");
    let spared = world.find("widget owned -n widget-system");
    assert!(spared.is_object() && items(&spared["metadata"]["ownerReferences"]).is_empty());
    assert_eq!(
        world.find("deployment widget -n widget-system")["spec"]["selector"]["matchLabels"]["tier"],
        "new"
    );
    assert_eq!(world.find("configmap frozen -n widget-system")["metadata"]["uid"], frozen);
}
