//! Deleting a Subscription, under each policy and with things going wrong.

use serde_json::Value;

use crate::support::{Place, Widget, World, assert_mentions, position};

const DEPLOYMENT: &str = "deployment widget -n widget-system";

/// An installed widget operator with one resource of a user's, and what the cluster held before.
fn in_use(spec: &str) -> (World, std::collections::BTreeSet<String>) {
    let own = "{apiVersion: widget.example/v1, kind: Widget, metadata: {name: own}}";
    let world = World::offering(&[Widget::new("1.0.0").with(own)]);
    let before = world.objects();
    world.subscribe("widget", spec);
    world.await_installed("widget", "1.0.0");
    world.apply(&Widget::resource("mine", "{size: 3}"));
    (world, before)
}

#[test]
#[ignore = "needs a cluster"]
fn by_default_it_waits_while_in_use_and_keeps_the_operator_running() {
    let (world, before) = in_use("");
    let mark = world.mark();
    world.kubectl("delete opsub widget --wait=false");
    world.await_refusal(
        "widget",
        "InUse",
        &["Widget default/mine", "oplift uninstall widget --policy DeleteAll"],
    );
    world.assert_no_writes_since(mark);
    world.kubectl(&format!("delete {DEPLOYMENT}"));
    world.await_object(DEPLOYMENT, Value::is_object);

    world.kubectl("delete widget mine");
    world.await_only(&before);
}

#[test]
#[ignore = "needs a cluster"]
fn a_foreground_delete_keeps_the_order_and_needs_no_registry() {
    let (mut world, before) = in_use("uninstall: {policy: DeleteAll}");
    world.cluster.registry().stop().unwrap();
    world.stop_controller();
    world.start_controller("--cache-dir empty");
    let mark = world.mark();
    world.kubectl("delete opsub widget --cascade=foreground");
    let writes = world.writes_since(mark);
    let order = [
        "widgets",
        "validatingwebhookconfigurations",
        "deployments",
        "customresourcedefinitions",
        "clusterroles",
        "namespaces",
    ];
    assert!(order.map(|resource| position(&writes, "delete", resource)).is_sorted(), "{writes:#?}");
    world.await_only(&before);
}

#[test]
#[ignore = "needs a cluster"]
fn a_stuck_finalizer_is_named_and_never_stripped() {
    let (world, before) = in_use("upgrade: {timeout: 2s}");
    world.patch("widget mine", "metadata: {finalizers: [widget.example/backup]}");
    world.kubectl("delete opsub widget --wait=false");
    world.await_reason("opsub widget", "InUse");
    world.patch("opsub widget", "spec: {uninstall: {policy: DeleteAll}}");
    let message = world.await_condition("opsub widget", "Stalled", "Finalizing");
    assert_mentions(&message, &["Widget default/mine", "widget.example/backup"]);
    for what in [
        DEPLOYMENT,
        "clusterrolebinding widget",
        "validatingwebhookconfiguration widget",
        "widget own -n widget-system",
    ] {
        assert!(world.find(what).is_object(), "{what} is gone");
    }
    world.patch("widget mine", "metadata: {finalizers: null}");
    world.await_only(&before);
}

#[test]
#[ignore = "needs a cluster"]
fn kept_data_is_picked_up_by_a_reinstall() {
    let (world, before) = in_use("uninstall: {policy: KeepData}");
    let resource = world.find("widget mine");
    world.kubectl("delete opsub widget");
    assert!(
        world.find(DEPLOYMENT).is_null()
            && world.find("validatingwebhookconfiguration widget").is_null()
    );
    assert_eq!(world.find("widget mine"), resource);

    world.oplift("install widget --name again").ok();
    assert_eq!(world.find("widget mine"), resource);
    world.oplift("uninstall again --policy DeleteAll --yes").ok();
    world.await_only(&before);
}

#[test]
#[ignore = "needs a cluster"]
fn an_orphan_keeps_running_and_is_taken_up_at_its_version() {
    let (world, before) = in_use("uninstall: {policy: Orphan}");
    let (mark, uid) = (world.mark(), world.find(DEPLOYMENT)["metadata"]["uid"].clone());
    world.kubectl("delete opsub widget");
    world.assert_no_writes_since(mark);

    world.publish(&Widget::new("1.1.0"));
    world.publish(&Widget::new("1.2.0"));
    world
        .oplift("install widget --namespace other")
        .refused(&["Conflict", "running in widget-system"]);
    world.oplift("install widget").ok();
    assert_eq!(world.history("widget"), ["1.1.0 Complete", "1.2.0 Complete"]);
    assert_eq!(world.find(DEPLOYMENT)["metadata"]["uid"], uid);
    world.oplift("uninstall widget --policy DeleteAll --yes").ok();
    world.await_only(&before);
}

