//! The first stage: reads everything that the decision for a Subscription depends on.

mod adopted_chart;
mod chart;
pub mod detect;
mod error;
mod implied;
mod kept;
mod location;
mod mirrors;
pub mod pin;
mod stored_charts;

use jiff::Timestamp;
use kube::ResourceExt;
use oplift_api::{
    self as api, Catalog, Release, Subscription, SubscriptionStatus, UninstallPolicy,
    conditions::StatusMessage, kinds,
};
use oplift_core::{
    decide::{self, Choice, ChoiceInput, NextTransition, Observation, Refusal},
    ownership, recovery,
    resolve::{self, CatalogView, VersionPolicy, gate},
    status::record,
};

use super::{Engine, charts::StoredCharts, error::Error, plan::owned, read::objects};
use crate::client::{self, oplift_kinds::Decoded};

/// `stored` is the Subscription's status as the API server has it.
///
/// A failure to find the next release is part of the observation, because the installed release
/// can still be repaired.
pub async fn observe(
    engine: &Engine,
    subscription: &Subscription,
    stored: &SubscriptionStatus,
    now: Timestamp,
) -> Result<Observation, Error> {
    let mut observed = Observation::new(subscription.clone(), stored.clone());
    observed.others = engine.subscriptions.other_than(subscription.name()).await?;
    if subscription.is_deleting() {
        observe_deletion(engine, &mut observed, now).await?;
        return Ok(observed);
    }
    // Checked first, so that a second Subscription for a package costs no pull and no search.
    if !subscription.holds_package()
        && let Some(conflict) =
            ownership::subscription_conflict(subscription, &[].into(), &observed.others)
    {
        return Err(conflict.into());
    }
    if stored.inventory.is_empty() {
        observed.status = recovered_status(engine, subscription, stored, now).await?;
        if let Some(mismatch) = ownership::namespace_mismatch(subscription, &observed.status) {
            return Err(mismatch.into());
        }
    }

    let catalogs = engine.catalogs.list_for(subscription).await?;
    if !observed.is_suspended() {
        mirrors::follow(engine, &mut observed, &catalogs, now).await?;
        record::follow_tenants(&mut observed.status, &subscription.spec.tenants);
    }
    let views = engine.catalogs.views(&catalogs);
    observed.changed_content = changed_content(engine, &observed, &catalogs, &views).await;
    let charts = stored_charts::list(engine, &observed, &views).await?;
    if let Some(notice) = stored_charts::changed_apis(engine, &mut observed, &charts).await? {
        observed.changed_content = Some(notice);
    }
    let choice = choose(engine, &observed, &views, &charts).await;
    let choice = keep_error(&mut observed, choice)?.flatten();
    if !observed.is_suspended() {
        let chosen = choice.as_ref().ok().map(|choice| choice.catalog.as_str());
        location::follow(engine, &mut observed, &catalogs, &views, chosen).await;
    }
    if let Ok(choice) = &choice
        && !observed.is_suspended()
        && let Some(release) = next_release(engine, &observed, choice).await.transpose()
    {
        observed.next_release = Some(keep_error(&mut observed, release)?);
    }
    observed.choice = Some(choice);
    if let Some(Ok(release)) = observed.next_release.clone() {
        let added = implied::add_to(engine, &mut observed, &release, &views).await;
        observed.next_release = Some(keep_error(&mut observed, added)?.map(|()| release));
    }
    if let Some(Ok(release)) = &observed.next_release
        && observed.is_upgrade_to(release)
    {
        let blocker = operator_blocker(engine, &observed.status).await;
        match keep_error(&mut observed, blocker)? {
            Ok(blocker) => observed.operator_blocker = blocker,
            Err(cause) => observed.next_release = Some(Err(cause)),
        }
    }
    if decide::stays_at_version(&observed, now) {
        let revision = stored_charts::next_revision(engine, &mut observed, &views, &charts);
        observed.next_revision = Box::pin(revision).await?;
    }
    Ok(observed)
}

/// Only where the channel leads, which needs no pull and no rendering.
pub async fn choice(engine: &Engine, subscription: &Subscription) -> Result<Choice, Error> {
    let status = subscription.status.clone().unwrap_or_default();
    let mut observed = Observation::new(subscription.clone(), status);
    observed.others = engine.subscriptions.other_than(subscription.name()).await?;
    let views = engine.catalogs.views(&engine.catalogs.list_for(subscription).await?);
    let charts = stored_charts::list(engine, &observed, &views).await?;
    Ok(choose(engine, &observed, &views, &charts).await??)
}

/// The status, rebuilt from the objects' labels if it has no inventory. This takes up what an
/// earlier Subscription left, or what a lost status listed.
pub async fn recovered_status(
    engine: &Engine,
    subscription: &Subscription,
    stored: &SubscriptionStatus,
    now: Timestamp,
) -> Result<SubscriptionStatus, Error> {
    let mut status = stored.clone();
    if status.inventory.is_empty() {
        let mut labelled = objects::labelled(&engine.client, subscription.package()).await?;
        let owned = owned::among(engine, subscription, &labelled, &[]).await?;
        labelled.retain(|id, _| owned.contains(id));
        let labelled = recovery::for_tenants(labelled, &subscription.spec.tenants)?;
        recovery::rebuild_status(&mut status, &labelled, now);
    }
    Ok(status)
}

