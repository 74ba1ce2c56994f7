//! Builds an [`Index`] from a catalog's blobs, and reports references between them that are broken.

use std::collections::{BTreeMap, BTreeSet};

use oplift_api::text;

use super::{
    blob::{Blob, ChannelBlob, DeprecationsBlob, IndexMask, InvalidIdentity, PackageBlob},
    edges::MAJOR_STEPS,
    index::{BundleEntry, Channel, Index, Package},
    intern::Interner,
    read,
    tree::Tree,
};
use crate::{
    diagnostic::{Diagnostic, Location},
    files::Files,
    property,
};

impl Index {
    /// Indexes every valid blob, and returns diagnostics for the rest.
    pub fn read<C: Tree>(catalog: &C) -> Result<(Self, Vec<Diagnostic>), C::Error> {
        let mut builder = IndexBuilder::default();
        let interner = Interner::default();
        let unreadable = read::scan(
            catalog,
            IndexMask,
            |blob| IndexItem::from_blob(blob, &interner),
            |located| builder.add(located.location, located.blob),
        )?;
        let (index, invalid) = builder.finish();
        Ok((index, [unreadable, invalid].concat()))
    }

    /// Like [`Self::read`], for files in memory.
    pub fn from_files(files: &Files) -> (Self, Vec<Diagnostic>) {
        let Ok(indexed) = Self::read(files);
        indexed
    }

    /// Like [`Self::read`], for parsed blobs. Diagnostics use `origin` as the file name.
    pub fn from_blobs(blobs: Vec<Blob>, origin: &str) -> (Self, Vec<Diagnostic>) {
        let mut builder = IndexBuilder::default();
        let interner = Interner::default();
        for blob in blobs {
            builder.add(Location::file(origin), IndexItem::from_blob(blob, &interner));
        }
        builder.finish()
    }
}

/// The part of a blob that the index needs.
#[derive(Clone)]
pub enum IndexItem {
    Package { name: String, default_channel: String },
    Channel(ChannelBlob),
    Bundle { package: String, bundle_entry: Box<BundleEntry> },
    InvalidBundle { name: String, cause: InvalidIdentity },
    Deprecations(DeprecationsBlob),
    Ignored,
}

impl IndexItem {
    pub fn from_blob(blob: Blob, interner: &Interner) -> Self {
        match blob {
            Blob::Package(PackageBlob { name, default_channel, .. }) => {
                Self::Package { name, default_channel }
            }
            Blob::Channel(channel) => Self::Channel(channel),
            Blob::Bundle(bundle) => match BundleEntry::from_blob(&bundle) {
                Ok(mut bundle_entry) => {
                    interner.share(&mut bundle_entry.dependencies);
                    Self::Bundle { package: bundle.package, bundle_entry: bundle_entry.into() }
                }
                Err(cause) => Self::InvalidBundle { name: bundle.name, cause },
            },
            Blob::Deprecations(deprecations) => Self::Deprecations(deprecations),
            Blob::Other(_) => Self::Ignored,
        }
    }
}

/// Collects items in any order, and links them in `finish`.
#[derive(Default)]
pub struct IndexBuilder {
    packages: Vec<(Location, String, String)>,
    channels: Vec<(Location, ChannelBlob)>,
    bundles: Vec<(Location, String, Box<BundleEntry>)>,
    deprecations: Vec<DeprecationsBlob>,
    /// Bundles already reported as invalid, so their channel entries are not reported again.
    invalid_bundles: BTreeSet<String>,
    diagnostics: Vec<Diagnostic>,
}

impl IndexBuilder {
    pub fn add(&mut self, location: Location, part: IndexItem) {
        match part {
            IndexItem::Package { name, default_channel } => {
                self.packages.push((location, name, default_channel))
            }
            IndexItem::Channel(channel) => self.channels.push((location, channel)),
            IndexItem::Bundle { package, bundle_entry } => {
                self.bundles.push((location, package, bundle_entry))
            }
            IndexItem::InvalidBundle { name, cause } => {
                self.diagnostics.push(location.diagnostic(format!("bundle {name}: {cause}")));
                self.invalid_bundles.insert(name);
            }
            IndexItem::Deprecations(deprecations) => self.deprecations.push(deprecations),
            IndexItem::Ignored => {}
        }
    }

    pub fn finish(mut self) -> (Index, Vec<Diagnostic>) {
        let mut packages = BTreeMap::new();
        let mut report = |location: &Location, message: String| {
            self.diagnostics.push(location.diagnostic(message))
        };
        let undeclared =
            |package: &str| format!("its package {package:?} has no olm.package document; add one");
        for (location, name, default_channel) in &self.packages {
            let package = Package {
                name: name.clone(),
                default_channel: default_channel.clone(),
                ..Package::default()
            };
            if packages.insert(name.clone(), package).is_some() {
                report(location, format!("package {name} is defined twice; remove one"));
            }
        }
        for (location, package, bundle_entry) in self.bundles {
            let name = bundle_entry.name.clone();
            let Some(package) = packages.get_mut(&package) else {
                report(&location, format!("bundle {name}: {}", undeclared(&package)));
                continue;
            };
            if package.bundles.insert(name.clone(), *bundle_entry).is_some() {
                report(&location, format!("bundle {name} is defined twice; remove one"));
            }
        }
        for (location, ChannelBlob { name, package, entries, properties }) in self.channels {
            let Some(package) = packages.get_mut(&package) else {
                report(&location, format!("channel {name}: {}", undeclared(&package)));
                continue;
            };
            let is_known =
                |name| package.bundles.contains_key(name) || self.invalid_bundles.contains(name);
            for entry in entries.iter().filter(|entry| !is_known(&entry.name)) {
                report(
                    &location,
                    format!(
                        "channel {name} lists {:?}, which has no olm.bundle document; add one, or remove the entry",
                        entry.name
                    ),
                );
            }
            let channel = Channel {
                entries,
                major_steps: property::values(&properties, MAJOR_STEPS).pop().unwrap_or_default(),
                deprecation: None,
            };
            if package.channels.insert(name.clone(), channel).is_some() {
                report(
                    &location,
                    format!("channel {name} of {} is defined twice; remove one", package.name),
                );
            }
        }
        for (location, name, default) in &self.packages {
            if let Some(package) =
                packages.get(name).filter(|package| !package.channels.contains_key(default))
            {
                let channels = text::some_of(package.channels.keys());
                report(
                    location,
                    format!(
                        "package {name}: defaultChannel is {default:?}, but its channels are: {channels}"
                    ),
                );
            }
        }
        for deprecations in self.deprecations {
            if let Some(package) = packages.get_mut(&deprecations.package) {
                deprecate(package, deprecations);
            }
        }
        (Index { packages }, self.diagnostics)
    }
}

fn deprecate(package: &mut Package, deprecations: DeprecationsBlob) {
    for entry in deprecations.entries {
        let name = &entry.reference.name;
        let notice = match entry.reference.schema.as_str() {
            "olm.package" => Some(&mut package.deprecation),
            "olm.channel" => package.channels.get_mut(name).map(|channel| &mut channel.deprecation),
            "olm.bundle" => package.bundles.get_mut(name).map(|bundle| &mut bundle.deprecation),
            _ => None,
        };
        if let Some(notice) = notice {
            *notice = Some(entry.message.trim().into());
        }
    }
}
