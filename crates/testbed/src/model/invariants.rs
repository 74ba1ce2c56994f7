//! Judges the outcome of an operation by oplift's rules for data.

use std::collections::BTreeSet;

use super::{Cluster, Ending, Key, Kind, Object, Policy, Report, Turn, Uid, scope::Scope};

/// The ways to fail.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rule {
    /// It is gone, though it is neither oplift's to delete nor dependent on something that is.
    LostUnrelated,
    /// It is gone, though it is marked `keep`, or the policy does not allow that.
    LostProtected,
    /// It may hold data, and no plan said what becomes of it.
    NotNamed,
    /// It is gone, and no backup has it.
    NotSaved,
    /// It lay between a survivor and a deleted object, and is gone.
    LostBetween,
    /// It lacks an ownerReference that it should have kept or got back.
    LostLink,
    /// It should be gone.
    NotDeleted,
    /// The release has it, and the cluster does not.
    NotInstalled,
    /// The operation did not reach its goal, and had no reason to stop.
    Unfinished,
}

/// A rule that was broken, and the object that shows it.
pub type Violation = (Rule, Option<Key>);

/// `after` is the cluster once Kubernetes' controllers have finished too.
pub fn check_invariants(turn: &Turn, after: &Cluster, report: &Report) -> Vec<Violation> {
    let checker = InvariantChecker { turn, scope: Scope::new(turn), after, report };
    let mut violations = Vec::new();
    for object in checker.scope.objects() {
        let broken = match checker.now(object) {
            Some(now) => checker.survival(object, now),
            None => checker.loss(object),
        };
        violations.extend(broken.map(|rule| (rule, Some(object.key))));
    }
    violations.extend(checker.progress());
    violations
}

struct InvariantChecker<'a> {
    turn: &'a Turn,
    scope: Scope<'a>,
    after: &'a Cluster,
    report: &'a Report,
}

