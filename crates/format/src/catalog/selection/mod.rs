//! Selects a self-contained part of a catalog: the requested bundles, the upgrade paths between
//! them, and their dependencies.
//!
//! Upgrade edges are never invented. Bundles are added where a path needs them, and a request that
//! only a new edge could make valid is refused.

mod error;
mod filter;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    str::FromStr,
};

use oplift_api::{
    Requirement,
    text::{self, some_of},
    version::{Constraint, RangeError},
};

pub use self::error::SelectionError;
use super::{BundleEntry, Graph, Index, Node, Package};

/// `PACKAGE[:CHANNEL,...][@RANGE]`. An omitted part matches everything.
#[derive(Debug, Clone)]
pub struct PackageFilter {
    package: String,
    channels: Vec<String>,
    range: Option<Constraint>,
}

pub struct Selection<'a> {
    index: &'a Index,
    /// The bundles' names, by package and channel.
    kept: BTreeMap<&'a str, BTreeMap<&'a str, BTreeSet<&'a str>>>,
    /// How the result differs from the request, and why.
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
}

impl FromStr for PackageFilter {
    type Err = RangeError;

    fn from_str(text: &str) -> Result<Self, RangeError> {
        let (name, range) = match text.split_once('@') {
            Some((name, range)) => (name, Some(range)),
            None => (text, None),
        };
        let (package, channels) = name.split_once(':').unwrap_or((name, ""));
        Ok(Self {
            package: package.into(),
            channels: channels.split_terminator(',').map(String::from).collect(),
            range: range.map(str::parse).transpose()?,
        })
    }
}

impl<'a> Selection<'a> {
    pub fn new(index: &'a Index, choices: &[PackageFilter]) -> Result<Self, SelectionError> {
        let mut selection =
            Self { index, kept: BTreeMap::new(), notes: Vec::new(), warnings: Vec::new() };
        choices.iter().try_for_each(|choice| selection.add_matching(choice))?;
        let mut resolved = BTreeSet::new();
        loop {
            for (package, channel, graph) in selection.partial_channels() {
                selection.add_upgrade_paths(package, channel, &graph);
            }
            let mut unresolved = selection.bundles();
            unresolved
                .retain(|(package, bundle_entry)| resolved.insert((*package, &bundle_entry.name)));
            if unresolved.is_empty() {
                break;
            }
            // Newest first, since its providers often satisfy the older bundles too.
            unresolved.sort_by_cached_key(|(_, bundle_entry)| bundle_entry.order());
            for (package, bundle_entry) in unresolved.into_iter().rev() {
                selection.add_providers(package, bundle_entry);
            }
        }
        for (package, channel, graph) in selection.partial_channels() {
            selection.warn_of_stranded(package, channel, &graph);
        }
        Ok(selection)
    }

    pub fn has(&self, package: &str, bundle: &str) -> bool {
        self.kept.get(package).is_some_and(|kept| kept.values().any(|names| names.contains(bundle)))
    }

    pub fn is_everything(&self) -> bool {
        let has_all = |package: &Package| {
            package.channels.keys().all(|channel| self.names(&package.name, channel).is_some())
        };
        self.index.packages.values().all(has_all) && self.partial_channels().is_empty()
    }

    fn add_matching(
        &mut self,
        PackageFilter { package: name, channels, range }: &PackageFilter,
    ) -> Result<(), SelectionError> {
        let packages = &self.index.packages;
        let package = packages.get(name).ok_or_else(|| {
            let similar =
                text::closest(name, packages.keys().map(String::as_str)).map(String::from);
            SelectionError::UnknownPackage { name: name.clone(), similar }
        })?;
        if let Some(unknown) = channels.iter().find(|name| !package.channels.contains_key(*name)) {
            return Err(SelectionError::UnknownChannel {
                package: name.clone(),
                channel: unknown.clone(),
                known: package.channels.keys().cloned().collect(),
            });
        }
        let mut candidates = bundles_by_channel(package);
        candidates
            .retain(|(channel, _)| channels.is_empty() || channels.iter().any(|c| c == channel));
        let allowed: Vec<_> = (candidates.iter())
            .filter(|(_, bundle_entry)| {
                range.as_ref().is_none_or(|r| r.allows(&bundle_entry.version))
            })
            .collect();
        let unmatched = channels.iter().find(|c| !allowed.iter().any(|(channel, _)| channel == c));
        if allowed.is_empty() || unmatched.is_some() {
            candidates
                .retain(|(channel, _)| unmatched.is_none_or(|unmatched| unmatched == channel));
            let versions: BTreeSet<_> = candidates.iter().map(|(_, l)| &l.version).collect();
            return Err(SelectionError::NoVersionInRange {
                package: name.clone(),
                channel: unmatched.cloned(),
                available: versions.into_iter().rev().cloned().collect(),
            });
        }
        for (channel, bundle_entry) in allowed {
            self.keep(&package.name, channel, bundle_entry);
        }
        Ok(())
    }

