//! Operators that use each other's kinds, pass CRDs on, and want the same names.

use serde_json::Value;

use crate::support::{ClusterEnv, TestEnv, Widget, assert_mentions, condition, items, yaml};

const CRD: &str = "crd widgets.widget.example";

/// A package that ships the CRD of `widget`.
fn successor(package: &str, version: &str) -> Widget {
    Widget { crd: Widget::new(version).crd, ..Widget::for_package(package, version) }
}

fn consumer() -> Widget {
    Widget::for_package("consumer", "1.0.0").with(
        "{apiVersion: widget.example/v1, kind: Widget, metadata: {name: used, namespace: consumer-system}}",
    )
}

fn owner_of_crd(env: &ClusterEnv) -> Value {
    env.find(CRD)["metadata"]["labels"]["oplift.dev/package"].take()
}

#[test]
#[ignore = "needs a cluster"]
fn an_operator_is_needed_by_its_consumer_and_leaves_only_what_is_not_its_own() {
    let env = ClusterEnv::with_catalog(&[consumer(), Widget::new("1.0.0")]);
    let offset = env.audit_offset();
    env.apply(&["consumer", "widget"].map(|it| ClusterEnv::subscription(it, "")).join("\n---\n"));
    env.await_installed("consumer", "1.0.0");
    env.await_object("opsub widget", |it| it["status"]["neededBy"][0] == "consumer");
    env.oplift("uninstall widget --yes").refused(&["needed by Subscription consumer"]);

    let entry = |service: &str| {
        format!(
            "{{name: {service}.company.example, sideEffects: None, admissionReviewVersions: [v1],
              clientConfig: {{service: {{name: {service}, namespace: widget-system}}}}}}"
        )
    };
    for (name, entries) in [("mixed", &["widget", "policy"][..]), ("theirs", &["policy"])] {
        let entries = entries.iter().copied().map(entry).collect::<Vec<_>>().join(", ");
        env.apply(&format!(
            "{{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {{name: {name}}}, webhooks: [{entries}]}}"
        ));
    }
    env.apply(
        "{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.extra.example}, spec: {
          group: extra.example, version: v1, groupPriorityMinimum: 100, versionPriority: 1, service: {name: widget, namespace: widget-system}}}",
    );
    for namespace in ["default", "oplift-system", "consumer-system", "widget-system"] {
        env.kubectl(&format!("create secret generic everywhere -n {namespace} --from-literal=a=b"));
    }
    env.kubectl("delete opsub widget --wait=false");
    env.await_not_ready("widget", "InUse", &["needed by Subscription consumer"]);
    env.patch("opsub consumer", "spec: {dependencies: {externalPackages: [widget]}}");
    env.await_object("opsub widget", |it| {
        condition(it, "Ready")["message"].to_string().contains("Widget consumer-system/used")
    });
    env.kubectl("delete widgets.widget.example used -n consumer-system");
    env.await_object("opsub widget", Value::is_null);

    assert!(env.find("apiservice v1.extra.example").is_null());
    assert!(env.find("namespace widget-system").is_null());
    assert_mentions(&env.backups("widget"), &["everywhere"]);
    for name in ["mixed", "theirs"] {
        let left = env.find(&format!("validatingwebhookconfiguration {name}"));
        let names = items(&left["webhooks"]).iter().map(|it| &it["name"]).collect::<Vec<_>>();
        assert_eq!(names, ["policy.company.example"]);
    }
    let writes = env.writes_since(offset);
    let creates = writes.iter().filter(|it| it.resource == "widgets" && it.verb == "patch");
    assert_eq!(creates.count(), 1, "{writes:#?}");
}

