//! InstallPlans: the record of a Subscription's moves. Nothing is ever decided from one.

use kube::{Resource, ResourceExt};
use oplift_api::{
    self as api, Finding, InstallPlan, InstallPlanSpec, InstallPlanStatus, Phase, Release,
    StepSummary, labels,
};
use oplift_core::plan::Plan;
use serde::de::IgnoredAny;
use serde_json::json;

use super::subscription::Pass;
use crate::cluster::{Error, Route, found};

const PLANS_KEPT: usize = 10;
const STEPS_KEPT: usize = 200;
const FINDINGS_KEPT: usize = 50;
const RESOURCES_KEPT: usize = 20;

impl Pass<'_> {
    /// Records a move. A repeated attempt at one that has not ended updates its record.
    pub async fn record_plan(
        &mut self,
        release: &Release,
        plan: &Plan,
        phase: Phase,
    ) -> Result<(), Error> {
        let name = self.subscription.name().to_owned();
        let spec = InstallPlanSpec {
            subscription: name.clone(),
            from: self
                .status
                .installed
                .as_ref()
                .filter(|from| *from != release)
                .or(self.status.current())
                .map(|from| from.version.clone()),
            to: release.version.clone(),
            digest: release.digest.clone(),
        };
        let status = InstallPlanStatus {
            phase,
            steps: plan
                .actions()
                .into_iter()
                .take(STEPS_KEPT)
                .map(|(action, id)| StepSummary {
                    action: action.to_string(),
                    object: id.to_string(),
                })
                .collect(),
            findings: plan.findings.iter().take(FINDINGS_KEPT).map(abridged).collect(),
        };
        let plans = self.cluster().install_plans(&name).await?;
        let is_open = |plan: &&InstallPlan| {
            plan.status.as_ref().is_none_or(|status| {
                matches!(status.phase, Phase::Pending | Phase::Blocked | Phase::Running)
            })
        };
        let record =
            if let Some(open) = plans.last().filter(is_open).filter(|plan| plan.spec == spec) {
                open.clone()
            } else {
                for old in plans.iter().rev().skip(PLANS_KEPT - 1) {
                    self.delete_plan(old).await?;
                }
                let number = plans.last().map_or(0, InstallPlan::number).saturating_add(1);
                let mut record = InstallPlan::new(&format!("{name}-{number}"), spec);
                record.labels_mut().insert(labels::SUBSCRIPTION.into(), name);
                record.owner_references_mut().extend(self.subscription.owner_ref(&()));
                self.cluster().create(&Route::all(api::INSTALL_PLAN, None), &record).await?
            };
        let is_overtaken = |old: Phase| {
            matches!(old, Phase::Pending | Phase::Blocked)
                || (phase == Phase::Running && is_under_way(old))
        };
        self.mark_plans(
            plans.iter().filter(|plan| plan.metadata.name != record.metadata.name),
            is_overtaken,
            Phase::Superseded,
        )
        .await?;
        if record.status.as_ref() != Some(&status) {
            self.cluster().set_status(route(&record), &record, &status).await?;
        }
        self.status.plan.clone_from(&record.metadata.name);
        if phase == Phase::Running {
            self.running = Some(InstallPlan { status: Some(status), ..record });
        }
        Ok(())
    }

    /// Sets the phase of the move under way.
    pub async fn set_phase(&mut self, phase: Phase) -> Result<(), Error> {
        let plans = match self.running.take() {
            Some(record) => vec![record],
            None => self.cluster().install_plans(self.subscription.name()).await?,
        };
        self.mark_plans(plans.iter(), |old| is_under_way(old) && old != phase, phase).await
    }

    async fn mark_plans(
        &self,
        plans: impl Iterator<Item = &InstallPlan>,
        is_meant: impl Fn(Phase) -> bool,
        phase: Phase,
    ) -> Result<(), Error> {
        for plan in plans {
            if plan.status.as_ref().is_some_and(|status| is_meant(status.phase)) {
                found(
                    self.cluster()
                        .patch::<IgnoredAny>(
                            &route(plan).status(),
                            &json!({"status": {"phase": phase}}),
                        )
                        .await,
                )?;
            }
        }
        Ok(())
    }

    /// Garbage collection would do this too, but later, and not where no controller manager runs.
    pub async fn delete_plans(&self) -> Result<(), Error> {
        for plan in self.cluster().install_plans(self.subscription.name()).await? {
            self.delete_plan(&plan).await?;
        }
        Ok(())
    }

    async fn delete_plan(&self, plan: &InstallPlan) -> Result<(), Error> {
        self.cluster().delete(&route(plan), plan.metadata.uid.as_deref()).await
    }
}

fn route(plan: &InstallPlan) -> Route {
    Route::one(api::INSTALL_PLAN, None, &plan.name_any())
}

fn is_under_way(phase: Phase) -> bool {
    matches!(phase, Phase::Running | Phase::Failed)
}

fn abridged(finding: &Finding) -> Finding {
    let mut finding = finding.clone();
    finding.resources.truncate(RESOURCES_KEPT);
    finding
}
