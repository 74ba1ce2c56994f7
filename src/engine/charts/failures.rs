//! Remembers why a chart could not be rendered, since Helm is costly and reconciles are frequent.

use std::{collections::BTreeMap, sync::Mutex};

use jiff::Timestamp;
use oplift_api::{conditions::StatusMessage, digest::Digest};
use oplift_core::backoff::{self, Backoff};
use oplift_format::sync::lock;

use crate::engine::error::Error;

/// By the Subscription's name, and by a digest of all that was given to Helm.
#[derive(Default)]
pub struct Failures(Mutex<BTreeMap<(String, Digest), RenderFailure>>);

#[derive(Clone)]
struct RenderFailure {
    cause: StatusMessage,
    since: Timestamp,
    until: Timestamp,
}

impl Failures {
    /// Runs `render`, unless it has failed a short while ago. It is tried again at all because a
    /// template can depend on the cluster.
    pub async fn unless_recent<T>(
        &self,
        subscription: &str,
        attempt: Digest,
        render: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let (key, began) = ((subscription.to_owned(), attempt), Timestamp::now());
        let earlier = lock(&self.0).get(&key).cloned();
        if let Some(failure) = earlier.as_ref().filter(|it| began < it.until) {
            return Err(failure.cause.clone().into());
        }
        let result = render.await;
        if let Err(Error::Rejected(cause)) = &result {
            let (now, since) = (Timestamp::now(), earlier.map_or(began, |it| it.since));
            // A template that never ends must not keep a core busy.
            let delay =
                Backoff::RECHECK.delay_since(since, now).max(10 * backoff::elapsed(began, now));
            let until = now.checked_add(delay).unwrap_or(now);
            let mut failures = lock(&self.0);
            failures.retain(|(name, _), it| name != subscription || now < it.until);
            failures.insert(key, RenderFailure { cause: cause.clone(), since, until });
        }
        result
    }

    pub fn forget(&self, subscription: &str) {
        lock(&self.0).retain(|(name, _), _| name != subscription);
    }
}
