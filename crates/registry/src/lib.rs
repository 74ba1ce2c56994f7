//! OCI registries and chart repositories: pulling and pushing bundles, charts and catalogs.
//!
//! Every byte is checked against its digest before it is parsed, whether it comes from the
//! network or from the cache. Layers are never unpacked to files, so no path in them reaches the disk.
//!
//! This crate is internal to oplift. Its API may change in any release.

#![allow(missing_docs, reason = "an internal crate documents what its names do not say")]

mod blocking;
mod cache;
pub mod catalog;
pub mod chart;
mod cloud;
pub mod credentials;
mod error;
mod http_client;
mod manifest;
mod media_type;
pub mod mirror;
pub mod network;
mod pack;
mod pull;
mod push;
mod referrers;
pub mod signature;
mod tags;
mod transfer;
mod transport;
mod tree;

use std::sync::Arc;

use oplift_api::Provider;

use self::transport::Transport;
pub use self::{
    blocking::blocking,
    cache::{Cache, CacheLimit, InvalidCacheLimit},
    credentials::{ClientCertificate, Credentials},
    error::{Error, RepositoryProblem, SetupError},
    manifest::{Descriptor, ImageManifest},
    pack::{CATALOG_ROOT_LABEL, Packed, tar_header},
    pull::{ImageContent, Layers},
    signature::Signers,
    transfer::{FileRange, SharedCounter},
};

/// Connection settings and credentials for registries.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Access {
    pub plain_http: bool,
    pub skip_tls_verify: bool,
    /// PEM certificates to trust in addition to the system's.
    pub ca_bundle: Option<String>,
    pub credentials: Credentials,
    pub client_certificate: Option<ClientCertificate>,
    /// The cloud whose registries are logged in to with the workload identity.
    pub provider: Option<Provider>,
}

/// A registry client with one set of credentials. Tokens are never shared between clients.
#[derive(Clone)]
pub struct RegistryClient {
    transport: Option<Arc<Transport>>,
    cache: Cache,
}

impl RegistryClient {
    pub fn new(access: Access, cache: Cache) -> Result<Self, Error> {
        let transport = Some(Arc::new(Transport::new(access)?));
        Ok(Self { transport, cache })
    }

    /// A client that reads only from the cache.
    pub fn offline(cache: Cache) -> Self {
        Self { transport: None, cache }
    }

    /// Whether this client was created with these settings.
    pub fn has(&self, access: &Access) -> bool {
        self.transport.as_ref().is_some_and(|transport| transport.access == *access)
    }

    fn transport(&self) -> Result<&Transport, Error> {
        self.transport.as_deref().ok_or(Error::Setup(SetupError::Offline))
    }
}
