//! Repair of an installed operator, and of a Subscription's own status.

use serde_json::{Value, json};

use crate::support::{Place, Widget, World};

/// The periodic look comes long after a test gives up, so only a watch can pass this.
#[test]
#[ignore = "needs a cluster"]
fn what_is_deleted_or_edited_is_put_back() {
    let world = World::offering(&[Widget::new("1.0.0")]);
    world.oplift("install widget").ok();
    let before = world.find("deployment widget -n widget-system");
    world.kubectl("delete deployment widget -n widget-system");
    world.await_object("deployment widget -n widget-system", |now| {
        now.is_object() && now["metadata"]["uid"] != before["metadata"]["uid"]
    });

    let rules = world.find("clusterrole widget")["rules"].clone();
    for edit in [
        "rules: [{apiGroups: ['*'], resources: ['*'], verbs: ['*']}]",
        "{metadata: {labels: null}, rules: null}",
    ] {
        world.await_installed("widget", "1.0.0");
        world.patch("clusterrole widget", edit);
        world.await_object("clusterrole widget", |role| role["rules"] == rules);
    }
    world.kubectl("set image deployment/widget operator=registry.example/other -n widget-system");
    world.await_object("deployment widget -n widget-system", |now| {
        now["spec"]["template"] == before["spec"]["template"]
    });
}

#[test]
#[ignore = "needs a cluster"]
fn an_operator_at_rest_is_not_written_to_even_after_a_restart() {
    let mut world = World::simulated();
    world.push_examples(&["1.1.0"]);
    world.publish(&Widget::new("1.0.0"));
    world.catalog_of(&["cache", "widget"]);
    world.oplift("install cache").ok();
    world.oplift("install widget").ok();
    world.kubectl("annotate deployment cache-operator -n cache-system note=mine");
    let mark = world.mark();
    world.stop_controller();
    world.start_controller("");
    world.oplift("upgrade cache").ok();
    world.oplift("upgrade widget").ok();
    world.assert_no_writes_since(mark);
}

#[test]
#[ignore = "needs a cluster"]
fn a_lost_status_is_rebuilt_from_labels() {
    let world = World::offering(&[Widget::new("1.0.0"), Widget::new("1.1.0")]);
    world.oplift("install widget --version 1.0.0").ok();
    let status = |subscription: &Value| {
        json!([subscription["status"]["installed"], subscription["status"]["inventory"]])
    };
    let before = status(&world.find("opsub widget"));
    let mark = world.mark();
    world.patch("opsub widget --subresource=status", "status: null");
    assert_eq!(status(&world.await_installed("widget", "1.0.0")), before);
    world.assert_no_writes_since(mark);
}

#[test]
#[ignore = "needs a cluster"]
fn repair_needs_no_registry() {
    let mut world = World::offering(&[Widget::new("1.0.0")]);
    world.oplift("install widget").ok();
    world.cluster.registry().stop().unwrap();
    world.stop_controller();
    world.kubectl("delete clusterrole widget");
    world.start_controller("");
    world.await_object("clusterrole widget", Value::is_object);

    world.stop_controller();
    world.start_controller("--cache-dir empty");
    world.await_reason("opsub widget", "RegistryUnreachable");
    world.await_installed("widget", "1.0.0");

    world.patch("opsub widget", "spec: {config: {replicas: 2}}");
    world.await_refusal("widget", "RegistryUnreachable", &[]);
    world.patch("opsub widget", "metadata: {annotations: {oplift.dev/refresh: again}}");
    world.await_object("opsub widget", |subscription| {
        subscription["status"]["refreshed"] == "again"
    });
    world.await_refusal("widget", "RegistryUnreachable", &[]);
}
