//! Moving between versions: channels, ranges, edges, and moves that fail.

use crate::support::{Place, Widget, World, assert_mentions, condition, position, wait};

fn widgets(versions: &[&str]) -> Vec<Widget> {
    versions.iter().map(|version| Widget::new(version)).collect()
}

#[test]
#[ignore = "needs a cluster"]
fn a_pin_stays_a_range_floats_and_hops_go_through_each_minor() {
    let world = World::offering(&widgets(&["1.0.0", "1.0.1", "1.1.0", "1.1.1", "1.2.0", "2.0.0"]));
    world.subscribe("widget", "version: 1.0.0");
    let pinned = world.await_installed("widget", "1.0.0");
    assert_eq!(pinned["status"]["available"], "2.0.0");
    assert_eq!(condition(&pinned, "UpgradeAvailable")["reason"], "OutOfRange");

    world.subscribe("widget", "version: '~1.0'");
    world.await_installed("widget", "1.0.1");
    world.subscribe("widget", "");
    let floating = world.await_installed("widget", "1.2.0");
    assert_mentions(
        &condition(&floating, "UpgradeAvailable").to_string(),
        &["new major version", "^2"],
    );
    world.subscribe("widget", "version: '^2'");
    world.await_installed("widget", "2.0.0");
    assert_eq!(
        world.history("widget"),
        ["1.0.0", "1.0.1", "1.1.1", "1.2.0", "2.0.0"].map(|to| format!("{to} Complete"))
    );
}

#[test]
#[ignore = "needs a cluster"]
fn stated_edges_are_followed_and_a_missing_path_is_explained() {
    let world = World::offering(&[
        Widget::new("1.0.0"),
        Widget::new("1.1.0").options("--replaces 1.0.0"),
        Widget::new("1.2.0").options("--replaces 1.1.0 --skips 1.0.0"),
        Widget::new("1.3.0").options("--replaces 1.2.0"),
        Widget::new("1.4.0").options("--replaces 1.3.0 --skip-range '>=1.2.0 <1.4.0'"),
        Widget::new("1.9.0").options("--replaces 1.8.0 --channel edge --default-channel stable"),
    ]);
    world.oplift("install widget --version 1.0.0").ok();
    world.subscribe("widget", "");
    world.patch("opsub widget", "spec: {version: null}");
    world.await_installed("widget", "1.4.0");
    assert_eq!(world.history("widget"), ["1.0.0 Complete", "1.2.0 Complete", "1.4.0 Complete"]);

    world.patch("opsub widget", "spec: {channel: edge}");
    let message = world.await_condition("opsub widget", "UpgradeAvailable", "NoUpgradePath");
    assert_mentions(&message, &["from 1.4.0 to 1.9.0", "ignoreGraphTo"]);
    world.await_installed("widget", "1.4.0");
    world.patch("opsub widget", "spec: {version: 1.9.0}");
    world.await_refusal("widget", "NoUpgradePath", &["ignoreGraphTo to 1.9.0"]);
    world.patch("opsub widget", "spec: {upgrade: {ignoreGraphTo: 1.9.0}}");
    world.await_installed("widget", "1.9.0");
}

#[test]
#[ignore = "needs a cluster"]
fn crds_go_first_and_pruning_spares_what_may_hold_data() {
    let old = Widget::new("1.0.0")
        .with("{apiVersion: v1, kind: ConfigMap, metadata: {name: old}}")
        .with("{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}")
        .with("{apiVersion: widget.example/v1, kind: Widget, metadata: {name: own}}")
        .with(&Widget::of("retired", "1.0.0").crd.to_string());
    let new = Widget::new("1.1.0")
        .fields("{size: {type: integer}, colour: {type: string}, shape: {type: string}}");
    let world = World::offering(&[old, new]);
    world.oplift("install widget --version 1.0.0").ok();
    assert!(world.try_apply(&Widget::resource("a", "{shape: round}")).is_err());

    let mark = world.mark();
    world.oplift("upgrade widget").ok();
    let writes = world.writes_since(mark);
    assert!(
        position(&writes, "patch", "customresourcedefinitions")
            < position(&writes, "patch", "deployments")
    );
    let deleted: Vec<&str> = writes
        .iter()
        .filter(|write| write.verb == "delete")
        .map(|write| write.name.as_str())
        .collect();
    assert_eq!(deleted, ["old"]);
    world.apply(&Widget::resource("a", "{shape: round}"));
}

