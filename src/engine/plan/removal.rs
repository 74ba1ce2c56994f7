//! The checked plans that uninstall an operator, or one tenant's instance of it.

use std::collections::BTreeSet;

use oplift_api::{
    Check, Class, Finding, ObjectId, Reason, UninstallPolicy,
    conditions::{Reportable, StatusMessage},
    kinds, labels,
    version::Version,
};
use oplift_core::{
    chart::checks as chart_checks,
    checks,
    decide::Observation,
    deletion::{self, Analysis, DeletionTarget},
    dependency::dependents,
    handover::Handover,
    owner_label::OwnerLabel,
    ownership,
    plan::{
        callers,
        uninstall::{self, UninstallState},
    },
};
use oplift_format::{
    chart::hook::Operation,
    object::{Crd, Live},
};

use super::{Block, CheckedPlan, chart::ChartPlanInput, deletions, owned};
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
        let state = UninstallState { crds, ..UninstallState::default() };
        let plan = uninstall::plan(&state, policy, &Analysis::default());
        return Ok(CheckedPlan { plan, ..CheckedPlan::default() });
    }
    let state = read_state(engine, observed).await?;
    let mut checked = plan(engine, observed, state, policy, None).await?;
    // A dependent that stays is named first: it would put back any of its resources that were deleted.
    if let Some(error) = dependents::check_dependents(&observed.subscription, &observed.others)
        && (checked.block.is_none() || error.reason() == Reason::InUse)
    {
        checked.block = Some(error.status_message().into());
    }
    Ok(checked)
}

pub async fn tenant(
    engine: &Engine,
    observed: &Observation,
    tenant: &str,
) -> Result<CheckedPlan, Error> {
    let mut state = read_state(engine, observed).await?;
    state.narrow_to_tenant(tenant);
    plan(engine, observed, state, observed.uninstall_policy(), Some(tenant)).await
}

async fn plan(
    engine: &Engine,
    observed: &Observation,
    mut state: UninstallState,
    policy: UninstallPolicy,
    tenant: Option<&str>,
) -> Result<CheckedPlan, Error> {
    let (client, subscription) = (&engine.client, &observed.subscription);
    if policy != UninstallPolicy::Orphan {
        add_callers(client, &mut state).await?;
        // Reading the resources may need the operator's conversion webhook. A block makes the
        // controller repair the operator.
        if let Err(error) = add_resources(client, &mut state, policy, tenant).await {
            let error = Error::Api(error).reportable()?;
            let mut block = Block { api_error: error.api_class(), ..error.status_message().into() };
            block.cause.message += ". If the operator's conversion webhook is the cause, repair or roll back the operator first, or use the policy Orphan";
            return Ok(CheckedPlan { block: Some(block), ..CheckedPlan::default() });
        }
    }
    let version = observed.status.current().map_or(Version::new(0, 0, 0), |it| it.version.clone());
    state.note_leaving(&observed.others);
    let without_hooks = add_hooks(engine, observed, &mut state, policy).await?;
    let request = state.deletion_request(policy);
    let going = &(&state.inventory | &state.runtime_services) | &state.former_services;
    let (analysis, unlisted) =
        deletions::analyze(engine, subscription, &version, request, &going).await?;
    let mut plan = uninstall::plan(&state, policy, &analysis);

    plan.findings.extend(without_hooks);
    if policy == UninstallPolicy::KeepData
        && observed.status.current().is_some_and(|it| it.chart.is_some())
    {
        let secrets = analysis.going().map(DeletionTarget::id).filter(|id| id.is(kinds::SECRET));
        plan.findings.extend(secrets.map(chart_checks::deleted_secret));
    }

    let users = analysis.in_use();
    let mut in_use = match tenant {
        Some(tenant) => uninstall::tenant_in_use(tenant, &users),
        None => uninstall::in_use(subscription.name(), &users),
    };
    if let Some(cause) = &mut in_use {
        cause.message.extend(uninstall::note_on_kept(&state, &users));
    } else {
        let unlisted = Vec::from_iter(unlisted.or_else(|| uninstall::unlisted(&analysis)));
        plan.findings.extend(checks::finalize(
            unlisted,
            &version,
            &subscription.spec.upgrade().accept,
        ));
    }
    let cause: Option<StatusMessage> =
        in_use.or_else(|| Some(Reason::Blocked.with_message(plan.blocks().next()?)));
    let block = cause.map(|cause| Block { resource: users.first().cloned(), ..cause.into() });
    Ok(CheckedPlan { block, plan, removed: state, ..CheckedPlan::default() })
}

