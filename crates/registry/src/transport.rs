//! Requests to a registry: logging in, retrying, and bounding what is read.
//!
//! oci-client's own requests buffer without limit and hide `Retry-After` and `Link`, so it
//! supplies the reference grammar and the manifest types, and the requests are made here.

use std::{collections::HashMap, sync::Mutex, time::Duration};

use oplift_api::text;
use oplift_format::{limits, reference::Reference, sync::lock};
use reqwest::{
    RequestBuilder, Response, StatusCode, Url,
    header::{HeaderName, RETRY_AFTER, WWW_AUTHENTICATE},
};
use serde::Deserialize;

use crate::{Access, Error, credentials::Login};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
const RETRIES: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(200);
/// A registry that asks for a longer pause is reported as unreachable instead.
const LONGEST_PAUSE: Duration = Duration::from_mins(1);

pub struct Transport {
    pub access: Access,
    http: reqwest::Client,
    /// What last opened each repository for each intent.
    passes: Mutex<HashMap<(String, Intent), Pass>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Intent {
    Pull,
    Push,
}

#[derive(Clone)]
enum Pass {
    Basic { username: String, password: String },
    Bearer(String),
}

/// What a request is for: it decides the login, and names the subject in errors.
#[derive(Clone, Copy)]
pub struct Errand<'a> {
    pub reference: &'a Reference,
    pub intent: Intent,
    pub subject: &'a str,
}

