//! Which move to begin now, given the one that may be under way.

use oplift_api::{Release, SubscriptionStatus, conditions::Explanation};
use oplift_format::catalog::Listing;

use super::Route;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Next<'a> {
    /// Keep the installed release, or carry on with the target.
    Stay,
    Begin(&'a Listing),
    /// Give up the target for the installed release.
    GoBack,
}

/// A move under way is finished unless the user's spec rules it out, or it has `failed` and a
/// later release can supersede it. The route says what remains after the current release.
pub fn next<'a>(
    status: &SubscriptionStatus,
    failed: bool,
    route_from: impl Fn(Option<&Release>) -> Result<Route<'a>, Explanation>,
) -> Result<(Next<'a>, Route<'a>), Explanation> {
    let begin =
        |route: &Route<'a>, otherwise| route.hops.first().map_or(otherwise, |hop| Next::Begin(hop));
    let installed = status.installed.as_ref();
    let Some(target) = status.target.as_ref().map(|target| &target.release) else {
        return route_from(installed).map(|route| (begin(&route, Next::Stay), route));
    };
    let leads_on =
        |route: &Route<'a>| route.hops.first().is_none_or(|hop| hop.version >= target.version);
    let Some(onward) = route_from(Some(target)).ok().filter(leads_on) else {
        return route_from(installed).map(|route| match begin(&route, Next::GoBack) {
            Next::Begin(hop) if hop.name == target.bundle => (Next::Stay, route),
            next => (next, route),
        });
    };
    if !failed {
        return Ok((Next::Stay, onward));
    }
    // A fix may replace the failed release, or bypass it from the installed one.
    let is_fix = |hop: &&Listing| {
        hop.version > target.version || (installed.is_none() && hop.name != target.bundle)
    };
    match route_from(installed) {
        Ok(bypass) if bypass.hops.first().is_some_and(is_fix) => {
            Ok((begin(&bypass, Next::Stay), bypass))
        }
        _ => Ok((begin(&onward, Next::Stay), onward)),
    }
}
