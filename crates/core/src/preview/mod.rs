//! What `oplift plan` and every `--dry-run` show: the plans of one decision, and of the hops after it.
//!
//! Every hop is checked against the cluster as it is today, so a later hop is checked as a jump from
//! here. Its steps are then reduced to what it adds to the hop before.

mod print;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use oplift_api::{
    Check, Finding, ObjectId, Severity, Subscription, conditions::StatusMessage, version::Version,
};
use oplift_format::{chart::Redactor, object::Object};
use serde::Serialize;

pub use self::print::escaped as markdown_escaped;
use crate::{
    dependency::RequiredOperator,
    diff::{self, FieldChange},
    plan::{Action, Plan, install},
};

#[derive(Debug, Clone, Default, Serialize)]
pub struct Preview {
    /// The version that is installed now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<Version>,
    /// The versions that are installed one after the other.
    pub path: Vec<Version>,
    /// The operators that the first hop needs, as a tree in depth-first order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dependencies: Vec<RequiredOperator>,
    pub steps: Vec<PreviewStep>,
    pub findings: Vec<Finding>,
    /// The Subscription that `oplift adopt` would create.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subscription: Option<Subscription>,
}

#[derive(Debug, Clone, Serialize)]
pub struct PreviewStep {
    pub action: Action,
    #[serde(serialize_with = "as_text")]
    pub object: ObjectId,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<Version>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<FieldChange>,
}

/// The checked plan for one release.
#[derive(Clone, Copy)]
pub struct Hop<'a> {
    pub version: &'a Version,
    pub plan: &'a Plan,
    /// The objects of the release.
    pub objects: &'a [Object],
    /// What would change in each live object.
    pub changes: &'a BTreeMap<ObjectId, Vec<FieldChange>>,
}

fn as_text<S: serde::Serializer>(id: &ObjectId, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(id)
}

impl Preview {
    /// One preview of several independent changes. It has versions only if just one of them has.
    pub fn joined(previews: Vec<Self>) -> Self {
        let mut joined = Self::default();
        if let [only] = previews.iter().filter(|it| !it.path.is_empty()).collect::<Vec<_>>()[..] {
            joined.from.clone_from(&only.from);
            joined.path.clone_from(&only.path);
        }
        for Self { steps, findings, .. } in previews {
            joined.steps.extend(steps);
            joined.findings.extend(findings);
        }
        joined.sort_findings();
        joined
    }

    pub fn is_blocked(&self) -> bool {
        self.findings.iter().any(|finding| finding.severity == Severity::Block)
    }

    /// Adds a finding about the Subscription as a whole.
    pub fn note(&mut self, severity: Severity, subscription: &str, message: &StatusMessage) {
        self.findings.push(Finding::from_status_message(severity, subscription, message));
    }

    /// Adds a plan that belongs to no release, such as an uninstall.
    pub fn add_plan(&mut self, plan: &Plan) {
        let step =
            |(action, object)| PreviewStep { action, object, version: None, changes: Vec::new() };
        self.steps.extend(plan.actions().into_iter().map(step));
        self.findings.extend_from_slice(&plan.findings);
    }

    /// Adds a hop. `earlier` are the objects of the hop before it, if there is one.
    pub fn add_hop(&mut self, hop: Hop<'_>, earlier: &[Object]) {
        let (earlier, objects) = (by_id(earlier), by_id(hop.objects));
        let done: BTreeSet<(Action, ObjectId)> =
            self.steps.iter().map(|step| (step.action, step.object.clone())).collect();
        let mut actions = hop.plan.actions();
        // The plan cannot prune what an earlier hop has yet to create.
        let pruned = earlier.keys().filter(|id| {
            !objects.contains_key(*id)
                && done.contains(&(Action::Create, (**id).clone()))
                && !install::may_hold_data(id)
        });
        actions.extend(pruned.map(|id| (Action::Delete, (*id).clone())));

        for (action, object) in actions {
            let changes = match earlier.get(&object).zip(objects.get(&object)) {
                Some((old, new)) => Some(diff::between(old, new)),
                None => hop.changes.get(&object).cloned(),
            };
            let is_repeat = done.contains(&(action, object.clone()));
            let is_unchanged = changes.as_ref().is_some_and(Vec::is_empty);
            let action = match action {
                Action::Delete
                | Action::Migrate
                | Action::SetConversion
                | Action::Keep
                | Action::Save
                | Action::Collect
                | Action::Attach
                    if is_repeat =>
                {
                    continue;
                }
                Action::Create | Action::Recreate if !is_repeat => action,
                Action::Create | Action::Recreate | Action::Update if is_unchanged => {
                    Action::Relabel
                }
                Action::Create | Action::Recreate => Action::Update,
                other => other,
            };
            let changes = match action {
                Action::Update | Action::Recreate => changes.unwrap_or_default(),
                _ => Vec::new(),
            };
            let version = Some(hop.version.clone());
            self.steps.push(PreviewStep { action, object, version, changes });
        }

        // A field that an earlier hop erases is not there for a later one to erase. But each hop's
        // privilege escalation has to be accepted for that hop.
        let is_known = |new: &Finding| {
            !new.is(Check::Takeover) && self.findings.iter().any(|old| new.repeats(old))
        };
        let new_findings: Vec<Finding> =
            hop.plan.findings.iter().filter(|finding| !is_known(finding)).cloned().collect();
        self.findings.extend(new_findings);
    }

    /// Hides a chart's values in the changed fields.
    pub fn redact(&mut self, redactor: &Redactor) {
        for change in self.steps.iter_mut().flat_map(|step| &mut step.changes) {
            redactor.value(&mut change.from);
            redactor.value(&mut change.to);
        }
    }

    /// Puts the gravest findings first.
    pub fn sort_findings(&mut self) {
        self.findings.sort_by_key(|finding| finding.severity);
    }
}

fn by_id(objects: &[Object]) -> BTreeMap<&ObjectId, &Object> {
    objects.iter().map(|object| (object.id(), object)).collect()
}
