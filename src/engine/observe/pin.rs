//! From a catalog's entry to a release, pinned to the digest of its bundle.

use std::future;

use oplift_api::{Release, Subscription, SubscriptionStatus};
use oplift_format::{catalog::BundleEntry, reference::Reference};

use super::{chart::ChartInput, error::BundleError};
use crate::engine::{Engine, error::Error};

/// Pulls the bundle, and checks that it is the one that the catalog says it is. A chart is rendered.
pub async fn release(
    engine: &Engine,
    subscription: &Subscription,
    status: &SubscriptionStatus,
    catalog: &str,
    entry: &BundleEntry,
) -> Result<Release, Error> {
    if entry.chart.is_some() {
        let stored = engine.charts.list(subscription).await?;
        let input = ChartInput::read(engine, subscription, status, &stored).await?;
        return Box::pin(input.release_of(catalog, entry)).await;
    }
    let image: Reference = entry.image.parse().map_err(|cause| BundleError::InvalidImage {
        bundle: entry.name.clone(),
        catalog: catalog.into(),
        cause,
    })?;
    let source = engine.catalogs.get(catalog).await?;
    let digest = engine.catalogs.pin(&source, &image).await?;
    let known_source = future::ready(Ok(source.clone()));
    let bundle = engine.bundles.get(&engine.catalogs, known_source, &image, &digest).await?;
    if bundle.package() != subscription.package()
        || bundle.version.cmp_precedence(&entry.version).is_ne()
    {
        return Err(BundleError::WrongImage {
            bundle: entry.name.clone(),
            catalog: catalog.into(),
            image,
            package: bundle.package().into(),
            version: bundle.version.clone(),
        }
        .into());
    }
    let namespace = (status.current().map(|release| &release.namespace))
        .or(subscription.spec.namespace.as_ref())
        .or(subscription.spec.tenants.first());
    Ok(Release {
        version: entry.version.clone(),
        bundle: entry.name.clone(),
        repository: image.repository(),
        catalog: catalog.into(),
        namespace: namespace.cloned().unwrap_or_else(|| bundle.default_namespace()),
        mirrors: source.spec.mirrors,
        chart: None,
        digest,
    })
}
