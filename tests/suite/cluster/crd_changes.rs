//! Changes of a CRD that would erase or change a stored value in a way that its schema alone does not show.

use std::sync::{Mutex, mpsc};

use serde_json::json;
use testbed::proxy::Proxy;

use crate::support::{ClusterEnv, TestEnv, Widget, assert_mentions, findings, wait};

const WITHOUT_COLOUR: &str = "{size: {type: integer}}";
const CRD: &str = "crd widgets.widget.example";

#[test]
#[ignore = "needs a cluster"]
fn a_write_between_the_last_check_and_the_apply_is_saved() {
    let env = ClusterEnv::without_controller();
    let ((held, on_held), (release, on_release)) = (mpsc::channel(), mpsc::channel::<()>());
    let on_release = Mutex::new(on_release);
    let _proxy = Proxy::for_api_server(&env.cluster, "proxied", move |request| {
        let body = String::from_utf8_lossy(&request.body);
        if request.is_write()
            && request.uri.path().ends_with("/widgets.widget.example")
            && !body.contains("colour")
        {
            held.send(()).unwrap();
            on_release.lock().unwrap().recv().unwrap_or_default();
        }
        None
    });
    let _controller = env.spawn_controller("oplift", "--kubeconfig proxied");
    env.publish(&Widget::new("1.0.0"));
    env.publish(&Widget::new("1.1.0").fields(WITHOUT_COLOUR));
    env.create_catalog(&["widget"]);
    env.oplift("install widget --version 1.0.0").ok();
    env.apply(&Widget::resource("old", "{size: 1}"));

    env.patch("opsub widget", "spec: {version: 1.1.0}");
    wait("the apply of the CRD", || on_held.try_recv().is_ok());
    env.patch("widget old", "spec: {colour: red}");
    env.apply(&Widget::resource("new", "{colour: blue}"));
    drop(release);
    env.await_installed("widget", "1.1.0");
    assert_mentions(&env.backups("widget"), &["colour: red", "colour: blue"]);

    // The rollback restores the older CRD, so that the values can be stored again.
    env.oplift("rollback widget --yes").ok();
    let backup = env.write("saved.yaml", env.backups("widget"));
    env.oplift(&format!("restore -f {} --yes", backup.display())).ok();
    assert_eq!(env.find("widget old")["spec"], json!({"size": 1, "colour": "red"}));
}

#[test]
#[ignore = "needs a cluster"]
fn a_value_that_comes_from_a_default_keeps_it_and_a_rollback_keeps_a_field_in_use() {
    let default = |version, colour: &str| {
        Widget::new(version).fields(&format!(
            "{{size: {{type: integer}}, colour: {{type: string, default: {colour}}}}}"
        ))
    };
    let env = ClusterEnv::with_catalog(&[
        Widget::new("1.0.0").fields(WITHOUT_COLOUR),
        default("1.1.0", "red"),
        default("1.2.0", "blue"),
    ]);
    env.oplift("install widget --version 1.0.0").ok();
    env.apply(&Widget::resource("a", "{size: 1}"));
    env.oplift("upgrade widget --to 1.1.0").ok();
    env.await_object("widget a", |it| it["spec"]["colour"] == "red");
    env.oplift("upgrade widget --to 1.2.0").ok();
    wait("the new default", || {
        env.apply(&Widget::resource("b", "{size: 1}"));
        let colour = env.find("widget b")["spec"]["colour"].clone();
        env.kubectl("delete widget b");
        colour == "blue"
    });
    assert_eq!(env.find("widget a")["spec"]["colour"], "red");

    env.oplift("rollback widget --to 1.0.0 --yes").ok();
    assert_eq!(env.find("widget a")["spec"]["colour"], "red");
}

#[test]
#[ignore = "needs a cluster"]
fn conversion_that_the_operator_configured_survives_an_upgrade() {
    let with_default_conversion = |version| {
        let mut widget = Widget::new(version);
        widget.crd["spec"]["conversion"] = json!({"strategy": "None"});
        widget
    };
    let env = ClusterEnv::with_catalog(&["1.0.0", "1.1.0"].map(with_default_conversion));
    env.oplift("install widget --version 1.0.0").ok();
    env.patch(
        &format!("{CRD} --field-manager=operator"),
        "spec: {conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {service: {name: widget, namespace: widget-system}}}}}",
    );
    let injected = env.await_object(CRD, |crd| {
        crd["spec"]["conversion"]["webhook"]["clientConfig"]["caBundle"].is_string()
    });
    let conversion = injected["spec"]["conversion"].clone();
    env.oplift("upgrade widget --to 1.1.0").ok();
    assert_eq!(env.find(CRD)["spec"]["conversion"], conversion);
}

#[test]
#[ignore = "needs a cluster"]
fn accepting_an_unchecked_crd_saves_all_its_resources() {
    let env = ClusterEnv::with_catalog(&[
        Widget::new("1.0.0"),
        Widget::new("1.1.0").fields(WITHOUT_COLOUR),
    ]);
    env.oplift("install widget --version 1.0.0").ok();
    env.apply(&Widget::resource("red", "{colour: red}"));
    env.apply(&Widget::resource("plain", "{size: 7}"));
    let other = env.write("other.json", Widget::for_package("other", "1.0.0").crd.to_string());
    env.forbid("CREATE", "customresourcedefinitions", &format!("create -f {}", other.display()));
    env.patch("opsub widget", "spec: {version: 1.1.0}");
    env.await_reason("opsub widget", "Blocked");
    let status = env.find("opplan widget-2")["status"].clone();
    assert_eq!(
        findings(&status),
        [
            "block erased-field Widget default/red",
            "block stored-resources CustomResourceDefinition widgets.widget.example",
        ]
    );
    let ids = json!([status["findings"][0]["id"], status["findings"][1]["id"]]);
    env.patch("opsub widget", &format!("spec: {{upgrade: {{accept: {ids}}}}}"));
    env.await_installed("widget", "1.1.0");
    assert_mentions(&env.backups("widget"), &["colour: red", "size: 7"]);
}