/// Returns a warning if a chart's delete hooks would be expected to run, but do not.
async fn add_hooks(
    engine: &Engine,
    observed: &Observation,
    state: &mut UninstallState,
    policy: UninstallPolicy,
) -> Result<Option<Finding>, Error> {
    let Observation { subscription, status, .. } = observed;
    let deletes_data =
        matches!(policy, UninstallPolicy::DeleteIfUnused | UninstallPolicy::DeleteAll);
    let Some(release) = status.current().filter(|it| it.chart.is_some() && deletes_data) else {
        return Ok(None);
    };
    let warn = |cause: &str| {
        Some(Check::Chart.warn(&release.bundle, format!("no delete hook runs, as {cause}")))
    };
    let bundle = match engine.bundle(release).await {
        Err(Error::Rejected(_)) => return Ok(warn("the stored chart is lost")),
        bundle => bundle?,
    };
    let chart = ChartPlanInput { subscription, status, release, bundle: &bundle };
    let hooks = chart.hooks(&engine.client, Operation::Delete, false).await?;
    if hooks.unfinished().next().is_some() && state.resources.values().any(deletion::is_kept) {
        return Ok(warn(
            "it could destroy the resources that are marked helm.sh/resource-policy: keep",
        ));
    }
    if let Some(conflict) = ownership::conflict(hooks.taken(subscription.package()).collect()) {
        return Ok(warn(&conflict.to_string()));
    }
    state.hooks = hooks;
    Ok(None)
}

/// An operator's live objects, without its custom resources.
async fn read_state(engine: &Engine, observed: &Observation) -> Result<UninstallState, Error> {
    let Observation { subscription, status, others, .. } = observed;
    let client = &engine.client;
    let handover = Handover { package: subscription.package(), status, others };
    let is_left_to_another = |id: &ObjectId| {
        handover.has_passed(id)
            || (id.is(kinds::CRD) && subscription.spec.leaves_group(Crd::group_in(&id.name)))
    };
    let inventory = status.inventory.iter().filter(|id| !is_left_to_another(id)).cloned().collect();

    let live = objects::metadata(client, subscription.package(), &inventory).await?;
    let proven = owned::among(engine, subscription, &live, &[]).await?;
    let (owned, disowned): (Live, Live) = live.into_iter().partition(|(id, _)| proven.contains(id));
    let reused = objects::metadata(client, subscription.package(), &status.former_services).await?;
    let former_services = status.former_services.iter().filter(|id| !reused.contains_key(id));
    let all_crds = resources::built_in(client, kinds::CRD, None).await?;
    let namespace = status.current().map(|release| release.namespace.clone());
    let running = others.iter().filter(|other| !other.is_deleting()).filter_map(|other| {
        Some((other.status.as_ref()?.current()?.namespace.clone(), other.name().to_owned()))
    });
    Ok(UninstallState {
        namespaces_in_use: running.collect(),
        started_at: subscription.metadata.deletion_timestamp.clone(),
        crds: read_crds(client, &proven).await?,
        inherited_namespace: inherited_namespace(client, namespace.as_deref(), &owned).await?,
        disowned: disowned.into_keys().collect(),
        former_services: former_services.cloned().collect(),
        all_crds: all_crds.into_keys().map(|id| id.name).collect(),
        namespace,
        inventory,
        owned,
        ..UninstallState::default()
    })
}

/// The last operator to leave a shared namespace deletes it, whichever of them it was created for.
async fn inherited_namespace(
    client: &Client,
    name: Option<&str>,
    owned: &Live,
) -> Result<Live, client::Error> {
    let id = name.map(|name| ObjectId::new(kinds::NAMESPACE, None, name));
    let Some(id) = id.filter(|id| !owned.contains_key(id)) else { return Ok(Live::new()) };
    let live = objects::find(client, &id).await?.map(|(_, live)| live);
    let live = live.filter(|live| match OwnerLabel::read(&id, live) {
        OwnerLabel::Proven(_) => true,
        OwnerLabel::Unproven(_) => labels::release(live).is_some_and(|it| it.namespace == id.name),
        OwnerLabel::Absent => false,
    });
    Ok(live.map(|live| (id, live)).into_iter().collect())
}

/// The CRDs among these objects. They are read one at a time, since a CRD can be megabytes.
async fn read_crds(client: &Client, ids: &BTreeSet<ObjectId>) -> Result<Vec<Crd>, client::Error> {
    let mut crds = Vec::new();
    for id in ids.iter().filter(|id| id.class() == Class::Crd) {
        crds.extend(objects::body(client, id).await?.as_ref().map(Crd::read));
    }
    Ok(crds)
}

async fn add_callers(client: &Client, state: &mut UninstallState) -> Result<(), client::Error> {
    let registrations = resources::registrations(client).await?;
    let unknown = state.caller_matcher().unknown_services(&registrations);
    let services = objects::bodies(client, &unknown).await?;
    if !services.is_empty() {
        let workloads = state.owned.keys().filter(|id| id.class() == Class::Workload);
        let workloads = objects::bodies(client, &workloads.cloned().collect()).await?;
        let is_operators = |service: &&_| workloads.iter().any(|it| callers::leads_to(service, it));
        state.runtime_services =
            services.iter().filter(is_operators).map(ObjectId::from_body).collect();
    }
    state.callers = state.caller_matcher().find(&registrations);
    Ok(())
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
    Ok(())
}
