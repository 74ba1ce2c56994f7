//! Generates the changes between operations. They cluster around what oplift installed, and around
//! each other, so that a few of them make deep graphs.

use super::{
    Change, Cluster, Fact, HOME, Key, Kind, LabelSource, Object, Owner, Profile,
    key::{ELSEWHERE, SPARE, TENANTS},
    random::Random,
    release::FIRST_FREE_NAME,
};

const CREATED: [Kind; 14] = [
    Kind::ClusterRoleBinding,
    Kind::PersistentVolumeClaim,
    Kind::PersistentVolumeClaim,
    Kind::Deployment,
    Kind::ReplicaSet,
    Kind::Pod,
    Kind::Service,
    Kind::ConfigMap,
    Kind::Secret,
    Kind::Secret,
    Kind::Widget,
    Kind::Fleet,
    Kind::Gadget,
    Kind::Monitor,
];

pub(super) struct Users<'a> {
    pub random: &'a mut Random,
    pub cluster: &'a mut Cluster,
    pub profile: Profile,
    pub changes: Vec<Change>,
}

impl Users<'_> {
    /// What exists before the first install.
    pub fn prepare(&mut self) {
        let namespace = |name| Key::global(Kind::Namespace, name);
        let mut keys = vec![namespace(ELSEWHERE)];
        keys.extend(Kind::Monitor.crd());
        keys.extend(Kind::Gadget.crd().filter(|_| self.random.one_in(2)));
        keys.extend(
            [HOME, TENANTS[0]].map(namespace).into_iter().filter(|_| self.random.one_in(8)),
        );
        for key in keys {
            self.make(Change::Create(key, LabelSource::None));
        }
    }

    pub fn act(&mut self) {
        let is_full = self.profile == Profile::Full;
        // An action that finds nothing to act on does nothing.
        _ = match self.random.below(32) {
            0..=9 => self.create_chain(),
            10..=11 => self.create_alone(),
            12..=13 => self.copy(),
            14..=18 => self.add_owner(),
            19..=20 => self.add_absent_owner(),
            21..=26 => self.touch(),
            27 => self.create_namespace(),
            28 => self.bind(),

            29..=30 if is_full => self.delete(),
            31 if is_full => self.age_marks(),
            _ => None,
        };
    }

    fn make(&mut self, change: Change) {
        change.make(self.cluster);
        self.changes.push(change);
    }

    fn choose(&mut self, is_fit: impl Fn(&Object) -> bool) -> Option<Object> {
        let fit = self.cluster.objects().filter(|it| !it.is_terminating && is_fit(it));
        self.random.among(fit).cloned()
    }

    fn some_namespace(&mut self) -> Option<u16> {
        Some(self.choose(|it| it.key.kind == Kind::Namespace)?.key.name)
    }

    fn create(&mut self, kind: Kind, namespace: u16, label_source: LabelSource) -> Option<Owner> {
        let name = FIRST_FREE_NAME + u16::try_from(self.cluster.next_number()).unwrap();
        let key = Some(Key::new(kind, namespace, name)).filter(|it| self.cluster.can_hold(*it))?;
        self.make(Change::Create(key, label_source));
        if kind == Kind::Secret || (kind.has_keys() && !self.random.one_in(4)) {
            self.make(Change::Set(key, Fact::HasForeignKey));
        }
        if kind.is_custom() && self.random.one_in(3) {
            self.make(Change::Set(key, Fact::HasFinalizer));
        }
        let created = self.cluster.objects[&key].as_owner();
        if kind == Kind::PersistentVolumeClaim && !self.random.one_in(3) {
            let volume = self.create(Kind::PersistentVolume, namespace, LabelSource::None)?;
            self.bind_to(volume.key, created);
        }
        Some(created)
    }

    fn create_alone(&mut self) -> Option<()> {
        let (kind, namespace) = (self.random.pick(&CREATED), self.some_namespace()?);
        let kind = if self.random.one_in(3) { Kind::Widget } else { kind };
        self.create(kind, namespace, LabelSource::None).map(drop)
    }

    fn create_chain(&mut self) -> Option<()> {
        let wants_shipped = self.random.one_in(2);
        let root = self.choose(|it| {
            may_own(it) && (!wants_shipped || (it.is_held && !it.key.kind.is_container()))
        })?;
        let inherits = root.shipped.is_some() && self.random.one_in(3);
        let label_source =
            if inherits { LabelSource::InheritedFrom(root.key) } else { LabelSource::None };
        let namespace = root.key.namespace.or(self.some_namespace())?;
        let mut owner = root.as_owner();
        for _ in 0..=self.random.below(3) {
            let kind = match owner.key.kind {
                Kind::Deployment if self.random.one_in(3) => Kind::ReplicaSet,
                Kind::ReplicaSet if self.random.one_in(2) => Kind::Pod,
                _ => self.random.pick(&CREATED),
            };
            let child = self.create(kind, namespace, label_source)?;
            self.make(Change::AddOwner(child.key, owner));
            owner = child;
        }
        Some(())
    }

    fn copy(&mut self) -> Option<()> {
        let is_plain = |kind: Kind| !kind.is_container() && kind != Kind::PersistentVolume;
        let original = self.choose(|it| it.shipped.is_some() && is_plain(it.key.kind))?;
        let namespace = self.some_namespace()?;
        let copy =
            self.create(original.key.kind, namespace, LabelSource::CopiedFrom(original.key))?;
        if original.shipped?.is_kept {
            self.make(Change::Set(copy.key, Fact::Kept));
        }
        Some(())
    }

    fn create_namespace(&mut self) -> Option<()> {
        let key = Key::global(Kind::Namespace, SPARE);
        self.cluster.get(key).is_none().then_some(())?;
        let original = self.choose(|it| it.key.kind == Kind::Namespace && it.shipped.is_some());
        self.make(Change::Create(
            key,
            original.map_or(LabelSource::None, |it| LabelSource::CopiedFrom(it.key)),
        ));
        let owner = self.choose(|it| it.is_held && it.key.namespace.is_none() && may_own(it))?;
        self.make(Change::AddOwner(key, owner.as_owner()));
        Some(())
    }

    /// Any two objects, so this also makes cycles, and references that Kubernetes calls invalid.
    fn add_owner(&mut self) -> Option<()> {
        let object = self.choose(may_be_owned)?;
        let may_be_invalid = self.profile == Profile::Full && self.random.one_in(6);
        let owner = self.choose(|it| {
            let is_valid = it.key.namespace.is_none() || it.key.namespace == object.key.namespace;
            may_own(it)
                && it.uid != object.uid
                && !object.is_owned_by(it)
                && (is_valid || may_be_invalid)
        })?;
        self.make(Change::AddOwner(object.key, owner.as_owner()));
        Some(())
    }

    fn add_absent_owner(&mut self) -> Option<()> {
        let object = self.choose(|it| !it.owners.is_empty())?;
        let key = Key::global(Kind::ClusterRoleBinding, FIRST_FREE_NAME - 1);
        let uid = self.cluster.next_number();
        self.make(Change::AddOwner(object.key, Owner { key, uid }));
        Some(())
    }

    fn touch(&mut self) -> Option<()> {
        let facts =
            [Fact::Edited, Fact::HasStatus, Fact::HasForeignKey, Fact::HasFinalizer, Fact::Kept];
        let (fact, profile) = (self.random.pick(&facts), self.profile);
        let object = self.choose(|it| match fact {
            Fact::Kept => profile.may_keep(it.key.kind),
            Fact::HasForeignKey => it.is_held && it.key.kind.has_keys(),
            _ => it.is_held && it.key.kind.is_custom(),
        })?;
        self.make(Change::Set(object.key, fact));
        Some(())
    }

    /// Binds a claim that has no volume, to a shipped one if there is one.
    fn bind(&mut self) -> Option<()> {
        let bound: Vec<_> = self.cluster.objects().filter_map(|it| it.binding).collect();
        let claim = self.choose(|it| {
            it.key.kind == Kind::PersistentVolumeClaim && bound.iter().all(|b| b.claim != it.uid)
        })?;
        let free = self.choose(|it| it.key.kind == Kind::PersistentVolume && it.binding.is_none());
        let volume = match free {
            Some(volume) => volume.key,
            None => self.create(Kind::PersistentVolume, HOME, LabelSource::None)?.key,
        };
        self.bind_to(volume, claim.as_owner());
        Some(())
    }

    fn bind_to(&mut self, volume: Key, claim: Owner) {
        let is_reclaimed = !self.random.one_in(3);
        self.make(Change::Bind { volume, claim, is_reclaimed });
    }

    fn delete(&mut self) -> Option<()> {
        let object = self.choose(|it| may_own(it) && !it.key.kind.is_container())?;
        self.make(Change::Delete(object.key));
        Some(())
    }

    fn age_marks(&mut self) -> Option<()> {
        let shipped = self.cluster.objects().filter(|it| it.shipped.is_some());
        let changes: Vec<Change> = shipped.map(|it| Change::AgeMark(it.key)).collect();
        changes.into_iter().map(|change| self.make(change)).last()
    }
}

/// A bound volume can stay terminating for ever, which leaves its dependents' fate open.
fn may_own(object: &Object) -> bool {
    object.key.kind != Kind::PersistentVolume
}

/// Leaves out what an install could not do without, if it were collected.
fn may_be_owned(object: &Object) -> bool {
    match object.key.kind {
        Kind::Namespace => object.key.name == SPARE,
        Kind::CustomResourceDefinition => object.key.defined_kind() == Some(Kind::Gadget),
        Kind::PersistentVolume => object.shipped.is_none(),
        _ => true,
    }
}
