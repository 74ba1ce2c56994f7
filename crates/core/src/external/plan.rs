//! The steps that a tool would take, and what can be said about them without asking the API server.

use std::collections::{BTreeMap, BTreeSet};

use oplift_api::{Check, Class, Finding, Gvk, ObjectId, kinds};
use oplift_format::{
    chart::{
        ReleaseOwnership,
        hook::{Hook, HookEvent, Operation},
    },
    object::{Crd, Object},
};
use serde_json::Value;

use super::{
    crds, findings,
    rules::CrdPolicy,
    upgrade::{ClusterState, ExternalUpgrade, PreviousObjects},
    write::{is_unedited, lacks_no_field},
};
use crate::{
    deletion::Losses,
    diff::{self, FieldChange},
    owner_label::OwnerLabel,
    plan::{Action, Plan, Step},
    preview::PreviewStep,
};

impl ExternalUpgrade {
    /// Deletions are not among the steps, since no rule of oplift's approves them.
    pub fn plan(&self, state: &ClusterState) -> Plan {
        let (applied, skipped) = self.split_untemplated(state);
        let live = &state.observed.live;
        let namespace = self.new_namespace().filter(|it| !live.contains_key(it.id()));
        let mut written: Vec<&Object> =
            namespace.iter().chain(applied.clone()).chain(&self.objects).collect();
        written.sort_by_key(|it| (it.class() != Class::Namespace, it.class() != Class::Crd));

        let mut plan = Plan::default();
        plan.steps.extend(self.hook_steps(state, HookEvent::Pre));
        for object in written.iter().filter(|it| !self.is_unchanged(it, state)) {
            let exists = live.contains_key(object.id()) || state.unreadable.contains(object.id());
            let step = if exists { Step::Update } else { Step::Create };
            plan.steps.push(step((*object).clone()));
            if let Some(live) = state.observed.crds.get(object.id()) {
                plan.findings.extend(crds::unmigrated(self, live, object));
            }
        }
        plan.steps.push(Step::AwaitServed(Crd::among(written.iter().copied())));
        plan.steps.extend(self.hook_steps(state, HookEvent::Post));

        // Helm looks up every kind before it writes anything but `crds/`.
        let early_crds =
            Crd::among(if self.tool().runs_helm() { applied } else { written.clone() });
        plan.findings.extend(self.unserved_apis(state, &early_crds));
        plan.findings.extend(skipped.into_iter().filter_map(|it| crds::skipped(self, it, state)));
        plan.findings.extend(self.objects.iter().filter_map(|it| self.foreign(it.id(), state)));
        plan.findings.extend(written.iter().filter_map(|it| findings::too_large(self, it)));
        plan.findings.extend(findings::hooks(self));
        plan.findings.extend(findings::unreadable(self, &state.unreadable));
        plan
    }

    /// The writes of a plan that can be tried. A hook that exists could not be tried as a new object.
    pub fn for_dry_run(plan: &Plan, state: &ClusterState) -> Plan {
        let tried = |step: &Step| match step {
            Step::RunHook { object, exists: false } => Step::Create(object.clone()),
            other => other.clone(),
        };
        let is_readable =
            |step: &Step| step.written().is_none_or(|it| !state.unreadable.contains(it.id()));
        Plan {
            steps: plan.steps.iter().map(tried).filter(is_readable).collect(),
            ..Plan::default()
        }
    }

    /// How the manifest changes. Without the last one, how it differs from the live object.
    pub fn changes_without_dry_run(&self, live: &Value, new: &Object) -> Vec<FieldChange> {
        if let Some(old) = self.before.manifest(new.id()) {
            return diff::between(old, new);
        }
        let mut changes = diff::between(&Object::restorable(live.clone()), new);
        changes.retain(|change| !change.to.is_null());
        changes
    }

    /// The steps as a preview shows them. An update that `changes` shows to be empty is left out.
    pub fn steps(
        &self,
        plan: &Plan,
        losses: &Losses,
        mut changes: BTreeMap<ObjectId, Vec<FieldChange>>,
    ) -> Vec<PreviewStep> {
        let deleted = losses.by_target.iter().map(|it| (Action::Delete, it.target.clone()));
        let collected = losses.by_target.iter().flat_map(|it| &it.dependents);
        let actions = plan.actions().into_iter().chain(deleted);
        let actions = actions.chain(collected.map(|id| (Action::Collect, id.clone())));
        let step = |(action, object)| {
            let changes = changes.remove(&object);
            let changes = if action == Action::Update { changes } else { None };
            let is_idle = action == Action::Wait || changes.as_ref().is_some_and(Vec::is_empty);
            let (version, changes) = (self.to.clone(), changes.unwrap_or_default());
            (!is_idle).then_some(PreviewStep { action, object, version, changes })
        };
        actions.filter_map(step).collect()
    }

