use jiff::Timestamp;
use oplift_api::kinds;
use oplift_format::testing::{objects, yaml};
use serde_json::json;

use super::{ca_bundles::CaBundles, *};

/// Generation 2, which oplift wrote at 10:00:00 with the field `ours`, and which has been observed.
fn live(kind: &str, spec: &str, status: &str, ours: &str) -> Value {
    let mut live = yaml(&format!(
        "{{kind: {kind}, spec: {{{spec}}}, status: {{{status}}}, metadata: {{uid: w, generation: 2, managedFields: [
           {{manager: oplift, time: '2020-01-01T10:00:00Z', fieldsV1: {{'f:spec': {{'f:{ours}': {{}}}}}}}},
           {{manager: controller, time: '2020-01-01T12:00:00Z', fieldsV1: {{'f:status': {{}}}}}}]}}}}"
    ));
    if live["status"]["observedGeneration"].is_null() {
        live["status"]["observedGeneration"] = 2.into();
    }
    live
}

fn verdict(live: &Value) -> String {
    match Rollout::from_body(live).pending {
        None => "done".into(),
        Some(Pending::Failed(cause)) => format!("failed: {cause}"),
        Some(pending) => pending.to_string(),
    }
}

/// Each line is `spec | status | verdict`.
#[track_caller]
fn assert_verdicts(kind: &str, table: &str) {
    for line in table.lines().map(str::trim) {
        let columns: Vec<&str> = line.split('|').map(str::trim).collect();
        assert_eq!(verdict(&live(kind, columns[0], columns[1], "template")), columns[2], "{line}");
    }
}

#[test]
fn a_deployment_needs_all_of_this_generation_available() {
    assert_verdicts(
        "Deployment",
        "| replicas: 1, updatedReplicas: 1, availableReplicas: 1 | done
         | replicas: 1, updatedReplicas: 1, availableReplicas: 1, observedGeneration: 1 | its rollout has not started
         | replicas: 2, updatedReplicas: 1, availableReplicas: 1 | 1 of 1 pods are new, and 1 old ones remain
         minReadySeconds: 9 | replicas: 1, updatedReplicas: 1, readyReplicas: 1 | 0 of 1 pods are available
         | conditions: [{type: ReplicaFailure, status: 'True', message: quota}] | quota
         paused: true | replicas: 1, updatedReplicas: 1, availableReplicas: 1 | done
         paused: true | replicas: 1 | 0 of 1 pods are new, and 1 old ones remain, and it is paused; resume it with `kubectl rollout resume`
         | availableReplicas: one | its status cannot be read: invalid type: string \"one\", expected i32",
    );
    let paused = live("Deployment", "paused: true", "", "paused");
    assert!(verdict(&paused).ends_with("with spec.config.patches"));
}

#[test]
fn a_partition_is_named_where_it_may_hold_a_fix_back() {
    let set = |spec| verdict(&live("StatefulSet", spec, REVISIONS, "template"));
    assert!(set(ROLLING).ends_with("partition to 0 with spec.config.patches"));
    assert!(set("updateStrategy: {rollingUpdate: {partition: 0}}").ends_with("pods are ready"));
}

#[test]
fn a_progress_deadline_counts_only_if_it_was_missed_after_the_last_change() {
    let missed_at = |time: &str| {
        let status = format!(
            "replicas: 1, updatedReplicas: 1, conditions: [
               {{type: Progressing, status: 'False', reason: ProgressDeadlineExceeded, lastUpdateTime: '2020-01-01T{time}Z'}}]"
        );
        verdict(&live("Deployment", "", &status, "template"))
    };
    assert_eq!(
        missed_at("10:00:01"),
        "failed: ProgressDeadlineExceeded: 0 of 1 pods are available"
    );
    assert_eq!(missed_at("10:00:00"), "0 of 1 pods are available");
}

#[test]
fn a_stateful_set_is_judged_by_its_strategy() {
    assert_verdicts(
        "StatefulSet",
        "replicas: 3, updateStrategy: {rollingUpdate: {partition: 2}} | readyReplicas: 3, updatedReplicas: 1 | done
         replicas: 3, updateStrategy: {rollingUpdate: {partition: 1}} | readyReplicas: 3, updatedReplicas: 1 | 1 of 2 pods are new
         replicas: 3, updateStrategy: {rollingUpdate: {partition: 9}} | readyReplicas: 2 | 2 of 3 pods are ready
         minReadySeconds: 9, updateStrategy: {rollingUpdate: {partition: 0}} | readyReplicas: 1, updatedReplicas: 1 | done
         | readyReplicas: 1, currentRevision: a, updateRevision: b | 0 of 1 pods are new
         | readyReplicas: 1, currentRevision: b, updateRevision: b | done
         updateStrategy: {type: OnDelete} | readyReplicas: 1, currentRevision: a, updateRevision: b | done
         updateStrategy: {type: OnDelete} | | 0 of 1 pods are ready",
    );
}