#[test]
#[ignore = "needs a cluster"]
fn a_later_release_supersedes_a_failed_one() {
    let world = World::offering(&[Widget::new("1.0.0")]);
    world.subscribe("widget", "upgrade: {timeout: 3s}");
    world.await_installed("widget", "1.0.0");
    world.publish(&Widget::new("1.1.0").never_ready());
    world.await_object("opsub widget", |subscription| {
        condition(subscription, "Stalled").to_string().contains("ImagePullBackOff")
    });
    assert_eq!(world.find("opsub widget")["status"]["installed"]["version"], "1.0.0");

    world.publish(&Widget::new("1.1.1"));
    world.await_installed("widget", "1.1.1");
    assert_eq!(world.history("widget"), ["1.0.0 Complete", "1.1.0 Superseded", "1.1.1 Complete"]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_failed_upgrade_is_left_by_editing_the_subscription() {
    let broken = Widget::new("1.1.0")
        .never_ready()
        .with("{apiVersion: v1, kind: ConfigMap, metadata: {name: new}}");
    let world = World::offering(&[Widget::new("1.0.0"), broken]);
    world.oplift("install widget --version 1.0.0").ok();
    world.patch("opsub widget", "spec: {version: 1.1.0}");
    world.await_object("configmap new -n widget-system", serde_json::Value::is_object);
    world.patch("opsub widget", "spec: {version: 1.0.0}");
    world.await_installed("widget", "1.0.0");
    let deployment = world.find("deployment widget -n widget-system");
    assert_eq!(
        deployment["spec"]["template"]["spec"]["containers"][0]["image"],
        "registry.example/widget:1.0.0"
    );
    assert!(world.find("configmap new -n widget-system").is_null());
}

#[test]
#[ignore = "needs a cluster"]
fn an_upgrade_resumes_after_the_controller_is_killed() {
    let mut world = World::offering(&widgets(&["1.0.0", "1.1.0", "1.2.0", "1.3.0"]));
    world.oplift("install widget --version 1.0.0").ok();
    world.patch("opsub widget", "spec: {version: 1.3.0}");
    for _ in 0..3 {
        let mark = world.mark();
        let is_done =
            |world: &World| world.find("opsub widget")["status"]["installed"]["version"] == "1.3.0";
        wait("a write", || !world.writes_since(mark).is_empty() || is_done(&world));
        world.kill_controller();
        world.start_controller("");
    }
    world.await_installed("widget", "1.3.0");
    assert_eq!(
        world.history("widget"),
        ["1.0.0", "1.1.0", "1.2.0", "1.3.0"].map(|to| format!("{to} Complete"))
    );
}

#[test]
#[ignore = "needs a cluster"]
fn suspending_stops_upgrades_and_says_what_waits() {
    let world = World::offering(&[Widget::new("1.0.0")]);
    world.oplift("install widget").ok();
    world.patch("opsub widget", "spec: {suspend: true}");
    world.await_reason("opsub widget", "Suspended");
    let mark = world.mark();
    world.publish(&Widget::new("1.1.0"));
    world.await_condition("opsub widget", "UpgradeAvailable", "Suspended");
    world.patch("opsub widget", "spec: {version: 1.1.0}");
    world.await_refusal("widget", "Suspended", &["1.0.0 is not what the spec asks for"]);
    world.assert_no_writes_since(mark);
    world.patch("opsub widget", "spec: {suspend: false}");
    world.await_installed("widget", "1.1.0");
}
