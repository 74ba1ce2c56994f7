//! A source of charts or bundles that another tool names, read once and without a Catalog.

use oplift_api::CatalogSpec;
use oplift_format::{
    bundle::Bundle,
    catalog::{BundleEntry, Index},
    chart::Archive,
    reference::Reference,
};
use oplift_registry::{
    self as registry, Access, Cache, RegistryClient, blocking,
    catalog::{self, Tags},
};

use super::{chart_archives::archive, error::FetchError, registry_clients::RegistryClients};
use crate::{client::Client, engine::error::Error};

/// The user's own settings for registries.
#[derive(Clone)]
pub struct UserAccess {
    pub access: Access,
    pub cache: Cache,
}

#[derive(Clone)]
pub struct Repository {
    spec: CatalogSpec,
    registry: RegistryClient,
}

impl Repository {
    pub fn new(
        spec: CatalogSpec,
        UserAccess { mut access, cache }: UserAccess,
    ) -> Result<Self, Error> {
        access.plain_http |= spec.plain_http;
        access.ca_bundle = spec.ca_bundle.clone().or(access.ca_bundle);
        let registry = RegistryClient::new(access, cache).map_err(FetchError::InvalidAccess)?;
        Ok(Self { spec, registry })
    }

    /// With the login in the spec's pull Secret, which is in `namespace`.
    pub async fn with_secret(
        client: &Client,
        namespace: &str,
        spec: CatalogSpec,
        user: &UserAccess,
    ) -> Result<Self, Error> {
        let mut user = user.clone();
        let clients = RegistryClients::new(
            client.clone(),
            namespace,
            user.cache.clone(),
            user.access.credentials,
        );
        (user.access.credentials, user.access.client_certificate) = clients.login(&spec).await?;
        Self::new(spec, user)
    }

    /// Where it is, without any login.
    pub fn address(&self) -> String {
        let url = catalog::helm_repository(&self.spec).ok().flatten().map(|it| it.to_string());
        url.or_else(|| self.spec.image.clone()).unwrap_or_else(|| self.spec.repositories.join(", "))
    }

    pub async fn index(&self) -> Result<Index, Error> {
        let polled = catalog::poll(&self.spec, &self.registry, None, &mut Tags::default()).await?;
        Ok(polled.map(|it| it.index).unwrap_or_default())
    }

    pub async fn archive(&self, entry: &BundleEntry) -> Result<Archive, Error> {
        archive(&self.spec, &self.registry, entry).await
    }

    pub async fn bundle(&self, entry: &BundleEntry) -> Result<Bundle, Error> {
        let image: Reference = entry.image.parse().map_err(FetchError::InvalidRepository)?;
        let source = image.through(&self.spec.mirrors).map_err(registry::Error::from)?;
        let files = self.registry.bundle(&source).await?;
        let bundle = blocking(move || Bundle::parse(&files)).await;
        Ok(bundle.map_err(|cause| FetchError::InvalidBundle { image, cause })?)
    }
}
