//! The cluster's Catalogs: their content, the way to their registries, and their bundles.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, Mutex},
    time::Duration,
};

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use oplift_api::{
    Catalog, CatalogSpec, Reason, conditions::StatusMessage, digest::Digest, json, kinds,
};
use oplift_core::resolve::CatalogView;
use oplift_format::{bundle::Bundle, catalog::Snapshot, reference::Reference, sync::lock};
use oplift_registry::{
    self as registry, Access, Cache, Client, Credentials, blocking,
    catalog::{self, Tags},
    credentials::DockerConfig,
};

use super::{Error, Shelf};
use crate::cluster::{self, Cluster, Route};

/// Parsed bundles are large, and one that is needed again is usually needed within seconds.
const BUNDLES_KEPT: usize = 4;
/// A registry that hangs must not hold up a bundle that is in the cache.
const TAG_PATIENCE: Duration = Duration::from_secs(2);
const DOCKER_CONFIG_KEY: &str = ".dockerconfigjson";

pub struct Library {
    cluster: Cluster,
    namespace: String,
    cache: Cache,
    fallback: Credentials,
    /// Catalogs that a dry run takes to exist.
    supposed: Vec<Catalog>,
    /// By the Catalog's uid, so that one made anew inherits nothing.
    shelves: Mutex<BTreeMap<String, Shelf>>,
    clients: Mutex<BTreeMap<String, Client>>,
    bundles: Mutex<VecDeque<(Digest, Arc<Bundle>)>>,
}

/// Why a poll failed.
struct Unpolled {
    why: StatusMessage,
    /// The digest that was refused for its signature, if that is why.
    unsigned: Option<Digest>,
}

impl Library {
    pub(super) fn new(
        cluster: Cluster,
        namespace: &str,
        cache: Cache,
        fallback: Credentials,
    ) -> Self {
        Self {
            cluster,
            namespace: namespace.into(),
            cache,
            fallback,
            supposed: Vec::new(),
            shelves: Mutex::default(),
            clients: Mutex::default(),
            bundles: Mutex::default(),
        }
    }

    pub fn suppose(&mut self, mut catalog: Catalog) {
        // Content is kept by uid, which only a stored object has.
        let identity = json::to_value(&catalog).to_string();
        catalog.metadata.uid = Some(Digest::sha256(identity).to_string());
        self.supposed.push(catalog);
    }

    pub async fn catalogs(&self) -> Result<Vec<Catalog>, cluster::Error> {
        Ok([self.cluster.catalogs().await?, self.supposed.clone()].concat())
    }

    /// Every Catalog, with the content of its last poll.
    pub async fn offers(&self) -> Result<Vec<CatalogView>, cluster::Error> {
        let catalogs = self.catalogs().await?;
        let shelves = lock(&self.shelves);
        let offer = |catalog: &Catalog| {
            // Keys that were just added or removed count before the next poll has seen them.
            let shelf = shelves.get(uid(catalog)).filter(|shelf| shelf.satisfies(&catalog.spec));
            let shelf = shelf.cloned().unwrap_or_default();
            CatalogView {
                catalog: catalog.name_any(),
                priority: catalog.spec.priority,
                content: shelf.content,
                last_error: shelf.last_error,
            }
        };
        Ok(catalogs.iter().map(offer).collect())
    }

    /// Asks the registry for a Catalog's content. The last good content stays, while it is trusted.
    pub async fn poll(&self, catalog: &Catalog) -> Shelf {
        let kept = lock(&self.shelves).get(uid(catalog)).cloned();
        let mut shelf = match kept.filter(|shelf| shelf.satisfies(&catalog.spec)) {
            Some(shelf) => shelf,
            None => Shelf::holding(self.recall(catalog).await),
        };
        let before = shelf.content.clone();
        // A broken bundle may have been pushed again.
        let mut tags =
            if shelf.last_error.is_some() { Tags::default() } else { (*shelf.tags).clone() };
        let polled =
            self.fetch(catalog, &catalog.spec, shelf.known(&catalog.spec), &mut tags).await;
        shelf.tags = tags.into();
        if let Err(Unpolled { unsigned: Some(digest), .. }) = &polled {
            shelf.withdraw(digest);
        }
        shelf.take(&catalog.spec, polled.map_err(|unpolled| unpolled.why));
        if shelf.content != before {
            let (cache, name) = (self.cache.clone(), uid(catalog).to_owned());
            let content = shelf.content.clone();
            if let Err(error) =
                blocking(move || cache.write_record(&name, &content.as_deref())).await
            {
                tracing::warn!(%error, "cannot cache a catalog's index");
            }
        }
        lock(&self.shelves).insert(uid(catalog).into(), shelf.clone());
        shelf
    }

