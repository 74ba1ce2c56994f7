//! Why a pod does not run, in Kubernetes' words.

use k8s_openapi::api::core::v1::{ContainerState, ContainerStatus, PodStatus};
use oplift_api::json::text;
use serde_json::Value;

use super::fields;

/// `None` for a pod that runs, has succeeded, or is starting normally.
pub fn problem(pod: &Value) -> Option<String> {
    let cause = match fields::decode::<PodStatus>(pod, "status") {
        Ok(status) => cause(&status)?,
        Err(error) => format!("its status cannot be read: {error}"),
    };
    Some(about(pod, &cause))
}

/// For a rollout that has failed although no pod has a [`problem`], as with a failing probe.
pub fn unreadiness(pod: &Value) -> Option<String> {
    let status: PodStatus = fields::decode(pod, "status").ok()?;
    let cause = match status.conditions.iter().flatten().find(|it| it.type_ == "Ready") {
        Some(ready) if ready.status == "True" => return None,
        Some(ready) => explained(ready.reason.as_deref(), ready.message.as_deref()),
        None => None,
    };
    let phase = status.phase.filter(|phase| phase != "Succeeded")?;
    Some(about(pod, &cause.unwrap_or(phase)))
}

fn about(pod: &Value, cause: &str) -> String {
    format!("pod {}: {cause}", text(&pod["metadata"]["name"]))
}

fn cause(status: &PodStatus) -> Option<String> {
    let containers = status.init_container_statuses.iter().chain(&status.container_statuses);
    let mut conditions = status.conditions.iter().flatten();
    let unscheduled = conditions.find(|it| it.type_ == "PodScheduled" && it.status == "False");
    explained(status.reason.as_deref(), status.message.as_deref())
        .or_else(|| containers.flatten().find_map(container_problem))
        .or_else(|| explained(unscheduled?.reason.as_deref(), unscheduled?.message.as_deref()))
}

fn container_problem(container: &ContainerStatus) -> Option<String> {
    let state = container.state.as_ref()?;
    let Some(waiting) = &state.waiting else {
        return Some(format!("container {} {}", container.name, exit(state)?));
    };
    let reason = waiting.reason.as_deref();
    let reason = reason.filter(|it| !matches!(*it, "ContainerCreating" | "PodInitializing"));
    let cause = explained(reason, waiting.message.as_deref())?;
    Some(match container.last_state.as_ref().and_then(exit) {
        Some(exit) => format!("{cause}; it last {exit}"),
        None => cause,
    })
}

/// Without the termination message, which can be the end of the container's log.
fn exit(state: &ContainerState) -> Option<String> {
    let ended = state.terminated.as_ref().filter(|ended| ended.exit_code != 0)?;
    let reason = ended.reason.as_deref().unwrap_or("Error");
    Some(format!("ended with {reason}, exit code {}", ended.exit_code))
}

fn explained(reason: Option<&str>, message: Option<&str>) -> Option<String> {
    let reason = reason.filter(|reason| !reason.is_empty())?;
    Some(format!("{reason} {}", message.unwrap_or_default()).trim_end().into())
}
