//! Claims on the same object take turns. All others go ahead side by side.

use std::{collections::BTreeSet, sync::Mutex};

use oplift_api::ObjectId;
use oplift_format::sync::lock;
use tokio::sync::Notify;

#[derive(Default)]
pub struct Turns {
    taken: Mutex<BTreeSet<ObjectId>>,
    ended: Notify,
}

/// Lasts until it is dropped.
#[must_use]
pub struct Turn<'a>(&'a Turns, BTreeSet<ObjectId>);

impl Turns {
    pub async fn take(&self, wanted: BTreeSet<ObjectId>) -> Turn<'_> {
        loop {
            let ended = self.ended.notified();
            if let taken = &mut *lock(&self.taken)
                && taken.is_disjoint(&wanted)
            {
                taken.extend(wanted.iter().cloned());
                return Turn(self, wanted);
            }
            ended.await;
        }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        lock(&self.0.taken).retain(|id| !self.1.contains(id));
        self.0.ended.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::FutureExt;
    use oplift_api::kinds;

    use super::*;

    #[test]
    fn only_claims_that_overlap_wait() {
        let turns = Turns::default();
        let take = |names: [&str; 2]| {
            turns.take(names.map(|name| ObjectId::new(kinds::CRD, None, name)).into())
        };
        let first = take(["a", "b"]).now_or_never().unwrap();
        let mut second = pin!(take(["b", "c"]));
        assert!(second.as_mut().now_or_never().is_none());
        assert!(take(["c", "d"]).now_or_never().is_some());
        drop(first);
        assert!(second.now_or_never().is_some());
    }
}
