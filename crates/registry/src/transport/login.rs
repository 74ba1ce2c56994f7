//! Answers a registry's challenge with each login that may fit.

use std::time::Duration;

use reqwest::{RequestBuilder, Response, StatusCode, Url, header::WWW_AUTHENTICATE};
use serde::Deserialize;
use tokio::time::Instant;

use super::{RequestScope, ScopeAction, Transport, denied, header, is_denied};
use crate::{
    Error,
    cloud::renewal_time,
    credentials::{Credential, Lookup},
};

#[derive(Clone, Default, PartialEq)]
pub(super) enum Authorization {
    #[default]
    Anonymous,
    Basic {
        username: String,
        password: String,
    },
    Bearer(String),
}

#[derive(Clone, Default, PartialEq)]
pub(super) struct RenewableAuthorization {
    pub authorization: Authorization,
    renew_at: Option<Instant>,
}

/// Where a registry's tokens come from.
struct TokenService {
    realm: Url,
    service: String,
}

impl Authorization {
    pub fn add_to(&self, request: RequestBuilder) -> RequestBuilder {
        match self {
            Self::Anonymous => request,
            Self::Basic { username, password } => request.basic_auth(username, Some(password)),
            Self::Bearer(token) => request.bearer_auth(token),
        }
    }
}

impl RenewableAuthorization {
    pub fn is_current(&self) -> bool {
        self.renew_at.is_none_or(|time| Instant::now() < time)
    }
}

/// Whether a new login may change this answer. Some registries answer an expired token with 400 or
/// 403, and some answer a stranger with 404.
pub(super) fn may_help(response: &Response, used: Option<&RenewableAuthorization>) -> bool {
    match (response.status(), used.map(|it| &it.authorization)) {
        (StatusCode::NOT_FOUND, None)
        | (StatusCode::BAD_REQUEST, Some(Authorization::Bearer(_))) => true,
        _ => is_denied(response),
    }
}

impl Transport {
    /// Returns the first answer that is no denial, and what got it.
    pub(super) async fn log_in_and_resend(
        &self,
        scope: RequestScope<'_>,
        url: &Url,
        refusal: Response,
        request: &impl Fn(&Authorization) -> RequestBuilder,
    ) -> Result<(Response, RenewableAuthorization), Error> {
        let challenge = self.challenge(scope, &refusal).await?;
        if challenge.is_none() && refusal.status() == StatusCode::NOT_FOUND {
            return Ok((refusal, RenewableAuthorization::default()));
        }
        let repository = scope.reference.repository();
        // Before the lookup, which may run a helper or ask a cloud.
        if let Some(tried) = self.pauses.refused_login(&repository) {
            return Err(denied(scope, tried));
        }
        let tokens = challenge.as_deref().and_then(token_service);
        let (Lookup { credentials, tried }, renew_at) = self.lookup(scope, tokens.as_ref()).await?;
        let anonymous = credentials.is_empty().then_some(None);
        for credential in credentials.iter().map(Some).chain(anonymous) {
            let Some(mut grant) = self.grant(scope, tokens.as_ref(), credential).await? else {
                continue;
            };
            grant.renew_at = grant.renew_at.or(renew_at);
            let resent = self.send_with_retry(scope, url, || request(&grant.authorization)).await?;
            if !is_denied(&resent) {
                return Ok((resent, grant));
            }
        }
        if !credentials.is_empty() && scope.action == ScopeAction::Pull {
            self.pauses.pause_login(repository, tried.clone());
        }
        if let Some(cloud) = &self.cloud {
            cloud.forget(scope.reference.registry()).await;
        }
        Err(denied(scope, tried))
    }

    async fn challenge(
        &self,
        scope: RequestScope<'_>,
        refusal: &Response,
    ) -> Result<Option<String>, Error> {
        if let Some(challenge) = header(refusal, WWW_AUTHENTICATE) {
            return Ok(Some(challenge.into()));
        }
        let mut root = self.url(scope.reference, "")?;
        root.set_path("/v2/");
        let response = self.send_with_retry(scope, &root, || self.http.get(root.clone())).await?;
        Ok(header(&response, WWW_AUTHENTICATE).map(String::from))
    }

    /// Also returns when the credentials are due for renewal.
    async fn lookup(
        &self,
        scope: RequestScope<'_>,
        tokens: Option<&TokenService>,
    ) -> Result<(Lookup, Option<Instant>), Error> {
        let registry = scope.reference.registry();
        let recipient = tokens.map_or(registry, |it| it.realm.authority());
        if let Some(cloud) = &self.cloud
            && cloud.is_for(registry)
            && cloud.is_for(recipient)
        {
            let login = cloud.login(registry).await.map_err(|cause| Error::WorkloadIdentity {
                subject: scope.subject.into(),
                cause,
            })?;
            let found = Lookup::found(vec![login.credential], "the controller's workload identity");
            return Ok((found, Some(login.renew_at)));
        }
        let (credentials, reference) = (self.access.credentials.clone(), scope.reference.clone());
        match crate::blocking(move || credentials.lookup(&reference)).await {
            Ok(found) => Ok((found, None)),
            Err(cause) => {
                Err(Error::Credentials { subject: scope.subject.into(), cause: Box::new(cause) })
            }
        }
    }

    /// `None` if the token service refuses the credential.
    async fn grant(
        &self,
        scope: RequestScope<'_>,
        tokens: Option<&TokenService>,
        credential: Option<&Credential>,
    ) -> Result<Option<RenewableAuthorization>, Error> {
        let authorization = match (tokens, credential.cloned()) {
            (_, Some(Credential::RegistryToken(token))) => Authorization::Bearer(token),
            (Some(tokens), _) => return self.fetch_token(scope, tokens, credential).await,
            (None, Some(Credential::Password { username, password })) => {
                Authorization::Basic { username, password }
            }
            (None, _) => Authorization::Anonymous,
        };
        Ok(Some(RenewableAuthorization { authorization, renew_at: None }))
    }

    async fn fetch_token(
        &self,
        scope: RequestScope<'_>,
        TokenService { realm, service }: &TokenService,
        credential: Option<&Credential>,
    ) -> Result<Option<RenewableAuthorization>, Error> {
        #[derive(Default, Deserialize)]
        struct TokenResponse {
            token: Option<String>,
            access_token: Option<String>,
            expires_in: Option<serde_json::Value>,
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
        let response = self.send_with_retry(scope, realm, || match credential {
            None | Some(Credential::RegistryToken(_)) => get(),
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
        let body = self.read(scope, response.await?).await?;
        let answer: TokenResponse = serde_json::from_slice(&body).unwrap_or_default();
        let lifetime = answer.expires_in.and_then(|it| it.as_u64()).filter(|it| *it > 0);
        let token = answer.token.filter(|it| !it.is_empty()).or(answer.access_token);
        Ok(token.map(|token| RenewableAuthorization {
            authorization: Authorization::Bearer(token),
            renew_at: lifetime.map(Duration::from_secs).map(renewal_time),
        }))
    }
}

fn token_service(header: &str) -> Option<TokenService> {
    let challenges = http_auth::parse_challenges(header).ok()?;
    let bearer = challenges.iter().find(|c| c.scheme.eq_ignore_ascii_case("bearer"))?;
    let parameter = |name: &str| {
        let found = bearer.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
        found.map(|(_, value)| value.to_unescaped())
    };
    Some(TokenService {
        realm: parameter("realm")?.parse().ok()?,
        service: parameter("service").unwrap_or_default(),
    })
}