    /// The next poll looks up every tag, and so finds those that were moved.
    pub fn forget_tags(&self, catalog: &Catalog) {
        if let Some(shelf) = lock(&self.shelves).get_mut(uid(catalog)) {
            shelf.tags = Arc::default();
        }
    }

    pub fn forget(&self, uid: &str) {
        lock(&self.shelves).remove(uid);
        lock(&self.clients).remove(uid);
    }

    /// The content that an earlier process used: from the cache, else by the digest in the status.
    async fn recall(&self, catalog: &Catalog) -> Option<Snapshot> {
        let (cache, name) = (self.cache.clone(), uid(catalog).to_owned());
        let cached: Option<Snapshot> = blocking(move || cache.read_record(&name)).await;
        if let Some(snapshot) =
            cached.filter(|snapshot| catalog::is_trusted(snapshot, &catalog.spec))
        {
            return Some(snapshot);
        }
        let digest = catalog.status.as_ref()?.digest.as_ref()?.parse().ok()?;
        let image: Reference = catalog.spec.image.as_ref()?.parse().ok()?;
        let pinned =
            CatalogSpec { image: Some(image.at(&digest).to_string()), ..catalog.spec.clone() };
        self.fetch(catalog, &pinned, None, &mut Tags::default()).await.ok()?
    }

    async fn fetch(
        &self,
        catalog: &Catalog,
        spec: &CatalogSpec,
        known: Option<&Digest>,
        tags: &mut Tags,
    ) -> Result<Option<Snapshot>, Unpolled> {
        let client = self.client(catalog).await;
        let client = client.map_err(|error| Unpolled { why: error.into(), unsigned: None })?;
        catalog::poll(spec, &client, known, tags)
            .await
            .map_err(|error| Unpolled { unsigned: error.unsigned().cloned(), why: error.into() })
    }

    /// The digest that a Catalog's reference to a bundle stands for now, if the Catalog trusts it.
    /// Every move to a new release begins here, whatever is cached.
    pub async fn pin(&self, catalog: &Catalog, image: &Reference) -> Result<Digest, Error> {
        let (spec, client) = (&catalog.spec, self.client(catalog).await?);
        if self.has_tag_moved(catalog, &client, image).await {
            self.forget_tags(catalog);
            self.poll(catalog).await;
            let message = format!("the tag of {image} was moved, so its repository is read again");
            return Err(Reason::CatalogLoading.with_message(message).into());
        }
        let source = image.through(&spec.mirrors).map_err(registry::Error::from)?;
        let digest = client.digest(&source).await?;
        let is_pinned_by_catalog = spec.image.is_some() && image.digest().is_some();
        let keys = catalog::keys(spec).map_err(StatusMessage::from)?;
        if let Some(keys) = keys.filter(|_| !is_pinned_by_catalog) {
            client.verify(&source, &digest, &keys).await?;
        }
        Ok(digest)
    }

    /// A routine poll takes a version tag to stay where it is, so this asks before a bundle is used.
    async fn has_tag_moved(&self, catalog: &Catalog, client: &Client, image: &Reference) -> bool {
        let tags = lock(&self.shelves).get(uid(catalog)).map(|shelf| shelf.tags.clone());
        let Some(tag) = tags.as_ref().and_then(|tags| tags.source_of(image)) else {
            return false;
        };
        match tokio::time::timeout(TAG_PATIENCE, client.digest(tag)).await {
            Ok(Ok(digest)) => Some(digest) != image.digest(),
            Ok(Err(registry::Error::NotFound(_))) => true,
            Ok(Err(_)) | Err(_) => false,
        }
    }

