//! CatalogSources, dependencies, and the fields that cannot be honoured.

use serde_json::json;

use crate::support::{
    CliEnv, ClusterEnv, TestEnv, Widget,
    mock_registry::{MockRegistry, reply},
    olm_api::{argo_health, gadgets, manifest},
};

#[test]
#[ignore = "needs a cluster"]
fn what_cannot_be_served_is_reported_and_left_as_advised() {
    if !testbed::run_long_test("refusals through OLM's API") {
        return;
    }
    let env = ClusterEnv::with_olm_api();
    let sub = "sub gadget -n a";
    let refused = |phrase| {
        env.await_message(sub, "ResolutionFailed", phrase);
        assert_eq!(argo_health(&env.find(sub)), "Degraded");
        assert!(env.find("opsub gadget").is_null());
    };
    env.push_index("demo", &gadgets()[..1]);
    env.kubectl("create namespace a");
    env.operator_group("b", "");
    env.apply(&manifest("CatalogSource", "b", "own", "sourceType: grpc, image: $R/demo-index"));
    env.await_reason("opcat olm.b.own", "Loaded");
    env.oplift("install gadget").refused(&["no Catalog"]);

    let spec =
        "name: gadget, source: own, sourceNamespace: b, channel: fast, startingCSV: gadget.v9";
    env.apply(&manifest("Subscription", "a", "gadget", spec));
    refused("serves only that namespace");
    env.patch(sub, "spec: {sourceNamespace: a}");
    refused("there is no CatalogSource a/own");
    let spec = "sourceType: grpc, address: 'registry.example:50051', secrets: [login], grpcPodConfig: {priorityClassName: high}";
    env.apply(&manifest("CatalogSource", "a", "own", spec));
    refused("spec.address: it is not supported");
    env.patch("catsrc own -n a", "spec: {address: null, image: $R/demo-index}");
    refused("has no OperatorGroup");
    env.await_message("catsrc own -n a", "FieldsIgnored", "spec.grpcPodConfig");
    env.operator_group("a", "serviceAccountName: limited");
    refused("spec.serviceAccountName");
    env.await_message("og group -n a", "Unusable", "remove the field");
    env.patch("og group -n a", "spec: {serviceAccountName: null}");
    env.await_message(sub, "CatalogSourcesUnhealthy", "a/login");
    env.kubectl("create secret docker-registry login -n a --docker-server=registry.example --docker-username=u --docker-password=p");
    refused("set spec.channel to one of: stable");
    env.patch(sub, "spec: {channel: stable}");
    refused("such as gadget.v1.0.0");
    env.patch(sub, "spec: {startingCSV: gadget.v1.0.0}");
    env.await_state("a", "gadget", "AtLatestKnown", "gadget.v1.0.0");

    env.patch(sub, "spec: {config: {env: [{name: A, value: [b]}]}}");
    env.await_object(sub, |it| argo_health(it) == "Degraded");
    env.patch(sub, "spec: {config: null}");
    env.await_object(sub, |it| argo_health(it) == "Healthy");
    env.kubectl("delete catsrc own -n a");
    env.await_message(sub, "CatalogSourcesUnhealthy", "there is no CatalogSource");
    env.await_object("opcat olm.a.own", serde_json::Value::is_null);
    env.await_installed("gadget", "1.0.0");
}

#[test]
#[ignore = "needs a cluster"]
fn a_dependency_is_installed_beside_its_dependent_once_that_is_approved() {
    if !testbed::run_long_test("a dependency through OLM's API") {
        return;
    }
    let env = ClusterEnv::with_olm_api();
    let [app, db] = ["app", "db"].map(|name| env.build(&Widget::for_package(name, "1.0.0")));
    let needed =
        json!({"type": "olm.package", "value": {"packageName": "db", "version": ">=1.0.0"}});
    std::fs::write(
        app.join("metadata/dependencies.yaml"),
        json!({"dependencies": [needed]}).to_string(),
    )
    .unwrap();
    env.catalog_source("demo", &[app, db]);
    env.olm_subscribe("operators", "app", "installPlanApproval: Manual");
    env.await_state("operators", "app", "UpgradePending", "app.v1.0.0");
    assert!(env.find("opsub db").is_null());
    env.approve("operators", "app", "app.v1.0.0");
    env.await_state("operators", "app", "AtLatestKnown", "app.v1.0.0");
    let generated =
        env.await_state("operators", "db-stable-demo-olm", "AtLatestKnown", "db.v1.0.0");
    assert_eq!(generated["spec"]["installPlanApproval"], "Manual");
    assert!(env.find("deployment db -n operators").is_object());

    env.olm_subscribe("operators", "db", "");
    env.await_state("operators", "db", "AtLatestKnown", "db.v1.0.0");
    env.await_object("sub db-stable-demo-olm -n operators", serde_json::Value::is_null);

    env.kubectl("delete csv db.v1.0.0 -n operators --wait=false");
    env.await_object("csv db.v1.0.0 -n operators", |it| {
        it["status"]["phase"] == "Deleting"
            && it["status"]["message"].as_str().unwrap().contains("app")
    });
    env.kubectl("delete sub/app sub/db csv/app.v1.0.0 -n operators");
    env.await_object("csv -n operators", serde_json::Value::is_null);
    assert_eq!(env.kubectl("get opsub,deployments -n operators -o name"), "");
}

#[test]
#[ignore = "needs a cluster"]
fn the_secrets_of_a_catalog_source_log_in_for_its_catalog_and_its_bundles() {
    let (env, registry) = (ClusterEnv::with_olm_api(), MockRegistry::start());
    let publisher = CliEnv::with_registry(&registry.host);
    let bundle = publisher.push(&gadgets()[0], "gadget:1.0.0");
    publisher.oplift(&format!("catalog add index {bundle} --plain-http")).ok();
    publisher.oplift("catalog push index $R/index --plain-http").ok();
    registry.intercept(|request, _| {
        // robot:hunter2
        let is_known = request.header("authorization") == "Basic cm9ib3Q6aHVudGVyMg==";
        (!is_known).then(|| reply(401, &[("www-authenticate", "Basic realm=\"r\"")], ""))
    });

    let source = format!("sourceType: grpc, image: '{}/index'", registry.host);
    env.apply(&manifest("CatalogSource", "olm", "demo", &source));
    env.olm_subscribe("operators", "gadget", "");
    env.await_message("sub gadget -n operators", "CatalogSourcesUnhealthy", "denied");
    env.kubectl(&format!(
        "create secret docker-registry login -n olm --docker-server={} --docker-username=robot --docker-password=hunter2",
        registry.host
    ));
    env.patch("catsrc demo -n olm", "spec: {secrets: [login]}");
    env.await_state("operators", "gadget", "AtLatestKnown", "gadget.v1.0.0");
    assert!(!env.controller_log().contains("hunter2"));
}
