//! A first install: its order, its dry run, and what the API shows of it.

use serde_json::json;

use crate::support::{
    ClusterEnv, TestEnv, Widget, assert_mentions, condition, items, position, wait,
};

#[test]
#[ignore = "needs a cluster"]
fn every_object_is_dry_run_first_and_then_written_in_order() {
    let gate = "{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, metadata: {name: pods}, webhooks: [{
        name: pods.widget.example, sideEffects: None, admissionReviewVersions: [v1],
        clientConfig: {service: {name: widget, namespace: widget-system}},
        rules: [{apiGroups: [''], apiVersions: [v1], resources: [pods], operations: [CREATE]}]}]}";
    let own = "{apiVersion: widget.example/v1, kind: Widget, metadata: {name: own}}";
    let env = ClusterEnv::with_catalog(&[Widget::new("1.0.0").with(gate).with(own)]);
    let offset = env.audit_offset();
    env.subscribe("widget", "");
    env.await_installed("widget", "1.0.0");

    let writes = env.writes_since(offset);
    let order = [
        "namespaces",
        "customresourcedefinitions",
        "serviceaccounts",
        "mutatingwebhookconfigurations",
        "deployments",
        "widgets",
    ];
    assert!(order.map(|resource| position(&writes, "patch", resource)).is_sorted(), "{writes:#?}");
    let activated = writes.iter().rposition(|write| write.name == "pods").unwrap();
    assert!(
        activated > position(&writes, "patch", "deployments"),
        "a webhook for pods gets its rules after the rollout"
    );
    assert_eq!(
        env.find("mutatingwebhookconfiguration pods")["webhooks"][0]["rules"][0]["resources"],
        json!(["pods"])
    );

    let requests = env.requests_since(offset);
    let first_write = requests
        .iter()
        .position(|r| r.resource == "namespaces" && r.verb == "patch" && !r.dry_run)
        .unwrap();
    for write in writes.iter().filter(|write| write.resource != "widgets") {
        let is_dry_run = |r: &testbed::AuditEntry| {
            r.dry_run && (&r.resource, &r.name) == (&write.resource, &write.name)
        };
        assert!(requests[..first_write].iter().any(is_dry_run), "{write:?} had no dry run first");
    }
    let deployment = env.find("deployment widget -n widget-system --show-managed-fields");
    assert_eq!(deployment["metadata"]["labels"]["oplift.dev/subscription"], "widget");
    assert!(deployment["metadata"]["ownerReferences"].is_null());
    assert!(
        items(&deployment["metadata"]["managedFields"])
            .iter()
            .any(|e| e["manager"] == "oplift" && e["operation"] == "Apply")
    );
}

