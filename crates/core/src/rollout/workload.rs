//! Judges workloads as `kubectl rollout status` does. Where Kubernetes replaces no pods, which is
//! under `OnDelete` and in a ReplicaSet, kubectl has no verdict, and the pods only have to be ready.

use k8s_openapi::api::apps::v1::{
    DaemonSetStatus, DeploymentCondition, DeploymentStatus, StatefulSetStatus,
    StatefulSetUpdateStrategy,
};
use serde_json::{Result, Value};

use super::{Pending, Rollout, fields};

const PARTITION_ADVICE: &str = ", and those below its partition keep their old template; to replace them, set its spec.updateStrategy.rollingUpdate.partition to 0 with spec.config.patches";

pub fn deployment(object: &Value) -> Result<Rollout> {
    let status: DeploymentStatus = fields::decode(object, "status")?;
    let (total, updated) = (status.replicas.unwrap_or(0), status.updated_replicas.unwrap_or(0));
    let (desired, available) = (replicas(object)?, status.available_replicas.unwrap_or(0));
    let missing = if updated < desired || total > updated {
        let old = total.saturating_sub(updated).max(0);
        Some(format!("{updated} of {desired} pods are new, and {old} old ones remain"))
    } else {
        shortfall(available, updated, "available")
    };
    let pending = missing.map(|missing| {
        let missing = replica_failure(&status).unwrap_or(missing);
        if object["spec"]["paused"] == true {
            Pending::Waiting(format!("{missing}, and it is paused; {}", how_to_resume(object)))
        } else if status.conditions.iter().flatten().any(|it| is_missed_deadline(object, it)) {
            Pending::Failed(format!("ProgressDeadlineExceeded: {missing}"))
        } else {
            Pending::Waiting(missing)
        }
    });
    Ok(rollout(object, pending, available))
}

/// Also for a ReplicationController. The status of both is a subset of a Deployment's.
pub fn replica_set(object: &Value) -> Result<Rollout> {
    let status: DeploymentStatus = fields::decode(object, "status")?;
    let available = status.available_replicas.unwrap_or(0);
    let missing = shortfall(available, replicas(object)?, "available")
        .map(|missing| replica_failure(&status).unwrap_or(missing));
    Ok(rollout(object, missing.map(Pending::Waiting), available))
}

/// kubectl counts its ready pods, and so does not wait for `minReadySeconds` after the last.
pub fn stateful_set(object: &Value) -> Result<Rollout> {
    let status: StatefulSetStatus = fields::decode(object, "status")?;
    let strategy: StatefulSetUpdateStrategy = fields::decode(&object["spec"], "updateStrategy")?;
    let (desired, ready) = (replicas(object)?, status.ready_replicas.unwrap_or(0));
    let updated = status.updated_replicas.unwrap_or(0);
    let partition = strategy.rolling_update.as_ref().and_then(|it| it.partition).unwrap_or(0);
    let outdated = match strategy.rolling_update {
        _ if fields::is_on_delete(object) => None,
        Some(_) => shortfall(updated, desired.saturating_sub(partition), "new"),
        None => (status.update_revision != status.current_revision)
            .then(|| format!("{updated} of {desired} pods are new")),
    };
    let keeps_old_pods = partition > 0 && status.update_revision != status.current_revision;
    let advice = if keeps_old_pods { PARTITION_ADVICE } else { "" };
    let missing = shortfall(ready, desired, "ready").map(|it| it + advice).or(outdated);
    Ok(rollout(object, missing.map(Pending::Waiting), ready))
}

pub fn daemon_set(object: &Value) -> Result<Rollout> {
    let status: DaemonSetStatus = fields::decode(object, "status")?;
    let desired = status.desired_number_scheduled;
    let missing = if fields::is_on_delete(object) {
        shortfall(status.number_ready, desired, "ready")
    } else {
        shortfall(status.updated_number_scheduled.unwrap_or(0), desired, "new")
            .or_else(|| shortfall(status.number_available.unwrap_or(0), desired, "available"))
    };
    Ok(rollout(object, missing.map(Pending::Waiting), status.number_ready))
}

/// Adds what holds for every kind.
fn rollout(object: &Value, pending: Option<Pending>, serving: i32) -> Rollout {
    let pending = if !fields::is_observed(object) {
        Some(Pending::Waiting("its rollout has not started".into()))
    } else if object["spec"]["replicas"] == 0 && !fields::is_set_by_oplift(object, "replicas") {
        pending.or(Some(Pending::ScaledToZero))
    } else {
        pending
    };
    Rollout { pending, serving: serving > 0 }
}

fn replicas(object: &Value) -> Result<i32> {
    Ok(fields::decode::<Option<i32>>(&object["spec"], "replicas")?.unwrap_or(1))
}

fn shortfall(count: i32, desired: i32, state: &str) -> Option<String> {
    (count < desired).then(|| format!("{count} of {desired} pods are {state}"))
}

/// Why pods cannot be created, such as a quota.
fn replica_failure(status: &DeploymentStatus) -> Option<String> {
    let mut conditions = status.conditions.iter().flatten();
    conditions.find(|it| it.type_ == "ReplicaFailure" && it.status == "True")?.message.clone()
}

/// The controller resets this condition only when it creates a ReplicaSet or sees progress. So after
/// a rollback, the condition of the failed generation can stand beside a current `observedGeneration`.
fn is_missed_deadline(object: &Value, condition: &DeploymentCondition) -> bool {
    let since = condition.last_update_time.as_ref().map(|time| time.0);
    let is_stale = since.is_some() && since <= fields::spec_written_at(object);
    condition.reason.as_deref() == Some("ProgressDeadlineExceeded") && !is_stale
}

/// A repair would undo `kubectl rollout resume` if the release sets the field.
fn how_to_resume(object: &Value) -> &'static str {
    if fields::is_set_by_oplift(object, "paused") {
        "set its spec.paused to false with spec.config.patches"
    } else {
        "resume it with `kubectl rollout resume`"
    }
}
