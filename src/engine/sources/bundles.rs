//! Fetches and parses bundles.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
};

use oplift_api::{Catalog, Release, digest::Digest};
use oplift_format::{bundle::Bundle, reference::Reference, sync::lock};
use oplift_registry::{self as registry, Cache, blocking};

use super::{catalogs::CatalogStore, error::FetchError};
use crate::engine::error::Error;

/// Parsed bundles are large, and one that is needed again is usually needed within seconds.
const BUNDLES_KEPT: usize = 4;

pub struct BundleStore {
    cache: Cache,
    recent: Mutex<VecDeque<(Digest, Arc<Bundle>)>>,
}

impl BundleStore {
    pub fn new(cache: Cache) -> Self {
        Self { cache, recent: Mutex::default() }
    }

    /// A bundle that was pulled before needs neither its Catalog nor its registry.
    pub async fn for_release(
        &self,
        catalogs: &CatalogStore,
        release: &Release,
    ) -> Result<Arc<Bundle>, Error> {
        let repository: Reference =
            release.repository.parse().map_err(FetchError::InvalidRepository)?;
        self.get(catalogs, catalogs.get(&release.catalog), &repository, &release.digest).await
    }

    /// `catalog` is awaited only if the bundle has to be pulled.
    pub async fn get(
        &self,
        catalogs: &CatalogStore,
        catalog: impl Future<Output = Result<Catalog, Error>>,
        image: &Reference,
        digest: &Digest,
    ) -> Result<Arc<Bundle>, Error> {
        if let Some((_, bundle)) = lock(&self.recent).iter().find(|(kept, _)| kept == digest) {
            return Ok(bundle.clone());
        }
        let pinned = image.at(digest);
        let cached = registry::RegistryClient::offline(self.cache.clone()).bundle(&pinned).await;
        let files = if let Ok(files) = cached {
            files
        } else {
            let catalog = catalog.await?;
            let source = pinned.through(&catalog.spec.mirrors).map_err(registry::Error::from)?;
            catalogs.registries.get(&catalog).await?.bundle(&source).await?
        };
        let bundle = blocking(move || Bundle::parse(&files))
            .await
            .map_err(|cause| FetchError::InvalidBundle { image: pinned, cause })?;
        let bundle = Arc::new(bundle);
        let mut recent = lock(&self.recent);
        recent.truncate(BUNDLES_KEPT - 1);
        recent.push_front((digest.clone(), bundle.clone()));
        Ok(bundle)
    }
}
