//! One instance of an operator in each of several namespaces.

use insta::assert_snapshot;
use serde_json::{Value, json};

use crate::support::{ClusterEnv, TestEnv, Widget, assert_mentions, example, items};

fn cache(namespace: &str, size: u32) -> String {
    format!(
        "{{apiVersion: example.oplift.dev/v1alpha1, kind: Cache, metadata: {{name: pages, namespace: {namespace}}}, spec: {{sizeMiB: {size}}}}}"
    )
}

fn can(env: &ClusterEnv, tenant: &str, question: &str) -> bool {
    env.can(&format!("{question} --as=system:serviceaccount:{tenant}:cache-operator"))
}

#[test]
#[ignore = "needs a cluster"]
fn two_tenants_with_real_pods_upgrade_together_and_one_is_removed() {
    let Some(env) = ClusterEnv::real() else { return };
    env.push_examples(&["1.0.1", "1.1.0"]);
    env.create_catalog(&["cache"]);
    let before = env.objects();
    env.oplift("install cache --version 1.0.1 --tenant red,blue").ok();
    for tenant in ["red", "blue"] {
        assert_mentions(
            &env.try_apply(&cache(tenant, 100)).unwrap_err().to_string(),
            &["power of two"],
        );
        env.apply(&cache(tenant, 64));
    }
    // No instance serves this namespace, so none is asked.
    env.apply(&cache("default", 100));
    let upgraded = env.oplift("upgrade cache -o json").json();
    assert_eq!(
        upgraded["status"]["tenants"],
        json!([{"namespace": "blue", "ready": true}, {"namespace": "red", "ready": true}])
    );
    for tenant in ["red", "blue"] {
        env.patch(&format!("cache pages -n {tenant}"), "spec: {evictionPolicy: LFU}");
        env.await_object(&format!("configmap pages-cache -n {tenant}"), |settings| {
            settings["data"]["evictionPolicy"] == "LFU"
        });
    }
    env.patch("opsub cache", "spec: {tenants: [blue], uninstall: {policy: DeleteAll}}");
    env.await_object("namespace red", Value::is_null);
    assert!(env.find("configmap pages-cache -n blue").is_object());
    env.oplift("uninstall cache --yes").ok();
    env.await_only(&before);
}

#[test]
#[ignore = "needs a cluster"]
fn a_tenant_comes_and_goes_without_disturbing_another() {
    let env = ClusterEnv::simulated();
    env.push_examples(&["1.1.0"]);
    env.create_catalog(&["cache"]);
    env.oplift("install cache --tenant red").ok();
    let offset = env.audit_offset();
    env.patch("opsub cache", "spec: {tenants: [red, blue]}");
    env.await_installed("cache", "1.1.0");
    assert!(
        can(&env, "blue", "list caches -n blue")
            && !can(&env, "blue", "list caches -n red")
            && !can(&env, "red", "create configmaps -n blue")
    );

    env.apply(&cache("red", 64));
    env.apply(&cache("blue", 64));
    let without_blue =
        ClusterEnv::subscription("cache", "tenants: [red], uninstall: {policy: DeleteAll}");
    assert_snapshot!("removal", env.oplift_with_input("plan -f -", &without_blue).ok());
    env.patch("opsub cache", "spec: {tenants: [red]}");
    assert_mentions(
        &env.await_condition("opsub cache", "TenantLeaving", "InUse"),
        &["blue", "Cache blue/pages"],
    );
    assert_mentions(&env.oplift("status cache").ok(), &["TENANT", "Cache blue/pages"]);
    assert!(env.find("deployment cache-operator -n blue").is_object());
    env.patch("opsub cache", "spec: {uninstall: {policy: KeepData}}");
    env.await_object("opsub cache", |subscription| {
        items(&subscription["status"]["tenants"]).len() == 1
    });
    env.await_installed("cache", "1.1.0");
    assert!(
        env.find("deployment cache-operator -n blue").is_null()
            && env.find("cache pages -n blue").is_object()
    );
    let writes = env.writes_since(offset);
    assert!(!writes.is_empty());
    assert!(
        writes.iter().all(|write| write.namespace == "blue" || write.name.contains("blue")),
        "{writes:#?}"
    );
}

#[test]
#[ignore = "needs a cluster"]
fn a_bundle_that_cannot_run_per_tenant_is_refused_with_the_reason() {
    let env = ClusterEnv::simulated();
    env.push_examples(&["1.2.0"]);
    env.publish(&Widget::new("1.0.0").options("--watch-variable WATCHED"));
    env.oplift(&format!("bundle build '{}' --package global --out global", example("1.0.0"))).ok();
    let csv = "global/manifests/clusterserviceversion_cache.v1.0.0.yaml";
    env.write(csv, env.read(csv).replace("OwnNamespace", "Unknown"));
    env.push("global", "global:1.0.0");
    env.create_catalog(&["cache", "widget", "global"]);
    for (package, reason) in [
        ("cache", "only one instance could serve"),
        ("widget", "by that fixed name"),
        ("global", "lacks the install mode OwnNamespace"),
    ] {
        env.oplift(&format!("install {package} --tenant red"))
            .refused(&["cannot run once per tenant", reason]);
    }
    let both = env
        .try_apply(&ClusterEnv::subscription("cache", "tenants: [red], namespace: red"))
        .unwrap_err();
    assert_mentions(&both.to_string(), &["spec.tenants replaces"]);
}