async fn observe_deletion(
    engine: &Engine,
    observed: &mut Observation,
    now: Timestamp,
) -> Result<(), Error> {
    if !observed.subscription.holds_package() || observed.status.is_half_adopted() {
        return Ok(());
    }
    observed.is_own_crd_being_deleted =
        match engine.client.is_crd_being_deleted(api::SUBSCRIPTION).await {
            // The user has just read a Subscription, and need not be allowed to read its CRD.
            Err(error) if error.is_forbidden() && engine.check_mode.is_preview() => false,
            answer => answer?,
        };
    if observed.uninstall_policy() != UninstallPolicy::Orphan {
        observed.status =
            recovered_status(engine, &observed.subscription, &observed.status, now).await?;
        // An uninstall that waits keeps the operator running, which takes its bundle.
        if !engine.check_mode.is_preview()
            && let Ok(catalogs) = engine.catalogs.list_for(&observed.subscription).await
        {
            let (views, named) =
                (engine.catalogs.views(&catalogs), observed.subscription.spec.catalog.clone());
            location::follow(engine, observed, &catalogs, &views, named.as_deref()).await;
        }
    }
    Ok(())
}

/// Turns an error into something to report, unless it has to end the reconcile.
fn keep_error<T>(
    observed: &mut Observation,
    result: Result<T, Error>,
) -> Result<Result<T, Refusal>, client::Error> {
    let error = match result {
        Ok(value) => return Ok(Ok(value)),
        Err(error) => error.reportable()?,
    };
    observed.api_error = observed.api_error.max(error.api_class());
    Ok(Err(Refusal::Unobserved(error.status_message())))
}

/// A notice, if the catalog now has other content as the installed bundle.
async fn changed_content(
    engine: &Engine,
    observed: &Observation,
    catalogs: &[Decoded<Catalog>],
    views: &[CatalogView],
) -> Option<StatusMessage> {
    let Observation { subscription, status, .. } = observed;
    let (Some(installed), None) = (&status.installed, &status.target) else { return None };
    let name = subscription.catalog().unwrap_or(&installed.catalog);
    if installed.chart.is_some() {
        let package =
            views.iter().find(|view| view.catalog == name)?.package(subscription.package())?;
        let offered = package.bundles.get(&installed.bundle)?.chart.as_ref()?.digest.as_ref()?;
        return resolve::changed_content(subscription.name(), installed, name, offered);
    }
    let image = location::listed_image(views, name, subscription.package(), installed)?;
    let catalog = catalogs.iter().find(|it| it.object.name_any() == name)?;

    let offered = engine.catalogs.offered_digest(&catalog.object, &image).await?;
    resolve::changed_content(subscription.name(), installed, name, &offered)
}

async fn choose(
    engine: &Engine,
    observed: &Observation,
    catalogs: &[CatalogView],
    charts: &StoredCharts,
) -> Result<Result<Choice, Refusal>, Error> {
    let Observation { subscription, status, others, .. } = observed;
    let policy = VersionPolicy::from_spec(&subscription.spec)?;
    let (catalog, package) = &stored_charts::find_source(observed, &policy, catalogs, charts)?;
    let apis = package.bundles.values().flat_map(|entry| entry.native_apis.iter().cloned());
    let platform = engine.client.discovery().platform(apis.collect()).await?;

    let adopted = detect::release_to_adopt(engine, subscription, status, catalog, package).await?;
    let kept = if adopted.is_none() { kept::release(&engine.client, status).await? } else { None };

    let began = std::time::Instant::now();
    let choice = decide::choose(ChoiceInput {
        subscription,
        status,
        policy: &policy,
        others,
        catalogs,
        catalog,
        package,
        platform: &platform,
        adopted: adopted.as_ref(),
        kept: kept.as_ref(),
    });
    let micros = began.elapsed().as_micros();
    let providers = choice.as_ref().map_or(0, |choice| choice.providers.len());
    tracing::debug!(micros, providers, "resolved {}", package.name);
    Ok(choice)
}

async fn next_release(
    engine: &Engine,
    observed: &Observation,
    choice: &Choice,
) -> Result<Option<Release>, Error> {
    let Observation { subscription, status, .. } = observed;
    Ok(match &choice.next {
        NextTransition::None => None,
        NextTransition::To(entry) => {
            Some(pin::release(engine, subscription, status, &choice.catalog, entry).await?)
        }
        NextTransition::Adopt(release) => Some((**release).clone()),
        NextTransition::GoBack => status.installed.clone(),
    })
}

/// What the installed operator says in its OperatorCondition.
async fn operator_blocker(
    engine: &Engine,
    status: &SubscriptionStatus,
) -> Result<Option<StatusMessage>, Error> {
    let bundle = status.installed.as_ref().map(|installed| &installed.bundle);
    let ids = (status.inventory.iter())
        .filter(|id| id.is(kinds::OPERATOR_CONDITION) && Some(&id.name) == bundle);
    let conditions = objects::bodies(&engine.client, &ids.cloned().collect()).await?;
    Ok(conditions.iter().find_map(gate::operator_blocker))
}
