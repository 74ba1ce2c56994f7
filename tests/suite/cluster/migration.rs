//! Changes that other tools refuse or get stuck on: stored versions, conversion, immutable fields.

use std::sync::atomic::{AtomicBool, Ordering};

use insta::assert_snapshot;
use serde_json::{Value, json};
use testbed::proxy::{Fault, Proxy};

use crate::support::{
    ClusterEnv, TestEnv, Widget, assert_mentions, condition, example, findings, items, wait, yaml,
};

const CRD: &str = "crd widgets.widget.example";
const SAVED: &str = "oplift-saved-schema";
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

#[test]
#[ignore = "needs a cluster"]
fn a_dropped_stored_version_is_migrated_with_its_managed_fields() {
    let env = ClusterEnv::with_catalog(&[
        serving("1.0.0", &["v1"]),
        serving("1.1.0", &["v2", "v1"]),
        serving("1.2.0", &["v2"]),
    ]);
    env.oplift("install widget --version 1.0.0").ok();
    env.apply(&Widget::resource("a", "{size: 1, colour: red}"));
    let uid = env.find("widget a")["metadata"]["uid"].clone();
    env.oplift("upgrade widget --to 1.1.0").ok();
    assert_eq!(env.find(CRD)["status"]["storedVersions"], json!(["v1", "v2"]));
    env.oplift("rollback widget").refused(&["has moved its storage to v2"]);
    assert_snapshot!("dropped_version", env.oplift("plan widget --to 1.2.0").ok());
    env.oplift("upgrade widget --to 1.2.0").ok();

    let crd = env.find(CRD);
    let resource = env.find("widgets.v2.widget.example a --show-managed-fields");
    assert_eq!(
        json!([crd["status"]["storedVersions"], items(&crd["spec"]["versions"]).len()]),
        json!([["v2"], 1])
    );
    assert_eq!(
        json!([resource["metadata"]["uid"], resource["spec"]]),
        json!([uid, {"size": 1, "colour": "red"}])
    );
    let managed_fields = items(&resource["metadata"]["managedFields"]);
    assert!(!managed_fields.is_empty());
    assert!(managed_fields.iter().all(|entry| entry["apiVersion"] == "widget.example/v2"));
    env.apply(&in_version("v2", "a", "{size: 2}"));
    assert_eq!(env.find("widgets.v2.widget.example a")["spec"], json!({"size": 2}));
}

#[test]
#[ignore = "needs a cluster"]
fn a_migration_with_no_shared_version_is_paged_and_resumes_after_a_crash() {
    let mut env = ClusterEnv::with_catalog(&[serving("1.0.0", &["v1"]), serving("1.1.0", &["v2"])]);
    env.oplift("install widget --version 1.0.0").ok();
    env.apply(
        &(0..600)
            .map(|n| Widget::resource(&format!("w{n}"), &format!("{{size: {n}}}")))
            .collect::<Vec<_>>()
            .join("\n---\n"),
    );
    let offset = env.audit_offset();
    env.patch("opsub widget", "spec: {version: 1.1.0}");
    wait("the first rewrite", || {
        env.writes_since(offset).iter().any(|write| write.resource == "widgets")
    });
    env.kill_controller();
    env.start_controller("");
    env.await_installed("widget", "1.1.0");
    assert_eq!(env.find(CRD)["status"]["storedVersions"], json!(["v2"]));
    let all = env.find("widgets.v2.widget.example");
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
fn a_resource_written_during_the_rollout_is_validated_before_storage_changes() {
    let new = Widget::new("1.1.0")
        .versions([Widget::api_version("v2", true, "{size: {type: integer}}")])
        .never_ready();
    let env = ClusterEnv::with_catalog(&[serving("1.0.0", &["v1"]), new]);
    env.oplift("install widget --version 1.0.0").ok();
    env.patch("opsub widget", "spec: {version: 1.1.0}");
    env.await_object("opsub widget", |subscription| {
        condition(subscription, "Ready").to_string().contains("ImagePullBackOff")
    });
    env.apply(&Widget::resource("late", "{colour: red}"));
    env.patch(
        "opsub widget",
        "spec: {config: {containers: [{name: operator, image: registry.example/fixed}]}}",
    );
    env.await_not_ready("widget", "Blocked", &["Widget default/late", "spec.colour"]);
    assert_eq!(env.find("widgets.v1.widget.example late")["spec"]["colour"], "red");
}

#[test]
#[ignore = "needs a cluster"]
fn a_conversion_webhook_is_removed_though_another_manager_owns_its_ca() {
    let env = ClusterEnv::with_catalog(&[
        converting(serving("1.0.0", &["v1"])),
        serving("1.1.0", &["v1"]),
    ]);
    env.oplift("install widget --version 1.0.0").ok();
    let authority = rcgen::generate_simple_self_signed([]).unwrap().cert.pem();
    let injected = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, authority);
    env.patch(
        CRD,
        &format!("spec: {{conversion: {{webhook: {{clientConfig: {{caBundle: {injected}}}}}}}}}"),
    );
    env.oplift("plan widget --to 1.1.0 --diff")
        .exits(0, &["set-conversion", "- spec.conversion.webhook"]);
    env.oplift("upgrade widget").ok();
    assert_eq!(env.find(CRD)["spec"]["conversion"], json!({"strategy": "None"}));
}

