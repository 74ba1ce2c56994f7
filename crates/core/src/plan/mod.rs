//! Plans: ordered steps and findings, as plain values.
//!
//! A plan is created afresh on every reconcile from what is observed, and holds only what is left to do.
//! So no progress is stored, and a crash after any step resumes by planning again.

pub mod adoption;
pub mod callers;
pub(crate) mod crd_steps;
pub mod crds;
pub mod denials;
pub mod hooks;
pub mod in_place;
mod input;
pub mod install;
pub mod lifted_schema;
pub mod namespaces;
pub mod newer_crd;
pub mod prerequisites;
mod prune;
pub mod quota;
mod refused;
pub mod repairs;
pub mod shipped;
mod stages;
pub mod stateful_sets;
mod step;
pub mod tasks;
#[cfg(test)]
mod tests;
pub mod uninstall;
pub mod webhooks;

use std::collections::{BTreeMap, BTreeSet};

use oplift_api::{Class, Detached, Finding, HookResult, ObjectId, Severity};
use oplift_format::{chart::Redactor, object::Object};

pub use self::step::{Action, ObjectUid, Step};
use crate::{
    checks::resources::SchemaCheck,
    deletion::{Deletion, DeletionTarget, Purpose, SideEffects},
};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Plan {
    pub steps: Vec<Step>,
    pub findings: Vec<Finding>,
    /// What `status.inventory` must list before the first step runs.
    pub inventory: BTreeSet<ObjectId>,
    /// The same for `status.detached`.
    pub detached: BTreeSet<Detached>,
    /// The same for `status.hooks.ended`, if the plan is one that runs hooks.
    pub ended_hooks: Option<Vec<HookResult>>,
    /// What must be backed up by then, in addition to the resources of accepted findings.
    pub to_save: BTreeSet<ObjectId>,
    /// The schema changes that could erase a value which is written after the checks.
    pub narrowings: Vec<SchemaCheck>,
}

/// Whether something that is waited for has happened.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub enum Progress {
    Done,
    /// With a description of what is missing.
    Waiting(String),
    /// Kubernetes has given up on it, for this cause.
    Failed(String),
}

impl Progress {
    /// A pod's problem can quote one of a chart's values.
    pub fn redacted(mut self, redactor: &Redactor) -> Self {
        if let Self::Waiting(text) | Self::Failed(text) = &mut self {
            *text = redactor.text(text);
        }
        self
    }

    pub fn waiting_for(&self) -> Option<&str> {
        match self {
            Self::Done => None,
            Self::Waiting(what) | Self::Failed(what) => Some(what),
        }
    }
}

impl Plan {
    pub fn blocks(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.severity == Severity::Block)
    }

    pub fn writes(&self) -> impl Iterator<Item = &Object> {
        self.steps.iter().filter_map(Step::written)
    }

    /// The last form of each object that is written.
    pub fn final_forms(&self) -> Vec<&Object> {
        let mut finals = BTreeMap::new();
        for object in self.writes() {
            finals.insert(object.id(), object);
        }
        finals.into_values().collect()
    }

    /// The steps in order. Those of one group apply plain objects of one kind, and may run at the
    /// same time.
    pub fn step_groups(&self) -> Vec<&[Step]> {
        fn plain_kind(step: &Step) -> Option<(&str, &str)> {
            let (Step::Create(object) | Step::Update(object)) = step else { return None };
            (object.class() == Class::Other).then(|| (object.id().group(), &*object.id().kind))
        }
        let is_alike = |first: &Step, next: &Step| {
            plain_kind(first).is_some() && plain_kind(first) == plain_kind(next)
        };
        self.steps.chunk_by(is_alike).collect()
    }

    /// The objects of hooks that it deletes because they have served their purpose.
    pub fn hook_cleanups(&self) -> impl Iterator<Item = &ObjectId> {
        let targets = self.steps.iter().filter_map(Step::deletion).flat_map(Deletion::targets);
        targets.filter(|it| it.purpose() == Purpose::Cleanup).map(DeletionTarget::id)
    }

    /// Whether it does nothing but create objects, clean up after hooks, and wait. Another plan
    /// would then be empty.
    pub fn is_final(&self) -> bool {
        let mut created = BTreeSet::new();
        self.steps.iter().all(|step| match step {
            Step::Create(object) => created.insert(object.id()),
            Step::Update(staged) => created.contains(staged.id()),
            Step::Delete(deletion) => {
                deletion.targets().iter().all(|it| it.purpose() == Purpose::Cleanup)
            }
            other => matches!(
                other,
                Step::AwaitServed(_) | Step::AwaitReady(_) | Step::AwaitCaBundles(_)
            ),
        })
    }

    /// Whether running it now, as far as it can run, writes a CRD.
    pub fn writes_crd_now(&self) -> bool {
        let mut now = self.steps.iter().take_while(|step| **step != Step::Recheck);
        now.any(|step| matches!(step, Step::Create(object) | Step::Update(object) if object.class() == Class::Crd))
    }

    /// Each action on each object, once. A second write of an object is not listed.
    pub fn actions(&self) -> Vec<(Action, ObjectId)> {
        let (mut seen, mut written) = (BTreeSet::new(), BTreeSet::new());
        let is_first = |(action, id): &(Action, ObjectId)| match action {
            Action::Create | Action::Update | Action::Recreate => written.insert(id.clone()),
            // A hook may run both before and after.
            Action::Hook => true,
            _ => seen.insert((*action, id.clone())),
        };
        let mut unreported = self.steps.iter().find_map(Step::deletion).map(Deletion::side_effects);
        let mut actions = Vec::new();
        for step in &self.steps {
            let first = if step.deletion().is_some() { unreported.take() } else { None };
            let SideEffects { to_save, to_detach, collected } = first.cloned().unwrap_or_default();
            actions.extend(to_save.into_iter().map(|id| (Action::Save, id)));
            actions.extend(to_detach.into_iter().map(|it| (Action::Keep, it.object)));
            actions.extend(step.actions());
            actions.extend(collected.into_iter().map(|id| (Action::Collect, id)));
        }
        actions.into_iter().filter(is_first).collect()
    }

    /// Adds a step over some objects, unless there are none.
    fn push_for<T>(&mut self, step: fn(Vec<T>) -> Step, objects: impl IntoIterator<Item = T>) {
        let objects: Vec<T> = objects.into_iter().collect();
        if !objects.is_empty() {
            self.steps.push(step(objects));
        }
    }
}
