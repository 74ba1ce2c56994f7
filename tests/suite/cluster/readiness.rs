//! When an operator is Ready, and the ways out of a rollout that has failed.

use serde_json::{Value, json};

use crate::support::{ClusterEnv, TestEnv, Widget, assert_mentions, condition, items, yaml};

type Case = (fn(&str) -> Widget, fn(&ClusterEnv));

const CASES: [Case; 4] = [
    (without_ca, ready_waits_for_a_ca_bundle),
    (with_job, a_failed_job_is_reported_and_runs_again_after_an_edit),
    (with_deadline, a_missed_deadline_is_reported_and_does_not_fail_the_rollback),
    (as_stateful_set, a_broken_stateful_set_takes_a_fix),
];

/// Each case has its own package, and they run side by side.
#[test]
#[ignore = "needs a cluster"]
fn ready_means_usable_and_a_failed_rollout_can_be_left() {
    let releases = CASES.map(|(release, _)| ["1.0.0", "1.1.0"].map(release));
    let env = ClusterEnv::with_catalog(releases.as_flattened());
    std::thread::scope(|scope| {
        for (_, run) in CASES {
            let env = &env;
            scope.spawn(move || run(env));
        }
    });
}

fn without_ca(version: &str) -> Widget {
    let mut widget = Widget::for_package("never-injected", version);
    widget.others[3]["webhooks"][0]["clientConfig"]["caBundle"] = "Cg==".into();
    widget.with("{apiVersion: never-injected.example/v1, kind: Widget, metadata: {name: issuer}}")
}

fn ready_waits_for_a_ca_bundle(env: &ClusterEnv) {
    let edit_ca = |operation: &str| {
        let patch = json!([{"op": operation, "path": "/webhooks/0/clientConfig/caBundle", "value": "Y2E="}]);
        env.kubectl(&format!(
            "patch validatingwebhookconfiguration never-injected --field-manager=injector --type=json --patch={patch}"
        ));
    };
    env.subscribe("never-injected", "version: 1.0.0");
    env.await_object("opsub never-injected", |it| {
        condition(it, "Ready").to_string().contains("caBundle")
    });
    assert!(env.find("widgets.never-injected.example issuer -n never-injected-system").is_object());
    edit_ca("add");
    env.await_installed("never-injected", "1.0.0");

    edit_ca("remove");
    env.await_not_ready("never-injected", "Unavailable", &["set spec.requireCABundles to false"]);
    env.patch("opsub never-injected", "spec: {requireCABundles: false}");
    env.await_installed("never-injected", "1.0.0");
}

fn with_job(version: &str) -> Widget {
    Widget::for_package("job", version).with(
        "{apiVersion: batch/v1, kind: Job, metadata: {name: setup}, spec: {backoffLimit: 0, ttlSecondsAfterFinished: 0,
           template: {spec: {restartPolicy: Never, containers: [{name: setup, image: registry.example/exits-with-error}]}}}}",
    )
}

fn a_failed_job_is_reported_and_runs_again_after_an_edit(env: &ClusterEnv) {
    let run = || env.uids(&["job setup -n job-system"]);
    let await_failure = || {
        let phrases = ["Job job-system/setup", "BackoffLimitExceeded", "exit code 1", "any edit"];
        env.await_not_ready("job", "RolloutFailed", &phrases);
        run()
    };
    env.subscribe("job", "version: 1.0.0");
    let first = await_failure();
    env.patch("opsub job", "spec: {upgrade: {timeout: 1h}}");
    assert_ne!(await_failure(), first);

    let fix = json!([{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "fixed"}]);
    env.patch(
        "opsub job",
        &format!("spec: {{config: {{patches: [{{target: {{kind: Job}}, patch: '{fix}'}}]}}}}"),
    );
    env.await_installed("job", "1.0.0");
    let for_first_release = run();
    env.oplift("upgrade job --to 1.1.0").ok();
    assert_ne!(run(), for_first_release);
}

fn with_deadline(version: &str) -> Widget {
    let mut widget = Widget::for_package("late", version);
    if version == "1.1.0" {
        widget = widget.never_ready();
        widget.deployment["spec"]["progressDeadlineSeconds"] = 1.into();
    }
    widget
}

fn a_missed_deadline_is_reported_and_does_not_fail_the_rollback(env: &ClusterEnv) {
    env.oplift("install late --version 1.0.0").ok();
    let failure = env.oplift("upgrade late --to 1.1.0");
    failure.refused(&["ProgressDeadlineExceeded", "(pod late-", "oplift rollback late"]);
    env.oplift("rollback late --yes").ok();
}

/// The first release is the broken one, so its pod has the set's current revision.
fn as_stateful_set(version: &str) -> Widget {
    let mut widget = Widget::for_package("set", version);
    if version == "1.0.0" {
        widget = widget.never_ready();
    }
    let claim = "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}";
    let changes = yaml(&format!(
        "{{kind: StatefulSet, spec: {{serviceName: set, updateStrategy: {{type: RollingUpdate}},
           volumeClaimTemplates: [{{metadata: {{name: data}}, {claim}}}],
           template: {{spec: {{volumes: [{{name: scratch, ephemeral: {{volumeClaimTemplate: {{{claim}}}}}}}]}}}}}}}}"
    ));
    json_patch::merge(&mut widget.deployment, &changes);
    widget
}

fn a_broken_stateful_set_takes_a_fix(env: &ClusterEnv) {
    env.subscribe("set", "version: 1.0.0, upgrade: {timeout: 1s}");
    env.await_reason("opsub set", "TimedOut");
    env.await_object("pvc set-0-scratch -n set-system", Value::is_object);
    let claims = env.uids(&["pvc -n set-system"]);
    let plan = env.oplift("plan set --to 1.1.0 -o json").json();
    let deletions = items(&plan["steps"]).iter().filter(|step| step["action"] == "delete");
    assert_mentions(&deletions.cloned().collect::<Value>().to_string(), &["Pod set-system/set-0"]);

    env.subscribe("set", "version: 1.1.0");
    env.await_installed("set", "1.1.0");
    assert_eq!(env.uids(&["pvc -n set-system"]), claims);
    let owner = &env.find("pvc set-0-scratch -n set-system")["metadata"]["ownerReferences"][0];
    assert_eq!(owner["uid"], env.find("pod set-0 -n set-system")["metadata"]["uid"]);
}
