//! Decides whether a workload, Job, Pod or APIService is ready, and if not, why.

use k8s_openapi::{
    api::{
        apps::v1::{DaemonSetStatus, DeploymentStatus, StatefulSetStatus},
        batch::v1::JobStatus,
        core::v1::PodStatus,
    },
    kube_aggregator::pkg::apis::apiregistration::v1::APIServiceStatus,
};
use oplift_api::{
    json::{items, text},
    labels::FIELD_MANAGER,
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rollout {
    /// Why the rollout is not complete. `None` once the current generation is fully available.
    pub pending: Option<String>,
    /// Whether any pod, of any generation, is ready.
    pub serving: bool,
}

/// The part of a workload's spec that affects readiness. The full types would decode the pod
/// template too, which makes the binary much larger.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct WorkloadSpec {
    replicas: Option<i32>,
    update_strategy: Option<UpdateStrategy>,
}

#[derive(Deserialize)]
struct UpdateStrategy {
    r#type: Option<String>,
}

/// What Deployments, StatefulSets and DaemonSets report about their pods.
struct ReplicaCounts {
    observed_generation: i64,
    desired: i32,
    updated: i32,
    available: i32,
    total: i32,
    /// The message of the `ReplicaFailure` condition.
    failure: Option<String>,
}

impl Rollout {
    pub fn from_body(object: &Value) -> Self {
        Self::decode(object).unwrap_or_else(|error| Self {
            pending: Some(format!("its status cannot be read: {error}")),
            serving: false,
        })
    }

    fn decode(object: &Value) -> serde_json::Result<Self> {
        match text(&object["kind"]) {
            "Job" => Ok(Self::from_job(decode_field(object, "status")?)),
            "Pod" => Ok(Self::from_pod(&decode_field(object, "status")?)),
            "APIService" => Ok(Self::from_api_service(decode_field(object, "status")?)),
            _ => Self::from_workload(object),
        }
    }

    fn from_job(status: JobStatus) -> Self {
        let conditions = status.conditions.unwrap_or_default();
        let find = |type_: &str| conditions.iter().find(|c| c.type_ == type_ && c.status == "True");
        let failure = find("Failed").map(|failed| failed.message.clone().unwrap_or_default());
        Self::from_outcome(find("Complete").is_some(), failure)
    }

    fn from_pod(status: &PodStatus) -> Self {
        let is_ready =
            status.conditions.iter().flatten().any(|c| c.type_ == "Ready" && c.status == "True");
        Self::from_outcome(is_ready || status.phase.as_deref() == Some("Succeeded"), None)
    }

    fn from_api_service(status: APIServiceStatus) -> Self {
        let conditions = status.conditions.unwrap_or_default();
        let is_available = conditions.iter().any(|c| c.type_ == "Available" && c.status == "True");
        let cause = conditions.first().map(|first| first.message.clone().unwrap_or_default());
        Self::from_outcome(is_available, cause)
    }

    fn from_outcome(is_done: bool, cause: Option<String>) -> Self {
        let pending = if is_done {
            None
        } else {
            Some(cause.unwrap_or_else(|| "it has not finished".into()))
        };
        Self { pending, serving: is_done }
    }

