//! Finds the broken pods that keep a workload from taking a fix.
//!
//! A StatefulSet's rolling update waits for every pod to be ready before it replaces any. Under
//! `OnDelete`, and in a ReplicaSet, nothing is ever replaced. Such a pod has to be deleted.

use std::time::Duration;

use jiff::Timestamp;
use oplift_api::{
    Class, ObjectId,
    json::{self, items, text},
    kinds,
};
use oplift_format::object::Live;
use serde_json::Value;

use super::{fields, pods};
use crate::backoff;

/// How long a running pod of the last complete revision may be unready. It may only be restarting.
const LONGEST_UNREADY: Duration = Duration::from_secs(30);

/// A Deployment replaces its broken pods itself.
pub fn are_possible(id: &ObjectId) -> bool {
    id.class() == Class::Workload && !id.is(kinds::DEPLOYMENT)
}

/// `next` is the workload as it is about to be applied, for a plan that shows what will follow.
pub fn among(pods: &[Value], workload: &Value, next: Option<&Value>, now: Timestamp) -> Live {
    let changes_template = next
        .is_some_and(|next| !is_within(&next["spec"]["template"], &workload["spec"]["template"]));
    let is_stuck = |pod: &&Value| {
        is_controlled_by(pod, workload)
            && pod["metadata"]["deletionTimestamp"].is_null()
            && (changes_template || is_outdated(pod, workload))
            && holds_up(pod, workload, now)
    };
    let entry = |pod: &Value| {
        let live = json::metadata(pod);
        let name = text(&pod["metadata"]["name"]);
        (ObjectId::new(kinds::POD, live.namespace.as_deref(), name), live)
    };
    pods.iter().filter(is_stuck).map(entry).collect()
}

fn is_controlled_by(pod: &Value, workload: &Value) -> bool {
    let mut owners = items(&pod["metadata"]["ownerReferences"]).iter();
    owners.any(|owner| owner["controller"] == true && owner["uid"] == workload["metadata"]["uid"])
}

/// The pod that replaces an outdated one is not outdated, so no pod is deleted again and again.
fn is_outdated(pod: &Value, workload: &Value) -> bool {
    if !fields::is_observed(workload) {
        return false;
    }
    if workload["kind"] == kinds::STATEFUL_SET.name {
        return *revision(pod) != workload["status"]["updateRevision"];
    }
    // The other kinds' status names no revision.
    let created = fields::time(&pod["metadata"]["creationTimestamp"]);
    created.is_some() && created < fields::spec_written_at(workload)
}

fn holds_up(pod: &Value, workload: &Value, now: Timestamp) -> bool {
    let ready = items(&pod["status"]["conditions"]).iter().find(|it| it["type"] == "Ready");
    if ready.is_some_and(|ready| ready["status"] == "True") {
        return false;
    }
    let does_not_run = pod["status"]["phase"] == "Pending" || pods::problem(pod).is_some();
    match text(&workload["kind"]) {
        // Whoever chose this strategy decides when a pod that runs is replaced.
        _ if fields::is_on_delete(workload) => does_not_run,
        "ReplicaSet" | "ReplicationController" => does_not_run,
        "StatefulSet" if is_in_rolling_update(pod, workload) => {
            let since = ready
                .and_then(|ready| fields::time(&ready["lastTransitionTime"]))
                .or_else(|| fields::time(&pod["metadata"]["creationTimestamp"]));
            does_not_run
                || *revision(pod) != workload["status"]["currentRevision"]
                || since.is_some_and(|since| backoff::elapsed(since, now) > LONGEST_UNREADY)
        }
        _ => false,
    }
}

/// Below the partition, or without one, a deleted pod can come back with its old revision.
fn is_in_rolling_update(pod: &Value, set: &Value) -> bool {
    let spec = &set["spec"];
    let ordinal = text(&pod["metadata"]["name"]).rsplit('-').next().and_then(|it| it.parse().ok());
    let partition = spec["updateStrategy"]["rollingUpdate"]["partition"].as_i64();
    let (start, replicas) = (spec["ordinals"]["start"].as_i64(), spec["replicas"].as_i64());
    ordinal.zip(partition).is_some_and(|(ordinal, partition): (i64, i64)| {
        (partition..replicas.unwrap_or(1)).contains(&ordinal.saturating_sub(start.unwrap_or(0)))
    })
}

fn revision(pod: &Value) -> &Value {
    &pod["metadata"]["labels"]["controller-revision-hash"]
}

/// Whether `live` has every value of `desired`. The server adds defaults, and drops empty values.
fn is_within(desired: &Value, live: &Value) -> bool {
    match desired {
        Value::Null => true,
        Value::Object(fields) => fields.iter().all(|(key, value)| is_within(value, &live[key])),
        Value::Array(list) => list.iter().enumerate().all(|(at, item)| is_within(item, &live[at])),
        scalar => scalar == live || (live.is_null() && json::is_zero(scalar)),
    }
}
