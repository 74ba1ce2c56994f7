//! Objects that carry oplift's labels, and are not oplift's.

use serde_json::{Value, json};

use crate::support::{ClusterEnv, TestEnv, Widget, wait};

const SETTINGS: &str =
    "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {a: b}}";
const SAMPLE: &str = "{apiVersion: widget.example/v1, kind: Widget, metadata: {name: sample}}";

/// As with `kubectl get -o yaml`, an edit and `kubectl create`.
fn copy(env: &ClusterEnv, what: &str, name: &str) {
    let mut copy = env.find(what);
    copy["metadata"]["name"] = name.into();
    let file = env.write("copy.json", copy.to_string());
    env.kubectl(&format!("create -f {}", file.display()));
}

#[test]
#[ignore = "needs a cluster"]
fn deleting_a_copy_of_a_subscription_or_of_its_objects_spares_both() {
    let env = ClusterEnv::with_catalog(&[Widget::new("1.0.0").with(SETTINGS).with(SAMPLE)]);
    env.subscribe("widget", "package: widget, uninstall: {policy: DeleteAll}");
    env.await_installed("widget", "1.0.0");
    copy(&env, "configmap settings -n widget-system", "mine");
    copy(&env, "widget sample -n widget-system", "mine");
    let offset = env.audit_offset();
    copy(&env, "opsub widget", "twin");
    env.await_reason("opsub twin", "Conflict");
    env.delete("opsub twin");
    env.assert_no_writes_since(offset);

    env.oplift("uninstall widget --policy Orphan --yes").exits(0, &["deletes Subscription widget"]);
    env.oplift("install widget").ok();
    let inventory = env.find("opsub widget")["status"]["inventory"].to_string();
    assert!(inventory.contains("settings") && !inventory.contains("mine"), "{inventory}");
    env.oplift("uninstall widget --yes").refused(&["in use by Widget widget-system/mine"]);
    assert!(env.find("configmap mine -n widget-system").is_object());
}

#[test]
#[ignore = "needs a cluster"]
fn an_install_with_older_labels_carries_on_without_a_restart() {
    let mut env =
        ClusterEnv::with_catalog(&[Widget::new("1.0.0").with(SETTINGS), Widget::new("1.1.0")]);
    env.oplift("install widget --version 1.0.0").ok();
    let as_released = |env: &mut ClusterEnv, options: &str, then: &dyn Fn(&ClusterEnv)| {
        env.stop_controller();
        let kinds = "namespace,crd,deployment,configmap,service,serviceaccount,clusterrole,clusterrolebinding,validatingwebhookconfiguration";
        env.kubectl(&format!(
            "annotate {kinds} -A -l oplift.dev/package=widget oplift.dev/object-"
        ));
        then(env);
        env.start_controller(options);
    };
    let pods = env.uids(&["pods -n widget-system"]);
    let mark = |it: &Value| it["metadata"]["annotations"]["oplift.dev/object"].clone();

    // The status is lost too, so only the release tells the copy from the original.
    as_released(&mut env, "", &|env| {
        copy(env, "configmap settings -n widget-system", "mine");
        env.patch("opsub widget --subresource=status", "status: null");
    });
    env.await_object("deployment widget -n widget-system", |it| {
        mark(it) == "apps/Deployment/widget-system/widget"
    });
    env.await_installed("widget", "1.0.0");
    assert_eq!(env.uids(&["pods -n widget-system"]), pods);

    // An upgrade is the first thing that this controller does.
    as_released(&mut env, "", &|env| env.patch("opsub widget", "spec: {version: 1.1.0}"));
    env.await_installed("widget", "1.1.0");
    wait("the prune", || env.find("configmap settings -n widget-system").is_null());
    assert_eq!(mark(&env.find("configmap mine -n widget-system")), json!(null));

    // An uninstall is, and the registry is gone.
    env.cluster.registry().stop().unwrap();
    as_released(&mut env, "--cache-dir empty", &|env| {
        env.kubectl("delete opsub widget --wait=false");
    });
    env.await_object("opsub widget", Value::is_null);
    assert!(env.find("crd widgets.widget.example").is_null());
    assert!(env.find("configmap mine -n widget-system").is_object());
}
