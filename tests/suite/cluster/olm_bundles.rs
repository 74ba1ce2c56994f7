//! What registry+v1 bundles expect of their manager.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::{
    Place, Widget, World, assert_mentions, condition, corpus, example, wait, yaml,
};

const OPERATOR: &str = "--as=system:serviceaccount:cache-system:cache-operator";

/// A world that offers the example operator's 1.0.0 and 1.0.1, the latter with its CSV patched.
fn offering_cache(world: World, csv_patch: &str) -> World {
    world.push_examples(&["1.0.0"]);
    world.oplift(&format!("bundle build '{}' --out patched", example("1.0.1"))).ok();
    let file = "patched/manifests/clusterserviceversion_cache.v1.0.1.yaml";
    let mut csv = yaml(&world.read(file));
    json_patch::merge(&mut csv, &yaml(csv_patch));
    world.write(file, csv.to_string());
    world.push("patched", "cache:1.0.1");
    world.catalog_of(&["cache"]);
    world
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
fn watched_namespaces_narrow_rights_and_users_get_the_new_api() {
    let world = offering_cache(World::simulated(), "{}");
    world
        .oplift("install cache --watch-namespace team")
        .refused(&["Blocked", "\"team\" not found"]);
    world.kubectl("create namespace team");
    world.oplift("install cache").ok();
    assert!(world.can(&format!("list caches -n default {OPERATOR}")));
    world.patch("opsub cache", "spec: {watchNamespaces: [team]}");
    world.await_installed("cache", "1.0.1");
    assert!(
        world.can(&format!("list caches -n team {OPERATOR}"))
            && !world.can(&format!("list caches -n default {OPERATOR}"))
    );

    world.kubectl("create rolebinding reader --clusterrole=view --user=reader -n team");
    wait("the aggregation of roles", || world.can("list caches -n team --as=reader"));
    assert!(!world.can("create caches -n team --as=reader"));
}

#[test]
#[ignore = "needs a cluster"]
fn an_operator_holds_its_upgrade_through_a_crd_that_olm_owns() {
    let mut world = World::without_controller();
    world.apply(&crd("operators.coreos.com", "OperatorCondition", "v2"));
    let olms = world.await_object("crd operatorconditions.operators.coreos.com", |crd| {
        crd["status"]["conditions"][1]["status"] == "True"
    });
    world.start_controller("");
    let world = offering_cache(world, "{}");
    world.oplift("install cache --version 1.0.0").ok();
    let object = "operatorcondition cache.v1.0.0 -n cache-system";
    world.patch(&format!("{object} {OPERATOR}"), "spec: {conditions: [{type: Upgradeable, status: 'False', reason: Migrating, message: half done}]}");
    let mark = world.mark();
    world.patch("opsub cache", "spec: {version: null}");
    assert_mentions(
        &world.await_condition("opsub cache", "UpgradeAvailable", "Held"),
        &["Migrating: half done", "spec.overrides"],
    );
    world.await_installed("cache", "1.0.0");
    world.assert_no_writes_since(mark);

    world.patch(
        &format!("{object} {OPERATOR}"),
        "spec: {conditions: [{type: Upgradeable, status: 'True'}]}",
    );
    world.await_installed("cache", "1.0.1");
    world.oplift("uninstall cache --yes").ok();
    assert_eq!(world.find("crd operatorconditions.operators.coreos.com"), olms);
}

/// Field report R8.
#[test]
#[ignore = "needs a cluster"]
fn a_version_waits_for_the_native_api_that_it_needs() {
    let world = offering_cache(
        World::simulated(),
        "spec: {minKubeVersion: 1.25.0, nativeAPIs: [{group: route.example, version: v1, kind: Route}]}",
    );
    world.subscribe("cache", "");
    world.await_installed("cache", "1.0.0");
    assert_mentions(
        &world.await_condition("opsub cache", "UpgradeAvailable", "Blocked"),
        &["1.0.1 needs Route (route.example/v1)"],
    );
    world.apply(&crd("route.example", "Route", "v1"));
    world.await_installed("cache", "1.0.1");
}

/// Field report R3.
#[test]
#[ignore = "needs a cluster"]
fn a_monitoring_object_is_skipped_until_its_api_appears() {
    let monitored = Widget::new("1.0.0").with(
        "{apiVersion: monitoring.coreos.com/v1, kind: ServiceMonitor, metadata: {name: widget}}",
    );
    let routed = Widget::of("routed", "1.0.0")
        .with("{apiVersion: route.example/v1, kind: Route, metadata: {name: a}}");
    let world = World::offering(&[monitored, routed]);
    world.oplift("install routed").refused(&["Blocked", "Route (route.example/v1)"]);
    world.oplift("install widget").exits(0, &["Skipped", "ServiceMonitor widget-system/widget"]);
    world.apply(&crd("monitoring.coreos.com", "ServiceMonitor", "v1"));
    world.await_object("opsub widget", |subscription| condition(subscription, "Skipped").is_null());
    assert!(world.find("servicemonitor widget -n widget-system").is_object());
    world.kubectl("delete crd servicemonitors.monitoring.coreos.com");
    world.await_condition("opsub widget", "Skipped", "ApiMissing");
    world.await_installed("widget", "1.0.0");
}

#[test]
#[ignore = "needs a cluster"]
fn deprecations_are_shown() {
    let world = World::simulated();
    world
        .oplift(&format!("catalog add index {} --plain-http", world.publish(&Widget::new("1.0.0"))))
        .ok();
    world.write("index/notice.yaml", "{schema: olm.deprecations, package: widget, entries: [{reference: {schema: olm.channel, name: stable}, message: Use fast.}]}");
    world.oplift("catalog push index $R/index --plain-http").ok();
    world.catalog("main", "image: $R/index");
    world.oplift("install widget").exits(0, &["Deprecated: channel stable: Use fast."]);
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

/// Field report R22.
#[test]
#[ignore = "needs a cluster"]
fn an_expired_certificate_is_replaced_whatever_the_secret_says() {
    let world = offering_cache(World::simulated(), "{}");
    world.oplift("install cache").ok();
    let (secret, deployment) = (
        "secret cache-operator-service-cert -n cache-system",
        "deployment cache-operator -n cache-system",
    );
    let template = world.find(deployment)["spec"]["template"].clone();
    let (certificate, key) = expired_certificate("cache-operator-service.cache-system.svc");
    world.patch(secret, &json!({"data": {"tls.crt": certificate, "tls.key": key}}).to_string());
    let renewed = world.await_object(secret, |secret| secret["data"]["tls.crt"] != certificate);
    let trusts = |webhooks: &Value| {
        webhooks["webhooks"][0]["clientConfig"]["caBundle"] == renewed["data"]["ca.crt"]
    };
    world.await_object("validatingwebhookconfiguration validate.caches.example.oplift.dev", trusts);
    world.await_object(deployment, |now| now["spec"]["template"] != template);
}

/// Field report R19.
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
    let world = World::offering(&[converting("1.0.0"), converting("1.1.0")]);
    world.oplift("install widget --version 1.0.0").ok();
    let (injected, _) = expired_certificate("a");
    world.patch(
        "crd widgets.widget.example",
        &format!("spec: {{conversion: {{webhook: {{clientConfig: {{caBundle: {injected}}}}}}}}}"),
    );
    world.oplift("upgrade widget").ok();
    assert_eq!(
        world.find("crd widgets.widget.example")["spec"]["conversion"]["webhook"]["clientConfig"]["caBundle"],
        injected
    );
}

#[test]
#[ignore = "needs a cluster"]
fn operators_in_the_package_manifest_layout_install() {
    let Some(corpus) = corpus() else { return };
    let world = World::simulated();
    let packages =
        [("jenkins-operator", "0.3.0"), ("postgres-operator", "1.4.0"), ("postgresql", "4.7.0")];
    for (package, version) in packages {
        world
            .oplift(&format!(
                "bundle build '{}' --version {version} --out {package}",
                corpus.join("legacy").join(package).display()
            ))
            .ok();
        world.push(package, &format!("{package}:{version}"));
    }
    world.catalog_of(&packages.map(|(package, _)| package));
    let before = world.objects();
    for (package, _) in packages {
        world.oplift(&format!("install {package}")).ok();
        world.oplift(&format!("uninstall {package} --yes")).ok();
    }
    world.await_only(&before);
}