#[test]
fn daemon_sets_and_replica_sets_count_their_pods() {
    assert_verdicts(
        "DaemonSet",
        "| desiredNumberScheduled: 0 | done
         | desiredNumberScheduled: 2, updatedNumberScheduled: 1, numberAvailable: 2 | 1 of 2 pods are new
         | desiredNumberScheduled: 2, updatedNumberScheduled: 2, numberAvailable: 1 | 1 of 2 pods are available
         updateStrategy: {type: OnDelete} | desiredNumberScheduled: 2, numberReady: 2 | done",
    );
    for kind in ["ReplicaSet", "ReplicationController"] {
        assert_verdicts(
            kind,
            "| replicas: 1, availableReplicas: 1 | done
             | replicas: 1 | 0 of 1 pods are available",
        );
    }
}

#[test]
fn jobs_pods_and_api_services_are_judged_by_their_outcome() {
    assert_verdicts(
        "Job",
        "| | it has not finished
         | conditions: [{type: Complete, status: 'True'}] | done
         | conditions: [{type: Failed, status: 'False'}] | it has not finished
         | conditions: [{type: FailureTarget, status: 'True', reason: DeadlineExceeded, message: late}] | failed: DeadlineExceeded: late
         suspend: true | | someone has suspended it",
    );
    assert_eq!(verdict(&live("Job", "suspend: true", "", "suspend")), "done");
    assert_verdicts(
        "Pod",
        "| phase: Succeeded | done
         | phase: Running, conditions: [{type: Ready, status: 'True'}] | done
         | phase: Running | it is not ready
         | phase: Failed, conditions: [{type: Ready, status: 'True'}] | failed: it is not restarted",
    );
    assert_verdicts(
        "APIService",
        "| conditions: [{type: Available, status: 'True'}] | done
         | conditions: [{type: Available, status: 'False', message: no endpoints}] | no endpoints",
    );
}

#[test]
fn zero_replicas_have_rolled_out_unless_someone_has_stopped_the_whole_operator() {
    assert_eq!(verdict(&live("Deployment", "replicas: 0", "", "replicas")), "done");
    let deployment = |namespace, name, spec, status| {
        let rollout = Rollout::from_body(&live("Deployment", spec, status, "template"));
        (ObjectId::new(kinds::DEPLOYMENT, Some(namespace), name), rollout)
    };
    let mut rollouts = BTreeMap::from([
        deployment("a", "operator", "", "replicas: 1, updatedReplicas: 1, availableReplicas: 1"),
        deployment("a", "worker", "replicas: 0", ""),
        deployment("b", "operator", "replicas: 0", ""),
    ]);
    accept_idle_workloads(&mut rollouts);
    let pending: Vec<_> = rollouts.into_values().map(|it| it.pending).collect();
    assert_eq!(pending, [None, None, Some(Pending::ScaledToZero)]);
}

#[test]
fn a_pod_is_explained_without_its_log() {
    let pod = |status: &str| yaml(&format!("{{metadata: {{name: p}}, status: {{{status}}}}}"));
    let container =
        |fields| pods::problem(&pod(&format!("containerStatuses: [{{name: c, {fields}}}]")));
    assert_eq!(container("state: {waiting: {reason: ContainerCreating}}"), None);
    assert_eq!(container("state: {terminated: {exitCode: 0}}"), None);
    assert_eq!(
        container("state: {terminated: {exitCode: 3, reason: Error, message: password}}").unwrap(),
        "pod p: container c ended with Error, exit code 3"
    );
    assert_eq!(
        container("state: {waiting: {reason: CrashLoopBackOff}}, lastState: {terminated: {exitCode: 137, reason: OOMKilled}}").unwrap(),
        "pod p: CrashLoopBackOff; it last ended with OOMKilled, exit code 137"
    );
    assert_eq!(
        pods::problem(&pod("reason: Evicted, message: disk")).unwrap(),
        "pod p: Evicted disk"
    );
    let probing = pod(
        "phase: Running, conditions: [{type: Ready, status: 'False', reason: ContainersNotReady}]",
    );
    assert_eq!(pods::problem(&probing), None);
    assert_eq!(pods::unreadiness(&probing).unwrap(), "pod p: ContainersNotReady");
}

const PENDING: &str = "phase: Pending";
const READY: &str = "phase: Running, conditions: [{type: Ready, status: 'True'}]";
const JUST_UNREADY: &str = "phase: Running, conditions: [{type: Ready, status: 'False', lastTransitionTime: '2020-01-01T10:00:50Z'}]";
const LONG_UNREADY: &str = "phase: Running";
const ROLLING: &str = "replicas: 3, updateStrategy: {rollingUpdate: {partition: 1}}";
const REVISIONS: &str = "currentRevision: old, updateRevision: new";

fn pod(ordinal: u8, revision: &str, status: &str) -> Value {
    yaml(&format!(
        "{{status: {{{status}}}, metadata: {{name: w-{ordinal}, creationTimestamp: '2020-01-01T09:00:00Z',
           labels: {{controller-revision-hash: {revision}}}, ownerReferences: [{{uid: w, controller: true}}]}}}}"
    ))
}

