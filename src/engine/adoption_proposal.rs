//! Builds the Subscription that matches an operator which another manager installed.

use std::collections::BTreeSet;

use jiff::Timestamp;
use oplift_api::{
    Check, Class, Config, Dependencies, DependenciesSpec, Reason, Release, Requirement,
    Subscription, text,
};
use oplift_core::{
    adopt::{Adoption, settings},
    dependency::dependents,
    plan::install::Mode,
    preview::Preview,
    resolve,
};
use oplift_format::catalog::{Graph, Package};

use super::{
    Engine,
    error::Error,
    observe::{detect, observe, recovered_status},
    plan::{ReleaseDetails, ReleaseRequest},
    preview,
};

/// Completes a Subscription with the version, namespaces and settings of what runs, and previews its
/// adoption. The catalogs must have been polled.
pub async fn propose(
    engine: &Engine,
    mut subscription: Subscription,
) -> Result<(Subscription, Preview), Error> {
    let catalogs = engine.catalogs.views(&engine.catalogs.list_for(&subscription).await?);
    let (view, package) =
        resolve::find_source(&catalogs, subscription.package(), subscription.catalog())?;
    let Some(found) =
        detect::running_install(engine, &subscription, &view.catalog, package).await?
    else {
        return Err(nothing_runs(&package.name));
    };
    let release = &found.release;
    let bundle = engine.bundle(release).await?;

    let is_new = subscription.metadata.uid.is_none();
    let spec = &mut subscription.spec;
    spec.adopt = Some(true);
    spec.catalog = Some(view.catalog.clone());
    spec.channel = channel_for(package, spec.channel.as_ref(), &release.bundle);
    spec.version = Some(release.version.to_string());
    // Neither field can be added to a Subscription that exists.
    if is_new && found.instances.len() > 1 {
        spec.tenants = found.instances.keys().cloned().collect();
    } else if is_new {
        spec.namespace = Some(release.namespace.clone());
    }
    found.check_namespaces(spec)?;
    if spec.tenants.is_empty()
        && bundle.csv.is_some()
        && let Some(only) = found.instances.values().next()
    {
        spec.watch_namespaces.clone_from(&only.watched);
    }
    let adoption = complete(engine, &mut subscription, release).await?.adoption;
    keep_in_config(&adoption, release, &mut subscription);
    with_preview(engine, subscription, &adoption).await
}

/// The same for a chart, whose Subscription already has the release's name, namespace and values.
pub async fn propose_chart(
    engine: &Engine,
    mut subscription: Subscription,
) -> Result<(Subscription, Preview), Error> {
    subscription.spec.adopt = Some(true);
    let stored = subscription.status.clone().unwrap_or_default();
    let observed = Box::pin(observe(engine, &subscription, &stored, Timestamp::now())).await?;
    observed.choice.transpose()?;
    let is_left_by_oplift = observed.status.installed.is_some();
    let release = match observed.status.installed {
        Some(installed) => installed,
        None => observed.next_release.ok_or_else(|| nothing_runs(subscription.package()))??,
    };
    subscription.spec.version = Some(release.version.to_string());
    subscription.spec.catalog = Some(release.catalog.clone()).filter(|name| !name.is_empty());

    let ReleaseDetails { mut adoption, objects, .. } =
        complete(engine, &mut subscription, &release).await?;
    let has_workload = objects.iter().any(|it| it.class() == Class::Workload);
    if !is_left_by_oplift && !adoption.has_operator() && (has_workload || adoption.is_empty()) {
        return Err(nothing_runs(subscription.package()));
    }
    subscription.spec.ignore_differences.extend(settings::ignored_credentials(&adoption.inherited));
    // A CRD that differs is an older one, which Helm has skipped.
    adoption.inherited.retain(|id, _| id.class() != Class::Crd);
    // Without a record, a difference more likely comes from a value that was not given.
    if adoption.has_helm_record() {
        keep_in_config(&adoption, &release, &mut subscription);
    }
    with_preview(engine, subscription, &adoption).await
}

fn nothing_runs(package: &str) -> Error {
    let message = format!(
        "no workload of {package} runs in this cluster; `oplift install {package}` installs it, and spec.adopt also takes over CRDs that were left behind"
    );
    Reason::Unavailable.with_message(message).into()
}

