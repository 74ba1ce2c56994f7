//! Nothing that is deleted through OLM's API deletes data.

use serde_json::Value;

use crate::support::{
    ClusterEnv, TestEnv,
    olm_api::{GROUP, gadgets},
};

const DATA: [&str; 2] = ["crd gadgets.gadget.example", "gadget g -n default"];

#[test]
#[ignore = "needs a cluster"]
fn only_the_current_csv_uninstalls_and_the_data_stays() {
    if !testbed::run_long_test("deletions through OLM's API") {
        return;
    }
    let env = ClusterEnv::with_olm_api();
    let gadgets = gadgets();
    let subscribe = |namespace, csv| {
        env.operator_group(namespace, "");
        env.olm_subscribe(namespace, "gadget", "");
        env.await_state(namespace, "gadget", "AtLatestKnown", csv);
        env.await_object(&format!("csv {csv} -n {namespace}"), |it| {
            it["status"]["phase"] == "Succeeded"
        });
    };
    env.catalog_source("demo", &gadgets[..1]);
    subscribe("a", "gadget.v1.0.0");
    env.apply(
        "{apiVersion: gadget.example/v1, kind: Gadget, metadata: {name: g, namespace: default}}",
    );
    let (data, running) = (env.uids(&DATA), env.uids(&["deployment gadget -n a"]));

    env.delete("sub gadget -n a");
    env.await_object("opsub gadget", |it| it["spec"]["version"] == "1.0.0");
    env.catalog_source("demo", &gadgets[1..2]);
    env.await_condition("opsub gadget", "UpgradeAvailable", "OutOfRange");
    subscribe("a", "gadget.v1.1.0");
    env.await_object("csv gadget.v1.0.0 -n a", Value::is_null);
    assert_eq!(env.uids(&["deployment gadget -n a"]), running);

    // The Subscription that stays does not undo the uninstall.
    let by_csv = || env.delete("csv gadget.v1.1.0 -n a");
    let by_command = || drop(env.oplift("uninstall gadget --yes").ok());
    for uninstall in [&by_csv as &dyn Fn(), &by_command] {
        uninstall();
        let advice = env.await_message("sub gadget -n a", "ResolutionFailed", "was uninstalled");
        env.await_object("csv gadget.v1.1.0 -n a", Value::is_null);
        assert!(env.find("deployment gadget -n a").is_null() && env.find("opsub gadget").is_null());
        env.run_advice(&advice);
        subscribe("a", "gadget.v1.1.0");
    }

    let native = env.uids(&["opsub gadget"]);
    env.delete("namespace a");
    env.await_reason("opsub gadget", "NamespaceMissing");
    assert!(env.find("namespace a").is_null());
    assert_eq!(env.uids(&["opsub gadget"]), native);
    subscribe("b", "gadget.v1.1.0");

    let running = env.uids(&["deployment gadget -n b", "opsub gadget"]);
    env.kubectl(&format!("delete crd clusterserviceversions.{GROUP} subscriptions.{GROUP}"));
    env.await_object("opsub gadget", |it| it["spec"]["version"] == "1.1.0");
    env.await_installed("gadget", "1.1.0");
    assert_eq!(env.uids(&["deployment gadget -n b", "opsub gadget"]), running);
    assert_eq!(env.uids(&DATA), data);
}
