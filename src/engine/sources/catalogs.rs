//! Polls Catalogs, keeps their last good content, and pins their bundles to digests.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::future::join_all;
use kube::ResourceExt;
use oplift_api::{
    Catalog, CatalogSpec, Subscription,
    conditions::{Reportable, StatusMessage},
    digest::Digest,
    json,
};
use oplift_core::resolve::CatalogView;
use oplift_format::{catalog::Snapshot, reference::Reference, sync::lock};
use oplift_registry::{
    self as registry, Cache, Credentials, blocking,
    catalog::{self, Tags},
    chart,
};

use super::{catalog_state::CatalogState, error::FetchError, registry_clients::RegistryClients};
use crate::{
    client::{
        self, Client,
        oplift_kinds::{self, Decoded},
    },
    engine::error::Error,
};

/// A registry that hangs must not hold up a bundle that is in the cache.
const TAG_LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

pub struct CatalogStore {
    client: Client,
    cache: Cache,
    pub(super) registries: RegistryClients,
    /// Catalogs that a dry run treats as existing.
    hypothetical: Vec<Catalog>,
    /// By uid, so that a Catalog that is created again inherits nothing.
    states: Mutex<BTreeMap<String, CatalogState>>,
    /// What the tags of a file-based catalog's bundles stood for when they were last looked up, by
    /// the Catalog's uid and the image. `None` if that failed. Reconciles read this, and polls renew it.
    tag_digests: Mutex<BTreeMap<(String, String), Option<Digest>>>,
}

struct PollError {
    cause: StatusMessage,
    /// The digest that was refused for its signature, if that is the cause.
    unsigned: Option<Digest>,
}

impl CatalogStore {
    pub fn new(client: Client, namespace: &str, cache: Cache, credentials: Credentials) -> Self {
        Self {
            registries: RegistryClients::new(client.clone(), namespace, cache.clone(), credentials),
            client,
            cache,
            hypothetical: Vec::new(),
            states: Mutex::default(),
            tag_digests: Mutex::default(),
        }
    }

    pub fn add_hypothetical(&mut self, mut catalog: Catalog) {
        // Content is kept by uid, which only a stored object has.
        let identity = json::to_value(&catalog).to_string();
        catalog.metadata.uid = Some(Digest::sha256(identity).to_string());
        self.hypothetical.push(catalog);
    }

    pub async fn list(&self) -> Result<Vec<Decoded<Catalog>>, client::Error> {
        let mut catalogs = oplift_kinds::list(&self.client).await?;
        let hypothetical = self.hypothetical.iter().cloned();
        catalogs.extend(hypothetical.map(|object| Decoded { object, error: None }));
        Ok(catalogs)
    }

    /// Those that the Subscription may install from.
    pub async fn list_for(
        &self,
        subscription: &Subscription,
    ) -> Result<Vec<Decoded<Catalog>>, client::Error> {
        let mut catalogs = self.list().await?;
        catalogs.retain(|catalog| catalog.object.serves(subscription));
        Ok(catalogs)
    }

    pub async fn get(&self, name: &str) -> Result<Catalog, Error> {
        let found = match oplift_kinds::get(&self.client, name).await? {
            Some(decoded) => Some(decoded.strict().map_err(FetchError::UndecodableCatalog)?),
            None => self.hypothetical.iter().find(|catalog| catalog.name_any() == name).cloned(),
        };
        Ok(found.ok_or_else(|| FetchError::NoCatalog(name.into()))?)
    }

    /// These Catalogs, each with the content of its last poll.
    pub fn views(&self, catalogs: &[Decoded<Catalog>]) -> Vec<CatalogView> {
        let view = |Decoded { object: catalog, error }: &Decoded<Catalog>| {
            let (content, last_error) = match (error, self.trusted_state(catalog)) {
                (Some(error), _) => (None, Some(error.status_message())),
                (None, Some(state)) => (state.content, state.last_error),
                (None, None) => (None, None),
            };
            let priority = catalog.spec.priority;
            CatalogView { catalog: catalog.name_any(), priority, content, last_error }
        };
        catalogs.iter().map(view).collect()
    }

