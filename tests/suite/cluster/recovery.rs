//! Coming back from a loss of state, and what it costs to wait.

use std::{fs, thread::sleep, time::Duration};

use serde_json::{Value, json};
use testbed::AuditEntry;

use super::faults::BROKEN_API;
use crate::support::{Place, Widget, World, assert_mentions, children, items, wait};

const DEPLOYMENT: &str = "deployment widget -n widget-system";

/// A repair needs the bundle, so it shows that the cache has recovered.
fn assert_repairs_and_nothing_else(world: &World, mark: usize) {
    world.oplift("upgrade widget").ok();
    world.kubectl("delete clusterrole widget");
    world.await_object("clusterrole widget", Value::is_object);
    let writes = world.writes_since(mark);
    assert!(writes.iter().all(|write| write.resource == "clusterroles"), "{writes:#?}");
}

/// With field report R26.
#[test]
#[ignore = "needs a cluster"]
fn a_restore_and_a_lost_cache_reinstall_nothing_and_a_dying_crd_is_waited_for() {
    let mut world = World::offering(&[Widget::new("1.0.0")]);
    world.oplift("install widget").ok();
    let status = |world: &World| {
        let status = &world.await_installed("widget", "1.0.0")["status"];
        json!([status["installed"], status["inventory"]])
    };
    let (before, mark) = (status(&world), world.mark());

    // A backup tool makes objects anew, with their finalizers but with another uid and no status.
    world.stop_controller();
    let mut backup = world.find("opsub/widget opcat/main");
    for object in backup["items"].as_array_mut().unwrap() {
        object["metadata"] = json!({"name": object["metadata"]["name"], "finalizers": object["metadata"]["finalizers"]});
        object["status"].take();
    }
    world.patch("opsub widget", "metadata: {finalizers: null}");
    world.kubectl("delete opsub/widget opcat/main lease/oplift-claim-widget -n oplift-system");
    for object in items(&backup["items"]) {
        world.apply(&format!("# restored\n{object}"));
    }
    world.start_controller("--cache-dir cache");
    assert_eq!(status(&world), before);
    assert_repairs_and_nothing_else(&world, mark);

    let cache = world.dir().join("cache");
    world.stop_controller();
    let entries: Vec<_> = children(&cache).iter().flat_map(|folder| children(folder)).collect();
    assert!(entries.len() >= 4, "{entries:?}");
    for entry in entries {
        fs::write(entry, "damaged").unwrap();
    }
    world.start_controller("--cache-dir cache");
    assert_repairs_and_nothing_else(&world, mark);

    world.stop_controller();
    fs::remove_dir_all(&cache).unwrap();
    world.start_controller("--cache-dir cache");
    assert_repairs_and_nothing_else(&world, mark);

    // A broken API may hold anything, so the namespace stays, but the uninstall ends.
    world.apply(&Widget::resource("held", "{}"));
    world.patch("widget held", "metadata: {finalizers: [widget.example/backup]}");
    world.apply(BROKEN_API);
    world.oplift("uninstall widget --policy KeepData --yes").ok();
    assert!(world.find(DEPLOYMENT).is_null());
    assert_mentions(&world.controller_log(), &["broken.example/v1, which does not answer"]);
    world.kubectl("delete apiservice v1.broken.example");

    world.kubectl("delete crd widgets.widget.example --wait=false");
    let mark = world.mark();
    world.subscribe("widget", "");
    world.await_refusal("widget", "Terminating", &["widgets.widget.example"]);
    world.assert_no_writes_since(mark);
    world.patch("widget held", "metadata: {finalizers: null}");
    world.await_installed("widget", "1.0.0");
    assert!(world.find("crd widgets.widget.example")["metadata"]["deletionTimestamp"].is_null());
}

/// With field report R31.
#[test]
#[ignore = "needs a cluster"]
fn stalled_and_resting_operators_are_quiet_until_something_changes() {
    let world = World::offering(&[
        Widget::new("1.0.0"),
        Widget::new("1.1.0").fields("{size: {type: integer}}"),
        Widget::of("used", "1.0.0"),
        Widget::of("failed", "1.0.0").never_ready(),
        Widget::of("resting", "1.0.0"),
    ]);
    // Polls are counted in `catalogs`.
    world.patch("opcat main", "spec: {pollInterval: 1h}");
    world.subscribe("failed", "upgrade: {timeout: 1s}");
    for name in ["widget", "used", "resting"] {
        world.subscribe(name, "version: 1.0.0");
    }
    for name in ["widget", "used", "resting"] {
        world.await_installed(name, "1.0.0");
    }
    let red = Widget::resource("red", "{colour: red}");
    world.apply(&format!("{red}\n---\n{}", red.replace("widget.example", "used.example")));
    world.kubectl("delete opsub used --wait=false");
    world.patch("opsub widget", "spec: {version: 1.1.0}");
    for (name, reason) in [("used", "InUse"), ("widget", "Blocked"), ("failed", "TimedOut")] {
        world.await_condition(&format!("opsub {name}"), "Stalled", reason);
    }

    let namespace =
        |n| format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: team-{n}}}}}");
    world.apply(&(0..400).map(namespace).collect::<Vec<_>>().join("\n---\n"));

    // After the early look at each stall comes a silence, which new namespaces do not break.
    let mut namespaces = 0..;
    wait("twenty seconds without a request", || {
        let mark = world.mark();
        world.kubectl(&format!("create namespace bystander-{}", namespaces.next().unwrap()));
        (0..10).all(|_| {
            sleep(Duration::from_secs(2));
            !world.requests_since(mark).iter().any(AuditEntry::is_oplifts_work)
        })
    });

    // No timer is due for minutes, so only a watch can tell of these.
    world.patch("widgets.widget.example red", "spec: {colour: null}");
    world.kubectl("delete widgets.used.example red");
    world.kubectl("wait opsub/widget --for=condition=Ready --timeout=1m");
    world.kubectl("wait deployment/used -n used-system --for=delete --timeout=1m");
}
