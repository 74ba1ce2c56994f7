//! Refusals by admission policies, passing server errors, and objects that cannot be decoded.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering},
};

use serde_json::{Value, json};
use testbed::proxy::{Fault, Proxy};

use crate::support::{ClusterEnv, TestEnv, Widget, assert_mentions, condition, wait};

#[test]
#[ignore = "needs a cluster"]
fn a_policys_refusal_is_reported_and_changes_nothing() {
    let env = ClusterEnv::with_catalog(&[Widget::new("1.0.0")]);
    env.oplift("install widget").ok();
    let before = env.find("opsub widget");
    env.forbid("DELETE", "subscriptions", "delete opsub widget");
    env.oplift("uninstall widget --policy DeleteAll --yes").refused(&["company policy"]);
    assert_eq!(env.find("opsub widget"), before);

    // Now the controller may not remove its finalizer.
    env.patch("opsub widget", "spec: {uninstall: {policy: Orphan}}");
    env.forbid("UPDATE", "subscriptions", "annotate opsub widget a=b");
    env.kubectl("delete opsub widget --wait=false");
    env.await_not_ready("widget", "ApiError", &["company policy"]);
    let refusals = || {
        let mut requests = env.requests_since(0);
        requests.retain(|request| request.is_from_controller() && request.code == 422);
        requests.iter().map(|it| it.received_at.parse().unwrap()).collect::<Vec<jiff::Timestamp>>()
    };
    wait("four attempts", || refusals().len() >= 4);
    let times = refusals();
    assert!(times[3].duration_since(times[0]).as_secs() >= 1, "{times:?}");

    env.kubectl("delete validatingadmissionpolicybinding company");
    env.await_object("opsub widget", Value::is_null);
}

#[test]
#[ignore = "needs a cluster"]
fn passing_server_errors_do_not_flip_ready() {
    let env = ClusterEnv::without_controller();
    let (is_failing, failures) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicUsize::new(0)));
    let (switch, counter) = (is_failing.clone(), failures.clone());
    let _proxy = Proxy::for_api_server(&env.cluster, "proxied", move |request| {
        let fails = switch.load(Ordering::SeqCst)
            && !request.is_watch()
            && request.uri.path().contains("/deployments");
        fails.then(|| Fault::Refuse([500, 503][counter.fetch_add(1, Ordering::SeqCst) % 2]))
    });
    let _controller = env.spawn_controller("oplift", "--kubeconfig proxied");
    env.publish(&Widget::new("1.0.0"));
    env.create_catalog(&["widget"]);
    env.oplift("install widget").ok();
    let ready = condition(&env.find("opsub widget"), "Ready").clone();

    let offset = env.audit_offset();
    is_failing.store(true, Ordering::SeqCst);
    env.delete("service widget -n widget-system");
    // Each reconcile sends its read three times.
    wait("four failed reconciles", || failures.load(Ordering::SeqCst) >= 12);
    is_failing.store(false, Ordering::SeqCst);
    env.await_object("service widget -n widget-system", Value::is_object);
    assert_eq!(*condition(&env.find("opsub widget"), "Ready"), ready);
    let requests = env.requests_since(offset);
    let status_writes =
        requests.iter().filter(|it| it.resource == "subscriptions" && it.is_write());
    assert_eq!(status_writes.count(), 0);
}

#[test]
#[ignore = "needs a cluster"]
fn an_object_that_cannot_be_decoded_stops_no_other() {
    let widgets = [Widget::new("1.0.0"), Widget::for_package("odd", "1.0.0")];
    let mut env = ClusterEnv::with_catalog(&widgets);
    env.oplift("install odd").ok();
    env.catalog("huge", "repositories: [$R/widget], priority: 9999999999");
    // As if the CRD were that of a later release, which allows more.
    let replicas = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/config/properties/replicas";
    let patch = json!([{"op": "replace", "path": replicas, "value": {"type": "integer"}}]);
    env.kubectl(&format!("patch crd subscriptions.oplift.dev --type=json --patch={patch}"));
    wait("the new schema", || {
        env.try_patch("opsub odd", "spec: {config: {replicas: 9999999999}}").is_ok()
    });
    let message = env.await_reason("opcat huge", "InvalidSpec");
    assert_mentions(&message, &["spec.priority", "kubectl edit catalogs.oplift.dev huge"]);
    env.await_not_ready("odd", "InvalidSpec", &["spec.config"]);

    // A controller that starts now lists both.
    env.stop_controller();
    env.start_controller("");
    env.patch("opcat main", "spec: {pollInterval: 99999h99999h}");
    env.subscribe("widget", "upgrade: {timeout: 99999h99999h, minInterval: 99999h}");
    env.await_installed("widget", "1.0.0");
    env.oplift("search").exits(0, &["widget", "Catalog huge cannot be read"]);
    env.oplift("status").exits(0, &["InvalidSpec", "Installed"]);
    env.oplift("install odd --name second").refused(&["held by Subscription odd"]);

    env.patch("opsub odd", "spec: {config: {replicas: 2}}");
    env.await_installed("odd", "1.0.0");
    env.patch("opcat huge", "spec: {priority: -1}");
    env.await_reason("opcat huge", "Loaded");
    assert_eq!(env.find("deployment odd -n odd-system")["spec"]["replicas"], json!(2));
}