/// The webhook is declared in the CSV alone, and the upgrade changes its path.
#[test]
#[ignore = "needs a cluster"]
fn a_watch_never_sees_a_crd_without_its_conversion() {
    let env = ClusterEnv::simulated();
    for version in ["1.2.0", "1.2.1"] {
        env.oplift(&format!("bundle build '{}' --out {version}", example("1.2.0"))).ok();
        let file = format!("{version}/manifests/clusterserviceversion_cache.v1.2.0.yaml");
        let mut csv = yaml(
            &env.read(&file).replace("1.2.0", version).replace("/convert", &format!("/{version}")),
        );
        // An APIService is never available without a real pod.
        json_patch::merge(&mut csv, &yaml("spec: {replaces: null, apiservicedefinitions: null}"));
        env.write(&file, csv.to_string());
        env.push(version, &format!("cache:{version}"));
    }
    env.create_catalog(&["cache"]);
    env.oplift("install cache --version 1.2.0").ok();
    let mut watch = env.cluster.command("kubectl");
    watch.args([
        "get",
        "crd",
        "caches.example.oplift.dev",
        "--watch",
        "--output=jsonpath=<{.spec.conversion.webhook.clientConfig.service.path}>",
    ]);
    let watch = env.cluster.spawn("watch", watch).unwrap();
    wait("the watch to begin", || watch.log().contains("</1.2.0>"));
    env.oplift("upgrade cache").ok();
    wait("the watch to catch up", || watch.log().contains("</1.2.1>"));
    assert!(!watch.log().contains("<>"), "{}", watch.log());
}

