//! Deleting a Subscription, under each policy and with things going wrong.

use insta::assert_snapshot;
use serde_json::Value;

use crate::support::{ClusterEnv, TestEnv, Widget, assert_mentions, position};

const DEPLOYMENT: &str = "deployment widget -n widget-system";

/// An installed widget operator with one resource of a user's, and what the cluster held before.
fn in_use(spec: &str) -> (ClusterEnv, std::collections::BTreeSet<String>) {
    let own = "{apiVersion: widget.example/v1, kind: Widget, metadata: {name: own}}";
    let env = ClusterEnv::with_catalog(&[Widget::new("1.0.0").with(own)]);
    let before = env.objects();
    env.subscribe("widget", spec);
    env.await_installed("widget", "1.0.0");
    env.apply(&Widget::resource("mine", "{size: 3}"));
    (env, before)
}

#[test]
#[ignore = "needs a cluster"]
fn by_default_it_waits_while_in_use_and_keeps_the_operator_running() {
    let (env, before) = in_use("");
    let offset = env.audit_offset();
    env.kubectl("delete opsub widget --wait=false");
    env.await_not_ready(
        "widget",
        "InUse",
        &["Widget default/mine", "oplift uninstall widget --policy DeleteAll"],
    );
    env.assert_no_writes_since(offset);
    env.delete(DEPLOYMENT);
    env.await_object(DEPLOYMENT, Value::is_object);

    env.kubectl("delete widget mine");
    env.await_only(&before);
}

#[test]
#[ignore = "needs a cluster"]
fn a_foreground_delete_keeps_the_order_and_needs_no_registry() {
    let (mut env, before) = in_use("uninstall: {policy: DeleteAll}");
    env.cluster.registry().stop().unwrap();
    env.stop_controller();
    env.start_controller("--cache-dir empty");
    let offset = env.audit_offset();
    env.kubectl("delete opsub widget --cascade=foreground");
    let writes = env.writes_since(offset);
    let order = [
        "widgets",
        "validatingwebhookconfigurations",
        "deployments",
        "customresourcedefinitions",
        "clusterroles",
        "namespaces",
    ];
    assert!(order.map(|resource| position(&writes, "delete", resource)).is_sorted(), "{writes:#?}");
    env.await_only(&before);
}

#[test]
#[ignore = "needs a cluster"]
fn a_stuck_finalizer_is_named_and_never_stripped() {
    let (env, before) = in_use("upgrade: {timeout: 2s}");
    env.patch("widget mine", "metadata: {finalizers: [widget.example/backup]}");
    env.kubectl("delete opsub widget --wait=false");
    env.await_reason("opsub widget", "InUse");
    env.patch("opsub widget", "spec: {uninstall: {policy: DeleteAll}}");
    let message = env.await_condition("opsub widget", "Stalled", "Finalizing");
    assert_mentions(&message, &["Widget default/mine", "widget.example/backup"]);
    for what in [
        DEPLOYMENT,
        "clusterrolebinding widget",
        "validatingwebhookconfiguration widget",
        "widget own -n widget-system",
    ] {
        assert!(env.find(what).is_object(), "{what} is gone");
    }
    env.patch("widget mine", "metadata: {finalizers: null}");
    env.await_only(&before);
}

#[test]
#[ignore = "needs a cluster"]
fn kept_data_is_picked_up_by_a_reinstall() {
    let (env, before) = in_use("uninstall: {policy: KeepData}");
    let resource = env.find("widget mine");
    env.delete("opsub widget");
    assert!(
        env.find(DEPLOYMENT).is_null()
            && env.find("validatingwebhookconfiguration widget").is_null()
    );
    assert_eq!(env.find("widget mine"), resource);

    env.oplift("install widget --name again").ok();
    assert_eq!(env.find("widget mine"), resource);
    env.oplift("uninstall again --policy DeleteAll --yes").ok();
    env.await_only(&before);
}

