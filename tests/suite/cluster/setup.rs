//! `oplift setup`. Its controller's pod is simulated here, and real in `real_pods`.

use serde_json::{Value, json};

use crate::support::{ClusterEnv, TestEnv, Widget, items, olm_api};

const SETUP: &str = "setup --image r.example/oplift:1";
const CONTROLLER: &str = "deployment oplift -n oplift-system";

fn container(env: &ClusterEnv) -> Value {
    env.find(CONTROLLER)["spec"]["template"]["spec"]["containers"][0].clone()
}

#[test]
#[ignore = "needs a cluster"]
fn it_installs_once_and_what_it_prints_is_what_it_applies() {
    let env = ClusterEnv::without_oplift();
    env.oplift("status").refused(&["oplift setup"]);
    env.oplift("setup").refused(&["cargo xtask image", "--image"]);
    let line = format!("{SETUP} --controller-namespace ops");
    env.oplift(&format!("{line} --dry-run")).exits(0, &["create", "Deployment ops/oplift"]);
    assert!(env.find("namespace ops").is_null());
    env.oplift(&line).exits(0, &["oplift runs in the namespace ops"]);

    let offset = env.audit_offset();
    assert_eq!(env.oplift("setup --controller-namespace ops -o json").json()["steps"], json!([]));
    assert!(env.requests_since(offset).iter().all(|it| !it.is_oplift_request() || !it.is_write()));
    let manifests = env.write(
        "oplift.yaml",
        env.oplift(&format!("{line} --dry-run -o yaml --kubeconfig absent")).ok(),
    );
    env.kubectl(&format!("apply --server-side -f {}", manifests.display()));
    assert_eq!(env.find("deployment oplift -n ops")["metadata"]["generation"], 1);
    env.oplift(SETUP).refused(&["--controller-namespace ops"]);
}

#[test]
#[ignore = "needs a cluster"]
fn it_takes_over_from_kustomize_keeps_settings_and_does_not_downgrade_unasked() {
    let env = ClusterEnv::without_oplift();
    env.kubectl(&format!("apply --server-side -k {}/deploy", testbed::workspace_root().display()));
    env.kubectl(&format!("set env {CONTROLLER} HTTPS_PROXY=proxy OPLIFT_CACHE_SIZE=2Gi"));
    env.patch(CONTROLLER, "spec: {replicas: 2, template: {metadata: {labels: {team: a}}}}");
    let before = container(&env);
    env.oplift(SETUP).ok();
    let after = container(&env);
    assert_eq!((&after["image"], &after["env"]), (&json!("r.example/oplift:1"), &before["env"]));
    let spec = &env.find(CONTROLLER)["spec"];
    assert_eq!(spec["replicas"], 2);
    assert_eq!(spec["template"]["metadata"]["labels"]["team"], "a");

    env.patch(CONTROLLER, "spec: {template: {spec: {securityContext: null}}}");
    env.oplift(SETUP).exits(0, &["update"]);
    assert_eq!(
        env.find(CONTROLLER)["spec"]["template"]["spec"]["securityContext"]["runAsNonRoot"],
        true
    );

    env.kubectl(&format!("annotate {CONTROLLER} --overwrite oplift.dev/controller-version=99.0.0"));
    env.oplift("setup --image r.example/oplift:0").refused(&["99.0.0", "--allow-downgrade"]);
    assert_eq!(container(&env), after);
    env.oplift("setup --image r.example/oplift:0 --allow-downgrade").ok();
    assert_eq!(container(&env)["image"], "r.example/oplift:0");
}

#[test]
#[ignore = "needs a cluster"]
fn operators_outlive_a_removal_with_or_without_a_controller_and_are_managed_again_after_it() {
    let mut env = ClusterEnv::with_catalog(&[Widget::new("1.0.0")]);
    env.subscribe("widget", "uninstall: {policy: DeleteAll}");
    env.await_installed("widget", "1.0.0");
    env.apply("{apiVersion: widget.example/v1, kind: Widget, metadata: {name: data, namespace: default}, spec: {size: 1}}");
    let running = |env: &ClusterEnv| {
        ["widget data", "deployment widget -n widget-system"]
            .map(|it| env.find(it)["metadata"]["uid"].as_str().unwrap().to_owned())
    };
    let before = running(&env);
    for has_controller in [true, false] {
        env.oplift(SETUP).ok();
        if !has_controller {
            env.stop_controller();
        }
        env.oplift("setup --remove").refused(&["--yes"]);
        let file = format!("saved-{has_controller}.yaml");
        env.oplift(&format!("setup --remove --yes --backup {file}"))
            .exits(0, &["kubectl apply -f"]);
        assert!(
            items(&env.find("crd")["items"]).iter().all(|it| it["spec"]["group"] != "oplift.dev")
        );
        assert!([CONTROLLER, "clusterrolebinding oplift"].iter().all(|it| env.find(it).is_null()));
        // A controller beside the cluster outlives the removal, and takes its Lease again.
        assert!(has_controller || env.find("lease oplift-leader -n oplift-system").is_null());
        env.oplift("setup --remove --yes").ok();
        assert_eq!(running(&env), before);

        if has_controller {
            env.stop_controller();
        }
        env.oplift(SETUP).ok();
        env.start_controller("");
        env.apply(&env.read(&file));
        env.await_installed("widget", "1.0.0");
        assert_eq!(running(&env), before);
    }
}

