//! Reads whether workloads have rolled out, and why not.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, params::ListParams};
use oplift_api::{Class, ObjectId, SubscriptionStatus, kinds};
use oplift_core::{
    decide::Observation,
    plan::Progress,
    rollout::{self, Rollout},
};
use serde::Deserialize;
use serde_json::Value;

use super::objects;
use crate::client::{Client, CollectionPath, Error};

/// It looks only once: a watch on these objects triggers the next reconcile.
pub async fn check(client: &Client, ids: &[ObjectId]) -> Result<Progress, Error> {
    for id in ids {
        let Some(body) = objects::body(client, id).await? else {
            return Ok(Progress::Waiting(format!("waiting for {id}: it does not exist")));
        };
        if let Some(pending) = Rollout::from_body(&body).pending {
            let cause = pod_problem(client, id, &body).await?.map(|cause| format!(" ({cause})"));
            let cause = cause.unwrap_or_default();
            return Ok(Progress::Waiting(format!("waiting for {id}: {pending}{cause}")));
        }
    }
    Ok(Progress::Done)
}

/// The workloads in a Subscription's inventory.
pub fn workloads(status: &SubscriptionStatus) -> Vec<ObjectId> {
    status.inventory.iter().filter(|id| id.class() == Class::Workload).cloned().collect()
}

/// The workloads of each tenant that has any.
pub async fn by_tenant(
    client: &Client,
    observed: &Observation,
) -> Result<BTreeMap<String, Progress>, Error> {
    let mut tenants = BTreeMap::new();
    for tenant in observed.subscription.spec.active_tenants(&observed.status) {
        let mut own = workloads(&observed.status);
        own.retain(|id| id.namespace.as_ref() == Some(&tenant));
        if !own.is_empty() {
            tenants.insert(tenant, check(client, &own).await?);
        }
    }
    Ok(tenants)
}

async fn pod_problem(
    client: &Client,
    id: &ObjectId,
    workload: &Value,
) -> Result<Option<String>, Error> {
    let selector = LabelSelector::deserialize(&workload["spec"]["selector"]).ok();
    let Some(selector) = selector.and_then(|selector| Selector::try_from(selector).ok()) else {
        // A Pod has no selector.
        return Ok(rollout::pod_problem(workload));
    };
    let pods = CollectionPath::new(kinds::POD, id.namespace.as_deref());
    let pods: Vec<Value> = client.list(pods, ListParams::default().labels_from(&selector)).await?;
    Ok(pods.iter().find_map(rollout::pod_problem))
}
