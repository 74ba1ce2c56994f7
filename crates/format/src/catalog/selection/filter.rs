//! Writing a selection out as a catalog of its own.

use std::collections::BTreeSet;

use oplift_api::text::some_of;

use super::Selection;
use crate::{
    catalog::{
        self, BundleEntry, Graph, Node,
        blob::{Blob, ChannelBlob, Entry},
        output::{self, Format},
        read,
    },
    diagnostic::Diagnostics,
    document::Whole,
    files::Files,
};

impl<'a> Selection<'a> {
    /// The catalog of just this selection, if it is a valid one.
    pub fn filter(&mut self, files: &Files) -> Result<Files, String> {
        for (package, channel, graph) in self.cut_channels() {
            self.check_one_head(package, channel, &graph)?;
        }
        let mut blobs = Vec::new();
        // What cannot be read matters only if it leaves a gap, and that is found below.
        let unless_left_out = |blob| match blob {
            Blob::Bundle(bundle) if !self.has(&bundle.package, &bundle.name) => None,
            blob => Some(blob),
        };
        read::for_each(files, Whole, unless_left_out, |located| blobs.extend(located.blob));
        let mut blobs: Vec<Blob> = blobs.into_iter().filter_map(|blob| self.cut(blob)).collect();
        output::sort(&mut blobs);
        let filtered = Files::from([("catalog.json".into(), Format::Json.write(&blobs).into())]);
        let Ok(Diagnostics { errors, .. }) = catalog::validate(&filtered);
        if errors.is_empty() {
            return Ok(filtered);
        }
        Err(format!(
            "the filtered catalog would not be valid: {}. Choose otherwise, or give --keep-catalog",
            some_of(errors.iter().map(|error| &error.message))
        ))
    }

    fn check_one_head(
        &self,
        package: &str,
        channel: &str,
        graph: &Graph<'a>,
    ) -> Result<(), String> {
        let kept = self.nodes(package, channel, graph);
        let is_end = |end: &&BundleEntry| !kept.iter().any(|n| n.succeeds(&end.name, &end.version));
        let ends: Vec<&BundleEntry> = kept.iter().map(|node| node.listing).filter(is_end).collect();
        if ends.len() < 2 {
            return Ok(());
        }
        let onward: Vec<_> = ends
            .iter()
            .map(|end| graph.paths_from((&end.name, &end.version), |_, _| true))
            .collect();
        let mut listings = graph.nodes.iter().map(|node| node.listing);
        let way_out = match listings
            .find(|l| onward.iter().all(|paths| paths.contains_key(&*l.name)))
        {
            Some(join) => format!("add {}, to which they all lead, or keep only one", join.version),
            None => "keep only one of them".into(),
        };
        Err(format!(
            "channel {channel} of {package} would end in several versions with no upgrade path between them, {}; {way_out}",
            some_of(ends.iter().map(|end| &end.version))
        ))
    }

    fn cut(&mut self, mut blob: Blob) -> Option<Blob> {
        if blob.package().is_empty() {
            return matches!(blob, Blob::Other(_)).then_some(blob);
        }
        let channels = self.kept.get(blob.package())?;
        match &mut blob {
            Blob::Package(package) if !channels.contains_key(&*package.default_channel) => {
                package.default_channel = (*channels.keys().next()?).into();
                let (name, default) = (&package.name, &package.default_channel);
                self.notes.push(format!("the default channel of {name} becomes {default}"));
            }
            Blob::Channel(channel) => {
                let (names, before) = (channels.get(&*channel.name)?, channel.entries.len());
                let package = self.index.packages.get(&channel.package)?;
                // An entry whose bundle is missing stays, so that the gap is reported.
                channel.entries.retain(|Entry { name, .. }| {
                    names.contains(name.as_str()) || !package.bundles.contains_key(name)
                });
                if channel.entries.len() < before {
                    let graph = Graph::for_channel(package, &channel.name)?;
                    let kept = self.nodes(&package.name, &channel.name, &graph);
                    spell_out_edges(channel, &kept);
                }
            }
            Blob::Deprecations(deprecations) => {
                deprecations.entries.retain(|entry| match entry.reference.schema.as_str() {
                    "olm.channel" => channels.contains_key(&*entry.reference.name),
                    "olm.bundle" => self.has(&deprecations.package, &entry.reference.name),
                    _ => true,
                });
                deprecations.entries.first()?;
            }
            _ => {}
        }
        Some(blob)
    }
}

/// OLM wants each entry to be skipped, or on the head's chain of `replaces`. Where a cut breaks the
/// chain, an edge that is there anyway, as a rule by `skipRange`, is repeated in `skips`.
fn spell_out_edges(channel: &mut ChannelBlob, kept: &[&Node<'_>]) {
    let successor =
        |of: &BundleEntry| kept.iter().rfind(|node| node.succeeds(&of.name, &of.version));
    let mut settled: BTreeSet<&String> = kept.iter().flat_map(|node| &node.edges.skips).collect();
    let mut link = kept.iter().rfind(|node| successor(node.listing).is_none());
    while let Some(node) = link.filter(|node| settled.insert(&node.listing.name)) {
        link = kept.iter().find(|earlier| earlier.listing.name == node.edges.replaces);
    }
    for loose in kept.iter().map(|node| node.listing).filter(|l| !settled.contains(&l.name)) {
        let successor = successor(loose).map(|node| &node.listing.name);
        if let Some(entry) = channel.entries.iter_mut().find(|entry| Some(&entry.name) == successor)
        {
            entry.edges.skips.push(loose.name.clone());
        }
    }
}