    /// Asks the registry for a Catalog's content. The last good content stays while it is trusted.
    pub async fn poll(&self, catalog: &Catalog) -> CatalogState {
        let mut state = match self.trusted_state(catalog) {
            Some(state) => state,
            None => CatalogState::new(self.restore(catalog).await),
        };
        let before = state.content.clone();
        // A broken bundle may have been pushed again.
        let mut tags =
            if state.last_error.is_some() { Tags::default() } else { (*state.tags).clone() };
        let spec = &catalog.spec;
        let polled = self.fetch(catalog, spec, state.known_digest(spec), &mut tags).await;
        state.tags = tags.into();
        match polled {
            Ok(content) => state.update(spec, content),
            Err(PollError { cause, unsigned }) => {
                if let Some(digest) = &unsigned {
                    state.drop_unsigned(digest);
                }
                state.last_error = Some(cause);
            }
        }
        // The cache drops a record that has not been used for long.
        if state.content != before || !self.cache.touch_record(uid(catalog)) {
            self.save(catalog, state.content.clone()).await;
        }
        lock(&self.states).insert(uid(catalog).into(), state.clone());
        state
    }

    /// The next poll looks up every tag, and so finds those that were moved.
    pub fn forget_tags(&self, catalog: &Catalog) {
        if let Some(state) = lock(&self.states).get_mut(uid(catalog)) {
            state.tags = Arc::default();
        }
    }

    pub fn forget(&self, uid: &str) {
        lock(&self.states).remove(uid);
        lock(&self.tag_digests).retain(|(owner, _), _| owner != uid);
        self.registries.forget(uid);
    }

    /// The digest that a Catalog offers as an installed bundle, if that can be told. The registry is
    /// asked only about a tag that was never looked up.
    pub async fn offered_digest(&self, catalog: &Catalog, image: &Reference) -> Option<Digest> {
        if let Some(digest) = image.digest() {
            return Some(digest);
        }
        let key = tag_key(catalog, image);
        if let Some(known) = lock(&self.tag_digests).get(&key) {
            return known.clone();
        }
        let digest = self.look_up(catalog, image).await;
        lock(&self.tag_digests).insert(key, digest.clone());
        digest
    }

    /// Looks up the tags of installed bundles, which a routine poll takes to stay where they are.
    /// True if one has moved and the poll that follows will not show that.
    pub async fn recheck_installed(
        &self,
        catalog: &Catalog,
        subscriptions: &[Arc<Subscription>],
    ) -> bool {
        let content = self.trusted_state(catalog).and_then(|state| state.content);
        let (Some(content), Some(registry)) = (content, self.registries.last_used(uid(catalog)))
        else {
            return false;
        };
        let installed_image = |subscription: &Arc<Subscription>| {
            let installed = subscription.status.as_ref()?.installed.as_ref()?;
            let package = content.index.packages.get(subscription.package())?;
            let entry = package.bundles.get(&installed.bundle)?;
            let image = match entry.chart {
                Some(_) => chart::pinned_image(entry),
                None => entry.image.parse().ok(),
            };
            if installed.catalog == catalog.name_any() { image } else { None }
        };
        let images: Vec<Reference> = subscriptions.iter().filter_map(installed_image).collect();
        let moved = images.iter().map(|image| self.has_tag_moved(catalog, &registry, image));
        if join_all(moved).await.contains(&true) {
            self.forget_tags(catalog);
        }

        let tags: Vec<&Reference> = images.iter().filter(|it| it.digest().is_none()).collect();
        let digests = join_all(tags.iter().map(|image| self.look_up(catalog, image))).await;
        let mut known = lock(&self.tag_digests);
        let mut has_moved = false;
        // A failed lookup leaves what was known, so that an outage does not hide a notice.
        for (image, digest) in tags.into_iter().zip(digests).filter(|(_, it)| it.is_some()) {
            let before = known.insert(tag_key(catalog, image), digest.clone());
            has_moved |= before.is_some_and(|before| before != digest);
        }
        has_moved
    }

