//! Whether a workload, job or APIService is ready, and if not, why.

use oplift_api::{
    json::{items, text},
    labels::FIELD_MANAGER,
};
use serde_json::Value;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rollout {
    /// What is still missing; `None` once this generation runs in full.
    pub pending: Option<String>,
    /// Whether any pod, of any generation, is ready.
    pub serving: bool,
}

impl Rollout {
    pub fn from_body(object: &Value) -> Self {
        let status = &object["status"];
        let number = |key: &str| status[key].as_i64().unwrap_or(0);
        let (wanted, updated, ready, total) = match text(&object["kind"]) {
            "Job" => {
                return Self::once(condition(object, "Complete").is_some(), || {
                    failure(object, "Failed")
                });
            }
            "Pod" => {
                return Self::once(
                    status["phase"] == "Succeeded" || condition(object, "Ready").is_some(),
                    || None,
                );
            }
            "APIService" => {
                let why = || {
                    items(&status["conditions"])
                        .first()
                        .map(|condition| text(&condition["message"]).into())
                };
                return Self::once(condition(object, "Available").is_some(), why);
            }
            "DaemonSet" => {
                let wanted = number("desiredNumberScheduled");
                (wanted, number("updatedNumberScheduled"), number("numberAvailable"), wanted)
            }
            _ => {
                let wanted = object["spec"]["replicas"].as_i64().unwrap_or(1);
                (wanted, number("updatedReplicas"), number("availableReplicas"), number("replicas"))
            }
        };
        // With this strategy nothing replaces old pods, so waiting for that would never end.
        let on_delete = object["spec"]["updateStrategy"]["type"] == "OnDelete";
        let pending = if number("observedGeneration")
            < object["metadata"]["generation"].as_i64().unwrap_or(0)
        {
            Some("its rollout has not started".into())
        } else if object["spec"]["replicas"] == 0 && !is_scaled_by_oplift(object) {
            Some("someone scaled it to zero; scale it up again".into())
        } else if let Some(refusal) =
            failure(object, "ReplicaFailure").filter(|_| ready < wanted || updated < wanted)
        {
            Some(refusal)
        } else if !on_delete && (updated < wanted || total > updated) {
            Some(format!(
                "{updated} of {wanted} pods are new, and {} old ones remain",
                (total - updated).max(0)
            ))
        } else {
            (ready < wanted).then(|| format!("{ready} of {wanted} pods are available"))
        };
        Self { pending, serving: ready > 0 }
    }

    fn once(done: bool, why: impl FnOnce() -> Option<String>) -> Self {
        Self {
            pending: (!done).then(|| why().unwrap_or_else(|| "it has not finished".into())),
            serving: done,
        }
    }
}

/// What keeps a pod from running, in Kubernetes' own words.
pub fn pod_problem(pod: &Value) -> Option<String> {
    let status = &pod["status"];
    let containers =
        items(&status["initContainerStatuses"]).iter().chain(items(&status["containerStatuses"]));
    let waiting = containers.map(|container| &container["state"]["waiting"]);
    let unscheduled = items(&status["conditions"])
        .iter()
        .filter(|c| c["type"] == "PodScheduled" && c["status"] == "False");
    let is_trouble = |state: &&Value| {
        !matches!(text(&state["reason"]), "" | "ContainerCreating" | "PodInitializing")
    };
    let state = waiting.chain(unscheduled).find(is_trouble)?;
    let last_error = format!(
        "pod {}: {} {}",
        text(&pod["metadata"]["name"]),
        text(&state["reason"]),
        text(&state["message"])
    );
    Some(last_error.trim_end().into())
}

/// Whether the number of replicas is the bundle's or the Subscription's own wish.
fn is_scaled_by_oplift(object: &Value) -> bool {
    let mut entries = items(&object["metadata"]["managedFields"]).iter();
    entries.any(|entry| {
        entry["manager"] == FIELD_MANAGER && entry["fieldsV1"]["f:spec"]["f:replicas"].is_object()
    })
}

fn condition<'a>(object: &'a Value, kind: &str) -> Option<&'a Value> {
    items(&object["status"]["conditions"])
        .iter()
        .find(|c| c["type"] == kind && c["status"] == "True")
}

fn failure(object: &Value, kind: &str) -> Option<String> {
    condition(object, kind).map(|condition| text(&condition["message"]).into())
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
    fn an_old_pod_serves_but_does_not_finish_a_rollout() {
        let rollout = deployment(
            1,
            "observedGeneration: 2, replicas: 2, updatedReplicas: 1, availableReplicas: 1",
        );
        assert!(rollout.serving && rollout.pending.is_some());
    }
}
