//! Upgrade policy: approval, maintenance windows, the minimum interval, and rollback.

use insta::assert_snapshot;
use jiff::{SignedDuration, Timestamp};

use crate::support::{ClusterEnv, TestEnv, Widget, assert_mentions, findings};

fn installed(versions: &[&str]) -> ClusterEnv {
    let env = ClusterEnv::with_catalog(
        &versions.iter().map(|version| Widget::new(version)).collect::<Vec<_>>(),
    );
    env.oplift("install widget --version 1.0.0").ok();
    env
}

#[test]
#[ignore = "needs a cluster"]
fn a_manual_upgrade_is_checked_ahead_and_goes_as_far_as_approved() {
    let slimmer = |version| Widget::new(version).fields("{size: {type: integer}}");
    let env = ClusterEnv::with_catalog(&[
        Widget::new("1.0.0"),
        slimmer("1.1.0"),
        slimmer("1.2.0"),
        slimmer("1.3.0"),
    ]);
    env.subscribe("widget", "upgrade: {approval: Manual, approvedVersion: 1.0.0}");
    assert_eq!(env.await_installed("widget", "1.0.0")["status"]["available"], "1.3.0");
    assert_mentions(
        &env.await_condition("opsub widget", "UpgradeAvailable", "AwaitingApproval"),
        &["approvedVersion", "oplift approve widget"],
    );
    assert_eq!(env.history("widget"), ["1.0.0 Complete", "1.1.0 Pending"]);
    assert_eq!(
        findings(&env.find("opplan widget-2")["status"]),
        ["warn removed-field CustomResourceDefinition widgets.widget.example"]
    );

    env.subscribe("widget", "upgrade: {approval: Manual, approvedVersion: 1.2.0}");
    env.await_installed("widget", "1.2.0");
    env.await_condition("opsub widget", "UpgradeAvailable", "AwaitingApproval");
    assert_snapshot!("approve", env.oplift("approve widget --dry-run").ok());
    assert_eq!(
        env.oplift("approve widget -o json").json()["spec"]["upgrade"]["approvedVersion"],
        "1.3.0"
    );
    assert_eq!(
        env.history("widget"),
        ["1.0.0", "1.1.0", "1.2.0", "1.3.0"].map(|to| format!("{to} Complete"))
    );
    env.oplift("approve widget").refused(&["no upgrade of widget is waiting"]);
}

#[test]
#[ignore = "needs a cluster"]
fn subscriptions_in_one_namespace_each_follow_their_own_current_spec() {
    let env = ClusterEnv::with_catalog(&[
        Widget::for_package("manual", "1.0.0"),
        Widget::for_package("automatic", "1.0.0"),
    ]);
    env.oplift("install manual --namespace shared --approval Manual").ok();
    env.oplift("install automatic --namespace shared").ok();
    env.publish(&Widget::for_package("manual", "1.1.0"));
    env.publish(&Widget::for_package("automatic", "1.1.0"));
    env.await_installed("automatic", "1.1.0");
    env.await_condition("opsub manual", "UpgradeAvailable", "AwaitingApproval");
    env.await_installed("manual", "1.0.0");
    env.patch("opsub manual", "spec: {upgrade: {approval: Automatic}}");
    env.await_installed("manual", "1.1.0");

    env.oplift("uninstall manual --yes").exits(0, &["is used by Subscription automatic"]);
    env.oplift("uninstall automatic --yes").ok();
    assert!(env.find("namespace shared").is_null());
}

#[test]
#[ignore = "needs a cluster"]
fn a_hop_begins_only_in_its_window() {
    let env = installed(&["1.0.0", "1.1.0"]);
    let window = |hours_ahead: i64, zone: &str| {
        let opening = (Timestamp::now() + SignedDuration::from_hours(hours_ahead))
            .in_tz("Asia/Seoul")
            .unwrap();
        format!(
            "spec: {{version: null, upgrade: {{window: {{days: [{}], start: '{}', duration: 2h, timeZone: {zone}}}}}}}",
            opening.strftime("%a"),
            opening.strftime("%H:%M")
        )
    };
    env.patch("opsub widget", &window(-1, "Asia/Soul"));
    env.await_not_ready("widget", "InvalidSpec", &["Asia/Soul", "IANA"]);
    env.patch("opsub widget", &window(3, "Asia/Seoul"));
    assert_mentions(
        &env.await_condition("opsub widget", "UpgradeAvailable", "OutsideWindow"),
        &["1.1.0 waits", "Asia/Seoul"],
    );
    env.oplift("upgrade widget").exits(0, &["waits for spec.upgrade.window"]);
    env.await_installed("widget", "1.0.0");
    env.patch("opsub widget", &window(-1, "Asia/Seoul"));
    env.await_installed("widget", "1.1.0");
}

#[test]
#[ignore = "needs a cluster"]
fn hops_wait_for_the_minimum_interval_and_then_continue() {
    let env = installed(&["1.0.0", "1.1.0", "1.2.0"]);
    env.patch("opsub widget", "spec: {version: null, upgrade: {minInterval: 1h}}");
    env.await_condition("opsub widget", "UpgradeAvailable", "Resting");
    env.await_installed("widget", "1.1.0");
    env.patch("opsub widget", "spec: {upgrade: {minInterval: 8s}}");
    env.await_installed("widget", "1.2.0");
}

#[test]
#[ignore = "needs a cluster"]
fn a_rollback_keeps_a_crd_whose_new_field_is_in_use() {
    let wider = Widget::new("1.1.0")
        .fields("{size: {type: integer}, colour: {type: string}, shape: {type: string}}");
    let env = ClusterEnv::with_catalog(&[
        Widget::new("1.0.0"),
        wider.with("{apiVersion: v1, kind: ConfigMap, metadata: {name: new}}"),
    ]);
    env.oplift("install widget --version 1.0.0").ok();
    env.oplift("rollback widget").refused(&["no version before 1.0.0"]);
    env.oplift("upgrade widget --to '*'").ok();
    env.apply(&Widget::resource("a", "{shape: round}"));
    assert_snapshot!("rollback", env.oplift("rollback widget --dry-run").ok());
    env.oplift("rollback widget").exits(0, &["1.0.0 is installed"]);
    assert!(env.find("configmap new -n widget-system").is_null());
    assert_eq!(env.find("widget a")["spec"]["shape"], "round");
    let history = env.oplift("history widget").ok();
    let last: Vec<&str> = history.lines().last().unwrap().split_whitespace().collect();
    assert_eq!([last[0], last[2], last[3], last[4]], ["widget-3", "1.1.0", "1.0.0", "Complete"]);
    env.oplift("upgrade widget").exits(0, &["1.1.0 is installed"]);
}