    async fn look_up(&self, catalog: &Catalog, image: &Reference) -> Option<Digest> {
        let registry = self.registries.last_used(uid(catalog))?;
        let source = image.through(&catalog.spec.mirrors).ok()?;
        tokio::time::timeout(TAG_LOOKUP_TIMEOUT, registry.digest(&source)).await.ok()?.ok()
    }

    /// The digest that a Catalog's reference to a bundle stands for now, if the Catalog trusts it.
    /// Every transition to a new release passes through here, whatever is cached.
    pub async fn pin(&self, catalog: &Catalog, image: &Reference) -> Result<Digest, Error> {
        let (spec, registry) = (&catalog.spec, self.registries.get(catalog).await?);
        self.refuse_moved_tag(catalog, &registry, image).await?;
        let source = image.through(&spec.mirrors).map_err(registry::Error::from)?;
        let digest = registry.digest(&source).await?;
        if image.digest().is_none() {
            lock(&self.tag_digests).insert(tag_key(catalog, image), Some(digest.clone()));
        }
        let is_pinned_by_catalog = spec.image.is_some() && image.digest().is_some();
        if let Some(signers) = catalog::signers(spec)?
            && !is_pinned_by_catalog
        {
            registry.verify(&source, &digest, &signers).await?;
        }
        Ok(digest)
    }

    /// Polls again and fails, if the tag that the image was found under stands for another by now.
    pub(super) async fn refuse_moved_tag(
        &self,
        catalog: &Catalog,
        registry: &registry::RegistryClient,
        image: &Reference,
    ) -> Result<(), Error> {
        if self.has_tag_moved(catalog, registry, image).await {
            self.forget_tags(catalog);
            self.poll(catalog).await;
            return Err(FetchError::TagMoved(image.clone()).into());
        }
        Ok(())
    }

    /// Keys that were just added or removed count before the next poll has seen them.
    fn trusted_state(&self, catalog: &Catalog) -> Option<CatalogState> {
        let states = lock(&self.states);
        states.get(uid(catalog)).filter(|state| state.is_trusted_by(&catalog.spec)).cloned()
    }

    async fn save(&self, catalog: &Catalog, content: Option<Arc<Snapshot>>) {
        let (cache, name) = (self.cache.clone(), uid(catalog).to_owned());
        if let Err(error) = blocking(move || cache.write_record(&name, &content.as_deref())).await {
            tracing::warn!(%error, "cannot cache a catalog's index");
        }
    }

    /// The content that an earlier process used: from the cache, or else by the digest in the status.
    async fn restore(&self, catalog: &Catalog) -> Option<Snapshot> {
        let (cache, name) = (self.cache.clone(), uid(catalog).to_owned());
        let cached: Option<Snapshot> = blocking(move || cache.read_record(&name)).await;
        if let Some(snapshot) = cached.filter(|it| catalog::is_trusted(it, &catalog.spec)) {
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
    ) -> Result<Option<Snapshot>, PollError> {
        let registry = (self.registries.get(catalog).await)
            .map_err(|error| PollError { cause: error.status_message(), unsigned: None })?;
        catalog::poll(spec, &registry, known, tags).await.map_err(|error| PollError {
            cause: error.status_message(),
            unsigned: error.unsigned().cloned(),
        })
    }

    /// A routine poll assumes that a version tag stays where it is, so this asks before a bundle is used.
    async fn has_tag_moved(
        &self,
        catalog: &Catalog,
        registry: &registry::RegistryClient,
        image: &Reference,
    ) -> bool {
        let tags = lock(&self.states).get(uid(catalog)).map(|state| state.tags.clone());
        let Some(tag) = tags.as_ref().and_then(|tags| tags.source_of(image)) else {
            return false;
        };
        match tokio::time::timeout(TAG_LOOKUP_TIMEOUT, registry.digest(tag)).await {
            Ok(Ok(digest)) => Some(digest) != image.digest(),
            Ok(Err(registry::Error::NotFound(_))) => true,
            Ok(Err(_)) | Err(_) => false,
        }
    }
}

fn tag_key(catalog: &Catalog, image: &Reference) -> (String, String) {
    (uid(catalog).into(), image.to_string())
}

fn uid(catalog: &Catalog) -> &str {
    catalog.metadata.uid.as_deref().unwrap_or_default()
}
