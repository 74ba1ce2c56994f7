//! Validates a catalog. Violations of `opm validate`'s rules are errors, and extra checks are
//! warnings.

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
    blob::{Blob, BundleBlob, ChannelBlob, ChannelEntry, DeprecationsBlob, IndexMask},
    graph::heads,
    index_builder::{IndexBuilder, IndexItem},
    intern::Interner,
    read::{self, Located},
    tree::Tree,
};
use crate::{
    diagnostic::{Diagnostics, Location},
    property::{self, MalformedProperty, PackageRange, Property},
    reference::grammar,
};

const LONGEST_RELEASE: usize = 20;

pub fn validate<C: Tree>(catalog: &C) -> Result<Diagnostics, C::Error> {
    let mut validator = CatalogValidator::default();
    let mut builder = IndexBuilder::default();
    let interner = Interner::default();
    let project = |blob| (BlobCheck::new(&blob), IndexItem::from_blob(blob, &interner));
    let unreadable =
        read::scan(catalog, IndexMask, project, |Located { blob, location, .. }| {
            let (check, part) = blob;
            validator.add(&location, check, &part);
            builder.add(location, part);
        })?;
    let (index, invalid) = builder.finish();
    let mut diagnostics = validator.finish(&index);
    diagnostics.errors.extend(unreadable.into_iter().chain(invalid));
    diagnostics.errors.sort();
    diagnostics.warnings.sort();
    Ok(diagnostics)
}

/// The result of checking one blob on its own.
#[derive(Clone)]
struct BlobCheck {
    errors: Vec<String>,
    bundle: Option<BundleRequirements>,
}

#[derive(Clone)]
struct BundleRequirements {
    package: String,
    name: String,
    required_packages: Vec<PackageRange>,
    required_apis: Vec<Gvk>,
}

impl BlobCheck {
    fn new(blob: &Blob) -> Self {
        let (subject, errors, bundle) = match blob {
            Blob::Package(package) if !text::is_dns_label(&package.name) => {
                let rule =
                    "its name must be at most 63 lower-case letters, digits and inner hyphens";
                (format!("package {:?}", package.name), vec![rule.into()], None)
            }
            Blob::Channel(channel) => {
                let subject = format!("channel {} of {}", channel.name, channel.package);
                (subject, channel_errors(channel), None)
            }
            Blob::Bundle(bundle) => {
                let properties = &bundle.properties;
                let bundle_requirements = BundleRequirements {
                    package: bundle.package.clone(),
                    name: bundle.name.clone(),
                    required_packages: property::values(properties, property::PACKAGE_REQUIRED),
                    required_apis: property::values(properties, property::GVK_REQUIRED),
                };
                (
                    format!("bundle {}", bundle.name),
                    bundle_errors(bundle),
                    Some(bundle_requirements),
                )
            }
            Blob::Package(_) | Blob::Deprecations(_) | Blob::Other(_) => Default::default(),
        };
        Self { errors: errors.iter().map(|error| format!("{subject}: {error}")).collect(), bundle }
    }
}

/// Collects per-blob results, then runs the checks that need the whole catalog.
#[derive(Default)]
struct CatalogValidator {
    diagnostics: Diagnostics,
    channels: Vec<(Location, String, String)>,
    bundles: Vec<(Location, BundleRequirements)>,
    deprecations: Vec<(Location, DeprecationsBlob)>,
}

impl CatalogValidator {
    fn add(&mut self, location: &Location, check: BlobCheck, part: &IndexItem) {
        for error in check.errors {
            self.diagnostics.error(location, error);
        }
        self.bundles.extend(
            check.bundle.map(|bundle_requirements| (location.clone(), bundle_requirements)),
        );
        match part {
            IndexItem::Channel(channel) => self.channels.push((
                location.clone(),
                channel.package.clone(),
                channel.name.clone(),
            )),
            IndexItem::Deprecations(blob) => {
                self.deprecations.push((location.clone(), blob.clone()))
            }
            _ => {}
        }
    }

