//! Finds the hops from the installed version to the best version that a Subscription allows.

use oplift_api::{
    Reason, Release,
    conditions::{Reportable, StatusMessage},
    version::{self, Version},
};
use oplift_format::catalog::{BundleEntry, Graph, Node, Package};

use super::{build, chart, error::UpgradePathError, version_policy::VersionPolicy};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct UpgradePath<'a> {
    /// The upgrades in order. A first install is one hop. Empty if there is nothing to do.
    pub hops: Vec<&'a BundleEntry>,
    /// A newer version that the hops do not lead to, and why not.
    pub held_back: Option<(&'a BundleEntry, StatusMessage)>,
}

pub fn upgrade_path<'a>(
    package: &'a Package,
    policy: &VersionPolicy,
    find_incompatibility: IncompatibilityCheck<'_>,
    from: Option<&Release>,
) -> Result<UpgradePath<'a>, UpgradePathError> {
    let search = PathSearch::new(package, policy, find_incompatibility)?;
    let hops = match from {
        None => vec![search.best_usable(|_| true).ok_or_else(|| search.no_usable_version(None))?],
        Some(from) => chart::with_minors(package, policy, from, search.upgrade(position(from))?),
    };
    Ok(search.path(hops, from))
}

/// The path of a first install over the resources that the release `kept` left. It is that of an
/// upgrade from that release, or else that release again.
pub fn reinstall_path<'a>(
    package: &'a Package,
    policy: &VersionPolicy,
    find_incompatibility: IncompatibilityCheck<'_>,
    kept: &Release,
) -> Result<UpgradePath<'a>, UpgradePathError> {
    let search = PathSearch::new(package, policy, find_incompatibility)?;
    let mut hops = chart::with_minors(package, policy, kept, search.upgrade(position(kept))?);
    if hops.is_empty() {
        let is_same_version = |it: &BundleEntry| it.version.cmp_precedence(&kept.version).is_eq();
        let same = (search.best_usable(|it| it.name == kept.bundle && is_same_version(it)))
            .or_else(|| {
                search.best_usable(|it| is_same_version(it) && !policy.is_unapproved_rebuild(it))
            });
        hops.push(same.ok_or_else(|| match search.best_usable(|_| true) {
            Some(wanted) => search.explain_unreachable(position(kept), wanted),
            None => search.no_usable_version(None),
        })?);
    }
    Ok(search.path(hops, None))
}

/// Returns why a bundle cannot be installed in this cluster, as text that follows its version in a
/// sentence. Calls can be expensive.
pub type IncompatibilityCheck<'a> = &'a dyn Fn(&BundleEntry) -> Option<String>;

type Position<'a> = (&'a str, &'a Version);

fn position(release: &Release) -> Position<'_> {
    (&release.bundle, &release.version)
}

struct PathSearch<'a, 'b> {
    package: &'a Package,
    channel: String,
    graph: Graph<'a>,
    policy: &'b VersionPolicy,
    find_incompatibility: IncompatibilityCheck<'b>,
}

impl<'a, 'b> PathSearch<'a, 'b> {
    fn new(
        package: &'a Package,
        policy: &'b VersionPolicy,
        find_incompatibility: IncompatibilityCheck<'b>,
    ) -> Result<Self, UpgradePathError> {
        let channel = policy.channel_in(package).to_owned();
        let Some(graph) = Graph::for_channel(package, &channel) else {
            return Err(UpgradePathError::UnknownChannel {
                package: package.name.clone(),
                channel,
                known: package.channels.keys().cloned().collect(),
            });
        };
        Ok(Self { package, channel, graph, policy, find_incompatibility })
    }

    fn path(&self, hops: Vec<&'a BundleEntry>, from: Option<&Release>) -> UpgradePath<'a> {
        let end = hops.last().map(|hop| (hop.name.as_str(), &hop.version));
        let held_back = end.or(from.map(position)).and_then(|end| self.held_back(end));
        UpgradePath { hops, held_back }
    }

    fn is_allowed(&self, (name, version): Position<'_>) -> bool {
        let is_build = |pin: &Version| {
            pin == version
                || self.package.bundles.get(name).is_some_and(|it| build::is_named(it, pin))
        };
        self.policy.allows(version) && self.policy.pinned_build().is_none_or(is_build)
    }

    fn allowed(&self) -> impl Iterator<Item = &'a BundleEntry> {
        let entries = self.graph.nodes.iter().map(|node| node.entry);
        entries.filter(move |entry| {
            self.policy.allows_bundle(entry) && self.policy.is_within_ceiling(&entry.version)
        })
    }

