//! The Subscription that matches an operator which another manager installed.

use oplift_api::{
    Check, Config, Dependencies, DependenciesSpec, Reason, Requirement, Subscription, text,
};
use oplift_core::{
    adopt::{Adoption, settings},
    dependency::dependents,
    plan::install::Mode,
    resolve,
};
use oplift_format::catalog::{Graph, Package};

use super::{Error, Forecast, Pipeline};

impl Pipeline {
    /// Completes a Subscription with the version, place and settings of what runs, and foresees its
    /// adoption. The catalogs must have been polled.
    pub async fn propose(
        &self,
        mut subscription: Subscription,
    ) -> Result<(Subscription, Forecast), Error> {
        let offers = self.library.offers().await?;
        let (offer, package) =
            resolve::source(&offers, subscription.package(), subscription.catalog())?;
        let absent = || {
            Reason::Unavailable.with_message(format!(
                "no workload of {0} runs in this cluster; `oplift install {0}` installs it, and spec.adopt also takes up CRDs that were left behind",
                package.name
            ))
        };
        let found =
            self.locate(&subscription, &offer.catalog, package).await?.ok_or_else(absent)?;
        let (release, bundle) = (&found.release, self.bundle(&found.release).await?);
        let neighbours = self.cluster.neighbours().await?;

        let is_new = subscription.metadata.uid.is_none();
        let spec = &mut subscription.spec;
        spec.adopt = Some(true);
        spec.catalog = Some(offer.catalog.clone());
        spec.channel = channel_of(package, spec.channel.as_ref(), &release.bundle);
        spec.version = Some(release.version.to_string());
        // Neither field can be added to a Subscription that exists.
        if is_new && found.instances.len() > 1 {
            spec.tenants = found.instances.keys().cloned().collect();
        } else if is_new {
            spec.namespace = Some(release.namespace.clone());
        }
        found.check_place(spec)?;
        if let Some(only) = found
            .instances
            .values()
            .next()
            .filter(|_| spec.tenants.is_empty() && bundle.csv.is_some())
        {
            spec.watch_namespaces.clone_from(&only.watched);
        }
        let stated = spec.dependencies.take().unwrap_or_default();
        let declared = with_unmet_needs(&stated, &bundle.dependencies(), |need| {
            dependents::any_meets(&neighbours, need)
        });
        spec.dependencies =
            Some(declared).filter(|declared| *declared != DependenciesSpec::default());

        let status = self.known_status(&subscription).await?;
        let adoption =
            self.prepare(&subscription, &status, release, Mode::Start, None).await?.adoption;
        let mut config = subscription.spec.config.take().unwrap_or_default();
        settings::keep(&adoption.inherited, &release.version, &mut config);
        subscription.spec.config = Some(config).filter(|config| *config != Config::default());
        let mut forecast = self.forecast(&subscription).await?;
        note_kept(&adoption, &mut forecast);
        Ok((subscription, forecast))
    }
}

/// The operator runs, so whatever it needs and no Subscription provides is there by other means.
fn with_unmet_needs(
    stated: &DependenciesSpec,
    contract: &Dependencies,
    is_met: impl Fn(&Requirement) -> bool,
) -> DependenciesSpec {
    let mut declared = stated.clone();
    for need in contract.needs.iter().filter(|need| !is_met(need)) {
        need.declare_external(&mut declared);
    }
    // Only the user may name a group of the bundle's own, as that leaves its CRDs to another.
    declared.external_api_groups.retain(|group| {
        stated.external_api_groups.contains(group)
            || contract.provides.iter().all(|own| own.group != *group)
    });
    declared
}

/// The wished-for channel if it exists, else one that has the bundle; `None` is the default one.
fn channel_of(package: &Package, wished: Option<&String>, bundle: &str) -> Option<String> {
    let has_it = |channel: &&String| {
        Graph::for_channel(package, channel)
            .is_some_and(|graph| graph.nodes.iter().any(|node| node.listing.name == bundle))
    };
    let known = wished.filter(|name| package.channels.contains_key(*name));
    known
        .or_else(|| {
            package.channels.keys().find(has_it).filter(|_| !has_it(&&package.default_channel))
        })
        .cloned()
}

/// Tells which of the differences from the bare bundle are gone with the config.
fn note_kept(adoption: &Adoption, forecast: &mut Forecast) {
    for (id, old) in adoption.inherited.iter().filter(|_| !forecast.steps.is_empty()) {
        let remaining =
            forecast.steps.iter().filter(|step| step.object == *id).flat_map(|step| &step.changes);
        let mut kept = old.differences();
        kept.retain(|change| remaining.clone().all(|left| left.field != change.field));
        if !kept.is_empty() {
            let fields = text::some_of(kept.iter().map(|change| &change.field));
            let message = format!("it differs from the bundle in {fields}; spec.config keeps that");
            forecast.findings.push(Check::Adoption.warn(id, message).with_detail("kept"));
        }
    }
    forecast.findings.sort_by_key(|finding| finding.severity);
}

#[cfg(test)]
mod tests {
    use oplift_api::json;
    use oplift_format::testing::yaml;

    use super::*;

    #[test]
    fn a_group_of_the_bundles_own_is_external_only_if_the_user_said_so() {
        let contract: Dependencies = json::typed(yaml(
            "{provides: [{group: own}, {group: shared}], needs: [{api: {group: own, kind: K}}, {api: {group: other}}]}",
        ))
        .unwrap();
        let stated = DependenciesSpec {
            external_api_groups: vec!["shared".into()],
            ..DependenciesSpec::default()
        };
        let groups = |is_met| with_unmet_needs(&stated, &contract, |_| is_met).external_api_groups;
        assert_eq!(groups(false), ["shared", "other"]);
        assert_eq!(groups(true), ["shared"]);
    }
}