    fn finish(mut self, index: &Index) -> Diagnostics {
        for (location, package, name) in &self.channels {
            let graph =
                index.packages.get(package).and_then(|package| Graph::for_channel(package, name));
            let dead_ends = graph.map(|graph| graph.dead_ends()).unwrap_or_default();
            if !dead_ends.is_empty() {
                let names = some_of(dead_ends.iter().map(|bundle_entry| &bundle_entry.name));
                self.diagnostics.warn(
                    location,
                    format!("channel {name} of {package}: no way forward to the head from {names}"),
                );
            }
        }
        let bundles = index.packages.values().flat_map(|package| package.bundles.values());
        let provided: HashSet<&Gvk> =
            bundles.flat_map(|bundle| &bundle.dependencies.provides).collect();
        let mut versions = BTreeMap::new();
        for (location, bundle_requirements) in &self.bundles {
            let name = &bundle_requirements.name;
            for unmet in unmet_requirements(bundle_requirements, index, &provided) {
                self.diagnostics.warn(location, format!("bundle {name}: {unmet}"));
            }
            let Some(package) = index.packages.get(&bundle_requirements.package) else {
                continue;
            };
            if !package
                .channels
                .values()
                .flat_map(|channel| &channel.entries)
                .any(|entry| entry.name == *name)
            {
                self.diagnostics.error(
                    location,
                    format!("bundle {name}: it is in no channel; add it to one, or remove it"),
                );
            }
            let duplicate = package
                .bundles
                .get(name)
                .and_then(|l| versions.insert((&package.name, &l.version, &l.release), name));
            if let Some(duplicate) = duplicate.filter(|duplicate| *duplicate != name) {
                self.diagnostics.error(
                    location,
                    format!("bundle {name}: it has the same version as {duplicate}; remove one"),
                );
            }
        }
        let mut deprecated = BTreeSet::new();
        for (location, deprecations) in &self.deprecations {
            let mut errors = deprecation_errors(deprecations, index);
            if !deprecated.insert(&deprecations.package) {
                errors.push("a package has one olm.deprecations document; merge them".into());
            }
            for error in errors {
                self.diagnostics.error(
                    location,
                    format!("deprecations of {:?}: {error}", deprecations.package),
                );
            }
        }
        self.diagnostics
    }
}

fn channel_errors(channel: &ChannelBlob) -> Vec<String> {
    let mut errors = Vec::new();
    if channel.name.is_empty() {
        errors.push("it needs a name".into());
    }
    let mut seen = BTreeSet::new();
    for ChannelEntry { name, edges } in &channel.entries {
        if !seen.insert(name) {
            errors.push(format!("{name} is listed twice"));
        }
        if edges.skips.iter().any(String::is_empty) {
            errors.push(format!("{name} has an empty item in skips"));
        }
        if !edges.skip_range.is_empty()
            && let Err(error) = edges.skip_range.parse::<CatalogRange>()
        {
            errors.push(format!("the skipRange of {name}: {error}"));
        }
    }
    errors.extend(match BTreeSet::from_iter(heads(&channel.entries)) {
        _ if channel.entries.is_empty() => Some("it needs at least one entry".into()),
        none if none.is_empty() => {
            Some("it has no head: its replaces and skips form a cycle".into())
        }
        one if one.len() == 1 => one.first().and_then(|head| chain_error(&channel.entries, head)),
        several => Some(format!(
            "it has several heads, {}; let one replace or skip the others",
            some_of(several)
        )),
    });
    errors
}

