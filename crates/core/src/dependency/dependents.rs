//! Who among the installed operators depends on whom. It is told from their statuses alone, so it
//! needs no catalog.

use std::{collections::BTreeSet, sync::Arc};

use oplift_api::{Reason, Requirement, Subscription, conditions::StatusMessage, text::some_of};
use oplift_format::catalog::BundleEntry;

/// The needs that `provider` meets, and no other operator that is staying.
fn relying<'a>(
    provider: &Subscription,
    all: &'a [Arc<Subscription>],
) -> Vec<(&'a Subscription, &'a Requirement)> {
    let others = || all.iter().map(Arc::as_ref).filter(|other| other.name() != provider.name());
    let needs = others().flat_map(|dependent| {
        needs_of(dependent, provider).into_iter().map(move |need| (dependent, need))
    });
    needs
        .filter(|(_, need)| {
            meets(provider, need)
                && !others().any(|other| !other.is_deleting() && meets(other, need))
        })
        .collect()
}

/// The needs that this provider may have to meet.
fn needs_of<'a>(dependent: &'a Subscription, provider: &Subscription) -> Vec<&'a Requirement> {
    let declared = dependent.spec.dependencies.as_ref();
    let is_waived = |need: &Requirement| {
        declared.is_some_and(|declared| {
            need.is_external(declared)
                || declared.external_packages.iter().any(|name| name == provider.package())
        })
    };
    let needs = dependent.status.iter().flat_map(|status| &status.contract.needs);
    needs.filter(|need| !is_waived(need)).collect()
}

fn meets(subscription: &Subscription, need: &Requirement) -> bool {
    let status = subscription.status.as_ref();
    status.is_some_and(|status| {
        status.current().is_some_and(|release| {
            need.is_met_by(subscription.package(), &release.version, &status.contract.provides)
        })
    })
}

pub fn any_meets(all: &[Arc<Subscription>], need: &Requirement) -> bool {
    all.iter().any(|other| !other.is_deleting() && meets(other, need))
}

/// The Subscriptions that need this one, or are waiting for it.
pub fn dependents<'a>(provider: &Subscription, all: &'a [Arc<Subscription>]) -> BTreeSet<&'a str> {
    let waiting =
        all.iter().map(Arc::as_ref).filter(|other| other.awaited().contains(provider.package()));
    relying(provider, all)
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
            && needs_of(dependent, other).iter().any(|need| meets(other, need))
    })
}

/// For each version of a provider, why it must not be moved to. The text goes on from that version.
pub fn dependent_blockers<'a>(
    provider: &'a Subscription,
    all: &'a [Arc<Subscription>],
) -> impl Fn(&BundleEntry) -> Option<String> {
    let relying = relying(provider, all);
    move |listing| {
        let (dependent, need) = relying.iter().find(|(_, need)| {
            !need.is_met_by(provider.package(), &listing.version, &listing.contract.provides)
        })?;
        Some(format!(
            "would break Subscription {}, which needs {need}; upgrade or uninstall that first, or have it declare {} external",
            dependent.name(),
            provider.package()
        ))
    }
}

fn is_free_to_go(subscription: &Subscription) -> bool {
    let mut conditions = subscription.status.iter().flat_map(|status| &status.conditions);
    subscription.is_deleting()
        && subscription.is_observed()
        && !conditions.any(|condition| Reason::InUse.is_reason_of(condition))
}

/// Why a provider may not go yet. In a cycle it waits only until the other is free to go too.
pub fn in_use(provider: &Subscription, all: &[Arc<Subscription>]) -> Option<StatusMessage> {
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
    let dependents = relying(provider, all).into_iter().map(|(dependent, _)| dependent);
    let (leaving, staying): (Vec<_>, Vec<_>) = dependents
        .filter(|d| !(is_in_cycle(d) && is_free_to_go(d)))
        .partition(|dependent| dependent.is_deleting());
    let names = |dependents: Vec<&Subscription>| {
        some_of(dependents.into_iter().map(Subscription::name).collect::<BTreeSet<_>>())
    };
    if staying.is_empty() {
        return (!leaving.is_empty()).then(|| {
            Reason::Uninstalling.with_message(format!(
                "waiting for Subscription {}, which needs it, to be gone",
                names(leaving)
            ))
        });
    }
    Some(Reason::InUse.with_message(format!(
        "the operator is needed by Subscription {}. Delete that too, or declare {} external in its spec.dependencies",
        names(staying),
        provider.package()
    )))
}
