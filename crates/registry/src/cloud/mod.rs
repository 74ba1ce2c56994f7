//! Logs in to a cloud's registries with the identity that the cloud gives to the controller's pod.

mod aws;
mod azure;
mod gcp;
mod io;

use std::{collections::HashMap, time::Duration};

use bytes::Bytes;
use oplift_api::{Provider, json::text, text::clip};
use reqsign_core::Context;
use serde_json::Value;
use tokio::{sync::Mutex, time::Instant};

use crate::{
    Error,
    credentials::{Credential, LOGIN_PAUSE},
};

/// For a token that claims to last longer.
const LONGEST_LIFETIME: Duration = Duration::from_hours(12);

pub struct WorkloadIdentity {
    provider: Provider,
    context: Context,
    /// By registry. It is locked during a login, so that concurrent pulls share one.
    logins: Mutex<HashMap<String, Attempt>>,
}

/// A failure is kept too, so that every pull does not ask the cloud again.
struct Attempt {
    result: Result<CloudLogin, String>,
    repeat_at: Instant,
}

#[derive(Clone)]
pub struct CloudLogin {
    pub credential: Credential,
    pub renew_at: Instant,
}

impl WorkloadIdentity {
    pub fn new(provider: Provider) -> Result<Self, Error> {
        Ok(Self { provider, context: io::context()?, logins: Mutex::default() })
    }

    /// Whether a host, with its port, is one of this cloud's registries.
    pub fn is_for(&self, host: &str) -> bool {
        is_registry_of(self.provider, host)
    }

    /// The error is a cause to show, with the way out.
    pub async fn login(&self, registry: &str) -> Result<CloudLogin, String> {
        let mut logins = self.logins.lock().await;
        if let Some(last) = logins.get(registry).filter(|it| Instant::now() < it.repeat_at) {
            return last.result.clone();
        }
        let (result, advice) = match self.provider {
            Provider::Aws => (Box::pin(aws::login(&self.context, registry)).await, aws::ADVICE),
            Provider::Azure => (azure::login(&self.context, registry).await, azure::ADVICE),
            Provider::Gcp => (Box::pin(gcp::login(&self.context)).await, gcp::ADVICE),
        };
        let result = result.map_err(|cause| format!("{}; {advice}", clip(&cause.to_string(), 300)));
        let repeat_at = result.as_ref().map_or(Instant::now() + LOGIN_PAUSE, |it| it.renew_at);
        logins.insert(registry.into(), Attempt { result: result.clone(), repeat_at });
        result
    }

    pub async fn forget(&self, registry: &str) {
        self.logins.lock().await.remove(registry);
    }
}

impl CloudLogin {
    fn new(username: &str, password: &str, lifetime: Duration) -> Self {
        let credential =
            Credential::Password { username: username.into(), password: password.into() };
        Self { credential, renew_at: renewal_time(lifetime) }
    }
}

/// When to replace a token that was just issued, so that no request carries an expired one.
pub fn renewal_time(lifetime: Duration) -> Instant {
    Instant::now() + lifetime.min(LONGEST_LIFETIME) * 4 / 5
}

fn is_registry_of(provider: Provider, host: &str) -> bool {
    let is_below = |domains: &[&str]| domains.iter().any(|it| host.ends_with(it));
    match provider {
        Provider::Aws => aws::Registry::parse(host).is_some(),
        Provider::Azure => is_below(&[".azurecr.io", ".azurecr.cn", ".azurecr.us"]),
        Provider::Gcp => host == "gcr.io" || is_below(&[".gcr.io", "-docker.pkg.dev"]),
    }
}

fn time_until(unix_seconds: f64) -> Duration {
    let now = jiff::Timestamp::now().as_duration().as_secs_f64();
    Duration::try_from_secs_f64(unix_seconds - now).unwrap_or_default()
}

/// Of a refusal only the code is shown, since its text may quote the request.
async fn exchange(
    context: &Context,
    service: &str,
    request: http::Request<Bytes>,
) -> reqsign_core::Result<Value> {
    let response = context.http_send(request).await?;
    let body: Value = serde_json::from_slice(response.body()).unwrap_or_default();
    if response.status().is_success() {
        return Ok(body);
    }
    let code = [&body["__type"], &body["error"], &body["errors"][0]["code"]].map(text).concat();
    let refusal = format!("{service} answers {} {code}", response.status().as_u16());
    Err(reqsign_core::Error::permission_denied(refusal.trim_end()))
}

fn missing(what: &str) -> reqsign_core::Error {
    reqsign_core::Error::config_invalid(format!("there is no {what}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_clouds_own_registries_are_its_hosts() {
        for (host, expected) in [
            ("123456789012.dkr.ecr.eu-west-1.amazonaws.com", Some(Provider::Aws)),
            ("123456789012.dkr.ecr-fips.us-east-1.amazonaws.com", Some(Provider::Aws)),
            ("123456789012.dkr.ecr.cn-north-1.amazonaws.com.cn", Some(Provider::Aws)),
            ("123456789012.dkr-ecr.eu-west-1.on.aws", Some(Provider::Aws)),
            ("123456789012.dkr.ecr.eu-west-1.amazonaws.com.evil.example", None),
            ("123456789012.dkr.ecr.s3.amazonaws.com", None),
            ("123456789012.dkr.ecr.s3-us-west-2.amazonaws.com", None),
            ("bucket.s3.amazonaws.com", None),
            ("team.azurecr.io", Some(Provider::Azure)),
            ("teamazurecr.io", None),
            ("team.azurecr.io:8443", None),
            ("eu.gcr.io", Some(Provider::Gcp)),
            ("europe-west1-docker.pkg.dev", Some(Provider::Gcp)),
            ("notgcr.io", None),
            ("ghcr.io", None),
        ] {
            let mut all = [Provider::Aws, Provider::Azure, Provider::Gcp].into_iter();
            assert_eq!(all.find(|it| is_registry_of(*it, host)), expected, "{host}");
        }
    }

    /// Neither context can read a file or send a request.
    #[tokio::test]
    async fn a_failed_login_is_not_repeated_at_once() {
        let registry = "123456789012.dkr.ecr.eu-west-1.amazonaws.com";
        let mut identity = WorkloadIdentity {
            provider: Provider::Aws,
            context: Context::new(),
            logins: Mutex::default(),
        };
        let first = identity.login(registry).await.err().unwrap();
        let envs =
            [("AWS_CONTAINER_CREDENTIALS_FULL_URI".into(), "http://127.0.0.1:1".into())].into();
        identity.context =
            Context::new().with_env(reqsign_core::StaticEnv { home_dir: None, envs });
        assert_eq!(identity.login(registry).await.err().unwrap(), first);
        identity.forget(registry).await;
        assert_ne!(identity.login(registry).await.err().unwrap(), first);
    }
}
