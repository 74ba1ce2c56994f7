//! The HTTP client for registries, chart repositories and token services.

use std::time::Duration;

use oplift_api::text;
use reqwest::{Proxy, redirect};

use crate::{
    Access, Error, SetupError,
    network::{
        proxy,
        tls::{self, Roots},
    },
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
pub const STALL_TIMEOUT: Duration = Duration::from_secs(30);

pub fn new(access: &Access, redirects: redirect::Policy) -> Result<reqwest::Client, Error> {
    let builder = builder(access)?.proxy(Proxy::custom(proxy::from_environment));
    builder.redirect(redirects).build().map_err(|error| Error::Setup(SetupError::Http(error)))
}

pub fn builder(access: &Access) -> Result<reqwest::ClientBuilder, Error> {
    let roots = match &access.ca_bundle {
        _ if access.skip_tls_verify => Roots::Anyone,
        Some(pem) => Roots::SystemAnd(pem.as_bytes()),
        None => Roots::System,
    };
    let identity = access.client_certificate.as_ref().map(|it| &it.0[..]);
    let tls = tls::client_config(roots, identity).map_err(|it| Error::Setup(it.into()))?;
    Ok(reqwest::Client::builder()
        .user_agent(concat!("oplift/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .tls_backend_preconfigured(tls))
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
