//! What the charts that are stored in the cluster add to an observation.

use std::borrow::Cow;

use oplift_api::{
    Release, Subscription, SubscriptionStatus,
    conditions::{Reportable, StatusMessage},
    kinds,
};
use oplift_core::{
    chart::{capabilities, revision::Revision},
    decide::{NextRevision, Observation},
    resolve::{self, CatalogView, VersionPolicy},
};
use oplift_format::catalog::{BundleEntry, Package};

use super::{
    chart::{ChartInput, ChartOrigin},
    keep_error,
};
use crate::{
    client,
    engine::{
        Engine,
        charts::{self, ChartError, StoredCharts},
        error::Error,
    },
};

/// Nothing is read for an operator that comes from bundles.
pub async fn list(
    engine: &Engine,
    observed: &Observation,
    catalogs: &[CatalogView],
) -> Result<StoredCharts, client::Error> {
    let Observation { subscription, status, .. } = observed;
    let is_chart = subscription.spec.uploaded_chart.is_some()
        || status.current().is_some_and(|release| release.chart.is_some())
        || resolve::find_source(
            catalogs,
            subscription.package(),
            named_catalog(subscription, status),
        )
        .is_ok_and(|(_, package)| package.is_chart());
    if is_chart { engine.charts.list(subscription).await } else { Ok(StoredCharts::default()) }
}

fn named_catalog<'a>(
    subscription: &'a Subscription,
    status: &'a SubscriptionStatus,
) -> Option<&'a str> {
    let current = status.current().map(|release| release.catalog.as_str());
    subscription.catalog().or(current.filter(|name| !name.is_empty()))
}

/// The package to choose a version from, and the name of its Catalog.
///
/// Publishers prune old versions and repositories go down, so a stored chart counts as listed if the
/// operator has been there, if the spec names it, or if it waits to be installed.
pub fn find_source<'a>(
    observed: &Observation,
    policy: &VersionPolicy,
    catalogs: &'a [CatalogView],
    stored: &StoredCharts,
) -> Result<(String, Cow<'a, Package>), Error> {
    let Observation { subscription, status, .. } = observed;
    let name = subscription.package();
    let with = |mut package: Package, entries: Vec<BundleEntry>| {
        for entry in entries {
            package.bundles.entry(entry.name.clone()).or_insert(entry);
        }
        Cow::Owned(package)
    };
    if let Some(digest) = &subscription.spec.uploaded_chart {
        let chart = stored
            .archive(digest)
            .ok_or_else(|| ChartError::NoArchive(subscription.name().into()))?;
        let entry = BundleEntry::from_chart(chart, String::new(), Some(digest.clone()));
        return Ok((String::new(), with(Package::for_chart(name), vec![entry])));
    }
    let named = named_catalog(subscription, status);
    let listed = resolve::find_source(catalogs, name, named);
    // While the repository answers, a version that it has withdrawn is not offered.
    let waits = |it: &Release| {
        listed.is_err() && it.revision() > status.current().and_then(Release::revision)
    };
    let is_named =
        |it: &Release| policy.names(&it.version) || (waits(it) && policy.allows(&it.version));
    let releases = stored
        .revisions
        .iter()
        .map(|it| &it.release)
        .filter(|it| Some(it.catalog.as_str()) == named);
    let known: Vec<&Release> = releases
        .filter(|it| is_named(it) || status.current().is_some_and(|now| it.version <= now.version))
        .collect();
    let entry = |it: &&Release| {
        Some(BundleEntry::from_chart(
            stored.archive(&it.digest)?,
            it.repository.clone(),
            Some(it.digest.clone()),
        ))
    };
    let entries: Vec<BundleEntry> = known.iter().filter_map(entry).collect();
    let is_change_named = known
        .iter()
        .any(|it| is_named(it) && status.current().is_some_and(|now| now.version != it.version));
    match (listed, named) {
        (Ok((view, package)), _)
            if !package.is_chart()
                || entries.iter().all(|it| package.bundles.contains_key(&it.name)) =>
        {
            Ok((view.catalog.clone(), Cow::Borrowed(package)))
        }
        (Ok((view, package)), _) => Ok((view.catalog.clone(), with(package.clone(), entries))),
        (Err(_), Some(catalog)) if is_change_named => {
            Ok((catalog.into(), with(Package::for_chart(name), entries)))
        }
        (Err(error), _) => Err(error.into()),
    }
}

/// The current version as the spec and its values now have it, if that is another revision.
pub async fn next_revision(
    engine: &Engine,
    observed: &mut Observation,
    catalogs: &[CatalogView],
    stored: &StoredCharts,
) -> Result<Option<NextRevision>, client::Error> {
    let Observation { subscription, status, .. } = &*observed;
    let Some(current) = status.current().filter(|it| it.chart.is_some()).cloned() else {
        return Ok(None);
    };
    // An upload or a rollback can have other content under the same version.
    let uploaded = subscription.spec.uploaded_chart.as_ref();
    let uploaded =
        uploaded.filter(|it| stored.archive(it).is_some_and(|it| it.version == current.version));
    let rollback =
        subscription.spec.rollback.as_ref().filter(|it| Some(it.from) == current.revision());
    let earlier = rollback.and_then(|it| stored.revisions.iter().find(|old| old.number() == it.to));
    let origin = earlier
        .map(|it| &it.release)
        .filter(|it| it.version == current.version)
        .unwrap_or(&current);
    let view = catalogs.iter().find(|view| view.catalog == origin.catalog);
    let source = ChartOrigin {
        catalog: if uploaded.is_some() { "" } else { &origin.catalog },
        digest: uploaded.or(Some(&origin.digest)),
        entry: view
            .and_then(|view| view.package(subscription.package())?.bundles.get(&origin.bundle)),
    };
    let revise = async {
        let input = ChartInput::read(engine, subscription, status, stored).await?;
        let has_same_input = find(stored, &current).is_some_and(|it| it.inputs == input.digest);
        Ok((input.release(source).await?, has_same_input))
    };
    let revised = revise.await;
    Ok(match keep_error(observed, revised)? {
        Ok((release, _)) if release == current => None,
        Ok((release, has_same_input)) => {
            let is_refresh = has_same_input
                && release.digest == current.digest
                && release.revision() > current.revision();
            Some(NextRevision { release: Ok(release), is_required: !is_refresh })
        }
        // Without its stored copy and its repository, the operator still runs as it was asked to.
        Err(cause) => Some(NextRevision {
            is_required: !cause.reason().is_about_source(),
            release: Err(cause),
        }),
    })
}

/// Notes which APIs the installed chart asks about, and returns a notice if an answer has changed.
pub async fn changed_apis(
    engine: &Engine,
    observed: &mut Observation,
    stored: &StoredCharts,
) -> Result<Option<StatusMessage>, client::Error> {
    let installed =
        if observed.status.target.is_none() { observed.status.installed.as_ref() } else { None };
    let mut changed = Vec::new();
    for (api, was_served) in
        installed.and_then(|it| find(stored, it)).into_iter().flat_map(|it| &it.apis)
    {
        observed.queried_groups.insert(kinds::group_of(capabilities::split(api).0).into());
        if charts::is_served(&engine.client, api).await? != *was_served {
            changed.push(api);
        }
    }
    Ok(capabilities::changed(observed.subscription.name(), &changed))
}

fn find<'a>(stored: &'a StoredCharts, release: &Release) -> Option<&'a Revision> {
    stored.revisions.iter().find(|it| it.is(release))
}
