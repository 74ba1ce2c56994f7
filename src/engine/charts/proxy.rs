//! The API server as Helm sees it: a loopback proxy that only reads, and that holds the credentials.

use std::{
    collections::BTreeSet,
    io,
    net::Ipv4Addr,
    sync::{Arc, Mutex},
};

use axum::{Json, Router, extract::State, routing::get};
use http::{StatusCode, Uri};
use oplift_api::{digest::Digest, json::items};
use oplift_core::{
    chart::{
        capabilities,
        lookup::{self, Read},
    },
    external::chart::Emulation,
};
use oplift_format::{chart::Redactor, object::Crd, sync::lock};
use serde_json::{Value, json};
use tokio::{net::TcpListener, task::JoinSet};

use crate::client::{Client, Error, found};

/// Dropping it closes the port.
pub struct Proxy {
    /// Its path is random, since other users of the machine can reach the port.
    pub url: String,
    shared: Arc<Shared>,
    _server: JoinSet<io::Result<()>>,
}

struct Shared {
    client: Client,
    crds: Vec<Crd>,
    secret_namespaces: Vec<String>,
    /// Set if the rendering is another tool's.
    emulation: Option<Emulation>,
    /// What such a rendering could not look up for lack of rights.
    denied: Mutex<BTreeSet<String>>,
    /// Hides the Secrets that were read.
    redactor: Mutex<Redactor>,
    /// A failure that says nothing about the chart.
    outage: Mutex<Option<Error>>,
}

impl Proxy {
    /// `crds` appear in discovery as if they were served.
    pub async fn start(
        client: &Client,
        crds: Vec<Crd>,
        secret_namespaces: Vec<String>,
        emulation: Option<Emulation>,
    ) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let prefix = format!("/{}", Digest::unique().hex());
        let url = format!("http://{}{prefix}", listener.local_addr()?);
        let (client, (denied, redactor, outage)) = (client.clone(), Default::default());
        let shared = Arc::new(Shared {
            client,
            crds,
            secret_namespaces,
            emulation,
            denied,
            redactor,
            outage,
        });
        let reads = Router::new().route("/{*path}", get(answer)).with_state(shared.clone());
        let mut server = JoinSet::new();
        server.spawn(axum::serve(listener, Router::new().nest(&prefix, reads)).into_future());
        Ok(Self { url, shared, _server: server })
    }

    pub fn redactor(&self) -> Redactor {
        lock(&self.shared.redactor).clone()
    }

    pub fn denied(&self) -> BTreeSet<String> {
        lock(&self.shared.denied).clone()
    }

    /// Helm goes on without an API that it could not discover, and would render for another cluster.
    pub fn check(&self) -> Result<(), Error> {
        match lock(&self.shared.outage).take() {
            Some(outage) => Err(outage),
            None => Ok(()),
        }
    }
}

async fn answer(State(shared): State<Arc<Shared>>, uri: Uri) -> (StatusCode, Json<Value>) {
    let (code, message) = match lookup::authorize(uri.path(), &shared.secret_namespaces) {
        Err(denial) => (StatusCode::FORBIDDEN, denial.to_string()),
        Ok(read) => match shared.forward(uri.path(), &read).await {
            Ok(Some(body)) => return (StatusCode::OK, Json(body)),
            Ok(None) => (StatusCode::NOT_FOUND, "not found".into()),
            Err(error) => {
                // An aggregated API that is down answers with 503, and Helm leaves that out too.
                let is_left_out = matches!(read, Read::Resources(_))
                    && error.code() == Some(StatusCode::SERVICE_UNAVAILABLE);
                let answer = (error.code().unwrap_or(StatusCode::BAD_GATEWAY), error.to_string());
                if error.may_succeed_on_retry() && !is_left_out {
                    *lock(&shared.outage) = Some(error);
                }
                answer
            }
        },
    };
    let status = json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code.as_u16(), "message": message});
    (code, Json(status))
}

impl Shared {
    async fn forward(&self, path: &str, read: &Read) -> Result<Option<Value>, Error> {
        let is_lookup = matches!(read, Read::Secrets | Read::Objects);
        let emulation = self.emulation.as_ref();
        if is_lookup && emulation.is_some_and(|it| it.hides_objects) {
            return Ok(None);
        }
        let mut body = match found(self.client.get_path(path).await) {
            Err(error) if error.is_forbidden() && is_lookup && emulation.is_some() => {
                lock(&self.denied).insert(path.into());
                None
            }
            body => body?,
        };
        if let Some((body, version)) =
            body.as_mut().zip(emulation.and_then(|it| it.kubernetes.as_ref()))
        {
            capabilities::as_in(version, read, body);
        }
        match (read, &mut body) {
            (Read::Groups, Some(list)) => capabilities::add_groups(list, &self.crds),
            (Read::Resources(api_version), _) => {
                body = capabilities::with_resources(body, api_version, &self.crds);
            }
            (Read::Secrets, Some(body)) => {
                let mut redactor = lock(&self.redactor);
                items(&body["items"]).iter().chain([&*body]).for_each(|it| redactor.add_secret(it));
            }
            _ => {}
        }
        Ok(body)
    }
}
