//! The plan that makes a cluster match a release. Install, upgrade and repair differ only in what
//! is observed.

use oplift_api::{Class, ObjectId, Reason, conditions::Reportable, kinds, labels};
use oplift_format::object::{Crd, Object};

use super::{
    Action, ObjectUid, Plan, Step, adoption,
    crd_steps::CrdSteps,
    hooks,
    prune::{self, ObsoleteObjects},
    repairs,
    stages::Stages,
    tasks,
    webhooks::{self, WebhookState},
};
pub use super::{
    input::{Mode, Observed, PlanInput},
    prune::deletion_request,
    stages::in_order,
};
use crate::{
    certificate,
    deletion::{self, DeletionTarget, Purpose},
    drift,
    other_writers::restored,
    owner_label::OwnerLabel,
    ownership::{self, ConflictError},
    rollout::{Rollout, ca_bundles::CaBundles},
};

#[derive(Debug, thiserror::Error)]
pub enum PlanError {
    #[error("waiting for {0}, which is being deleted, to be gone")]
    Terminating(Box<ObjectId>),
    #[error(
        "Namespace {0} does not exist, and spec.createNamespace is false; run `kubectl create namespace {0}`"
    )]
    NamespaceMissing(String),
    #[error(transparent)]
    Conflict(#[from] ConflictError),
}

