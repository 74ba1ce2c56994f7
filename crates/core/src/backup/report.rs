//! What a restore would do, or has done.

use std::collections::BTreeSet;

use oplift_api::{Finding, ObjectId};

use crate::{
    plan::Action,
    preview::{Preview, PreviewStep},
};

#[derive(Debug, Default)]
pub struct RestoreReport {
    pub steps: Vec<(Action, ObjectId)>,
    pub findings: Vec<Finding>,
}

impl RestoreReport {
    pub fn append(&mut self, other: Self) {
        self.steps.extend(other.steps);
        self.findings.extend(other.findings);
    }

    /// An object has one step, though its values, status and owners are written apart.
    pub fn into_preview(self) -> Preview {
        let written = self.steps.iter().filter(|(action, _)| *action != Action::Keep);
        let written: BTreeSet<ObjectId> = written.map(|(_, id)| id.clone()).collect();
        let mut shown = BTreeSet::new();
        let steps = (self.steps.into_iter())
            .filter(|(action, id)| *action != Action::Keep || !written.contains(id))
            .filter(|(_, id)| shown.insert(id.clone()))
            .map(|(action, object)| PreviewStep {
                action,
                object,
                version: None,
                changes: Vec::new(),
            })
            .collect();
        let mut preview = Preview { steps, findings: self.findings, ..Preview::default() };
        preview.sort_findings();
        preview
    }
}
