//! The one executor. It runs a plan's steps until one has to wait, and never waits for long: the
//! caller plans again when something has changed.

use oplift_api::{Finding, kinds};
use oplift_core::{
    plan::{DeleteTarget, Plan, Step},
    seen::SeenVersions,
};
use oplift_format::object::Object;
use serde::de::IgnoredAny;

use super::{
    Apply, Cluster, Error, Route, check::spec_replacement, discovery::not_served, observe::gather,
    waits::Waiting,
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Progress {
    /// With what was noticed on the way.
    Done(Vec<Finding>),
    Waiting(String),
    /// Waiting for something that only the running operator can do.
    WaitingForOperator(String),
    /// The guard forbade a destructive step.
    Abandoned,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Guard {
    None,
    /// Deleting oplift's CRD deletes every Subscription, and that must not uninstall anything.
    OwnCrdStays,
}

impl Progress {
    /// What is waited for, unless the plan has run.
    pub fn pending(self) -> Option<String> {
        match self {
            Self::Waiting(what) | Self::WaitingForOperator(what) => Some(what),
            Self::Done(_) | Self::Abandoned => None,
        }
    }
}

impl Cluster {
    pub async fn execute(&self, plan: &Plan, guard: Guard) -> Result<Progress, Error> {
        self.execute_noting(plan, guard, &mut SeenVersions::default()).await
    }

    /// Adds to `stamps` what it applies, and what it sees rolled out.
    pub async fn execute_noting(
        &self,
        plan: &Plan,
        guard: Guard,
        stamps: &mut SeenVersions,
    ) -> Result<Progress, Error> {
        let mut findings = Vec::new();
        for step in &plan.steps {
            if guard == Guard::OwnCrdStays
                && step.is_destructive()
                && self.is_own_crd_going().await?
            {
                return Ok(Progress::Abandoned);
            }
            let waiting = match step {
                Step::Create(object) => {
                    self.write(object, Apply::Create, stamps).await.map(|()| None)
                }
                Step::Update(object) => {
                    self.write(object, Apply::Update, stamps).await.map(|()| None)
                }
                Step::Recreate(object, doomed) => self.recreate(object, doomed, stamps).await,
                Step::ReplaceSpec(crd) => self.replace_spec(crd).await.map(|()| None),
                Step::Migrate(migrations) => self.migrate(migrations).await,
                Step::Recheck => Ok(Some("checking the stored resources again".into())),
                Step::AwaitServed(crds) => self.await_served(crds).await,
                Step::AwaitReady(ids) if plan.writes().any(|object| ids.contains(object.id())) => {
                    self.await_rollout(ids, stamps).await
                }
                Step::AwaitReady(ids) => self.unready(ids).await,
                Step::AwaitConversion(crd) => self.unconverted(crd).await,
                Step::Delete(doomed) => self.delete_all(doomed).await.map(|()| None),
                Step::AwaitFinalizers(doomed) | Step::AwaitGone(doomed) => {
                    self.await_gone(doomed).await
                }
                Step::AwaitPodsGone(workloads) => self.await_pods_gone(workloads).await,
                Step::RemoveOwnerRefs { object, owners } => {
                    self.disown(object, owners).await.map(|()| None)
                }
                Step::OrphanDependents { crds, owners } => {
                    self.spare(crds, owners).await.map(|()| None)
                }
                Step::EndConversion(crd) => self.end_conversion(crd).await,
                Step::SweepWebhooks(footprint) => {
                    self.sweep_webhooks(footprint).await.map(|()| None)
                }
                Step::DeleteCrd(crd, doomed) => self.delete_crd(crd, doomed).await,
                Step::DeleteNamespace(id) => self.delete_namespace(id, &mut findings).await,
                Step::OrphanOlmOwners { package, owners } => self.depose(package, owners).await,
                Step::TakeOver(transfers) => self.take_over(transfers).await.map(|()| None),
                Step::ReleaseOlmOwners(owners) => self.dismiss(owners).await.map(|()| None),
            };
            match (waiting?, step) {
                (Some(why), Step::AwaitFinalizers(_) | Step::EndConversion(_)) => {
                    return Ok(Progress::WaitingForOperator(why));
                }
                (Some(why), _) => return Ok(Progress::Waiting(why)),
                (None, _) => {}
            }
        }
        Ok(Progress::Done(findings))
    }

    async fn write(
        &self,
        object: &Object,
        mode: Apply,
        stamps: &mut SeenVersions,
    ) -> Result<(), Error> {
        let id = object.id();
        let route = self.route(id).await?.ok_or_else(|| not_served(&id.api_version, &id.kind))?;
        stamps.note(id, &self.apply(&route, object.body(), mode).await?);
        Ok(())
    }

    async fn recreate(
        &self,
        object: &Object,
        doomed: &DeleteTarget,
        stamps: &mut SeenVersions,
    ) -> Waiting {
        self.delete_one(doomed).await?;
        match self.await_gone(std::slice::from_ref(doomed)).await? {
            None => self.write(object, Apply::Create, stamps).await.map(|()| None),
            waiting => Ok(waiting),
        }
    }

    async fn replace_spec(&self, crd: &Object) -> Result<(), Error> {
        let route = Route::one(kinds::CRD, None, &crd.id().name);
        self.patch::<IgnoredAny>(&route, &spec_replacement(crd)).await.map(drop)
    }

    pub(super) async fn delete_all(&self, doomed: &[DeleteTarget]) -> Result<(), Error> {
        let roles = doomed.iter().filter(|doomed| doomed.id.is(kinds::CLUSTER_ROLE));
        gather(roles.map(|role| self.end_aggregation(role)).collect::<Vec<_>>()).await?;
        let deletes: Vec<_> = doomed.iter().map(|doomed| self.delete_one(doomed)).collect();
        gather(deletes).await.map(drop)
    }

    async fn delete_one(&self, DeleteTarget { id, uid }: &DeleteTarget) -> Result<(), Error> {
        match self.route(id).await? {
            Some(route) => self.delete(&route, uid.as_deref()).await,
            None => Ok(()),
        }
    }
}
