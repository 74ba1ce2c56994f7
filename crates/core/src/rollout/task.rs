//! Judges Jobs and bare Pods by their outcome.

use k8s_openapi::api::{batch::v1::JobStatus, core::v1::PodStatus};
use serde_json::{Result, Value};

use super::{Pending, fields};

pub fn job(object: &Value) -> Result<Option<Pending>> {
    let status: JobStatus = fields::decode(object, "status")?;
    let mut conditions = status.conditions.into_iter().flatten().filter(|it| it.status == "True");
    // `Failed` follows `FailureTarget` only once the pods have stopped.
    let outcome =
        conditions.find(|it| matches!(it.type_.as_str(), "Complete" | "Failed" | "FailureTarget"));
    Ok(match outcome {
        Some(outcome) if outcome.type_ == "Complete" => None,
        Some(failure) => {
            let cause: Vec<String> = failure.reason.into_iter().chain(failure.message).collect();
            Some(Pending::Failed(cause.join(": ")))
        }
        None if object["spec"]["suspend"] != true => {
            Some(Pending::Waiting("it has not finished".into()))
        }
        // The release ships it for someone to start later.
        None if fields::is_set_by_oplift(object, "suspend") => None,
        None => Some(Pending::Waiting("someone has suspended it".into())),
    })
}

pub fn pod(object: &Value) -> Result<Option<Pending>> {
    let status: PodStatus = fields::decode(object, "status")?;
    let is_ready =
        status.conditions.iter().flatten().any(|it| it.type_ == "Ready" && it.status == "True");
    Ok(match status.phase.as_deref() {
        Some("Succeeded") => None,
        Some("Failed") => Some(Pending::Failed("it is not restarted".into())),
        _ if is_ready => None,
        _ => Some(Pending::Waiting("it is not ready".into())),
    })
}
