//! A first install: its order, its dry run, and what the API shows of it.

use serde_json::json;

use crate::support::{Place, Widget, World, assert_mentions, condition, items, position, wait};

#[test]
#[ignore = "needs a cluster"]
fn everything_is_tried_first_and_then_written_in_order() {
    let gate = "{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, metadata: {name: pods}, webhooks: [{
        name: pods.widget.example, sideEffects: None, admissionReviewVersions: [v1],
        clientConfig: {service: {name: widget, namespace: widget-system}},
        rules: [{apiGroups: [''], apiVersions: [v1], resources: [pods], operations: [CREATE]}]}]}";
    let own = "{apiVersion: widget.example/v1, kind: Widget, metadata: {name: own}}";
    let world = World::offering(&[Widget::new("1.0.0").with(gate).with(own)]);
    let mark = world.mark();
    world.subscribe("widget", "");
    world.await_installed("widget", "1.0.0");

    let writes = world.writes_since(mark);
    let order = [
        "namespaces",
        "customresourcedefinitions",
        "serviceaccounts",
        "mutatingwebhookconfigurations",
        "deployments",
        "widgets",
    ];
    assert!(order.map(|resource| position(&writes, "patch", resource)).is_sorted(), "{writes:#?}");
    let armed = writes.iter().rposition(|write| write.name == "pods").unwrap();
    assert!(
        armed > position(&writes, "patch", "deployments"),
        "a webhook for pods gets its rules after the rollout"
    );
    assert_eq!(
        world.find("mutatingwebhookconfiguration pods")["webhooks"][0]["rules"][0]["resources"],
        json!(["pods"])
    );

    let requests = world.requests_since(mark);
    let first_write = requests
        .iter()
        .position(|r| r.resource == "namespaces" && r.verb == "patch" && !r.dry_run)
        .unwrap();
    for write in writes.iter().filter(|write| write.resource != "widgets") {
        let is_trial = |r: &testbed::AuditEntry| {
            r.dry_run && (&r.resource, &r.name) == (&write.resource, &write.name)
        };
        assert!(requests[..first_write].iter().any(is_trial), "{write:?} was not tried first");
    }
    let deployment = world.find("deployment widget -n widget-system --show-managed-fields");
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
    let world = World::offering(&[Widget::new("1.0.0").with(bad)]);
    let mark = world.mark();
    world.subscribe("widget", "");
    world.await_refusal("widget", "Blocked", &["Service widget-system/bad", "70000"]);
    assert_eq!(world.history("widget"), ["1.0.0 Blocked"]);
    world.assert_no_writes_since(mark);

    world.patch("opsub widget", "spec: {config: {patches: [{target: {kind: Service, name: bad}, patch: 'spec: {ports: [{port: 80}]}'}]}}");
    world.await_installed("widget", "1.0.0");
    assert_eq!(world.history("widget"), ["1.0.0 Complete"]);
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
    let world = World::offering(&[widget]);
    assert!(
        world
            .read("widget-1.0.0/manifests/customresourcedefinition_widgets.widget.example.yaml")
            .len()
            > 2_500_000
    );
    world.oplift("install widget").ok();
    assert_mentions(&world.find("crd widgets.widget.example").to_string(), &["field6499"]);
}

#[test]
#[ignore = "needs a cluster"]
fn ready_is_false_until_the_operator_runs() {
    let world = World::offering(&[Widget::new("1.0.0").never_ready()]);
    world.subscribe("widget", "upgrade: {timeout: 3s}");
    world.await_object("opsub widget", |subscription| {
        assert_ne!(condition(subscription, "Ready")["status"], "True");
        condition(subscription, "Stalled")["message"]
            .as_str()
            .is_some_and(|message| message.contains("ImagePullBackOff"))
    });
    assert!(world.find("opsub widget")["status"]["installed"].is_null());
    assert_eq!(world.history("widget"), ["1.0.0 Failed"]);

    world.patch(
        "opsub widget",
        "spec: {config: {containers: [{name: operator, image: registry.example/fixed}]}}",
    );
    world.await_installed("widget", "1.0.0");
}

#[test]
#[ignore = "needs a cluster"]
fn a_plain_bundle_moves_to_the_chosen_namespace() {
    let world = World::offering(&[Widget::new("1.0.0")]);
    world.oplift("install widget --namespace elsewhere").ok();
    assert!(world.find("deployment widget -n elsewhere").is_object());
    assert!(world.find("namespace widget-system").is_null());
    assert_eq!(world.find("clusterrolebinding widget")["subjects"][0]["namespace"], "elsewhere");
    let refusal = world.try_patch("opsub widget", "spec: {namespace: null}").unwrap_err();
    assert_mentions(&refusal.to_string(), &["spec.namespace is immutable"]);
    let refusal = world.try_patch("opsub widget", "spec: {package: other}").unwrap_err();
    assert_mentions(&refusal.to_string(), &["spec.package is immutable"]);
    // Stating the default, or no longer, changes nothing.
    world.patch("opsub widget", "spec: {package: widget}");
    world.patch("opsub widget", "spec: {package: null}");
    world.apply(&World::subscription("named", "package: gadget"));
    let refusal = world.try_patch("opsub named", "spec: null").unwrap_err();
    assert_mentions(&refusal.to_string(), &["spec.package is immutable"]);
}

#[test]
#[ignore = "needs a cluster"]
fn kubectl_shows_columns_events_and_explanations() {
    let world = World::offering(&[Widget::new("1.0.0")]);
    world.apply("{apiVersion: oplift.dev/v1alpha1, kind: Subscription, metadata: {name: widget}}");
    world.await_installed("widget", "1.0.0");
    assert_mentions(
        &world.kubectl("get oplift"),
        &["INSTALLED", "PACKAGES", "PHASE", "Complete", "1.0.0", "Loaded"],
    );
    assert_mentions(
        &world.kubectl("describe opsub widget"),
        &["installing 1.0.0", "widget 1.0.0 is installed"],
    );
    assert_mentions(
        &world.kubectl("explain opsub.spec.uninstall.policy"),
        &["the default, removes everything"],
    );
    let plan = world.find("opplan widget-1");
    assert!(
        items(&plan["status"]["steps"])
            .contains(&json!({"action": "create", "object": "Deployment widget-system/widget"}))
    );
}

#[test]
#[ignore = "needs a cluster"]
fn the_echo_of_an_install_is_no_news_but_an_edit_is() {
    let world = World::offering(&[Widget::of("first", "1.0.0"), Widget::new("1.0.0")]);
    // The first one starts the watches.
    world.oplift("install first").ok();
    world.subscribe("widget", "");
    world.await_installed("widget", "1.0.0");
    let passes_since = |mark| {
        std::thread::sleep(std::time::Duration::from_secs(2));
        let requests = world.requests_since(mark);
        requests
            .iter()
            .filter(|it| it.is_oplifts_work() && it.verb == "get" && it.resource == "subscriptions")
            .count()
    };
    wait("a rest", || passes_since(world.mark()) == 0);

    let mark = world.mark();
    world.kubectl("label crd/widgets.widget.example clusterrole/widget team=a");
    assert_eq!(passes_since(mark), 0);

    let mark = world.mark();
    world.kubectl("delete clusterrole widget");
    world.await_object("clusterrole widget", serde_json::Value::is_object);
    assert_eq!(passes_since(mark), 1, "the repair's own write brings no pass");
}
