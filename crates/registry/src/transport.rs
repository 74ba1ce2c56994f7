//! Sends HTTP requests to a registry, with authentication, retries, timeouts and size limits.
//!
//! The oci-client crate is not used because it buffers manifests and tag lists without a limit, and
//! handles neither `Retry-After` nor `Link` headers.

use std::{collections::HashMap, sync::Mutex, time::Duration};

use backon::{ExponentialBuilder, Retryable};
use oplift_api::text;
use oplift_format::{limits, reference::Reference, sync::lock};
use reqwest::{
    RequestBuilder, Response, StatusCode, Url,
    header::{HeaderName, RETRY_AFTER, WWW_AUTHENTICATE},
    redirect,
};
use serde::Deserialize;

use crate::{Access, Error, SetupError, credentials::Credential};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
pub const STALL_TIMEOUT: Duration = Duration::from_secs(30);
const UPLOAD_TIMEOUT: Duration = Duration::from_mins(20);
const RETRIES: usize = 4;
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(200);
/// If a registry asks for a longer delay, it is reported as unreachable.
const MAX_RETRY_DELAY: Duration = Duration::from_mins(1);

pub struct Transport {
    pub access: Access,
    http: reqwest::Client,
    /// The last authorization that worked, by repository and action.
    authorizations: Mutex<HashMap<(String, ScopeAction), Authorization>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum ScopeAction {
    Pull,
    Push,
}

#[derive(Clone)]
enum Authorization {
    Basic { username: String, password: String },
    Bearer(String),
}

/// The access that a request needs, and the subject to name in its errors.
#[derive(Clone, Copy)]
pub struct RequestScope<'a> {
    pub reference: &'a Reference,
    pub action: ScopeAction,
    pub subject: &'a str,
}

impl<'a> RequestScope<'a> {
    pub fn pull(reference: &'a Reference, subject: &'a str) -> Self {
        Self { reference, action: ScopeAction::Pull, subject }
    }

    pub fn push(reference: &'a Reference, subject: &'a str) -> Self {
        Self { reference, action: ScopeAction::Push, subject }
    }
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
        let delay = retry_after.unwrap_or(backoff?);
        (delay <= MAX_RETRY_DELAY).then_some(delay)
    }
}

impl Transport {
    pub fn new(access: Access) -> Result<Self, Error> {
        Ok(Self {
            http: http_client(&access, redirect::Policy::default())?,
            authorizations: Mutex::default(),
            access,
        })
    }

    /// The URL of `path` below a repository.
    pub fn url(&self, reference: &Reference, path: &str) -> Result<Url, Error> {
        let scheme = if self.access.plain_http { "http" } else { "https" };
        let url = format!("{scheme}://{}/v2/{}/{path}", reference.api_host(), reference.path());
        url.parse().map_err(|error| Error::unusable(reference, error))
    }

    /// Sends a request and returns a successful response. On 401 or 403 it authenticates again
    /// once, because some registries answer an expired token with 403.
    pub async fn send(
        &self,
        scope: RequestScope<'_>,
        url: &Url,
        request: impl Fn(&reqwest::Client, Url) -> RequestBuilder,
    ) -> Result<Response, Error> {
        let key = (scope.reference.repository(), scope.action);
        // An upload or a page may be on another host, which gets no credentials.
        let is_registry = url.origin() == self.url(scope.reference, "")?.origin();
        let authorized = |authorization: Option<&Authorization>| {
            let request = request(&self.http, url.clone());
            if !is_registry {
                return request;
            }
            match authorization {
                Some(Authorization::Basic { username, password }) => {
                    request.basic_auth(username, Some(password))
                }
                Some(Authorization::Bearer(token)) => request.bearer_auth(token),
                None => request,
            }
        };
        let authorization = lock(&self.authorizations).get(&key).cloned();
        let mut response =
            self.send_with_retry(scope, || authorized(authorization.as_ref())).await?;
        if is_denied(&response) {
            let (authorization, tried) = self.authenticate(scope, &response).await?;
            response = self.send_with_retry(scope, || authorized(authorization.as_ref())).await?;
            if is_denied(&response) {
                return Err(denied(scope, tried));
            }
            if let Some(authorization) = authorization {
                lock(&self.authorizations).insert(key, authorization);
            }
        }
        match response.status() {
            status if status.is_success() => Ok(response),
            StatusCode::NOT_FOUND => Err(Error::NotFound(scope.subject.into())),
            status => {
                let body = self.read(scope, response).await.unwrap_or_default();
                let body: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
                let detail = body["errors"][0]["message"].as_str().unwrap_or("no reason given");
                Err(Error::Refused {
                    subject: scope.subject.into(),
                    cause: format!("{status}: {}", text::clip(detail, 200)),
                })
            }
        }
    }

