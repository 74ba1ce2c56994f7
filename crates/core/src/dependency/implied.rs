//! Orders an install after the operators that it needs without saying so.
//!
//! oplift never subscribes to such an operator, since its API may come from anywhere. It only waits
//! for one that has a Subscription and is still being installed.

use std::{collections::BTreeSet, sync::Arc};

use oplift_api::{Gvk, ObjectId, Subscription, conditions, version::Version};

use super::{needs::provided_apis, providers::RequiredOperator};
use crate::resolve::{CatalogView, VersionPolicy};

/// The providers to wait for. `apis` are those that the release ships objects of.
pub fn unfinished_providers(
    dependent: &Subscription,
    apis: &BTreeSet<Gvk>,
    others: &[Arc<Subscription>],
    catalogs: &[CatalogView],
) -> Vec<RequiredOperator> {
    let is_needed = |api: &Gvk| apis.contains(api) || dependent.spec.leaves_group(&api.group);
    let is_lacking = |api: &Gvk| {
        is_needed(api) && !others.iter().any(|other| provided_apis(other).contains(api))
    };
    let unfinished = |other: &Arc<Subscription>| {
        let status = other.status.as_ref();
        let version = match status.and_then(|status| status.target.as_ref()) {
            Some(target) => (is_under_way(other) && provided_apis(other).iter().any(is_needed))
                .then_some(&target.release.version)?,
            None if is_about_to_start(other) => version_with(other, is_lacking, catalogs)?,
            None => return None,
        };
        Some(RequiredOperator {
            package: other.package().into(),
            version: version.clone(),
            needed_by: dependent.package().into(),
            depth: 1,
            subscription: Some(other.name().into()),
            source: None,
            ready: false,
            is_mutual: awaits(other, dependent.package(), others),
        })
    };
    let is_eligible = |other: &&Arc<Subscription>| {
        !other.is_deleting()
            && other.package() != dependent.package()
            && !dependent.spec.waives_package(other.package())
    };
    others.iter().filter(is_eligible).filter_map(unfinished).collect()
}

/// Whether an object whose API is not served may be applied later, since a provider that its
/// Subscription declares external has that API or is to bring it. Of two operators that ship resources
/// of each other's kinds, one has to be installed without them.
pub fn is_deferred(
    id: &ObjectId,
    dependent: &Subscription,
    provider: &Subscription,
    catalogs: &[CatalogView],
) -> bool {
    let is_its_api = |api: &Gvk| api.is_kind_of(id);
    dependent.spec.waives_package(provider.package())
        && (provided_apis(provider).iter().any(is_its_api)
            || (is_awaited_externally(dependent, provider)
                && version_with(provider, is_its_api, catalogs).is_some()))
}

/// Whether a provider is declared external and is not installed yet. Only a catalog has its APIs then.
pub fn is_awaited_externally(dependent: &Subscription, provider: &Subscription) -> bool {
    dependent.spec.waives_package(provider.package())
        && provider.status.as_ref().is_none_or(|status| status.installed.is_none())
}

/// After a failed upgrade, the installed release may well serve the API.
fn is_under_way(subscription: &Subscription) -> bool {
    subscription.status.as_ref().is_some_and(|it| it.installed.is_none() || !it.has_failed())
}

/// A stalled one may be in conflict with another installation, which then serves the API.
fn is_about_to_start(subscription: &Subscription) -> bool {
    subscription.status.as_ref().is_none_or(|status| {
        status.installed.is_none() && !conditions::is_true(&status.conditions, conditions::STALLED)
    })
}

/// The newest version that a Subscription allows, among those that have such an API.
fn version_with<'a>(
    subscription: &Subscription,
    is_wanted: impl Fn(&Gvk) -> bool,
    catalogs: &'a [CatalogView],
) -> Option<&'a Version> {
    let policy = VersionPolicy::from_spec(&subscription.spec).ok()?;
    let is_offered = |api: &Gvk| !subscription.spec.leaves_group(&api.group) && is_wanted(api);
    (catalogs.iter())
        .filter(|view| subscription.catalog().is_none_or(|name| name == view.catalog))
        .filter_map(|view| view.package(subscription.package()))
        .flat_map(|package| package.bundles.values())
        .filter(|it| policy.allows(&it.version) && it.dependencies.provides.iter().any(is_offered))
        .map(|bundle| &bundle.version)
        .max()
}

/// Whether a Subscription waits for a package, directly or through others.
fn awaits(subscription: &Subscription, package: &str, all: &[Arc<Subscription>]) -> bool {
    let mut seen = BTreeSet::new();
    let mut next = Vec::from_iter(subscription.awaited());
    while let Some(awaited) = next.pop() {
        if seen.insert(awaited.as_str()) {
            let waiting = all.iter().filter(|other| other.package() == awaited);
            next.extend(waiting.flat_map(|other| other.awaited()));
        }
    }
    seen.contains(package)
}
