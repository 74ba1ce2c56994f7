//! Nobody gains a right through OLM's API.

use testbed::AuditEntry;

use crate::support::{
    ClusterEnv, TestEnv, assert_mentions,
    olm_api::{FLAGS, GROUP, gadgets, manifest},
    wait,
};

/// The rules of OLM's `aggregate-olm-edit`.
const LEFTOVER_ROLE: &str = "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole,
    metadata: {name: aggregate-olm-edit, labels: {rbac.authorization.k8s.io/aggregate-to-edit: 'true'}},
    rules: [{apiGroups: [operators.coreos.com], resources: [subscriptions], verbs: [create, update, patch, delete]},
            {apiGroups: [operators.coreos.com], resources: [clusterserviceversions], verbs: [delete]}]}";

#[test]
#[ignore = "needs a cluster"]
fn a_namespaces_administrator_installs_and_uninstalls_nothing() {
    let mut env = ClusterEnv::simulated();
    let is_for_olm_api = |it: &AuditEntry| it.is_from_controller() && it.group == GROUP;
    assert_eq!(env.requests_since(0).into_iter().filter(is_for_olm_api).count(), 0);
    env.stop_controller();
    env.kubectl("create deployment olm-operator --image=registry.example/olm");
    let advice = "`kubectl scale deployment -n default olm-operator catalog-operator --replicas=0`";
    env.oplift("controller --olm-api").refused(&["OLM is running", advice]);
    env.oplift("setup --olm-api --image registry.example/oplift").refused(&["OLM is running"]);
    env.kubectl("create deployment catalog-operator --image=registry.example/olm");
    env.run_advice(advice);
    env.kubectl("wait pod --all --for=delete --timeout=3m");
    env.await_object("deployment", |all| {
        all["items"]
            .as_array()
            .unwrap()
            .iter()
            .all(|it| it["status"]["observedGeneration"] == 2 && it["status"]["replicas"].is_null())
    });
    env.start_controller(FLAGS);
    env.await_olm_api();

    env.catalog_source("demo", &gadgets()[..1]);
    env.operator_group("team", "");
    env.kubectl("create rolebinding tenant --clusterrole=admin --user=tenant -n team");
    let file = manifest(
        "Subscription",
        "team",
        "gadget",
        "name: gadget, source: demo, sourceNamespace: olm",
    );
    let file = env.write("subscription.yaml", format!("---\n{file}"));
    let create = format!("create -f {} --as=tenant", file.display());
    assert_mentions(&env.try_kubectl(&create).unwrap_err().to_string(), &["forbidden"]);

    env.apply(LEFTOVER_ROLE);
    wait("the role's aggregation", || {
        env.can(&format!("create subscriptions.{GROUP} -n team --as=tenant"))
    });
    env.kubectl(&create);
    env.await_message(
        "sub gadget -n team",
        "ResolutionFailed",
        "delete the ClusterRole aggregate-olm-edit",
    );
    env.stop_controller();
    env.start_controller(&format!("{FLAGS} --olm-namespaces operators"));
    env.await_message(
        "sub gadget -n team",
        "ResolutionFailed",
        "add team to the controller's --olm-namespaces",
    );
    assert!(env.find("opsub gadget").is_null());

    env.stop_controller();
    env.start_controller(&format!("{FLAGS} --olm-namespaces operators,team"));
    env.await_state("team", "gadget", "AtLatestKnown", "gadget.v1.0.0");
    env.await_object("csv gadget.v1.0.0 -n team", |it| it["status"]["phase"] == "Succeeded");
    let running = env.uids(&["deployment gadget -n team"]);
    env.stop_controller();
    env.start_controller(FLAGS);
    env.kubectl("delete csv gadget.v1.0.0 -n team --as=tenant --wait=false");
    env.await_object("csv gadget.v1.0.0 -n team", |it| {
        it["metadata"]["deletionTimestamp"].is_null() && it["status"]["phase"] == "Succeeded"
    });
    env.delete("clusterrole aggregate-olm-edit");
    env.await_state("team", "gadget", "AtLatestKnown", "gadget.v1.0.0");
    assert_eq!(env.uids(&["deployment gadget -n team"]), running);
}
