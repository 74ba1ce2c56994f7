//! Which stored rendering of a chart to use, and when to render it again.

use std::collections::{BTreeMap, BTreeSet};

use oplift_api::{
    IgnoreDifference, Release, Subscription, SubscriptionSpec, SubscriptionStatus, digest::Digest,
    kinds, labels,
};
use serde::{Deserialize, Serialize};

const REVISIONS_KEPT: usize = 10;

/// What is known of a stored rendering without reading it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Revision {
    pub release: Release,
    /// A digest of the values and the settings that it was rendered with.
    pub inputs: Digest,
    pub is_upgrade: bool,
    /// The Subscription's refresh request at the time.
    pub refresh: Option<String>,
    /// The APIs that the templates ask about, and whether each was served.
    pub apis: BTreeMap<String, bool>,
    /// The Secrets in the controller's namespace that held its values.
    pub values_secrets: BTreeSet<String>,
    /// The entries of `spec.ignoreDifferences` by which it has taken live values in place of random ones.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ignored_secrets: Vec<IgnoreDifference>,
    /// The uid of Helm's record, if it was taken from that and not rendered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub helm_record: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum RevisionChoice<'a> {
    Stored(&'a Revision),
    /// Render again, and keep to this revision if the result is the same.
    Refresh(&'a Revision),
    Render,
}

impl Revision {
    pub fn number(&self) -> u32 {
        self.release.revision().unwrap_or_default()
    }

    /// The digest of the stored rendering.
    pub fn rendering(&self) -> Option<&Digest> {
        self.release.chart.as_ref().map(|chart| &chart.rendering)
    }

    pub fn is(&self, release: &Release) -> bool {
        self.release.chart == release.chart
    }
}

/// The rendering for the archive `chart` and these inputs.
pub fn select<'a>(
    subscription: &Subscription,
    status: &SubscriptionStatus,
    stored: &'a [Revision],
    chart: &Digest,
    inputs: &Digest,
) -> RevisionChoice<'a> {
    if let Some(revision) = rolled_back_to(subscription, status, stored, inputs)
        && revision.release.digest == *chart
    {
        return RevisionChoice::Stored(revision);
    }
    let current = status.current();
    let is_usable = |it: &&Revision| {
        let spec = &subscription.spec;
        let is_pending = Some(it.number()) > current.and_then(Release::revision)
            && it.is_upgrade == status.has_run()
            && it.helm_record.is_none()
            && it.ignored_secrets == ignored_secrets(spec)
            && spec.namespace.as_ref().is_none_or(|name| *name == it.release.namespace);
        let is_in_use = current.into_iter().chain(&status.installed).any(|release| it.is(release));
        // Other values that come back are rendered anew, since `lookup` may find something else by now.
        let is_downgrade = current.is_some_and(|current| it.release.version < current.version);
        it.release.digest == *chart
            && it.inputs == *inputs
            && (is_pending || is_in_use || is_downgrade)
    };
    match stored.iter().filter(is_usable).max_by_key(|it| it.number()) {
        Some(revision) if asks_to_render_again(subscription, status, revision) => {
            RevisionChoice::Refresh(revision)
        }
        Some(revision) => RevisionChoice::Stored(revision),
        None => RevisionChoice::Render,
    }
}

/// `spec.rollback` ends when the operator has moved on, or has values that neither revision had.
fn rolled_back_to<'a>(
    subscription: &Subscription,
    status: &SubscriptionStatus,
    stored: &'a [Revision],
    inputs: &Digest,
) -> Option<&'a Revision> {
    let rollback = subscription.spec.rollback.as_ref()?;
    let ends = [rollback.from, rollback.to];
    let has_their_values =
        stored.iter().any(|it| ends.contains(&it.number()) && it.inputs == *inputs);
    let applies = has_their_values && ends.contains(&status.current()?.revision()?);
    stored.iter().find(|it| applies && it.number() == rollback.to)
}

/// The command line adds a refresh request to every edit, and an approval must not render anything.
fn asks_to_render_again(
    subscription: &Subscription,
    status: &SubscriptionStatus,
    revision: &Revision,
) -> bool {
    let request = labels::annotation(&subscription.metadata, labels::REFRESH);
    request.is_some()
        && request != status.refreshed.as_deref()
        && request != revision.refresh.as_deref()
        && status.target.is_none()
        && status.applied_generation == subscription.metadata.generation
}

pub fn ignored_secrets(spec: &SubscriptionSpec) -> Vec<IgnoreDifference> {
    spec.ignore_differences.iter().filter(|it| it.kind == kinds::SECRET.name).cloned().collect()
}

pub fn next_number(status: &SubscriptionStatus, stored: &[Revision]) -> u32 {
    let in_use = status.current().into_iter().chain(&status.installed);
    let numbers = in_use.filter_map(Release::revision).chain(stored.iter().map(Revision::number));
    numbers.max().unwrap_or(0).saturating_add(1)
}

