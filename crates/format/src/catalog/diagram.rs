//! Prints upgrade graphs as Mermaid diagrams or as text.

use std::collections::BTreeMap;

use oplift_api::{text::some_of, version::Version};

use super::{Graph, Index, Node};

/// The part of a catalog to draw.
#[derive(Debug, Default)]
pub struct DiagramOptions<'a> {
    pub package: Option<&'a str>,
    /// A bundle name. If set, only its package is shown, without older bundles.
    pub minimum: Option<&'a str>,
    /// Whether Mermaid gets a dashed outline for skipped bundles. Text always marks them.
    pub mark_skipped: bool,
}

struct ChannelGraph<'a> {
    package: &'a str,
    channel: &'a str,
    is_default: bool,
    graph: Graph<'a>,
    minimum_version: Option<&'a Version>,
}

impl<'a> ChannelGraph<'a> {
    fn all(index: &'a Index, options: &DiagramOptions<'_>) -> Vec<Self> {
        let mut shown = Vec::new();
        for package in index.packages.values() {
            let minimum_version = options.minimum.and_then(|name| package.bundles.get(name));
            let is_selected = options.package.is_none_or(|name| name == package.name);
            if !is_selected || options.minimum.is_some() != minimum_version.is_some() {
                continue;
            }
            shown.extend(package.channels.keys().filter_map(|channel| {
                Some(Self {
                    package: &package.name,
                    channel,
                    is_default: *channel == package.default_channel,
                    graph: Graph::for_channel(package, channel)?,
                    minimum_version: minimum_version.map(|bundle_entry| &bundle_entry.version),
                })
            }));
        }
        shown
    }

    fn is_skipped(&self, name: &String) -> bool {
        self.graph.nodes.iter().any(|node| node.edges.skips.contains(name))
    }

    fn nodes(&self) -> impl DoubleEndedIterator<Item = &Node<'a>> {
        self.graph.nodes.iter().filter(|node| Some(&node.entry.version) >= self.minimum_version)
    }
}

pub fn mermaid(index: &Index, options: &DiagramOptions<'_>) -> String {
    let mut lines = vec!["graph LR".to_owned()];
    if options.mark_skipped {
        lines.push("  classDef skipped stroke-dasharray:4".into());
    }
    for package in ChannelGraph::all(index, options).chunk_by(|a, b| a.package == b.package) {
        lines.push(format!("  subgraph {}", quoted(package[0].package)));
        for shown in package {
            let prefix = format!("{}-{}", shown.package, shown.channel);
            let vertex = |name: &str| {
                format!("{}[{}]", identifier(&format!("{prefix}-{name}")), quoted(name))
            };
            lines.push(format!("    subgraph {}[{}]", identifier(&prefix), quoted(shown.channel)));
            for node in shown.nodes() {
                let edges = node.edges;
                let in_range =
                    shown.nodes().filter(|other| node.skips_by_range(&other.entry.version));
                let sources = [(&edges.replaces, "replace".to_owned())]
                    .into_iter()
                    .chain(edges.skips.iter().map(|name| (name, "skip".to_owned())))
                    .chain(in_range.map(|other| {
                        (&other.entry.name, quoted(&format!("skipRange({})", edges.skip_range)))
                    }));
                let target = vertex(&node.entry.name);
                let class = if options.mark_skipped && shown.is_skipped(&node.entry.name) {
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

/// Lists each channel from newest to oldest, with the versions that each bundle upgrades from.
pub fn text(index: &Index, options: &DiagramOptions<'_>) -> String {
    let mut blocks = Vec::new();
    for shown in ChannelGraph::all(index, options) {
        let versions: BTreeMap<&str, String> = index.packages[shown.package]
            .bundles
            .iter()
            .map(|(name, bundle_entry)| (name.as_str(), bundle_entry.version.to_string()))
            .collect();
        let short = |name: &String| versions.get(name.as_str()).unwrap_or(name).clone();
        let width = shown.nodes().map(|node| short(&node.entry.name).len()).max().unwrap_or(0);
        let dead_ends = shown.graph.dead_ends();
        let default = if shown.is_default { " (default)" } else { "" };
        let mut lines = vec![format!("{} / {}{default}", shown.package, shown.channel)];
        for node in shown.nodes().rev() {
            let bundle_entry = node.entry;
            let edges = node.edges;
            let mut notes = Vec::new();
            if shown.graph.head() == Some(bundle_entry) {
                notes.push("head".to_owned());
            }
            if !edges.replaces.is_empty() {
                notes.push(format!("replaces {}", short(&edges.replaces)));
            }
            if !edges.skips.is_empty() {
                notes.push(format!("skips {}", some_of(edges.skips.iter().map(short))));
            }
            if !edges.skip_range.is_empty() {
                notes.push(format!("skips {}", edges.skip_range));
            }
            if bundle_entry.deprecation.is_some() {
                notes.push("deprecated".to_owned());
            }
            if dead_ends.contains(&bundle_entry) {
                notes.push("NO WAY FORWARD".to_owned());
            }
            let bullet = if shown.is_skipped(&bundle_entry.name) { "│ ○" } else { "●  " };
            lines.push(
                format!("  {bullet} {:width$}  {}", short(&bundle_entry.name), notes.join("; "))
                    .trim_end()
                    .into(),
            );
        }
        blocks.push(lines.join("\n") + "\n");
    }
    blocks.join("\n")
}
