//! A channel's upgrade graph, used by the resolver, the validator and the diagrams.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use oplift_api::version::{CatalogRange, Version};

use super::{BundleEntry, Package, blob::ChannelEntry};
use crate::bundle::Edges;

pub struct Graph<'a> {
    /// From the oldest version to the newest.
    pub nodes: Vec<Node<'a>>,
    head: Option<usize>,
}

pub struct Node<'a> {
    pub entry: &'a BundleEntry,
    pub edges: &'a Edges,
    /// `None` if the range is absent or does not parse. OLM v0 and v1 also ignore a malformed
    /// range.
    skip_range: Option<CatalogRange>,
    is_major_step: bool,
}

/// The entries that no other entry replaces or skips. A valid channel has exactly one.
pub fn heads(entries: &[ChannelEntry]) -> Vec<&str> {
    let succeeded: BTreeSet<&str> = entries.iter().flat_map(|entry| entry.edges.named()).collect();
    let names = entries.iter().map(|entry| entry.name.as_str());
    names.filter(|name| !succeeded.contains(name)).collect()
}

impl Package {
    /// The head of the default channel.
    pub fn head(&self) -> Option<&BundleEntry> {
        Graph::for_channel(self, &self.default_channel)?.head()
    }
}

impl<'a> Graph<'a> {
    pub fn for_channel(package: &'a Package, channel: &str) -> Option<Self> {
        let channel = package.channels.get(channel)?;
        if package.is_chart() {
            return Some(Self::for_chart(package));
        }
        let node = |entry: &'a ChannelEntry| {
            Some(Node {
                entry: package.bundles.get(&entry.name)?,
                edges: &entry.edges,
                skip_range: entry.edges.skip_range.parse().ok(),
                is_major_step: channel.major_steps.contains(&entry.name),
            })
        };
        let mut nodes: Vec<Node<'a>> = channel.entries.iter().filter_map(node).collect();
        nodes.sort_by_cached_key(|node| node.entry.order());
        let heads = heads(&channel.entries);
        let head = nodes.iter().rposition(|node| heads.contains(&node.entry.name.as_str()));
        let head = head.or(nodes.len().checked_sub(1));
        Some(Self { nodes, head })
    }

    /// The head is the newest version that is no pre-release.
    fn for_chart(package: &'a Package) -> Self {
        static NO_EDGES: Edges =
            Edges { replaces: String::new(), skips: Vec::new(), skip_range: String::new() };
        let node = |entry| Node { entry, edges: &NO_EDGES, skip_range: None, is_major_step: true };
        let mut nodes: Vec<Node<'a>> = package.bundles.values().map(node).collect();
        nodes.sort_by_cached_key(|node| node.entry.order());
        let head = nodes.iter().rposition(|node| node.entry.version.pre.is_empty());
        Self { head: head.or(nodes.len().checked_sub(1)), nodes }
    }

    /// The channel's head, which need not be its highest version. If there are several, the newest.
    pub fn head(&self) -> Option<&'a BundleEntry> {
        Some(self.nodes.get(self.head?)?.entry)
    }

    /// The shortest upgrade path to each bundle reachable from the given one. Ties prefer newer
    /// versions. `may_enter` is called with each hop's starting version and its target.
    pub fn paths_from(
        &self,
        (name, version): (&str, &Version),
        may_enter: impl Fn(&Version, &Node<'a>) -> bool,
    ) -> BTreeMap<&'a str, Vec<&'a BundleEntry>> {
        let mut paths = BTreeMap::new();
        let mut queue = VecDeque::from([(name, version, Vec::new())]);
        while let Some((from, from_version, path)) = queue.pop_front() {
            for node in self.nodes.iter().rev() {
                let bundle_entry = node.entry;
                let is_new =
                    bundle_entry.name != name && !paths.contains_key(bundle_entry.name.as_str());
                if is_new && node.succeeds(from, from_version) && may_enter(from_version, node) {
                    let path = [&path[..], &[bundle_entry]].concat();
                    paths.insert(bundle_entry.name.as_str(), path.clone());
                    // Whatever follows a chart has been reached in one hop.
                    if bundle_entry.chart.is_none() {
                        queue.push_back((&bundle_entry.name, &bundle_entry.version, path));
                    }
                }
            }
        }
        paths
    }

    /// The bundles from which no path leads to the head.
    pub fn dead_ends(&self) -> Vec<&'a BundleEntry> {
        let mut unreached: Vec<&Node<'a>> = self.nodes.iter().collect();
        let mut reaching: Vec<&Node<'a>> =
            self.head.map(|head| unreached.remove(head)).into_iter().collect();
        while let Some(next) = reaching.pop() {
            reaching.extend(
                unreached
                    .extract_if(.., |node| next.succeeds(&node.entry.name, &node.entry.version)),
            );
        }
        unreached.into_iter().map(|node| node.entry).collect()
    }
}

impl Node<'_> {
    pub fn succeeds(&self, name: &str, version: &Version) -> bool {
        self.edges.named().any(|named| named == name)
            || self.skips_by_range(version)
            || (self.entry.chart.is_some() && *version < self.entry.version)
    }

    /// Whether `skipRange` covers `version`. Ranges such as `>=1.0.0` also match newer versions;
    /// those are excluded so that a range never causes a downgrade.
    pub fn skips_by_range(&self, version: &Version) -> bool {
        *version < self.entry.version
            && self.skip_range.as_ref().is_some_and(|range| range.contains(version))
    }

    /// Whether upgrading from `version` crosses a major version by an edge that oplift generated.
    pub fn is_unstated_major_step(&self, version: &Version) -> bool {
        self.is_major_step
            && version.major != self.entry.version.major
            && !self.skips_by_range(version)
    }
}