/// No webhook answers in this test, because pods are simulated.
#[test]
#[ignore = "needs a cluster"]
fn storage_stays_until_conversion_works_and_a_rollback_leaves_all_readable() {
    let env = ClusterEnv::with_catalog(&[
        serving("1.0.0", &["v1"]),
        converting(serving("1.1.0", &["v2", "v1"])),
    ]);
    env.oplift("install widget --version 1.0.0").ok();
    env.apply(&Widget::resource("a", "{size: 1}"));
    assert_snapshot!("new_conversion_webhook", env.oplift("plan widget --to 1.1.0").ok());
    env.patch("opsub widget", "spec: {version: 1.1.0}");
    env.await_object("opsub widget", |subscription| {
        condition(subscription, "Ready").to_string().contains("waiting for the conversion webhook")
    });
    // An operator that needs the new version to start finds it served.
    assert_mentions(&env.kubectl("api-versions"), &["widget.example/v2"]);
    assert_eq!(env.find("widgets.v1.widget.example a")["spec"]["size"], 1);
    assert_eq!(env.find(CRD)["status"]["storedVersions"], json!(["v1"]));

    env.oplift("rollback widget").exits(0, &["1.0.0 is installed"]);
    assert_eq!(env.find(CRD)["spec"]["conversion"], json!({"strategy": "None"}));
    wait("v2 to go", || !env.kubectl("api-versions").contains("widget.example/v2"));
    assert_eq!(env.find("widgets.v1.widget.example a")["spec"]["size"], 1);
}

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
    let env = ClusterEnv::with_catalog(&[
        Widget::new("1.0.0").with(&settings("a")),
        reshaped("1.1.0", "b"),
    ]);
    env.oplift("install widget --version 1.0.0").ok();
    env.kubectl("annotate configmap frozen -n widget-system helm.sh/resource-policy=keep");
    let plan: Value = serde_json::from_str(
        &env.oplift("plan widget --to 1.1.0 -o json").refused(&["remove that annotation"]),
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
    let owner = env.find("deployment widget -n widget-system")["metadata"]["uid"].clone();
    let owned = format!(
        "namespace: widget-system, ownerReferences: [{{apiVersion: apps/v1, kind: Deployment, name: widget, uid: {owner}}}]"
    );
    env.apply(&Widget::resource("owned", "{}").replace("namespace: default", &owned));
    let frozen = env.find("configmap frozen -n widget-system")["metadata"]["uid"].clone();
    env.patch("opsub widget", "spec: {version: null}");
    env.await_condition("opsub widget", "UpgradeAvailable", "Blocked");
    env.publish(&reshaped("1.1.1", "a"));
    env.await_installed("widget", "1.1.1");
    let spared = env.find("widget owned -n widget-system");
    let owner = &env.find("deployment widget -n widget-system")["metadata"]["uid"];
    assert_eq!(spared["metadata"]["ownerReferences"][0]["uid"], *owner);
    assert_eq!(
        env.find("deployment widget -n widget-system")["spec"]["selector"]["matchLabels"]["tier"],
        "new"
    );
    assert_eq!(env.find("configmap frozen -n widget-system")["metadata"]["uid"], frozen);
}

#[test]
#[ignore = "needs a cluster"]
fn a_schema_that_a_crash_left_lifted_is_restored_when_the_data_is_kept() {
    let mut strict = serving("1.1.0", &["v2"]);
    let schema = &mut strict.crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    schema["properties"]["owner"] = json!({"type": "string"});
    schema["required"] = json!(["owner"]);
    let mut env = ClusterEnv::without_controller();
    let is_lifted = AtomicBool::new(false);
    let _proxy = Proxy::for_api_server(&env.cluster, "proxied", move |request| {
        let lifts = request.is_write() && String::from_utf8_lossy(&request.body).contains(SAVED);
        let hangs = is_lifted.fetch_or(lifts, Ordering::SeqCst) && request.is_write();
        (hangs && request.uri.path().contains("widget.example")).then_some(Fault::Hang)
    });
    env.start_controller("--kubeconfig proxied");
    env.publish(&serving("1.0.0", &["v1"]));
    env.publish(&strict);
    env.create_catalog(&["widget"]);
    env.oplift("install widget --version 1.0.0").ok();
    env.apply(&Widget::resource("a", "{size: 1}"));
    let plan = env.oplift("plan widget --to 1.1.0 -o json").refused(&[]);
    let id = yaml(&plan)["findings"][0]["id"].clone();
    env.patch("opsub widget", &format!("spec: {{version: 1.1.0, upgrade: {{accept: [{id}]}}}}"));
    env.await_object(CRD, |crd| crd["spec"]["versions"].to_string().contains(SAVED));
    env.kill_controller();

    env.patch("opsub widget", "spec: {uninstall: {policy: KeepData}}");
    env.kubectl("delete opsub widget --wait=false");
    env.start_controller("");
    env.await_object("opsub widget", Value::is_null);
    assert!(!env.find(CRD)["spec"].to_string().contains(SAVED));
    assert_eq!(env.find("widgets.v2.widget.example a")["spec"]["size"], 1);
    wait("validation", || {
        let create = env.try_apply(&in_version("v2", "b", "{}"));
        env.kubectl("delete widgets.v2.widget.example b --ignore-not-found");
        create.is_err_and(|error| error.to_string().contains("owner: Required value"))
    });
}
