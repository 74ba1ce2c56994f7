//! The plan that makes a cluster match a release. Install, upgrade and repair differ only in what
//! is observed.

use std::collections::{BTreeMap, BTreeSet};

use oplift_api::{
    Check, Class, ObjectId, Reason, Release, UninstallPolicy, conditions::StatusMessage, kinds,
    labels,
};
use oplift_format::object::{Crd, Live, Object};
use serde_json::Value;

use super::{
    DeleteTarget, Plan, Step, adoption,
    crds::{self, Migration, Transition},
    uninstall,
    webhooks::{self, WebhookState},
};
use crate::{adopt::Adoption, certificate, drift, ownership, rollout::Rollout};

/// The cluster, as far as a release and an inventory reach.
#[derive(Debug, Clone, Default)]
pub struct Observed {
    pub live: Live,
    /// The live CRDs that differ from the release's.
    pub crds: BTreeMap<ObjectId, Value>,
    /// What a dry run has shown cannot be changed in place.
    pub immutable: BTreeSet<ObjectId>,
    /// The names of the webhook entries that have rules.
    pub active_webhooks: BTreeSet<String>,
    pub rollouts: BTreeMap<ObjectId, Rollout>,
    /// Present if what another manager installed may be taken over.
    pub adoption: Option<Adoption>,
    /// The custom resources and volume claims that are owned by something that the plan deletes.
    pub dependents: Live,
    /// The CRDs whose schema an interrupted migration left lifted. `crds` has them restored.
    pub lifted_schemas: BTreeSet<ObjectId>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// The first pass of a move to another release. Nothing of it has been written.
    Start,
    /// A later pass of that move.
    Resume,
    /// The release is installed, and may have drifted.
    Repair,
    /// An uninstall waits for the operator, which must run. Its resources are not brought back.
    KeepAliveForUninstall(UninstallPolicy),
}

#[derive(Debug, Clone, Copy)]
pub struct PlanInput<'a> {
    pub package: &'a str,
    pub release: &'a Release,
    pub mode: Mode,
    /// Whether some release was installed completely.
    pub is_installed: bool,
    pub inventory: &'a BTreeSet<ObjectId>,
}

pub fn plan(
    desired: Vec<Object>,
    observed: &Observed,
    input: PlanInput<'_>,
) -> Result<Plan, StatusMessage> {
    let mut planner = Planner { observed, input, plan: Plan::default() };
    let desired = planner.claim(desired)?;
    let (own_crds, stages) = Stages::sort(desired);
    // A webhook that the new pods no longer answer would refuse the writes that follow the rollout.
    let (old_webhooks, pruned) = planner
        .prune(&own_crds)
        .into_iter()
        .partition(|doomed| doomed.id.class() == Class::Webhooks);
    planner.lay_out(stages, &own_crds, old_webhooks);
    planner.plan.push_for(Step::Delete, pruned);
    planner.detach_dependents(&own_crds);
    if let Some(adoption) = &observed.adoption {
        adoption::prepend(&mut planner.plan, input, adoption, &own_crds);
    }
    Ok(planner.plan)
}

/// A release's objects, in the order of an install.
#[derive(Default)]
struct Stages {
    namespaces: Vec<Object>,
    crds: Vec<Object>,
    support: Vec<Object>,
    webhooks: Vec<Object>,
    workloads: Vec<Object>,
    api_services: Vec<Object>,
    resources: Vec<Object>,
}

/// Sorts objects as an install applies them.
pub fn in_order(objects: Vec<Object>) -> Vec<Object> {
    let (_, Stages { namespaces, crds, support, webhooks, workloads, api_services, resources }) =
        Stages::sort(objects);
    [namespaces, crds, support, webhooks, workloads, api_services, resources]
        .into_iter()
        .flatten()
        .collect()
}

impl Stages {
    fn sort(objects: Vec<Object>) -> (Vec<Crd>, Self) {
        let crds = Crd::among(&objects);
        let mut stages = Self::default();
        for object in objects {
            let stage = match object.class() {
                Class::Namespace => &mut stages.namespaces,
                Class::Crd => &mut stages.crds,
                Class::Webhooks => &mut stages.webhooks,
                Class::Workload | Class::Task => &mut stages.workloads,
                Class::ApiService => &mut stages.api_services,
                Class::Other if crds.iter().any(|crd| crd.defines(object.id())) => {
                    &mut stages.resources
                }
                Class::Other => &mut stages.support,
            };
            stage.push(object);
        }
        (crds, stages)
    }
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

    fn is_moving(&self) -> bool {
        matches!(self.input.mode, Mode::Start | Mode::Resume)
    }

    /// An installed object stays ours when an edit takes its labels, unless another manager signs it.
    fn is_ours(&self, id: &ObjectId) -> bool {
        self.observed.live.get(id).is_some_and(|live| {
            let unlabelled = self.input.is_installed
                && self.input.inventory.contains(id)
                && ownership::declared_holder(live).is_none();
            unlabelled || ownership::has_package_label(live, self.input.package)
        })
    }

