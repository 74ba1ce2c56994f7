//! Manual approval, and findings.

use crate::support::{ClusterEnv, TestEnv, Widget, assert_mentions, olm_api::argo_health};

#[test]
#[ignore = "needs a cluster"]
fn an_approval_counts_for_one_version_and_overrides_no_block() {
    if !testbed::run_long_test("approvals through OLM's API") {
        return;
    }
    let env = ClusterEnv::with_olm_api();
    let (sub, state) = ("sub widget -n operators", |state, csv| {
        argo_health(&env.await_state("operators", "widget", state, csv))
    });
    env.catalog_source("demo", &[env.build(&Widget::new("1.0.0"))]);
    env.olm_subscribe("operators", "widget", "installPlanApproval: Manual");
    assert_eq!(state("UpgradePending", "widget.v1.0.0"), "Progressing");
    assert!(env.find("crd widgets.widget.example").is_null());
    env.oplift("approve widget").refused(&["InstallPlan"]);
    env.approve("operators", "widget", "widget.v1.0.0");
    assert_eq!(state("AtLatestKnown", "widget.v1.0.0"), "Healthy");

    env.apply(&Widget::resource("w", "{size: 1, colour: red}"));
    let without_colour =
        |version| env.build(&Widget::new(version).fields("{size: {type: integer}}"));
    env.catalog_source("demo", &[without_colour("1.1.0"), without_colour("1.2.0")]);
    assert_eq!(state("UpgradePending", "widget.v1.1.0"), "Healthy");
    let findings = env.await_message(sub, "Findings", "colour");
    env.approve("operators", "widget", "widget.v1.1.0");
    let blocked = env.await_state("operators", "widget", "UpgradeFailed", "widget.v1.1.0");
    assert_eq!(
        (argo_health(&blocked), &blocked["status"]["installedCSV"]),
        ("Degraded", &"widget.v1.0.0".into())
    );
    let plan = format!(
        "installplans.operators.coreos.com {} -n operators",
        blocked["status"]["installPlanRef"]["name"].as_str().unwrap()
    );
    assert_mentions(&env.await_message(&plan, "Findings", "erased-field"), &["default/w"]);
    assert_eq!(env.find("csv widget.v1.0.0 -n operators")["status"]["phase"], "Succeeded");
    assert_eq!(env.find("widget w")["spec"]["colour"], "red");

    env.run_advice(&findings);
    assert_eq!(state("UpgradePending", "widget.v1.2.0"), "Healthy");
    assert_eq!(env.history("widget").last().unwrap(), "1.2.0 Pending");
    assert_mentions(&env.backups("widget"), &["colour: red"]);

    env.catalog_source("demo", &[env.build(&Widget::new("1.3.0").never_ready())]);
    env.patch(sub, "spec: {installPlanApproval: Automatic}");
    env.await_message(sub, "InstallPlanPending", "ImagePullBackOff");
    env.patch("opsub widget", "spec: {upgrade: {timeout: 1s}}");
    assert_eq!(state("UpgradeFailed", "widget.v1.3.0"), "Degraded");
    env.await_object("csv widget.v1.3.0 -n operators", |it| it["status"]["phase"] == "Failed");
    env.catalog_source("demo", &[env.build(&Widget::new("1.3.1"))]);
    assert_eq!(state("AtLatestKnown", "widget.v1.3.1"), "Healthy");
    env.await_object("csv -n operators", |it| it["items"].as_array().unwrap().len() == 1);
}
