//! From the installed version to the best one that a Subscription allows.

use oplift_api::{
    Reason, Release,
    conditions::StatusMessage,
    text,
    version::{self, Version},
};
use oplift_format::catalog::{BundleEntry, Graph, Node, Package};

use super::VersionPolicy;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct UpgradePath<'a> {
    /// In order. A first install is one hop, and none means that there is nothing to do.
    pub hops: Vec<&'a BundleEntry>,
    /// A newer version that the hops do not lead to, and why not.
    pub held_back: Option<(&'a BundleEntry, StatusMessage)>,
}

pub fn upgrade_path<'a>(
    package: &'a Package,
    wish: &VersionPolicy,
    veto: Veto<'_>,
    from: Option<&Release>,
) -> Result<UpgradePath<'a>, StatusMessage> {
    let channel = wish.channel_in(package);
    let graph = Graph::for_channel(package, channel).ok_or_else(|| {
        Reason::UnknownChannel.with_message(format!(
            "{} has no channel {channel:?}; set spec.channel to one of: {}",
            package.name,
            text::some_of(package.channels.keys())
        ))
    })?;
    let search = Search { package, channel, graph, wish, veto };
    let hops = match from {
        None => vec![search.best_usable(|_| true).ok_or_else(|| search.nothing_usable())?],
        Some(from) => search.upgrade(position(from))?,
    };
    let end = hops.last().map(|hop| (hop.name.as_str(), &hop.version));
    let end = end.or(from.map(position));
    let held_back = end.and_then(|end| search.held_back(end));
    Ok(UpgradePath { hops, held_back })
}

/// Why a bundle cannot be had here, in words that go on from its version. Asking may be costly.
pub type Veto<'a> = &'a dyn Fn(&BundleEntry) -> Option<String>;

type Position<'a> = (&'a str, &'a Version);

fn position(release: &Release) -> Position<'_> {
    (&release.bundle, &release.version)
}

struct Search<'a, 'b> {
    package: &'a Package,
    channel: &'b str,
    graph: Graph<'a>,
    wish: &'b VersionPolicy,
    veto: Veto<'b>,
}

