//! When to reconcile a Subscription again, if no event does it sooner.

use std::time::Duration;

use jiff::Timestamp;
use oplift_api::{Reason, conditions::StatusMessage};

use crate::backoff::{self, Backoff, ErrorClass};

/// What a reconcile leaves to wait for.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Requeue {
    pub retry: Option<Retry>,
    /// When something that is waited for will have changed, although no event says so.
    pub deadline: Option<Timestamp>,
    /// Since when every reconcile has had a request to the API server fail.
    pub failing_since: Option<Timestamp>,
    /// The same, for requests that the operator's own state depends on.
    pub operator_failing_since: Option<Timestamp>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Retry {
    /// Requests to the API server have been failing since then.
    ApiError(ErrorClass, Timestamp),
    /// Stalled for this cause since then.
    Stalled(StatusMessage, Timestamp),
    Uninstalling(Timestamp),
    Waiting(Timestamp),
    /// A deletion has been waiting since then for a kind that cannot be listed.
    PostponedDeletion(Timestamp),
}

impl Requeue {
    /// After a failed request. `previous` is what the reconcile before it left.
    pub fn after_error(class: ErrorClass, previous: &Self, now: Timestamp) -> Self {
        let since = previous.failing_since.unwrap_or(now);
        let retry = Some(Retry::ApiError(class, since));
        let operator_failing_since = previous.operator_failing_since.or(Some(now));
        Self { retry, deadline: None, failing_since: Some(since), operator_failing_since }
    }

    /// Whether the API server refuses a request, which no change to a Catalog or a CRD would end.
    pub fn is_refused(&self) -> bool {
        matches!(self.retry, Some(Retry::ApiError(ErrorClass::Terminal, _)))
    }

    pub(super) fn stalled_since(&self, cause: &StatusMessage) -> Option<Timestamp> {
        match &self.retry {
            Some(Retry::Stalled(earlier, since)) if earlier == cause => Some(*since),
            _ => None,
        }
    }

    pub(super) fn deletion_postponed_since(&self) -> Option<Timestamp> {
        match self.retry {
            Some(Retry::PostponedDeletion(since)) => Some(since),
            _ => None,
        }
    }

    /// The delay after a reconcile that made this many requests; `None` if nothing is waited for.
    pub fn delay(&self, requests: u32, now: Timestamp) -> Option<Duration> {
        let retry = self.retry.as_ref().map(|retry| {
            let (backoff, since) = match retry {
                Retry::ApiError(class, since) => (Backoff::after_error(*class, requests), since),
                // An uninstall that was blocked for long is overdue, although its pods are about to stop.
                Retry::Stalled(cause, since) if cause.reason == Reason::Uninstalling => {
                    (Backoff::after_error(ErrorClass::Terminal, requests), since)
                }
                Retry::Stalled(_, since) => (Backoff::stalled(requests), since),
                Retry::Uninstalling(since) => (Backoff::UNINSTALLING, since),
                Retry::Waiting(since) => (Backoff::WAITING, since),
                Retry::PostponedDeletion(since) => (Backoff::RECHECK, since),
            };
            backoff.delay_since(*since, now)
        });
        let deadline = self.deadline.map(|deadline| backoff::elapsed(now, deadline));
        retry.into_iter().chain(deadline).min()
    }
}