    async fn send_with_retry(
        &self,
        scope: RequestScope<'_>,
        request: impl Fn() -> RequestBuilder,
    ) -> Result<Response, Error> {
        let timeout = match scope.action {
            ScopeAction::Pull => STALL_TIMEOUT,
            // The response to an upload comes only after the whole body is sent.
            ScopeAction::Push => UPLOAD_TIMEOUT,
        };
        retry_while_busy(
            || self.with_timeout(timeout, scope, request().send()),
            |status| unreachable(scope, format!("it answers {status}"), "try again later"),
        )
        .await
    }

    /// Answers the registry's challenge. Also returns which credentials were tried, for errors.
    async fn authenticate(
        &self,
        scope: RequestScope<'_>,
        denial: &Response,
    ) -> Result<(Option<Authorization>, String), Error> {
        let mut challenge = header(denial, WWW_AUTHENTICATE).map(String::from);
        if challenge.is_none() {
            let mut root = self.url(scope.reference, "")?;
            root.set_path("/v2/");
            let response = self.send_with_retry(scope, || self.http.get(root.clone())).await?;
            challenge = header(&response, WWW_AUTHENTICATE).map(String::from);
        }
        let credentials = self.access.credentials.clone();
        let reference = scope.reference.clone();
        let lookup = crate::blocking(move || credentials.lookup(&reference)).await;
        let lookup = lookup.map_err(|cause| Error::Credentials {
            subject: scope.subject.into(),
            cause: Box::new(cause),
        })?;
        let authorization =
            match (challenge.as_deref().and_then(bearer_challenge), lookup.credential) {
                (Some(challenge), credential) => {
                    let token = self.fetch_token(scope, challenge, credential).await?;
                    Some(Authorization::Bearer(
                        token.ok_or_else(|| denied(scope, lookup.tried.clone()))?,
                    ))
                }
                (None, Some(Credential::Password { username, password })) => {
                    Some(Authorization::Basic { username, password })
                }
                (None, _) => None,
            };
        Ok((authorization, lookup.tried))
    }

    async fn fetch_token(
        &self,
        scope: RequestScope<'_>,
        (realm, service): (Url, String),
        credential: Option<Credential>,
    ) -> Result<Option<String>, Error> {
        #[derive(Deserialize)]
        struct TokenResponse {
            token: Option<String>,
            access_token: Option<String>,
        }
        if realm.scheme() != "https" && !self.access.plain_http {
            return Err(Error::unusable(
                scope.reference,
                "its registry asks for credentials over plain HTTP",
            ));
        }
        let actions = if scope.action == ScopeAction::Push { "pull,push" } else { "pull" };
        let token_scope = format!("repository:{}:{actions}", scope.reference.path());
        let parameters = [("service", service.as_str()), ("scope", &token_scope)];
        let get = || self.http.get(realm.clone()).query(&parameters);
        let response = self.send_with_retry(scope, || match &credential {
            None => get(),
            Some(Credential::Password { username, password }) => {
                get().basic_auth(username, Some(password))
            }
            Some(Credential::IdentityToken(token)) => {
                let grant = [
                    ("grant_type", "refresh_token"),
                    ("refresh_token", token),
                    ("client_id", "oplift"),
                ];
                self.http.post(realm.clone()).form(&[&parameters[..], &grant].concat())
            }
        });
        let grant =
            serde_json::from_slice::<TokenResponse>(&self.read(scope, response.await?).await?).ok();
        Ok(grant.and_then(|grant| grant.token.or(grant.access_token)))
    }

    /// Reads the next chunk of a response body.
    pub async fn chunk(
        &self,
        scope: RequestScope<'_>,
        response: &mut Response,
    ) -> Result<Option<bytes::Bytes>, Error> {
        self.with_timeout(STALL_TIMEOUT, scope, response.chunk()).await
    }

    /// Reads a whole response body, up to the size limit for registry documents.
    pub async fn read(
        &self,
        scope: RequestScope<'_>,
        mut response: Response,
    ) -> Result<Vec<u8>, Error> {
        let mut body = Vec::new();
        while let Some(chunk) = self.chunk(scope, &mut response).await? {
            body.extend_from_slice(&chunk);
            if body.len() as u64 > limits::REGISTRY_DOCUMENT_BYTES {
                return Err(Error::TooLarge {
                    subject: format!("the registry's answer for {}", scope.subject),
                    limit: limits::in_mib(limits::REGISTRY_DOCUMENT_BYTES),
                });
            }
        }
        Ok(body)
    }

