//! Subscribing to the operators that a release needs, and keeping track of who needs whom.

use kube::ResourceExt;
use oplift_api::{
    self as api, DependenciesSpec, Reason, Release, Subscription, SubscriptionSpec, Upgrade,
    conditions::{self, Health, StatusMessage},
    labels,
    text::some_of,
};
use oplift_core::dependency::{self, Provider, dependents};
use serde::de::IgnoredAny;

use super::{events::Tone, report::Report, subscription::Pass};
use crate::{cluster::Route, pipeline::Error};

impl Pass<'_> {
    /// Why the release cannot begin yet, if one of its providers is not there.
    pub async fn provide(
        &mut self,
        release: &Release,
        providers: &[Provider],
    ) -> Result<Option<StatusMessage>, Error> {
        if let Some(why) =
            dependency::check_install_allowed(&self.subscription, &release.version, providers)
        {
            return Ok(Some(why.into()));
        }
        let unready: Vec<&Provider> = providers.iter().filter(|provider| !provider.ready).collect();
        if !unready.is_empty() {
            // On record first: it keeps each new provider at the version that was chosen for it.
            self.status.awaited =
                providers.iter().map(|provider| provider.package.clone()).collect();
            self.store_status().await?;
        }
        for provider in providers.iter().filter(|provider| provider.subscription.is_none()) {
            match self
                .cluster()
                .create::<IgnoredAny>(
                    &Route::all(api::SUBSCRIPTION, None),
                    &self.subscription_for(provider),
                )
                .await
            {
                Ok(_) => {
                    self.announce(
                        Tone::Normal,
                        &Reason::AwaitingProviders
                            .with_message(format!("subscribed to {provider}")),
                    )
                    .await
                }
                Err(error) if error.is_conflict() => {
                    if let Some(namesake) = self
                        .cluster()
                        .subscription(&provider.package)
                        .await?
                        .filter(|other| other.package() != provider.package)
                    {
                        let message = format!(
                            "{provider} is needed, but Subscription {} is for {}; subscribe to it under another name",
                            namesake.name(),
                            namesake.package()
                        );
                        return Ok(Some(Reason::Conflict.with_message(message)));
                    }
                }
                Err(error) => return Err(error.into()),
            }
        }
        let awaited: Vec<&Provider> =
            unready.into_iter().filter(|provider| !provider.is_mutual).collect();
        for provider in &awaited {
            if let Some(why) = self.stalled_by(provider, release).await? {
                return Ok(Some(why));
            }
        }
        let message = || {
            format!(
                "{} waits for {} to be ready; `oplift status` shows how that goes",
                release.version,
                some_of(&awaited)
            )
        };
        Ok((!awaited.is_empty()).then(|| Reason::AwaitingProviders.with_message(message())))
    }

    /// Waiting does not help with a provider that needs someone to act.
    async fn stalled_by(
        &self,
        provider: &Provider,
        release: &Release,
    ) -> Result<Option<StatusMessage>, Error> {
        let Some(name) = &provider.subscription else {
            return Ok(None);
        };
        let live = self.cluster().subscription(name).await?.filter(Subscription::is_observed);
        let status = live.and_then(|live| live.status).unwrap_or_default();
        Ok(conditions::find(&status.conditions, conditions::STALLED).map(|stalled| {
            Reason::Blocked.with_message(format!(
                "{} needs {provider}, but Subscription {name} is stalled: {}. Mend that, or declare {} external in spec.dependencies",
                release.version, stalled.message, provider.package
            ))
        }))
    }

    /// Notes who needs this operator, and whether one that was to be installed along with it is missing.
    pub async fn note_neighbours(&mut self, report: &mut Report) -> Result<(), Error> {
        let all = self.cluster().neighbours().await?;
        self.status.needed_by =
            dependents::dependents(&self.subscription, &all).into_iter().map(Into::into).collect();
        let name = self.subscription.name();
        let was_for = labels::label(&self.subscription.metadata, labels::INSTALLED_FOR)
            .filter(|_| self.status.needed_by.is_empty() && self.status.installed.is_some());
        report.unneeded = was_for.map(|dependent| {
            Reason::Unneeded.with_message(format!("it was installed for {dependent}, and nothing needs it now; run `oplift uninstall {name}`, or remove the label {} to keep it", labels::INSTALLED_FOR))
        });
        // Only in a cycle does an operator begin before its provider.
        let is_missing = |other: &&Subscription| {
            labels::label(&other.metadata, labels::INSTALLED_FOR) == Some(name)
                && !other.is_deleting()
                && !self.status.awaited.contains(other.package())
                && !other.holds_package()
        };
        if let Some(provider) = all.iter().map(AsRef::as_ref).find(is_missing).filter(|_| {
            matches!(report.health, Health::Ready(_)) && !self.status.contract.needs.is_empty()
        }) {
            report.health = Health::from_problem(Reason::AwaitingProviders.with_message(format!(
                "it needs Subscription {0}, which has not begun; see `oplift status {0}`",
                provider.name()
            )));
        }
        Ok(())
    }

    /// It is as cautious about upgrades as the Subscription that it is for.
    fn subscription_for(&self, provider: &Provider) -> Subscription {
        let (catalog, channel) = provider.listed.clone().unzip();
        let Upgrade { approval, window, min_interval, .. } = self.subscription.spec.upgrade();
        let spec = SubscriptionSpec {
            catalog,
            channel,
            dependencies: self
                .subscription
                .spec
                .dependencies
                .clone()
                .filter(|declared| *declared != DependenciesSpec::default()),
            upgrade: Some(Upgrade { approval, window, min_interval, ..Upgrade::default() })
                .filter(|upgrade| *upgrade != Upgrade::default()),
            ..SubscriptionSpec::default()
        };
        let mut subscription = Subscription::new(&provider.package, spec);
        subscription
            .labels_mut()
            .insert(labels::INSTALLED_FOR.into(), self.subscription.name().into());
        subscription
            .annotations_mut()
            .insert(labels::FIRST_VERSION.into(), provider.version.to_string());
        subscription
    }
}
