//! `plan -f` and `install -f` with OLM's manifests, on a cluster that has no OLM.

use insta::assert_snapshot;
use serde_json::json;

use crate::support::{ClusterEnv, TestEnv, Widget};

fn subscription(package: &str, namespace: &str, rest: &str) -> String {
    format!(
        "---\n{{apiVersion: operators.coreos.com/v1alpha1, kind: Subscription, metadata: {{name: my-{package}, namespace: {namespace}}}, spec: {{name: {package}, sourceNamespace: olm, {rest}}}}}\n"
    )
}

#[test]
#[ignore = "needs a cluster"]
fn olms_manifests_are_planned_and_installed() {
    let env = ClusterEnv::with_catalog(&[Widget::new("1.0.0")]);
    let lone = subscription("widget", "operators", "source: operatorhubio-catalog");
    assert_eq!(env.oplift_with_input("plan -f - -o json", &lone).json()["path"], json!(["1.0.0"]));
    let private = subscription("widget", "operators", "source: corp");
    env.oplift_with_input("install -f -", &private).refused(&[
        "no Catalog corp",
        "--catalog",
        "main",
    ]);
    env.oplift_with_input("install -f - --catalog main --dry-run", &private).ok();

    env.push_examples(&["1.0.0", "1.0.1"]);
    env.oplift("catalog add index $R/cache:1.0.0 $R/cache:1.0.1 --plain-http").ok();
    env.oplift("catalog push index $R/index:1 --plain-http").ok();
    let snippet = [
        "---\n{apiVersion: v1, kind: Namespace, metadata: {name: team}}\n",
        "---\n{apiVersion: operators.coreos.com/v1, kind: OperatorGroup, metadata: {name: g, namespace: team}, spec: {targetNamespaces: [team]}}\n",
        "---\n{apiVersion: operators.coreos.com/v1alpha1, kind: CatalogSource, metadata: {name: corp, namespace: olm}, spec: {sourceType: grpc, image: '$R/index:1'}}\n",
        &subscription("cache", "team", "source: corp, installPlanApproval: Manual, startingCSV: cache.v1.0.0"),
    ]
    .concat()
    .replace("$R", env.host());
    env.write("cache.yaml", &snippet);
    assert_snapshot!("converted", env.oplift("plan -f cache.yaml --plain-http").ok());
    assert_eq!(env.kubectl("get opcat,opsub -o name").trim(), "catalog.oplift.dev/main");

    for _ in 0..2 {
        env.oplift_with_input("install -f cache.yaml -f - --plain-http", &lone).ok();
    }
    env.await_installed("my-widget", "1.0.0");
    env.await_installed("my-cache", "1.0.0");
    assert!(env.find("deployment widget -n operators").is_object());
    let pod = &env.find("deployment cache-operator -n team")["spec"]["template"];
    assert_eq!(pod["metadata"]["annotations"]["olm.targetNamespaces"], "team");
    env.oplift_with_input("install -f -", &snippet.replace("index:1", "index:2"))
        .refused(&["Catalog corp exists with other settings"]);

    let source = "{apiVersion: olm.operatorframework.io/v1, kind: ClusterCatalog, metadata: {name: spare}, spec: {priority: -1, source: {type: Image, image: {ref: $R/index:1}}}}";
    let source = source.replace("$R", env.host());
    env.oplift_with_input("install -f - --plain-http", &source).ok();
    env.await_reason("opcat spare", "Loaded");
    env.oplift_with_input("plan -f -", &source).refused(&["has no Subscription"]);
}
