//! What runs stays as it is when a version is built or pushed again.

use serde_json::Value;

use crate::support::{ClusterEnv, TestEnv, Widget, assert_mentions, condition, findings, wait};

fn widget(version: &str, bucket: &str) -> Widget {
    Widget::new(version).with(&format!(
        "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: settings}}, data: {{bucket: {bucket}}}}}"
    ))
}

fn bucket(env: &ClusterEnv) -> Value {
    env.find("configmap settings -n widget-system")["data"]["bucket"].clone()
}

/// Pushes other content as 1.0.0, and follows the advice that this brings.
fn assert_new_content_is_only_reported(env: &ClusterEnv) {
    let offset = env.audit_offset();
    env.publish(&widget("1.0.0", "dev"));
    let message = env.await_condition("opsub widget", "ContentChanged", "ContentChanged");
    let advice = "uninstall widget --policy KeepData";
    assert_mentions(&message, &[advice]);
    env.await_installed("widget", "1.0.0");
    wait("the event", || env.kubectl("get events -n default").contains("ContentChanged"));
    let plan = env.oplift("plan widget -o json").json();
    assert_eq!(findings(&plan), ["warn ContentChanged Subscription widget"]);
    env.assert_no_writes_since(offset);

    env.oplift(&format!("{advice} --yes")).ok();
    env.oplift("install widget --version 1.0.0").ok();
    assert_eq!(bucket(env), "dev");
    assert!(condition(&env.find("opsub widget"), "ContentChanged").is_null());
}

#[test]
#[ignore = "needs a cluster"]
fn a_pin_takes_neither_new_content_nor_a_new_build_from_a_repository() {
    let env = ClusterEnv::with_catalog(&[widget("1.0.0", "prod")]);
    env.oplift("install widget --version 1.0.0").ok();
    assert_new_content_is_only_reported(&env);

    env.push(env.build(&widget("1.0.0+2", "second")), "widget:1.0.0_2");
    let message = env.await_condition("opsub widget", "UpgradeAvailable", "OutOfRange");
    assert_mentions(&message, &["set spec.version to \"1.0.0+2\""]);
    assert_eq!(bucket(&env), "dev");
    env.oplift("upgrade widget").exits(0, &["1.0.0+2 is installed"]);
    assert_eq!(bucket(&env), "second");
    env.oplift("rollback widget --yes").exits(0, &["1.0.0 is installed"]);
    assert_eq!(bucket(&env), "dev");
}

#[test]
#[ignore = "needs a cluster"]
fn a_moved_tag_in_a_file_based_catalog_is_reported() {
    let env = ClusterEnv::simulated();
    let by_digest = env.publish(&widget("1.0.0", "prod"));
    env.oplift(&format!("catalog add index {by_digest} --plain-http")).ok();
    let file = "index/widget/catalog.yaml";
    let by_tag = env.read(file).replace(&by_digest, &format!("{}/widget:1.0.0", env.host()));
    assert!(!by_tag.contains("@sha256"), "{by_tag}");
    env.write(file, by_tag);
    env.oplift("catalog push index $R/index:latest --plain-http").ok();
    env.catalog("main", "image: '$R/index:latest'");
    env.oplift("install widget").ok();
    assert_new_content_is_only_reported(&env);
}
