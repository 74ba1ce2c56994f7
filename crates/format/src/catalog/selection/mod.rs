//! A part of a catalog that stands alone: what was chosen, the upgrades between, and what it needs.
//!
//! No upgrade edge is ever made up. Bundles are added where a path needs them, and a choice that
//! only a new edge could make valid is refused.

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

use super::{BundleEntry, Graph, Index, Node, Package};

/// `PACKAGE[:CHANNEL,...][@RANGE]`. What is left out stands for all.
#[derive(Debug, Clone)]
pub struct Choice {
    package: String,
    channels: Vec<String>,
    range: Option<Constraint>,
}

pub struct Selection<'a> {
    index: &'a Index,
    /// The bundles' names, by package and channel.
    kept: BTreeMap<&'a str, BTreeMap<&'a str, BTreeSet<&'a str>>>,
    /// What differs from the choice, and why.
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
}

impl FromStr for Choice {
    type Err = RangeError;

    fn from_str(text: &str) -> Result<Self, RangeError> {
        let (name, range) = text.split_once('@').map_or((text, None), |(a, b)| (a, Some(b)));
        let (package, channels) = name.split_once(':').unwrap_or((name, ""));
        Ok(Self {
            package: package.into(),
            channels: channels.split_terminator(',').map(String::from).collect(),
            range: range.map(str::parse).transpose()?,
        })
    }
}

impl<'a> Selection<'a> {
    pub fn new(index: &'a Index, choices: &[Choice]) -> Result<Self, String> {
        let mut selection =
            Self { index, kept: BTreeMap::new(), notes: Vec::new(), warnings: Vec::new() };
        choices.iter().try_for_each(|choice| selection.choose(choice))?;
        let mut supplied = BTreeSet::new();
        loop {
            for (package, channel, graph) in selection.cut_channels() {
                selection.connect(package, channel, &graph);
            }
            let mut fresh = selection.listings();
            fresh.retain(|(package, listing)| supplied.insert((*package, &listing.name)));
            if fresh.is_empty() {
                break;
            }
            // The newest first, as older ones may well do with the same providers.
            fresh.sort_by_cached_key(|(_, listing)| listing.order());
            fresh
                .into_iter()
                .rev()
                .for_each(|(package, listing)| selection.supply(package, listing));
        }
        for (package, channel, graph) in selection.cut_channels() {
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
        self.index.packages.values().all(has_all) && self.cut_channels().is_empty()
    }

    fn choose(&mut self, Choice { package: name, channels, range }: &Choice) -> Result<(), String> {
        let packages = &self.index.packages;
        let package = packages.get(name).ok_or_else(|| {
            match text::closest(name, packages.keys().map(String::as_str)) {
                Some(similar) => format!("there is no package {name:?}; did you mean {similar}?"),
                None => format!("there is no package {name:?}; `oplift list packages` names them"),
            }
        })?;
        if let Some(unknown) = channels.iter().find(|name| !package.channels.contains_key(*name)) {
            let known = some_of(package.channels.keys());
            return Err(format!("{name} has no channel {unknown:?}; its channels are: {known}"));
        }
        let mut offered = listings_by_channel(package);
        offered.retain(|(channel, _)| channels.is_empty() || channels.iter().any(|c| c == channel));
        let allowed: Vec<_> = (offered.iter())
            .filter(|(_, listing)| range.as_ref().is_none_or(|r| r.allows(&listing.version)))
            .collect();
        let unmatched = channels.iter().find(|c| !allowed.iter().any(|(channel, _)| channel == c));
        if allowed.is_empty() || unmatched.is_some() {
            offered.retain(|(channel, _)| unmatched.is_none_or(|unmatched| unmatched == channel));
            let versions: BTreeSet<_> = offered.iter().map(|(_, l)| &l.version).collect();
            return Err(format!(
                "{}{name} has no version in the range; choose from: {}",
                unmatched.map(|channel| format!("channel {channel} of ")).unwrap_or_default(),
                some_of(versions.into_iter().rev())
            ));
        }
        for (channel, listing) in allowed {
            self.keep(&package.name, channel, listing);
        }
        Ok(())
    }

    /// Adds bundles until each kept one leads to every other that it leads to in the whole channel.
    fn connect(&mut self, package: &'a str, channel: &'a str, graph: &Graph<'a>) {
        let mut starts = self.nodes(package, channel, graph);
        while let Some(start) = starts.pop().map(|node| node.listing) {
            let from = (start.name.as_str(), &start.version);
            let whole = graph.paths_from(from, |_, _| true);
            loop {
                let is_kept = |name: &str| self.is_in(package, channel, name);
                let left = graph.paths_from(from, |_, node| is_kept(&node.listing.name));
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
                    starts.extend(graph.nodes.iter().find(|node| node.listing.name == hop.name));
                }
            }
        }
    }

