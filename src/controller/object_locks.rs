//! Locks a set of objects, so that two Subscriptions cannot claim the same one at once.

use std::{collections::BTreeSet, sync::Mutex};

use oplift_api::ObjectId;
use oplift_format::sync::lock;
use tokio::sync::Notify;

#[derive(Default)]
pub struct ObjectLocks {
    locked: Mutex<BTreeSet<ObjectId>>,
    released: Notify,
}

/// Unlocks its objects when it is dropped.
#[must_use]
pub struct ObjectsGuard<'a> {
    locks: &'a ObjectLocks,
    objects: BTreeSet<ObjectId>,
}

impl ObjectLocks {
    pub async fn lock(&self, objects: BTreeSet<ObjectId>) -> ObjectsGuard<'_> {
        loop {
            let released = self.released.notified();
            if let locked = &mut *lock(&self.locked)
                && locked.is_disjoint(&objects)
            {
                locked.extend(objects.iter().cloned());
                return ObjectsGuard { locks: self, objects };
            }
            released.await;
        }
    }
}

impl Drop for ObjectsGuard<'_> {
    fn drop(&mut self) {
        lock(&self.locks.locked).retain(|id| !self.objects.contains(id));
        self.locks.released.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::FutureExt;
    use oplift_api::kinds;

    use super::*;

    #[test]
    fn only_sets_that_overlap_wait() {
        let locks = ObjectLocks::default();
        let lock = |names: [&str; 2]| {
            locks.lock(names.map(|name| ObjectId::new(kinds::CRD, None, name)).into())
        };
        let first = lock(["a", "b"]).now_or_never().unwrap();
        let mut second = pin!(lock(["b", "c"]));
        assert!(second.as_mut().now_or_never().is_none());
        assert!(lock(["c", "d"]).now_or_never().is_some());
        drop(first);
        assert!(second.now_or_never().is_some());
    }
}
