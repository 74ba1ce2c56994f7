//! A registry client for each Catalog, with that Catalog's credentials and certificates.

use std::{collections::BTreeMap, fmt::Display, sync::Mutex};

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use oplift_api::{Catalog, CatalogSpec, kinds};
use oplift_format::sync::lock;
use oplift_registry::{
    self as registry, Access, Cache, ClientCertificate, Credentials, catalog,
    credentials::DockerConfig,
};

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
        let spec = &catalog.spec;
        let (credentials, client_certificate) = self.login(spec).await?;
        let access = Access {
            plain_http: spec.plain_http,
            skip_tls_verify: false,
            ca_bundle: spec.ca_bundle.clone(),
            credentials,
            client_certificate,
            // A command has the user's own logins, and no workload identity.
            provider: if self.default_credentials == Credentials::User {
                None
            } else {
                spec.provider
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

    pub async fn login(
        &self,
        spec: &CatalogSpec,
    ) -> Result<(Credentials, Option<ClientCertificate>), Error> {
        let own = spec.pull_secret_ref.iter().map(|it| (&self.namespace, &it.name));
        let mut secrets = own.chain(spec.pull_secrets.iter().map(|it| (&it.namespace, &it.name)));
        let Some((namespace, name)) = secrets.next() else {
            return Ok((self.default_credentials.clone(), None));
        };
        let (mut credentials, mut certificate) = self.credentials(spec, namespace, name).await?;
        for (namespace, name) in secrets {
            let (more, other_certificate) = self.credentials(spec, namespace, name).await?;
            certificate = certificate.or(other_certificate);
            if let (Credentials::Secret { config, .. }, Credentials::Secret { config: more, .. }) =
                (&mut credentials, more)
            {
                config.add_missing(more);
            }
        }
        Ok((credentials, certificate))
    }

    async fn credentials(
        &self,
        spec: &CatalogSpec,
        namespace: &str,
        name: &str,
    ) -> Result<(Credentials, Option<ClientCertificate>), Error> {
        let invalid = |cause: &dyn Display| {
            let (namespace, name, cause) = (namespace.into(), name.into(), cause.to_string());
            match spec.helm_repository {
                Some(_) => FetchError::InvalidLoginSecret { namespace, name, cause },
                None => FetchError::InvalidPullSecret { namespace, name, cause },
            }
        };
        let path = ObjectPath::new(kinds::SECRET, Some(namespace), name);
        let secret: Secret = match self.client.get(&path).await {
            // A user who may not read the Secret can still have credentials of their own.
            Err(error) if error.is_forbidden() && self.default_credentials == Credentials::User => {
                return Ok((Credentials::User, None));
            }
            found => found?.ok_or_else(|| invalid(&"it does not exist"))?,
        };
        let data = secret.data.unwrap_or_default();
        let value = |key: &str| data.get(key).map(|value| &value.0[..]);
        // A value that was read from a file often ends with a newline.
        let line =
            |key| Some(String::from_utf8_lossy(value(key)?).trim_end_matches(['\r', '\n']).into());
        let certificate = value("tls.crt").zip(value("tls.key"));
        let certificate = certificate.map(|pair| ClientCertificate([pair.0, pair.1].join(&b'\n')));
        let stored = value(DOCKER_CONFIG_KEY).map(DockerConfig::from_slice);
        let stored = stored.or_else(|| value(".dockercfg").map(DockerConfig::from_auths));
        let config = match (stored, line("username").zip(line("password"))) {
            (Some(config), _) => config.map_err(|it| invalid(&it))?,
            (None, Some((username, password))) if spec.image.is_none() => {
                DockerConfig::with_login(catalog::login_hosts(spec), username, password)
            }
            _ if certificate.is_some() => DockerConfig::default(),
            _ if spec.helm_repository.is_some() => {
                return Err(invalid(&"it lacks the key username or password").into());
            }
            _ => return Err(invalid(&"it has no key .dockerconfigjson").into()),
        };
        Ok((Credentials::Secret { name: name.into(), config }, certificate))
    }
}