/// OLM v0 follows `replaces` from the head and stops at a skipped entry. Each entry must be on
/// that chain or be skipped.
fn chain_error(entries: &[ChannelEntry], head: &str) -> Option<String> {
    let skipped: BTreeSet<&str> =
        entries.iter().flat_map(|e| &e.edges.skips).map(String::as_str).collect();
    let replaces: BTreeMap<&str, &str> =
        entries.iter().map(|e| (&*e.name, &*e.edges.replaces)).collect();
    let mut chain = BTreeSet::new();
    let mut current = head;
    while !skipped.contains(current)
        && let Some(next) = replaces.get(current)
    {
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

fn bundle_errors(bundle: &BundleBlob) -> Vec<String> {
    let mut errors: Vec<String> = bundle
        .properties
        .iter()
        .filter_map(|p| check_property(p).err())
        .map(|error| error.to_string())
        .collect();
    if bundle.name.is_empty() {
        errors.push("it needs a name".into());
    }
    let has_objects =
        property::with_type(&bundle.properties, property::BUNDLE_OBJECT).next().is_some();
    if bundle.image.is_empty() && !has_objects {
        errors.push("it needs an image".into());
    }
    let images = bundle.related_images.iter().map(|related| &related.image).chain([&bundle.image]);
    for image in images.filter(|image| !image.is_empty()).collect::<BTreeSet<_>>() {
        if grammar::parse(image).is_err() {
            errors.push(format!("{image:?} is not an image reference"));
        }
    }
    if let Some(identity) = bundle.identity().ok().filter(|identity| !identity.release.is_empty()) {
        let version = &identity.version;
        let release = &identity.release;
        let expected = format!("{}-v{version}-{release}", bundle.package);
        if release.len() > LONGEST_RELEASE || Prerelease::new(release).is_err() {
            errors.push(format!("the release {release:?} must read like a pre-release of at most {LONGEST_RELEASE} characters"));
        } else if version.contains('+') {
            errors.push("a version with build metadata cannot also have a release".into());
        } else if bundle.name != expected {
            errors.push(format!("with a release it must be named {expected}"));
        }
    }
    errors
}

#[derive(Debug, thiserror::Error)]
enum InvalidProperty {
    #[error("a property has no type")]
    MissingType,
    #[error("property {0} has no value")]
    MissingValue(String),
    #[error("property olm.csv.metadata must be a mapping")]
    MetadataNotAMapping,
    #[error("property olm.bundle.object needs base64 in `data`")]
    ObjectNotBase64,
    #[error(transparent)]
    Malformed(#[from] MalformedProperty),
}

fn check_property(property: &Property) -> Result<(), InvalidProperty> {
    let is_base64 = |data: &str| BASE64_STANDARD.decode(data).is_ok();
    match property.kind.as_str() {
        "" => Err(InvalidProperty::MissingType),
        kind if property.value.is_null() => Err(InvalidProperty::MissingValue(kind.into())),
        property::GVK | property::GVK_REQUIRED => Ok(property.read::<Gvk>().map(drop)?),
        property::PACKAGE_REQUIRED => Ok(property.read::<PackageRange>().map(drop)?),
        property::CSV_METADATA if !property.value.is_object() => {
            Err(InvalidProperty::MetadataNotAMapping)
        }
        property::BUNDLE_OBJECT if !property.value["data"].as_str().is_some_and(is_base64) => {
            Err(InvalidProperty::ObjectNotBase64)
        }
        _ => Ok(()),
    }
}

fn unmet_requirements(
    bundle_requirements: &BundleRequirements,
    index: &Index,
    provided: &HashSet<&Gvk>,
) -> Vec<String> {
    let packages = bundle_requirements.required_packages.iter().filter_map(
        |PackageRange { package_name, version_range }| {
            let range = match version_range.parse::<CatalogRange>() {
                Ok(range) => range,
                Err(error) => return Some(format!("its dependency on {package_name}: {error}")),
            };
            let mut candidates =
                index.packages.get(package_name).into_iter().flat_map(|p| p.bundles.values());
            let met = candidates.any(|bundle_entry| range.contains(&bundle_entry.version));
            (!met).then(|| {
                format!("it needs {package_name} {version_range}, which this catalog lacks")
            })
        },
    );
    let apis = bundle_requirements.required_apis.iter().filter(|api| !provided.contains(api));
    packages
        .chain(
            apis.map(|api| {
                format!("it needs the API {api}, which no bundle of this catalog provides")
            }),
        )
        .collect()
}

fn deprecation_errors(deprecations: &DeprecationsBlob, index: &Index) -> Vec<String> {
    let Some(package) = index.packages.get(&deprecations.package) else {
        return vec!["there is no such package".into()];
    };
    let mut seen = BTreeSet::new();
    let mut errors = Vec::new();
    for entry in &deprecations.entries {
        let schema = entry.reference.schema.as_str();
        let name = &entry.reference.name;
        let error = match schema {
            _ if !seen.insert(&entry.reference) => "is listed twice",
            _ if entry.message.is_empty() => "needs a message",
            "olm.package" if !name.is_empty() => "must have no name",
            "olm.channel" if !package.channels.contains_key(name) => "does not exist",
            "olm.bundle" if !package.bundles.contains_key(name) => "does not exist",
            "olm.package" | "olm.channel" | "olm.bundle" => continue,
            _ => "must be of olm.package, olm.channel or olm.bundle",
        };
        errors.push(format!("the reference to {schema} {name:?} {error}"));
    }
    errors
}
