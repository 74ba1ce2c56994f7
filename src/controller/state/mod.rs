//! What the controller remembers between reconciles. It only saves work, and a restart loses it.

mod event_filter;
mod preflight_cache;

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex},
};

use oplift_api::{CatalogStatus, ObjectId, conditions::StatusMessage, digest::Digest};
use oplift_core::{other_writers::backoff::RepairBackoff, status::Requeue};
use oplift_format::sync::lock;
use tokio::{task::JoinSet, time::Instant};

pub use self::preflight_cache::PreflightKey;
use self::{event_filter::EventFilter, preflight_cache::PreflightCache};

/// By name. Clones share the states.
#[derive(Clone, Default)]
pub struct SubscriptionStates(Arc<Mutex<HashMap<String, SubscriptionState>>>);

#[derive(Default)]
pub struct SubscriptionState {
    pub event_filter: EventFilter,
    pub preflight: PreflightCache,
    pub repairs: RepairBackoff,
    /// What the last reconcile left to wait for.
    pub requeue: Requeue,
    /// The task that watches a blocking resource. Dropping the set ends it.
    pub blocker_watch: JoinSet<()>,
    /// The same for the namespaces that its plan leaves out.
    pub namespace_watch: JoinSet<()>,
    /// The same for each object that holds its values.
    pub values_watches: BTreeMap<ObjectId, JoinSet<()>>,
}

impl SubscriptionStates {
    pub fn with<T>(&self, name: &str, access: impl FnOnce(&mut SubscriptionState) -> T) -> T {
        access(lock(&self.0).entry(name.into()).or_default())
    }

    pub fn forget(&self, name: &str) {
        lock(&self.0).remove(name);
    }
}

/// By uid. The inner lock keeps two polls of one Catalog apart.
#[derive(Default)]
pub struct CatalogPolls(Mutex<HashMap<String, Arc<tokio::sync::Mutex<PollState>>>>);

#[derive(Default)]
pub struct PollState {
    pub last: Option<Poll>,
    /// What the Subscriptions were last triggered for.
    published: Option<PollResult>,
    /// Set while requests to the API server fail.
    pub requeue: Requeue,
}

impl PollState {
    /// Whether the Subscriptions have yet to be triggered for this result.
    pub fn publish(&mut self, result: PollResult) -> bool {
        let is_new = self.published.as_ref() != Some(&result);
        self.published = Some(result);
        is_new
    }
}

/// What Subscriptions see of a Catalog, whether or not its status could be stored.
#[derive(PartialEq, Eq)]
pub struct PollResult {
    pub generation: Option<i64>,
    pub digest: Option<Digest>,
    pub error: Option<StatusMessage>,
}

pub struct Poll {
    /// The generation and the refresh annotation that it was made for.
    pub request: (Option<i64>, Option<String>),
    /// The status after that poll.
    pub status: CatalogStatus,
    pub began: Instant,
    pub next: Instant,
}

impl CatalogPolls {
    pub fn get(&self, uid: &str) -> Arc<tokio::sync::Mutex<PollState>> {
        lock(&self.0).entry(uid.into()).or_default().clone()
    }

    pub fn forget(&self, uid: &str) {
        lock(&self.0).remove(uid);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// While a Catalog's status is refused, no poll is completed and each attempt polls again.
    #[test]
    fn a_poll_that_is_repeated_triggers_the_subscriptions_once() {
        let mut state = PollState::default();
        let triggers = ["a", "a", "a", "b"].map(|content| {
            let digest = Some(Digest::sha256(content));
            state.publish(PollResult { generation: Some(1), digest, error: None })
        });
        assert_eq!(triggers, [true, false, false, true]);
    }
}