    /// Adds intermediate bundles until selected bundles reach each other as they do in the full
    /// channel.
    fn add_upgrade_paths(&mut self, package: &'a str, channel: &'a str, graph: &Graph<'a>) {
        let mut starts = self.nodes(package, channel, graph);
        while let Some(start) = starts.pop().map(|node| node.entry) {
            let from = (start.name.as_str(), &start.version);
            let whole = graph.paths_from(from, |_, _| true);
            loop {
                let is_kept = |name: &str| self.is_in(package, channel, name);
                let left = graph.paths_from(from, |_, node| is_kept(&node.entry.name));
                let lost = whole.iter().filter(|(end, _)| is_kept(end) && !left.contains_key(*end));
                let Some((end, path)) = lost.min_by_key(|(_, path)| path.len()) else { break };
                let added: Vec<_> = path.iter().filter(|hop| !is_kept(&hop.name)).collect();
                self.notes.push(format!(
                    "adding {package} {}: the upgrade from {} to {end} in channel {channel} needs it",
                    some_of(added.iter().map(|hop| &hop.version)),
                    start.name,
                ));
                for hop in added {
                    self.keep(package, channel, hop);
                    starts.extend(graph.nodes.iter().find(|node| node.entry.name == hop.name));
                }
            }
        }
    }

    /// Adds a provider for each of a bundle's requirements, unless an equally good one is selected.
    fn add_providers(&mut self, dependent: &str, bundle_entry: &'a BundleEntry) {
        let requirements = &bundle_entry.dependencies.needs;
        for requirement in requirements {
            let others = self.index.packages.values().filter(|package| package.name != dependent);
            let candidates = others.flat_map(|package| {
                bundles_by_channel(package)
                    .into_iter()
                    .map(move |(channel, l)| (package, channel, l))
            });
            let meets = |package: &Package, provider: &BundleEntry, requirement: &Requirement| {
                requirement.is_met_by(
                    &package.name,
                    &provider.version,
                    &provider.dependencies.provides,
                )
            };
            let providers =
                candidates.filter(|(package, _, provider)| meets(package, provider, requirement));
            let best = providers.max_by_key(|(package, channel, provider)| {
                (
                    // Only one version of a package can run, so it must meet every requirement on
                    // it.
                    requirements
                        .iter()
                        .filter(|requirement| meets(package, provider, requirement))
                        .count(),
                    self.is_in(&package.name, channel, &provider.name),
                    self.names(&package.name, channel).is_some(),
                    *channel == package.default_channel,
                    provider.deprecation.is_none(),
                    provider.order(),
                )
            });
            let name = &bundle_entry.name;
            match best {
                Some((package, channel, provider)) => {
                    if self.keep(&package.name, channel, provider) {
                        self.notes.push(format!("adding {} {}: {name} needs {requirement}", package.name, provider.version));
                    }
                }
                None => self.warnings.push(format!(
                    "{name} needs {requirement}, which this catalog lacks; it must come from elsewhere"
                )),
            }
        }
    }

    fn warn_of_stranded(&mut self, package: &str, channel: &str, graph: &Graph<'a>) {
        let kept = self.nodes(package, channel, graph);
        let Some(newest) = kept.last() else { return };
        let older = graph.nodes.iter().map(|node| node.entry).rev();
        let stranded: Vec<_> = older
            .filter(|old| old.version < newest.entry.version)
            .filter(|old| !self.is_in(package, channel, &old.name))
            .filter(|old| !kept.iter().any(|node| node.succeeds(&old.name, &old.version)))
            .map(|old| &old.version)
            .collect();
        if !stranded.is_empty() {
            self.warnings.push(format!(
                "channel {channel} of {package} will have no upgrade path from {}; if one of them is installed, put it in the range",
                some_of(stranded)
            ));
        }
    }

    /// Selects a bundle. Returns whether it was not selected before.
    fn keep(&mut self, package: &'a str, channel: &'a str, bundle_entry: &'a BundleEntry) -> bool {
        self.kept.entry(package).or_default().entry(channel).or_default().insert(&bundle_entry.name)
    }

    fn names(&self, package: &str, channel: &str) -> Option<&BTreeSet<&'a str>> {
        self.kept.get(package)?.get(channel)
    }

    fn is_in(&self, package: &str, channel: &str, bundle: &str) -> bool {
        self.names(package, channel).is_some_and(|names| names.contains(bundle))
    }

    /// The kept nodes of a channel's graph.
    fn nodes<'g>(&self, package: &str, channel: &str, graph: &'g Graph<'a>) -> Vec<&'g Node<'a>> {
        graph.nodes.iter().filter(|node| self.is_in(package, channel, &node.entry.name)).collect()
    }

    fn bundles(&self) -> Vec<(&'a str, &'a BundleEntry)> {
        let all = self.index.packages.values().flat_map(|package| {
            package.bundles.values().map(|bundle_entry| (package.name.as_str(), bundle_entry))
        });
        all.filter(|(package, bundle_entry)| self.has(package, &bundle_entry.name)).collect()
    }

    /// The channels of which only a part is kept, each with its whole graph.
    fn partial_channels(&self) -> Vec<(&'a str, &'a str, Graph<'a>)> {
        let channels = self.kept.iter().flat_map(|(package, channels)| {
            channels.iter().map(move |(channel, names)| (*package, *channel, names.len()))
        });
        let cut = channels.filter_map(|(package, channel, kept)| {
            let graph = Graph::for_channel(self.index.packages.get(package)?, channel)?;
            (kept < graph.nodes.len()).then_some((package, channel, graph))
        });
        cut.collect()
    }
}

fn bundles_by_channel(package: &Package) -> Vec<(&str, &BundleEntry)> {
    if package.is_chart() {
        return package.bundles.values().map(|entry| (&*package.default_channel, entry)).collect();
    }
    let entries = package.channels.iter().flat_map(|(name, channel)| {
        channel.entries.iter().map(move |entry| (name.as_str(), &entry.name))
    });
    entries.filter_map(|(channel, name)| Some((channel, package.bundles.get(name)?))).collect()
}