fn is_stuck(pod: Value, workload: &Value, next: Option<&Value>) -> bool {
    let now: Timestamp = "2020-01-01T10:01:00Z".parse().unwrap();
    !stuck_pods::among(&[pod], workload, next, now).is_empty()
}

#[test]
fn a_pod_is_stuck_only_if_it_is_broken_and_its_successor_would_differ() {
    let on_delete = "updateStrategy: {type: OnDelete}";
    for (spec, ordinal, revision, status, expected) in [
        (ROLLING, 2, "failed", PENDING, true),
        (ROLLING, 2, "failed", JUST_UNREADY, true),
        (ROLLING, 2, "failed", READY, false),
        (ROLLING, 2, "new", PENDING, false),
        (ROLLING, 2, "old", PENDING, true),
        (ROLLING, 2, "old", JUST_UNREADY, false),
        (ROLLING, 2, "old", LONG_UNREADY, true),
        (ROLLING, 0, "old", PENDING, false),
        ("updateStrategy: {type: RollingUpdate}", 0, "old", PENDING, false),
        (on_delete, 0, "old", PENDING, true),
        (on_delete, 0, "old", LONG_UNREADY, false),
    ] {
        let set = live("StatefulSet", spec, REVISIONS, "template");
        let stuck = is_stuck(pod(ordinal, revision, status), &set, None);
        assert_eq!(stuck, expected, "{spec}, {ordinal}, {revision}, {status}");
    }

    let unobserved = format!("{REVISIONS}, observedGeneration: 1");
    assert!(!is_stuck(
        pod(2, "old", PENDING),
        &live("StatefulSet", ROLLING, &unobserved, ""),
        None
    ));
    let mut anothers = pod(2, "old", PENDING);
    anothers["metadata"]["ownerReferences"][0]["uid"] = "other".into();
    assert!(!is_stuck(anothers, &live("StatefulSet", ROLLING, REVISIONS, ""), None));
}

#[test]
fn a_replica_sets_pod_is_outdated_if_it_is_older_than_the_spec() {
    let (set, mut successor) = (live("ReplicaSet", "", "", "template"), pod(0, "none", PENDING));
    assert!(is_stuck(successor.clone(), &set, None));
    assert!(!is_stuck(successor.clone(), &live("DaemonSet", "", "", "template"), None));
    successor["metadata"]["creationTimestamp"] = "2020-01-01T10:00:00Z".into();
    assert!(!is_stuck(successor, &set, None));
}

#[test]
fn a_new_template_is_foreseen_to_leave_a_broken_pod_stuck() {
    let spec = format!("{ROLLING}, template: {{containers: [{{image: a, defaulted: x}}]}}");
    let set = live("StatefulSet", &spec, REVISIONS, "template");
    let next =
        |image| json!({"spec": {"template": {"containers": [{"image": image, "stdin": false}]}}});
    assert!(is_stuck(pod(2, "new", PENDING), &set, Some(&next("b"))));
    assert!(!is_stuck(pod(2, "new", PENDING), &set, Some(&next("a"))));
}

#[test]
fn only_a_fail_closed_webhook_on_a_service_of_the_release_needs_a_ca_bundle() {
    let release = |object: &str| {
        let service = "{apiVersion: v1, kind: Service, metadata: {name: own, namespace: ns}}";
        objects(&format!("{object}\n---\n{service}"))
    };
    let admission = |fields: &str| {
        release(&format!(
            "{{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, metadata: {{name: w}},
               webhooks: [{{name: a, {fields}}}]}}"
        ))
    };
    let own = "service: {name: own, namespace: ns}";
    let fails_open = admission(&format!("failurePolicy: Ignore, clientConfig: {{{own}}}"));
    let awaited = CaBundles::from_release(&fails_open).unwrap();
    assert_eq!(awaited.missing_in(fails_open[0].body()), None);
    for (client, is_missing) in [
        (own, true),
        (&format!("{own}, caBundle: Cg=="), true),
        (&format!("{own}, caBundle: Y2E="), false),
        ("service: {name: own, namespace: other}", false),
        ("url: 'https://hooks.example'", false),
    ] {
        let objects = admission(&format!("clientConfig: {{{client}}}"));
        assert_eq!(CaBundles::from_release(&objects).is_some(), is_missing, "{client}");
        assert_eq!(awaited.missing_in(objects[0].body()).is_some(), is_missing, "{client}");
    }

    let converting = release(&format!(
        "{{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {{name: ks.g.example}},
           spec: {{conversion: {{strategy: Webhook, webhook: {{clientConfig: {{{own}}}}}}}}}}}"
    ));
    let missing = CaBundles::from_release(&converting).unwrap().missing_in(converting[0].body());
    assert!(missing.unwrap().contains("the conversion webhook of CustomResourceDefinition ks."));
}