impl Transport {
    pub fn new(access: Access) -> Result<Self, Error> {
        let mut builder = reqwest::Client::builder()
            .user_agent(concat!("oplift/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .tls_danger_accept_invalid_certs(access.skip_tls_verify);
        if let Some(pem) = &access.ca_bundle {
            let roots = reqwest::Certificate::from_pem_bundle(pem.as_bytes()).unwrap_or_default();
            if roots.is_empty() {
                return Err(Error::Setup("the CA bundle holds no PEM certificate".into()));
            }
            builder = builder.tls_certs_merge(roots);
        }
        Ok(Self {
            http: builder.build().map_err(|error| Error::Setup(text::root_cause(&error)))?,
            passes: Mutex::default(),
            access,
        })
    }

    /// The URL of `path` below a repository.
    pub fn url(&self, reference: &Reference, path: &str) -> Result<Url, Error> {
        let scheme = if self.access.plain_http { "http" } else { "https" };
        let (host, repository) = (reference.api_host(), reference.path());
        let url = format!("{scheme}://{host}/v2/{repository}/{path}");
        url.parse().map_err(|error| Error::unusable(reference, error))
    }

    /// Sends a request and returns a successful response. A refusal leads to one fresh login:
    /// some registries answer an expired token with 403.
    pub async fn send(
        &self,
        errand: Errand<'_>,
        url: &Url,
        request: impl Fn(&reqwest::Client, Url) -> RequestBuilder,
    ) -> Result<Response, Error> {
        let key = (errand.reference.repository(), errand.intent);
        // An upload or a page may be on another host, which gets no credentials.
        let is_registry = url.origin() == self.url(errand.reference, "")?.origin();
        let with = |pass: Option<&Pass>| match (
            request(&self.http, url.clone()),
            pass.filter(|_| is_registry),
        ) {
            (request, Some(Pass::Basic { username, password })) => {
                request.basic_auth(username, Some(password))
            }
            (request, Some(Pass::Bearer(token))) => request.bearer_auth(token),
            (request, None) => request,
        };
        let pass = lock(&self.passes).get(&key).cloned();
        let mut response = self.persist(errand, || with(pass.as_ref())).await?;
        if is_refusal(&response) {
            let (pass, tried) = self.log_in(errand, &response).await?;
            response = self.persist(errand, || with(pass.as_ref())).await?;
            if is_refusal(&response) {
                return Err(denied(errand, tried));
            }
            lock(&self.passes).extend(pass.map(|pass| (key, pass)));
        }
        match response.status() {
            status if status.is_success() => Ok(response),
            StatusCode::NOT_FOUND => Err(Error::NotFound(errand.subject.into())),
            status => {
                let body = self.read(errand, response).await.unwrap_or_default();
                let body: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
                let detail = body["errors"][0]["message"].as_str().unwrap_or("no reason given");
                Err(Error::Refused {
                    subject: errand.subject.into(),
                    cause: format!("{status}: {}", text::clip(detail, 200)),
                })
            }
        }
    }

    /// Repeats a request while the registry is busy, pausing for as long as it asks.
    async fn persist(
        &self,
        errand: Errand<'_>,
        request: impl Fn() -> RequestBuilder,
    ) -> Result<Response, Error> {
        // An upload answers only once it is through.
        let patience = STALL_TIMEOUT * if errand.intent == Intent::Push { 40 } else { 1 };
        let mut retries = 0;
        loop {
            let response = self.within(patience, errand, request().send()).await?;
            let status = response.status();
            if !(status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS) {
                return Ok(response);
            }
            let pause = header(&response, RETRY_AFTER).and_then(pause_until);
            let pause = pause.unwrap_or(FIRST_PAUSE * (1 << retries));
            if retries == RETRIES || pause > LONGEST_PAUSE {
                return Err(unreachable(errand, format!("it answers {status}"), "try again later"));
            }
            retries += 1;
            tokio::time::sleep(pause).await;
        }
    }

    async fn log_in(
        &self,
        errand: Errand<'_>,
        refusal: &Response,
    ) -> Result<(Option<Pass>, String), Error> {
        let mut challenge = header(refusal, WWW_AUTHENTICATE).map(String::from);
        if challenge.is_none() {
            let mut root = self.url(errand.reference, "")?;
            root.set_path("/v2/");
            let response = self.persist(errand, || self.http.get(root.clone())).await?;
            challenge = header(&response, WWW_AUTHENTICATE).map(String::from);
        }
        let (credentials, reference) = (self.access.credentials.clone(), errand.reference.clone());
        let lookup = crate::blocking(move || credentials.lookup(&reference)).await;
        let lookup =
            lookup.map_err(|cause| Error::Credentials { subject: errand.subject.into(), cause })?;
        let pass = match (challenge.as_deref().and_then(bearer_challenge), lookup.login) {
            (Some(challenge), login) => {
                let token = self.token(errand, challenge, login).await?;
                Some(Pass::Bearer(token.ok_or_else(|| denied(errand, lookup.tried.clone()))?))
            }
            (None, Some(Login::Password { username, password })) => {
                Some(Pass::Basic { username, password })
            }
            (None, _) => None,
        };
        Ok((pass, lookup.tried))
    }

    async fn token(
        &self,
        errand: Errand<'_>,
        (realm, service): (Url, String),
        login: Option<Login>,
    ) -> Result<Option<String>, Error> {
        #[derive(Deserialize)]
        struct Grant {
            token: Option<String>,
            access_token: Option<String>,
        }
        if realm.scheme() != "https" && !self.access.plain_http {
            return Err(Error::unusable(
                errand.reference,
                "its registry asks for a login over plain HTTP",
            ));
        }
        let actions = if errand.intent == Intent::Push { "pull,push" } else { "pull" };
        let scope = format!("repository:{}:{actions}", errand.reference.path());
        let asked = [("service", service.as_str()), ("scope", &scope)];
        let get = || self.http.get(realm.clone()).query(&asked);
        let response = self.persist(errand, || match &login {
            None => get(),
            Some(Login::Password { username, password }) => {
                get().basic_auth(username, Some(password))
            }
            Some(Login::IdentityToken(token)) => {
                let grant = [
                    ("grant_type", "refresh_token"),
                    ("refresh_token", token),
                    ("client_id", "oplift"),
                ];
                self.http.post(realm.clone()).form(&[&asked[..], &grant].concat())
            }
        });
        let grant =
            serde_json::from_slice::<Grant>(&self.read(errand, response.await?).await?).ok();
        Ok(grant.and_then(|grant| grant.token.or(grant.access_token)))
    }

    /// The next piece of a body.
    pub async fn chunk(
        &self,
        errand: Errand<'_>,
        response: &mut Response,
    ) -> Result<Option<bytes::Bytes>, Error> {
        self.within(STALL_TIMEOUT, errand, response.chunk()).await
    }

    /// A whole body, which must be small.
    pub async fn read(&self, errand: Errand<'_>, mut response: Response) -> Result<Vec<u8>, Error> {
        let mut body = Vec::new();
        while let Some(chunk) = self.chunk(errand, &mut response).await? {
            body.extend_from_slice(&chunk);
            if body.len() as u64 > limits::REGISTRY_DOCUMENT_BYTES {
                return Err(Error::TooLarge {
                    subject: format!("the registry's answer for {}", errand.subject),
                    limit: limits::in_mib(limits::REGISTRY_DOCUMENT_BYTES),
                });
            }
        }
        Ok(body)
    }

    async fn within<T>(
        &self,
        limit: Duration,
        errand: Errand<'_>,
        work: impl Future<Output = reqwest::Result<T>>,
    ) -> Result<T, Error> {
        let cause = match tokio::time::timeout(limit, work).await {
            Ok(Ok(done)) => return Ok(done),
            Ok(Err(error)) => text::root_cause(&error.without_url()),
            Err(_) => format!("no answer in {limit:?}"),
        };
        let hint = if self.access.plain_http {
            "check the address, and that the registry is up"
        } else {
            "check that it is up; a private CA needs --ca-file or spec.caBundle, and a registry without TLS --plain-http or spec.plainHTTP"
        };
        Err(unreachable(errand, cause, hint))
    }
}

pub fn header(response: &Response, name: HeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

fn is_refusal(response: &Response) -> bool {
    matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
}

/// `Retry-After` is a number of seconds or a date.
fn pause_until(retry_after: &str) -> Option<Duration> {
    retry_after.parse().map(Duration::from_secs).ok().or_else(|| {
        let date = jiff::fmt::rfc2822::parse(retry_after).ok()?;
        date.timestamp().duration_since(jiff::Timestamp::now()).try_into().ok()
    })
}

/// The token service's URL, and the name that the registry has there.
fn bearer_challenge(header: &str) -> Option<(Url, String)> {
    let challenges = http_auth::parse_challenges(header).ok()?;
    let bearer = challenges.iter().find(|c| c.scheme.eq_ignore_ascii_case("bearer"))?;
    let parameter = |name: &str| {
        let found = bearer.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
        found.map(|(_, value)| value.to_unescaped())
    };
    Some((parameter("realm")?.parse().ok()?, parameter("service").unwrap_or_default()))
}

fn denied(errand: Errand<'_>, tried: String) -> Error {
    let subject = errand.subject.into();
    Error::Denied { subject, tried }
}

fn unreachable(errand: Errand<'_>, cause: String, hint: &'static str) -> Error {
    let subject = errand.subject.into();
    Error::Unreachable { subject, cause, hint }
}
