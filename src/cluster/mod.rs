//! The Kubernetes API: observing what a plan needs to know, and carrying out its steps.

mod adoption;
mod backup;
mod check;
mod discovery;
mod error;
mod execute;
mod fence;
mod handover;
pub mod meter;
mod migrate;
mod namespace;
mod observe;
mod own;
mod pages;
mod removal;
mod request;
mod roster;
mod route;
mod scratch;
mod trial;
mod waits;

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, Mutex, OnceLock},
    time::Instant,
};

use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig},
};

pub use self::{
    check::Scrutiny,
    error::{Error, found},
    execute::{Guard, Progress},
    fence::Fence,
    request::Detail,
    route::{Collection, Route},
};
use oplift_api::{text, version::Version};

use self::{pages::Pages, request::Apply, roster::Roster};

/// A connection to one cluster. Clones share it.
#[derive(Clone)]
pub struct Cluster {
    client: kube::Client,
    server: Arc<str>,
    /// What each API version served when it was last asked.
    discovered: Arc<Mutex<HashMap<String, Arc<[Collection]>>>>,
    /// The server's version, and when it said so.
    version: Arc<Mutex<Option<(Version, Instant)>>>,
    /// Only a controller has one.
    roster: Arc<OnceLock<Roster>>,
    fence: Option<Arc<Fence>>,
}

/// Which cluster, chosen as kubectl chooses.
#[derive(Debug, Clone, Default, clap::Args)]
pub struct Connection {
    /// The kubeconfig file to use, instead of those in KUBECONFIG or ~/.kube/config
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig context to use, instead of the current one
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
}

impl Cluster {
    pub async fn connect(connection: &Connection) -> Result<Self, Error> {
        let options = KubeConfigOptions {
            context: connection.context.clone(),
            ..KubeConfigOptions::default()
        };
        let loaded = match &connection.kubeconfig {
            Some(path) => Kubeconfig::read_from(path),
            None => Kubeconfig::read(),
        };
        // A pod's own identity stands in only for a kubeconfig that nobody named.
        let is_named = connection.kubeconfig.is_some()
            || connection.context.is_some()
            || std::env::var_os("KUBECONFIG").is_some();
        let mut config = match loaded {
            Ok(kubeconfig) => {
                Config::from_custom_kubeconfig(kubeconfig, &options).await.map_err(Error::from)?
            }
            Err(error) if is_named => return Err(error.into()),
            Err(error) => Config::incluster().map_err(|_| error)?,
        };
        // kube would also retry a 503, which a broken aggregated API answers for good.
        config.default_retry = false;
        let server = config
            .cluster_url
            .authority()
            .map_or("", |authority| authority.as_str().rsplit('@').next().unwrap_or_default());
        Ok(Self {
            server: server.into(),
            client: config.try_into().map_err(|error| Error::Config(text::root_cause(&error)))?,
            discovered: Arc::default(),
            version: Arc::default(),
            roster: Arc::default(),
            fence: None,
        })
    }

    /// The same connection, which writes only while the fence is open.
    pub fn behind(&self, fence: Arc<Fence>) -> Self {
        Self { fence: Some(fence), ..self.clone() }
    }

    /// For watches, which kube's runtime keeps alive.
    pub fn client(&self) -> kube::Client {
        self.client.clone()
    }
}
