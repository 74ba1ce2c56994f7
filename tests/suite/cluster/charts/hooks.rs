//! Hooks that fail, that are interrupted, and that must not run.

use super::{jobs_run, public_record};
use crate::{
    cluster::faults::BROKEN_API,
    support::{Chart, ClusterEnv, TestEnv, Widget, assert_mentions, wait},
};

fn chart(version: &str) -> Chart {
    Chart::new(&Widget::new(version))
        .hook("second", "{helm.sh/hook: 'pre-install,pre-upgrade', helm.sh/hook-weight: '10'}")
        .hook("third", "{helm.sh/hook: post-upgrade, helm.sh/hook-delete-policy: hook-failed}")
        .hook("wait", "{helm.sh/hook: 'pre-install,pre-upgrade', helm.sh/hook-weight: '9', helm.sh/hook-delete-policy: hook-succeeded}")
        .hook("wipe", "{helm.sh/hook: pre-delete}")
        .hook("test", "{helm.sh/hook: test}")
}

#[test]
#[ignore = "needs a cluster and Helm"]
fn each_hook_runs_once_and_a_failed_one_can_be_retried_or_skipped() {
    if !testbed::run_long_test("failing hooks") {
        return;
    }
    let mut env = ClusterEnv::simulated();
    let start = env.audit_offset();
    env.oplift(&format!("install {} --set wait=never-ready --no-wait", chart("1.0.0").write(&env)))
        .ok();
    let waits = |it: &serde_json::Value| {
        it["status"].to_string().contains("the hook Job widget-system/wait")
    };
    env.await_object("opsub widget", waits);
    env.kill_controller();
    let pod = || env.kubectl("get pods -n widget-system -l job-name=wait -o name");
    wait("the hook's pod", || !pod().is_empty());
    env.patch(
        &format!("{} -n widget-system --subresource=status", pod().trim()),
        "status: {phase: Succeeded}",
    );
    env.start_controller("");
    env.await_installed("widget", "1.0.0");
    assert_eq!(jobs_run(&env, start), ["wait", "second"]);

    let offset = env.audit_offset();
    let failing =
        "--set wait=job,second=exits-with-error,third=exits-with-error,wipe=exits-with-error";
    let retry = "annotate opsub widget --overwrite oplift.dev/refresh=";
    env.oplift(&format!("upgrade widget --chart {} {failing}", chart("1.1.0").write(&env)))
        .refused(&[
            "pre-upgrade hook",
            "kubectl logs -n widget-system job/second",
            retry,
            "spec.hooks to Skip",
        ]);
    assert!(env.writes_since(offset).iter().all(|it| it.resource != "deployments"));
    env.kubectl(&format!("{retry}1"));
    wait("the retry", || jobs_run(&env, offset).len() == 3);
    env.await_reason("opsub widget", "RolloutFailed");
    assert_eq!(jobs_run(&env, offset), ["wait", "second", "second"]);

    env.oplift("upgrade widget --set second=job").refused(&["post-upgrade hook"]);
    wait("the delete policy", || env.find("job third -n widget-system").is_null());
    env.oplift("upgrade widget --hooks Skip").ok();
    env.await_installed("widget", "1.1.0");
    assert_eq!(jobs_run(&env, offset)[3..], ["wait", "second", "third"]);

    env.oplift("uninstall widget --yes --hooks Run").refused(&["pre-delete hook", "job/wipe"]);
    let offset = env.audit_offset();
    env.oplift("uninstall widget --yes").refused(&["pre-delete hook"]);
    assert_eq!(jobs_run(&env, offset), ["wipe"]);
    assert!(env.find("deployment widget -n widget-system").is_object());
    let offset = env.audit_offset();
    env.patch("opsub widget", "spec: {uninstall: {policy: KeepData}}");
    env.await_object("opsub widget", serde_json::Value::is_null);
    assert_eq!(jobs_run(&env, offset), [""; 0]);
    assert_eq!(env.kubectl("get jobs -n widget-system -o name"), "");
    assert_mentions(&env.kubectl("get crd -o name"), &["widgets.widget.example"]);
}

#[test]
#[ignore = "needs a cluster and Helm"]
fn an_endless_hook_is_left_as_advised_and_a_refused_delete_hook_shows_no_value() {
    if !testbed::run_long_test("endless and refused hooks") {
        return;
    }
    let (env, value) = (ClusterEnv::simulated(), "correct-horse");
    // The API server quotes the policy that it refuses.
    let refused = "{apiVersion: v1, kind: Pod, metadata: {name: wipe, annotations: {helm.sh/hook: pre-delete}},
        spec: {restartPolicy: {{ .Values.secret }}, containers: [{name: a, image: a}]}}";
    let chart = Chart::new(&Widget::new("1.0.0"))
        .hook("wait", "{helm.sh/hook: pre-install}")
        .file("templates/wipe.yaml", &format!("---\n{refused}"))
        .write(&env);
    let start = env.audit_offset();
    env.oplift(&format!("install {chart} --set wait=never-ready,secret={value} --no-wait")).ok();
    env.patch("opsub widget", "spec: {upgrade: {timeout: 5s}}");
    let advice =
        ["`kubectl logs -n widget-system job/wait`", "delete it to run", "spec.hooks to Skip"];
    env.await_object("opsub widget", |it| it["status"].to_string().contains(advice[0]));
    env.await_not_ready("widget", "TimedOut", &advice);
    env.delete("job wait -n widget-system");
    wait("the second run", || jobs_run(&env, start).len() == 2);
    env.patch("opsub widget", "spec: {hooks: Skip, upgrade: null}");
    env.await_installed("widget", "1.0.0");

    env.oplift("uninstall widget --yes --hooks Run --no-wait").ok();
    env.await_object("opsub widget", |it| it["status"].to_string().contains("spec.restartPolicy"));
    assert!(!public_record(&env).contains(value));
}

#[test]
#[ignore = "needs a cluster and Helm"]
fn a_hook_is_cleaned_up_once_every_kind_can_be_listed() {
    let env = ClusterEnv::simulated();
    env.apply(BROKEN_API);
    let chart = Chart::new(&Widget::new("1.0.0"))
        .hook("after", "{helm.sh/hook: post-install, helm.sh/hook-delete-policy: hook-succeeded}");
    env.oplift(&format!("install {}", chart.write(&env))).ok();
    let job = "job after -n widget-system";
    assert!(env.find(job).is_object());
    env.kubectl("delete apiservice v1.broken.example");
    env.await_object(job, serde_json::Value::is_null);
}