/// The revisions to keep: those in use, and the newest of the others.
pub fn kept<'a>(status: &SubscriptionStatus, stored: &'a [Revision]) -> Vec<&'a Revision> {
    let is_in_use =
        |it: &Revision| status.current().into_iter().chain(&status.installed).any(|r| it.is(r));
    let installed = status.installed.as_ref().and_then(Release::revision);
    let mut newest_first: Vec<&Revision> = stored.iter().collect();
    newest_first.sort_by_key(|it| std::cmp::Reverse(it.number()));
    // Counted apart, so that attempts which are blocked cannot push the way back out.
    let (later, earlier): (Vec<_>, Vec<_>) =
        newest_first.into_iter().partition(|it| Some(it.number()) > installed);
    let newest = |revisions: Vec<&'a Revision>| {
        let ranked = revisions.into_iter().enumerate();
        ranked.filter(|(rank, it)| *rank < REVISIONS_KEPT || is_in_use(it)).map(|(_, it)| it)
    };
    newest(later).chain(newest(earlier)).collect()
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
    use kube_core::ResourceExt;
    use oplift_api::{ChartRevision, Rollback, Target};
    use oplift_format::testing::release;

    use super::*;

    fn revision(number: u32, version: &str, values: &str) -> Revision {
        let rendering = Digest::sha256(number.to_string());
        let chart = Some(ChartRevision { revision: number, rendering, app_version: None });
        Revision {
            release: Release { chart, digest: Digest::sha256(version), ..release(version) },
            inputs: Digest::sha256(values),
            is_upgrade: number > 1,
            refresh: None,
            apis: BTreeMap::new(),
            values_secrets: BTreeSet::new(),
            ignored_secrets: Vec::new(),
            helm_record: None,
        }
    }

    fn at(stored: &[Revision], installed: usize, target: Option<usize>) -> SubscriptionStatus {
        let release = |number: usize| stored[number - 1].release.clone();
        let started_at = Time(Timestamp::UNIX_EPOCH);
        SubscriptionStatus {
            installed: Some(release(installed)),
            target: target.map(|number| Target { release: release(number), started_at }),
            ..SubscriptionStatus::default()
        }
    }

    #[test]
    fn a_chart_is_rendered_only_for_a_new_version_or_new_values() {
        let stored = [(1, "1.0.0", "a"), (2, "2.0.0", "a"), (3, "2.0.0", "b"), (4, "3.0.0", "b")]
            .map(|(number, version, values)| revision(number, version, values));
        for (installed, target, rollback, version, values, expected) in [
            (3, None, None, "2.0.0", "b", Some(3)),
            (3, None, None, "3.0.0", "b", Some(4)),
            (3, None, None, "3.0.0", "c", None),
            (3, None, None, "2.0.0", "a", None),
            (3, None, None, "1.0.0", "a", Some(1)),
            (2, Some(3), None, "2.0.0", "a", Some(2)),
            (3, None, Some((3, 2)), "2.0.0", "b", Some(2)),
            (2, None, Some((3, 2)), "2.0.0", "b", Some(2)),
            (2, None, Some((3, 2)), "2.0.0", "c", None),
            (2, None, Some((3, 2)), "3.0.0", "b", Some(4)),
            (4, None, Some((3, 2)), "2.0.0", "b", Some(3)),
        ] {
            let rollback = rollback.map(|(from, to)| Rollback { from, to, sources: None });
            let subscription = Subscription::new(
                "db",
                SubscriptionSpec { rollback: rollback.clone(), ..SubscriptionSpec::default() },
            );
            let (chart, inputs) = (Digest::sha256(version), Digest::sha256(values));
            let status = at(&stored, installed, target);
            assert_eq!(
                select(&subscription, &status, &stored, &chart, &inputs),
                expected.map_or(RevisionChoice::Render, |it: usize| RevisionChoice::Stored(
                    &stored[it - 1]
                )),
                "{installed} {target:?} {rollback:?} {version} {values}"
            );
        }
    }

    #[test]
    fn a_refresh_renders_again_unless_it_comes_with_an_edit() {
        let stored = [revision(1, "1.0.0", "a")];
        let mut subscription = Subscription::new("db", SubscriptionSpec::default());
        subscription.annotations_mut().insert(labels::REFRESH.into(), "now".into());
        let status = SubscriptionStatus { applied_generation: Some(1), ..at(&stored, 1, None) };
        let selections = [1, 2].map(|generation| {
            subscription.metadata.generation = Some(generation);
            select(&subscription, &status, &stored, &stored[0].release.digest, &stored[0].inputs)
        });
        assert_eq!(
            selections,
            [RevisionChoice::Refresh(&stored[0]), RevisionChoice::Stored(&stored[0])]
        );
    }

    #[test]
    fn blocked_attempts_do_not_push_out_the_revisions_to_go_back_to() {
        let stored: Vec<Revision> = (1..=30).map(|number| revision(number, "1.0.0", "a")).collect();
        let numbers: Vec<u32> =
            kept(&at(&stored, 12, Some(13)), &stored).into_iter().map(Revision::number).collect();
        assert_eq!(numbers, (21..=30).rev().chain((3..=13).rev()).collect::<Vec<_>>());
    }
}
