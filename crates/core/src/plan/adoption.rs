//! The steps that come before an install's when it adopts an operator.

use std::collections::BTreeSet;

use oplift_api::{Class, ObjectId};
use oplift_format::object::{Crd, Live};

use super::{
    DeleteTarget, Plan, Step,
    input::{Mode, PlanInput},
};
use crate::adopt::Adoption;

/// Roles and webhooks exist under oplift's names before the old manager's go, so that the operator
/// is never without them. Nothing that exists is written while that manager could write it back.
pub fn prepend(plan: &mut Plan, input: PlanInput<'_>, adoption: &Adoption, own_crds: &[Crd]) {
    let is_prerequisite = |step: &Step| match step {
        Step::Create(object) => {
            matches!(object.class(), Class::Namespace | Class::Webhooks | Class::Other)
                && !own_crds.iter().any(|crd| crd.defines(object.id()))
        }
        _ => false,
    };
    let (prerequisites, rest) =
        std::mem::take(&mut plan.steps).into_iter().partition(is_prerequisite);
    plan.steps = prerequisites;
    let owners: Vec<ObjectId> =
        adoption.previous_managers.iter().flat_map(|old| old.owners.keys().cloned()).collect();
    plan.steps.extend(orphan_owners(input.package, &owners));
    // After the owners, or OLM would restart the operator without its Subscription's config.
    let records = adoption.previous_managers.iter().flat_map(|old| &old.records);
    plan.push_for(Step::Delete, records.map(DeleteTarget::from_live));
    let transfers = adoption.inherited.iter().map(|(id, old)| (id.clone(), old.managers.clone()));
    plan.push_for(Step::TakeOver, transfers);
    plan.push_for(Step::Delete, adoption.superseded.iter().map(DeleteTarget::from_live));
    plan.push_for(Step::ReleaseOlmOwners, owners);
    plan.steps.extend::<Vec<Step>>(rest);

    plan.inventory.extend(adoption.superseded.keys().cloned());
    if input.mode == Mode::Start {
        plan.to_save.extend(adoption.objects_to_back_up().cloned());
    }
}

/// For a Subscription that is deleted during its adoption. OLM's owner objects are terminating by
/// then, and must go without their dependents. The previous manager's labels stay, so that a later
/// adoption finds what it generated.
pub fn abandon(package: &str, terminating: &Live, inventory: &BTreeSet<ObjectId>) -> Plan {
    let owners: Vec<ObjectId> = terminating.keys().cloned().collect();
    let mut plan =
        Plan { steps: Vec::from_iter(orphan_owners(package, &owners)), ..Plan::default() };
    let uids: BTreeSet<String> = terminating.values().filter_map(|live| live.uid.clone()).collect();
    if owners.is_empty() {
        return plan;
    }
    plan.steps.extend(inventory.iter().map(|id| match id.class() {
        // OLM deletes one whose labels name an owner that is gone.
        Class::ApiService => Step::TakeOver(vec![(id.clone(), BTreeSet::new())]),
        _ => Step::RemoveOwnerRefs { object: id.clone(), owners: uids.clone() },
    }));
    plan.push_for(Step::ReleaseOlmOwners, owners);
    plan
}

fn orphan_owners(package: &str, owners: &[ObjectId]) -> Option<Step> {
    (!owners.is_empty())
        .then(|| Step::OrphanOlmOwners { package: package.into(), owners: owners.into() })
}
