//! `opm validate`'s rules as errors, and what it misses as warnings.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use oplift_api::{
    Gvk,
    text::{self, some_of},
    version::CatalogRange,
};
use semver::Prerelease;

use super::{
    Graph, Index,
    blob::{Blob, BundleBlob, ChannelBlob, DeprecationsBlob, Entry, IndexMask},
    graph::heads,
    index::{Builder, Part},
    intern::Interner,
    read::{self, Located},
    tree::Tree,
};
use crate::{
    diagnostic::{Diagnostics, Location},
    property::{self, PackageRange, Property},
    reference::grammar,
};

const LONGEST_RELEASE: usize = 20;

pub fn validate<C: Tree>(catalog: &C) -> Result<Diagnostics, C::Error> {
    let mut review = Review::default();
    let mut builder = Builder::default();
    let pool = Interner::default();
    let boil_down = |blob| (Findings::new(&blob), Part::from_blob(blob, &pool));
    let unreadable =
        read::scan(catalog, IndexMask, boil_down, |Located { blob, place, .. }| {
            let (findings, part) = blob;
            review.add(&place, findings, &part);
            builder.add(place, part);
        })?;
    let (index, unsound) = builder.finish();
    let mut verdict = review.finish(&index);
    verdict.errors.extend(unreadable.into_iter().chain(unsound));
    verdict.errors.sort();
    verdict.warnings.sort();
    Ok(verdict)
}

/// What can be said of a blob by itself.
#[derive(Clone)]
struct Findings {
    faults: Vec<String>,
    bundle: Option<BundleNote>,
}

#[derive(Clone)]
struct BundleNote {
    package: String,
    name: String,
    required_packages: Vec<PackageRange>,
    required_apis: Vec<Gvk>,
}

impl Findings {
    fn new(blob: &Blob) -> Self {
        let (subject, faults, bundle) = match blob {
            Blob::Package(package) if !text::is_dns_label(&package.name) => {
                let rule =
                    "its name must be at most 63 lower-case letters, digits and inner hyphens";
                (format!("package {:?}", package.name), vec![rule.into()], None)
            }
            Blob::Channel(channel) => {
                let subject = format!("channel {} of {}", channel.name, channel.package);
                (subject, channel_faults(channel), None)
            }
            Blob::Bundle(bundle) => {
                let properties = &bundle.properties;
                let note = BundleNote {
                    package: bundle.package.clone(),
                    name: bundle.name.clone(),
                    required_packages: property::values(properties, property::PACKAGE_REQUIRED),
                    required_apis: property::values(properties, property::GVK_REQUIRED),
                };
                (format!("bundle {}", bundle.name), bundle_faults(bundle), Some(note))
            }
            Blob::Package(_) | Blob::Deprecations(_) | Blob::Other(_) => Default::default(),
        };
        Self { faults: faults.iter().map(|fault| format!("{subject}: {fault}")).collect(), bundle }
    }
}

/// Gathers the findings, and what can be checked only against the whole.
#[derive(Default)]
struct Review {
    verdict: Diagnostics,
    channels: Vec<(Location, String, String)>,
    bundles: Vec<(Location, BundleNote)>,
    deprecations: Vec<(Location, DeprecationsBlob)>,
}

impl Review {
    fn add(&mut self, place: &Location, findings: Findings, part: &Part) {
        for fault in findings.faults {
            self.verdict.error(place, fault);
        }
        self.bundles.extend(findings.bundle.map(|note| (place.clone(), note)));
        match part {
            Part::Channel(channel) => {
                self.channels.push((place.clone(), channel.package.clone(), channel.name.clone()))
            }
            Part::Deprecations(blob) => self.deprecations.push((place.clone(), blob.clone())),
            _ => {}
        }
    }