    /// Drops what is shared, and refuses what is another's.
    fn claim(&mut self, mut desired: Vec<Object>) -> Result<Vec<Object>, StatusMessage> {
        let live = &self.observed.live;
        let existing = |object: &Object| live.get_key_value(object.id());
        let mut terminating = desired
            .iter()
            .filter_map(existing)
            .filter(|(_, live)| live.deletion_timestamp.is_some());
        if let (Mode::Start, Some((id, _))) = (self.input.mode, terminating.next()) {
            return Err(Reason::Terminating
                .with_message(format!("waiting for {id}, which is being deleted, to be gone")));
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

    fn lay_out(&mut self, mut stages: Stages, own_crds: &[Crd], old_webhooks: Vec<DeleteTarget>) {
        if !self.is_moving() {
            // A finished job that was cleaned up must not run again.
            stages.workloads.retain(|object| object.class() != Class::Task);
        }
        let workloads: Vec<ObjectId> =
            stages.workloads.iter().map(|object| object.id().clone()).collect();
        let workload_steps: Vec<Step> =
            stages.workloads.into_iter().filter_map(|object| self.step(object)).collect();
        let rollout = |id| self.observed.rollouts.get(id);
        let settled = workload_steps.is_empty()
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
        let mut disarmed = Vec::new();
        for full in stages.webhooks {
            let staged = self.staged(&full, &workloads, &restarting, own_crds);
            disarmed.extend(staged.is_some().then(|| full.clone()));
            self.write([staged.unwrap_or(full)]);
        }
        self.write(registered.into_iter().chain(renewed));
        self.plan.steps.extend(workload_steps);
        if !settled {
            self.plan.push_for(Step::AwaitReady, workloads);
        }
        self.finish(disarmed);
        self.plan.push_for(Step::Delete, old_webhooks);
        self.write(unregistered);
        self.plan.push_for(Step::AwaitReady, api_services);
        self.plan.steps.extend((!settled && !unfinished.is_empty()).then_some(Step::Recheck));
        let converting = Crd::among(&unfinished).into_iter().filter(|crd| crd.converts_by_webhook);
        self.plan.steps.extend(converting.map(Step::AwaitConversion));
        self.plan.push_for(Step::Migrate, migrations);
        self.finish(unfinished);
        if !self.is_uninstalling() {
            self.write(stages.resources);
        }
        self.await_terminating();
    }

    /// The form that a webhook configuration has until the pods behind it run, if that is another.
    fn staged(
        &self,
        full: &Object,
        workloads: &[ObjectId],
        restarting: &[ObjectId],
        own_crds: &[Crd],
    ) -> Option<Object> {
        // One tenant's rollout is nothing to another's webhooks.
        let tenant = full.body()["metadata"]["labels"][labels::TENANT].as_str();
        let behind: Vec<&ObjectId> = workloads
            .iter()
            .filter(|id| tenant.is_none() || id.namespace.as_deref() == tenant)
            .collect();
        let all = |test: fn(&Rollout) -> bool| {
            behind.iter().all(|id| self.observed.rollouts.get(id).is_some_and(test))
        };
        let is_restarting = behind.iter().any(|id| restarting.contains(id));
        // A crashed operator's webhooks stay as their author meant them: failing closed.
        let is_starting = !all(|rollout| rollout.pending.is_none())
            && (self.is_moving() || self.step(full.clone()).is_some());
        let arming = WebhookState {
            own_groups: own_crds.iter().map(|crd| crd.group.as_str()).collect(),
            active_webhooks: &self.observed.active_webhooks,
            is_upgrade: self.is_moving() && self.input.is_installed,
            serving: self.observed.immutable.is_empty() && all(|rollout| rollout.serving),
        };
        (is_restarting || is_starting)
            .then(|| webhooks::webhooks(full, &arming))
            .filter(|staged| staged != full)
    }

    /// Returns the CRDs that are left in an interim form, and the migrations that they still need.
    fn write_crds(&mut self, mut crds: Vec<Object>) -> (Vec<Object>, Vec<Migration>) {
        if self.input.mode == Mode::KeepAliveForUninstall(UninstallPolicy::KeepData) {
            // That policy ends their conversion on purpose.
            crds.retain(|crd| !self.observed.live.contains_key(crd.id()));
        }
        let steps_before = self.plan.steps.len();
        let lifted = self.observed.lifted_schemas.iter().cloned();
        self.plan.steps.extend(lifted.map(Step::RestoreSchema));
        crds.retain(|crd| !self.keeps_newer(crd));
        let definitions = Crd::among(&crds);
        let live = |crd: &Object| self.observed.crds.get(crd.id());
        let transitions: Vec<Transition> = crds
            .iter()
            .map(|crd| live(crd).map(|live| crds::transition(live, crd)).unwrap_or_default())
            .collect();
        self.plan.push_for(
            Step::Migrate,
            transitions.iter().filter_map(|transition| transition.early.clone()),
        );
        let (mut unfinished, mut migrations) = (Vec::new(), Vec::new());
        for (crd, Transition { interim, late, .. }) in crds.into_iter().zip(transitions) {
            let ends_conversion = live(&crd).is_some_and(|live| {
                crds::ends_conversion(&Crd::read(live), &Crd::read(crd.body()))
            });
            migrations.extend(late);
            unfinished.extend(interim.is_some().then(|| crd.clone()));
            let form = interim.unwrap_or(crd);
            self.plan.steps.extend(ends_conversion.then(|| Step::ReplaceSpec(form.clone())));
            self.write([form]);
        }
        if self.is_moving() || self.plan.steps.len() > steps_before {
            self.plan.push_for(Step::AwaitServed, definitions);
        }
        (unfinished, migrations)
    }

    /// A CRD is never taken back to an older release's.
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

    fn step(&self, object: Object) -> Option<Step> {
        let live = self.observed.live.get(object.id());
        let mut object = drift::with_applied_hash(object, live);
        match live {
            None => Some(Step::Create(object)),
            Some(live) if live.deletion_timestamp.is_some() || drift::is_current(&object, live) => {
                None
            }
            Some(live) if self.observed.immutable.contains(object.id()) => {
                let doomed = DeleteTarget::from_live((object.id(), live));
                Some(Step::Recreate(object, doomed))
            }
            Some(_) => {
                let adoption = self.observed.adoption.as_ref();
                if let Some(old) = adoption.and_then(|adoption| adoption.inherited.get(object.id()))
                {
                    old.spare_pods(&mut object);
                }
                Some(Step::Update(object))
            }
        }
    }

    fn write(&mut self, objects: impl IntoIterator<Item = Object>) {
        for object in objects {
            self.plan.steps.extend(self.step(object));
        }
    }

    /// Gives objects their final form, after this plan has written an interim one.
    fn finish(&mut self, objects: Vec<Object>) {
        self.plan.steps.extend(
            objects.into_iter().map(|object| Step::Update(drift::with_applied_hash(object, None))),
        );
    }

    /// What someone is deleting can be made again only once it is gone. The rest is repaired
    /// first, since its finalizers may need the operator.
    fn await_terminating(&mut self) {
        let live = self.observed.live.iter();
        let terminating = live.filter(|(id, live)| {
            live.deletion_timestamp.is_some() && self.plan.inventory.contains(id)
        });
        let terminating: Vec<DeleteTarget> = terminating.map(DeleteTarget::from_live).collect();
        self.plan.push_for(Step::AwaitGone, terminating);
    }

    /// What the release no longer has, unless it may hold data. Either way it stays in the
    /// inventory for as long as it exists.
    fn prune(&mut self, own_crds: &[Crd]) -> Vec<DeleteTarget> {
        let former =
            self.input.inventory.difference(&self.plan.inventory).filter(|id| self.is_ours(id));
        let former: Vec<_> = former.filter_map(|id| self.observed.live.get_key_value(id)).collect();
        let former_crds = former.iter().filter(|(id, _)| id.class() == Class::Crd);
        let former_groups = former_crds.map(|(id, _)| Crd::group_in(&id.name));
        let own_groups: BTreeSet<&str> =
            own_crds.iter().map(|crd| crd.group.as_str()).chain(former_groups).collect();
        let mut doomed = Vec::new();
        for (id, live) in former {
            self.plan.inventory.insert(id.clone());
            if may_hold_data(id) || own_groups.contains(id.group()) {
                let kept = "this version no longer has it; it may hold data, so it stays until the operator is uninstalled";
                self.plan.findings.push(Check::Prune.warn(id, kept));
            } else if live.deletion_timestamp.is_none() && !self.is_uninstalling() {
                doomed.push(DeleteTarget::from_live((id, live)));
            }
        }
        doomed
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
            let doomed = match &step {
                Step::Delete(doomed) => doomed.as_slice(),
                Step::Recreate(_, doomed) => std::slice::from_ref(doomed),
                _ => &[],
            };
            let owners: BTreeSet<String> = doomed
                .iter()
                .filter(|doomed| !is_routine(&doomed.id))
                .filter_map(|doomed| doomed.uid.clone())
                .collect();
            if !owners.is_empty() {
                self.plan.steps.extend(uninstall::detach(&self.observed.dependents, &owners));
                self.plan.steps.push(Step::AwaitNoDependents { crds: own_crds.to_vec(), owners });
            }
            self.plan.steps.push(step);
        }
    }
}

/// What pruning never deletes, beside the operator's own resources.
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
