//! Finds the operators that oplift manages.

use oplift_api::{Release, Subscription, kinds};
use oplift_core::external::{
    Tool,
    chart::{ChartRelease, InstallOptions},
    kubernetes::Requirements,
    survey::{ManagedBy, OperatorSummary},
};
use oplift_format::object::Crd;

use super::installed::InstalledOperator;
use crate::{
    client::{self, oplift_kinds},
    engine::{
        Engine, Error,
        sources::{Repository, UserAccess},
    },
};

pub async fn find(
    engine: &Engine,
    user: &UserAccess,
) -> Result<Vec<InstalledOperator>, client::Error> {
    let subscriptions: Vec<Subscription> = oplift_kinds::list_if_installed(&engine.client).await?;
    let mut all = Vec::new();
    for subscription in subscriptions {
        let status = subscription.status.clone().unwrap_or_default();
        let Some(release) = status.current() else { continue };
        let (name, version) = (subscription.name(), Some(release.version.clone()));
        let crds = status.inventory.iter().filter(|id| id.is(kinds::CRD));
        let mut installed = InstalledOperator {
            groups: crds.map(|id| Crd::group_in(&id.name).into()).collect(),
            requirements: Some(Requirements::from_objects(&status.inventory)),
            ..InstalledOperator::new(OperatorSummary::new(
                name,
                Some(&release.namespace),
                ManagedBy::Oplift,
                version,
            ))
        };
        let added =
            Box::pin(add_source(engine, &mut installed, &subscription, release, user)).await;
        installed.tolerate(added)?;
        all.push(InstalledOperator { subscription: Some(subscription), ..installed });
    }
    Ok(all)
}

async fn add_source(
    engine: &Engine,
    installed: &mut InstalledOperator,
    subscription: &Subscription,
    release: &Release,
    user: &UserAccess,
) -> Result<(), Error> {
    if let Some(chart) = &release.chart {
        let stored = engine.charts.list(subscription).await?;
        let archive = engine.charts.archive(&stored, &release.digest).await?;
        let range = archive.and_then(|it| it.kube_version);
        installed.requirements =
            installed.requirements.take().map(|it| it.with_range(range.as_deref()));
        installed.release = Some(ChartRelease {
            values: engine.charts.rendering(&chart.rendering).await?.values,
            install: Some(InstallOptions::USUAL),
            ..ChartRelease::new(Tool::Helm, subscription.release_name(), &release.namespace)
        });
    }
    if release.catalog.is_empty() {
        return Ok(());
    }
    let catalog = engine.catalogs.get(&release.catalog).await?;
    let state = engine.catalogs.poll(&catalog).await;
    let repository =
        Repository::with_secret(&engine.client, &engine.namespace, catalog.spec, user).await?;
    let Some(content) = state.content else {
        return state.last_error.map_or(Ok(()), |cause| Err(cause.into()));
    };
    installed.set_source(
        repository,
        &content.index,
        subscription.package(),
        subscription.spec.channel.clone(),
    );
    Ok(())
}
