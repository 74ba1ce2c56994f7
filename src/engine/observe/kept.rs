//! Finds the release whose resources an uninstall has kept.

use std::{collections::BTreeSet, time::Duration};

use kube::core::params::ListParams;
use oplift_api::{Class, ObjectId, Release, SubscriptionStatus, json, labels};
use oplift_format::object::Crd;

use crate::{
    client::{Client, Error, MetadataOnly, Pages, ServedKind},
    engine::read::objects,
};

/// A list hangs while its conversion webhook is down.
const LIST_TIMEOUT: Duration = Duration::from_secs(10);

/// The newest release that wrote the inventory's CRDs, if nothing is installed and they have
/// resources. A plain first install makes no request here: it has no inventory before its target.
pub async fn release(
    client: &Client,
    status: &SubscriptionStatus,
) -> Result<Option<Release>, Error> {
    if status.installed.is_some() || (status.target.is_some() && !status.has_failed()) {
        return Ok(None);
    }
    let ids: BTreeSet<ObjectId> =
        status.inventory.iter().filter(|id| id.class() == Class::Crd).cloned().collect();
    let crds = objects::bodies(client, &ids).await?;
    let releases = crds.iter().filter_map(|crd| labels::release(&json::metadata(crd)));
    let Some(newest) = releases.max_by(|a, b| a.version.cmp(&b.version)) else { return Ok(None) };
    for crd in &crds {
        if may_have_resources(client, &Crd::read(crd)).await {
            return Ok(Some(newest));
        }
    }
    Ok(None)
}

/// Resources that cannot be listed are taken to exist.
async fn may_have_resources(client: &Client, crd: &Crd) -> bool {
    let Some(version) = crd.readable_version() else { return true };
    let path = ServedKind::from_crd(crd, version).collection(None);
    let mut pages = Pages::bodies(client, path, ListParams::default().limit(1));
    let first = tokio::time::timeout(LIST_TIMEOUT, pages.next::<MetadataOnly>()).await;
    !matches!(first, Ok(Ok(Some(page))) if page.is_empty())
}
