//! What registry+v1 bundles expect of their manager.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::{
    ClusterEnv, TestEnv, Widget, assert_mentions, condition, corpus, example, wait, yaml,
};

const OPERATOR: &str = "--as=system:serviceaccount:cache-system:cache-operator";

/// A cluster whose Catalog has the example operator's 1.0.0 and 1.0.1, the latter with a patched CSV.
fn env_with_example_operator(env: ClusterEnv, csv_patch: &str) -> ClusterEnv {
    env.push_examples(&["1.0.0"]);
    env.oplift(&format!("bundle build '{}' --out patched", example("1.0.1"))).ok();
    let file = "patched/manifests/clusterserviceversion_cache.v1.0.1.yaml";
    let mut csv = yaml(&env.read(file));
    json_patch::merge(&mut csv, &yaml(csv_patch));
    env.write(file, csv.to_string());
    env.push("patched", "cache:1.0.1");
    env.create_catalog(&["cache"]);
    env
}

fn crd(group: &str, kind: &str, version: &str) -> String {
    let plural = format!("{}s", kind.to_lowercase());
    format!(
        "{{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {{name: {plural}.{group}}}, spec: {{
          group: {group}, scope: Namespaced, names: {{kind: {kind}, plural: {plural}}}, versions: [{{name: {version}, served: true, storage: true,
            schema: {{openAPIV3Schema: {{type: object, x-kubernetes-preserve-unknown-fields: true}}}}}}]}}}}"
    )
}

#[test]
#[ignore = "needs a cluster"]
fn watched_namespaces_narrow_permissions_and_users_get_the_new_api() {
    let env = env_with_example_operator(ClusterEnv::simulated(), "{}");
    env.oplift("install cache --watch-namespace team").refused(&["Blocked", "\"team\" not found"]);
    env.kubectl("create namespace team");
    env.oplift("install cache").ok();
    assert!(env.can(&format!("list caches -n default {OPERATOR}")));
    env.patch("opsub cache", "spec: {watchNamespaces: [team]}");
    env.await_installed("cache", "1.0.1");
    assert!(
        env.can(&format!("list caches -n team {OPERATOR}"))
            && !env.can(&format!("list caches -n default {OPERATOR}"))
    );

    env.kubectl("create rolebinding reader --clusterrole=view --user=reader -n team");
    wait("the aggregation of roles", || env.can("list caches -n team --as=reader"));
    assert!(!env.can("create caches -n team --as=reader"));
}

#[test]
#[ignore = "needs a cluster"]
fn an_operator_holds_its_upgrade_through_a_crd_that_olm_owns() {
    let mut env = ClusterEnv::without_controller();
    env.apply(&crd("operators.coreos.com", "OperatorCondition", "v2"));
    let olms = env.await_object("crd operatorconditions.operators.coreos.com", |crd| {
        crd["status"]["conditions"][1]["status"] == "True"
    });
    env.start_controller("");
    let env = env_with_example_operator(env, "{}");
    env.oplift("install cache --version 1.0.0").ok();
    let object = "operatorcondition cache.v1.0.0 -n cache-system";
    env.patch(&format!("{object} {OPERATOR}"), "spec: {conditions: [{type: Upgradeable, status: 'False', reason: Migrating, message: half done}]}");
    let offset = env.audit_offset();
    env.patch("opsub cache", "spec: {version: null}");
    assert_mentions(
        &env.await_condition("opsub cache", "UpgradeAvailable", "Held"),
        &["Migrating: half done", "spec.overrides"],
    );
    env.await_installed("cache", "1.0.0");
    env.assert_no_writes_since(offset);

    env.patch(
        &format!("{object} {OPERATOR}"),
        "spec: {conditions: [{type: Upgradeable, status: 'True'}]}",
    );
    env.await_installed("cache", "1.0.1");
    env.oplift("uninstall cache --yes").ok();
    assert_eq!(env.find("crd operatorconditions.operators.coreos.com"), olms);
}

#[test]
#[ignore = "needs a cluster"]
fn a_version_waits_for_the_native_api_that_it_needs() {
    let env = env_with_example_operator(
        ClusterEnv::simulated(),
        "spec: {minKubeVersion: 1.25.0, nativeAPIs: [{group: route.example, version: v1, kind: Route}]}",
    );
    env.subscribe("cache", "");
    env.await_installed("cache", "1.0.0");
    assert_mentions(
        &env.await_condition("opsub cache", "UpgradeAvailable", "Blocked"),
        &["1.0.1 needs Route (route.example/v1)"],
    );
    env.apply(&crd("route.example", "Route", "v1"));
    env.await_installed("cache", "1.0.1");
}

