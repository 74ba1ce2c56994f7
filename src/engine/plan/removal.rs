//! The checked plans that uninstall an operator, or one tenant's instance of it.

use std::collections::BTreeSet;

use oplift_api::{
    Class, ObjectId, UninstallPolicy,
    conditions::{Reportable, StatusMessage},
    kinds,
};
use oplift_core::{
    decide::Observation,
    dependency::dependents,
    ownership,
    plan::uninstall::{self, UninstallState},
};
use oplift_format::object::{Crd, Live};

use super::{Block, CheckedPlan};
use crate::{
    client::{self, Client},
    engine::{
        Engine,
        error::Error,
        read::{objects, resources},
    },
};

pub async fn uninstall(
    engine: &Engine,
    observed: &Observation,
    policy: UninstallPolicy,
) -> Result<CheckedPlan, Error> {
    if policy == UninstallPolicy::Orphan {
        let crds = read_crds(&engine.client, &observed.status.inventory).await?;
        let plan =
            uninstall::plan(&UninstallState { crds, ..UninstallState::default() }, policy).plan;
        return Ok(CheckedPlan { plan, ..CheckedPlan::default() });
    }
    let subscription = &observed.subscription;
    let state = read_state(&engine.client, observed).await?;
    let in_use = |resources: &[ObjectId]| uninstall::in_use(subscription.name(), resources);
    let mut checked = plan(&engine.client, state, policy, None, in_use).await?;
    if checked.block.is_none() {
        let needed = dependents::check_dependents(subscription, &observed.others);
        checked.block = needed.map(|error| Block {
            cause: error.status_message(),
            resource: None,
            api_error: None,
        });
    }
    Ok(checked)
}

pub async fn tenant(
    engine: &Engine,
    observed: &Observation,
    tenant: &str,
) -> Result<CheckedPlan, Error> {
    let mut state = read_state(&engine.client, observed).await?;
    state.narrow_to_tenant(tenant);
    let in_use = |resources: &[ObjectId]| uninstall::tenant_in_use(tenant, resources);
    plan(&engine.client, state, observed.uninstall_policy(), Some(tenant), in_use).await
}

async fn plan(
    client: &Client,
    mut state: UninstallState,
    policy: UninstallPolicy,
    tenant: Option<&str>,
    in_use: impl Fn(&[ObjectId]) -> Option<StatusMessage>,
) -> Result<CheckedPlan, Error> {
    if policy != UninstallPolicy::Orphan {
        state.webhooks = resources::webhooks(client, &state.webhook_matcher()).await?;
        // Reading the resources may need the operator's conversion webhook. A block makes the
        // controller repair the operator.
        if let Err(error) = add_resources(client, &mut state, policy, tenant).await {
            let error = Error::Api(error).reportable()?;
            let (cause, api_error) = (error.status_message(), error.api_class());
            let block = Some(Block { cause, resource: None, api_error });
            return Ok(CheckedPlan { block, ..CheckedPlan::default() });
        }
    }
    let removal = uninstall::plan(&state, policy);
    let resource = removal.in_use.first().cloned();
    Ok(CheckedPlan {
        block: in_use(&removal.in_use).map(|cause| Block { cause, resource, api_error: None }),
        plan: removal.plan,
        removed: state,
        ..CheckedPlan::default()
    })
}

/// An operator's live objects, without its custom resources.
async fn read_state(client: &Client, observed: &Observation) -> Result<UninstallState, Error> {
    let Observation { subscription, status, .. } = observed;
    let package = subscription.package();
    let external = subscription.spec.dependencies.clone().unwrap_or_default().external_api_groups;
    let is_left_to_another = |id: &ObjectId| {
        id.is(kinds::CRD) && external.iter().any(|group| group == Crd::group_in(&id.name))
    };
    let inventory = status.inventory.iter().filter(|id| !is_left_to_another(id)).cloned().collect();

    let live = objects::metadata(client, package, &inventory).await?;
    let (owned, disowned): (Live, Live) =
        live.into_iter().partition(|(_, live)| ownership::has_package_label(live, package));
    let crds = read_crds(client, &owned.keys().cloned().collect()).await?;
    let all_crds = resources::built_in(client, kinds::CRD, None).await?;
    Ok(UninstallState {
        disowned: disowned.into_keys().collect(),
        all_crds: all_crds.into_keys().map(|id| id.name).collect(),
        namespace: status.current().map(|release| release.namespace.clone()),
        inventory,
        owned,
        crds,
        ..UninstallState::default()
    })
}

/// The CRDs among these objects. They are read one at a time, since a CRD can be megabytes.
async fn read_crds(client: &Client, ids: &BTreeSet<ObjectId>) -> Result<Vec<Crd>, client::Error> {
    let mut crds = Vec::new();
    for id in ids.iter().filter(|id| id.class() == Class::Crd) {
        crds.extend(objects::body(client, id).await?.as_ref().map(Crd::read));
    }
    Ok(crds)
}

async fn add_resources(
    client: &Client,
    state: &mut UninstallState,
    policy: UninstallPolicy,
    tenant: Option<&str>,
) -> Result<(), client::Error> {
    for crd in &state.crds {
        // With no served version the resources cannot be listed, which is safe only if they stay.
        if policy == UninstallPolicy::KeepData && crd.served.is_empty() {
            continue;
        }
        let mut found = resources::custom(client, crd).await?;
        found.retain(|id, _| tenant.is_none() || id.namespace.as_deref() == tenant);
        state.resources.append(&mut found);
    }
    state.storage = resources::storage_near(client, &state.resources).await?;
    Ok(())
}
