//! Several namespaces that subscribe to one package.

use serde_json::{Value, json};

use crate::support::{ClusterEnv, TestEnv, items, olm_api::gadgets};

#[test]
#[ignore = "needs a cluster"]
fn namespaces_join_and_leave_without_restarting_the_others() {
    if !testbed::run_long_test("tenants through OLM's API") {
        return;
    }
    let env = ClusterEnv::with_olm_api();
    let gadgets = gadgets();
    env.catalog_source("demo", &gadgets[..1]);
    for name in ["a", "b"] {
        env.operator_group(name, &format!("targetNamespaces: [{name}]"));
    }
    env.olm_subscribe("a", "gadget", "");
    env.await_state("a", "gadget", "AtLatestKnown", "gadget.v1.0.0");
    let pods = env.uids(&["pods -n a"]);

    env.olm_subscribe("operators", "gadget", "");
    env.await_message(
        "sub gadget -n operators",
        "ResolutionFailed",
        "the namespaces that it watches",
    );
    env.delete("sub gadget -n operators");
    env.olm_subscribe(
        "b",
        "gadget",
        "installPlanApproval: Manual, config: {env: [{name: A, value: b}]}",
    );
    env.await_message("sub gadget -n b", "ResolutionFailed", "differs in spec.config");
    env.patch("sub gadget -n b", "spec: {config: null}");
    env.await_state("b", "gadget", "UpgradePending", "gadget.v1.0.0");
    assert!(env.find("deployment gadget -n b").is_null());
    env.approve("b", "gadget", "gadget.v1.0.0");
    env.await_state("b", "gadget", "AtLatestKnown", "gadget.v1.0.0");
    assert_eq!(env.await_installed("gadget", "1.0.0")["spec"]["tenants"], json!(["a", "b"]));
    assert_eq!(env.uids(&["pods -n a"]), pods);

    env.catalog_source("demo", &gadgets[1..2]);
    env.await_message(
        "sub gadget -n a",
        "InstallPlanPending",
        "Subscription b/gadget has not approved",
    );
    env.approve("b", "gadget", "gadget.v1.1.0");
    for name in ["a", "b"] {
        env.await_state(name, "gadget", "AtLatestKnown", "gadget.v1.1.0");
        env.await_object(&format!("csv gadget.v1.1.0 -n {name}"), |it| {
            it["status"]["phase"] == "Succeeded"
        });
    }

    env.apply("{apiVersion: gadget.example/v1, kind: Gadget, metadata: {name: g, namespace: a}}");
    let kept = env.uids(&["deployment gadget -n b", "gadget g -n a"]);
    env.kubectl("delete sub/gadget csv/gadget.v1.1.0 -n a");
    assert_eq!(env.find("deployment gadget -n a"), Value::Null);
    env.await_object("opsub gadget", |it| it["spec"]["namespace"] == "b");

    env.kubectl("label namespace a b served=true");
    env.patch(
        "og group -n b",
        "spec: {targetNamespaces: null, selector: {matchLabels: {served: 'true'}}}",
    );
    env.await_object("deployment gadget -n b", |it| {
        it["spec"]["template"]["metadata"]["annotations"]["olm.targetNamespaces"] == "a,b"
    });
    assert_eq!(env.find("og group -n b")["status"]["namespaces"], json!(["a", "b"]));
    env.await_installed("gadget", "1.1.0");
    let surveyed = env.oplift("check --all --plain-http -o json").json();
    assert_eq!(items(&surveyed["operators"]).len(), 1, "{surveyed:#}");

    env.oplift("setup --remove --yes").ok();
    env.await_object("csv -n b", Value::is_null);
    assert_eq!(env.uids(&["deployment gadget -n b", "gadget g -n a"]), kept);
}
