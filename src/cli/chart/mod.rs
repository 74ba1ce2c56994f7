//! What `install`, `adopt`, `upgrade` and `rollback` need for a Helm chart.

mod adoption;
mod location;
pub mod rollback;
mod value_flags;
mod values;

use anyhow::Result;
use kube::ResourceExt;
use oplift_api::{CatalogSpec, Subscription};
use oplift_core::resolve::{self, CatalogView, VersionPolicy};
use oplift_format::catalog::Package;

pub use self::{
    adoption::AdoptionArgs,
    location::{ChartArg, LocatedChart, RepositoryArgs, read as read_local},
    value_flags::ValueFlags,
    values::{ValuesArgs, reset as reset_values},
};
use super::Global;
use crate::client::oplift_kinds::Decoded;

/// The Subscription's package, if a Catalog of charts has it. Catalogs of bundles are not loaded.
pub async fn in_catalogs(global: &Global, subscription: &Subscription) -> Result<Option<Package>> {
    let (engine, named) = (global.engine().await?, subscription.catalog());
    let mut catalogs = engine.catalogs.list().await?;
    catalogs
        .retain(|it| it.error.is_none() && named.is_none_or(|name| name == it.object.name_any()));
    for Decoded { object: catalog, .. } in &catalogs {
        let CatalogSpec { helm_repository, charts, repositories, .. } = &catalog.spec;
        let may_list = charts.is_empty() || charts.iter().any(|it| it == subscription.package());
        let is_its_repository = |it: &String| {
            it.starts_with("oci://") && it.rsplit('/').next() == Some(subscription.package())
        };
        if (helm_repository.is_some() && may_list) || repositories.iter().any(is_its_repository) {
            engine.catalogs.poll(catalog).await;
        }
    }
    let mut views = engine.catalogs.views(&catalogs);
    views.retain(|view| view.content.is_some());
    let found = resolve::find_source(&views, subscription.package(), None).ok();
    let is_outranked = |view: &CatalogView| {
        catalogs
            .iter()
            .any(|it| it.object.spec.priority > view.priority && it.object.spec.image.is_some())
    };
    Ok(found.filter(|(view, _)| !is_outranked(view)).map(|(_, package)| package.clone()))
}

/// Pins the version that a first install would choose, unless the spec has a version or a range.
/// A chart's version says little about what an upgrade changes.
pub fn pin(subscription: &mut Subscription, package: &Package) -> Result<()> {
    if subscription.spec.version.is_none() {
        let policy = VersionPolicy::from_spec(&subscription.spec)?;
        let path = resolve::upgrade_path(package, &policy, &|_| None, None)?;
        subscription.spec.version = path.hops.last().map(|hop| hop.version.to_string());
    }
    Ok(())
}
