//! Decides whether a workload, Job, Pod or APIService is ready, and if not, why.

pub mod ca_bundles;
pub(crate) mod fields;
pub mod pods;
pub mod stuck_pods;
mod task;
#[cfg(test)]
mod tests;
mod workload;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIServiceStatus;
use oplift_api::{Class, ObjectId, json::text};
use serde_json::Value;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rollout {
    /// Why the rollout is not complete. `None` once the current generation is fully available.
    pub pending: Option<Pending>,
    /// Whether any pod, of any generation, is ready.
    pub serving: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Pending {
    Waiting(String),
    /// By someone other than oplift. See [`accept_idle_workloads`].
    ScaledToZero,
    /// Kubernetes has given up, so waiting longer is pointless.
    Failed(String),
}

impl fmt::Display for Pending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Waiting(cause) | Self::Failed(cause) => f.write_str(cause),
            Self::ScaledToZero => f.write_str("someone scaled it to zero; scale it up again"),
        }
    }
}

impl Rollout {
    pub fn from_body(object: &Value) -> Self {
        let decoded = match text(&object["kind"]) {
            "Job" => task::job(object).map(Self::from_outcome),
            "Pod" => task::pod(object).map(Self::from_outcome),
            "APIService" => api_service(object).map(Self::from_outcome),
            "DaemonSet" => workload::daemon_set(object),
            "StatefulSet" => workload::stateful_set(object),
            "ReplicaSet" | "ReplicationController" => workload::replica_set(object),
            _ => workload::deployment(object),
        };
        decoded.unwrap_or_else(|error| {
            Self::from_outcome(Some(Pending::Waiting(format!(
                "its status cannot be read: {error}"
            ))))
        })
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.pending, Some(Pending::Failed(_)))
    }

    fn from_outcome(pending: Option<Pending>) -> Self {
        Self { serving: pending.is_none(), pending }
    }
}

/// An autoscaler, or the operator itself, may scale a part of the operator to zero. That part has
/// rolled out as long as another in its namespace runs. If none does, the operator cannot be used.
pub fn accept_idle_workloads(rollouts: &mut BTreeMap<ObjectId, Rollout>) {
    let serving = rollouts.iter().filter(|(id, it)| id.class() == Class::Workload && it.serving);
    let namespaces: BTreeSet<_> = serving.map(|(id, _)| id.namespace.clone()).collect();
    for (id, rollout) in rollouts {
        if rollout.pending == Some(Pending::ScaledToZero) && namespaces.contains(&id.namespace) {
            rollout.pending = None;
        }
    }
}

fn api_service(object: &Value) -> serde_json::Result<Option<Pending>> {
    let status: APIServiceStatus = fields::decode(object, "status")?;
    let available = status.conditions.into_iter().flatten().find(|it| it.type_ == "Available");
    Ok(match available {
        Some(available) if available.status == "True" => None,
        other => {
            let cause = other.and_then(|it| it.message);
            Some(Pending::Waiting(cause.unwrap_or_else(|| "it is not available".into())))
        }
    })
}