    /// Drops from a finding about stored resources those that are the release's own, and that nobody
    /// has edited. The release may take back what it has shipped.
    pub fn without_own_resources(&self, finding: Finding, state: &ClusterState) -> Option<Finding> {
        let before = self.before.ids();
        let is_own = |id: &ObjectId| {
            (self.ships(id) || before.contains(&id))
                && state.observed.live.get(id).is_some_and(is_unedited)
        };
        if !finding.resources.iter().any(is_own) {
            return Some(finding);
        }
        let others: BTreeSet<_> =
            finding.resources.iter().filter(|id| !is_own(id)).cloned().collect();
        (!others.is_empty()).then(|| finding.with_resources(others))
    }

    /// Those that the tool applies, and those that it skips.
    pub(super) fn split_untemplated(&self, state: &ClusterState) -> (Vec<&Object>, Vec<&Object>) {
        self.untemplated.iter().partition(|crd| match self.rules.untemplated_crds {
            CrdPolicy::Skip => false,
            CrdPolicy::Create => !state.observed.live.contains_key(crd.id()),
            CrdPolicy::Apply => true,
        })
    }

    /// `upgrade-crds` writes under the tool's name, so a CRD can be newer without seeming edited.
    fn is_unchanged(&self, object: &Object, state: &ClusterState) -> bool {
        let crd = state.observed.crds.get(object.id());
        self.before.manifest(object.id()) == Some(object)
            && crd.is_none_or(|live| crds::has_same_spec(live, object.body()))
            && state.observed.live.get(object.id()).is_some_and(|live| {
                is_unedited(live) && (crd.is_some() || lacks_no_field(object, live))
            })
    }

    fn hook_steps(&self, state: &ClusterState, event: fn(Operation) -> HookEvent) -> Vec<Step> {
        let runs = |hook: &&Hook| {
            [Operation::Install, Operation::Upgrade].into_iter().any(|it| hook.runs_on(event(it)))
        };
        let step = |Hook(object): &Hook| Step::RunHook {
            object: object.clone(),
            exists: state.observed.live.contains_key(object.id()),
        };
        self.hooks.iter().filter(runs).map(step).collect()
    }

    /// `early_crds` are served by the time that the tool looks.
    fn unserved_apis(&self, state: &ClusterState, early_crds: &[Crd]) -> Vec<Finding> {
        let is_unserved = |id: &&ObjectId| {
            let version = Gvk::from_id(id).version;
            !state.serves(id)
                && !early_crds.iter().any(|crd| crd.defines(id) && crd.served.contains(&version))
        };
        let new = self.objects.iter().map(Object::id).filter(is_unserved);
        let recorded = self.before.manifests().iter().map(Object::id).filter(is_unserved);
        let new = new.map(|id| findings::unserved(self, id));
        if !self.tool().runs_helm() {
            return new.collect();
        }
        new.chain(recorded.map(|id| findings::unserved_in_record(self, id))).collect()
    }

    /// The finding for an object that is someone else's.
    pub(super) fn foreign(&self, id: &ObjectId, state: &ClusterState) -> Option<Finding> {
        let live = state.observed.live.get(id)?;
        if let OwnerLabel::Proven(package) = OwnerLabel::read(id, live) {
            let message = format!(
                "oplift manages this, and would undo the change; use `oplift upgrade`, or hand a chart back with `oplift eject {package}`"
            );
            return Some(findings::about(Check::Conflict.block(&package, message), id));
        }
        let own = ReleaseOwnership { name: &self.name, namespace: &self.namespace };
        let current_owner = ReleaseOwnership::read(live);
        let is_new = matches!(&self.before, PreviousObjects::Manifests(_))
            && self.before.manifest(id).is_none();
        if self.rules.takes_ownership || !is_new || current_owner == Some(own) {
            return None;
        }
        let (owner, advice) = match current_owner {
            Some(ReleaseOwnership { name, namespace }) => (
                format!("it belongs to the release {namespace}/{name}"),
                "leave it out through the chart's values, or give --take-ownership",
            ),
            None if id.is(kinds::CRD) => (
                "it is not marked as this release's".into(),
                "run `oplift upgrade-crds` with the same arguments, which marks it",
            ),
            None => {
                ("it is not marked as this release's".into(), "delete it, or give --take-ownership")
            }
        };
        let message = format!("{owner}, so {} refuses the upgrade; {advice}", self.tool());
        Some(findings::about(
            Check::Conflict.block(&self.subject(), message).with_detail(advice),
            id,
        ))
    }
}
