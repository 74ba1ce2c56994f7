//! Advice for a prune that waits, because the operator keeps adding an ownerReference.

use serde_json::Value;
use testbed::{Program, process::Run as _, proxy::Proxy};

use crate::support::{ClusterEnv, TestEnv, Widget, assert_mentions, condition};

const OWNER: &str = "configmap owner -n widget-system";
const KEY: &str = "secret key -n widget-system";

/// While the operator has replicas, it adds the reference again before each search for dependents.
fn with_operator(advice: &str, remedy: impl FnOnce(&ClusterEnv)) -> Value {
    let env = ClusterEnv::without_controller();
    let kubectl = |line: &str| {
        let mut kubectl = env.cluster.command(Program::Kubectl.path().unwrap());
        kubectl.args(line.split_whitespace()).current_dir(env.dir());
        kubectl
    };
    let commands = std::sync::Mutex::new([
        kubectl("get deployment widget -n widget-system -o jsonpath={.spec.replicas}"),
        kubectl(&format!("patch {KEY} --type=merge --patch-file=reference.json")),
    ]);
    let reference = env.dir().join("reference.json");
    let _proxy = Proxy::for_api_server(&env.cluster, "proxied", move |request| {
        let [replicas, add] = &mut *commands.lock().unwrap();
        if request.uri.path() == "/apis" && reference.exists() && replicas.read().unwrap() != "0" {
            add.read().unwrap();
        }
        None
    });
    let _controller = env.spawn_controller("oplift", "--kubeconfig proxied");
    env.publish(
        &Widget::new("1.0.0").with("{apiVersion: v1, kind: ConfigMap, metadata: {name: owner}}"),
    );
    env.publish(&Widget::new("1.1.0"));
    env.create_catalog(&["widget"]);
    env.oplift("install widget --version 1.0.0").ok();
    env.kubectl("create secret generic key -n widget-system --from-literal=a=b");
    env.write(
        "reference.json",
        format!(r#"{{"metadata": {{"ownerReferences": [{}]}}}}"#, env.owner(OWNER)),
    );

    env.patch("opsub widget", "spec: {version: 1.1.0}");
    let message = |it: &Value| condition(it, "Ready")["message"].to_string();
    let waiting = env.await_object("opsub widget", |it| message(it).contains("ownerReference"));
    assert_mentions(&message(&waiting), &[advice]);
    remedy(&env);
    env.await_installed("widget", "1.1.0");
    assert!(env.find(KEY).is_object());
    env.find(OWNER)
}

#[test]
#[ignore = "needs a cluster"]
fn the_operator_is_stopped_or_the_owner_kept() {
    if !testbed::run_long_test("an ownerReference that keeps coming back") {
        return;
    }
    let stop = |env: &ClusterEnv| env.patch("opsub widget", "spec: {config: {replicas: 0}}");
    assert!(with_operator("with spec.config.replicas", stop).is_null());
    let keep = |env: &ClusterEnv| {
        env.kubectl(&format!("annotate {OWNER} helm.sh/resource-policy=keep"));
    };
    assert!(with_operator("annotate that with helm.sh/resource-policy=keep", keep).is_object());
}
