//! The plan that makes a cluster match a release. Install, upgrade and repair differ only in what
//! is observed.

use std::collections::BTreeSet;

use oplift_api::{
    Check, Class, ObjectId, Reason, UninstallPolicy, conditions::Reportable, kinds, labels,
};
use oplift_format::object::{Crd, Object};

use super::{
    DeleteTarget, Plan, Step, adoption,
    crds::{self, CrdChange, Migration},
    stages::Stages,
    uninstall,
    webhooks::{self, WebhookState},
};
pub use super::{
    input::{Mode, Observed, PlanInput},
    stages::in_order,
};
use crate::{
    certificate, drift,
    ownership::{self, ConflictError},
    rollout::Rollout,
};

#[derive(Debug, thiserror::Error)]
pub enum PlanError {
    #[error("waiting for {0}, which is being deleted, to be gone")]
    Terminating(Box<ObjectId>),
    #[error(transparent)]
    Conflict(#[from] ConflictError),
}

impl Reportable for PlanError {
    fn reason(&self) -> Reason {
        match self {
            Self::Terminating(_) => Reason::Terminating,
            Self::Conflict(conflict) => conflict.reason(),
        }
    }
}

pub fn plan(
    desired: Vec<Object>,
    observed: &Observed,
    input: PlanInput<'_>,
) -> Result<Plan, PlanError> {
    let mut planner = Planner { observed, input, plan: Plan::default() };
    let desired = planner.check_ownership(desired)?;
    let (own_crds, stages) = Stages::sort(desired);
    // A webhook that the new pods no longer answer would refuse the writes that follow the rollout.
    let (old_webhooks, pruned) = planner
        .prune(&own_crds)
        .into_iter()
        .partition(|target| target.id.class() == Class::Webhooks);
    planner.add_steps(stages, &own_crds, old_webhooks);
    planner.plan.push_for(Step::Delete, pruned);
    planner.detach_dependents(&own_crds);
    if let Some(adoption) = &observed.adoption {
        adoption::prepend(&mut planner.plan, input, adoption, &own_crds);
    }
    Ok(planner.plan)
}

struct Planner<'a> {
    observed: &'a Observed,
    input: PlanInput<'a>,
    plan: Plan,
}