#[test]
#[ignore = "needs a cluster"]
fn an_orphaned_operator_keeps_running_and_is_adopted_at_its_version() {
    let (env, before) = in_use("uninstall: {policy: Orphan}");
    let offset = env.audit_offset();
    let uid = env.find(DEPLOYMENT)["metadata"]["uid"].clone();
    env.delete("opsub widget");
    env.assert_no_writes_since(offset);

    env.publish(&Widget::new("1.1.0"));
    env.publish(&Widget::new("1.2.0"));
    env.oplift("install widget --namespace other")
        .refused(&["Conflict", "running in widget-system"]);
    env.oplift("install widget").ok();
    assert_eq!(env.history("widget"), ["1.1.0 Complete", "1.2.0 Complete"]);
    assert_eq!(env.find(DEPLOYMENT)["metadata"]["uid"], uid);
    env.oplift("uninstall widget --policy DeleteAll --yes").ok();
    env.await_only(&before);
}

#[test]
#[ignore = "needs a cluster"]
fn deleting_oplifts_own_crd_uninstalls_nothing() {
    let (env, _) = in_use("uninstall: {policy: DeleteAll}");
    let offset = env.audit_offset();
    env.kubectl("delete crd catalogs.oplift.dev installplans.oplift.dev subscriptions.oplift.dev");
    env.assert_no_writes_since(offset);
    assert!(env.find(DEPLOYMENT).is_object() && env.find("widget mine").is_object());
}

#[test]
#[ignore = "needs a cluster"]
fn foreign_objects_are_kept_and_reported() {
    let (env, _) = in_use("");
    env.kubectl("create secret generic precious -n widget-system");
    let mut made_at_run_time = Widget::new("1.0.0").crd;
    made_at_run_time["metadata"]["name"] = "gadgets.widget.example".into();
    made_at_run_time["spec"]["names"] = serde_json::json!({"kind": "Gadget", "plural": "gadgets"});
    env.apply(&made_at_run_time.to_string());
    let mut webhook = Widget::new("1.0.0").others.pop().unwrap();
    webhook["metadata"]["name"] = "made-by-the-operator".into();
    env.apply(&webhook.to_string());
    let uid = env.find("widget mine")["metadata"]["uid"].clone();
    env.apply(&format!(
        "{{apiVersion: v1, kind: PersistentVolumeClaim, spec: {{accessModes: [ReadWriteOnce], resources: {{requests: {{storage: 1Gi}}}}}},
          metadata: {{name: data, namespace: default, ownerReferences: [{{apiVersion: widget.example/v1, kind: Widget, name: mine, uid: {uid}}}]}}}}"
    ));

    assert_snapshot!(
        "foreign_objects",
        env.oplift("uninstall widget --policy DeleteAll --dry-run").ok()
    );
    env.oplift("uninstall widget --policy DeleteAll --yes")
        .exits(0, &["gadgets.widget.example", "holds Secret widget-system/precious"]);
    assert!(
        env.find("secret precious -n widget-system").is_object()
            && env.find("crd gadgets.widget.example").is_object()
    );
    assert!(env.find("validatingwebhookconfiguration made-by-the-operator").is_null());
}

#[test]
#[ignore = "needs a cluster"]
fn a_namespace_that_was_there_before_stays() {
    let env = ClusterEnv::with_catalog(&[Widget::new("1.0.0")]);
    env.kubectl("create namespace widget-system");
    env.await_object("configmap kube-root-ca.crt -n widget-system", Value::is_object);
    env.await_object("serviceaccount default -n widget-system", Value::is_object);
    let before = env.objects();
    env.oplift("install widget").ok();
    env.oplift("uninstall widget --yes").ok();
    env.await_only(&before);
}

#[test]
#[ignore = "needs a cluster"]
fn a_crd_that_was_handed_to_another_owner_stays() {
    let env = ClusterEnv::with_catalog(&[Widget::new("1.0.0")]);
    env.oplift("install widget").ok();
    env.apply(&Widget::resource("theirs", "{}"));
    env.patch("opsub widget", "spec: {dependencies: {externalAPIGroups: [widget.example]}}");
    env.oplift("uninstall widget --policy DeleteAll --yes").ok();
    assert!(env.find("widget theirs").is_object() && env.find(DEPLOYMENT).is_null());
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
    let env = ClusterEnv::with_catalog(&[widget]);
    let before = env.objects();
    env.subscribe("widget", "");
    env.await_installed("widget", "1.0.0");
    env.await_object("clusterrole part-8", |role| role["rules"].is_array());
    env.delete("opsub widget");
    env.await_only(&before);
}