impl<'a> Search<'a, '_> {
    fn allowed(&self) -> impl Iterator<Item = &'a BundleEntry> {
        let listings = self.graph.nodes.iter().map(|node| node.listing);
        listings.filter(move |listing| {
            self.wish.allows(&listing.version) && self.wish.is_within_ceiling(&listing.version)
        })
    }

    fn best_usable(&self, among: impl Fn(&BundleEntry) -> bool) -> Option<&'a BundleEntry> {
        let mut listings: Vec<&BundleEntry> =
            self.allowed().filter(|listing| among(listing)).collect();
        listings.sort_by_cached_key(|listing| self.rank(listing));
        listings.into_iter().rfind(|listing| self.incompatibility(listing).is_none())
    }

    fn incompatibility(&self, listing: &BundleEntry) -> Option<StatusMessage> {
        let incompatibility = (self.veto)(listing)?;
        Some(
            Reason::Blocked.with_message(format!(
                "{} {} {incompatibility}",
                self.package.name, listing.version
            )),
        )
    }

    fn is_head(&self, name: &str) -> bool {
        self.graph.head().is_some_and(|head| head.name == name)
    }

    fn best(&self, listings: impl Iterator<Item = &'a BundleEntry>) -> Option<&'a BundleEntry> {
        listings.max_by_key(|listing| self.rank(listing))
    }

    /// The head is best, else the newest; deprecated bundles come last.
    fn rank(&self, listing: &BundleEntry) -> impl Ord + use<> {
        (listing.deprecation.is_none(), self.is_head(&listing.name), listing.order())
    }

    fn upgrade(
        &self,
        from @ (name, version): Position<'_>,
    ) -> Result<Vec<&'a BundleEntry>, StatusMessage> {
        if let Some(jump) = self.jump(version) {
            let onward = self.upgrade((&jump.name, &jump.version)).unwrap_or_default();
            return Ok([vec![jump], onward].concat());
        }
        let satisfied = self.wish.allows(version);
        if satisfied && self.is_head(name) {
            return Ok(Vec::new());
        }
        let mut paths = self.graph.paths_from(from, |start, node| {
            // From inside a range, a version outside it lies on the way only if it was excluded on purpose.
            let version = &node.listing.version;
            let excluded = satisfied
                && !self.wish.allows(version)
                && !self.wish.allows(&version::core(version));
            !excluded
                && self.incompatibility(node.listing).is_none()
                && !self.needs_asking(start, node)
        });
        let is_ahead = |listing: &BundleEntry| {
            !satisfied || listing.version >= *version || self.is_head(&listing.name)
        };
        let reachable = self
            .best_usable(|listing| paths.contains_key(listing.name.as_str()) && is_ahead(listing));
        match (reachable, self.best_usable(|_| true)) {
            (Some(end), _) => Ok(paths.remove(end.name.as_str()).unwrap_or_default()),
            (None, _) if satisfied => Ok(Vec::new()),
            (None, Some(wanted)) => Err(self.why_unreached(from, wanted)),
            (None, None) => Err(self.nothing_usable()),
        }
    }

    fn needs_asking(&self, start: &Version, node: &Node<'_>) -> bool {
        self.wish.range.is_none() && node.is_unstated_major_step(start)
    }

    /// A jump down is taken only to where the range ends, or the graph would lead up again at once.
    fn jump(&self, from: &Version) -> Option<&'a BundleEntry> {
        let to = self.wish.jump_to.as_ref()?;
        let listing = self
            .graph
            .nodes
            .iter()
            .map(|node| node.listing)
            .rfind(|listing| listing.version == *to)?;
        let destination =
            self.best_usable(|_| true).filter(|_| self.incompatibility(listing).is_none())?;
        let on_the_way = from < to && *to <= destination.version;
        (on_the_way || (from != to && destination.version == *to && !self.wish.allows(from)))
            .then_some(listing)
    }

    fn held_back(&self, end: Position<'_>) -> Option<(&'a BundleEntry, StatusMessage)> {
        let is_newer = |listing: &&BundleEntry| listing.version > *end.1 && !self.is_head(end.0);
        if let Some(wanted) = self.best(self.allowed()).filter(is_newer) {
            return Some((wanted, self.why_unreached(end, wanted)));
        }
        let head = self.graph.head().filter(is_newer)?;
        let range = self.wish.range.as_ref().filter(|range| !range.allows(&head.version))?;
        let message = format!(
            "{} is available, outside spec.version ({range}); change that to upgrade",
            head.version
        );
        Some((head, Reason::OutOfRange.with_message(message)))
    }

    fn why_unreached(&self, from: Position<'_>, wanted: &BundleEntry) -> StatusMessage {
        let (start, input, channel) = (from.1, &wanted.version, self.channel);
        let unrestricted = self.graph.paths_from(from, |_, _| true).remove(wanted.name.as_str());
        let on_the_way = unrestricted.iter().flatten().copied().chain([wanted]);
        if let Some(incompatibility) = on_the_way.clone().find_map(|hop| self.incompatibility(hop))
        {
            return incompatibility;
        }
        let jump = format!("set spec.upgrade.ignoreGraphTo to {input}");
        match (unrestricted.as_ref(), &self.wish.range) {
            (Some(_), None) => Reason::OutOfRange.with_message(format!(
                "{input} is a new major version, and its bundle states no upgrade from {start}; to go there, set spec.version to \"^{}\"",
                input.major
            )),
            (Some(path), Some(range)) => Reason::NoUpgradePath.with_message(format!(
                "the way from {start} to {input} leads through {}, which spec.version ({range}) does not all allow; widen it, or {jump}",
                text::some_of(path.iter().map(|hop| &hop.version))
            )),
            (None, _) if input < start => Reason::NoUpgradePath.with_message(format!(
                "going from {start} to {input} is a downgrade; set spec.version to allow {start}, or if the operator supports it, {jump}"
            )),
            (None, _) => Reason::NoUpgradePath.with_message(format!(
                "channel {channel} has no upgrade path from {start} to {input}; choose a channel that has one, or if the operator supports the jump, {jump}"
            )),
        }
    }

    fn nothing_usable(&self) -> StatusMessage {
        if let Some(incompatibility) =
            self.best(self.allowed()).and_then(|listing| self.incompatibility(listing))
        {
            return incompatibility;
        }
        let (package, channel) = (self.package, self.channel);
        let range = self.wish.range.as_ref().map_or("*".into(), ToString::to_string);
        let versions =
            text::some_of(self.graph.nodes.iter().rev().map(|node| &node.listing.version));
        let has_it = |name: &&String| {
            Graph::for_channel(package, name).is_some_and(|graph| {
                graph.nodes.iter().any(|n| self.wish.allows(&n.listing.version))
            })
        };
        let elsewhere = package
            .channels
            .keys()
            .find(has_it)
            .map(|other| format!(", or set spec.channel to {other}"));
        Reason::UnknownVersion.with_message(format!(
            "channel {channel} of {} has no version that matches {range:?}; set spec.version to one of: {versions}{}",
            package.name,
            elsewhere.unwrap_or_default()
        ))
    }
}
