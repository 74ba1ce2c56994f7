//! Opens connections to the API server, directly or through a proxy.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::{FutureExt, future::BoxFuture};
use http::Uri;
use hyper_rustls::{
    FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream,
};
use hyper_util::{
    client::legacy::{
        Client,
        connect::{
            HttpConnector,
            proxy::{SocksV5, Tunnel},
        },
    },
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use kube::client::Body;
use oplift_registry::network::{proxy, tls};
use percent_encoding::percent_decode_str;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tower::{BoxError, ServiceExt, service_fn, util::BoxCloneSyncService};
use url::Url;

use super::{certificates::Certificates, kubeconfig::Cluster};
use crate::client::Error;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// Load balancers drop the connection of a quiet watch.
const KEEPALIVE: Duration = Duration::from_secs(30);

/// It has TLS only if it leads to a proxy that does.
type Stream = MaybeHttpsStream<TokioIo<TcpStream>>;
pub(super) type HttpClient =
    Client<HttpsConnector<BoxCloneSyncService<Uri, Stream, BoxError>>, Body>;

pub(super) fn http_client(
    cluster: &Cluster,
    server: &Url,
    certificates: &Certificates,
) -> Result<HttpClient, Error> {
    let invalid = |cause: &str| Error::Config(cause.into());
    let proxy = match cluster.proxy_url.as_str() {
        "" => proxy::from_environment(server),
        url => Some(proxy::parse(url).ok_or_else(|| invalid("its proxy-url is not a URL"))?),
    };
    let tls = certificates.tls().map_err(|cause| invalid(&cause.to_string()))?;
    let mut builder = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    if !cluster.tls_server_name.is_empty() {
        let name = ServerName::try_from(cluster.tls_server_name.clone());
        let name = name.map_err(|_| invalid("its tls-server-name is not a host name"))?;
        builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    let dialer = dialer(proxy.as_ref(), certificates);
    let dialer = dialer.map_err(|cause| invalid(&format!("its proxy cannot be used: {cause}")))?;
    let connector = builder.enable_http1().wrap_connector(dialer);
    Ok(Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(connector))
}

fn dialer(
    proxy: Option<&Url>,
    certificates: &Certificates,
) -> Result<BoxCloneSyncService<Uri, Stream, BoxError>, BoxError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    tcp.set_keepalive(Some(KEEPALIVE));
    tcp.set_nodelay(true);
    let Some(proxy) = proxy else { return Ok(boxed(tcp.map_response(Stream::Http))) };

    let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let login = (!proxy.username().is_empty())
        .then(|| (decoded(proxy.username()), decoded(proxy.password().unwrap_or_default())));
    let (scheme, host) = (proxy.scheme(), proxy.host_str().unwrap_or_default());
    let port = proxy.port_or_known_default().unwrap_or(1080);
    let address: Uri = format!("{scheme}://{host}:{port}").parse()?;
    match scheme {
        "socks5" | "socks5h" => {
            let mut socks = SocksV5::new(address, tcp);
            if let Some((username, password)) = login {
                socks = socks.with_auth(username, password);
            }
            Ok(boxed(socks.map_response(Stream::Http)))
        }
        "http" | "https" => {
            // As for kubectl, the cluster's CA bundle decides about the proxy's certificate too.
            let tls = tls::client_config(certificates.roots(), None)?;
            let builder = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
            let mut tunnel = Tunnel::new(address, builder.enable_http1().wrap_connector(tcp));
            if let Some((username, password)) = login {
                let pair = BASE64_STANDARD.encode(format!("{username}:{password}"));
                tunnel = tunnel.with_auth(format!("Basic {pair}").try_into()?);
            }
            Ok(boxed(tunnel))
        }
        _ => Err("the scheme must be http, https or socks5".into()),
    }
}

fn boxed<S>(connector: S) -> BoxCloneSyncService<Uri, Stream, BoxError>
where
    S: tower::Service<Uri, Response = Stream, Error: Into<BoxError>, Future: Send>,
    S: Clone + Send + Sync + 'static,
{
    BoxCloneSyncService::new(service_fn(move |server| -> BoxFuture<'static, _> {
        connector.clone().oneshot(server).map(|stream| stream.map_err(Into::into)).boxed()
    }))
}
