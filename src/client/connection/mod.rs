//! Connects to whatever kubectl connects to.
//!
//! kube's own connection refuses self-signed servers and old client certificates, has other rules
//! for proxies, runs a login plugin three times, and never renews a plugin's certificate.

mod certificates;
mod credentials;
mod dial;
mod exec;
mod kubeconfig;
mod oidc;

use std::sync::Arc;

use http::{HeaderValue, Request, StatusCode, Uri, header::USER_AGENT};
use jiff::Timestamp;
use kube::client::{Body, ConfigExt, middleware::BaseUriLayer};
use oplift_api::text;
use tokio::sync::Mutex;
use tower::{BoxError, ServiceBuilder, service_fn};
use url::Url;

pub use self::kubeconfig::{KubeconfigChoice, Overrides};
use self::{credentials::ClientCredentials, dial::HttpClient, kubeconfig::ResolvedContext};
use super::Error;

struct Connection {
    settings: ResolvedContext,
    server: Url,
    /// It is locked during a renewal, so that concurrent requests share one.
    login: Mutex<AuthenticatedClient>,
}

struct AuthenticatedClient {
    credentials: ClientCredentials,
    http: HttpClient,
}

/// Returns the connection, and the server's host and port.
pub async fn connect(
    choice: &KubeconfigChoice,
    user_agent: &'static str,
) -> Result<(kube::Client, String), Error> {
    let settings = choice.settings()?;
    let (server, base) =
        server(&settings).ok_or(Error::Config("its server is not a URL".into()))?;
    // kube knows the other `auth-provider`s that kubectl had before login plugins.
    let mut legacy = kube::Config::new(base.clone());
    if !settings.user.has_oidc() {
        legacy.auth_info.auth_provider.clone_from(&settings.user.auth_provider);
    }
    let auth_provider = legacy.auth_layer().map_err(|it| Error::Config(text::root_cause(&it)))?;

    let credentials = ClientCredentials::load(&settings).await?;
    let http = dial::http_client(&settings.cluster, &server, &credentials.certificates)?;
    let address = server.authority().to_owned();
    let namespace = Some(settings.namespace.clone()).filter(|it| !it.is_empty());
    let connection = Arc::new(Connection {
        settings,
        server,
        login: AuthenticatedClient { credentials, http }.into(),
    });
    let send = move |mut request: Request<Body>| {
        let connection = connection.clone();
        async move {
            request.headers_mut().insert(USER_AGENT, HeaderValue::from_static(user_agent));
            let response = connection.authorize(&mut request).await?.request(request).await?;
            if response.status() == StatusCode::UNAUTHORIZED {
                connection.login.lock().await.credentials.expires = Some(Timestamp::MIN);
            }
            Ok::<_, BoxError>(response)
        }
    };
    let layers = ServiceBuilder::new().layer(BaseUriLayer::new(base)).option_layer(auth_provider);
    let client =
        kube::Client::new(layers.service(service_fn(send)), namespace.unwrap_or("default".into()));
    Ok((client, address))
}

impl Connection {
    /// Adds the login to a request, and returns the client that has the matching certificates.
    async fn authorize(&self, request: &mut Request<Body>) -> Result<HttpClient, Error> {
        let mut login = self.login.lock().await;
        if login.credentials.expires.is_some_and(|time| time <= Timestamp::now()) {
            let renewed = ClientCredentials::load(&self.settings).await?;
            // An open connection would go on presenting the old certificate.
            if renewed.certificates != login.credentials.certificates {
                let cluster = &self.settings.cluster;
                login.http = dial::http_client(cluster, &self.server, &renewed.certificates)?;
            }
            login.credentials = renewed;
        }
        request.headers_mut().extend(login.credentials.headers.clone());
        Ok(login.http.clone())
    }
}

/// An address without a scheme has TLS if anything about TLS is set.
fn server(ResolvedContext { cluster, user, .. }: &ResolvedContext) -> Option<(Url, Uri)> {
    let for_tls = [
        &cluster.certificate_authority,
        &cluster.certificate_authority_data,
        &user.client_certificate,
        &user.client_certificate_data,
    ];
    let scheme = match cluster.insecure_skip_tls_verify || for_tls.iter().any(|it| !it.is_empty()) {
        _ if cluster.server.contains("://") => "",
        true => "https://",
        false => "http://",
    };
    let mut url: Url = format!("{scheme}{}", cluster.server).parse().ok()?;
    url.set_username("").and(url.set_password(None)).ok()?;
    let base = url.as_str().parse().ok()?;
    Some((url, base))
}
