//! A seeded sequence of operations, with users' changes between them.

use super::{
    Change, Cluster, Ending, Goal, Kind, Operation, Policy, Release, key::TENANTS, random::Random,
    users::Users,
};

const POLICIES: [Policy; 8] = [
    Policy::DeleteIfUnused,
    Policy::DeleteIfUnused,
    Policy::DeleteIfUnused,
    Policy::DeleteAll,
    Policy::DeleteAll,
    Policy::KeepData,
    Policy::KeepData,
    Policy::Orphan,
];

/// What a case may contain.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Profile {
    /// Everything.
    Full,
    /// Only what has one possible outcome beside running controllers, on a cluster that other cases
    /// share: an install, one or two more releases, and an uninstall.
    Real,
}

impl Profile {
    /// Keeping an object that has to be recreated blocks the upgrade.
    pub(super) fn may_keep(self, kind: Kind) -> bool {
        self == Self::Full || !kind.has_immutable_field()
    }
}

/// An operation, and what led up to it.
#[derive(Debug, Clone)]
pub struct Turn {
    /// What users did since the last operation.
    pub changes: Vec<Change>,
    /// The cluster after those changes.
    pub before: Cluster,
    /// What oplift is to do now.
    pub operation: Operation,
}

/// Call [`Self::next_turn`], run the operation on [`Self::cluster`], call [`Self::end_turn`], and repeat.
#[derive(Debug)]
pub struct Case {
    /// The cluster as it is now.
    pub cluster: Cluster,
    /// The operator's versions, oldest first.
    pub releases: Vec<Release>,
    /// Whether oplift sees the cluster while Kubernetes' controllers still have work to do.
    pub is_lagging: bool,
    /// Whether namespaces are also served as Projects.
    pub has_projects: bool,
    random: Random,
    profile: Profile,
    turns_left: usize,
    /// The version that the Subscription asks for, if there is a Subscription.
    version: Option<usize>,
    tenants: Vec<u16>,
    /// What has to come next, since the last operation did not get through.
    pending: Option<Goal>,
}

impl Case {
    /// The same seed and profile give the same case.
    pub fn new(seed: u64, profile: Profile) -> Self {
        let (mut random, is_full) = (Random(seed), profile == Profile::Full);
        let tenants = if is_full && random.one_in(5) { 1 + random.below(2) } else { 0 };
        Self {
            cluster: Cluster::default(),
            releases: Release::series(&mut random, profile),
            is_lagging: is_full && random.one_in(3),
            has_projects: is_full && random.one_in(3),
            turns_left: if is_full { 2 + random.below(3) } else { 3 + random.below(2) },
            version: None,
            tenants: TENANTS[..tenants].into(),
            pending: None,
            random,
            profile,
        }
    }

    /// Lets users act, and chooses an operation. `None` at the end of the case.
    pub fn next_turn(&mut self) -> Option<Turn> {
        if let Some(goal) = self.pending.take() {
            let operation = Operation { goal, outage: None };
            return Some(Turn { changes: Vec::new(), before: self.cluster.clone(), operation });
        }
        self.turns_left = self.turns_left.checked_sub(1)?;
        let changes = self.let_users_act();
        let has_outage = self.profile == Profile::Full && self.random.one_in(5);
        let dependents = self.cluster.objects().filter(|it| has_outage && !it.owners.is_empty());
        let kinds = dependents.map(|it| it.key.kind);
        let outage = self.random.among(kinds.filter(|it| it.is_custom() && !it.is_operators()));
        let operation = Operation { goal: self.choose_goal(), outage };
        Some(Turn { changes, before: self.cluster.clone(), operation })
    }

    /// Takes note of how the operation ended.
    pub fn end_turn(&mut self, operation: &Operation, ending: Ending) {
        let objects = self.cluster.objects.values_mut();
        match (&operation.goal, ending) {
            (Goal::Removal { tenant, .. }, Ending::InUse) => {
                let policy = self.random.pick(&[Policy::DeleteAll, Policy::KeepData]);
                self.pending = Some(Goal::Removal { policy, tenant: *tenant });
            }
            (Goal::Removal { tenant: None, .. }, Ending::Done) => self.version = None,
            (Goal::Removal { tenant, .. }, Ending::Done) => {
                self.tenants.retain(|it| Some(*it) != *tenant);
                let left = objects.filter(|it| it.shipped.is_some_and(|it| it.tenant == *tenant));
                left.for_each(|it| it.is_held = false);
            }
            (Goal::Release { wanted, .. }, Ending::Done) => {
                let ours = objects.filter(|it| wanted.iter().any(|wanted| wanted.key == it.key));
                ours.for_each(|it| it.is_held = it.shipped.is_some());
            }
            (goal, _) => self.pending = operation.outage.map(|_| goal.clone()),
        }
    }

    fn let_users_act(&mut self) -> Vec<Change> {
        let is_new = self.cluster.objects.is_empty();
        let actions = self.random.below(8) + if self.profile == Profile::Full { 2 } else { 6 };
        let (random, cluster) = (&mut self.random, &mut self.cluster);
        let mut users = Users { random, cluster, profile: self.profile, changes: Vec::new() };
        if is_new {
            users.prepare();
        } else {
            (0..actions).for_each(|_| users.act());
        }
        let changes = users.changes;
        if !self.is_lagging {
            self.cluster.settle();
        }
        changes
    }

    fn choose_goal(&mut self) -> Goal {
        let (policy, is_full) = (self.random.pick(&POLICIES), self.profile == Profile::Full);
        let Some(current) = self.version else {
            let version = self.random.below(self.releases.len());
            return self.release(version, true);
        };
        let is_last = self.turns_left == 0;
        if self.tenants.len() == TENANTS.len() && self.random.one_in(2) {
            return Goal::Removal { policy, tenant: Some(self.random.pick(&TENANTS)) };
        }
        if self.tenants.len() == 1 && self.random.one_in(2) {
            self.tenants = TENANTS.into();
            return self.release(current, false);
        }
        let is_exception = is_full && self.random.one_in(4);
        if is_last != is_exception {
            return Goal::Removal { policy, tenant: None };
        }
        if is_full && self.random.one_in(5) {
            return self.release(current, true);
        }
        let other = (current + 1 + self.random.below(2)) % self.releases.len();
        self.release(other, false)
    }

    fn release(&mut self, version: usize, starts_afresh: bool) -> Goal {
        self.version = Some(version);
        let tenants = self.tenants.clone();
        // A new Subscription takes up what was left for its tenants, and what they share.
        for object in self.cluster.objects.values_mut().filter(|_| starts_afresh) {
            let is_listed = |tenant| tenants.contains(&tenant);
            object.is_held = object.shipped.is_some_and(|it| it.tenant.is_none_or(is_listed));
        }
        let wanted = self.releases[version].render(&tenants);
        Goal::Release { version, tenants, wanted, starts_afresh }
    }
}
