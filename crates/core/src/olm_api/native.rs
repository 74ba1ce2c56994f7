//! The native Subscription that a package's subscribers ask for.
//!
//! Only the fields that OLM's API can state are set. The others stay as an administrator has set them.

use std::collections::BTreeSet;

use kube_core::ResourceExt;
use oplift_api::{
    Approval, Subscription, SubscriptionSpec, Uninstall, UninstallPolicy, Upgrade, labels,
    version::Version,
};

use super::{
    operator::Operator,
    subscriber::{Subscriber, SubscriberBlocker, ids_in},
    tenants::{self, Tenants},
    write::Write,
};

/// It also gives a blocker to each subscriber whose spec the change leaves out.
pub fn next_change(operator: &mut Operator<'_>) -> Option<Write> {
    if let Some(conflict) = conflict(operator) {
        operator.refuse_all(&conflict);
        return None;
    }
    wait_for_uninstalls(operator);
    let Some(native) = operator.native else {
        let new = Subscription::new(operator.package, SubscriptionSpec::default());
        let tenants = tenants::select(operator, BTreeSet::new())?;
        return Some(Write::create(&wanted(operator, &new, tenants)));
    };
    if native.is_deleting() || operator.uninstall_annotations().next().is_some() {
        return None;
    }
    match namespaces_to_keep(operator, native) {
        Ok(kept) => {
            let tenants = tenants::select(operator, kept)?;
            Write::update(native, &wanted(operator, native, tenants))
        }
        Err(policy) => {
            let mut wanted = native.clone();
            wanted.spec.uninstall = Some(Uninstall { policy: Some(policy) });
            Some(Write::update(native, &wanted).unwrap_or_else(|| Write::delete(native)))
        }
    }
}

fn conflict(operator: &Operator<'_>) -> Option<String> {
    if operator.native.is_some() {
        return None;
    }
    let package = operator.package;
    let mut others = operator.observed.subscriptions.iter().filter(|it| !it.is_for_olm_api());
    let name = others.find(|it| it.name() == package || it.package() == package)?.name();
    Some(format!(
        "oplift's own Subscription {name} has this package or its name, and an operator exists once in a cluster; delete this Subscription, or run `oplift uninstall {name} --policy KeepData`"
    ))
}

fn wait_for_uninstalls(operator: &mut Operator<'_>) {
    let is_deleting = operator.native.is_some_and(Subscription::is_deleting);
    for at in 0..operator.subscribers.len() {
        let namespace = operator.subscribers[at].namespace;
        let is_leaving = operator.runs_in(namespace) && !operator.namespaces().contains(namespace);
        if is_deleting || is_leaving || operator.is_uninstalled_from(namespace) {
            let cause =
                format!("waiting for the uninstall; see `oplift status {}`", operator.package);
            operator.subscribers[at].blocker.get_or_insert(SubscriberBlocker::Waiting(cause));
        }
    }
}

/// The namespaces that the operator stays in, or else the policy to delete the Subscription with.
fn namespaces_to_keep<'a>(
    operator: &Operator<'a>,
    native: &Subscription,
) -> Result<BTreeSet<&'a str>, UninstallPolicy> {
    let (observed, all) = (operator.observed, operator.namespaces());
    let asking =
        |it: &&Subscriber<'_>| matches!(it.blocker, None | Some(SubscriberBlocker::Waiting(_)));
    let asked: BTreeSet<&str> =
        operator.subscribers.iter().filter(asking).map(|it| it.namespace).collect();
    let mut kept = all.clone();
    if operator.is_observed() && operator.status.current().is_none() {
        let dependent = labels::label(&native.metadata, labels::INSTALLED_FOR);
        if asked.is_empty() && observed.subscriptions.iter().any(|it| Some(it.name()) == dependent)
        {
            return Ok(all);
        }
        kept.retain(|namespace| asked.contains(namespace));
        // Nothing was installed, so nothing is to be removed.
        return if kept.is_empty() { Err(UninstallPolicy::Orphan) } else { Ok(kept) };
    }
    kept.retain(|namespace| observed.exists(namespace) && !operator.is_uninstalled_from(namespace));
    if !kept.is_empty() {
        Ok(kept)
    } else if asked.is_empty() && !all.iter().any(|namespace| observed.exists(namespace)) {
        // The operator went with its namespace, which uninstalls nothing.
        Ok(all)
    } else {
        Err(UninstallPolicy::KeepData)
    }
}

