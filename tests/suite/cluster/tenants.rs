//! One instance of an operator in each of several namespaces.

use serde_json::{Value, json};

use crate::support::{Place, Widget, World, assert_mentions, example, items};

fn cache(namespace: &str, size: u32) -> String {
    format!(
        "{{apiVersion: example.oplift.dev/v1alpha1, kind: Cache, metadata: {{name: pages, namespace: {namespace}}}, spec: {{sizeMiB: {size}}}}}"
    )
}

fn can(world: &World, tenant: &str, question: &str) -> bool {
    world.can(&format!("{question} --as=system:serviceaccount:{tenant}:cache-operator"))
}

#[test]
#[ignore = "needs a cluster"]
fn two_tenants_with_real_pods_move_together_and_one_leaves() {
    let Some(world) = World::real() else { return };
    world.push_examples(&["1.0.1", "1.1.0"]);
    world.catalog_of(&["cache"]);
    let before = world.objects();
    world.oplift("install cache --version 1.0.1 --tenant red,blue").ok();
    for tenant in ["red", "blue"] {
        assert_mentions(
            &world.try_apply(&cache(tenant, 100)).unwrap_err().to_string(),
            &["power of two"],
        );
        world.apply(&cache(tenant, 64));
    }
    // No instance serves this namespace, so none is asked.
    world.apply(&cache("default", 100));
    let upgraded = world.oplift("upgrade cache -o json").json();
    assert_eq!(
        upgraded["status"]["tenants"],
        json!([{"namespace": "blue", "ready": true}, {"namespace": "red", "ready": true}])
    );
    for tenant in ["red", "blue"] {
        world.patch(&format!("cache pages -n {tenant}"), "spec: {evictionPolicy: LFU}");
        world.await_object(&format!("configmap pages-cache -n {tenant}"), |settings| {
            settings["data"]["evictionPolicy"] == "LFU"
        });
    }
    world.patch("opsub cache", "spec: {tenants: [blue], uninstall: {policy: DeleteAll}}");
    world.await_object("namespace red", Value::is_null);
    assert!(world.find("configmap pages-cache -n blue").is_object());
    world.oplift("uninstall cache --yes").ok();
    world.await_only(&before);
}

#[test]
#[ignore = "needs a cluster"]
fn a_tenant_comes_and_goes_without_disturbing_another() {
    let world = World::simulated();
    world.push_examples(&["1.1.0"]);
    world.catalog_of(&["cache"]);
    world.oplift("install cache --tenant red").ok();
    let mark = world.mark();
    world.patch("opsub cache", "spec: {tenants: [red, blue]}");
    world.await_installed("cache", "1.1.0");
    assert!(
        can(&world, "blue", "list caches -n blue")
            && !can(&world, "blue", "list caches -n red")
            && !can(&world, "red", "create configmaps -n blue")
    );

    world.apply(&cache("red", 64));
    world.apply(&cache("blue", 64));
    world.patch("opsub cache", "spec: {tenants: [red]}");
    assert_mentions(
        &world.await_condition("opsub cache", "TenantLeaving", "InUse"),
        &["blue", "Cache blue/pages"],
    );
    assert_mentions(&world.oplift("status cache").ok(), &["TENANT", "Cache blue/pages"]);
    assert!(world.find("deployment cache-operator -n blue").is_object());
    world.patch("opsub cache", "spec: {uninstall: {policy: KeepData}}");
    world.await_object("opsub cache", |subscription| {
        items(&subscription["status"]["tenants"]).len() == 1
    });
    world.await_installed("cache", "1.1.0");
    assert!(
        world.find("deployment cache-operator -n blue").is_null()
            && world.find("cache pages -n blue").is_object()
    );
    let writes = world.writes_since(mark);
    assert!(!writes.is_empty());
    assert!(
        writes.iter().all(|write| write.namespace == "blue" || write.name.contains("blue")),
        "{writes:#?}"
    );
}

#[test]
#[ignore = "needs a cluster"]
fn a_bundle_that_cannot_run_per_tenant_is_refused_with_the_reason() {
    let world = World::simulated();
    world.push_examples(&["1.2.0"]);
    world.publish(&Widget::new("1.0.0").options("--watch-variable WATCHED"));
    world
        .oplift(&format!("bundle build '{}' --package global --out global", example("1.0.0")))
        .ok();
    let csv = "global/manifests/clusterserviceversion_cache.v1.0.0.yaml";
    world.write(csv, world.read(csv).replace("OwnNamespace", "Unknown"));
    world.push("global", "global:1.0.0");
    world.catalog_of(&["cache", "widget", "global"]);
    for (package, reason) in [
        ("cache", "only one instance could serve"),
        ("widget", "by that fixed name"),
        ("global", "lacks the install mode OwnNamespace"),
    ] {
        world
            .oplift(&format!("install {package} --tenant red"))
            .refused(&["cannot run once per tenant", reason]);
    }
    let both = world
        .try_apply(&World::subscription("cache", "tenants: [red], namespace: red"))
        .unwrap_err();
    assert_mentions(&both.to_string(), &["spec.tenants stands in for"]);
}
