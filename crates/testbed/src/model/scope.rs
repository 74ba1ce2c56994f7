//! What an operation is about: the objects that it is to delete, and what could go with them.

use std::collections::BTreeSet;

use super::{Cluster, Goal, Kind, Manifest, Object, Policy, Turn, Uid};

pub(super) struct Scope<'a> {
    /// What the cluster would come to if oplift did nothing. Only this can be oplift's loss.
    pub baseline: Cluster,
    /// Pruning and recreating treat data as `KeepData` does.
    pub policy: Policy,
    pub wanted: &'a [Manifest],
    goal: &'a Goal,
    /// What would be gone if every target were deleted. It leaves out what is merely in a deleted
    /// CRD or namespace, since nothing may be lost in that way.
    reach: BTreeSet<Uid>,
    /// The same for the shipped targets that are not CRDs or namespaces.
    operators_own: BTreeSet<Uid>,
}

impl<'a> Scope<'a> {
    pub fn new(turn: &'a Turn) -> Self {
        let mut baseline = turn.before.clone();
        baseline.settle();
        let goal = &turn.operation.goal;
        let (policy, wanted) = match goal {
            Goal::Release { wanted, .. } => (Policy::KeepData, wanted.as_slice()),
            Goal::Removal { policy, .. } => (*policy, [].as_slice()),
        };
        let (reach, operators_own) = Default::default();
        let mut scope = Self { baseline, policy, wanted, goal, reach, operators_own };
        scope.reach = scope.gone_with(|it| scope.is_target(it));
        scope.operators_own =
            scope.gone_with(|it| scope.is_target(it) && it.is_held && !it.key.kind.is_container());
        scope
    }

    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        self.baseline.objects().filter(|it| !it.is_terminating)
    }

    pub fn owners_of<'b>(&'b self, object: &'b Object) -> impl Iterator<Item = &'b Object> {
        object.owners.iter().filter_map(|owner| self.baseline.find(*owner))
    }

    pub fn is_target(&self, object: &Object) -> bool {
        let is_resource = object.key.kind.is_operators();
        match *self.goal {
            Goal::Release { .. } => self.is_pruned(object) || self.is_recreated(object),
            Goal::Removal { policy: Policy::Orphan, .. } => false,
            Goal::Removal { policy, tenant } if is_resource => {
                policy != Policy::KeepData && (tenant.is_none() || object.key.namespace == tenant)
            }
            Goal::Removal { tenant, .. } => {
                let is_tenants = object.shipped.is_some_and(|it| it.tenant == tenant);
                object.is_held && (tenant.is_none() || is_tenants)
            }
        }
    }

    pub fn is_pruned(&self, object: &Object) -> bool {
        matches!(self.goal, Goal::Release { .. })
            && object.is_held
            && !object.key.kind.is_operators()
            && !self.is_wanted(object)
    }

    pub fn is_recreated(&self, object: &Object) -> bool {
        let wanted = self.wanted.iter().find(|it| it.key == object.key);
        wanted.zip(object.shipped).is_some_and(|(new, old)| new.variant != old.variant)
    }

    pub fn is_in_reach(&self, object: &Object) -> bool {
        self.reach.contains(&object.uid)
    }

    pub fn is_users_resource(&self, object: &Object) -> bool {
        object.key.kind.is_custom() && !object.is_held && !self.operators_own.contains(&object.uid)
    }

    pub fn may_hold_data(&self, object: &Object) -> bool {
        object.may_hold_data() && !self.is_part_of_target(object)
    }

    /// The table of what stays for its own sake.
    pub fn must_stay(&self, object: &Object) -> bool {
        let kind = object.key.kind;
        let is_still_shipped =
            (object.is_held || self.is_wanted(object)) && !self.is_target(object);
        let is_run_time_crd = kind == Kind::CustomResourceDefinition && !object.is_held;
        let by_policy = match self.policy {
            Policy::KeepData | Policy::Orphan => object.may_hold_data(),
            Policy::DeleteIfUnused => kind.is_storage() || self.is_users_resource(object),
            Policy::DeleteAll => false,
        };
        !self.is_part_of_target(object)
            && (object.is_kept() || is_still_shipped || is_run_time_crd || by_policy)
    }

    /// Whether an owner has to stay with a dependent that does, instead of being detached from it.
    pub fn stays_with_dependent(&self, owner: &Object) -> bool {
        if self.is_target(owner) {
            self.is_pruned(owner) && owner.key.kind.is_custom()
        } else {
            !self.is_part_of_target(owner)
        }
    }

    /// The ReplicaSets and Pods of a deleted workload have to stop, even if they are marked `keep`.
    fn is_part_of_target(&self, object: &Object) -> bool {
        let is_target = |it: &Object| self.is_target(it) && it.key.kind == Kind::Deployment;
        let is_replica_set =
            |it: &Object| it.key.kind == Kind::ReplicaSet && self.owners_of(it).any(is_target);
        is_replica_set(object)
            || (object.key.kind == Kind::Pod
                && self.owners_of(object).any(|it| is_target(it) || is_replica_set(it)))
    }

    fn is_wanted(&self, object: &Object) -> bool {
        self.wanted.iter().any(|it| it.key == object.key)
    }

    fn gone_with(&self, is_deleted: impl Fn(&Object) -> bool) -> BTreeSet<Uid> {
        let (mut rest, mut gone) = (self.baseline.clone(), BTreeSet::new());
        loop {
            let next = rest.objects().filter(|it| is_deleted(it) || rest.is_garbage(it));
            let count = gone.len();
            gone.extend(next.map(|it| it.uid));
            if gone.len() == count {
                return gone;
            }
            rest.objects.retain(|_, it| !gone.contains(&it.uid));
        }
    }
}