fn wanted(operator: &Operator<'_>, live: &Subscription, tenants: Tenants<'_>) -> Subscription {
    let Tenants { namespaces, settings } = tenants;
    let mut wanted = live.clone();
    wanted.labels_mut().insert(labels::OLM_API.into(), operator.package.into());
    wanted.spec.create_namespace = Some(false);
    let has_lost_tenant = operator.namespaces().iter().any(|it| !namespaces.contains(it));
    if has_lost_tenant || wanted.spec.uninstall.is_none() {
        wanted.spec.uninstall = Some(Uninstall { policy: Some(UninstallPolicy::KeepData) });
    }
    // Without spec.tenants, a tenant that is still there would be pruned instead of uninstalled.
    let has_tenants = has_lost_tenant || operator.status.tenants.len() > 1;
    settings.apply(&mut wanted.spec, &namespaces, has_tenants && !live.spec.tenants.is_empty());

    let served = operator.subscribers_in(&namespaces);
    if served.iter().any(|it| it.installed_by_olm.is_some()) && operator.status.installed.is_none()
    {
        wanted.spec.adopt = Some(true);
    }
    if served.is_empty() {
        hold_unsubscribed(operator, &mut wanted);
        return wanted;
    }
    if let Some(first) = served.iter().find_map(|it| it.starting_version.as_ref()) {
        pin(&mut wanted, first);
    } else if served.iter().all(|it| it.settings.is_some())
        && let Some(before) = wanted.annotations_mut().remove(labels::VERSION_BEFORE_PIN)
    {
        wanted.spec.version = Some(before).filter(|range| !range.is_empty());
    }
    set_approval(operator, &served, &mut wanted);
    wanted
}

/// Pins it once. With no InstallPlan to approve, an administrator moves it by changing that pin.
fn hold_unsubscribed(operator: &Operator<'_>, wanted: &mut Subscription) {
    let Some(current) = operator.status.current() else { return };
    if !wanted.annotations().contains_key(labels::VERSION_BEFORE_PIN) {
        pin(wanted, &current.version);
    }
    if let Some(Upgrade { approval: Some(it @ Approval::EachVersion), .. }) =
        &mut wanted.spec.upgrade
    {
        *it = Approval::Manual;
    }
}

/// What an administrator had in `spec.version` comes back when the pin ends.
fn pin(subscription: &mut Subscription, version: &Version) {
    let before = subscription.spec.version.replace(version.to_string()).unwrap_or_default();
    subscription.annotations_mut().entry(labels::VERSION_BEFORE_PIN.into()).or_insert(before);
}

/// Tenants move together, so a version needs the approval of each. One that cannot be read gives none.
fn set_approval(operator: &Operator<'_>, served: &[&Subscriber<'_>], wanted: &mut Subscription) {
    let mut upgrade = wanted.spec.upgrade();
    let is_manual = served.iter().any(|it| it.is_manual() || it.settings.is_none());
    upgrade.approval = is_manual.then_some(Approval::EachVersion);
    if let Some(next) = &operator.status.next {
        let version = next.version.to_string();
        if is_manual && served.iter().all(|it| operator.has_approved(it, &next.bundle)) {
            upgrade.approved_version = Some(version);
        } else if upgrade.approved_version == Some(version) {
            upgrade.approved_version = None;
        }
    }
    let usable = served.iter().filter(|it| it.settings.is_some());
    let accepted: BTreeSet<&str> = usable.flat_map(|it| it.accepted()).collect();
    let earlier = wanted.annotations_mut().remove(labels::ACCEPT);
    upgrade.accept.retain(|id| {
        !accepted.contains(id.as_str()) && ids_in(earlier.as_deref()).all(|old| old != id)
    });
    upgrade.accept.extend(accepted.iter().map(|&id| id.to_owned()));
    if !accepted.is_empty() {
        wanted.annotations_mut().insert(labels::ACCEPT.into(), Vec::from_iter(accepted).join(","));
    }
    wanted.spec.upgrade = Some(upgrade).filter(|it| *it != Upgrade::default());
}