/// Declares the dependencies, and plans the adoption to see what differs.
async fn complete(
    engine: &Engine,
    subscription: &mut Subscription,
    release: &Release,
) -> Result<ReleaseDetails, Error> {
    let (bundle, subscriptions) =
        (engine.bundle(release).await?, engine.subscriptions.all().await?);
    let stated = subscription.spec.dependencies.take().unwrap_or_default();
    let is_met = |requirement: &_| dependents::is_provided(&subscriptions, requirement);
    let declared = with_unmet_as_external(&stated, &bundle.dependencies(), is_met);
    subscription.spec.dependencies = (declared != DependenciesSpec::default()).then_some(declared);

    let now = Timestamp::now();
    let stored = subscription.status.clone().unwrap_or_default();
    let status = &recovered_status(engine, subscription, &stored, now).await?;
    let request = ReleaseRequest {
        subscription,
        status,
        release,
        mode: Mode::Start,
        earlier: None,
        postponed_repairs: &BTreeSet::new(),
        now,
    };
    Ok(request.plan(engine).await?.release)
}

fn keep_in_config(adoption: &Adoption, release: &Release, subscription: &mut Subscription) {
    let mut config = subscription.spec.config.take().unwrap_or_default();
    settings::record_differences(&adoption.inherited, &release.version, &mut config);
    subscription.spec.config = (config != Config::default()).then_some(config);
}

async fn with_preview(
    engine: &Engine,
    subscription: Subscription,
    adoption: &Adoption,
) -> Result<(Subscription, Preview), Error> {
    let mut preview = preview::dry_run(engine, &subscription).await?.preview;
    note_kept_settings(adoption, &mut preview);
    Ok((subscription, preview))
}

/// The operator is running, so each dependency that no Subscription provides is declared external.
fn with_unmet_as_external(
    stated: &DependenciesSpec,
    dependencies: &Dependencies,
    is_met: impl Fn(&Requirement) -> bool,
) -> DependenciesSpec {
    let mut declared = stated.clone();
    for requirement in dependencies.needs.iter().filter(|requirement| !is_met(requirement)) {
        requirement.declare_external(&mut declared);
    }
    // Only the user may name one of the bundle's own groups, as that leaves its CRDs to another.
    declared.external_api_groups.retain(|group| {
        stated.external_api_groups.contains(group)
            || dependencies.provides.iter().all(|own| own.group != *group)
    });
    declared
}

/// The requested channel if it exists, or else one that has the bundle. `None` is the default channel.
fn channel_for(package: &Package, requested: Option<&String>, bundle: &str) -> Option<String> {
    let has_bundle = |channel: &&String| {
        Graph::for_channel(package, channel)
            .is_some_and(|graph| graph.nodes.iter().any(|node| node.entry.name == bundle))
    };
    match requested {
        Some(name) if package.channels.contains_key(name) => Some(name.clone()),
        _ if has_bundle(&&package.default_channel) => None,
        _ => package.channels.keys().find(has_bundle).cloned(),
    }
}

/// Reports the differences from the bundle that the generated `spec.config` keeps.
fn note_kept_settings(adoption: &Adoption, preview: &mut Preview) {
    if preview.steps.is_empty() {
        return;
    }
    for (id, old) in &adoption.inherited {
        let steps = preview.steps.iter().filter(|step| step.object == *id);
        let reset: Vec<_> = steps.flat_map(|step| &step.changes).map(|it| &it.field).collect();
        let mut kept = old.differences();
        kept.retain(|change| !reset.contains(&&change.field));
        if !kept.is_empty() {
            let fields = text::some_of(kept.iter().map(|change| &change.field));
            let is_ignored =
                adoption.helm_release.is_some() && !old.replaced_credentials().is_empty();
            let field = if is_ignored { "ignoreDifferences" } else { "config" };
            let message = format!(
                "it differs from the {} in {fields}; spec.{field} keeps that",
                adoption.source()
            );
            preview.findings.push(Check::Adoption.warn(id, message).with_detail("kept"));
        }
    }
    preview.sort_findings();
}

#[cfg(test)]
mod tests {
    use oplift_api::json;
    use oplift_format::testing::yaml;

    use super::*;

    #[test]
    fn one_of_the_bundles_own_groups_is_external_only_if_the_user_said_so() {
        let dependencies: Dependencies = json::typed(yaml(
            "{provides: [{group: own}, {group: shared}], needs: [{api: {group: own, kind: K}}, {api: {group: other}}]}",
        ))
        .unwrap();
        let stated = DependenciesSpec {
            external_api_groups: vec!["shared".into()],
            ..DependenciesSpec::default()
        };
        let groups =
            |is_met| with_unmet_as_external(&stated, &dependencies, |_| is_met).external_api_groups;
        assert_eq!(groups(false), ["shared", "other"]);
        assert_eq!(groups(true), ["shared"]);
    }
}
