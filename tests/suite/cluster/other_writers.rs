//! Platforms, autoscalers and operators write to installed objects too.

use serde_json::{Value, json};

use crate::support::{ClusterEnv, TestEnv, Widget, assert_mentions, condition, items, yaml};

const ACCOUNT: &str = "serviceaccount puller -n widget-system";
const DEPLOYMENT: &str = "deployment widget -n widget-system";
const SETTINGS: &str = "configmap settings -n widget-system";

/// Its pull secret and one of its settings have its version, and only 1.0.0 has a second container.
fn release(version: &str) -> Widget {
    let named =
        |name| format!("apiVersion: v1, metadata: {{name: {name}, namespace: widget-system}}");
    let mut widget = Widget::new(version)
        .with(&format!(
            "{{kind: ServiceAccount, {}, imagePullSecrets: [{{name: v{version}}}]}}",
            named("puller")
        ))
        .with(&format!(
            "{{kind: ConfigMap, {}, data: {{level: info, version: v{version}}}}}",
            named("settings")
        ));
    let spec = &mut widget.deployment["spec"];
    spec["replicas"] = 1.into();
    if version == "1.0.0" {
        let containers = spec["template"]["spec"]["containers"].as_array_mut().unwrap();
        containers.push(yaml("{name: proxy, image: registry.example/proxy}"));
    }
    widget
}

fn as_operator(env: &ClusterEnv, what: &str, patch: &str) {
    env.patch(&format!("{what} --field-manager=operator"), patch);
}

fn await_contested(env: &ClusterEnv, phrase: &str) -> String {
    let message = |it: &Value| condition(it, "Contested")["message"].to_string();
    message(&env.await_object("opsub widget", |it| message(it).contains(phrase)))
}

#[test]
#[ignore = "needs a cluster"]
fn others_fields_survive_restarts_and_upgrades() {
    let mut env = ClusterEnv::with_catalog(&["1.0.0", "1.1.0", "1.2.0"].map(release));
    env.oplift("install widget --version 1.0.0").ok();

    // The Deployment comes back from a backup, without its managedFields.
    env.stop_controller();
    let saved = env.find(DEPLOYMENT);
    env.delete(DEPLOYMENT);
    std::fs::write(env.dir().join("saved.json"), saved.to_string()).unwrap();
    env.kubectl(&format!("create --field-manager=backup -f {}/saved.json", env.dir().display()));
    env.start_controller("");
    env.await_object(&format!("{DEPLOYMENT} --show-managed-fields"), |it| {
        items(&it["metadata"]["managedFields"]).iter().any(|entry| entry["manager"] == "oplift")
    });

    as_operator(&env, ACCOUNT, "imagePullSecrets: [{name: v1.0.0}, {name: platform}]");
    as_operator(&env, &format!("{DEPLOYMENT} --subresource=scale"), "spec: {replicas: 2}");
    as_operator(&env, SETTINGS, "data: {level: debug, version: mine}");
    env.await_object("opsub widget", |it| items(&it["status"]["contested"]).len() == 3);
    assert_eq!(env.find(SETTINGS)["data"], json!({"level": "info", "version": "v1.0.0"}));

    env.stop_controller();
    let offset = env.audit_offset();
    as_operator(&env, SETTINGS, "data: {level: debug, version: mine}");
    env.start_controller("");
    assert_mentions(&await_contested(&env, "/data/level"), &["/spec/replicas", "operator"]);
    env.await_installed("widget", "1.0.0");
    env.assert_no_writes_since(offset);

    for version in ["1.1.0", "1.2.0"] {
        env.oplift(&format!("upgrade widget --to {version}")).ok();
        let (spec, ours) = (&env.find(DEPLOYMENT)["spec"], format!("v{version}"));
        assert_eq!(
            env.find(ACCOUNT)["imagePullSecrets"],
            json!([{"name": ours}, {"name": "platform"}])
        );
        assert_eq!(env.find(SETTINGS)["data"], json!({"level": "debug", "version": ours}));
        assert_eq!(spec["replicas"], 2);
        assert_eq!(items(&spec["template"]["spec"]["containers"]).len(), 1);
    }

    // A role is never yielded, until the user follows the condition's advice.
    let (rules, wider) = (
        env.find("clusterrole widget")["rules"].clone(),
        "rules: [{apiGroups: [a], resources: [b], verbs: [get]}]",
    );
    for _ in 0..3 {
        as_operator(&env, "clusterrole widget", wider);
        env.await_object("clusterrole widget", |role| role["rules"] == rules);
    }
    assert_mentions(
        &await_contested(&env, "ClusterRole widget (operator changes /rules"),
        &["spec.ignoreDifferences"],
    );
    env.patch("opsub widget", "spec: {ignoreDifferences: [
        {kind: ClusterRole, name: widget, jsonPointers: [/rules]}, {kind: ConfigMap, jsonPointers: [/data/level]},
        {kind: Deployment, jsonPointers: [/spec/replicas]}]}");
    let settled = env.await_installed("widget", "1.2.0");
    assert_eq!(condition(&settled, "Contested"), &Value::Null);
    let offset = env.audit_offset();
    as_operator(&env, "clusterrole widget", wider);
    env.oplift("upgrade widget").ok();
    env.assert_no_writes_since(offset);
}