#[test]
#[ignore = "needs a cluster"]
fn deleting_oplifts_own_crd_uninstalls_nothing() {
    let (world, _) = in_use("uninstall: {policy: DeleteAll}");
    let mark = world.mark();
    world.kubectl("delete crd catalogs.oplift.dev installplans.oplift.dev subscriptions.oplift.dev --timeout=2m");
    world.assert_no_writes_since(mark);
    assert!(world.find(DEPLOYMENT).is_object() && world.find("widget mine").is_object());
}

#[test]
#[ignore = "needs a cluster"]
fn what_is_not_the_operators_stays_and_is_named() {
    let (world, _) = in_use("");
    world.kubectl("create secret generic precious -n widget-system");
    let mut made_at_run_time = Widget::new("1.0.0").crd;
    made_at_run_time["metadata"]["name"] = "gadgets.widget.example".into();
    made_at_run_time["spec"]["names"] = serde_json::json!({"kind": "Gadget", "plural": "gadgets"});
    world.apply(&made_at_run_time.to_string());
    let mut webhook = Widget::new("1.0.0").others.pop().unwrap();
    webhook["metadata"]["name"] = "made-by-the-operator".into();
    world.apply(&webhook.to_string());
    let uid = world.find("widget mine")["metadata"]["uid"].clone();
    world.apply(&format!(
        "{{apiVersion: v1, kind: PersistentVolumeClaim, spec: {{accessModes: [ReadWriteOnce], resources: {{requests: {{storage: 1Gi}}}}}},
          metadata: {{name: data, namespace: default, ownerReferences: [{{apiVersion: widget.example/v1, kind: Widget, name: mine, uid: {uid}}}]}}}}"
    ));

    world
        .oplift("uninstall widget --policy DeleteAll --dry-run")
        .exits(0, &["PersistentVolumeClaim default/data", "its data"]);
    world
        .oplift("uninstall widget --policy DeleteAll --yes")
        .exits(0, &["gadgets.widget.example", "holds Secret widget-system/precious"]);
    assert!(
        world.find("secret precious -n widget-system").is_object()
            && world.find("crd gadgets.widget.example").is_object()
    );
    assert!(world.find("validatingwebhookconfiguration made-by-the-operator").is_null());
}

#[test]
#[ignore = "needs a cluster"]
fn a_namespace_that_was_there_before_stays() {
    let world = World::offering(&[Widget::new("1.0.0")]);
    world.kubectl("create namespace widget-system");
    world.await_object("configmap kube-root-ca.crt -n widget-system", Value::is_object);
    world.await_object("serviceaccount default -n widget-system", Value::is_object);
    let before = world.objects();
    world.oplift("install widget").ok();
    world.oplift("uninstall widget --yes").ok();
    world.await_only(&before);
}

#[test]
#[ignore = "needs a cluster"]
fn a_crd_that_was_handed_to_another_owner_stays() {
    let world = World::offering(&[Widget::new("1.0.0")]);
    world.oplift("install widget").ok();
    world.apply(&Widget::resource("theirs", "{}"));
    world.patch("opsub widget", "spec: {dependencies: {externalAPIGroups: [widget.example]}}");
    world.oplift("uninstall widget --policy DeleteAll --yes").ok();
    assert!(world.find("widget theirs").is_object() && world.find(DEPLOYMENT).is_null());
}

#[test]
#[ignore = "needs a cluster"]
fn aggregated_roles_do_not_come_back() {
    let kind = "apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole";
    let source = format!(
        "{{{kind}, metadata: {{name: part-0, labels: {{feeds: all}}}}, \
         rules: [{{apiGroups: [''], resources: [configmaps], verbs: [get]}}]}}"
    );
    let widget = (1..=8).fold(Widget::new("1.0.0").with(&source), |widget, number| {
        widget.with(&format!(
            "{{{kind}, metadata: {{name: part-{number}}}, \
             aggregationRule: {{clusterRoleSelectors: [{{matchLabels: {{feeds: all}}}}]}}}}"
        ))
    });
    let world = World::offering(&[widget]);
    let before = world.objects();
    world.subscribe("widget", "");
    world.await_installed("widget", "1.0.0");
    world.await_object("clusterrole part-8", |role| role["rules"].is_array());
    world.kubectl("delete opsub widget");
    world.await_only(&before);
}
