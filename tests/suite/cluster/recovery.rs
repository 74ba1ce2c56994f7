//! Recovery from lost state, and the request rate of idle and stalled Subscriptions.

use std::{fs, thread::sleep, time::Duration};

use serde_json::{Value, json};
use testbed::AuditEntry;

use super::faults::BROKEN_API;
use crate::support::{ClusterEnv, TestEnv, Widget, assert_mentions, children, items, wait};

const DEPLOYMENT: &str = "deployment widget -n widget-system";

/// A repair needs the bundle, so it shows that the cache has recovered.
fn assert_repairs_and_nothing_else(env: &ClusterEnv, offset: usize) {
    env.oplift("upgrade widget").ok();
    env.delete("clusterrole widget");
    env.await_object("clusterrole widget", Value::is_object);
    let writes = env.writes_since(offset);
    assert!(!writes.is_empty());
    assert!(writes.iter().all(|write| write.resource == "clusterroles"), "{writes:#?}");
}

#[test]
#[ignore = "needs a cluster"]
fn a_restore_and_a_lost_cache_reinstall_nothing_and_a_dying_crd_is_waited_for() {
    let mut env = ClusterEnv::with_catalog(&[Widget::new("1.0.0")]);
    env.oplift("install widget").ok();
    let status = |env: &ClusterEnv| {
        let status = &env.await_installed("widget", "1.0.0")["status"];
        json!([status["installed"], status["inventory"]])
    };
    let before = status(&env);
    let offset = env.audit_offset();

    // A backup tool makes objects anew, with their finalizers but with another uid and no status.
    env.stop_controller();
    let mut backup = env.find("opsub/widget opcat/main");
    for object in backup["items"].as_array_mut().unwrap() {
        object["metadata"] = json!({"name": object["metadata"]["name"], "finalizers": object["metadata"]["finalizers"]});
        object["status"].take();
    }
    env.patch("opsub widget", "metadata: {finalizers: null}");
    env.kubectl("delete opsub/widget opcat/main lease/oplift-claim-widget -n oplift-system");
    for object in items(&backup["items"]) {
        env.apply(&format!("# restored\n{object}"));
    }
    env.start_controller("--cache-dir cache");
    assert_eq!(status(&env), before);
    assert_repairs_and_nothing_else(&env, offset);

    let cache = env.dir().join("cache");
    env.stop_controller();
    let entries: Vec<_> = children(&cache).iter().flat_map(|folder| children(folder)).collect();
    assert!(entries.len() >= 4, "{entries:?}");
    for entry in entries {
        fs::write(entry, "damaged").unwrap();
    }
    env.start_controller("--cache-dir cache");
    assert_repairs_and_nothing_else(&env, offset);

    env.stop_controller();
    fs::remove_dir_all(&cache).unwrap();
    env.start_controller("--cache-dir cache");
    assert_repairs_and_nothing_else(&env, offset);

    // An APIService that has lost its Service is named, and the uninstall ends.
    env.apply(&Widget::resource("held", "{}"));
    env.patch("widget held", "metadata: {finalizers: [widget.example/backup]}");
    env.apply(BROKEN_API);
    env.oplift("uninstall widget --policy KeepData --yes").ok();
    assert!(env.find(DEPLOYMENT).is_null());
    assert_mentions(&env.controller_log(), &["broken.example/v1: its Service no longer exists"]);
    env.kubectl("delete apiservice v1.broken.example");

    env.kubectl("delete crd widgets.widget.example --wait=false");
    let offset = env.audit_offset();
    env.subscribe("widget", "");
    env.await_not_ready("widget", "Terminating", &["widgets.widget.example"]);
    env.assert_no_writes_since(offset);
    env.patch("widget held", "metadata: {finalizers: null}");
    env.await_installed("widget", "1.0.0");
    assert!(env.find("crd widgets.widget.example")["metadata"]["deletionTimestamp"].is_null());
}

#[test]
#[ignore = "needs a cluster"]
fn stalled_and_idle_subscriptions_make_no_requests_until_something_changes() {
    let env = ClusterEnv::with_catalog(&[
        Widget::new("1.0.0"),
        Widget::new("1.1.0").fields("{size: {type: integer}}"),
        Widget::for_package("used", "1.0.0"),
        Widget::for_package("failed", "1.0.0").never_ready(),
        Widget::for_package("idle", "1.0.0"),
    ]);
    // Polls are counted in `catalogs`.
    env.patch("opcat main", "spec: {pollInterval: 1h}");
    env.subscribe("failed", "upgrade: {timeout: 1s}");
    for name in ["widget", "used", "idle"] {
        env.subscribe(name, "version: 1.0.0");
    }
    for name in ["widget", "used", "idle"] {
        env.await_installed(name, "1.0.0");
    }
    let red = Widget::resource("red", "{colour: red}");
    env.apply(&format!("{red}\n---\n{}", red.replace("widget.example", "used.example")));
    env.kubectl("delete opsub used --wait=false");
    env.patch("opsub widget", "spec: {version: 1.1.0}");
    for (name, reason) in [("used", "InUse"), ("widget", "Blocked"), ("failed", "TimedOut")] {
        env.await_condition(&format!("opsub {name}"), "Stalled", reason);
    }

    let namespace =
        |n| format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: team-{n}}}}}");
    env.apply(&(0..400).map(namespace).collect::<Vec<_>>().join("\n---\n"));

    // After the first retries of each stall there are no requests, even when namespaces are created.
    let mut namespaces = 0..;
    wait("twenty seconds without a request", || {
        let offset = env.audit_offset();
        env.kubectl(&format!("create namespace bystander-{}", namespaces.next().unwrap()));
        (0..10).all(|_| {
            sleep(Duration::from_secs(2));
            !env.requests_since(offset).iter().any(AuditEntry::is_oplift_request)
        })
    });

    // No requeue is due for minutes, so only a watch can notice these changes.
    env.patch("widgets.widget.example red", "spec: {colour: null}");
    env.kubectl("delete widgets.used.example red");
    env.kubectl("wait opsub/widget --for=condition=Ready --timeout=1m");
    env.kubectl("wait deployment/used -n used-system --for=delete --timeout=1m");
}
