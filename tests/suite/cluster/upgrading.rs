//! Upgrades: channels, ranges, edges, and upgrades that fail.

use crate::support::{ClusterEnv, TestEnv, Widget, assert_mentions, condition, position, wait};

fn widgets(versions: &[&str]) -> Vec<Widget> {
    versions.iter().map(|version| Widget::new(version)).collect()
}

#[test]
#[ignore = "needs a cluster"]
fn a_pinned_version_stays_and_a_range_upgrades_through_each_minor() {
    let env =
        ClusterEnv::with_catalog(&widgets(&["1.0.0", "1.0.1", "1.1.0", "1.1.1", "1.2.0", "2.0.0"]));
    env.subscribe("widget", "version: 1.0.0");
    let pinned = env.await_installed("widget", "1.0.0");
    assert_eq!(pinned["status"]["available"], "2.0.0");
    assert_eq!(condition(&pinned, "UpgradeAvailable")["reason"], "OutOfRange");

    env.subscribe("widget", "version: '~1.0'");
    env.await_installed("widget", "1.0.1");
    env.subscribe("widget", "");
    let floating = env.await_installed("widget", "1.2.0");
    assert_mentions(
        &condition(&floating, "UpgradeAvailable").to_string(),
        &["new major version", "^2"],
    );
    env.subscribe("widget", "version: '^2'");
    env.await_installed("widget", "2.0.0");
    assert_eq!(
        env.history("widget"),
        ["1.0.0", "1.0.1", "1.1.1", "1.2.0", "2.0.0"].map(|to| format!("{to} Complete"))
    );
}

#[test]
#[ignore = "needs a cluster"]
fn stated_edges_are_followed_and_a_missing_path_is_explained() {
    let env = ClusterEnv::with_catalog(&[
        Widget::new("1.0.0"),
        Widget::new("1.1.0").options("--replaces 1.0.0"),
        Widget::new("1.2.0").options("--replaces 1.1.0 --skips 1.0.0"),
        Widget::new("1.3.0").options("--replaces 1.2.0"),
        Widget::new("1.4.0").options("--replaces 1.3.0 --skip-range '>=1.2.0 <1.4.0'"),
        Widget::new("1.9.0").options("--replaces 1.8.0 --channel edge --default-channel stable"),
    ]);
    env.oplift("install widget --version 1.0.0").ok();
    env.subscribe("widget", "");
    env.patch("opsub widget", "spec: {version: null}");
    env.await_installed("widget", "1.4.0");
    assert_eq!(env.history("widget"), ["1.0.0 Complete", "1.2.0 Complete", "1.4.0 Complete"]);

    env.patch("opsub widget", "spec: {channel: edge}");
    let message = env.await_condition("opsub widget", "UpgradeAvailable", "NoUpgradePath");
    assert_mentions(&message, &["from 1.4.0 to 1.9.0", "ignoreGraphTo"]);
    env.await_installed("widget", "1.4.0");
    env.patch("opsub widget", "spec: {version: 1.9.0}");
    env.await_not_ready("widget", "NoUpgradePath", &["ignoreGraphTo to 1.9.0"]);
    env.patch("opsub widget", "spec: {upgrade: {ignoreGraphTo: 1.9.0}}");
    env.await_installed("widget", "1.9.0");
}

#[test]
#[ignore = "needs a cluster"]
fn crds_go_first_and_pruning_spares_what_may_hold_data() {
    let old = Widget::new("1.0.0")
        .with("{apiVersion: v1, kind: ConfigMap, metadata: {name: old}}")
        .with("{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}")
        .with("{apiVersion: widget.example/v1, kind: Widget, metadata: {name: own}}")
        .with(&Widget::for_package("retired", "1.0.0").crd.to_string());
    let new = Widget::new("1.1.0")
        .fields("{size: {type: integer}, colour: {type: string}, shape: {type: string}}");
    let env = ClusterEnv::with_catalog(&[old, new]);
    env.oplift("install widget --version 1.0.0").ok();
    assert!(env.try_apply(&Widget::resource("a", "{shape: round}")).is_err());

    let offset = env.audit_offset();
    env.oplift("upgrade widget").ok();
    let writes = env.writes_since(offset);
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
    env.apply(&Widget::resource("a", "{shape: round}"));
}

