//! Adds bundles to a catalog's files.
//!
//! Channels are rebuilt with a three-way merge: entries that still match what oplift generated are
//! updated, and entries edited by hand are kept. Only changed documents are rewritten.

use std::collections::{BTreeMap, BTreeSet};

use oplift_api::text;

use super::{
    blob::{Blob, BundleBlob, ChannelBlob, PackageBlob},
    edges::{self, ChannelMember, DECLARED, DeclaredEdges, MAJOR_STEPS},
    output::Format,
    read::{self, Located},
};
use crate::{
    bundle::Bundle,
    catalog::entry::{self, MetadataLevel},
    diagnostic::Diagnostic,
    document,
    files::Files,
    property::{self, Property},
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Unreadable(#[from] Diagnostic),
    #[error(
        "{name} is already in the catalog as {image}; a published version must not change, so give this one a new version, or remove the old entry first"
    )]
    VersionExists { name: String, image: String },
    #[error(
        "{0:?} cannot be a package's name; use at most 63 lower-case letters, digits and inner hyphens"
    )]
    PackageName(String),
}

/// Renders a bundle's catalog entry, including its declared channels and edges.
pub fn entry(bundle: &Bundle, image: &str) -> BundleBlob {
    let mut entry = entry::entry(bundle, image, MetadataLevel::CsvMetadata);
    entry.properties.push(Property::new(DECLARED, &DeclaredEdges::from_bundle(bundle)));
    entry
}

/// The files that change when these entries are added, with their new content.
pub fn to_files(files: &Files, entries: Vec<BundleBlob>) -> Result<Files, Error> {
    let before = read::all(files)?;
    let mut blobs: Vec<Blob> = before.iter().map(|located| located.blob.clone()).collect();
    for entry in entries {
        to_blobs(&mut blobs, entry)?;
    }
    let mut texts: BTreeMap<String, String> = BTreeMap::new();
    let text_of = |path: &String| {
        let content = files.get(path).and_then(|content| document::decode(content).ok());
        content.unwrap_or_default().into_owned()
    };
    // Edit from the end of the file, so the spans of earlier documents stay valid.
    for (old, new) in before.iter().zip(&blobs).rev().filter(|(old, new)| old.blob != **new) {
        let text = texts.entry(old.location.file.clone()).or_insert_with_key(text_of);
        let start = old.span.start + document::leading_filler(&text[old.span.clone()]);
        let written = match Format::detect(text) {
            Format::Json => Format::Json.write([new]).trim_end().into(),
            Format::Yaml if text[start..].starts_with("---") => Format::Yaml.write([new]),
            Format::Yaml => document::to_yaml(new),
        };
        text.replace_range(start..old.span.end, &written);
    }
    for new in &blobs[before.len()..] {
        let text = texts.entry(package_file(new.package(), &before)).or_insert_with_key(text_of);
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        *text += &Format::detect(text).write([new]);
    }
    Ok(texts.into_iter().map(|(path, text)| (path, text.into())).collect())
}

/// The file that declares the package, or a new one.
fn package_file(package: &str, existing: &[Located]) -> String {
    let declares =
        |located: &&Located| matches!(&located.blob, Blob::Package(blob) if blob.name == package);
    let found = existing.iter().find(declares);
    found.map_or_else(|| format!("{package}/catalog.yaml"), |located| located.location.file.clone())
}

/// Adds one entry. Blobs are changed in place or appended, never moved.
pub fn to_blobs(blobs: &mut Vec<Blob>, entry: BundleBlob) -> Result<(), Error> {
    let package = entry.package.clone();
    if !text::is_dns_label(&package) {
        return Err(Error::PackageName(package));
    }
    let Some(new) = member(&entry) else {
        return Err(Error::PackageName(package));
    };
    let siblings = blobs.iter().filter_map(|blob| match blob {
        Blob::Bundle(bundle) if bundle.package == package => Some(bundle),
        _ => None,
    });
    let same =
        |other: &&BundleBlob| other.name == entry.name || other.identity() == entry.identity();
    match siblings.clone().find(same) {
        Some(existing) if existing.image == entry.image => return Ok(()),
        Some(existing) => {
            return Err(Error::VersionExists {
                name: existing.name.clone(),
                image: existing.image.clone(),
            });
        }
        None => {}
    }
    let old: Vec<ChannelMember> = siblings.filter_map(member).collect();
    let all = [&old[..], std::slice::from_ref(&new)].concat();

    let is_package = |blob: &Blob| matches!(blob, Blob::Package(blob) if blob.name == package);
    let blank = Blob::Package(PackageBlob { name: package.clone(), ..PackageBlob::default() });
    if let Blob::Package(blob) = find_or_append(blobs, is_package, blank)
        && (blob.default_channel.is_empty()
            || edges::default_channel(&old) == Some(&blob.default_channel))
    {
        blob.default_channel = edges::default_channel(&all).unwrap_or_default().into();
    }
    for name in BTreeSet::from_iter(&new.declared.channels) {
        let is_channel = |blob: &Blob| matches!(blob, Blob::Channel(c) if c.package == package && c.name == *name);
        let blank = Blob::Channel(edges::channel(&package, name, Vec::new()));
        if let Blob::Channel(channel) = find_or_append(blobs, is_channel, blank) {
            add_to_channel(channel, &old, &new);
        }
    }
    blobs.push(Blob::Bundle(entry));
    Ok(())
}

fn find_or_append(
    blobs: &mut Vec<Blob>,
    is_match: impl Fn(&Blob) -> bool,
    blank: Blob,
) -> &mut Blob {
    let position = blobs.iter().position(is_match).unwrap_or_else(|| {
        blobs.push(blank);
        blobs.len() - 1
    });
    &mut blobs[position]
}

/// A bundle that oplift did not add has no declared channels.
fn member(blob: &BundleBlob) -> Option<ChannelMember> {
    Some(ChannelMember {
        name: blob.name.clone(),
        version: blob.identity().ok()?.version.parse().ok()?,
        declared: property::values(&blob.properties, DECLARED).pop().unwrap_or_default(),
    })
}

fn add_to_channel(channel: &mut ChannelBlob, known: &[ChannelMember], new: &ChannelMember) {
    let is_listed =
        |member: &&ChannelMember| channel.entries.iter().any(|entry| entry.name == member.name);
    let listed: Vec<&ChannelMember> = known.iter().filter(is_listed).collect();
    let before = edges::channel(&channel.package, &channel.name, listed.clone());
    let after = edges::channel(&channel.package, &channel.name, [&listed[..], &[new]].concat());
    let is_generated =
        |name: &str| listed.iter().any(|m| m.name == name && !m.declared.channels.is_empty());

    let mut generated = BTreeSet::new();
    for fresh in after.entries {
        match channel.entries.iter_mut().find(|entry| entry.name == fresh.name) {
            Some(entry) if is_generated(&entry.name) && before.entries.contains(entry) => {
                *entry = fresh.clone()
            }
            Some(_) => continue,
            None => channel.entries.push(fresh.clone()),
        }
        generated.insert(fresh.name);
    }
    let steps: BTreeSet<String> =
        property::values(&after.properties, MAJOR_STEPS).pop().unwrap_or_default();
    channel.properties.retain(|property| property.kind != MAJOR_STEPS);
    channel.properties.extend(edges::major_steps_property(&(&steps & &generated)));
}
