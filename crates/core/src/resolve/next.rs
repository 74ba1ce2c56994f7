//! Which move to begin now, given the one that may be under way.

use oplift_api::{Release, SubscriptionStatus, conditions::StatusMessage};
use oplift_format::catalog::BundleEntry;

use super::UpgradePath;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Next<'a> {
    /// Keep the installed release, or carry on with the target.
    Stay,
    Begin(&'a BundleEntry),
    /// Give up the target for the installed release.
    GoBack,
}

/// A move under way is finished unless the user's spec rules it out, or it has `failed` and a
/// later release can supersede it. The route says what remains after the current release.
pub fn next<'a>(
    status: &SubscriptionStatus,
    failed: bool,
    route_from: impl Fn(Option<&Release>) -> Result<UpgradePath<'a>, StatusMessage>,
) -> Result<(Next<'a>, UpgradePath<'a>), StatusMessage> {
    let begin = |upgrade_path: &UpgradePath<'a>, otherwise| {
        upgrade_path.hops.first().map_or(otherwise, |hop| Next::Begin(hop))
    };
    let installed = status.installed.as_ref();
    let Some(target) = status.target.as_ref().map(|target| &target.release) else {
        return route_from(installed)
            .map(|upgrade_path| (begin(&upgrade_path, Next::Stay), upgrade_path));
    };
    let leads_on = |upgrade_path: &UpgradePath<'a>| {
        upgrade_path.hops.first().is_none_or(|hop| hop.version >= target.version)
    };
    let Some(onward) = route_from(Some(target)).ok().filter(leads_on) else {
        return route_from(installed).map(|upgrade_path| {
            match begin(&upgrade_path, Next::GoBack) {
                Next::Begin(hop) if hop.name == target.bundle => (Next::Stay, upgrade_path),
                next => (next, upgrade_path),
            }
        });
    };
    if !failed {
        return Ok((Next::Stay, onward));
    }
    // A fix may replace the failed release, or bypass it from the installed one.
    let is_fix = |hop: &&BundleEntry| {
        hop.version > target.version || (installed.is_none() && hop.name != target.bundle)
    };
    match route_from(installed) {
        Ok(bypass) if bypass.hops.first().is_some_and(is_fix) => {
            Ok((begin(&bypass, Next::Stay), bypass))
        }
        _ => Ok((begin(&onward, Next::Stay), onward)),
    }
}