#[test]
#[ignore = "needs a cluster"]
fn a_later_release_supersedes_a_failed_one() {
    let env = ClusterEnv::with_catalog(&[Widget::new("1.0.0")]);
    env.subscribe("widget", "upgrade: {timeout: 3s}");
    env.await_installed("widget", "1.0.0");
    env.publish(&Widget::new("1.1.0").never_ready());
    env.await_object("opsub widget", |subscription| {
        condition(subscription, "Stalled").to_string().contains("ImagePullBackOff")
    });
    assert_eq!(env.find("opsub widget")["status"]["installed"]["version"], "1.0.0");

    env.publish(&Widget::new("1.1.1"));
    env.await_installed("widget", "1.1.1");
    assert_eq!(env.history("widget"), ["1.0.0 Complete", "1.1.0 Superseded", "1.1.1 Complete"]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_failed_upgrade_is_left_by_editing_the_subscription() {
    let broken = Widget::new("1.1.0")
        .never_ready()
        .with("{apiVersion: v1, kind: ConfigMap, metadata: {name: new}}");
    let env = ClusterEnv::with_catalog(&[Widget::new("1.0.0"), broken]);
    env.oplift("install widget --version 1.0.0").ok();
    env.patch("opsub widget", "spec: {version: 1.1.0}");
    env.await_object("configmap new -n widget-system", serde_json::Value::is_object);
    env.patch("opsub widget", "spec: {version: 1.0.0}");
    env.await_installed("widget", "1.0.0");
    let deployment = env.find("deployment widget -n widget-system");
    assert_eq!(
        deployment["spec"]["template"]["spec"]["containers"][0]["image"],
        "registry.example/widget:1.0.0"
    );
    assert!(env.find("configmap new -n widget-system").is_null());
}

#[test]
#[ignore = "needs a cluster"]
fn an_upgrade_resumes_after_the_controller_is_killed() {
    let mut env = ClusterEnv::with_catalog(&widgets(&["1.0.0", "1.1.0", "1.2.0", "1.3.0"]));
    env.oplift("install widget --version 1.0.0").ok();
    env.patch("opsub widget", "spec: {version: 1.3.0}");
    for _ in 0..3 {
        let offset = env.audit_offset();
        let is_done = |env: &ClusterEnv| {
            env.find("opsub widget")["status"]["installed"]["version"] == "1.3.0"
        };
        wait("a write", || !env.writes_since(offset).is_empty() || is_done(&env));
        env.kill_controller();
        env.start_controller("");
    }
    env.await_installed("widget", "1.3.0");
    assert_eq!(
        env.history("widget"),
        ["1.0.0", "1.1.0", "1.2.0", "1.3.0"].map(|to| format!("{to} Complete"))
    );
}

#[test]
#[ignore = "needs a cluster"]
fn suspending_stops_upgrades_and_reports_the_pending_one() {
    let env = ClusterEnv::with_catalog(&[Widget::new("1.0.0")]);
    env.oplift("install widget").ok();
    env.patch("opsub widget", "spec: {suspend: true}");
    env.await_reason("opsub widget", "Suspended");
    let offset = env.audit_offset();
    env.publish(&Widget::new("1.1.0"));
    env.await_condition("opsub widget", "UpgradeAvailable", "Suspended");
    env.patch("opsub widget", "spec: {version: 1.1.0}");
    env.await_not_ready("widget", "Suspended", &["1.0.0 is not what the spec asks for"]);
    env.assert_no_writes_since(offset);
    env.patch("opsub widget", "spec: {suspend: false}");
    env.await_installed("widget", "1.1.0");
}
