//! Reads whether an operator can be used, and why not. Each function looks only once: a watch on
//! these objects triggers the next reconcile.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, params::ListParams};
use oplift_api::{Class, ObjectId, SubscriptionStatus, kinds};
use oplift_core::{
    decide::Observation,
    plan::Progress,
    rollout::{self, Pending, Rollout, ca_bundles::CaBundles, pods},
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::objects;
use crate::client::{Client, CollectionPath, Error};

/// One that has failed is reported before any that is only waited for.
pub async fn check(client: &Client, ids: &[ObjectId]) -> Result<Progress, Error> {
    let bodies = objects::bodies(client, &ids.iter().cloned().collect()).await?;
    let bodies: BTreeMap<_, _> = bodies.iter().map(|it| (ObjectId::from_body(it), it)).collect();
    if let Some(id) = ids.iter().find(|id| !bodies.contains_key(id)) {
        return Ok(Progress::Waiting(format!("waiting for {id}: it does not exist")));
    }
    let mut rollouts = bodies.iter().map(|(id, it)| (id.clone(), Rollout::from_body(it))).collect();
    rollout::accept_idle_workloads(&mut rollouts);
    let pending = rollouts.iter().filter_map(|(id, it)| Some((id, it.pending.as_ref()?)));
    let Some((id, pending)) = pending.min_by_key(|(_, it)| !matches!(it, Pending::Failed(_)))
    else {
        return Ok(Progress::Done);
    };

    let pods = pods_of(client, id, bodies[id]).await?;
    let problem = pods.iter().find_map(pods::problem);
    let bracketed = |cause: Option<String>| cause.map(|it| format!(" ({it})")).unwrap_or_default();
    if !matches!(pending, Pending::Failed(_)) {
        return Ok(Progress::Waiting(format!("waiting for {id}: {pending}{}", bracketed(problem))));
    }
    let cause = bracketed(problem.or_else(|| pods.iter().find_map(pods::unreadiness)));
    let retry = match id.class() {
        Class::Task => "; any edit of the Subscription's spec runs it again",
        _ => "",
    };
    Ok(Progress::Failed(format!("{id} has failed: {pending}{cause}{retry}")))
}

pub async fn ca_bundles(client: &Client, awaited: &CaBundles) -> Result<Progress, Error> {
    let live = objects::bodies(client, &awaited.objects).await?;
    Ok(live.iter().find_map(|it| awaited.missing_in(it)).map_or(Progress::Done, Progress::Waiting))
}

/// The installed operator, judged by its inventory, for when no plan can be made.
pub async fn inventory_progress(
    client: &Client,
    observed: &Observation,
) -> Result<Progress, Error> {
    let inventory = &observed.status.inventory;
    let is_judged = |id: &&ObjectId| matches!(id.class(), Class::Workload | Class::ApiService);
    let judged: Vec<ObjectId> = inventory.iter().filter(is_judged).cloned().collect();
    let progress = check(client, &judged).await?;
    if progress != Progress::Done || !observed.subscription.spec.requires_ca_bundles() {
        return Ok(progress);
    }
    ca_bundles(client, &CaBundles::from_inventory(inventory.iter())).await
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

/// The pods that an object's selector matches. A Pod stands for itself.
pub async fn pods_of(client: &Client, id: &ObjectId, live: &Value) -> Result<Vec<Value>, Error> {
    let selector = match (id.kind.as_str(), &live["spec"]["selector"]) {
        ("Pod", _) => return Ok(vec![live.clone()]),
        ("ReplicationController", labels) => &json!({"matchLabels": labels}),
        (_, selector) => selector,
    };
    let selector = LabelSelector::deserialize(selector).ok();
    let Some(selector) = selector.and_then(|selector| Selector::try_from(selector).ok()) else {
        return Ok(Vec::new());
    };
    let pods = CollectionPath::new(kinds::POD, id.namespace.as_deref());
    client.list(pods, ListParams::default().labels_from(&selector)).await
}