#[test]
#[ignore = "needs a cluster"]
fn a_missing_controller_and_one_of_another_version_are_named() {
    let env = ClusterEnv::without_controller();
    env.publish(&Widget::new("1.0.0"));
    env.catalog("main", "repositories: [$R/widget]");
    env.oplift("install widget").refused(&["does not run", "oplift setup"]);
    assert!(env.find("opsub widget").is_null());
    env.oplift("status").exits(0, &["oplift setup"]);

    let hold = |version: &str, seconds: u32| {
        let metadata = json!({"name": "oplift-leader", "namespace": "default", "annotations": {"oplift.dev/controller-version": version}});
        let renewed =
            format!("{:.6}", jiff::Timestamp::now() - jiff::SignedDuration::from_secs(30));
        let spec =
            json!({"holderIdentity": "old", "renewTime": renewed, "leaseDurationSeconds": seconds});
        env.apply(&json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec}).to_string());
    };
    hold("99.0.0", 15);
    env.oplift("install widget").refused(&["does not run", "oplift setup"]);
    env.oplift(SETUP).refused(&["99.0.0", "--allow-downgrade"]);
    hold("0.0.1", 300);
    env.oplift("status").exits(0, &["the controller is 0.0.1", "`oplift setup` upgrades it"]);
}

#[test]
#[ignore = "needs a cluster"]
fn an_interrupted_removal_goes_on_with_the_file_that_it_wrote() {
    if !testbed::run_long_test("an interrupted removal") {
        return;
    }
    let env = ClusterEnv::without_controller();
    env.catalog("main", "repositories: [$R/widget]");
    env.subscribe("widget", "");
    env.patch("opsub widget", "metadata: {finalizers: [example.com/held]}");
    let remove = "setup --remove --yes --backup saved.yaml";
    env.oplift(&format!("{remove} --timeout 1s")).refused(&["run the same command"]);
    let saved = env.read("saved.yaml");
    env.patch("opsub widget", "metadata: {finalizers: null}");

    env.patch("opcat main", "spec: {priority: 7}");
    env.oplift(remove).refused(&["nothing was deleted", "name a new file"]);
    env.patch("opcat main", "spec: {priority: null}");
    env.oplift(remove).exits(0, &["oplift is removed"]);
    assert_eq!(env.read("saved.yaml"), saved);
}

#[test]
#[ignore = "needs a cluster"]
fn it_waits_for_olms_api_and_a_removal_takes_only_its_own_finalizer() {
    let mut env = ClusterEnv::without_oplift();
    let line = format!("{SETUP} {}", olm_api::FLAGS);
    env.oplift(&format!("{line} --timeout 1s")).refused(&["still waiting"]);
    assert!(items(&container(&env)["args"]).contains(&json!("--olm-api")));
    env.kubectl(&format!("rollout status {CONTROLLER}"));
    env.oplift(&format!("{line} --timeout 1s"))
        .refused(&["still waiting for the CRD", olm_api::GROUP]);
    env.start_controller(olm_api::FLAGS);
    env.oplift(&line).ok();

    env.catalog_source("demo", &olm_api::gadgets()[..1]);
    env.olm_subscribe("operators", "gadget", "");
    env.await_state("operators", "gadget", "AtLatestKnown", "gadget.v1.0.0");
    let csv = "csv gadget.v1.0.0 -n operators";
    env.patch(csv, "metadata: {finalizers: [example.com/held, oplift.dev/olm-api]}");
    env.stop_controller();
    env.oplift("setup --remove --yes").exits(0, &["ClusterServiceVersion operators/gadget.v1.0.0"]);
    let left = &env.find(csv)["metadata"];
    assert!(left["deletionTimestamp"].is_string());
    assert!(items(&left["finalizers"]).contains(&json!("example.com/held")));
    assert!(!items(&left["finalizers"]).contains(&json!("oplift.dev/olm-api")));
}
