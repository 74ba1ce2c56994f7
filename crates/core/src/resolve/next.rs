//! Decides which transition to start, given the one that may be in progress.

use oplift_api::{Release, SubscriptionStatus};
use oplift_format::catalog::BundleEntry;

use super::{error::UpgradePathError, upgrade_path::UpgradePath};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Next<'a> {
    /// Keep the installed release, or continue the transition in progress.
    Stay,
    Begin(&'a BundleEntry),
    /// Abandon the target and return to the installed release.
    GoBack,
}

/// A transition in progress continues, unless the spec no longer allows it, or it has `failed` and
/// a later release can supersede it. Also returns the upgrade path that remains.
pub fn next<'a>(
    status: &SubscriptionStatus,
    failed: bool,
    path_from: impl Fn(Option<&Release>) -> Result<UpgradePath<'a>, UpgradePathError>,
) -> Result<(Next<'a>, UpgradePath<'a>), UpgradePathError> {
    let begin = |upgrade_path: &UpgradePath<'a>, otherwise| {
        upgrade_path.hops.first().map_or(otherwise, |hop| Next::Begin(hop))
    };
    let installed = status.installed.as_ref();
    let Some(target) = status.target.as_ref().map(|target| &target.release) else {
        return path_from(installed)
            .map(|upgrade_path| (begin(&upgrade_path, Next::Stay), upgrade_path));
    };
    let continues_target = |upgrade_path: &UpgradePath<'a>| {
        upgrade_path.hops.first().is_none_or(|hop| hop.version >= target.version)
    };
    let Some(onward) = path_from(Some(target)).ok().filter(continues_target) else {
        return path_from(installed).map(|upgrade_path| match begin(&upgrade_path, Next::GoBack) {
            Next::Begin(hop) if hop.name == target.bundle => (Next::Stay, upgrade_path),
            next => (next, upgrade_path),
        });
    };
    if !failed {
        return Ok((Next::Stay, onward));
    }
    // A fix may replace the failed release, or bypass it from the installed one.
    let is_fix = |hop: &&BundleEntry| {
        hop.version > target.version || (installed.is_none() && hop.name != target.bundle)
    };
    match path_from(installed) {
        Ok(bypass) if bypass.hops.first().is_some_and(is_fix) => {
            Ok((begin(&bypass, Next::Stay), bypass))
        }
        _ => Ok((begin(&onward, Next::Stay), onward)),
    }
}
