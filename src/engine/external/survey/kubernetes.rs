//! Checks whether an operator stands in the way of a version of Kubernetes, and which of its versions would not.

use oplift_api::{Check, version::Version};
use oplift_core::external::{
    chart::{ChartRelease, HelmHistory, InstallOptions},
    kubernetes::Requirements,
    survey,
};
use oplift_format::{catalog::BundleEntry, object::Object};

use super::installed::{InstalledOperator, UpgradeSource};
use crate::{
    client::Client,
    engine::{Error, external::chart},
};

/// `current` is the cluster's own version.
pub async fn check(
    client: &Client,
    installed: &mut InstalledOperator,
    current: Option<&Version>,
    kubernetes: &Version,
) -> Result<(), Error> {
    installed.operator.available = installed.newer().last().map(|it| it.version.clone());
    let mut blockers = installed.requirements.as_ref().map(|it| it.blockers(kubernetes));
    // The cluster has neither the chart of an Application nor all of a bundle.
    let is_recorded = installed.release.as_ref().is_some_and(|it| it.rules.tool.runs_helm());
    if let (false, Some(source), Some(entry)) = (is_recorded, &installed.source, installed.entry())
    {
        let known = blockers.get_or_insert_default();
        known.extend(declared(source, entry).await?.blockers(kubernetes));
        known.sort();
        known.dedup();
    }
    let Some(blockers) = blockers else {
        let message = "neither its limits nor its objects are known; ask its makers";
        installed.operator.note_unchecked(Check::Kubernetes, message);
        return Ok(());
    };
    let mut search = Ok(());
    if let (false, Some(source)) = (blockers.is_empty(), &installed.source) {
        match compatible(client, installed, source, current, kubernetes).await {
            Ok(versions) => installed.operator.compatible = Some(versions),
            Err(error) => search = Err(error),
        }
    }
    installed.operator.note_blockers(kubernetes, &blockers);
    search
}

async fn compatible(
    client: &Client,
    installed: &InstalledOperator,
    source: &UpgradeSource,
    current: Option<&Version>,
    kubernetes: &Version,
) -> Result<Vec<Version>, Error> {
    let chart = match installed.release.clone() {
        Some(release) => {
            let release = ChartRelease { install: Some(InstallOptions::USUAL), ..release };
            Some((chart::history(client, &release).await?, release))
        }
        None => None,
    };
    let mut versions = Vec::new();
    for entry in survey::candidates(installed.newer()) {
        let declared = declared(source, entry).await?;
        if !declared.allow(current) {
            continue;
        }
        let fits = match &chart {
            Some((history, release)) => {
                chart_fits(client, release, history, source, entry, kubernetes).await?
            }
            None => declared.allow(Some(kubernetes)),
        };
        versions.extend(fits.then(|| entry.version.clone()));
    }
    Ok(versions)
}

/// What a version's package says without being rendered.
pub async fn declared(source: &UpgradeSource, entry: &BundleEntry) -> Result<Requirements, Error> {
    if entry.chart.is_some() {
        let archive = source.repository.archive(entry).await?;
        return Ok(Requirements::default().with_range(archive.kube_version.as_deref()));
    }
    let bundle = source.repository.bundle(entry).await?;
    let requirements = Requirements::from_objects(bundle.objects().map(Object::id));
    Ok(bundle.csv.iter().fold(requirements, Requirements::with_csv))
}

/// Charts choose their APIs by what the cluster serves, so it is rendered as for that version. Helm
/// itself refuses a chart whose `kubeVersion` rules that out.
async fn chart_fits(
    client: &Client,
    release: &ChartRelease,
    history: &HelmHistory,
    source: &UpgradeSource,
    entry: &BundleEntry,
    kubernetes: &Version,
) -> Result<bool, Error> {
    let archive = source.repository.archive(entry).await?;
    let upgrade = chart::render(Some(client), release, history, &archive, Some(kubernetes)).await?;
    let requirements = Requirements::from_objects(upgrade.shipped().map(Object::id));
    Ok(!upgrade.is_refused() && requirements.blockers(kubernetes).is_empty())
}