    fn best_usable(&self, among: impl Fn(&BundleEntry) -> bool) -> Option<&'a BundleEntry> {
        let mut entries: Vec<&BundleEntry> = self.allowed().filter(|entry| among(entry)).collect();
        entries.sort_by_cached_key(|entry| self.rank(entry));
        entries.into_iter().rfind(|entry| self.incompatibility(entry).is_none())
    }

    fn incompatibility(&self, entry: &BundleEntry) -> Option<UpgradePathError> {
        let cause = (self.find_incompatibility)(entry)?;
        Some(UpgradePathError::Incompatible {
            package: self.package.name.clone(),
            version: entry.version.clone(),
            cause,
        })
    }

    fn is_head(&self, name: &str) -> bool {
        self.graph.head().is_some_and(|head| head.name == name)
    }

    fn best(&self, entries: impl Iterator<Item = &'a BundleEntry>) -> Option<&'a BundleEntry> {
        entries.max_by_key(|entry| self.rank(entry))
    }

    /// Bundles that are not deprecated rank highest, then the channel's head, then the newest.
    fn rank(&self, entry: &BundleEntry) -> impl Ord + use<> {
        (entry.deprecation.is_none(), self.is_head(&entry.name), entry.order())
    }

    fn upgrade(
        &self,
        from @ (name, version): Position<'_>,
    ) -> Result<Vec<&'a BundleEntry>, UpgradePathError> {
        if let Some(jump) = self.jump(from) {
            let onward = self.upgrade((&jump.name, &jump.version)).unwrap_or_default();
            return Ok([vec![jump], onward].concat());
        }
        let satisfied = self.is_allowed(from);
        // A pin stays on the installed build.
        if satisfied && (self.is_head(name) || self.policy.is_pin()) {
            return Ok(Vec::new());
        }
        let mut paths = self.graph.paths_from(from, |start, node| {
            // If the installed version is in the range, avoid hops that the range excludes. A
            // pre-release is not excluded if the range allows its release.
            let version = &node.entry.version;
            let excluded = satisfied
                && !self.policy.allows(version)
                && !self.policy.allows(&version::core(version));
            !excluded
                && !self.policy.is_unapproved_rebuild(node.entry)
                && self.incompatibility(node.entry).is_none()
                && !self.needs_explicit_range(start, node)
        });
        let is_ahead = |entry: &BundleEntry| {
            !satisfied || entry.version >= *version || self.is_head(&entry.name)
        };
        let reachable =
            self.best_usable(|entry| paths.contains_key(entry.name.as_str()) && is_ahead(entry));
        match (reachable, self.best_usable(|_| true)) {
            (Some(end), _) => {
                let mut hops = paths.remove(end.name.as_str()).unwrap_or_default();
                // A pin will stay on the first of its builds that is reached.
                if self.policy.is_pin()
                    && let Some(first) = hops.iter().position(|hop| self.policy.allows_bundle(hop))
                {
                    hops.truncate(first + 1);
                }
                Ok(hops)
            }
            (None, _) if satisfied => Ok(Vec::new()),
            (None, wanted) => {
                let error = match wanted {
                    Some(wanted) => self.explain_unreachable(from, wanted),
                    None => self.no_usable_version(Some(from)),
                };
                Err(self.with_hop_before(error, paths.into_values().flatten()))
            }
        }
    }

    /// Offers the last usable hop on the way to an incompatible version. A dependent may need that
    /// hop for its own upgrade, which then ends the incompatibility.
    fn with_hop_before(
        &self,
        mut error: UpgradePathError,
        usable: impl Iterator<Item = &'a BundleEntry>,
    ) -> UpgradePathError {
        if let UpgradePathError::Incompatible { version, cause, .. } = &mut error {
            let mut hops: Vec<&BundleEntry> = usable.filter(|hop| hop.version < *version).collect();
            hops.sort_by_key(|hop| &hop.version);
            let leads_there = |hop: &&BundleEntry| {
                let onward = self.graph.paths_from((&hop.name, &hop.version), |_, _| true);
                onward.values().filter_map(|path| path.last()).any(|end| end.version == *version)
            };
            if let Some(BundleEntry { version: hop, .. }) = hops.into_iter().rfind(leads_there) {
                *cause =
                    format!("{cause}. To go as far as possible first, set spec.version to {hop}");
            }
        }
        error
    }

    fn needs_explicit_range(&self, start: &Version, node: &Node<'_>) -> bool {
        self.policy.range.is_none() && node.is_unstated_major_step(start)
    }

    /// The bundle of `spec.upgrade.ignoreGraphTo`, if it applies. A downgrade must end at the best
    /// version in the range, or the next reconcile would upgrade again.
    fn jump(&self, at @ (name, from): Position<'_>) -> Option<&'a BundleEntry> {
        let named = self.policy.jump_to.as_ref()?;
        let entries = self.graph.nodes.iter().map(|node| node.entry);
        let entry = entries
            .filter(|entry| build::is_named(entry, named))
            .max_by_key(|entry| self.policy.allows_bundle(entry))?;
        let destination = self.best_usable(|_| true)?;
        if (entry.name == name && entry.version == *from) || self.incompatibility(entry).is_some() {
            return None;
        }
        let to = &entry.version;
        let is_upgrade = from < to && *to <= destination.version;
        let ends_range = from != to && destination.version == *to && !self.policy.allows(from);
        // A pin stays wherever it lands, so any of its builds will do.
        let ends_pin = self.policy.is_pin()
            && self.policy.allows_bundle(entry)
            && (from != to || !self.is_allowed(at));
        (is_upgrade || ends_range || ends_pin).then_some(entry)
    }

    fn held_back(&self, end: Position<'_>) -> Option<(&'a BundleEntry, StatusMessage)> {
        let is_newer = |entry: &&BundleEntry| entry.version > *end.1 && !self.is_head(end.0);
        if !self.policy.is_pin()
            && let Some(wanted) = self.best(self.allowed()).filter(is_newer)
        {
            return Some((wanted, self.explain_unreachable(end, wanted).status_message()));
        }
        let range = self.policy.range.as_ref()?;
        let head = self.graph.head().filter(is_newer).filter(|head| !range.allows(&head.version));
        let outside = head.map(|head| {
            format!(
                "{} is available, outside spec.version ({range}); change that to upgrade",
                head.version
            )
        });
        let rebuild = self.newer_build(end);
        let pinned = rebuild.map(|entry| {
            let name = build::with_release(entry);
            // Only a range can choose a bundle that has no build of its own to name.
            let value =
                if name.build.is_empty() { format!(">={name} <={name}") } else { name.to_string() };
            format!(
                "{name} is a newer build, and a pin stays on the installed one; to take it, set spec.version to \"{value}\""
            )
        });
        let message = outside.into_iter().chain(pinned).collect::<Vec<_>>().join(". ");
        Some((head.or(rebuild)?, Reason::OutOfRange.with_message(message)))
    }

    /// The best build of a pinned version, if that is not the one at `end`.
    fn newer_build(&self, (name, version): Position<'_>) -> Option<&'a BundleEntry> {
        let entries = self.graph.nodes.iter().map(|node| node.entry);
        let best = self.best(entries.filter(|entry| self.policy.allows(&entry.version)))?;
        let is_newer = match self.package.bundles.get(name) {
            Some(own) => best.name != own.name && best.order() >= own.order(),
            None => build::with_release(best) > *version,
        };
        (self.policy.is_pin() && is_newer).then_some(best)
    }

    fn explain_unreachable(&self, from: Position<'_>, wanted: &BundleEntry) -> UpgradePathError {
        let unrestricted = self.graph.paths_from(from, |_, _| true).remove(wanted.name.as_str());
        let on_the_way = unrestricted.iter().flatten().copied().chain([wanted]);
        if let Some(incompatibility) = on_the_way.clone().find_map(|hop| self.incompatibility(hop))
        {
            return incompatibility;
        }
        let from = from.1.clone();
        let to = build::distinct_version(wanted, Some(&from));
        match (unrestricted.as_ref(), &self.policy.range) {
            (Some(_), None) => UpgradePathError::NewMajorVersion { from, to },
            (Some(path), Some(range)) => UpgradePathError::HopOutOfRange {
                from: from.into(),
                to: to.into(),
                hops: path.iter().map(|hop| hop.version.clone()).collect(),
                range: range.to_string(),
            },
            (None, _) if to < from => UpgradePathError::Downgrade { from, to },
            (None, _) => UpgradePathError::NoPath { channel: self.channel.clone(), from, to },
        }
    }

    /// The versions that a pin would reach, newest first. If there is none, all of the channel's.
    fn versions_to_offer(&self, from: Option<Position<'_>>) -> Vec<Version> {
        let is_usable = |entry: &BundleEntry| self.incompatibility(entry).is_none();
        let paths =
            from.map(|from| (from.0, self.graph.paths_from(from, |_, it| is_usable(it.entry))));
        let is_reached = |entry: &&BundleEntry| match &paths {
            Some((name, paths)) => entry.name == *name || paths.contains_key(entry.name.as_str()),
            None => is_usable(entry),
        };
        let all = self.graph.nodes.iter().rev().map(|node| node.entry);
        let mut offered: Vec<&BundleEntry> = all.clone().filter(is_reached).collect();
        if offered.is_empty() {
            offered.extend(all);
        }
        offered.into_iter().map(|entry| entry.version.clone()).collect()
    }

    fn no_usable_version(&self, from: Option<Position<'_>>) -> UpgradePathError {
        if let Some(incompatibility) =
            self.best(self.allowed()).and_then(|entry| self.incompatibility(entry))
        {
            return incompatibility;
        }
        let package = self.package;
        let range = self.policy.range.as_ref().map_or("*".into(), ToString::to_string);
        let has_allowed_version = |name: &&String| {
            Graph::for_channel(package, name)
                .is_some_and(|graph| graph.nodes.iter().any(|n| self.policy.allows_bundle(n.entry)))
        };
        UpgradePathError::UnknownVersion {
            package: package.name.clone(),
            channel: self.channel.clone(),
            range,
            available: self.versions_to_offer(from),
            matching_channel: package.channels.keys().find(has_allowed_version).cloned(),
        }
    }
}