#[test]
#[ignore = "needs a cluster"]
fn a_crd_passes_on_when_its_package_is_split_or_gone() {
    if !testbed::run_long_test("moving a CRD between packages") {
        return;
    }
    let own =
        "{apiVersion: widget.example/v1, kind: Widget, metadata: {name: own, namespace: default}}";
    let env = ClusterEnv::with_catalog(&[
        Widget::new("3.0.0").with(own),
        successor("apis", "1.0.0"),
        successor("lossy", "1.0.0").fields("{colour: {type: string}}"),
        successor("renamed", "0.1.0").with(own),
        consumer(),
    ]);
    env.oplift("install widget").ok();
    env.oplift("install consumer").ok();
    env.apply(&Widget::resource("mine", "{size: 3}"));
    let kept = [CRD, "widgets.widget.example mine", "widgets.widget.example own"];
    let uids = env.uids(&kept);

    let mut split = Widget::new("3.1.0");
    split.crd = Widget::for_package("other", "3.1.0").crd;
    let directory = env.build(&split);
    let needs = "{dependencies: [{type: olm.package, value: {packageName: apis, version: 1.0.0}}]}";
    std::fs::write(directory.join("metadata/dependencies.yaml"), yaml(needs).to_string()).unwrap();
    env.push(directory, "widget:3.1.0");
    env.await_installed("widget", "3.1.0");
    assert_eq!(owner_of_crd(&env), "apis");
    assert_eq!(env.uids(&kept), uids);

    env.oplift("uninstall consumer --yes").ok();
    env.oplift("uninstall widget --policy Orphan --yes").ok();
    env.oplift("install renamed").refused(&["Conflict", "KeepData"]);
    env.oplift("uninstall apis --policy KeepData --yes").ok();
    env.oplift("install lossy").refused(&["spec.size"]);
    env.oplift("install renamed").ok();
    assert_eq!(owner_of_crd(&env), "renamed");

    env.oplift("install widget").ok();
    env.oplift("uninstall widget --policy DeleteAll --yes").ok();
    assert_eq!(env.uids(&kept), uids);
}

#[test]
#[ignore = "needs a cluster"]
fn a_renamed_package_adopts_what_an_orphaning_uninstall_left() {
    if !testbed::run_long_test("renaming a package") {
        return;
    }
    let env = ClusterEnv::with_catalog(&[
        Widget::new("1.0.0"),
        Widget { package: "renamed".into(), ..Widget::new("2.0.0") },
    ]);
    env.oplift("install widget").ok();
    env.apply(&Widget::resource("mine", "{size: 3}"));
    let kept = [CRD, "widgets.widget.example mine", "deployment widget -n widget-system"];
    let uids = env.uids(&kept);
    env.oplift("uninstall widget --policy Orphan --yes").ok();
    env.subscribe("renamed", "namespace: widget-system");
    env.await_not_ready("renamed", "Conflict", &["set spec.adopt to true"]);
    env.patch("opsub renamed", "spec: {adopt: true}");
    env.await_installed("renamed", "2.0.0");
    assert_eq!((env.uids(&kept), owner_of_crd(&env)), (uids, "renamed".into()));
}

#[test]
#[ignore = "needs a cluster"]
fn operators_that_ship_each_others_kinds_can_be_installed_and_deleted_together() {
    if !testbed::run_long_test("operators that ship each other's kinds") {
        return;
    }
    let theirs = "{apiVersion: consumer.example/v1, kind: Widget, metadata: {name: back}}";
    let env = ClusterEnv::with_catalog(&[consumer(), Widget::new("1.0.0").with(theirs)]);
    let before = env.objects();
    for name in ["consumer", "widget"] {
        env.subscribe(name, "");
        env.await_not_ready(
            name,
            "Blocked",
            &["add its package to spec.dependencies.externalPackages"],
        );
    }
    env.patch("opsub widget", "spec: {dependencies: {externalPackages: [consumer]}}");
    env.await_installed("consumer", "1.0.0");
    env.await_object("widgets.consumer.example back -n widget-system", Value::is_object);
    env.patch("opsub widget", "spec: {dependencies: null}");
    env.await_installed("widget", "1.0.0");
    env.kubectl("delete opsub --all");
    env.await_only(&before);
}

#[test]
#[ignore = "needs a cluster"]
fn generated_names_avoid_those_of_others_and_then_stay() {
    if !testbed::run_long_test("names that are taken") {
        return;
    }
    let env = ClusterEnv::simulated();
    env.push_examples(&["1.0.0", "1.0.1"]);
    env.create_catalog(&["cache"]);
    env.kubectl("create namespace cache-system");
    let taken = [
        "service cache-operator-service -n cache-system",
        "validatingwebhookconfiguration validate.caches.example.oplift.dev",
    ];
    env.kubectl("create service clusterip cache-operator-service -n cache-system --tcp=1");
    env.apply("{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: validate.caches.example.oplift.dev}}");
    let before = taken.map(|what| env.find(what));
    env.oplift("install cache --version 1.0.0").ok();
    assert_eq!(taken.map(|what| env.find(what)), before);

    let own = ["service,secret,validatingwebhookconfiguration -A -l oplift.dev/package=cache"];
    let uids = env.uids(&own);
    for what in taken {
        env.kubectl(&format!("delete {what}"));
    }
    env.patch("opsub cache", "spec: {version: 1.0.1}");
    env.await_installed("cache", "1.0.1");
    assert_eq!(env.uids(&own), uids);
}
