//! A registry client for each Catalog, with that Catalog's credentials and certificates.

use std::{collections::BTreeMap, fmt::Display, sync::Mutex};

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use oplift_api::{Catalog, kinds};
use oplift_format::sync::lock;
use oplift_registry::{self as registry, Access, Cache, Credentials, credentials::DockerConfig};

use super::error::FetchError;
use crate::{
    client::{Client, ObjectPath},
    engine::error::Error,
};

const DOCKER_CONFIG_KEY: &str = ".dockerconfigjson";

pub struct RegistryClients {
    client: Client,
    /// Where pull Secrets are.
    namespace: String,
    cache: Cache,
    default_credentials: Credentials,
    /// By the Catalog's uid. A client is kept for its tokens and connections.
    by_catalog: Mutex<BTreeMap<String, registry::RegistryClient>>,
}

impl RegistryClients {
    pub fn new(client: Client, namespace: &str, cache: Cache, credentials: Credentials) -> Self {
        Self {
            client,
            namespace: namespace.into(),
            cache,
            default_credentials: credentials,
            by_catalog: Mutex::default(),
        }
    }

    /// The pull Secret is read every time, so that a rotation takes effect at once.
    pub async fn get(&self, catalog: &Catalog) -> Result<registry::RegistryClient, Error> {
        let access = Access {
            plain_http: catalog.spec.plain_http,
            skip_tls_verify: false,
            ca_bundle: catalog.spec.ca_bundle.clone(),
            credentials: match &catalog.spec.pull_secret_ref {
                Some(secret) => self.credentials(&secret.name).await?,
                None => self.default_credentials.clone(),
            },
        };
        let uid = catalog.uid().unwrap_or_default();
        let mut clients = lock(&self.by_catalog);
        if let Some(client) = clients.get(&uid).filter(|client| client.has(&access)) {
            return Ok(client.clone());
        }
        let client = registry::RegistryClient::new(access, self.cache.clone())
            .map_err(FetchError::InvalidAccess)?;
        clients.insert(uid, client.clone());
        Ok(client)
    }

    /// The client of the Catalog's last poll or pull. It costs no read of the pull Secret.
    pub fn last_used(&self, catalog_uid: &str) -> Option<registry::RegistryClient> {
        lock(&self.by_catalog).get(catalog_uid).cloned()
    }

    pub fn forget(&self, catalog_uid: &str) {
        lock(&self.by_catalog).remove(catalog_uid);
    }

    async fn credentials(&self, name: &str) -> Result<Credentials, Error> {
        let namespace = &self.namespace;
        let invalid = |cause: &dyn Display| FetchError::InvalidPullSecret {
            namespace: namespace.clone(),
            name: name.into(),
            cause: cause.to_string(),
        };
        let path = ObjectPath::new(kinds::SECRET, Some(namespace), name);
        let secret: Secret = match self.client.get(&path).await {
            // A user who may not read the Secret can still have credentials of their own.
            Err(error) if error.is_forbidden() && self.default_credentials == Credentials::User => {
                return Ok(Credentials::User);
            }
            found => found?.ok_or_else(|| invalid(&"it does not exist"))?,
        };
        let data = secret.data.unwrap_or_default();
        let content = data
            .get(DOCKER_CONFIG_KEY)
            .ok_or_else(|| invalid(&"it has no key .dockerconfigjson"))?;
        let config = DockerConfig::from_slice(&content.0).map_err(|cause| invalid(&cause))?;
        Ok(Credentials::Secret { name: name.into(), config })
    }
}
