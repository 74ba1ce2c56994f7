//! InstallPlans: the record of a Subscription's transitions. The controller decides nothing from
//! them. `oplift rollback` reads them to find the previous version.

use kube::{Resource, ResourceExt};
use oplift_api::{
    INSTALL_PLAN, InstallPlan, InstallPlanSpec, InstallPlanStatus, Phase, Release, StepSummary,
    labels,
};
use oplift_core::{decide::Observation, plan::Plan};
use serde_json::json;

use crate::client::{Client, CollectionPath, Error, ObjectPath, oplift_kinds};

const PLANS_KEPT: usize = 10;
const STEPS_KEPT: usize = 200;
const FINDINGS_KEPT: usize = 50;
const RESOURCES_KEPT: usize = 20;

/// Records a transition. Another attempt at one that has not ended updates its record.
pub async fn record(
    client: &Client,
    observed: &mut Observation,
    release: &Release,
    plan: &Plan,
    phase: Phase,
) -> Result<InstallPlan, Error> {
    let mut earlier = oplift_kinds::install_plans(client, observed.subscription.name()).await?;
    let spec = spec(observed, release);
    let is_same_attempt = |last: &mut InstallPlan| {
        last.spec == spec
            && matches!(
                phase_of(last),
                None | Some(Phase::Pending | Phase::Blocked | Phase::Running)
            )
    };
    let mut record = match earlier.pop_if(is_same_attempt) {
        Some(open) => open,
        None => create(client, observed, spec, &earlier).await?,
    };
    let is_superseded = |old| {
        matches!(old, Phase::Pending | Phase::Blocked)
            || (phase == Phase::Running && is_started(old))
    };
    for old in earlier.iter().filter(|old| phase_of(old).is_some_and(is_superseded)) {
        set_phase(client, old, Phase::Superseded).await?;
    }
    let status = status(plan, phase);
    if record.status.as_ref() != Some(&status) {
        oplift_kinds::set_status(client, INSTALL_PLAN, &record.metadata, &status).await?;
        record.status = Some(status);
    }
    observed.status.plan.clone_from(&record.metadata.name);
    Ok(record)
}

/// Sets the phase of the transition that is under way.
pub async fn set_current_phase(
    client: &Client,
    subscription: &str,
    phase: Phase,
) -> Result<(), Error> {
    for plan in oplift_kinds::install_plans(client, subscription).await? {
        if phase_of(&plan).is_some_and(|old| is_started(old) && old != phase) {
            set_phase(client, &plan, phase).await?;
        }
    }
    Ok(())
}

pub async fn set_phase(client: &Client, plan: &InstallPlan, phase: Phase) -> Result<(), Error> {
    oplift_kinds::merge_status(client, INSTALL_PLAN, &plan.name_any(), json!({"phase": phase}))
        .await
}

/// Garbage collection would do this too, but later, and only where a controller manager runs.
pub async fn delete_all(client: &Client, subscription: &str) -> Result<(), Error> {
    for plan in oplift_kinds::install_plans(client, subscription).await? {
        delete(client, &plan).await?;
    }
    Ok(())
}

async fn create(
    client: &Client,
    observed: &Observation,
    spec: InstallPlanSpec,
    earlier: &[InstallPlan],
) -> Result<InstallPlan, Error> {
    for old in earlier.iter().rev().skip(PLANS_KEPT - 1) {
        delete(client, old).await?;
    }
    let subscription = &observed.subscription;
    let number = earlier.last().map_or(0, InstallPlan::number).saturating_add(1);
    let mut record = InstallPlan::new(&format!("{}-{number}", subscription.name()), spec);
    record.labels_mut().insert(labels::SUBSCRIPTION.into(), subscription.name().into());
    record.owner_references_mut().extend(subscription.owner_ref(&()));
    client.create(&CollectionPath::new(INSTALL_PLAN, None), &record).await
}

async fn delete(client: &Client, plan: &InstallPlan) -> Result<(), Error> {
    let path = ObjectPath::new(INSTALL_PLAN, None, &plan.name_any());
    client.delete(&path, &plan.metadata).await
}

fn spec(observed: &Observation, release: &Release) -> InstallPlanSpec {
    let status = &observed.status;
    // Going back to the installed release starts from the target that is given up.
    let from = status.installed.as_ref().filter(|from| *from != release).or(status.current());
    InstallPlanSpec {
        subscription: observed.subscription.name().into(),
        from: from.map(|from| from.version.clone()),
        to: release.version.clone(),
        digest: release.digest.clone(),
        revision: release.revision(),
    }
}

fn status(plan: &Plan, phase: Phase) -> InstallPlanStatus {
    let steps = plan.actions().into_iter().take(STEPS_KEPT);
    let findings = plan.findings.iter().take(FINDINGS_KEPT);
    InstallPlanStatus {
        phase,
        steps: steps
            .map(|(action, id)| StepSummary { action: action.to_string(), object: id.to_string() })
            .collect(),
        findings: findings.map(|finding| finding.to_stored(RESOURCES_KEPT)).collect(),
    }
}

fn phase_of(plan: &InstallPlan) -> Option<Phase> {
    plan.status.as_ref().map(|status| status.phase)
}

fn is_started(phase: Phase) -> bool {
    matches!(phase, Phase::Running | Phase::Failed)
}