#[test]
#[ignore = "needs a cluster"]
fn an_object_that_the_server_refuses_blocks_before_any_write() {
    let bad =
        "{apiVersion: v1, kind: Service, metadata: {name: bad}, spec: {ports: [{port: 70000}]}}";
    let env = ClusterEnv::with_catalog(&[Widget::new("1.0.0").with(bad)]);
    let offset = env.audit_offset();
    env.subscribe("widget", "");
    env.await_not_ready("widget", "Blocked", &["Service widget-system/bad", "70000"]);
    assert_eq!(env.history("widget"), ["1.0.0 Blocked"]);
    env.assert_no_writes_since(offset);

    env.patch("opsub widget", "spec: {config: {patches: [{target: {kind: Service, name: bad}, patch: 'spec: {ports: [{port: 80}]}'}]}}");
    env.await_installed("widget", "1.0.0");
    assert_eq!(env.history("widget"), ["1.0.0 Complete"]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_crd_of_two_and_a_half_megabytes_is_installed() {
    let mut widget = Widget::new("1.0.0");
    // Mostly indentation, like the largest published CRD: etcd takes no more than 1.5 MiB.
    let field = json!({"type": "string", "description": "What a field of a pod template is for. ".repeat(3)});
    let fields: serde_json::Map<_, _> =
        (0..6500).map(|n| (format!("field{n}"), field.clone())).collect();
    let nested = (0..16).fold(
        json!(fields),
        |inner, _| json!({"template": {"type": "object", "properties": inner}}),
    );
    widget.crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"] =
        nested;
    let env = ClusterEnv::with_catalog(&[widget]);
    assert!(
        env.read("widget-1.0.0/manifests/customresourcedefinition_widgets.widget.example.yaml")
            .len()
            > 2_500_000
    );
    env.oplift("install widget").ok();
    assert_mentions(&env.find("crd widgets.widget.example").to_string(), &["field6499"]);
}

#[test]
#[ignore = "needs a cluster"]
fn ready_is_false_until_the_operator_runs() {
    let env = ClusterEnv::with_catalog(&[Widget::new("1.0.0").never_ready()]);
    env.subscribe("widget", "upgrade: {timeout: 3s}");
    env.await_object("opsub widget", |subscription| {
        assert_ne!(condition(subscription, "Ready")["status"], "True");
        condition(subscription, "Stalled")["message"]
            .as_str()
            .is_some_and(|message| message.contains("ImagePullBackOff"))
    });
    assert!(env.find("opsub widget")["status"]["installed"].is_null());
    assert_eq!(env.history("widget"), ["1.0.0 Failed"]);

    env.patch(
        "opsub widget",
        "spec: {config: {containers: [{name: operator, image: registry.example/fixed}]}}",
    );
    env.await_installed("widget", "1.0.0");
}

#[test]
#[ignore = "needs a cluster"]
fn a_plain_bundle_moves_to_the_chosen_namespace() {
    let env = ClusterEnv::with_catalog(&[Widget::new("1.0.0")]);
    env.oplift("install widget --namespace elsewhere").ok();
    assert!(env.find("deployment widget -n elsewhere").is_object());
    assert!(env.find("namespace widget-system").is_null());
    assert_eq!(env.find("clusterrolebinding widget")["subjects"][0]["namespace"], "elsewhere");
    let refusal = env.try_patch("opsub widget", "spec: {namespace: null}").unwrap_err();
    assert_mentions(&refusal.to_string(), &["spec.namespace is immutable"]);
    let refusal = env.try_patch("opsub widget", "spec: {package: other}").unwrap_err();
    assert_mentions(&refusal.to_string(), &["spec.package is immutable"]);
    // Stating the default, or no longer, changes nothing.
    env.patch("opsub widget", "spec: {package: widget}");
    env.patch("opsub widget", "spec: {package: null}");
    env.apply(&ClusterEnv::subscription("named", "package: gadget"));
    let refusal = env.try_patch("opsub named", "spec: null").unwrap_err();
    assert_mentions(&refusal.to_string(), &["spec.package is immutable"]);
}

#[test]
#[ignore = "needs a cluster"]
fn kubectl_shows_columns_events_and_explanations() {
    let env = ClusterEnv::with_catalog(&[Widget::new("1.0.0")]);
    env.apply("{apiVersion: oplift.dev/v1alpha1, kind: Subscription, metadata: {name: widget}}");
    env.await_installed("widget", "1.0.0");
    assert_mentions(
        &env.kubectl("get oplift"),
        &["INSTALLED", "PACKAGES", "PHASE", "Complete", "1.0.0", "Loaded"],
    );
    assert_mentions(
        &env.kubectl("describe opsub widget"),
        &["installing 1.0.0", "widget 1.0.0 is installed"],
    );
    assert_mentions(
        &env.kubectl("explain opsub.spec.uninstall.policy"),
        &["DeleteIfUnused (the default)"],
    );
    let plan = env.find("opplan widget-1");
    assert!(
        items(&plan["status"]["steps"])
            .contains(&json!({"action": "create", "object": "Deployment widget-system/widget"}))
    );
}

#[test]
#[ignore = "needs a cluster"]
fn own_writes_trigger_no_reconcile_but_an_edit_does() {
    let env =
        ClusterEnv::with_catalog(&[Widget::for_package("first", "1.0.0"), Widget::new("1.0.0")]);
    // The first one starts the watches.
    env.oplift("install first").ok();
    env.subscribe("widget", "");
    env.await_installed("widget", "1.0.0");
    let reconciles_since = |offset| {
        std::thread::sleep(std::time::Duration::from_secs(2));
        let requests = env.requests_since(offset);
        requests
            .iter()
            .filter(|it| {
                it.is_oplift_request() && it.verb == "get" && it.resource == "subscriptions"
            })
            .count()
    };
    wait("the controller to be idle", || reconciles_since(env.audit_offset()) == 0);

    let offset = env.audit_offset();
    env.kubectl("label crd/widgets.widget.example clusterrole/widget team=a");
    assert_eq!(reconciles_since(offset), 0);

    let offset = env.audit_offset();
    env.delete("clusterrole widget");
    env.await_object("clusterrole widget", serde_json::Value::is_object);
    assert_eq!(reconciles_since(offset), 1, "the repair's own write triggers no reconcile");
}
