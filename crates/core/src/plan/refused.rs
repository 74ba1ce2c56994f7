//! Lets a repair go on without the objects that the API server refuses.

use std::collections::BTreeSet;

use oplift_api::{Check, ObjectId};

use super::{Action, Plan, Step};

impl Plan {
    /// Removes the steps that write what the dry run has refused. Returns false, and changes
    /// nothing, if something else blocks the plan too.
    pub fn leave_out_refused(&mut self) -> bool {
        if !self.blocks().all(|finding| finding.is(Check::DryRun)) {
            return false;
        }
        let refused: BTreeSet<String> = self.blocks().map(|it| it.object.clone()).collect();
        let is_refused = |id: &ObjectId| refused.contains(&id.to_string());
        self.steps.retain_mut(|step| {
            if let Step::AwaitServed(crds) = step {
                crds.retain(|crd| !is_refused(&crd.id()));
            }
            // What is to replace a pruned object may be among the refused.
            !matches!(step, Step::Delete(_))
                && !step
                    .actions()
                    .iter()
                    .any(|(action, id)| *action != Action::Wait && is_refused(id))
        });
        true
    }
}

#[cfg(test)]
mod tests {
    use oplift_format::testing::objects;

    use super::*;

    #[test]
    fn only_a_refused_object_is_left_out_and_only_for_the_dry_run() {
        let [a, b] = ["a", "b"].map(|name| {
            objects(&format!("{{apiVersion: v1, kind: Service, metadata: {{name: {name}}}}}"))
                .remove(0)
        });
        let steps =
            vec![Step::Create(a.clone()), Step::Update(b), Step::AwaitReady(vec![a.id().clone()])];
        let blocked_by = |check: Check| {
            let findings = vec![check.block(a.id(), "no")];
            let mut plan = Plan { steps: steps.clone(), findings, ..Plan::default() };
            (plan.leave_out_refused(), plan.steps)
        };
        assert_eq!(blocked_by(Check::DryRun), (true, steps[1..].to_vec()));
        assert_eq!(blocked_by(Check::ErasedField), (false, steps.clone()));
    }
}
