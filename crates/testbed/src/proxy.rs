//! A loopback proxy in front of a real server, which injects faults into chosen requests.

use std::future::pending;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, State};
use axum::http::header::{CONTENT_TYPE, HOST, RETRY_AFTER, TRANSFER_ENCODING};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};

use crate::{Cluster, Registry};

/// A request, as a rule sees it.
#[derive(Debug)]
#[expect(missing_docs, reason = "these are the parts of any request")]
pub struct ProxiedRequest {
    pub method: Method,
    pub uri: Uri,
    pub body: Bytes,
}

impl ProxiedRequest {
    /// Whether it asks the API server to store or delete something.
    pub fn is_write(&self) -> bool {
        !self.method.is_safe() && !self.has_parameter("dryRun=All")
    }

    /// Whether it asks the API server for a stream of changes.
    pub fn is_watch(&self) -> bool {
        self.has_parameter("watch=true")
    }

    fn has_parameter(&self, parameter: &str) -> bool {
        self.uri.query().is_some_and(|query| query.split('&').any(|has| has == parameter))
    }
}

/// What goes wrong with one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// It is answered with this code, and the server never sees it.
    Refuse(u16),
    /// Its connection breaks, and the server never sees it.
    Sever,
    /// The server carries it out, and then the connection breaks.
    LoseAnswer,
    /// The server carries it out, but it is answered with this code.
    Misreport(u16),
    /// It is never answered.
    Hang,
    /// The connection breaks halfway through the answer.
    BreakBody,
    /// The answer ends halfway, as if that were all of it.
    ShortenBody,
    /// The watch sends no events for this long, and then fails with 410 Gone.
    ExpireWatch(Duration),
}

/// It adds no credentials: a client needs its own. Dropping it closes every connection.
#[derive(Debug)]
pub struct Proxy {
    address: SocketAddr,
    _runtime: Runtime,
}

type Rule = dyn Fn(&ProxiedRequest) -> Option<Fault> + Send + Sync;

struct Relay {
    origin: String,
    client: reqwest::Client,
    rule: Box<Rule>,
}

impl Proxy {
    /// Proxies a cluster's API server, and writes a `kubeconfig` for the proxy in the cluster's directory.
    pub fn for_api_server(
        cluster: &Cluster,
        kubeconfig: &str,
        rule: impl Fn(&ProxiedRequest) -> Option<Fault> + Send + Sync + 'static,
    ) -> Result<Self> {
        let read = |name| std::fs::read(cluster.dir().join(name));
        let mut config: Value = serde_json::from_slice(&read("admin.kubeconfig")?)?;
        let server = &mut config["clusters"][0]["cluster"];
        let authority = reqwest::Certificate::from_pem(&read("ca.crt")?)?;
        let origin = server["server"].as_str().unwrap_or_default().to_owned();
        let proxy = Self::start(origin, Some(authority), Box::new(rule))?;
        server["server"] = format!("http://{}", proxy.address).into();
        std::fs::write(cluster.dir().join(kubeconfig), config.to_string())?;
        Ok(proxy)
    }

    /// Proxies a plain HTTP registry.
    pub fn for_registry(
        registry: &Registry,
        rule: impl Fn(&ProxiedRequest) -> Option<Fault> + Send + Sync + 'static,
    ) -> Result<Self> {
        Self::start(format!("http://{}", registry.host()), None, Box::new(rule))
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    fn start(
        origin: String,
        authority: Option<reqwest::Certificate>,
        rule: Box<Rule>,
    ) -> Result<Self> {
        #[expect(deprecated, reason = "it is the provider that oplift is built with")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .tls_certs_only(authority)
            .build()?;
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
        let address = listener.local_addr()?;
        let router = Router::new()
            .fallback(handle)
            .layer(DefaultBodyLimit::disable())
            .with_state(Arc::new(Relay { origin, client, rule }));
        let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
        runtime.spawn(axum::serve(listener, router).into_future());
        Ok(Self { address, _runtime: runtime })
    }
}

async fn handle(
    State(relay): State<Arc<Relay>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let request = ProxiedRequest { method, uri, body };
    relay.answer(request, headers).await.unwrap_or_else(|_| broken_after(Bytes::new()))
}

impl Relay {
    async fn answer(&self, request: ProxiedRequest, mut headers: HeaderMap) -> Result<Response> {
        let fault = (self.rule)(&request);
        headers.remove(HOST);
        let target = request.uri.path_and_query().map_or("/", |target| target.as_str());
        let url = format!("{}{target}", self.origin);
        let upstream = self.client.request(request.method, url).headers(headers).body(request.body);
        Ok(match fault {
            None => relayed(upstream.send().await?),
            Some(Fault::Refuse(code)) => refusal(code)?,
            Some(Fault::Sever) => broken_after(Bytes::new()),
            Some(Fault::Hang) => pending().await,
            Some(Fault::LoseAnswer) => {
                // In a task, so that it is carried out even if the client is killed meanwhile.
                tokio::spawn(upstream.send()).await??;
                broken_after(Bytes::new())
            }
            Some(Fault::Misreport(code)) => {
                upstream.send().await?;
                refusal(code)?
            }
            Some(Fault::BreakBody) => broken_after(first_half(upstream.send().await?).await?),
            Some(Fault::ShortenBody) => first_half(upstream.send().await?).await?.into_response(),
            Some(Fault::ExpireWatch(after)) => {
                tokio::time::sleep(after).await;
                format!("{}\n", json!({"type": "ERROR", "object": status(410)})).into_response()
            }
        })
    }
}

fn relayed(answer: reqwest::Response) -> Response {
    let code = answer.status();
    let mut headers = answer.headers().clone();
    headers.remove(TRANSFER_ENCODING);
    let chunks = stream::try_unfold(answer, async |mut answer| {
        Ok::<_, reqwest::Error>(answer.chunk().await?.map(|chunk| (chunk, answer)))
    });
    (code, headers, Body::from_stream(chunks)).into_response()
}

async fn first_half(answer: reqwest::Response) -> Result<Bytes> {
    let whole = answer.bytes().await?;
    Ok(whole.slice(..whole.len() / 2))
}

fn broken_after(start: Bytes) -> Response {
    // Yielding lets the start be sent before the error closes the connection.
    let error = async {
        tokio::task::yield_now().await;
        Err(io::Error::other("injected"))
    };
    Body::from_stream(stream::iter([Ok(start)]).chain(stream::once(error))).into_response()
}

fn refusal(code: u16) -> Result<Response> {
    let headers = [(CONTENT_TYPE, "application/json"), (RETRY_AFTER, "0")];
    Ok((StatusCode::from_u16(code)?, headers, status(code).to_string()).into_response())
}

fn status(code: u16) -> Value {
    json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "message": "an injected fault"})
}
