//! Going back to a stored revision of a chart, with the values that it had.

use anyhow::{Result, bail};
use oplift_api::{
    InstallPlan, Phase, Reason, Release, Rollback, Subscription, conditions, text, version::Version,
};
use oplift_core::chart::revision::Revision;

use crate::engine::{Engine, charts::values};

/// Which revision the user asks for. With neither field, it is the last one that worked.
#[derive(Clone, Copy)]
pub struct WantedRevision<'a> {
    pub version: Option<&'a Version>,
    pub revision: Option<u32>,
}

/// Edits the spec to name that revision, and returns its version. `None` if no revision of the
/// wanted version is stored, so that the chart has to come from the Catalog.
pub async fn edit(
    engine: &Engine,
    subscription: &mut Subscription,
    plans: &[InstallPlan],
    wanted: WantedRevision<'_>,
) -> Result<Option<Version>> {
    let status = subscription.status.clone().unwrap_or_default();
    let (Some(from), Some(installed)) =
        (status.current().and_then(Release::revision), &status.installed)
    else {
        return Ok(None);
    };
    let mut stored = engine.charts.list(subscription).await?.revisions;
    stored.sort_by_key(Revision::number);
    let completed = plans
        .iter()
        .filter(|plan| plan.status.as_ref().is_some_and(|it| it.phase == Phase::Complete));
    let history: Vec<u32> = completed.filter_map(|plan| plan.spec.revision).collect();
    let was_installed = |it: &Revision| it.is(installed) || history.contains(&it.number());
    // Not simply the number before, which an earlier rollback may have rejected.
    let predecessor =
        history.iter().take_while(|number| **number != from).last().filter(|it| **it < from);
    let ready = conditions::find(&status.conditions, conditions::READY);
    let is_refused = [Reason::Blocked, Reason::InvalidContent, Reason::InvalidSpec]
        .iter()
        .any(|reason| ready.is_some_and(|ready| reason.is_reason_of(ready)));
    let mut earlier = stored.iter().filter(|it| it.number() < from);
    let found = match wanted {
        WantedRevision { revision: Some(number), .. } => {
            stored.iter().find(|it| it.number() == number && number <= from)
        }
        WantedRevision { version: Some(version), .. } => {
            let Some(found) =
                earlier.rfind(|it| it.release.version == *version && was_installed(it))
            else {
                return Ok(None);
            };
            Some(found)
        }
        _ if status.target.is_some() || is_refused => stored.iter().find(|it| it.is(installed)),
        _ => earlier
            .clone()
            .rfind(|it| predecessor.map_or(was_installed(it), |number| it.number() == *number)),
    };
    let Some((revision, rendering)) = found.and_then(|it| Some((it, it.rendering()?))) else {
        let known = earlier.map(|it| format!("{} ({})", it.number(), it.release.version));
        bail!(
            "{} has no such revision to go back to; name one with --revision, or a version with --to. The stored ones before {from} are: {}",
            subscription.name(),
            text::some_of(known)
        );
    };
    let sources = engine.charts.rendering(rendering).await?.value_sources;
    let (spec, release) = (&mut subscription.spec, &revision.release);
    (spec.values_from, spec.values) = (sources.values_from, sources.values);
    let sources = Some(values::sources_version(&engine.charts, spec).await?);
    spec.rollback = Some(Rollback { from, to: revision.number(), sources });
    spec.uploaded_chart = release.catalog.is_empty().then(|| release.digest.clone());
    if release.catalog != installed.catalog || spec.catalog.is_some() {
        spec.catalog = Some(release.catalog.clone()).filter(|name| !name.is_empty());
    }
    Ok(Some(release.version.clone()))
}
