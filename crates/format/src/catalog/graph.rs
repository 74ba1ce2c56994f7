//! A channel as a graph of upgrades. The resolver, the validator and the drawings share it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use oplift_api::version::{CatalogRange, Version};

use super::{BundleEntry, Package, blob::Entry};
use crate::bundle::Edges;

pub struct Graph<'a> {
    /// From the oldest version to the newest.
    pub nodes: Vec<Node<'a>>,
    head: Option<usize>,
}

pub struct Node<'a> {
    pub listing: &'a BundleEntry,
    pub edges: &'a Edges,
    /// Absent also where it does not parse, as in both OLMs.
    skip_range: Option<CatalogRange>,
    is_major_step: bool,
}

/// The entries that none replaces or skips. A valid channel has one.
pub fn heads(entries: &[Entry]) -> Vec<&str> {
    let succeeded: BTreeSet<&str> = entries.iter().flat_map(|entry| entry.edges.named()).collect();
    let names = entries.iter().map(|entry| entry.name.as_str());
    names.filter(|name| !succeeded.contains(name)).collect()
}

impl<'a> Graph<'a> {
    pub fn for_channel(package: &'a Package, channel: &str) -> Option<Self> {
        let channel = package.channels.get(channel)?;
        let node = |entry: &'a Entry| {
            Some(Node {
                listing: package.bundles.get(&entry.name)?,
                edges: &entry.edges,
                skip_range: entry.edges.skip_range.parse().ok(),
                is_major_step: channel.major_steps.contains(&entry.name),
            })
        };
        let mut nodes: Vec<Node<'a>> = channel.entries.iter().filter_map(node).collect();
        nodes.sort_by_cached_key(|node| node.listing.order());
        let heads = heads(&channel.entries);
        let head = nodes.iter().rposition(|node| heads.contains(&node.listing.name.as_str()));
        let head = head.or(nodes.len().checked_sub(1));
        Some(Self { nodes, head })
    }

    /// Where the channel leads, which need not be its highest version. Of several, the newest.
    pub fn head(&self) -> Option<&'a BundleEntry> {
        Some(self.nodes.get(self.head?)?.listing)
    }

    /// For each bundle that can be reached from the named one, the fewest hops to it; of equally
    /// short paths, the one through newer versions. `may_enter` sees a hop's start and end.
    pub fn paths_from(
        &self,
        (name, version): (&str, &Version),
        may_enter: impl Fn(&Version, &Node<'a>) -> bool,
    ) -> BTreeMap<&'a str, Vec<&'a BundleEntry>> {
        let mut paths = BTreeMap::new();
        let mut queue = VecDeque::from([(name, version, Vec::new())]);
        while let Some((from, from_version, path)) = queue.pop_front() {
            for node in self.nodes.iter().rev() {
                let listing = node.listing;
                let is_new = listing.name != name && !paths.contains_key(listing.name.as_str());
                if is_new && node.succeeds(from, from_version) && may_enter(from_version, node) {
                    let path = [&path[..], &[listing]].concat();
                    paths.insert(listing.name.as_str(), path.clone());
                    queue.push_back((&listing.name, &listing.version, path));
                }
            }
        }
        paths
    }

    /// The bundles from which no path leads to the head.
    pub fn dead_ends(&self) -> Vec<&'a BundleEntry> {
        let mut cut_off: Vec<&Node<'a>> = self.nodes.iter().collect();
        let mut reaching: Vec<&Node<'a>> =
            self.head.map(|head| cut_off.remove(head)).into_iter().collect();
        while let Some(next) = reaching.pop() {
            reaching.extend(
                cut_off.extract_if(.., |node| {
                    next.succeeds(&node.listing.name, &node.listing.version)
                }),
            );
        }
        cut_off.into_iter().map(|node| node.listing).collect()
    }
}

impl Node<'_> {
    pub fn succeeds(&self, name: &str, version: &Version) -> bool {
        self.edges.named().any(|named| named == name) || self.skips_by_range(version)
    }

    /// Published ranges such as `>=1.0.0` also cover later versions. That is never a way down.
    pub fn skips_by_range(&self, version: &Version) -> bool {
        *version < self.listing.version
            && self.skip_range.as_ref().is_some_and(|range| range.contains(version))
    }

    /// Whether coming from `version` would cross a major by an edge that the author never stated.
    pub fn is_unstated_major_step(&self, version: &Version) -> bool {
        self.is_major_step
            && version.major != self.listing.version.major
            && !self.skips_by_range(version)
    }
}