impl Planner<'_> {
    fn is_uninstalling(&self) -> bool {
        matches!(self.input.mode, Mode::KeepAliveForUninstall(_))
    }

    fn is_transition(&self) -> bool {
        matches!(self.input.mode, Mode::Start | Mode::Resume)
    }

    /// An installed object stays ours if an edit removes our labels, unless it gets another installer's.
    fn is_ours(&self, id: &ObjectId) -> bool {
        self.observed.live.get(id).is_some_and(|live| {
            let unlabelled = self.input.is_installed
                && self.input.inventory.contains(id)
                && ownership::declared_holder(live).is_none();
            unlabelled || ownership::has_package_label(live, self.input.package)
        })
    }

    /// Leaves out shared objects that exist, and refuses objects that belong to someone else.
    fn check_ownership(&mut self, mut desired: Vec<Object>) -> Result<Vec<Object>, PlanError> {
        let live = &self.observed.live;
        let existing = |object: &Object| live.get_key_value(object.id());
        let mut terminating = desired
            .iter()
            .filter_map(existing)
            .filter(|(_, live)| live.deletion_timestamp.is_some());
        if let (Mode::Start, Some((id, _))) = (self.input.mode, terminating.next()) {
            return Err(PlanError::Terminating(id.clone().into()));
        }
        let is_foreign = |id: &ObjectId| live.contains_key(id) && !self.is_ours(id);
        desired.retain(|object| !(ownership::is_shared(object.id()) && is_foreign(object.id())));
        let is_adoptable = |live| {
            self.observed.adoption.is_some() && labels::label(live, labels::PACKAGE).is_none()
        };
        let taken = desired
            .iter()
            .filter_map(existing)
            .filter(|(id, live)| is_foreign(id) && !is_adoptable(live));
        if let Some(conflict) = ownership::conflict(taken.collect()) {
            return Err(conflict.into());
        }
        self.plan.inventory = desired.iter().map(|object| object.id().clone()).collect();
        Ok(desired)
    }

    fn add_steps(&mut self, mut stages: Stages, own_crds: &[Crd], old_webhooks: Vec<DeleteTarget>) {
        if !self.is_transition() {
            // A finished job that was cleaned up must not run again.
            stages.workloads.retain(|object| object.class() != Class::Task);
        }
        let workloads: Vec<ObjectId> =
            stages.workloads.iter().map(|object| object.id().clone()).collect();
        let workload_steps: Vec<Step> =
            stages.workloads.into_iter().filter_map(|object| self.write_step(object)).collect();
        let rollout = |id| self.observed.rollouts.get(id);
        let is_rolled_out = workload_steps.is_empty()
            && workloads.iter().all(|id| rollout(id).is_some_and(|r| r.pending.is_none()));
        let restarting: Vec<ObjectId> = workload_steps
            .iter()
            .filter_map(Step::written)
            .map(|object| object.id().clone())
            .collect();
        // A renewed certificate is handed to pods only once everything that calls them trusts it.
        let exists = |object: &Object| self.observed.live.contains_key(object.id());
        let (renewed, support): (Vec<_>, Vec<_>) =
            stages.support.into_iter().partition(|o| certificate::is_secret(o) && exists(o));
        let api_services: Vec<ObjectId> =
            stages.api_services.iter().map(|object| object.id().clone()).collect();
        let (registered, unregistered): (Vec<_>, Vec<_>) =
            stages.api_services.into_iter().partition(exists);

        self.write(stages.namespaces);
        let (unfinished, migrations) = self.write_crds(stages.crds);
        self.write(support);
        let mut interim_webhooks = Vec::new();
        for full in stages.webhooks {
            let interim = self.interim_webhooks(&full, &workloads, &restarting, own_crds);
            if interim.is_some() {
                interim_webhooks.push(full.clone());
            }
            self.write([interim.unwrap_or(full)]);
        }
        self.write(registered.into_iter().chain(renewed));
        self.plan.steps.extend(workload_steps);
        if !is_rolled_out {
            self.plan.push_for(Step::AwaitReady, workloads);
        }
        self.write_final_forms(interim_webhooks);
        self.plan.push_for(Step::Delete, old_webhooks);
        self.write(unregistered);
        self.plan.push_for(Step::AwaitReady, api_services);
        if !is_rolled_out && !unfinished.is_empty() {
            self.plan.steps.push(Step::Recheck);
        }
        let converting = Crd::among(&unfinished).into_iter().filter(|crd| crd.converts_by_webhook);
        self.plan.steps.extend(converting.map(Step::AwaitConversion));
        self.plan.push_for(Step::Migrate, migrations);
        self.write_final_forms(unfinished);
        if !self.is_uninstalling() {
            self.write(stages.resources);
        }
        self.await_terminating();
    }

    /// The interim form of a webhook configuration until its pods run, if it needs one.
    fn interim_webhooks(
        &self,
        full: &Object,
        workloads: &[ObjectId],
        restarting: &[ObjectId],
        own_crds: &[Crd],
    ) -> Option<Object> {
        // One tenant's rollout does not affect another's webhooks.
        let tenant = full.body()["metadata"]["labels"][labels::TENANT].as_str();
        let behind: Vec<&ObjectId> = workloads
            .iter()
            .filter(|id| tenant.is_none() || id.namespace.as_deref() == tenant)
            .collect();
        let all = |test: fn(&Rollout) -> bool| {
            behind.iter().all(|id| self.observed.rollouts.get(id).is_some_and(test))
        };
        let is_restarting = behind.iter().any(|id| restarting.contains(id));
        // A crashed operator's webhooks keep their rules, and so fail closed as their author intended.
        let is_starting = !all(|rollout| rollout.pending.is_none())
            && (self.is_transition() || self.write_step(full.clone()).is_some());
        let state = WebhookState {
            own_groups: own_crds.iter().map(|crd| crd.group.as_str()).collect(),
            active_webhooks: &self.observed.active_webhooks,
            is_upgrade: self.is_transition() && self.input.is_installed,
            serving: self.observed.immutable.is_empty() && all(|rollout| rollout.serving),
        };
        (is_restarting || is_starting)
            .then(|| webhooks::interim(full, &state))
            .filter(|interim| interim != full)
    }

    /// Returns the CRDs that are left in an interim form, and the migrations that they still need.
    fn write_crds(&mut self, mut crds: Vec<Object>) -> (Vec<Object>, Vec<Migration>) {
        if self.input.mode == Mode::KeepAliveForUninstall(UninstallPolicy::KeepData) {
            // KeepData removes the CRDs' conversion, so it must not be restored.
            crds.retain(|crd| !self.observed.live.contains_key(crd.id()));
        }
        let steps_before = self.plan.steps.len();
        let lifted = self.observed.lifted_schemas.iter().cloned();
        self.plan.steps.extend(lifted.map(Step::RestoreSchema));
        crds.retain(|crd| !self.keeps_newer(crd));
        let definitions = Crd::among(&crds);
        let live = |crd: &Object| self.observed.crds.get(crd.id());
        let changes: Vec<CrdChange> = crds
            .iter()
            .map(|crd| live(crd).map(|live| crds::change(live, crd)).unwrap_or_default())
            .collect();
        self.plan.push_for(Step::Migrate, changes.iter().filter_map(|change| change.early.clone()));
        let mut unfinished = Vec::new();
        let mut migrations = Vec::new();
        for (crd, CrdChange { interim, late, .. }) in crds.into_iter().zip(changes) {
            let ends_conversion = live(&crd).is_some_and(|live| {
                crds::ends_conversion(&Crd::read(live), &Crd::read(crd.body()))
            });
            migrations.extend(late);
            if interim.is_some() {
                unfinished.push(crd.clone());
            }
            let form = interim.unwrap_or(crd);
            if ends_conversion {
                self.plan.steps.push(Step::ReplaceSpec(form.clone()));
            }
            self.write([form]);
        }
        if self.is_transition() || self.plan.steps.len() > steps_before {
            self.plan.push_for(Step::AwaitServed, definitions);
        }
        (unfinished, migrations)
    }

    /// Whether a newer release wrote this CRD, which is then never replaced by an older one.
    fn keeps_newer(&mut self, crd: &Object) -> bool {
        let (id, ours) = (crd.id(), &self.input.release.version);
        let newer = self
            .observed
            .live
            .get(id)
            .and_then(labels::release)
            .filter(|live| live.version > *ours);
        let Some((newer, live)) = newer.zip(self.observed.crds.get(id)) else {
            return false;
        };
        let (finding, step) = crds::going_back(live, &newer.version, crd, ours);
        self.plan.findings.push(finding);
        self.plan.steps.extend(step);
        true
    }

    fn write_step(&self, object: Object) -> Option<Step> {
        let live = self.observed.live.get(object.id());
        let mut object = drift::with_applied_hash(object, live);
        match live {
            None => Some(Step::Create(object)),
            Some(live) if live.deletion_timestamp.is_some() || drift::is_current(&object, live) => {
                None
            }
            Some(live) if self.observed.immutable.contains(object.id()) => {
                let target = DeleteTarget::from_live((object.id(), live));
                Some(Step::Recreate(object, target))
            }
            Some(_) => {
                let adoption = self.observed.adoption.as_ref();
                if let Some(old) = adoption.and_then(|adoption| adoption.inherited.get(object.id()))
                {
                    old.keep_pod_template(&mut object);
                }
                Some(Step::Update(object))
            }
        }
    }

    fn write(&mut self, objects: impl IntoIterator<Item = Object>) {
        for object in objects {
            self.plan.steps.extend(self.write_step(object));
        }
    }

    /// Gives objects their final form, after this plan has written an interim one.
    fn write_final_forms(&mut self, objects: Vec<Object>) {
        self.plan.steps.extend(
            objects.into_iter().map(|object| Step::Update(drift::with_applied_hash(object, None))),
        );
    }

    /// A terminating object can be created again only once it is gone. Everything else is repaired
    /// first, since its finalizers may need the operator.
    fn await_terminating(&mut self) {
        let live = self.observed.live.iter();
        let terminating = live.filter(|(id, live)| {
            live.deletion_timestamp.is_some() && self.plan.inventory.contains(id)
        });
        let terminating: Vec<DeleteTarget> = terminating.map(DeleteTarget::from_live).collect();
        self.plan.push_for(Step::AwaitGone, terminating);
    }

    /// The objects to delete because the release no longer has them. Those that may hold data are
    /// kept. Both stay in the inventory for as long as they exist.
    fn prune(&mut self, own_crds: &[Crd]) -> Vec<DeleteTarget> {
        let former =
            self.input.inventory.difference(&self.plan.inventory).filter(|id| self.is_ours(id));
        let former: Vec<_> = former.filter_map(|id| self.observed.live.get_key_value(id)).collect();
        let former_crds = former.iter().filter(|(id, _)| id.class() == Class::Crd);
        let former_groups = former_crds.map(|(id, _)| Crd::group_in(&id.name));
        let own_groups: BTreeSet<&str> =
            own_crds.iter().map(|crd| crd.group.as_str()).chain(former_groups).collect();
        let mut pruned = Vec::new();
        for (id, live) in former {
            self.plan.inventory.insert(id.clone());
            if may_hold_data(id) || own_groups.contains(id.group()) {
                let kept = "this version no longer has it; it may hold data, so it stays until the operator is uninstalled";
                self.plan.findings.push(Check::Prune.warn(id, kept));
            } else if live.deletion_timestamp.is_none() && !self.is_uninstalling() {
                pruned.push(DeleteTarget::from_live((id, live)));
            }
        }
        pruned
    }

    /// Operators make their own Deployment the owner of what they create, and garbage collection
    /// would follow that. Every registry+v1 upgrade prunes a role and a condition, which own nothing.
    fn detach_dependents(&mut self, own_crds: &[Crd]) {
        let is_routine = |id: &ObjectId| {
            [kinds::OPERATOR_CONDITION, kinds::ROLE, kinds::ROLE_BINDING]
                .into_iter()
                .any(|kind| id.is(kind))
        };
        for step in std::mem::take(&mut self.plan.steps) {
            let targets = match &step {
                Step::Delete(targets) => targets.as_slice(),
                Step::Recreate(_, target) => std::slice::from_ref(target),
                _ => &[],
            };
            let owners: BTreeSet<String> = targets
                .iter()
                .filter(|target| !is_routine(&target.id))
                .filter_map(|target| target.uid.clone())
                .collect();
            if !owners.is_empty() {
                self.plan.steps.extend(uninstall::detach(&self.observed.dependents, &owners));
                self.plan.steps.push(Step::AwaitNoDependents { crds: own_crds.to_vec(), owners });
            }
            self.plan.steps.push(step);
        }
    }
}

/// What pruning never deletes, apart from the operator's own custom resources.
pub fn may_hold_data(id: &ObjectId) -> bool {
    matches!(id.class(), Class::Crd | Class::Namespace) || uninstall::is_storage(id)
}

/// The kinds that are known to hold nothing but what the bundle says. A StatefulSet may own its volumes.
pub fn may_recreate(id: &ObjectId) -> bool {
    let stateless = [
        kinds::DEPLOYMENT,
        kinds::DAEMON_SET,
        kinds::SERVICE,
        kinds::ROLE_BINDING,
        kinds::CLUSTER_ROLE_BINDING,
    ];
    id.class() == Class::Task || stateless.into_iter().any(|kind| id.is(kind))
}
