//! The little of a catalog that choosing a version needs. This is what the controller keeps.

use std::collections::{BTreeMap, BTreeSet};

use oplift_api::{
    Gvk, json, text,
    version::{self, Version},
};
use semver::Prerelease;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Graph,
    blob::{Blob, BundleBlob, ChannelBlob, DeprecationsBlob, Entry, IndexMask, PackageBlob},
    edges::MAJOR_STEPS,
    intern::{self, InternedDependencies, Interner},
    read,
    tree::Tree,
};
use crate::{
    diagnostic::{Diagnostic, Location},
    files::Files,
    property, requirements,
};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Index {
    pub packages: BTreeMap<String, Package>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Package {
    pub name: String,
    pub default_channel: String,
    pub channels: BTreeMap<String, Channel>,
    #[serde(deserialize_with = "intern::stored_listings")]
    pub bundles: BTreeMap<String, BundleEntry>,
    pub deprecation: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Channel {
    pub entries: Vec<Entry>,
    /// Entries whose `replaces` oplift made up across a major version.
    pub major_steps: BTreeSet<String>,
    pub deprecation: Option<String>,
}

/// One bundle.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct BundleEntry {
    pub name: String,
    pub version: Version,
    /// Orders rebuilds of one version.
    pub release: String,
    pub image: String,
    pub display_name: String,
    pub summary: String,
    pub min_kube_version: Option<Version>,
    pub native_apis: Vec<Gvk>,
    pub contract: InternedDependencies,
    pub deprecation: Option<String>,
}

impl Index {
    /// Indexes all that is sound, and returns the faults of the rest.
    pub fn read<C: Tree>(catalog: &C) -> Result<(Self, Vec<Diagnostic>), C::Error> {
        let mut builder = Builder::default();
        let pool = Interner::default();
        let unreadable = read::scan(
            catalog,
            IndexMask,
            |blob| Part::from_blob(blob, &pool),
            |it| builder.add(it.place, it.blob),
        )?;
        let (index, unsound) = builder.finish();
        Ok((index, [unreadable, unsound].concat()))
    }

    /// The same for files in memory.
    pub fn from_files(files: &Files) -> (Self, Vec<Diagnostic>) {
        let Ok(indexed) = Self::read(files);
        indexed
    }

    /// The same for blobs that are in no file. `origin` stands in for one in messages.
    pub fn from_blobs(blobs: Vec<Blob>, origin: &str) -> (Self, Vec<Diagnostic>) {
        let (mut builder, pool) = (Builder::default(), Interner::default());
        for blob in blobs {
            builder.add(Location::file(origin), Part::from_blob(blob, &pool));
        }
        builder.finish()
    }

    pub fn bundle_count(&self) -> usize {
        self.packages.values().map(|package| package.bundles.len()).sum()
    }
}

impl Package {
    /// Where the default channel leads.
    pub fn head(&self) -> Option<&BundleEntry> {
        Graph::for_channel(self, &self.default_channel)?.head()
    }
}

impl BundleEntry {
    fn from_blob(blob: &BundleBlob) -> Result<Self, String> {
        let identity = blob.identity()?;
        if identity.package_name != blob.package {
            return Err(format!(
                "its olm.package property names {:?}, not {:?}",
                identity.package_name, blob.package
            ));
        }
        let version = identity.version.parse();
        let version = version.map_err(|error| {
            format!("{:?} is not a semantic version ({error})", identity.version)
        })?;
        let listed = property::of_kind(&blob.properties, property::CSV_METADATA).next();
        let csv = if listed.is_none() { blob.csv().unwrap_or_default() } else { Value::Null };
        let (spec, annotations) = match listed {
            Some(metadata) => (&metadata.value, &metadata.value["annotations"]),
            None => (&csv["spec"], &csv["metadata"]["annotations"]),
        };
        let summary = json::text(&annotations["description"]).lines().next().unwrap_or_default();
        Ok(Self {
            name: blob.name.clone(),
            contract: requirements::from_properties(&blob.package, &version, &blob.properties)
                .into(),
            version,
            release: identity.release,
            image: blob.image.clone(),
            display_name: json::text(&spec["displayName"]).into(),
            summary: text::clip(summary, 120),
            min_kube_version: version::parse_tolerant(json::text(&spec["minKubeVersion"])).ok(),
            native_apis: json::typed(spec["nativeAPIs"].clone()).unwrap_or_default(),
            deprecation: None,
        })
    }

    /// By version, then release (none first), then build metadata.
    pub fn order(&self) -> impl Ord + use<> {
        let release = Prerelease::new(&self.release).ok().filter(|release| !release.is_empty());
        (
            version::core(&self.version),
            self.version.pre.clone(),
            release,
            self.version.build.clone(),
        )
    }
}

/// What an index takes of a blob.
#[derive(Clone)]
pub enum Part {
    Package { name: String, default_channel: String },
    Channel(ChannelBlob),
    Bundle { package: String, listing: Box<BundleEntry> },
    Unlisted { name: String, cause: String },
    Deprecations(DeprecationsBlob),
    Nothing,
}

impl Part {
    pub fn from_blob(blob: Blob, pool: &Interner) -> Self {
        match blob {
            Blob::Package(PackageBlob { name, default_channel, .. }) => {
                Self::Package { name, default_channel }
            }
            Blob::Channel(channel) => Self::Channel(channel),
            Blob::Bundle(bundle) => match BundleEntry::from_blob(&bundle) {
                Ok(mut listing) => {
                    pool.share(&mut listing.contract);
                    Self::Bundle { package: bundle.package, listing: listing.into() }
                }
                Err(cause) => Self::Unlisted { name: bundle.name, cause },
            },
            Blob::Deprecations(deprecations) => Self::Deprecations(deprecations),
            Blob::Other(_) => Self::Nothing,
        }
    }
}

/// Gathers parts in any order, and joins them at the end.
#[derive(Default)]
pub struct Builder {
    packages: Vec<(Location, String, String)>,
    channels: Vec<(Location, ChannelBlob)>,
    bundles: Vec<(Location, String, Box<BundleEntry>)>,
    deprecations: Vec<DeprecationsBlob>,
    /// Bundles that were reported already, so that their channel entries need not be.
    unlisted: BTreeSet<String>,
    problems: Vec<Diagnostic>,
}

impl Builder {
    pub fn add(&mut self, place: Location, part: Part) {
        match part {
            Part::Package { name, default_channel } => {
                self.packages.push((place, name, default_channel))
            }
            Part::Channel(channel) => self.channels.push((place, channel)),
            Part::Bundle { package, listing } => self.bundles.push((place, package, listing)),
            Part::Unlisted { name, cause } => {
                self.problems.push(place.problem(format!("bundle {name}: {cause}")));
                self.unlisted.insert(name);
            }
            Part::Deprecations(deprecations) => self.deprecations.push(deprecations),
            Part::Nothing => {}
        }
    }

    pub fn finish(mut self) -> (Index, Vec<Diagnostic>) {
        let mut packages = BTreeMap::new();
        let mut report =
            |place: &Location, message: String| self.problems.push(place.problem(message));
        let undeclared =
            |package: &str| format!("its package {package:?} has no olm.package document; add one");
        for (place, name, default_channel) in &self.packages {
            let package = Package {
                name: name.clone(),
                default_channel: default_channel.clone(),
                ..Package::default()
            };
            if packages.insert(name.clone(), package).is_some() {
                report(place, format!("package {name} is defined twice; remove one"));
            }
        }
        for (place, package, listing) in self.bundles {
            let name = listing.name.clone();
            match packages
                .get_mut(&package)
                .map(|package| package.bundles.insert(name.clone(), *listing))
            {
                None => report(&place, format!("bundle {name}: {}", undeclared(&package))),
                Some(Some(_)) => {
                    report(&place, format!("bundle {name} is defined twice; remove one"))
                }
                Some(None) => {}
            }
        }
        for (place, ChannelBlob { name, package, entries, properties }) in self.channels {
            let Some(package) = packages.get_mut(&package) else {
                report(&place, format!("channel {name}: {}", undeclared(&package)));
                continue;
            };
            let is_known =
                |name| package.bundles.contains_key(name) || self.unlisted.contains(name);
            for entry in entries.iter().filter(|entry| !is_known(&entry.name)) {
                report(
                    &place,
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
                    &place,
                    format!("channel {name} of {} is defined twice; remove one", package.name),
                );
            }
        }
        for (place, name, default) in &self.packages {
            if let Some(package) =
                packages.get(name).filter(|package| !package.channels.contains_key(default))
            {
                let channels = text::some_of(package.channels.keys());
                report(
                    place,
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
        (Index { packages }, self.problems)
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
