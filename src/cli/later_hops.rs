//! Refuses an edit whose path would stop halfway. Once a hop has started, the edit cannot be reverted.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use oplift_api::{Severity, Subscription, conditions::Reportable, version::Version};
use oplift_core::decide::Refusal;

use super::console;
use crate::engine::{
    Engine,
    observe::observe,
    preview::{DryRun, dry_run},
};

/// The user's machine may have no route to a registry that the controller reaches.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, PartialEq, Eq)]
struct BlockedHop {
    /// The hop before it.
    reachable: Version,
    version: Version,
    cause: String,
}

/// `command` is the command that makes this edit, without its `--to`. A path that cannot be checked
/// is not refused, since the controller checks each hop anyway.
pub async fn check(engine: Result<Engine>, wanted: &Subscription, command: &str) -> Result<()> {
    let found = match engine {
        Ok(engine) => Box::pin(find_blocked(&engine, wanted)).await,
        Err(error) => Err(error),
    };
    match found {
        Ok(Some(BlockedHop { reachable, version, cause })) => bail!(
            "Blocked: {version} is blocked: {cause}\nNothing was changed. `{command} --to {reachable}` goes as far as is possible now. Try again from there: {version} was checked against the cluster as it is today, and the hops before it may remove the cause"
        ),
        Ok(None) => {}
        Err(error) => console::warn(format_args!(
            "the path cannot be checked from here, so it may stop at a later hop: {error:#}"
        )),
    }
    Ok(())
}

async fn find_blocked(engine: &Engine, wanted: &Subscription) -> Result<Option<BlockedHop>> {
    let path = tokio::time::timeout(LOOKUP_TIMEOUT, Box::pin(path(engine, wanted)));
    let path = path.await.context("the catalog is too slow to load")??;
    if path.len() < 2 {
        return Ok(None);
    }
    Ok(first_blocked(&path, &dry_run(engine, wanted).await?))
}

/// The versions that the Subscription would go through.
async fn path(engine: &Engine, wanted: &Subscription) -> Result<Vec<Version>> {
    for catalog in engine.catalogs.list().await? {
        let name = catalog.object.metadata.name.as_deref();
        if catalog.error.is_none() && wanted.catalog().is_none_or(|only| name == Some(only)) {
            engine.catalogs.poll(&catalog.object).await;
        }
    }
    let status = wanted.status.clone().unwrap_or_default();
    let observed = Box::pin(observe(engine, wanted, &status, Timestamp::now())).await?;
    let hops = match observed.choice {
        Some(Ok(choice)) => choice.hops,
        Some(Err(refusal @ Refusal::Unobserved(_))) => return Err(refusal.status_message().into()),
        // The controller refuses it too, before it starts anything.
        Some(Err(_)) | None => return Ok(Vec::new()),
    };
    // A transition that is under way comes first, unless another release supersedes it.
    let next = observed.next_release.and_then(Result::ok);
    let resumed = status.target.map(|target| target.release).filter(|target| {
        next.is_none_or(|next| next.bundle == target.bundle)
            && hops.first().is_none_or(|hop| hop.name != target.bundle)
    });
    let resumed = resumed.map(|release| release.version);
    Ok(resumed.into_iter().chain(hops.into_iter().map(|hop| hop.version)).collect())
}

/// `None` if the first hop is blocked: the controller judges that one, and the edit is reverted.
fn first_blocked(path: &[Version], dry_run: &DryRun) -> Option<BlockedHop> {
    let cause_of = |hop: &Version| {
        let mut findings = dry_run.preview.findings.iter();
        let finding =
            findings.find(|it| it.severity == Severity::Block && it.version.as_ref() == Some(hop));
        // The controller may be able to pull what this user cannot.
        let rejection = (dry_run.rejected_hop.as_ref())
            .filter(|(version, cause)| version == hop && !cause.reason.is_about_source());
        finding.map(ToString::to_string).or_else(|| Some(rejection?.1.to_string()))
    };
    let (at, cause) = path.iter().enumerate().find_map(|(at, hop)| Some((at, cause_of(hop)?)))?;
    let reachable = path[at.checked_sub(1)?].clone();
    Some(BlockedHop { reachable, version: path[at].clone(), cause })
}

#[cfg(test)]
mod tests {
    use oplift_api::{Check, Reason};
    use oplift_format::testing::v;

    use super::*;

    #[test]
    fn only_a_block_after_the_first_hop_refuses_the_path() {
        let path = ["1.1.0", "1.2.0", "1.3.0"].map(v);
        for (blocked, rejected, expected) in [
            (&[][..], None, None),
            (&["1.3.0"], None, Some("1.2.0")),
            (&["1.3.0", "1.2.0"], None, Some("1.1.0")),
            (&["1.1.0", "1.3.0"], None, None),
            (&[], Some(Reason::InvalidContent), Some("1.2.0")),
            (&[], Some(Reason::RegistryError), None),
        ] {
            let rejected_hop = rejected.map(|reason| (v("1.3.0"), reason.with_message("no")));
            let mut dry_run = DryRun { rejected_hop, ..DryRun::default() };
            let block = |hop: &&str| Check::DryRun.block(&"it", "no").for_version(&v(hop), &[]);
            dry_run.preview.findings.extend(blocked.iter().map(block));
            let reachable = first_blocked(&path, &dry_run).map(|hop| hop.reachable);
            assert_eq!(reachable, expected.map(v), "{blocked:?} {rejected:?}");
        }
    }
}
