//! The store, and the controllers of Kubernetes that delete: the garbage collector, the finalizers of
//! CRDs and namespaces, and the reclaiming of volumes.

use std::{collections::BTreeMap, fmt, sync::Arc};

use serde_json::{Value, json};

use super::{Fact, Key, Kind, Manifest, Object, Owner, Uid};

/// A model of a cluster.
#[derive(Clone, Default)]
pub struct Cluster {
    pub(super) objects: BTreeMap<Key, Object>,
    /// The source of uids and resourceVersions.
    clock: u32,
}

impl Cluster {
    /// Every stored object.
    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        self.objects.values()
    }

    /// The stored objects of one kind.
    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Object> {
        let from_first = self.objects.range(Key::global(kind, 0)..).map(|(_, object)| object);
        from_first.take_while(move |it| it.key.kind == kind)
    }

    /// The object that is stored there. A Project is its Namespace.
    pub fn get(&self, key: Key) -> Option<&Object> {
        self.objects.get(&stored_at(key))
    }

    /// Oplift's server-side apply. False if the object's namespace or CRD cannot take it.
    pub fn apply(&mut self, manifest: Manifest, body: Value) -> bool {
        if self.get(manifest.key).is_none() && !self.create(manifest.key) {
            return false;
        }
        self.update(manifest.key, |object| {
            (object.shipped, object.is_held) = (Some(manifest), true);
            object.written = Arc::new(body);
        });
        true
    }

    /// Changes an object, if it exists.
    pub fn update(&mut self, key: Key, change: impl FnOnce(&mut Object)) {
        let version = self.next_number();
        if let Some(object) = self.objects.get_mut(&stored_at(key)) {
            change(object);
            object.version = version;
        }
    }

    /// A delete with background propagation.
    pub fn delete(&mut self, key: Key) {
        let Some(object) = self.get(key) else { return };
        if object.has(Fact::HasFinalizer) || self.is_protected(object) {
            self.update(key, |object| object.is_terminating = true);
        } else {
            self.objects.remove(&stored_at(key));
        }
    }

    /// Lets each controller act once on what it sees now. False if none had anything to do.
    pub fn tick(&mut self) -> bool {
        let (mut finalized, mut deleted, mut trimmed) = (Vec::new(), Vec::new(), Vec::new());
        for object in self.objects() {
            if object.is_terminating {
                finalized.extend((!self.is_protected(object)).then_some(object.key));
            } else if self.is_garbage(object) || !self.can_hold(object.key) {
                deleted.push(object.key);
            } else if let Some(owners) = self.living_owners(object) {
                trimmed.extend((owners != object.owners).then_some((object.key, owners)));
            }
        }
        let has_work = finalized.len() + deleted.len() + trimmed.len() > 0;
        self.objects.retain(|key, _| !finalized.contains(key));
        for key in deleted {
            self.delete(key);
        }
        for (key, owners) in trimmed {
            self.update(key, |object| object.owners = owners);
        }
        has_work
    }

    /// Runs the controllers until they have nothing left to do.
    pub fn settle(&mut self) {
        while self.tick() {}
    }

    /// The `spec` and `status` of a volume.
    pub fn volume(&self, volume: &Object) -> Value {
        let Some(binding) = volume.binding else { return json!({}) };
        let policy = if binding.is_reclaimed { "Delete" } else { "Retain" };
        json!({
            "spec": {
                "claimRef": {"uid": binding.claim.to_string()},
                "persistentVolumeReclaimPolicy": policy,
            },
            "status": {"phase": if self.has_uid(binding.claim) { "Bound" } else { "Released" }},
        })
    }

    pub(super) fn create(&mut self, key: Key) -> bool {
        let is_possible = self.can_hold(key) && self.get(key).is_none();
        if is_possible {
            let object = Object::new(key, self.next_number());
            self.objects.insert(key, object);
        }
        is_possible
    }

    pub(super) fn next_number(&mut self) -> u32 {
        self.clock += 1;
        self.clock
    }

    pub(super) fn find(&self, owner: Owner) -> Option<&Object> {
        self.get(owner.key).filter(|it| it.uid == owner.uid)
    }

    pub(super) fn can_hold(&self, key: Key) -> bool {
        key.containers().all(|it| self.get(it).is_some_and(|it| !it.is_terminating))
    }

    /// Whether it has lost all its owners, or the claim that it is reclaimed with.
    pub(super) fn is_garbage(&self, object: &Object) -> bool {
        self.living_owners(object).is_some_and(|owners| owners.is_empty())
            || object.binding.is_some_and(|it| it.is_reclaimed && !self.has_uid(it.claim))
    }

    /// `None` if the garbage collector leaves the object alone. An owner in another namespace counts
    /// as absent.
    fn living_owners(&self, object: &Object) -> Option<Vec<Owner>> {
        let namespace = object.key.namespace;
        if object.owners.is_empty() || object.is_uncollectable() {
            return None;
        }
        let is_in_scope = |it: &Owner| it.key.namespace.is_none() || it.key.namespace == namespace;
        let owners = object.owners.iter().copied();
        Some(owners.filter(|it| is_in_scope(it) && self.find(*it).is_some()).collect())
    }

    /// Kubernetes' own finalizers hold a container until it is empty, and a volume while it is bound.
    fn is_protected(&self, object: &Object) -> bool {
        (object.key.kind.is_container() || object.binding.is_some())
            && self.objects().any(|it| object.key.contains(it.key) || object.is_bound_to(it))
    }

    fn has_uid(&self, uid: Uid) -> bool {
        self.objects().any(|it| it.uid == uid)
    }
}

/// For objects that were seen in a real cluster.
impl FromIterator<Object> for Cluster {
    fn from_iter<T: IntoIterator<Item = Object>>(objects: T) -> Self {
        let objects: BTreeMap<Key, Object> = objects.into_iter().map(|it| (it.key, it)).collect();
        Self { clock: objects.values().map(|it| it.version).max().unwrap_or_default(), objects }
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.objects().try_for_each(|object| writeln!(f, "  {object:?}"))
    }
}

fn stored_at(key: Key) -> Key {
    if key.kind == Kind::Project { Key { kind: Kind::Namespace, ..key } } else { key }
}