    fn from_workload(object: &Value) -> serde_json::Result<Self> {
        let spec: WorkloadSpec = decode_field(object, "spec")?;
        let generation: i64 = decode_field(&object["metadata"], "generation")?;
        let ReplicaCounts { observed_generation, desired, updated, available, total, failure } =
            ReplicaCounts::decode(object, spec.replicas.unwrap_or(1))?;
        // With this strategy nothing replaces old pods, so waiting for that would never end.
        let on_delete = spec
            .update_strategy
            .is_some_and(|strategy| strategy.r#type.as_deref() == Some("OnDelete"));
        let pending = if observed_generation < generation {
            Some("its rollout has not started".into())
        } else if spec.replicas == Some(0) && !is_scaled_by_oplift(object) {
            Some("someone scaled it to zero; scale it up again".into())
        } else if failure.is_some() && (available < desired || updated < desired) {
            failure
        } else if !on_delete && (updated < desired || total > updated) {
            let old = total.saturating_sub(updated).max(0);
            Some(format!("{updated} of {desired} pods are new, and {old} old ones remain"))
        } else if available < desired {
            Some(format!("{available} of {desired} pods are available"))
        } else {
            None
        };
        Ok(Self { pending, serving: available > 0 })
    }
}

impl ReplicaCounts {
    fn decode(workload: &Value, replicas: i32) -> serde_json::Result<Self> {
        Ok(match text(&workload["kind"]) {
            "DaemonSet" => {
                let status: DaemonSetStatus = decode_field(workload, "status")?;
                Self {
                    observed_generation: status.observed_generation.unwrap_or(0),
                    desired: status.desired_number_scheduled,
                    updated: status.updated_number_scheduled.unwrap_or(0),
                    available: status.number_available.unwrap_or(0),
                    total: status.desired_number_scheduled,
                    failure: None,
                }
            }
            "StatefulSet" => {
                let status: StatefulSetStatus = decode_field(workload, "status")?;
                Self {
                    observed_generation: status.observed_generation.unwrap_or(0),
                    desired: replicas,
                    updated: status.updated_replicas.unwrap_or(0),
                    available: status.available_replicas.unwrap_or(0),
                    total: status.replicas,
                    failure: None,
                }
            }
            _ => {
                let status: DeploymentStatus = decode_field(workload, "status")?;
                let failure = status
                    .conditions
                    .into_iter()
                    .flatten()
                    .find(|c| c.type_ == "ReplicaFailure" && c.status == "True");
                Self {
                    observed_generation: status.observed_generation.unwrap_or(0),
                    desired: replicas,
                    updated: status.updated_replicas.unwrap_or(0),
                    available: status.available_replicas.unwrap_or(0),
                    total: status.replicas.unwrap_or(0),
                    failure: failure.map(|condition| condition.message.unwrap_or_default()),
                }
            }
        })
    }
}

/// Why a pod is not running, as Kubernetes reports it.
pub fn pod_problem(pod: &Value) -> Option<String> {
    let name = text(&pod["metadata"]["name"]);
    let status: PodStatus = match decode_field(pod, "status") {
        Ok(status) => status,
        Err(error) => return Some(format!("pod {name}: its status cannot be read: {error}")),
    };
    let containers =
        status.init_container_statuses.into_iter().chain(status.container_statuses).flatten();
    let waiting = containers
        .filter_map(|container| container.state?.waiting)
        .map(|state| (state.reason, state.message));
    let unscheduled = status
        .conditions
        .into_iter()
        .flatten()
        .filter(|c| c.type_ == "PodScheduled" && c.status == "False")
        .map(|c| (c.reason, c.message));
    let (reason, message) = waiting
        .chain(unscheduled)
        .map(|(reason, message)| (reason.unwrap_or_default(), message.unwrap_or_default()))
        .find(|(reason, _)| {
            !matches!(reason.as_str(), "" | "ContainerCreating" | "PodInitializing")
        })?;
    Some(format!("pod {name}: {reason} {message}").trim_end().into())
}

/// An absent field decodes as the type's default.
fn decode_field<T: DeserializeOwned + Default>(parent: &Value, key: &str) -> serde_json::Result<T> {
    Option::<T>::deserialize(&parent[key]).map(Option::unwrap_or_default)
}

/// Whether oplift set `spec.replicas`, from the bundle or from `spec.config`.
fn is_scaled_by_oplift(object: &Value) -> bool {
    let mut entries = items(&object["metadata"]["managedFields"]).iter();
    entries.any(|entry| {
        entry["manager"] == FIELD_MANAGER && entry["fieldsV1"]["f:spec"]["f:replicas"].is_object()
    })
}

#[cfg(test)]
mod tests {
    use oplift_format::testing::yaml;

    use super::*;

    fn deployment(replicas: u32, status: &str) -> Rollout {
        let text = format!(
            "{{kind: Deployment, metadata: {{generation: 2}}, spec: {{replicas: {replicas}}}, status: {{{status}}}}}"
        );
        Rollout::from_body(&yaml(&text))
    }

    #[test]
    fn only_this_generation_in_full_is_ready() {
        let healthy = "replicas: 1, updatedReplicas: 1, availableReplicas: 1";
        assert_eq!(deployment(1, &format!("observedGeneration: 2, {healthy}")).pending, None);
        assert!(deployment(1, &format!("observedGeneration: 1, {healthy}")).pending.is_some());
        assert!(deployment(0, "observedGeneration: 2").pending.is_some());
    }

    #[test]
    fn a_status_that_does_not_decode_is_pending() {
        let rollout = deployment(
            1,
            "observedGeneration: 2, replicas: 1, updatedReplicas: 1, availableReplicas: one",
        );
        assert!(!rollout.serving);
        assert!(rollout.pending.unwrap().contains("cannot be read"));
    }

    #[test]
    fn each_kind_is_judged_by_its_own_status() {
        for (body, pending) in [
            (
                "kind: DaemonSet, status: {desiredNumberScheduled: 2, updatedNumberScheduled: 2, numberAvailable: 1}",
                Some("1 of 2 pods are available"),
            ),
            (
                "kind: StatefulSet, spec: {updateStrategy: {type: OnDelete}}, status: {availableReplicas: 1}",
                None,
            ),
            (
                "kind: Deployment, status: {conditions: [{type: ReplicaFailure, status: 'True', message: quota}]}",
                Some("quota"),
            ),
            (
                "kind: Job, status: {conditions: [{type: Failed, status: 'True', message: deadline}]}",
                Some("deadline"),
            ),
            ("kind: Job", Some("it has not finished")),
            ("kind: Pod, status: {phase: Succeeded}", None),
            ("kind: APIService, status: {conditions: [{type: Available, status: 'True'}]}", None),
        ] {
            let rollout = Rollout::from_body(&yaml(&format!("{{{body}}}")));
            assert_eq!(rollout.pending.as_deref(), pending, "{body}");
        }
    }

    #[test]
    fn a_waiting_container_explains_a_pod() {
        let pod = yaml(
            "{metadata: {name: p}, status: {containerStatuses: [{state: {waiting: {reason: ErrImagePull}}}]}}",
        );
        assert_eq!(pod_problem(&pod).unwrap(), "pod p: ErrImagePull");
    }

    #[test]
    fn an_old_pod_serves_but_does_not_finish_a_rollout() {
        let rollout = deployment(
            1,
            "observedGeneration: 2, replicas: 2, updatedReplicas: 1, availableReplicas: 1",
        );
        assert!(rollout.serving && rollout.pending.is_some());
    }
}
