//! Which requests are sent again at once, without the caller seeing the failure.

use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, header::RETRY_AFTER};
use tokio::time::{Instant, Sleep, sleep};
use tower::{BoxError, retry::Policy};

const RETRIES_WHEN_THROTTLED: u32 = 8;
const LONGEST_RETRY_AFTER_SECONDS: u64 = 10;
/// Few and soon, since a broken aggregated API fails every time.
const RETRIES_AFTER_SERVER_ERROR: u32 = 2;
const DELAY_AFTER_SERVER_ERROR: Duration = Duration::from_millis(25);
/// A slower failure is a timeout, such as that of a webhook, and is not waited for a second time.
const QUICK_FAILURE: Duration = Duration::from_secs(5);

/// A request extension that marks a dry run.
#[derive(Debug, Clone, Copy)]
pub struct DryRunMarker;

/// Any request is retried while the server throttles. A read or a dry run is also retried after a
/// server error, because callers draw conclusions from that: a kind is broken, an object is invalid.
#[derive(Clone, Default)]
pub struct RetryPolicy {
    throttled: u32,
    server_errors: u32,
    sent: Option<Instant>,
}

impl Policy<Request<Bytes>, Response<Bytes>, BoxError> for RetryPolicy {
    type Future = Sleep;

    fn retry(
        &mut self,
        request: &mut Request<Bytes>,
        result: &mut Result<Response<Bytes>, BoxError>,
    ) -> Option<Sleep> {
        let response = result.as_ref().ok()?;
        if response.status() == StatusCode::TOO_MANY_REQUESTS
            && self.throttled < RETRIES_WHEN_THROTTLED
        {
            self.throttled += 1;
            let header = response.headers().get(RETRY_AFTER);
            let seconds = header.and_then(|value| value.to_str().ok()?.parse().ok()).unwrap_or(1);
            return Some(sleep(Duration::from_secs(LONGEST_RETRY_AFTER_SECONDS.min(seconds))));
        }
        let changes_nothing =
            request.method() == Method::GET || request.extensions().get::<DryRunMarker>().is_some();
        if response.status().is_server_error()
            && changes_nothing
            && self.server_errors < RETRIES_AFTER_SERVER_ERROR
            && self.sent.is_some_and(|sent| sent.elapsed() < QUICK_FAILURE)
        {
            self.server_errors += 1;
            return Some(sleep(DELAY_AFTER_SERVER_ERROR));
        }
        None
    }

    /// tower calls this just before each attempt.
    fn clone_request(&mut self, request: &Request<Bytes>) -> Option<Request<Bytes>> {
        self.sent = Some(Instant::now());
        Some(request.clone())
    }
}
