//! Finds dependencies between installed operators. It reads only their statuses, so it needs no
//! catalog.

use std::{collections::BTreeSet, sync::Arc};

use oplift_api::{Check, Finding, Gvk, Reason, Requirement, Subscription};
use oplift_format::{catalog::BundleEntry, object::Crd};

use super::{
    error::DependentsError,
    needs::{provided_apis, requirements_on},
};

/// The requirements that `provider` meets and that no other remaining operator meets.
fn sole_requirements<'a>(
    provider: &Subscription,
    all: &'a [Arc<Subscription>],
) -> Vec<(&'a Subscription, Requirement)> {
    let others = || all.iter().map(Arc::as_ref).filter(|other| other.name() != provider.name());
    let requirements = others().flat_map(|dependent| {
        requirements_on(dependent, provider)
            .into_iter()
            .map(move |requirement| (dependent, requirement))
    });
    requirements
        .filter(|(_, requirement)| {
            meets(provider, requirement)
                && !others().any(|other| !other.is_deleting() && meets(other, requirement))
        })
        .collect()
}

fn meets(subscription: &Subscription, requirement: &Requirement) -> bool {
    let release = subscription.status.as_ref().and_then(|status| status.current());
    release.is_some_and(|release| {
        let provides = provided_apis(subscription);
        requirement.is_met_by(subscription.package(), &release.version, &provides)
    })
}

pub fn is_provided(all: &[Arc<Subscription>], requirement: &Requirement) -> bool {
    all.iter().any(|other| !other.is_deleting() && meets(other, requirement))
}

/// The Subscriptions that need this one, or are waiting for it.
pub fn dependents<'a>(provider: &Subscription, all: &'a [Arc<Subscription>]) -> BTreeSet<&'a str> {
    let waiting =
        all.iter().map(Arc::as_ref).filter(|other| other.awaited().contains(provider.package()));
    sole_requirements(provider, all)
        .into_iter()
        .map(|(dependent, _)| dependent)
        .chain(waiting)
        .map(Subscription::name)
        .collect()
}

/// The Subscriptions that this one needs.
fn providers<'a>(
    dependent: &Subscription,
    all: &'a [Arc<Subscription>],
) -> impl Iterator<Item = &'a Subscription> {
    all.iter().map(Arc::as_ref).filter(|other| {
        other.name() != dependent.name()
            && requirements_on(dependent, other).iter().any(|requirement| meets(other, requirement))
    })
}

/// Returns a function that says why a version of the provider would break a dependent. The text
/// follows that version in a sentence. The function also takes the APIs of that version's own
/// providers, since a CRD may pass to one of them.
pub fn dependent_blockers<'a>(
    provider: &'a Subscription,
    all: &'a [Arc<Subscription>],
) -> impl Fn(&BundleEntry, &[Gvk]) -> Option<String> {
    let sole_requirements = sole_requirements(provider, all);
    move |bundle, handed_on| {
        let (dependent, requirement) = sole_requirements.iter().find(|(_, requirement)| {
            let apis = [&bundle.dependencies.provides, handed_on].concat();
            !requirement.is_met_by(provider.package(), &bundle.version, &apis)
        })?;
        Some(would_break(dependent, requirement, provider))
    }
}

/// Blocks a change of a CRD that stops serving a version which a dependent needs. A catalog does not
/// show this, since it lists a CRD's versions whether they are served or not.
pub fn check_served(
    provider: &Subscription,
    all: &[Arc<Subscription>],
    live: &Crd,
    new: &Crd,
) -> Option<Finding> {
    let is_lost = |api: &Gvk| {
        (&api.group, &api.kind) == (&live.group, &live.kind)
            && live.served.contains(&api.version)
            && !new.served.contains(&api.version)
    };
    let (dependent, requirement) = (sole_requirements(provider, all).into_iter())
        .find(|(_, requirement)| matches!(requirement, Requirement::Api(api) if is_lost(api)))?;
    let message = format!("its change {}", would_break(dependent, &requirement, provider));
    Some(Check::Dependency.block(&live.id(), message))
}

fn would_break(
    dependent: &Subscription,
    requirement: &Requirement,
    provider: &Subscription,
) -> String {
    format!(
        "would break Subscription {}, which needs {requirement}; upgrade or uninstall that first, or add {} to its spec.dependencies.externalPackages",
        dependent.name(),
        provider.package()
    )
}

fn can_be_uninstalled(subscription: &Subscription) -> bool {
    let mut conditions = subscription.status.iter().flat_map(|status| &status.conditions);
    subscription.is_deleting()
        && subscription.is_observed()
        && !conditions.any(|condition| Reason::InUse.is_reason_of(condition))
}

/// Why a provider cannot be uninstalled yet. In a dependency cycle, it waits only until the other
/// Subscription can be uninstalled too.
pub fn check_dependents(
    provider: &Subscription,
    all: &[Arc<Subscription>],
) -> Option<DependentsError> {
    let mut upstream: Vec<&Subscription> = vec![provider];
    let mut visited = 0;
    while let Some(next) = upstream.get(visited).copied() {
        let new: Vec<_> = providers(next, all)
            .filter(|found| upstream.iter().all(|known| known.name() != found.name()))
            .collect();
        upstream.extend(new);
        visited += 1;
    }
    let is_in_cycle =
        |dependent: &Subscription| upstream.iter().any(|other| other.name() == dependent.name());
    let dependents = sole_requirements(provider, all).into_iter().map(|(dependent, _)| dependent);
    let (leaving, staying): (Vec<_>, Vec<_>) = dependents
        .filter(|d| !(is_in_cycle(d) && can_be_uninstalled(d)))
        .partition(|dependent| dependent.is_deleting());
    let names = |dependents: Vec<&Subscription>| {
        let names: BTreeSet<&str> = dependents.into_iter().map(Subscription::name).collect();
        names.into_iter().map(String::from).collect()
    };
    if !staying.is_empty() {
        return Some(DependentsError::InUse {
            package: provider.package().into(),
            dependents: names(staying),
        });
    }
    if !leaving.is_empty() {
        return Some(DependentsError::StillUninstalling { dependents: names(leaving) });
    }
    None
}
