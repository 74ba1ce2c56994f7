//! Downloads the files of an HTTP chart repository.
//!
//! Redirects are followed here and not by reqwest, so that the login goes to the repository's own
//! scheme, host and port at every hop, and its query to no one as a `Referer`.

use std::time::Duration;

use oplift_format::limits;
use reqwest::{
    Response, StatusCode, Url,
    header::{HeaderMap, LOCATION},
    redirect,
};
use tokio::time::Instant;

use super::repository_url::{RepositoryUrl, is_http, public};
use crate::{
    Cache, Credentials, Error, RegistryClient, RepositoryProblem,
    cache::PartialBlob,
    credentials::Credential,
    http_client::{self, STALL_TIMEOUT},
    transport::{Pauses, header, is_denied},
};

const REDIRECTS: usize = 10;
const DOWNLOAD_TIMEOUT: Duration = Duration::from_mins(5);

/// A request for one file.
pub(super) struct Download<'a> {
    repository: &'a RepositoryUrl,
    url: Url,
    http: reqwest::Client,
    login: Option<BasicAuth>,
    cache: &'a Cache,
    pauses: &'a Pauses,
}

struct BasicAuth {
    username: String,
    password: String,
    source: String,
}

impl<'a> Download<'a> {
    pub fn new(
        client: &'a RegistryClient,
        repository: &'a RepositoryUrl,
        url: Url,
    ) -> Result<Self, Error> {
        let transport = client.transport()?;
        let access = &transport.access;
        Ok(Self {
            pauses: &transport.pauses,
            http: http_client::new(access, redirect::Policy::none())?,
            login: login(repository, &access.credentials),
            cache: &client.cache,
            repository,
            url,
        })
    }

    /// Returns a response that is a success or "not modified". `hint` is the advice for any other.
    pub async fn send(&self, headers: &HeaderMap, hint: &'static str) -> Result<Response, Error> {
        let mut url = self.url.clone();
        if self.pauses.refused_login(url.as_str()).is_some() {
            return Err(self.denied(&url));
        }
        for _ in 0..=REDIRECTS {
            let response = self.pauses.retry_while_busy(
                &url,
                || self.send_once(&url, headers),
                |status| self.unreachable(format!("it answers {status}"), "try again later"),
            );
            let response = response.await?;
            let status = response.status();
            if status.is_success() || (status == StatusCode::NOT_MODIFIED && !headers.is_empty()) {
                return Ok(response);
            }
            if is_denied(&response) {
                if self.repository.is_own(&url)
                    && let Some(login) = &self.login
                {
                    self.pauses.pause_login(self.url.to_string(), login.source.clone());
                }
                return Err(self.denied(&url));
            }
            let location = match header(&response, LOCATION) {
                Some(location) if status.is_redirection() => location,
                _ => return Err(self.error(RepositoryProblem::Refused { status, hint })),
            };
            let Some(next) = url.join(location).ok().filter(is_http) else { break };
            url = next;
        }
        Err(self.error(RepositoryProblem::Redirect))
    }

    async fn send_once(&self, url: &Url, headers: &HeaderMap) -> Result<Response, Error> {
        let mut request = self.http.get(url.clone()).headers(headers.clone());
        if self.repository.is_own(url)
            && let Some(login) = &self.login
        {
            request = request.basic_auth(&login.username, Some(&login.password));
        }
        let hint = match url.scheme() {
            "https" => "check that it is up; a private CA needs --ca-file or spec.caBundle",
            _ => "check the address, and that the server is up",
        };
        let sent = http_client::within(STALL_TIMEOUT, request.send()).await;
        sent.map_err(|cause| self.unreachable(cause, hint))
    }

    /// Writes a response's body to the disk.
    pub async fn receive(&self, mut response: Response, limit: u64) -> Result<PartialBlob, Error> {
        let too_large =
            || Error::TooLarge { subject: public(&self.url).into(), limit: limits::in_mib(limit) };
        if response.content_length().is_some_and(|length| length > limit) {
            return Err(too_large());
        }
        let broken = |cause| self.unreachable(cause, "try again later");
        let (mut draft, mut received, began) = (self.cache.draft()?, 0, Instant::now());
        while let Some(chunk) =
            http_client::within(STALL_TIMEOUT, response.chunk()).await.map_err(broken)?
        {
            received += chunk.len() as u64;
            if received > limit {
                return Err(too_large());
            }
            if began.elapsed() > DOWNLOAD_TIMEOUT {
                return Err(broken(format!("the download took over {DOWNLOAD_TIMEOUT:?}")));
            }
            draft.append(&chunk)?;
        }
        Ok(draft)
    }

    pub fn error(&self, problem: RepositoryProblem) -> Error {
        problem.at(public(&self.url))
    }

    fn unreachable(&self, cause: String, hint: &'static str) -> Error {
        self.error(RepositoryProblem::Unreachable { cause, hint })
    }

    fn denied(&self, last: &Url) -> Error {
        self.error(RepositoryProblem::Denied(match &self.login {
            _ if !self.repository.is_own(last) => format!(
                "at {}, which gets no login since it is not the repository's own address; use a repository URL with that address",
                last.origin().ascii_serialization()
            ),
            Some(BasicAuth { source, .. }) => {
                format!("with the login from {source}; check it, and the account's permissions")
            }
            None => "without a login; give --pull-secret or spec.pullSecretRef a Secret with the keys username and password, or write the URL like https://USER:PASSWORD@HOST".into(),
        }))
    }
}

/// A user's own Docker logins are for registries, and are not sent to a chart repository.
fn login(repository: &RepositoryUrl, credentials: &Credentials) -> Option<BasicAuth> {
    if let Credentials::Secret { name, config } = credentials
        && let Some(Credential::Password { username, password }) = config
            .covering(&format!("{}{}", repository.host(), repository.path()))
            .into_iter()
            .next()
    {
        return Some(BasicAuth { username, password, source: format!("Secret {name}") });
    }
    let (username, password) = repository.login.clone()?;
    Some(BasicAuth { username, password, source: "the URL".into() })
}