    fn finish(mut self, index: &Index) -> Diagnostics {
        for (place, package, name) in &self.channels {
            let graph =
                index.packages.get(package).and_then(|package| Graph::for_channel(package, name));
            let dead_ends = graph.map(|graph| graph.dead_ends()).unwrap_or_default();
            if !dead_ends.is_empty() {
                let names = some_of(dead_ends.iter().map(|listing| &listing.name));
                self.verdict.warn(
                    place,
                    format!("channel {name} of {package}: no way forward to the head from {names}"),
                );
            }
        }
        let listings = index.packages.values().flat_map(|package| package.bundles.values());
        let provided: HashSet<&Gvk> = listings.flat_map(|it| &it.contract.provides).collect();
        let mut versions = BTreeMap::new();
        for (place, note) in &self.bundles {
            let name = &note.name;
            for unmet in unmet_requirements(note, index, &provided) {
                self.verdict.warn(place, format!("bundle {name}: {unmet}"));
            }
            let Some(package) = index.packages.get(&note.package) else {
                continue;
            };
            if !package
                .channels
                .values()
                .flat_map(|channel| &channel.entries)
                .any(|entry| entry.name == *name)
            {
                self.verdict.error(
                    place,
                    format!("bundle {name}: it is in no channel; add it to one, or remove it"),
                );
            }
            let twin = package
                .bundles
                .get(name)
                .and_then(|l| versions.insert((&package.name, &l.version, &l.release), name));
            if let Some(twin) = twin.filter(|twin| *twin != name) {
                self.verdict.error(
                    place,
                    format!("bundle {name}: it has the same version as {twin}; remove one"),
                );
            }
        }
        let mut deprecated = BTreeSet::new();
        for (place, deprecations) in &self.deprecations {
            let mut faults = deprecation_faults(deprecations, index);
            if !deprecated.insert(&deprecations.package) {
                faults.push("a package has one olm.deprecations document; merge them".into());
            }
            for fault in faults {
                self.verdict
                    .error(place, format!("deprecations of {:?}: {fault}", deprecations.package));
            }
        }
        self.verdict
    }
}

fn channel_faults(channel: &ChannelBlob) -> Vec<String> {
    let mut faults = Vec::new();
    if channel.name.is_empty() {
        faults.push("it needs a name".into());
    }
    let mut seen = BTreeSet::new();
    for Entry { name, edges } in &channel.entries {
        if !seen.insert(name) {
            faults.push(format!("{name} is listed twice"));
        }
        if edges.skips.iter().any(String::is_empty) {
            faults.push(format!("{name} has an empty item in skips"));
        }
        if let (false, Err(error)) =
            (edges.skip_range.is_empty(), edges.skip_range.parse::<CatalogRange>())
        {
            faults.push(format!("the skipRange of {name}: {error}"));
        }
    }
    faults.extend(match BTreeSet::from_iter(heads(&channel.entries)) {
        _ if channel.entries.is_empty() => Some("it needs at least one entry".into()),
        none if none.is_empty() => {
            Some("it has no head: its replaces and skips form a cycle".into())
        }
        one if one.len() == 1 => one.first().and_then(|head| chain_fault(&channel.entries, head)),
        several => Some(format!(
            "it has several heads, {}; let one replace or skip the others",
            some_of(several)
        )),
    });
    faults
}

/// OLM v0 follows `replaces` from the head and stops at a skipped entry. Each entry must be on
/// that chain or be skipped.
fn chain_fault(entries: &[Entry], head: &str) -> Option<String> {
    let skipped: BTreeSet<&str> =
        entries.iter().flat_map(|e| &e.edges.skips).map(String::as_str).collect();
    let replaces: BTreeMap<&str, &str> =
        entries.iter().map(|e| (&*e.name, &*e.edges.replaces)).collect();
    let mut chain = BTreeSet::new();
    let mut current = head;
    while let Some(next) = replaces.get(current).filter(|_| !skipped.contains(current)) {
        if !chain.insert(current) {
            return Some(format!("its replaces form a cycle through {current}"));
        }
        current = next;
    }
    let stranded: Vec<_> =
        replaces.keys().filter(|name| !chain.contains(*name) && !skipped.contains(*name)).collect();
    (!stranded.is_empty()).then(|| {
        format!("stranded: {}; each entry must be skipped, or be on the head's chain of replaces before a skipped one", some_of(stranded))
    })
}

