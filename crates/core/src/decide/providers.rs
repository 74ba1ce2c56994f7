//! Deciding on the operators that a release needs before it can start.

use kube_core::ResourceExt;
use oplift_api::{
    Approval, DependenciesSpec, Reason, Release, Subscription, SubscriptionSpec, Upgrade,
    conditions::{self, StatusMessage},
    labels,
    text::some_of,
};

use super::{error::Refusal, intent::Intent, observation::Observation};
use crate::dependency::RequiredOperator;

pub fn start_after_providers(
    observed: &Observation,
    release: Release,
    providers: &[RequiredOperator],
) -> Result<Vec<Intent>, Refusal> {
    if providers.iter().all(|provider| provider.ready) {
        return Ok(vec![Intent::Start(release)]);
    }
    let mut missing = Vec::new();
    for provider in providers.iter().filter(|provider| provider.subscription.is_none()) {
        check_name_is_free(observed, provider)?;
        missing.push(subscription_for(provider, &observed.subscription));
    }
    let packages = providers.iter().map(|provider| provider.package.clone()).collect();
    let subscribe = Intent::SubscribeToProviders { packages, missing };

    // Operators that need each other cannot wait for each other.
    let awaited: Vec<&RequiredOperator> =
        providers.iter().filter(|provider| !provider.ready && !provider.is_mutual).collect();
    if awaited.is_empty() {
        return Ok(vec![subscribe, Intent::Start(release)]);
    }
    let stalled = awaited.iter().find_map(|provider| stalled(observed, provider, &release));
    let cause = stalled.unwrap_or_else(|| {
        Reason::AwaitingProviders.with_message(format!(
            "{} waits for {} to be ready; `oplift status` shows their progress",
            release.version,
            some_of(&awaited)
        ))
    });
    Ok(vec![subscribe, Intent::AwaitProviders(release, cause)])
}

fn find<'a>(observed: &'a Observation, name: &str) -> Option<&'a Subscription> {
    observed.others.iter().map(AsRef::as_ref).find(|other| other.name() == name)
}

fn check_name_is_free(observed: &Observation, provider: &RequiredOperator) -> Result<(), Refusal> {
    let own = Some(&observed.subscription).filter(|own| own.name() == provider.package);
    match own.or_else(|| find(observed, &provider.package)) {
        Some(other) if other.package() != provider.package => Err(Refusal::ProviderNameTaken {
            provider: provider.to_string(),
            subscription: other.name().into(),
            package: other.package().into(),
        }),
        _ => Ok(()),
    }
}

/// Waiting does not help with a provider that needs someone to act.
fn stalled(
    observed: &Observation,
    provider: &RequiredOperator,
    release: &Release,
) -> Option<StatusMessage> {
    let name = provider.subscription.as_ref()?;
    let subscription = find(observed, name).filter(|other| other.is_observed())?;
    let stalled = conditions::find(&subscription.status.as_ref()?.conditions, conditions::STALLED)?;
    // It may be in conflict over a CRD that is only now passing to it.
    if Reason::Conflict.is_reason_of(stalled) && !observed.dropped_crds.is_empty() {
        return None;
    }
    Some(Reason::Blocked.with_message(format!(
        "{} needs {provider}, but Subscription {name} is stalled: {}. Fix that Subscription, or add {} to spec.dependencies.externalPackages",
        release.version, stalled.message, provider.package
    )))
}

/// A provider's Subscription is as cautious about upgrades as its dependent's.
fn subscription_for(provider: &RequiredOperator, dependent: &Subscription) -> Subscription {
    let (catalog, channel) = provider.source.clone().unzip();
    let Upgrade { approval, window, min_interval, .. } = dependent.spec.upgrade();
    // The dependent's approval covers the first install of what it needs.
    let approval =
        approval.map(|it| if it == Approval::EachVersion { Approval::Manual } else { it });
    let upgrade = Upgrade { approval, window, min_interval, ..Upgrade::default() };
    let dependencies = dependent.spec.dependencies.clone();
    let mut spec = SubscriptionSpec {
        catalog,
        channel,
        dependencies: dependencies.filter(|declared| *declared != DependenciesSpec::default()),
        upgrade: (upgrade != Upgrade::default()).then_some(upgrade),
        ..SubscriptionSpec::default()
    };
    if !dependent.spec.creates_namespace() {
        let SubscriptionSpec { watch_namespaces, tenants, .. } = &dependent.spec;
        spec.create_namespace = Some(false);
        spec.namespace = dependent.spec.namespaces().next().cloned();
        spec.watch_namespaces = watch_namespaces.iter().chain(tenants.first()).cloned().collect();
    }
    let mut subscription = Subscription::new(&provider.package, spec);
    if dependent.is_for_olm_api() {
        subscription.labels_mut().insert(labels::OLM_API.into(), provider.package.clone());
    }
    subscription.labels_mut().insert(labels::INSTALLED_FOR.into(), dependent.name().into());
    subscription
        .annotations_mut()
        .insert(labels::FIRST_VERSION.into(), provider.version.to_string());
    subscription
}