    /// A bundle by digest. One that was pulled before needs neither the Catalog nor its registry.
    pub async fn bundle(
        &self,
        catalog: impl Future<Output = Result<Catalog, Error>>,
        image: &Reference,
        digest: &Digest,
    ) -> Result<Arc<Bundle>, Error> {
        if let Some((_, bundle)) = lock(&self.bundles).iter().find(|(kept, _)| kept == digest) {
            return Ok(bundle.clone());
        }
        let pinned = image.at(digest);
        let files = if let Ok(cached) = Client::offline(self.cache.clone()).bundle(&pinned).await {
            cached
        } else {
            let catalog = catalog.await?;
            self.client(&catalog)
                .await?
                .bundle(&pinned.through(&catalog.spec.mirrors).map_err(registry::Error::from)?)
                .await?
        };
        let parsed = blocking(move || Bundle::parse(&files)).await;
        let bundle = Arc::new(parsed.map_err(|problem| {
            Reason::InvalidContent.with_message(format!("bundle {pinned}: {problem}"))
        })?);
        let mut bundles = lock(&self.bundles);
        bundles.truncate(BUNDLES_KEPT - 1);
        bundles.push_front((digest.clone(), bundle.clone()));
        Ok(bundle)
    }

    pub async fn catalog(&self, name: &str) -> Result<Catalog, Error> {
        let gone = || {
            Reason::CatalogUnavailable.with_message(format!(
                "there is no Catalog {name} to pull the bundle through; create it again"
            ))
        };
        let supposed = || self.supposed.iter().find(|it| it.name_any() == name).cloned();
        Ok(self.cluster.catalog(name).await?.or_else(supposed).ok_or_else(gone)?)
    }

    /// The Secret is read every time, so that a rotation takes effect at once.
    async fn client(&self, catalog: &Catalog) -> Result<Client, Error> {
        let access = Access {
            plain_http: catalog.spec.plain_http,
            skip_tls_verify: false,
            ca_bundle: catalog.spec.ca_bundle.clone(),
            credentials: match &catalog.spec.pull_secret_ref {
                Some(secret) => self.credentials(&secret.name).await?,
                None => self.fallback.clone(),
            },
        };
        let mut clients = lock(&self.clients);
        if let Some(client) = clients.get(uid(catalog)).filter(|client| client.has(&access)) {
            return Ok(client.clone());
        }
        let client = Client::new(access, self.cache.clone())
            .map_err(|error| Reason::InvalidSpec.with_message(error))?;
        clients.insert(uid(catalog).into(), client.clone());
        Ok(client)
    }

    async fn credentials(&self, name: &str) -> Result<Credentials, Error> {
        let namespace = &self.namespace;
        let invalid = |cause: &str| {
            Reason::InvalidSpec.with_message(format!(
                "the pull Secret {namespace}/{name}: {cause}; make it with `kubectl create secret docker-registry {name} -n {namespace}`"
            ))
        };
        let secret: Secret =
            match self.cluster.get(&Route::one(kinds::SECRET, Some(namespace), name)).await {
                // Someone who may not read the Secret can still have a login of their own.
                Err(error) if error.code() == Some(403) && self.fallback == Credentials::User => {
                    return Ok(Credentials::User);
                }
                found => found?.ok_or_else(|| invalid("it does not exist"))?,
            };
        let data = secret.data.unwrap_or_default();
        let content = data
            .get(DOCKER_CONFIG_KEY)
            .ok_or_else(|| invalid("it has no key .dockerconfigjson"))?;
        Ok(Credentials::Secret {
            name: name.into(),
            config: DockerConfig::parse(&content.0).map_err(|cause| invalid(&cause))?,
        })
    }
}

fn uid(catalog: &Catalog) -> &str {
    catalog.metadata.uid.as_deref().unwrap_or_default()
}