fn bundle_faults(bundle: &BundleBlob) -> Vec<String> {
    let mut faults: Vec<String> =
        bundle.properties.iter().filter_map(|p| property_shape(p).err()).collect();
    if bundle.name.is_empty() {
        faults.push("it needs a name".into());
    }
    let has_objects =
        property::of_kind(&bundle.properties, property::BUNDLE_OBJECT).next().is_some();
    if bundle.image.is_empty() && !has_objects {
        faults.push("it needs an image".into());
    }
    let images = bundle.related_images.iter().map(|related| &related.image).chain([&bundle.image]);
    for image in images.filter(|image| !image.is_empty()).collect::<BTreeSet<_>>() {
        if grammar::parse(image).is_err() {
            faults.push(format!("{image:?} is not an image reference"));
        }
    }
    if let Some(identity) = bundle.identity().ok().filter(|identity| !identity.release.is_empty()) {
        let (version, release) = (&identity.version, &identity.release);
        let expected = format!("{}-v{version}-{release}", bundle.package);
        if release.len() > LONGEST_RELEASE || Prerelease::new(release).is_err() {
            faults.push(format!("the release {release:?} must read like a pre-release of at most {LONGEST_RELEASE} characters"));
        } else if version.contains('+') {
            faults.push("a version with build metadata cannot also have a release".into());
        } else if bundle.name != expected {
            faults.push(format!("with a release it must be named {expected}"));
        }
    }
    faults
}

fn property_shape(property: &Property) -> Result<(), String> {
    let is_base64 = |data: &str| BASE64_STANDARD.decode(data).is_ok();
    match property.kind.as_str() {
        "" => Err("a property has no type".into()),
        kind if property.value.is_null() => Err(format!("property {kind} has no value")),
        property::GVK | property::GVK_REQUIRED => property.read::<Gvk>().map(drop),
        property::PACKAGE_REQUIRED => property.read::<PackageRange>().map(drop),
        property::CSV_METADATA if !property.value.is_object() => {
            Err("property olm.csv.metadata must be a mapping".into())
        }
        property::BUNDLE_OBJECT if !property.value["data"].as_str().is_some_and(is_base64) => {
            Err("property olm.bundle.object needs base64 in `data`".into())
        }
        _ => Ok(()),
    }
}

fn unmet_requirements(note: &BundleNote, index: &Index, provided: &HashSet<&Gvk>) -> Vec<String> {
    let packages =
        note.required_packages.iter().filter_map(|PackageRange { package_name, version_range }| {
            let range = match version_range.parse::<CatalogRange>() {
                Ok(range) => range,
                Err(error) => return Some(format!("its dependency on {package_name}: {error}")),
            };
            let mut candidates =
                index.packages.get(package_name).into_iter().flat_map(|p| p.bundles.values());
            let met = candidates.any(|listing| range.contains(&listing.version));
            (!met).then(|| {
                format!("it needs {package_name} {version_range}, which this catalog lacks")
            })
        });
    let apis = note.required_apis.iter().filter(|api| !provided.contains(api));
    packages
        .chain(
            apis.map(|api| {
                format!("it needs the API {api}, which no bundle of this catalog provides")
            }),
        )
        .collect()
}

fn deprecation_faults(deprecations: &DeprecationsBlob, index: &Index) -> Vec<String> {
    let Some(package) = index.packages.get(&deprecations.package) else {
        return vec!["there is no such package".into()];
    };
    let mut seen = BTreeSet::new();
    let mut faults = Vec::new();
    for entry in &deprecations.entries {
        let (schema, name) = (entry.reference.schema.as_str(), &entry.reference.name);
        let fault = match schema {
            _ if !seen.insert(&entry.reference) => "is listed twice",
            _ if entry.message.is_empty() => "needs a message",
            "olm.package" if !name.is_empty() => "must have no name",
            "olm.channel" if !package.channels.contains_key(name) => "does not exist",
            "olm.bundle" if !package.bundles.contains_key(name) => "does not exist",
            "olm.package" | "olm.channel" | "olm.bundle" => continue,
            _ => "must be of olm.package, olm.channel or olm.bundle",
        };
        faults.push(format!("the reference to {schema} {name:?} {fault}"));
    }
    faults
}
