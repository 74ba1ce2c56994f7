//! The steps that come before an install's when it adopts an operator.

use std::collections::BTreeSet;

use oplift_api::{Class, ObjectId};
use oplift_format::object::{Crd, Live};

use super::{
    Plan, Step, hooks,
    input::{Mode, Observed, PlanInput},
    prune,
};
use crate::{
    adopt::Adoption,
    deletion::{DeletionRequest, DeletionTarget, DependentSearch, Purpose},
    managed_fields::FieldTransfer,
};

/// Roles and webhooks exist under oplift's names before the old manager's go, so that the operator
/// is never without them. Nothing that exists is written while that manager could write it back.
pub fn prepend(
    plan: &mut Plan,
    observed: &Observed,
    input: PlanInput<'_>,
    adoption: &Adoption,
    own_crds: &[Crd],
) {
    let is_prerequisite = |step: &Step| match step {
        // A hook may prepare for anything that the chart creates.
        Step::Create(object) if !observed.hooks.is_pending(hooks::is_pre) => {
            matches!(object.class(), Class::Namespace | Class::Webhooks | Class::Other)
                && !own_crds.iter().any(|crd| crd.defines(object.id()))
        }
        _ => false,
    };
    let (prerequisites, rest) =
        std::mem::take(&mut plan.steps).into_iter().partition(is_prerequisite);
    plan.steps = prerequisites;
    let is_owner = |it: &DeletionTarget| it.purpose() == Purpose::Orphan;
    let delete = |is_superseded| {
        let is_chosen = |it: &DeletionTarget| {
            it.purpose() == Purpose::Adoption
                && !it.is_terminating()
                && adoption.superseded.contains_key(it.id()) == is_superseded
        };
        prune::step(observed, input, is_chosen, Step::Delete)
    };
    let orphan = |owners| Step::OrphanOlmOwners { package: input.package.into(), owners };
    plan.steps.extend(prune::step(observed, input, is_owner, orphan));
    // After the owners, or OLM would restart the operator without its Subscription's config.
    plan.steps.extend(delete(false));
    let transfers = adoption.inherited.iter().map(|(id, old)| (id.clone(), old.transfer.clone()));
    plan.push_for(Step::TakeOver, transfers.chain(adoption.hook_leftovers.clone()));
    plan.steps.extend(delete(true));
    plan.steps.extend(prune::step(observed, input, is_owner, Step::ReleaseOlmOwners));
    plan.steps.extend::<Vec<Step>>(rest);

    plan.inventory
        .extend(adoption.superseded.keys().chain(adoption.hook_leftovers.keys()).cloned());
    if input.mode == Mode::Start {
        plan.to_save.extend(adoption.objects_to_back_up().cloned());
    }
}

/// For a Subscription that is deleted during its adoption. OLM's owner objects are terminating by
/// then, and must go without their dependents. The previous manager's labels stay, so that a later
/// adoption finds what it generated.
pub fn abandon(package: &str, terminating: &Live, inventory: &BTreeSet<ObjectId>) -> Plan {
    let mut request = DeletionRequest::for_release(inventory.clone());
    request.add(Purpose::Orphan, terminating);
    let mut plan = Plan::default();
    // An orphaning delete takes nothing with it, so there is nothing to search for.
    let Some(owners) = DependentSearch::new(request).finish().approve(|_| true) else {
        return plan;
    };
    plan.steps.push(Step::OrphanOlmOwners { package: package.into(), owners: owners.clone() });
    let uids: BTreeSet<String> = terminating.values().filter_map(|live| live.uid.clone()).collect();
    plan.steps.extend(inventory.iter().map(|id| match id.class() {
        // OLM deletes one whose labels name an owner that is gone.
        Class::ApiService => Step::TakeOver(vec![(id.clone(), FieldTransfer::default())]),
        _ => Step::RemoveOwnerRefs { object: id.clone(), owners: uids.clone() },
    }));
    plan.steps.push(Step::ReleaseOlmOwners(owners));
    plan
}
