//! The deletions in the plan for a release: prunes, recreates, stuck pods, and those of an adoption.

use std::{collections::BTreeSet, mem};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use oplift_api::{Check, Class, Detached, Finding, ObjectId, Severity, kinds};
use oplift_format::object::{Crd, Object};

use super::{
    Step, hooks,
    input::{Mode, Observed, PlanInput},
    stateful_sets,
};
use crate::deletion::{Deletion, DeletionRequest, DeletionTarget, Detachment, Purpose};

/// The operator's objects that the release no longer has.
pub(super) struct ObsoleteObjects<'a> {
    pub prunable: Vec<(&'a ObjectId, &'a ObjectMeta)>,
    /// A bundle's resources of its own kinds, which are never pruned. In a repair also those of other
    /// kinds: the transition kept them for what they own, and that is not searched for again and again.
    pub resources: Vec<(&'a ObjectId, &'a ObjectMeta)>,
    /// What hooks have left. As with Helm, no upgrade removes that.
    pub hook_leftovers: Vec<(&'a ObjectId, &'a ObjectMeta)>,
}

impl<'a> ObsoleteObjects<'a> {
    pub fn find(desired: &[Object], observed: &'a Observed, mode: Mode) -> Self {
        let desired: BTreeSet<&ObjectId> = desired.iter().map(Object::id).collect();
        let known = observed.owned.iter().chain(&observed.relinquished).chain(desired.clone());
        // A chart's values switch its resources on and off, so those are pruned by the rules for data.
        let crds = known.filter(|it| it.class() == Class::Crd && !observed.is_chart);
        let own_groups: BTreeSet<&str> = crds.map(|id| Crd::group_in(&id.name)).collect();
        let obsolete = observed.owned.iter().filter(|id| !desired.contains(id));
        let is_settled = |id: &ObjectId| {
            mode == Mode::Repair
                && !kinds::is_built_in(id.group())
                && !id.is(kinds::OPERATOR_CONDITION)
        };
        // A transition goes on without a hook's cleanup if a kind cannot be listed.
        let is_overdue = |live| mode == Mode::Repair && hooks::is_temporary(live);
        let (hook_leftovers, obsolete): (Vec<_>, Vec<_>) = obsolete
            .filter_map(|id| observed.live.get_key_value(id))
            .partition(|(_, live)| hooks::is_leftover(live) && !is_overdue(live));
        let (resources, prunable) = obsolete
            .into_iter()
            .partition(|(id, _)| own_groups.contains(id.group()) || is_settled(id));
        Self { prunable, resources, hook_leftovers }
    }

    pub fn ids(&self) -> impl Iterator<Item = ObjectId> {
        self.prunable
            .iter()
            .chain(&self.resources)
            .chain(&self.hook_leftovers)
            .map(|(id, _)| (*id).clone())
    }

    pub fn findings(&self) -> impl Iterator<Item = Finding> {
        let kept = "this version no longer has it; it may hold data, so it stays until the operator is uninstalled";
        self.resources.iter().map(move |(id, _)| Check::Prune.warn(id, kept))
    }
}

/// What the plan for these objects would like to delete.
pub fn deletion_request(
    desired: &[Object],
    observed: &Observed,
    input: PlanInput<'_>,
) -> DeletionRequest {
    let wanted = desired.iter().map(|object| object.id().clone());
    let mut request = DeletionRequest::for_release(wanted.chain(observed.owned.clone()).collect());
    let immutable = observed.live.iter().filter(|(id, _)| observed.immutable.contains(id));
    request.add(Purpose::Recreate, immutable);
    request.add(Purpose::Unblock, &observed.stuck_pods);
    observed.hooks.add_deletions(&mut request);
    if !matches!(input.mode, Mode::KeepAliveForUninstall(_)) {
        request.add(Purpose::Prune, ObsoleteObjects::find(desired, observed, input.mode).prunable);
    }
    if let Some(adoption) = &observed.adoption {
        for manager in &adoption.previous_managers {
            request.add(Purpose::Orphan, &manager.owners);
            request.add(Purpose::Adoption, &manager.records);
        }
        request.add(Purpose::Adoption, &adoption.superseded);
    }
    request
}

/// The step that deletes the chosen targets. If a kind could not be listed, the plan goes on without
/// it where that is safe, and pauses otherwise.
pub(super) fn step(
    observed: &Observed,
    input: PlanInput<'_>,
    is_chosen: impl Fn(&DeletionTarget) -> bool,
    step: impl FnOnce(Deletion) -> Step,
) -> Option<Step> {
    let analysis = &observed.deletions;
    if let Some(deletion) = analysis.approve(&is_chosen) {
        return Some(step(deletion));
    }
    let cause = analysis.unlisted_finding()?.for_version(&input.release.version, &[]);
    analysis
        .going()
        .any(|it| is_chosen(it) && it.is_urgent())
        .then(|| Step::Pause(cause.to_string()))
}

/// A transition that would only pause does not start. One under way is not blocked, since it may be
/// what brings a conversion webhook back.
pub(super) fn unlisted(observed: &Observed, mode: Mode) -> Option<Finding> {
    let mut finding = observed.deletions.unlisted_finding()?;
    if mode != Mode::Start || !observed.deletions.going().any(DeletionTarget::is_urgent) {
        finding.severity = Severity::Unchecked;
    }
    Some(finding)
}

/// The ownerReferences to put back: those that earlier plans removed, and those that this one does.
pub(super) fn detached(observed: &Observed, input: PlanInput<'_>) -> BTreeSet<Detached> {
    let mut detached = input.detached.clone();
    for Detachment { object, owners } in &observed.deletions.side_effects().to_detach {
        for reference in owners {
            let mut targets = observed.deletions.going();
            let owner = targets.find_map(|target| next_owner(target, object, reference));
            detached.extend(owner.map(|owner| Detached {
                object: object.clone(),
                owner,
                controller: reference.controller,
                block_owner_deletion: reference.block_owner_deletion,
            }));
        }
    }
    detached
}

/// Moves to the end each step that would link an object to an owner which a later step deletes or
/// creates. The garbage collector would take the object along, or there would be no owner yet.
pub(super) fn attach_after_owners(steps: &mut Vec<Step>) {
    let mut early = Vec::new();
    for step in mem::take(steps) {
        let deleted =
            step.deletion().into_iter().flat_map(Deletion::targets).map(DeletionTarget::id);
        for owner in deleted.chain(step.written().map(Object::id)) {
            let is_early = |it: &mut Step| matches!(it, Step::Attach(link) if link.owner == *owner);
            early.extend(steps.extract_if(.., is_early));
        }
        steps.push(step);
    }
    steps.append(&mut early);
}

/// The object that takes the place of a lost owner, once `target` is back.
fn next_owner(
    target: &DeletionTarget,
    object: &ObjectId,
    lost: &OwnerReference,
) -> Option<ObjectId> {
    let id = target.id();
    if !target.purpose().comes_back() {
        None
    } else if lost.uid != target.uid() {
        stateful_sets::pod_with_claim(id, object, &lost.name)
    } else if stateful_sets::is_claim_of(id, object) {
        // The new set's controller adds the reference itself, if its retention policy asks for it.
        None
    } else {
        Some(id.clone())
    }
}
