//! Writes a selection as a standalone catalog.

use std::collections::BTreeSet;

use super::{Selection, SelectionError};
use crate::{
    catalog::{
        self, BundleEntry, Graph, Node,
        blob::{Blob, ChannelBlob, ChannelEntry},
        output::{self, Format},
        read,
    },
    diagnostic::Diagnostics,
    document::Whole,
    files::Files,
};

impl<'a> Selection<'a> {
    /// Builds a catalog with only the selected bundles. Fails if it would be invalid.
    pub fn filter(&mut self, files: &Files) -> Result<Files, SelectionError> {
        for (package, channel, graph) in self.partial_channels() {
            self.check_one_head(package, channel, &graph)?;
        }
        let mut blobs = Vec::new();
        // Parse errors matter only if they leave something missing, which validation reports below.
        let drop_unselected = |blob| match blob {
            Blob::Bundle(bundle) if !self.has(&bundle.package, &bundle.name) => None,
            blob => Some(blob),
        };
        read::for_each(files, Whole, drop_unselected, |located| blobs.extend(located.blob));
        let mut blobs: Vec<Blob> =
            blobs.into_iter().filter_map(|blob| self.filter_blob(blob)).collect();
        output::sort(&mut blobs);
        let filtered = Files::from([("catalog.json".into(), Format::Json.write(&blobs).into())]);
        let Ok(Diagnostics { errors, .. }) = catalog::validate(&filtered);
        if errors.is_empty() {
            return Ok(filtered);
        }
        Err(SelectionError::InvalidResult(errors.into_iter().map(|error| error.message).collect()))
    }

    fn check_one_head(
        &self,
        package: &str,
        channel: &str,
        graph: &Graph<'a>,
    ) -> Result<(), SelectionError> {
        let kept = self.nodes(package, channel, graph);
        let is_end = |end: &&BundleEntry| !kept.iter().any(|n| n.succeeds(&end.name, &end.version));
        let ends: Vec<&BundleEntry> = kept.iter().map(|node| node.entry).filter(is_end).collect();
        if ends.len() < 2 {
            return Ok(());
        }
        let onward: Vec<_> = ends
            .iter()
            .map(|end| graph.paths_from((&end.name, &end.version), |_, _| true))
            .collect();
        let mut bundles = graph.nodes.iter().map(|node| node.entry);
        let successor = bundles.find(|l| onward.iter().all(|paths| paths.contains_key(&*l.name)));
        Err(SelectionError::SeveralHeads {
            package: package.into(),
            channel: channel.into(),
            heads: ends.iter().map(|end| end.version.clone()).collect(),
            common_successor: successor.map(|l| l.version.clone()),
        })
    }

    fn filter_blob(&mut self, mut blob: Blob) -> Option<Blob> {
        if blob.package().is_empty() {
            return matches!(blob, Blob::Other(_)).then_some(blob);
        }
        let channels = self.kept.get(blob.package())?;
        match &mut blob {
            Blob::Package(package) if !channels.contains_key(&*package.default_channel) => {
                package.default_channel = (*channels.keys().next()?).into();
                self.notes.push(format!(
                    "the default channel of {} becomes {}",
                    package.name, package.default_channel
                ));
            }
            Blob::Channel(channel) => {
                let names = channels.get(&*channel.name)?;
                let before = channel.entries.len();
                let package = self.index.packages.get(&channel.package)?;
                // An entry whose bundle is missing stays, so that the gap is reported.
                channel.entries.retain(|ChannelEntry { name, .. }| {
                    names.contains(name.as_str()) || !package.bundles.contains_key(name)
                });
                if channel.entries.len() < before {
                    let graph = Graph::for_channel(package, &channel.name)?;
                    let kept = self.nodes(&package.name, &channel.name, &graph);
                    add_explicit_skips(channel, &kept);
                }
            }
            Blob::Deprecations(deprecations) => {
                deprecations.entries.retain(|entry| match entry.reference.schema.as_str() {
                    "olm.channel" => channels.contains_key(&*entry.reference.name),
                    "olm.bundle" => self.has(&deprecations.package, &entry.reference.name),
                    _ => true,
                });
                if deprecations.entries.is_empty() {
                    return None;
                }
            }
            _ => {}
        }
        Some(blob)
    }
}

/// OLM requires each entry to be skipped or to be on the head's `replaces` chain. Where filtering
/// breaks the chain, an existing edge (usually a `skipRange`) is repeated in `skips`.
fn add_explicit_skips(channel: &mut ChannelBlob, kept: &[&Node<'_>]) {
    let successor = |bundle: &BundleEntry| {
        kept.iter().rfind(|node| node.succeeds(&bundle.name, &bundle.version))
    };
    let mut covered: BTreeSet<&String> = kept.iter().flat_map(|node| &node.edges.skips).collect();
    let mut link = kept.iter().rfind(|node| successor(node.entry).is_none());
    while let Some(node) = link
        && covered.insert(&node.entry.name)
    {
        link = kept.iter().find(|earlier| earlier.entry.name == node.edges.replaces);
    }
    for uncovered in kept.iter().map(|node| node.entry).filter(|l| !covered.contains(&l.name)) {
        let successor = successor(uncovered).map(|node| &node.entry.name);
        if let Some(entry) = channel.entries.iter_mut().find(|entry| Some(&entry.name) == successor)
        {
            entry.edges.skips.push(uncovered.name.clone());
        }
    }
}
