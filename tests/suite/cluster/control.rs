//! Who decides when an upgrade happens: approval, windows, rest, and going back.

use jiff::{SignedDuration, Timestamp};

use crate::support::{Place, Widget, World, assert_mentions, findings};

fn installed(versions: &[&str]) -> World {
    let world =
        World::offering(&versions.iter().map(|version| Widget::new(version)).collect::<Vec<_>>());
    world.oplift("install widget --version 1.0.0").ok();
    world
}

#[test]
#[ignore = "needs a cluster"]
fn a_manual_upgrade_is_checked_ahead_and_goes_as_far_as_approved() {
    let slimmer = |version| Widget::new(version).fields("{size: {type: integer}}");
    let world = World::offering(&[
        Widget::new("1.0.0"),
        slimmer("1.1.0"),
        slimmer("1.2.0"),
        slimmer("1.3.0"),
    ]);
    world.subscribe("widget", "upgrade: {approval: Manual, approvedVersion: 1.0.0}");
    assert_eq!(world.await_installed("widget", "1.0.0")["status"]["available"], "1.3.0");
    assert_mentions(
        &world.await_condition("opsub widget", "UpgradeAvailable", "AwaitingApproval"),
        &["approvedVersion", "oplift approve widget"],
    );
    assert_eq!(world.history("widget"), ["1.0.0 Complete", "1.1.0 Pending"]);
    assert_eq!(
        findings(&world.find("opplan widget-2")["status"]),
        ["warn removed-field CustomResourceDefinition widgets.widget.example"]
    );

    world.subscribe("widget", "upgrade: {approval: Manual, approvedVersion: 1.2.0}");
    world.await_installed("widget", "1.2.0");
    world.await_condition("opsub widget", "UpgradeAvailable", "AwaitingApproval");
    world.oplift("approve widget --dry-run").exits(0, &["1.2.0 → 1.3.0"]);
    assert_eq!(
        world.oplift("approve widget -o json").json()["spec"]["upgrade"]["approvedVersion"],
        "1.3.0"
    );
    assert_eq!(
        world.history("widget"),
        ["1.0.0", "1.1.0", "1.2.0", "1.3.0"].map(|to| format!("{to} Complete"))
    );
    world.oplift("approve widget").refused(&["no upgrade of widget is waiting"]);
}

/// Field report R30.
#[test]
#[ignore = "needs a cluster"]
fn subscriptions_in_one_namespace_each_follow_their_own_current_spec() {
    let world = World::offering(&[Widget::of("manual", "1.0.0"), Widget::of("automatic", "1.0.0")]);
    world.oplift("install manual --namespace shared --approval Manual").ok();
    world.oplift("install automatic --namespace shared").ok();
    world.publish(&Widget::of("manual", "1.1.0"));
    world.publish(&Widget::of("automatic", "1.1.0"));
    world.await_installed("automatic", "1.1.0");
    world.await_condition("opsub manual", "UpgradeAvailable", "AwaitingApproval");
    world.await_installed("manual", "1.0.0");
    world.patch("opsub manual", "spec: {upgrade: {approval: Automatic}}");
    world.await_installed("manual", "1.1.0");

    world.oplift("uninstall manual --yes").exits(0, &["is used by Subscription automatic"]);
    world.oplift("uninstall automatic --yes").ok();
    assert!(world.find("namespace shared").is_null());
}

#[test]
#[ignore = "needs a cluster"]
fn a_hop_begins_only_in_its_window() {
    let world = installed(&["1.0.0", "1.1.0"]);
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
    world.patch("opsub widget", &window(-1, "Asia/Soul"));
    world.await_refusal("widget", "InvalidSpec", &["Asia/Soul", "IANA"]);
    world.patch("opsub widget", &window(3, "Asia/Seoul"));
    assert_mentions(
        &world.await_condition("opsub widget", "UpgradeAvailable", "OutsideWindow"),
        &["1.1.0 waits", "Asia/Seoul"],
    );
    world.oplift("upgrade widget").exits(0, &["waits for spec.upgrade.window"]);
    world.await_installed("widget", "1.0.0");
    world.patch("opsub widget", &window(-1, "Asia/Seoul"));
    world.await_installed("widget", "1.1.0");
}

#[test]
#[ignore = "needs a cluster"]
fn hops_rest_in_between_and_go_on_by_themselves() {
    let world = installed(&["1.0.0", "1.1.0", "1.2.0"]);
    world.patch("opsub widget", "spec: {version: null, upgrade: {minInterval: 1h}}");
    world.await_condition("opsub widget", "UpgradeAvailable", "Resting");
    world.await_installed("widget", "1.1.0");
    world.patch("opsub widget", "spec: {upgrade: {minInterval: 8s}}");
    world.await_installed("widget", "1.2.0");
}

#[test]
#[ignore = "needs a cluster"]
fn a_rollback_restores_all_but_the_crds() {
    let wider = Widget::new("1.1.0")
        .fields("{size: {type: integer}, colour: {type: string}, shape: {type: string}}");
    let world = World::offering(&[
        Widget::new("1.0.0"),
        wider.with("{apiVersion: v1, kind: ConfigMap, metadata: {name: new}}"),
    ]);
    world.oplift("install widget --version 1.0.0").ok();
    world.oplift("rollback widget").refused(&["no version before 1.0.0"]);
    world.oplift("upgrade widget --to '*'").ok();
    world.apply(&Widget::resource("a", "{shape: round}"));
    world
        .oplift("rollback widget --dry-run")
        .exits(0, &["1.1.0 → 1.0.0", "it stays as 1.1.0 left it"]);
    world.oplift("rollback widget").exits(0, &["1.0.0 is installed"]);
    assert!(world.find("configmap new -n widget-system").is_null());
    assert_eq!(world.find("widget a")["spec"]["shape"], "round");
    let history = world.oplift("history widget").ok();
    let last: Vec<&str> = history.lines().last().unwrap().split_whitespace().collect();
    assert_eq!([last[0], last[2], last[3], last[4]], ["widget-3", "1.1.0", "1.0.0", "Complete"]);
    world.oplift("upgrade widget").exits(0, &["1.1.0 is installed"]);
}