    /// Adds one provider for each of a bundle's needs, unless one as good is there.
    fn supply(&mut self, dependent: &str, listing: &'a BundleEntry) {
        let needs = &listing.contract.needs;
        for need in needs {
            let others = self.index.packages.values().filter(|package| package.name != dependent);
            let offered = others.flat_map(|package| {
                listings_by_channel(package)
                    .into_iter()
                    .map(move |(channel, l)| (package, channel, l))
            });
            let meets = |package: &Package, provider: &BundleEntry, need: &Requirement| {
                need.is_met_by(&package.name, &provider.version, &provider.contract.provides)
            };
            let providers = offered.filter(|(package, _, provider)| meets(package, provider, need));
            let best = providers.max_by_key(|(package, channel, provider)| {
                (
                    // Only one version of a package can run, so it has to meet all needs of it.
                    needs.iter().filter(|need| meets(package, provider, need)).count(),
                    self.is_in(&package.name, channel, &provider.name),
                    self.names(&package.name, channel).is_some(),
                    *channel == package.default_channel,
                    provider.deprecation.is_none(),
                    provider.order(),
                )
            });
            let name = &listing.name;
            match best {
                Some((package, channel, provider)) => {
                    if self.keep(&package.name, channel, provider) {
                        let (package, version) = (&package.name, &provider.version);
                        self.notes.push(format!("adding {package} {version}: {name} needs {need}"));
                    }
                }
                None => self.warnings.push(format!(
                    "{name} needs {need}, which this catalog lacks; it must come from elsewhere"
                )),
            }
        }
    }

    fn warn_of_stranded(&mut self, package: &str, channel: &str, graph: &Graph<'a>) {
        let kept = self.nodes(package, channel, graph);
        let Some(newest) = kept.last() else { return };
        let older = graph.nodes.iter().map(|node| node.listing).rev();
        let stranded: Vec<_> = older
            .filter(|old| old.version < newest.listing.version)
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

    /// Whether it is new.
    fn keep(&mut self, package: &'a str, channel: &'a str, listing: &'a BundleEntry) -> bool {
        self.kept.entry(package).or_default().entry(channel).or_default().insert(&listing.name)
    }

    fn names(&self, package: &str, channel: &str) -> Option<&BTreeSet<&'a str>> {
        self.kept.get(package)?.get(channel)
    }

    fn is_in(&self, package: &str, channel: &str, bundle: &str) -> bool {
        self.names(package, channel).is_some_and(|names| names.contains(bundle))
    }

    /// The kept nodes of a channel's graph.
    fn nodes<'g>(&self, package: &str, channel: &str, graph: &'g Graph<'a>) -> Vec<&'g Node<'a>> {
        graph.nodes.iter().filter(|node| self.is_in(package, channel, &node.listing.name)).collect()
    }

    fn listings(&self) -> Vec<(&'a str, &'a BundleEntry)> {
        let all = self.index.packages.values().flat_map(|package| {
            package.bundles.values().map(|listing| (package.name.as_str(), listing))
        });
        all.filter(|(package, listing)| self.has(package, &listing.name)).collect()
    }

    /// The channels of which only a part is kept, each with its whole graph.
    fn cut_channels(&self) -> Vec<(&'a str, &'a str, Graph<'a>)> {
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

fn listings_by_channel(package: &Package) -> Vec<(&str, &BundleEntry)> {
    let entries = package.channels.iter().flat_map(|(name, channel)| {
        channel.entries.iter().map(move |entry| (name.as_str(), &entry.name))
    });
    entries.filter_map(|(channel, name)| Some((channel, package.bundles.get(name)?))).collect()
}