#[test]
#[ignore = "needs a cluster"]
fn a_monitoring_object_is_skipped_until_its_api_appears() {
    let monitored = Widget::new("1.0.0").with(
        "{apiVersion: monitoring.coreos.com/v1, kind: ServiceMonitor, metadata: {name: widget}}",
    );
    let routed = Widget::for_package("routed", "1.0.0")
        .with("{apiVersion: route.example/v1, kind: Route, metadata: {name: a}}");
    let env = ClusterEnv::with_catalog(&[monitored, routed]);
    env.oplift("install routed").refused(&["Blocked", "Route (route.example/v1)"]);
    env.oplift("install widget").exits(0, &["Skipped", "ServiceMonitor widget-system/widget"]);
    env.apply(&crd("monitoring.coreos.com", "ServiceMonitor", "v1"));
    env.await_object("opsub widget", |subscription| condition(subscription, "Skipped").is_null());
    assert!(env.find("servicemonitor widget -n widget-system").is_object());
    env.delete("crd servicemonitors.monitoring.coreos.com");
    env.await_condition("opsub widget", "Skipped", "ApiMissing");
    env.await_installed("widget", "1.0.0");
}

#[test]
#[ignore = "needs a cluster"]
fn deprecations_are_shown() {
    let env = ClusterEnv::simulated();
    env.oplift(&format!("catalog add index {} --plain-http", env.publish(&Widget::new("1.0.0"))))
        .ok();
    env.write("index/notice.yaml", "{schema: olm.deprecations, package: widget, entries: [{reference: {schema: olm.channel, name: stable}, message: Use fast.}]}");
    env.oplift("catalog push index $R/index --plain-http").ok();
    env.catalog("main", "image: $R/index");
    env.oplift("install widget").exits(0, &["Deprecated: channel stable: Use fast."]);
}

/// A certificate that ended in 2001, and its key.
fn expired_certificate(name: &str) -> (String, String) {
    let mut parameters = rcgen::CertificateParams::new([name.to_owned()]).unwrap();
    parameters.not_after = rcgen::date_time_ymd(2001, 1, 1);
    let key = rcgen::KeyPair::generate().unwrap();
    (
        BASE64_STANDARD.encode(parameters.self_signed(&key).unwrap().pem()),
        BASE64_STANDARD.encode(key.serialize_pem()),
    )
}

#[test]
#[ignore = "needs a cluster"]
fn an_expired_certificate_is_replaced_whatever_the_secret_says() {
    let mut env = env_with_example_operator(ClusterEnv::simulated(), "{}");
    env.oplift("install cache").ok();
    let secret = "secret cache-operator-service-cert -n cache-system";
    let deployment = "deployment cache-operator -n cache-system";
    let template = env.find(deployment)["spec"]["template"].clone();
    let (certificate, key) = expired_certificate("cache-operator-service.cache-system.svc");
    // A reconcile that had already read the valid certificate would just put that back.
    env.stop_controller();
    env.patch(secret, &json!({"data": {"tls.crt": certificate, "tls.key": key}}).to_string());
    env.start_controller("");
    let renewed = env.await_object(secret, |secret| secret["data"]["tls.crt"] != certificate);
    let trusts = |webhooks: &Value| {
        webhooks["webhooks"][0]["clientConfig"]["caBundle"] == renewed["data"]["ca.crt"]
    };
    env.await_object("validatingwebhookconfiguration validate.caches.example.oplift.dev", trusts);
    env.await_object(deployment, |now| now["spec"]["template"] != template);
}

#[test]
#[ignore = "needs a cluster"]
fn a_placeholder_ca_bundle_is_dropped_and_an_injected_one_is_left_alone() {
    let converting = |version| {
        let mut widget = Widget::new(version);
        widget.crd["spec"]["conversion"] = yaml(
            "{strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {caBundle: Cg==, service: {name: widget, namespace: widget-system}}}}",
        );
        widget
    };
    let env = ClusterEnv::with_catalog(&[converting("1.0.0"), converting("1.1.0")]);
    env.oplift("install widget --version 1.0.0").ok();
    let (injected, _) = expired_certificate("a");
    env.patch(
        "crd widgets.widget.example",
        &format!("spec: {{conversion: {{webhook: {{clientConfig: {{caBundle: {injected}}}}}}}}}"),
    );
    env.oplift("upgrade widget").ok();
    assert_eq!(
        env.find("crd widgets.widget.example")["spec"]["conversion"]["webhook"]["clientConfig"]["caBundle"],
        injected
    );
}

#[test]
#[ignore = "needs a cluster"]
fn operators_in_the_package_manifest_layout_install() {
    if !testbed::run_long_test("installing package manifests") {
        return;
    }
    let Some(corpus) = corpus() else { return };
    let env = ClusterEnv::simulated();
    let packages =
        [("jenkins-operator", "0.3.0"), ("postgres-operator", "1.4.0"), ("postgresql", "4.7.0")];
    for (package, version) in packages {
        env.oplift(&format!(
            "bundle build '{}' --version {version} --out {package}",
            corpus.join("legacy").join(package).display()
        ))
        .ok();
        env.push(package, &format!("{package}:{version}"));
    }
    env.create_catalog(&packages.map(|(package, _)| package));
    let before = env.objects();
    for (package, _) in packages {
        env.oplift(&format!("install {package}")).ok();
        env.oplift(&format!("uninstall {package} --yes")).ok();
    }
    env.await_only(&before);
}
