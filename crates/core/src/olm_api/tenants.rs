//! Which subscribers one operator can serve together.

use std::collections::BTreeSet;

use oplift_api::{SubscriptionSpec, text::some_of};

use super::{
    operator::Operator,
    settings::{Scope, Settings},
    subscriber::{Subscriber, SubscriberBlocker},
};
use crate::render::{self, RenderInput};

/// Where the operator is to run, and how.
pub struct Tenants<'a> {
    pub namespaces: BTreeSet<&'a str>,
    pub settings: Settings,
}

/// Adds to the `kept` namespaces each subscriber that fits, and gives the others a blocker. None
/// if no subscriber is usable, and no native Subscription exists.
pub fn select<'a>(operator: &mut Operator<'a>, mut kept: BTreeSet<&'a str>) -> Option<Tenants<'a>> {
    let settings = match (agreed(&operator.subscribers_in(&kept), kept.len()), operator.native) {
        (Some(agreed), _) => agreed.clone(),
        (None, Some(native)) => Settings::from_spec(&native.spec),
        (None, None) => {
            let first = operator.subscribers.iter().find(|it| it.blocker.is_none())?;
            kept.insert(first.namespace);
            first.settings.clone()?
        }
    };
    let mut namespaces = kept.clone();
    for at in 0..operator.subscribers.len() {
        let subscriber = &operator.subscribers[at];
        if subscriber.blocker.is_none() {
            match check_tenant(operator, subscriber, &settings, &kept) {
                Ok(()) => drop(namespaces.insert(subscriber.namespace)),
                Err(blocker) => operator.subscribers[at].blocker = Some(blocker),
            }
        }
    }
    Some(Tenants { namespaces, settings })
}

/// The settings that all usable subscribers state, if one operator can have them.
fn agreed<'a>(served: &[&'a Subscriber<'_>], instances: usize) -> Option<&'a Settings> {
    let mut stated = served.iter().filter(|it| it.blocker.is_none()).flat_map(|it| &it.settings);
    let first = stated.next()?;
    let fits = instances == 1 || first.scope == Scope::OwnNamespace;
    (fits && stated.all(|other| other == first)).then_some(first)
}

/// Whether a subscriber can be served by the operator that runs in `namespaces` with `settings`.
fn check_tenant(
    operator: &Operator<'_>,
    subscriber: &Subscriber<'_>,
    settings: &Settings,
    namespaces: &BTreeSet<&str>,
) -> Result<(), SubscriberBlocker> {
    let (package, is_new) = (operator.package, !namespaces.contains(subscriber.namespace));
    let others = some_of(namespaces.iter().filter(|name| **name != subscriber.namespace));
    let difference = subscriber.settings.as_ref().and_then(|own| own.difference(settings));
    if is_new && settings.scope != Scope::OwnNamespace {
        return Err(SubscriberBlocker::Refused(format!(
            "{package} runs in {others}, and does not watch only its own namespace. An operator exists once in a cluster, unless each copy does; delete this Subscription, or narrow both OperatorGroups"
        )));
    }
    if let Some(field) = difference {
        return Err(SubscriberBlocker::Refused(format!(
            "{package} runs in {others} too, and this differs in {field}. Copies of an operator share their settings, and each watches only its own namespace; make them the same"
        )));
    }
    if !is_new {
        return Ok(());
    }
    let Some(current) = operator.status.current() else { return Ok(()) };
    let Some(bundle) = operator.observed.bundles.get(&current.digest) else {
        return Err(SubscriberBlocker::Waiting(format!(
            "waiting for the bundle {}",
            current.bundle
        )));
    };
    let tenants =
        namespaces.iter().chain([&subscriber.namespace]).map(|&name| name.into()).collect();
    let spec = SubscriptionSpec::default();
    let input = RenderInput::without_certificates(&spec, subscriber.namespace);
    if let Err(cause) = render::render_for_each(bundle, input, &tenants) {
        return Err(SubscriberBlocker::Refused(format!(
            "{package} runs in {others}, and there can be no second copy, so delete this Subscription: {cause}"
        )));
    }
    if operator.has_approved(subscriber, &current.bundle) {
        Ok(())
    } else {
        Err(SubscriberBlocker::Unapproved)
    }
}
