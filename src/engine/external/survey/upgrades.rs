//! Checks the upgrade of an operator to the newest version that fits the cluster.

use oplift_api::{Check, Class, Reason, version::Version};
use oplift_core::{
    external::{ExternalUpgrade, offline, survey},
    preview::Preview,
};
use oplift_format::catalog::BundleEntry;

use super::installed::{InstalledOperator, UpgradeSource};
use crate::engine::{
    Engine, Error,
    external::{self, CheckOptions, chart},
    preview,
};

/// `kubernetes` is the cluster's own version.
pub async fn check(
    engine: &Engine,
    installed: &mut InstalledOperator,
    kubernetes: Option<&Version>,
    options: CheckOptions,
) -> Result<(), Error> {
    let newest = installed.newer().pop().cloned();
    let (Some(source), Some(_)) = (&installed.source, &installed.operator.version) else {
        if installed.operator.preview.findings.is_empty() {
            let unknown = if installed.source.is_some() { "version" } else { "source" };
            let message = format!(
                "its {unknown} is unknown, so no upgrade was checked; name one with `oplift check RELEASE CHART` or `oplift check --manifests FILE`"
            );
            installed.operator.note_unchecked(Check::Release, message);
        }
        return Ok(());
    };
    let Some(mut newest) = newest else { return Ok(()) };
    let client = &engine.client;
    // If no version fits the cluster, the check of the newest says why.
    for entry in survey::candidates(installed.newer()).into_iter().rev() {
        if super::kubernetes::declared(source, entry).await?.allow(kubernetes) {
            newest = entry.clone();
            break;
        }
    }
    installed.operator.available = Some(newest.version.clone());
    let preview: Preview = if let Some(mut subscription) = installed.subscription.clone() {
        subscription.spec.version = Some(newest.version.to_string());
        preview::dry_run(engine, &subscription).await?.preview
    } else if let Some(release) = &installed.release {
        let archive = source.repository.archive(&newest).await?;
        external::check(client, chart::upgrade(client, release, &archive).await?, options).await?
    } else {
        let mut upgrade = bundle_upgrade(installed, source, &newest).await?;
        if let Some(running) = installed.entry() {
            upgrade.findings =
                offline::check_rbac(&bundle_upgrade(installed, source, running).await?, &upgrade);
        }
        // OLM names and patches the other objects in ways of its own.
        upgrade.objects.retain(|object| object.class() == Class::Crd);
        let message = "of a bundle that OLM installs, only the CRDs and the rights are checked";
        upgrade.findings.push(Check::DryRun.unchecked(&upgrade.subject(), message));
        external::check(client, upgrade, options).await?
    };
    let earlier = std::mem::replace(&mut installed.operator.preview, preview);
    installed.operator.preview.findings.extend(earlier.findings);
    Ok(())
}

async fn bundle_upgrade(
    installed: &InstalledOperator,
    source: &UpgradeSource,
    entry: &BundleEntry,
) -> Result<ExternalUpgrade, Error> {
    let (operator, bundle) = (&installed.operator, source.repository.bundle(entry).await?);
    let upgrade =
        ExternalUpgrade::from_bundle(&operator.name, operator.namespace.as_deref(), &bundle);
    let upgrade = upgrade.map_err(|error| Reason::InvalidContent.with_message(error))?;
    Ok(ExternalUpgrade {
        from: operator.version.clone(),
        to: Some(entry.version.clone()),
        ..upgrade
    })
}