    async fn with_timeout<T>(
        &self,
        limit: Duration,
        scope: RequestScope<'_>,
        future: impl Future<Output = reqwest::Result<T>>,
    ) -> Result<T, Error> {
        let cause = match within(limit, future).await {
            Ok(done) => return Ok(done),
            Err(cause) => cause,
        };
        let hint = if self.access.plain_http {
            "check the address, and that the registry is up"
        } else {
            "check that it is up; a private CA needs --ca-file or spec.caBundle, and a registry without TLS --plain-http or spec.plainHTTP"
        };
        Err(unreachable(scope, cause, hint))
    }
}

pub fn http_client(access: &Access, redirects: redirect::Policy) -> Result<reqwest::Client, Error> {
    let mut builder = reqwest::Client::builder()
        .user_agent(concat!("oplift/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .redirect(redirects)
        .tls_danger_accept_invalid_certs(access.skip_tls_verify);
    if let Some(pem) = &access.ca_bundle {
        let roots = reqwest::Certificate::from_pem_bundle(pem.as_bytes()).unwrap_or_default();
        if roots.is_empty() {
            return Err(Error::Setup(SetupError::EmptyCaBundle));
        }
        builder = builder.tls_certs_merge(roots);
    }
    if let Some(certificate) = &access.client_certificate {
        let identity = reqwest::Identity::from_pem(&certificate.0);
        builder =
            builder.identity(identity.map_err(|_| Error::Setup(SetupError::ClientCertificate))?);
    }
    builder.build().map_err(|error| Error::Setup(SetupError::Http(error)))
}

/// Retries a request while the server is busy, and honors `Retry-After`.
pub async fn retry_while_busy<F: Future<Output = Result<Response, Error>>>(
    send: impl Fn() -> F,
    still_busy: impl FnOnce(StatusCode) -> Error,
) -> Result<Response, Error> {
    let backoff =
        ExponentialBuilder::new().with_min_delay(FIRST_RETRY_DELAY).with_max_times(RETRIES);
    let attempt = || unless_busy(send());
    attempt.retry(backoff).adjust(AttemptError::retry_delay).await.map_err(|error| match error {
        AttemptError::Busy { status, .. } => still_busy(status),
        AttemptError::Failed(error) => error,
    })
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

/// The error is a cause to show. It has no URL, which may be signed.
pub async fn within<T>(
    limit: Duration,
    future: impl Future<Output = reqwest::Result<T>>,
) -> Result<T, String> {
    match tokio::time::timeout(limit, future).await {
        Ok(done) => done.map_err(|error| text::root_cause(&error.without_url())),
        Err(_) => Err(format!("no answer in {limit:?}")),
    }
}

pub fn header(response: &Response, name: HeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

pub fn is_denied(response: &Response) -> bool {
    matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
}

/// `Retry-After` is a number of seconds or a date.
fn parse_retry_after(retry_after: &str) -> Option<Duration> {
    retry_after.parse().map(Duration::from_secs).ok().or_else(|| {
        let date = jiff::fmt::rfc2822::parse(retry_after).ok()?;
        date.timestamp().duration_since(jiff::Timestamp::now()).try_into().ok()
    })
}

/// Returns the token endpoint (`realm`) and the `service` of a Bearer challenge.
fn bearer_challenge(header: &str) -> Option<(Url, String)> {
    let challenges = http_auth::parse_challenges(header).ok()?;
    let bearer = challenges.iter().find(|c| c.scheme.eq_ignore_ascii_case("bearer"))?;
    let parameter = |name: &str| {
        let found = bearer.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
        found.map(|(_, value)| value.to_unescaped())
    };
    Some((parameter("realm")?.parse().ok()?, parameter("service").unwrap_or_default()))
}

fn denied(scope: RequestScope<'_>, tried: String) -> Error {
    let subject = scope.subject.into();
    Error::Denied { subject, tried }
}

fn unreachable(scope: RequestScope<'_>, cause: String, hint: &'static str) -> Error {
    let subject = scope.subject.into();
    Error::Unreachable { subject, cause, hint }
}

#[cfg(test)]
mod tests {
    use super::*;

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