impl Reportable for PlanError {
    fn reason(&self) -> Reason {
        match self {
            Self::Terminating(_) => Reason::Terminating,
            Self::NamespaceMissing(_) => Reason::NamespaceMissing,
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
    let obsolete = ObsoleteObjects::find(&desired, observed, input.mode);
    let desired = planner.check_ownership(desired)?;
    let ca_bundles = if input.awaits_ca_bundles { CaBundles::from_release(&desired) } else { None };
    let (own_crds, stages) = Stages::sort(desired);
    planner.plan.detached = prune::detached(observed, input);
    let comes_back = |id: &ObjectId| planner.plan.inventory.contains(id) || id.is(kinds::POD);
    planner.plan.detached.retain(|it| comes_back(&it.owner));
    planner.add_steps(stages, &own_crds);
    planner.prune(|class| class != Class::Webhooks);

    planner.add_post_hooks();
    prune::attach_after_owners(&mut planner.plan.steps);

    // They stay in the inventory for as long as they exist.
    planner.plan.inventory.extend(obsolete.ids());
    planner.relabel_unproven();
    let findings = &mut planner.plan.findings;
    findings.extend(obsolete.findings().chain(prune::unlisted(observed, input.mode)));
    findings.extend_from_slice(&observed.deletions.findings);
    if let Some(adoption) = &observed.adoption {
        adoption::prepend(&mut planner.plan, observed, input, adoption, &own_crds);
    }
    // Last, since the injector may need anything that the release ships.
    planner.plan.steps.extend(ca_bundles.map(Step::AwaitCaBundles));
    // The first plan has shown and checked the rest, which need not be tried again for each hook.
    if input.mode == Mode::Resume && observed.hooks.is_pending(hooks::is_pre) {
        let steps = &mut planner.plan.steps;
        steps.truncate(
            steps.iter().position(|it| *it == Step::Recheck).map_or(steps.len(), |at| at + 1),
        );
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
        self.input.mode.is_transition()
    }

    /// For an object of the release. An installed one is repaired even if an edit has removed our
    /// labels, unless it has another installer's.
    fn is_ours(&self, id: &ObjectId) -> bool {
        self.observed.live.get(id).is_some_and(|live| {
            let unlabelled = self.input.is_installed
                && self.input.inventory.contains(id)
                && ownership::declared_holder(id, live).is_none();
            unlabelled || self.observed.owned.contains(id)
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
        let is_adoptable = |id, live| {
            self.observed.adoption.is_some() && OwnerLabel::read(id, live) == OwnerLabel::Absent
        };
        let taken = desired
            .iter()
            .filter_map(existing)
            .filter(|(id, live)| is_foreign(id) && !is_adoptable(id, live))
            .chain(self.observed.hooks.taken(self.input.package));
        if let Some(conflict) = ownership::conflict(taken.collect()) {
            return Err(conflict.into());
        }
        self.plan.inventory = desired.iter().map(|object| object.id().clone()).collect();
        Ok(desired)
    }

    fn add_steps(&mut self, mut stages: Stages, own_crds: &[Crd]) {
        if !self.is_transition() {
            stages.workloads.retain(|object| !tasks::is_finished(object, self.observed));
        }
        let workloads: Vec<ObjectId> =
            stages.workloads.iter().map(|object| object.id().clone()).collect();
        let workload_steps: Vec<Step> =
            stages.workloads.into_iter().flat_map(|object| self.write_steps(object)).collect();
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
        let crds = self.write_crds(stages.crds);
        self.observed.hooks.add_steps(hooks::is_pre, &self.observed.deletions, &mut self.plan);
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
        self.plan.steps.extend(self.observed.claim_owners.iter().cloned().map(Step::RetainClaims));
        self.plan.steps.extend(workload_steps);
        if !is_rolled_out {
            self.replace_stuck_pods(!restarting.is_empty());
            self.plan.push_for(Step::AwaitReady, workloads);
        }
        self.write_final_forms(interim_webhooks);
        // A webhook that the new pods no longer answer would refuse the writes that follow.
        self.prune(|class| class == Class::Webhooks);
        // Only now, since the operator's webhooks may have to allow these writes.
        self.plan.steps.extend(self.plan.detached.iter().cloned().map(Step::Attach));
        self.write(unregistered);
        self.plan.push_for(Step::AwaitReady, api_services);
        if !is_rolled_out && !crds.unfinished.is_empty() {
            self.plan.steps.push(Step::Recheck);
        }
        self.plan.steps.extend(crds.after_rollout);
        self.write_final_forms(crds.unfinished);
        if !self.is_uninstalling() {
            self.write(stages.resources);
        }
        self.await_terminating();
    }

    /// They do not wait for CA bundles, since they may be what supplies those.
    fn add_post_hooks(&mut self) {
        let Observed { hooks, deletions, .. } = self.observed;
        hooks.add_steps(hooks::is_post, deletions, &mut self.plan);
        self.plan.inventory.extend(hooks.unfinished().map(|hook| hook.0.id().clone()));
        self.plan.ended_hooks = self.input.mode.is_transition().then(|| hooks.ended());
    }

    /// A pod that is deleted before its controller has seen a change would come back as it was. So
    /// after a write, the deletion is only shown, and the next plan makes it.
    fn replace_stuck_pods(&mut self, follows_a_write: bool) {
        let is_stuck = |it: &DeletionTarget| it.purpose() == Purpose::Unblock;
        if let Some(delete) = prune::step(self.observed, self.input, is_stuck, Step::Delete) {
            let is_early = follows_a_write || self.input.mode == Mode::Start;
            self.plan.steps.extend(is_early.then_some(Step::Recheck).into_iter().chain([delete]));
        } else if self.observed.immutable.is_empty() {
            // The old pods are gone, and a new one starts only once it owns its ephemeral claims.
            let of_pods = self.plan.detached.iter().filter(|it| it.owner.is(kinds::POD));
            self.plan.steps.extend(of_pods.cloned().map(Step::Attach));
        }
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
            && (self.is_transition() || !self.write_steps(full.clone()).is_empty());
        let stops_calls = |id: &ObjectId| behind.contains(&id) || id.is(kinds::SERVICE);
        let state = WebhookState {
            own_groups: own_crds.iter().map(|crd| crd.group.as_str()).collect(),
            active_webhooks: &self.observed.active_webhooks,
            is_upgrade: self.is_transition() && self.input.is_installed,
            serving: !self.observed.immutable.iter().any(stops_calls)
                && all(|rollout| rollout.serving),
        };
        (is_restarting || is_starting)
            .then(|| webhooks::interim(full, &state))
            .filter(|interim| interim != full)
    }

    /// Returns what is left to do once the operator runs.
    fn write_crds(&mut self, crds: Vec<Object>) -> CrdSteps {
        let mut steps = CrdSteps::plan(crds, self.observed, self.input, |it| self.write_steps(it));
        self.plan.findings.append(&mut steps.findings);
        self.plan.narrowings.append(&mut steps.narrowings);
        if self.is_transition() || !steps.before_rollout.is_empty() {
            self.plan.steps.append(&mut steps.before_rollout);
            self.plan.push_for(Step::AwaitServed, steps.applied.drain(..));
        }
        steps
    }

    /// Empty if the live object is as it should be.
    fn write_steps(&self, object: Object) -> Vec<Step> {
        let (observed, id) = (self.observed, object.id().clone());
        let live = observed.live.get(&id);
        let mut object = drift::with_applied_hash(object, live);
        if repairs::is_postponed(&object, observed, self.input.mode) {
            return Vec::new();
        }
        let Some(live) = live else { return vec![Step::Create(object)] };
        let decisions = observed.field_decisions.get(&id);
        if live.deletion_timestamp.is_some()
            || drift::is_current(&object, live)
            || decisions.is_some_and(|decisions| decisions.is_satisfied(&object))
        {
            return Vec::new();
        }
        if observed.immutable.contains(&id) {
            let recreate = |deletion| Step::Recreate(object, deletion);
            return Vec::from_iter(prune::step(
                observed,
                self.input,
                |it| *it.id() == id,
                recreate,
            ));
        }
        if let Some(old) = observed.adoption.as_ref().and_then(|it| it.inherited.get(&id)) {
            old.keep_ignored(&mut object);
            old.keep_pod_template(&mut object);
        }
        let save = observed.replaced_secrets.contains(&id).then(|| Step::Save(id.clone()));
        let claim = restored::with_dropped_fields_claimed(&object, live)
            .map(|claimed| Step::ClaimFields(id.clone(), claimed.into()));
        let clear = observed.conflicts.get(&id).map(|it| Step::ClearConflicts(id, it.clone()));
        [save, claim, clear, Some(self.update(object))].into_iter().flatten().collect()
    }

    fn update(&self, object: Object) -> Step {
        Step::Update(match self.observed.field_decisions.get(object.id()) {
            Some(decisions) => decisions.merge(object),
            None => object,
        })
    }

    fn write(&mut self, objects: impl IntoIterator<Item = Object>) {
        for object in objects {
            self.plan.steps.extend(self.write_steps(object));
        }
    }

    /// Gives objects their final form, after this plan has written an interim one.
    fn write_final_forms(&mut self, objects: Vec<Object>) {
        for object in objects {
            self.plan.steps.push(self.update(drift::with_applied_hash(object, None)));
        }
    }

    /// A terminating object can be created again only once it is gone. Everything else is repaired
    /// first, since its finalizers may need the operator.
    fn await_terminating(&mut self) {
        let live = self.observed.live.iter();
        let terminating = live.filter(|(id, live)| {
            live.deletion_timestamp.is_some() && self.plan.inventory.contains(id)
        });
        let terminating: Vec<ObjectUid> = terminating.map(ObjectUid::from_live).collect();
        let is_owner = |it: &ObjectUid| self.plan.detached.iter().any(|link| link.owner == it.id);
        // A plan that ends would drop the ownerReferences that are yet to be put back.
        let recheck = terminating.iter().any(is_owner).then_some(Step::Recheck);
        self.plan.push_for(Step::AwaitGone, terminating);
        self.plan.steps.extend(recheck);
    }

    fn prune(&mut self, is_chosen: fn(Class) -> bool) {
        let is_chosen = |it: &DeletionTarget| {
            it.purpose() == Purpose::Prune && !it.is_terminating() && is_chosen(it.id().class())
        };
        self.plan.steps.extend(prune::step(self.observed, self.input, is_chosen, Step::Delete));
    }

    /// Applying such an object again could restart its pods, so only the annotation is added.
    fn relabel_unproven(&mut self) {
        let handled = self.plan.actions();
        let unproven = self.observed.live.iter().filter(|(id, live)| {
            OwnerLabel::read(id, live) != OwnerLabel::Proven(self.input.package)
                && self.plan.inventory.contains(id)
                && self.is_ours(id)
                && live.deletion_timestamp.is_none()
                && !handled
                    .iter()
                    .any(|(action, other)| other == *id && NEEDS_NO_RELABEL.contains(action))
        });
        let relabels: Vec<Step> = unproven.map(ObjectUid::from_live).map(Step::Relabel).collect();
        self.plan.steps.splice(..0, relabels);
    }
}

const NEEDS_NO_RELABEL: [Action; 3] = [Action::Update, Action::Recreate, Action::Delete];

/// What is never pruned or recreated, judged by the kind alone.
pub fn may_hold_data(id: &ObjectId) -> bool {
    matches!(id.class(), Class::Crd | Class::Namespace) || deletion::is_storage(id)
}
