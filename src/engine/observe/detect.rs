//! Finds which version of an operator another manager has installed, by comparing the running
//! workloads with those of the catalog's bundles.

use std::cmp::Reverse;

use oplift_api::{
    Class, ObjectId, Reason, Release, Subscription, SubscriptionSpec, SubscriptionStatus,
};
use oplift_core::{
    adopt::detect::{self, Confidence, DetectedInstall, Match, Workload},
    render::{self, RenderInput},
    resolve::VersionPolicy,
};
use oplift_format::{
    catalog::{BundleEntry, Package},
    object::Object,
};

use super::{adopted_chart, error::BundleError, pin};
use crate::engine::{Engine, error::Error, read::foreign_install};

/// The problems that one bundle may have while the others are fine.
const PROBLEMS_OF_ONE_BUNDLE: [Reason; 3] =
    [Reason::InvalidContent, Reason::RegistryError, Reason::Unverified];

/// A bundle that matches what runs.
struct MatchedBundle {
    matched: Match,
    /// Whether `spec.version` names this version exactly.
    is_pinned: bool,
    install: DetectedInstall,
}

impl MatchedBundle {
    /// A workload that states no version is taken to be what the user says it is.
    fn is_certain(&self) -> bool {
        self.matched.confidence > Confidence::Unstated
            || (self.matched.confidence == Confidence::Unstated && self.is_pinned)
    }
}

/// The release that a Subscription is to adopt, or has begun to adopt.
pub async fn release_to_adopt(
    engine: &Engine,
    subscription: &Subscription,
    status: &SubscriptionStatus,
    catalog: &str,
    package: &Package,
) -> Result<Option<Release>, Error> {
    if status.is_half_adopted() {
        return Ok(status.current().cloned());
    }
    if !subscription.spec.is_adopting(status) || status.target.is_some() {
        return Ok(None);
    }
    if package.is_chart() {
        return Box::pin(adopted_chart::release(engine, subscription, status, catalog, package))
            .await;
    }
    let Some(install) = running_install(engine, subscription, catalog, package).await? else {
        return Ok(None);
    };
    install.check_namespaces(&subscription.spec)?;
    Ok(Some(install.release))
}

/// The version of a package that runs in the cluster, if any does.
pub async fn running_install(
    engine: &Engine,
    subscription: &Subscription,
    catalog: &str,
    package: &Package,
) -> Result<Option<DetectedInstall>, Error> {
    let live = foreign_install::workloads(&engine.client, &package.name).await?;
    let policy = VersionPolicy::from_spec(&subscription.spec)?;
    let is_pinned = |entry: &BundleEntry| policy.is_pin() && policy.allows_bundle(entry);
    let is_hinted = |entry: &BundleEntry| {
        is_pinned(entry) || live.iter().any(|workload| workload.hints_at(entry))
    };
    let mut entries: Vec<&BundleEntry> = package.bundles.values().collect();
    entries.sort_by_cached_key(|entry| Reverse((is_hinted(entry), entry.order())));

    let mut best: Option<MatchedBundle> = None;
    let mut renamed = None;
    let mut unreadable = Vec::new();
    // Each bundle costs a pull, so one that no label or tag names is read only while
    // the version is undecided.
    let mut is_open = true;
    for entry in entries {
        if !is_open && !is_hinted(entry) {
            break;
        }
        let (release, shipped) = match shipped_workloads(engine, subscription, catalog, entry).await
        {
            Err(Error::Rejected(cause)) if PROBLEMS_OF_ONE_BUNDLE.contains(&cause.reason) => {
                unreadable.push((entry, cause));
                // A bundle that no label or tag names could not be preferred to this one.
                is_open = false;
                continue;
            }
            read => read?,
        };
        renamed = renamed.or_else(|| under_another_name(&shipped, entry, &live));
        let found =
            detect::match_release(&shipped, entry, release, &live).map(|(matched, install)| {
                MatchedBundle { matched, is_pinned: is_pinned(entry), install }
            });
        let matches_by_images =
            found.as_ref().is_some_and(|found| found.matched.confidence == Confidence::Images);
        best = found.into_iter().chain(best).max_by_key(|it| (it.matched, it.is_pinned));
        // The version is still unknown, or an earlier one may have the same images.
        is_open = best.as_ref().is_some_and(|MatchedBundle { matched, .. }| {
            matched.confidence < Confidence::Version || (matches_by_images && !matched.is_named)
        });
    }

    let is_ruled_out = |entry: &BundleEntry| {
        best.as_ref()
            .is_some_and(|best| best.install.rules_out(entry, best.matched, best.is_pinned))
    };
    if let Some((_, cause)) = unreadable.into_iter().find(|(entry, _)| !is_ruled_out(entry)) {
        return Err(cause.into());
    }
    match (best, renamed) {
        (Some(best), _) if best.is_certain() => Ok(Some(best.install)),
        (Some(best), _) => Err(best.install.unknown_version(&package.name).into()),
        (None, Some((running, name))) => {
            Err(BundleError::RunsUnderAnotherName { running, name }.into())
        }
        (None, None) => Ok(None),
    }
}

/// A live workload that runs the bundle's image, and the name that the bundle has for it.
fn under_another_name(
    shipped: &[Workload],
    entry: &BundleEntry,
    live: &[Workload],
) -> Option<(ObjectId, String)> {
    shipped.iter().find_map(|own| {
        let other = live.iter().find(|live| live.runs_image_of(own, &entry.version))?;
        Some((other.id.clone(), own.id.name.clone()))
    })
}

/// A bundle's release, and the workloads in its own namespace.
async fn shipped_workloads(
    engine: &Engine,
    subscription: &Subscription,
    catalog: &str,
    entry: &BundleEntry,
) -> Result<(Release, Vec<Workload>), Error> {
    let nothing_installed = SubscriptionStatus::default();
    let release = pin::release(engine, subscription, &nothing_installed, catalog, entry).await?;
    let bundle = engine.bundle(&release).await?;
    let (spec, namespace) = (SubscriptionSpec::default(), bundle.default_namespace());
    let objects = render::render(&bundle, RenderInput::without_certificates(&spec, &namespace))
        .map_err(BundleError::Unrenderable)?;
    let is_own_workload = |object: &&Object| {
        object.class() == Class::Workload && object.id().namespace.as_ref() == Some(&namespace)
    };
    Ok((release, objects.iter().filter(is_own_workload).map(Workload::from_object).collect()))
}
