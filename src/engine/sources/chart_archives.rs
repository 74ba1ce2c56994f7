//! Fetches the archives of a Catalog's charts.

use oplift_api::{Catalog, CatalogSpec};
use oplift_format::{catalog::BundleEntry, chart::Archive};
use oplift_registry::{
    RegistryClient, catalog,
    chart::{self, ArchiveRequest},
};

use super::catalogs::CatalogStore;
use crate::engine::error::Error;

impl CatalogStore {
    /// The archive of a chart, if it is what the entry says and the Catalog trusts it. Signatures are
    /// checked whatever is cached.
    pub async fn chart_archive(
        &self,
        catalog: &Catalog,
        entry: &BundleEntry,
    ) -> Result<Archive, Error> {
        let (spec, registry) = (&catalog.spec, self.registries.get(catalog).await?);
        if let Some(image) = chart::pinned_image(entry) {
            self.refuse_moved_tag(catalog, &registry, &image).await?;
        }
        archive(spec, &registry, entry).await
    }
}

pub(super) async fn archive(
    spec: &CatalogSpec,
    registry: &RegistryClient,
    entry: &BundleEntry,
) -> Result<Archive, Error> {
    let (repository, signers) = (catalog::helm_repository(spec)?, catalog::signers(spec)?);
    let request = ArchiveRequest {
        entry,
        repository: repository.as_ref(),
        mirrors: &spec.mirrors,
        signers: signers.as_ref(),
        ignores_digest: spec.ignore_index_digests,
    };
    Ok(registry.chart_archive(&request).await?)
}
