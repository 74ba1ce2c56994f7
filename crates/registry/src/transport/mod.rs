//! Sends HTTP requests to a registry, with authentication, retries, timeouts and size limits.
//!
//! The oci-client crate is not used because it buffers manifests and tag lists without a limit, and
//! handles neither `Retry-After` nor `Link` headers.

mod backoff;
mod login;

use std::{collections::HashMap, sync::Mutex, time::Duration};

use oplift_api::text;
use oplift_format::{limits, reference::Reference, sync::lock};
use reqwest::{RequestBuilder, Response, StatusCode, Url, header::HeaderName, redirect};

pub use self::backoff::Pauses;
use self::login::{Authorization, RenewableAuthorization};
use crate::{
    Access, Error,
    cloud::WorkloadIdentity,
    http_client::{self, STALL_TIMEOUT, within},
};

const UPLOAD_TIMEOUT: Duration = Duration::from_mins(20);

pub struct Transport {
    pub access: Access,
    pub pauses: Pauses,
    http: reqwest::Client,
    cloud: Option<WorkloadIdentity>,
    /// The last authorization that worked, by repository and action.
    grants: Mutex<HashMap<(String, ScopeAction), RenewableAuthorization>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum ScopeAction {
    Pull,
    Push,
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

impl Transport {
    pub fn new(access: Access) -> Result<Self, Error> {
        // A cloud's token is sent only to a server that has proved its name.
        let provider =
            if access.plain_http || access.skip_tls_verify { None } else { access.provider };
        Ok(Self {
            http: http_client::new(&access, redirect::Policy::default())?,
            cloud: provider.map(WorkloadIdentity::new).transpose()?,
            grants: Mutex::default(),
            pauses: Pauses::default(),
            access,
        })
    }

    /// The URL of `path` below a repository.
    pub fn url(&self, reference: &Reference, path: &str) -> Result<Url, Error> {
        let scheme = if self.access.plain_http { "http" } else { "https" };
        let url = format!("{scheme}://{}/v2/{}/{path}", reference.api_host(), reference.path());
        url.parse().map_err(|error| Error::unusable(reference, error))
    }

    /// Sends a request and returns a successful response. It logs in when that is needed.
    pub async fn send(
        &self,
        scope: RequestScope<'_>,
        url: &Url,
        request: impl Fn(&reqwest::Client, Url) -> RequestBuilder,
    ) -> Result<Response, Error> {
        let key = (scope.reference.repository(), scope.action);
        // An upload or a page may be on another host, which gets no credentials.
        let is_registry = url.origin() == self.url(scope.reference, "")?.origin();
        let authorized = |authorization: &Authorization| {
            let request = request(&self.http, url.clone());
            if is_registry { authorization.add_to(request) } else { request }
        };
        let known = lock(&self.grants).get(&key).filter(|it| it.is_current()).cloned();
        let grant = known.clone().unwrap_or_default();
        let mut response =
            self.send_with_retry(scope, url, || authorized(&grant.authorization)).await?;
        // Another request may have logged in meanwhile, and its grant must stay.
        if login::may_help(&response, known.as_ref()) {
            lock(&self.grants).retain(|other, stored| *other != key || *stored != grant);
            let renewed;
            (response, renewed) = self.log_in_and_resend(scope, url, response, &authorized).await?;
            lock(&self.grants).insert(key, renewed);
        } else if known.is_none() {
            let mut grants = lock(&self.grants);
            if !grants.get(&key).is_some_and(RenewableAuthorization::is_current) {
                grants.insert(key, grant);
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
        url: &Url,
        request: impl Fn() -> RequestBuilder,
    ) -> Result<Response, Error> {
        let timeout = match scope.action {
            ScopeAction::Pull => STALL_TIMEOUT,
            // The response to an upload comes only after the whole body is sent.
            ScopeAction::Push => UPLOAD_TIMEOUT,
        };
        self.pauses
            .retry_while_busy(
                url,
                || self.with_timeout(timeout, scope, request().send()),
                |status| unreachable(scope, format!("it answers {status}"), "try again later"),
            )
            .await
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

pub fn header(response: &Response, name: HeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

pub fn is_denied(response: &Response) -> bool {
    matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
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
    use testbed::ChartRepository;

    use super::*;
    use crate::{Credentials, credentials::DockerConfig};

    /// A server with the one document `a/b`, its repository, and a client for it.
    fn start() -> (ChartRepository, Reference, Transport) {
        let server = ChartRepository::start().unwrap();
        server.put("/v2/a/b", "{}");
        let reference = format!("{}/a", server.url().trim_start_matches("http://"));
        let transport = Transport::new(Access { plain_http: true, ..Access::default() });
        (server, reference.parse().unwrap(), transport.unwrap())
    }

    #[tokio::test]
    async fn a_slow_request_does_not_put_its_grant_back_over_a_newer_one() {
        let (_server, reference, transport) = start();
        let (key, url) =
            ((reference.repository(), ScopeAction::Pull), transport.url(&reference, "b").unwrap());
        for token in ["after none", "after an older one"] {
            let mut newer = RenewableAuthorization::default();
            newer.authorization = Authorization::Bearer(token.into());
            let sent = transport.send(RequestScope::pull(&reference, "b"), &url, |http, url| {
                lock(&transport.grants).insert(key.clone(), newer.clone());
                http.get(url)
            });
            sent.await.unwrap();
            assert!(lock(&transport.grants)[&key] == newer, "{token}");
        }
    }

    #[tokio::test]
    async fn no_login_is_looked_up_during_a_pause() {
        let (server, reference, mut transport) = start();
        server.require_login("me", "right");
        let url = transport.url(&reference, "b").unwrap();
        for name in ["first", "second"] {
            let config = DockerConfig::with_login(
                vec![reference.registry().into()],
                "me".into(),
                "wrong".into(),
            );
            transport.access.credentials = Credentials::Secret { name: name.into(), config };
            let sent =
                transport.send(RequestScope::pull(&reference, "b"), &url, reqwest::Client::get);
            let message = sent.await.unwrap_err().to_string();
            assert!(message.contains("Secret first"), "{message}");
        }
    }
}
