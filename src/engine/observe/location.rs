//! Lets a release follow its bundle to another Catalog or repository.
//!
//! A bundle is named by its digest, so where it is pulled from changes nothing that runs. Repair
//! and rollback need that place once the cache is lost.

use kube::ResourceExt;
use oplift_api::{Catalog, Release};
use oplift_core::{decide::Observation, resolve::CatalogView, status::record};
use oplift_format::reference::Reference;

use crate::{client::oplift_kinds::Decoded, engine::Engine};

/// Moves the installed release and the target to where the Catalog `name` lists their digests. The
/// default is each one's own Catalog.
pub async fn follow(
    engine: &Engine,
    observed: &mut Observation,
    catalogs: &[Decoded<Catalog>],
    views: &[CatalogView],
    name: Option<&str>,
) {
    let package = observed.subscription.package();
    for release in record::releases(&mut observed.status) {
        let name = name.unwrap_or(&release.catalog).to_owned();
        let catalog = catalogs.iter().find(|it| it.object.name_any() == name);
        let image = listed_image(views, &name, package, release);
        if let Some((catalog, image)) = catalog.zip(image)
            && (release.catalog != name || release.repository != image.repository())
            && engine.catalogs.offered_digest(&catalog.object, &image).await.as_ref()
                == Some(&release.digest)
        {
            (release.catalog, release.repository) = (name, image.repository());
        }
    }
}

/// The image that a Catalog now has as a release's bundle.
pub fn listed_image(
    views: &[CatalogView],
    catalog: &str,
    package: &str,
    release: &Release,
) -> Option<Reference> {
    let package = views.iter().find(|view| view.catalog == catalog)?.package(package)?;
    let entry = package.bundles.get(&release.bundle).filter(|it| it.version == release.version)?;
    if entry.chart.is_none() { entry.image.parse().ok() } else { None }
}
