//! Keeps a client from pressing a server that is busy, or that has refused its login.
//!
//! This is below the controller's own backoff, since many Subscriptions and commands share a client.

use std::{collections::HashMap, hash::Hash, sync::Mutex, time::Duration};

use backon::{ExponentialBuilder, Retryable};
use oplift_format::sync::lock;
use reqwest::{Response, StatusCode, Url, header::RETRY_AFTER};
use tokio::time::Instant;

use super::header;
use crate::{Error, credentials::LOGIN_PAUSE};

const RETRIES: usize = 2;
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(500);
/// If a server asks for a longer delay, the request fails at once.
const MAX_RETRY_DELAY: Duration = Duration::from_mins(1);
const SHORTEST_PAUSE: Duration = Duration::from_secs(30);
const LONGEST_PAUSE: Duration = Duration::from_hours(24);

/// What is not to be tried for a while.
#[derive(Default)]
pub struct Pauses {
    requests: Expiring<Paused, StatusCode>,
    /// For each repository, where its refused credentials came from.
    logins: Expiring<String, String>,
}

/// Each pause with its end and its cause.
struct Expiring<K, Cause>(Mutex<HashMap<K, (Instant, Cause)>>);

#[derive(PartialEq, Eq, Hash)]
enum Paused {
    Server(url::Origin),
    Path(url::Origin, String),
}

enum AttemptError {
    /// The registry answered 429 or 5xx.
    Busy {
        status: StatusCode,
        retry_after: Option<Duration>,
    },
    Failed(Error),
}

impl AttemptError {
    /// The delay before the next attempt, or `None` to give up. `backoff` is `None` once the
    /// retries are used up.
    fn retry_delay(&self, backoff: Option<Duration>) -> Option<Duration> {
        let Self::Busy { retry_after, .. } = self else { return None };
        let backoff = backoff?;
        let delay = retry_after.unwrap_or(backoff);
        (delay <= MAX_RETRY_DELAY).then_some(delay)
    }
}

impl Pauses {
    /// Retries a request while the server is busy, and honors `Retry-After`. If it stays busy, the
    /// same request fails for a while without being sent.
    pub async fn retry_while_busy<F: Future<Output = Result<Response, Error>>>(
        &self,
        url: &Url,
        send: impl Fn() -> F,
        still_busy: impl FnOnce(StatusCode) -> Error,
    ) -> Result<Response, Error> {
        let (server, path) =
            (Paused::Server(url.origin()), Paused::Path(url.origin(), url.path().into()));
        if let Some(status) = self.requests.cause(&server).or(self.requests.cause(&path)) {
            return Err(still_busy(status));
        }
        let backoff =
            ExponentialBuilder::new().with_min_delay(FIRST_RETRY_DELAY).with_max_times(RETRIES);
        match (|| unless_busy(send())).retry(backoff).adjust(AttemptError::retry_delay).await {
            Ok(response) => Ok(response),
            Err(AttemptError::Failed(error)) => Err(error),
            Err(AttemptError::Busy { status, retry_after }) => {
                let is_general = status == StatusCode::TOO_MANY_REQUESTS || retry_after.is_some();
                let length = retry_after.unwrap_or_default().clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
                self.requests.start(if is_general { server } else { path }, length, status);
                Err(still_busy(status))
            }
        }
    }

    /// Too many failed logins can lock an account.
    pub fn pause_login(&self, repository: String, tried: String) {
        self.logins.start(repository, LOGIN_PAUSE, tried);
    }

    /// What was tried, if logins to this repository are paused.
    pub fn refused_login(&self, repository: &str) -> Option<String> {
        self.logins.cause(&repository.into())
    }
}

impl<K, Cause> Default for Expiring<K, Cause> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, Cause: Clone> Expiring<K, Cause> {
    fn start(&self, what: K, length: Duration, cause: Cause) {
        lock(&self.0).insert(what, (Instant::now() + length, cause));
    }

    fn cause(&self, what: &K) -> Option<Cause> {
        let mut pauses = lock(&self.0);
        pauses.retain(|_, (end, _)| *end > Instant::now());
        pauses.get(what).map(|(_, cause)| cause.clone())
    }
}

async fn unless_busy(
    sent: impl Future<Output = Result<Response, Error>>,
) -> Result<Response, AttemptError> {
    let response = sent.await.map_err(AttemptError::Failed)?;
    let status = response.status();
    if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
        let retry_after = header(&response, RETRY_AFTER).and_then(parse_retry_after);
        return Err(AttemptError::Busy { status, retry_after });
    }
    Ok(response)
}

/// `Retry-After` is a number of seconds or a date.
fn parse_retry_after(retry_after: &str) -> Option<Duration> {
    retry_after.parse().map(Duration::from_secs).ok().or_else(|| {
        let date = jiff::fmt::rfc2822::parse(retry_after).ok()?;
        date.timestamp().duration_since(jiff::Timestamp::now()).try_into().ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::SetupError;

    #[test]
    fn retry_after_replaces_the_backoff_but_adds_no_retries() {
        let seconds = |count| Some(Duration::from_secs(count));
        let busy =
            |retry_after| AttemptError::Busy { status: StatusCode::TOO_MANY_REQUESTS, retry_after };
        assert_eq!(busy(None).retry_delay(seconds(1)), seconds(1));
        assert_eq!(busy(seconds(60)).retry_delay(seconds(1)), seconds(60));
        assert_eq!(busy(seconds(61)).retry_delay(seconds(1)), None);
        assert_eq!(busy(seconds(5)).retry_delay(None), None);
        let failed = AttemptError::Failed(Error::Setup(SetupError::Offline));
        assert_eq!(failed.retry_delay(seconds(1)), None);
    }
}
