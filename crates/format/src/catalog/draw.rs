//! Upgrade graphs, as Mermaid and as text.

use std::collections::BTreeMap;

use oplift_api::version::Version;

use super::{Graph, Index, Node};

/// The part of a catalog to draw.
#[derive(Debug, Default)]
pub struct Selection<'a> {
    pub package: Option<&'a str>,
    /// The name of a bundle; older ones of its package are left out, and other packages too.
    pub minimum: Option<&'a str>,
    /// Whether Mermaid gets a dashed outline for skipped bundles. Text always marks them.
    pub mark_skipped: bool,
}

struct Drawn<'a> {
    package: &'a str,
    channel: &'a str,
    is_default: bool,
    graph: Graph<'a>,
    floor: Option<&'a Version>,
}

impl<'a> Drawn<'a> {
    fn all(index: &'a Index, selection: &Selection<'_>) -> Vec<Self> {
        let mut drawn = Vec::new();
        for package in index.packages.values() {
            let floor = selection.minimum.and_then(|name| package.bundles.get(name));
            let is_selected = selection.package.is_none_or(|name| name == package.name);
            if !is_selected || selection.minimum.is_some() != floor.is_some() {
                continue;
            }
            drawn.extend(package.channels.keys().filter_map(|channel| {
                Some(Self {
                    package: &package.name,
                    channel,
                    is_default: *channel == package.default_channel,
                    graph: Graph::for_channel(package, channel)?,
                    floor: floor.map(|listing| &listing.version),
                })
            }));
        }
        drawn
    }

    fn is_skipped(&self, name: &String) -> bool {
        self.graph.nodes.iter().any(|node| node.edges.skips.contains(name))
    }

    fn nodes(&self) -> impl DoubleEndedIterator<Item = &Node<'a>> {
        self.graph.nodes.iter().filter(|node| Some(&node.listing.version) >= self.floor)
    }
}

pub fn mermaid(index: &Index, selection: &Selection<'_>) -> String {
    let mut lines = vec!["graph LR".to_owned()];
    lines.extend(selection.mark_skipped.then(|| "  classDef skipped stroke-dasharray:4".into()));
    for package in Drawn::all(index, selection).chunk_by(|a, b| a.package == b.package) {
        lines.push(format!("  subgraph {}", quoted(package[0].package)));
        for drawn in package {
            let prefix = format!("{}-{}", drawn.package, drawn.channel);
            let vertex = |name: &str| {
                format!("{}[{}]", identifier(&format!("{prefix}-{name}")), quoted(name))
            };
            lines.push(format!("    subgraph {}[{}]", identifier(&prefix), quoted(drawn.channel)));
            for node in drawn.nodes() {
                let edges = node.edges;
                let in_range =
                    drawn.nodes().filter(|other| node.skips_by_range(&other.listing.version));
                let sources = [(&edges.replaces, "replace".to_owned())]
                    .into_iter()
                    .chain(edges.skips.iter().map(|name| (name, "skip".to_owned())))
                    .chain(in_range.map(|other| {
                        (&other.listing.name, quoted(&format!("skipRange({})", edges.skip_range)))
                    }));
                let target = vertex(&node.listing.name);
                let class = if selection.mark_skipped && drawn.is_skipped(&node.listing.name) {
                    ":::skipped"
                } else {
                    ""
                };
                lines.push(format!("      {target}{class}"));
                let sources = sources.filter(|(name, _)| !name.is_empty());
                lines.extend(
                    sources.map(|(name, label)| {
                        format!("      {}-- {label} --> {target}", vertex(name))
                    }),
                );
            }
            lines.push("    end".into());
        }
        lines.push("  end".into());
    }
    lines.join("\n") + "\n"
}

fn identifier(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && !"-._".contains(c), "_")
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('"', "#quot;").replace('\n', " "))
}

/// Each channel from its newest version down, with the versions that each upgrades from.
pub fn text(index: &Index, selection: &Selection<'_>) -> String {
    let mut blocks = Vec::new();
    for drawn in Drawn::all(index, selection) {
        let versions: BTreeMap<&str, String> = index.packages[drawn.package]
            .bundles
            .iter()
            .map(|(name, listing)| (name.as_str(), listing.version.to_string()))
            .collect();
        let short = |name: &String| versions.get(name.as_str()).unwrap_or(name).clone();
        let width = drawn.nodes().map(|node| short(&node.listing.name).len()).max().unwrap_or(0);
        let dead_ends = drawn.graph.dead_ends();
        let default = if drawn.is_default { " (default)" } else { "" };
        let mut lines = vec![format!("{} / {}{default}", drawn.package, drawn.channel)];
        for Node { listing, edges, .. } in drawn.nodes().rev() {
            let notes = [
                (drawn.graph.head() == Some(listing)).then(|| "head".to_owned()),
                (!edges.replaces.is_empty())
                    .then(|| format!("replaces {}", short(&edges.replaces))),
                (!edges.skips.is_empty()).then(|| {
                    format!("skips {}", oplift_api::text::some_of(edges.skips.iter().map(short)))
                }),
                (!edges.skip_range.is_empty()).then(|| format!("skips {}", edges.skip_range)),
                listing.deprecation.as_ref().map(|_| "deprecated".to_owned()),
                dead_ends.contains(listing).then(|| "NO WAY FORWARD".to_owned()),
            ];
            let notes: Vec<String> = notes.into_iter().flatten().collect();
            let bullet = if drawn.is_skipped(&listing.name) { "│ ○" } else { "●  " };
            lines.push(
                format!("  {bullet} {:width$}  {}", short(&listing.name), notes.join("; "))
                    .trim_end()
                    .into(),
            );
        }
        blocks.push(lines.join("\n") + "\n");
    }
    blocks.join("\n")
}
