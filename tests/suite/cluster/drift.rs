//! Repair of an installed operator, and of a Subscription's own status.

use serde_json::{Value, json};

use crate::support::{ClusterEnv, TestEnv, Widget};

/// The periodic resync comes long after the test's timeout, so only a watch can pass this.
#[test]
#[ignore = "needs a cluster"]
fn deleted_and_edited_objects_are_repaired() {
    let env = ClusterEnv::with_catalog(&[Widget::new("1.0.0")]);
    env.oplift("install widget").ok();
    let before = env.find("deployment widget -n widget-system");
    env.delete("deployment widget -n widget-system");
    env.await_object("deployment widget -n widget-system", |now| {
        now.is_object() && now["metadata"]["uid"] != before["metadata"]["uid"]
    });

    let rules = env.find("clusterrole widget")["rules"].clone();
    for edit in [
        "rules: [{apiGroups: ['*'], resources: ['*'], verbs: ['*']}]",
        "{metadata: {labels: null}, rules: null}",
    ] {
        env.await_installed("widget", "1.0.0");
        env.patch("clusterrole widget", edit);
        env.await_object("clusterrole widget", |role| role["rules"] == rules);
    }
    env.kubectl("set image deployment/widget operator=registry.example/other -n widget-system");
    env.await_object("deployment widget -n widget-system", |now| {
        now["spec"]["template"] == before["spec"]["template"]
    });
}

#[test]
#[ignore = "needs a cluster"]
fn an_idle_operator_is_not_written_to_even_after_a_restart() {
    let mut env = ClusterEnv::simulated();
    env.push_examples(&["1.1.0"]);
    env.publish(&Widget::new("1.0.0"));
    env.create_catalog(&["cache", "widget"]);
    env.oplift("install cache").ok();
    env.oplift("install widget").ok();
    env.kubectl("annotate deployment cache-operator -n cache-system note=mine");
    let offset = env.audit_offset();
    env.stop_controller();
    env.start_controller("");
    env.oplift("upgrade cache").ok();
    env.oplift("upgrade widget").ok();
    env.assert_no_writes_since(offset);
}

#[test]
#[ignore = "needs a cluster"]
fn a_lost_status_is_rebuilt_from_labels() {
    let env = ClusterEnv::with_catalog(&[Widget::new("1.0.0"), Widget::new("1.1.0")]);
    env.oplift("install widget --version 1.0.0").ok();
    let status = |subscription: &Value| {
        json!([subscription["status"]["installed"], subscription["status"]["inventory"]])
    };
    let before = status(&env.find("opsub widget"));
    let offset = env.audit_offset();
    env.patch("opsub widget --subresource=status", "status: null");
    assert_eq!(status(&env.await_installed("widget", "1.0.0")), before);
    env.assert_no_writes_since(offset);
}

#[test]
#[ignore = "needs a cluster"]
fn repair_needs_no_registry() {
    let mut env = ClusterEnv::with_catalog(&[Widget::new("1.0.0")]);
    env.oplift("install widget").ok();
    env.cluster.registry().stop().unwrap();
    env.stop_controller();
    env.delete("clusterrole widget");
    env.start_controller("");
    env.await_object("clusterrole widget", Value::is_object);

    env.stop_controller();
    env.start_controller("--cache-dir empty");
    env.await_reason("opsub widget", "RegistryUnreachable");
    env.await_installed("widget", "1.0.0");

    env.patch("opsub widget", "spec: {config: {replicas: 2}}");
    env.await_not_ready("widget", "RegistryUnreachable", &[]);
    env.patch("opsub widget", "metadata: {annotations: {oplift.dev/refresh: again}}");
    env.await_object("opsub widget", |subscription| subscription["status"]["refreshed"] == "again");
    env.await_not_ready("widget", "RegistryUnreachable", &[]);
}
