//! Remembers why the next transition could not start, since checks are costly and reconciles frequent.
//!
//! Only a refusal is ever reused. A transition that starts has always been checked afresh.

use std::time::Duration;

use jiff::Timestamp;
use oplift_api::{ChartRevision, Release, Subscription, digest::Digest, labels};
use oplift_core::{backoff::Backoff, resolve::gate::Blocker};

/// Everything that the checks depend on, apart from the cluster's content.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PreflightKey {
    uid: Option<String>,
    generation: Option<i64>,
    /// An edit is applied to the installed release after the next one was checked, and changes that plan.
    applied_generation: Option<i64>,
    refresh: Option<String>,
    release: Digest,
    revision: Option<ChartRevision>,
    deferral: Option<Blocker>,
}

impl PreflightKey {
    pub fn new(subscription: &Subscription, release: &Release, deferral: Option<&Blocker>) -> Self {
        Self {
            uid: subscription.metadata.uid.clone(),
            generation: subscription.metadata.generation,
            applied_generation: subscription.status.as_ref().and_then(|it| it.applied_generation),
            refresh: labels::annotation(&subscription.metadata, labels::REFRESH).map(Into::into),
            release: release.digest.clone(),
            revision: release.chart.clone(),
            deferral: deferral.cloned(),
        }
    }
}

#[derive(Default)]
pub struct PreflightCache(Option<CachedBlocker>);

struct CachedBlocker {
    key: PreflightKey,
    since: Timestamp,
    blocker: Blocker,
}

impl PreflightCache {
    pub fn get(&self, key: &PreflightKey, now: Timestamp) -> Option<Blocker> {
        let blocker = &self.entry(key)?.blocker;
        (blocker.until > Some(now)).then(|| blocker.clone())
    }

    /// Returns the blocker with the time to check again, which is later the longer it has lasted.
    pub fn insert(
        &mut self,
        key: PreflightKey,
        mut blocker: Blocker,
        shortest_delay: Duration,
        now: Timestamp,
    ) -> Blocker {
        let since = self.entry(&key).map_or(now, |cached| cached.since);
        let delay = Backoff::RECHECK.delay_since(since, now).max(shortest_delay);
        blocker.until = blocker.until.into_iter().chain(now.checked_add(delay).ok()).min();
        self.0 = Some(CachedBlocker { key, since, blocker: blocker.clone() });
        blocker
    }

    pub fn clear(&mut self) {
        self.0 = None;
    }

    fn entry(&self, key: &PreflightKey) -> Option<&CachedBlocker> {
        self.0.as_ref().filter(|cached| cached.key == *key)
    }
}

#[cfg(test)]
mod tests {
    use oplift_api::{Reason, SubscriptionSpec};
    use oplift_format::testing::release;

    use super::*;

    #[test]
    fn a_blocker_is_reused_for_longer_each_time_and_never_after_an_edit() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let mut subscription = Subscription::new("db", SubscriptionSpec::default());
        let key = PreflightKey::new(&subscription, &release("2.0.0"), None);
        let mut cache = PreflightCache::default();
        let valid_until = [0, 100].map(|second| {
            let blocker = Reason::Blocked.with_message("no").into();
            cache.insert(key.clone(), blocker, Duration::ZERO, at(second)).until
        });
        assert_eq!(valid_until, [Some(at(5)), Some(at(150))]);
        assert!(cache.get(&key, at(149)).is_some());
        assert!(cache.get(&key, at(150)).is_none());

        subscription.metadata.generation = Some(2);
        let edited = PreflightKey::new(&subscription, &release("2.0.0"), None);
        assert!(cache.get(&edited, at(101)).is_none());

        cache.insert(edited, Reason::Blocked.with_message("no").into(), Duration::ZERO, at(101));
        subscription.status.get_or_insert_default().applied_generation = Some(2);
        let applied = PreflightKey::new(&subscription, &release("2.0.0"), None);
        assert!(cache.get(&applied, at(102)).is_none());
    }
}