impl InvariantChecker<'_> {
    fn now(&self, object: &Object) -> Option<&Object> {
        self.after.find(object.as_owner()).filter(|it| !it.is_terminating)
    }

    fn survives(&self, object: &Object) -> bool {
        self.now(object).is_some()
    }

    fn loss(&self, object: &Object) -> Option<Rule> {
        let (scope, saved) = (&self.scope, &self.report.saved);
        let needs_saving = if object.is_held && object.key.kind.is_container() {
            // The bundle can give it back, but its contents are to be restorable without the bundle.
            let mut contents = scope.objects().filter(|it| object.key.contains(it.key));
            contents.any(|it| it.may_hold_data() && saved.contains(&it.uid))
        } else {
            scope.may_hold_data(object) || object.key.kind == Kind::Secret
        };
        let holds_up = |it: &Object| {
            it.is_owned_by(object)
                && self.survives(it)
                && scope.is_in_reach(it)
                && !scope.owners_of(it).any(|owner| self.survives(owner))
        };
        if scope.must_stay(object) {
            Some(Rule::LostProtected)
        } else if !scope.is_in_reach(object) {
            Some(Rule::LostUnrelated)
        } else if scope.may_hold_data(object) && !self.report.named_as_going.contains(&object.key) {
            Some(Rule::NotNamed)
        } else if needs_saving && !saved.contains(&object.uid) {
            Some(Rule::NotSaved)
        } else {
            let is_between = scope.objects().any(|it| holds_up(it) && !it.is_uncollectable());
            (is_between && scope.stays_with_dependent(object)).then_some(Rule::LostBetween)
        }
    }

    fn survival(&self, object: &Object, now: &Object) -> Option<Rule> {
        let scope = &self.scope;
        if object.is_uncollectable() {
            return None;
        }
        let is_detached =
            !object.owners.is_empty() && !scope.owners_of(object).any(|owner| self.survives(owner));
        let lacks_link = |owner: &Object| {
            let is_due = self.survives(owner)
                || (scope.is_recreated(owner) && (is_detached || scope.may_hold_data(object)));
            is_due && self.after.get(owner.key).is_some_and(|owner| !now.is_owned_by(owner))
        };
        let is_spared = is_detached || (self.is_complete() && scope.is_target(object));
        if scope.owners_of(object).any(lacks_link) {
            Some(Rule::LostLink)
        } else {
            let is_named = self.report.named_as_staying.contains(&object.key);
            (is_spared && scope.may_hold_data(object) && !is_named).then_some(Rule::NotNamed)
        }
    }

    /// With a kind that cannot be listed, it is right to delete less.
    fn is_complete(&self) -> bool {
        self.report.ending == Ending::Done && self.turn.operation.outage.is_none()
    }

    /// Without this, doing nothing would pass.
    fn progress(&self) -> Vec<Violation> {
        let scope = &self.scope;
        let has_outage = self.turn.operation.outage.is_some();
        let may_stop = match self.report.ending {
            Ending::Done => true,
            // A kind that cannot be listed may hide the link from a resource to the operator.
            Ending::InUse => {
                scope.policy == Policy::DeleteIfUnused && (has_outage || self.is_in_use())
            }
            Ending::Blocked => {
                has_outage || scope.objects().any(|it| scope.is_recreated(it) && it.is_kept())
            }
            Ending::Endless => false,
        };
        if !self.is_complete() {
            return Vec::from_iter((!may_stop).then_some((Rule::Unfinished, None)));
        }
        // oplift may have rescued what Kubernetes was about to collect.
        let survivors =
            self.turn.before.objects().filter(|it| self.after.find(it.as_owner()).is_some());
        let excused = self.excused(survivors);
        let left = scope.objects().filter(|it| self.survives(it) && !excused.contains(&it.uid));
        let was_doomed =
            |key| self.turn.before.get(key).is_some() && scope.baseline.get(key).is_none();
        let missing = scope.wanted.iter().filter(|wanted| match self.after.get(wanted.key) {
            Some(live) => live.shipped.is_some_and(|it| it.variant != wanted.variant),
            None => !was_doomed(wanted.key),
        });
        let left = left.map(|it| (Rule::NotDeleted, Some(it.key)));
        left.chain(missing.map(|it| (Rule::NotInstalled, Some(it.key)))).collect()
    }

    /// A resource of the operator's counts as a user's once it outlives its link to the operator.
    fn is_in_use(&self) -> bool {
        let scope = &self.scope;
        let staying = self.excused(scope.objects());
        let stays = |it: &Object| staying.contains(&it.uid);
        scope.objects().any(|it| {
            let outlives = it.is_kept() || scope.owners_of(it).any(stays);
            let is_unshipped_resource = it.key.kind.is_custom() && !it.is_held;
            scope.is_in_reach(it)
                && (scope.is_users_resource(it) || (is_unshipped_resource && outlives))
        })
    }

    /// Those that have a reason to stay, which leads back to one that stays for its own sake.
    fn excused<'b>(&self, objects: impl Iterator<Item = &'b Object>) -> BTreeSet<Uid> {
        let scope = &self.scope;
        let (mut excused, mut rest): (Vec<_>, Vec<_>) =
            objects.partition(|it| !scope.is_in_reach(it) || scope.must_stay(it));
        let stays_for = |object: &Object, other: &Object| {
            let is_needed_by_other = scope.is_in_reach(other)
                && other.is_owned_by(object)
                && scope.stays_with_dependent(object);
            is_needed_by_other
                || (object.is_owned_by(other) && !scope.is_target(object))
                || object.key.contains(other.key)
                || object.is_bound_to(other)
                || (other.is_bound_to(object) && other.binding.is_some_and(|it| it.is_reclaimed))
        };
        while let Some(at) = rest.iter().position(|it| excused.iter().any(|by| stays_for(it, by))) {
            excused.push(rest.swap_remove(at));
        }
        excused.into_iter().map(|it| it.uid).collect()
    }
}
