//! Reads OLM's legacy package manifest layout: one directory per version, next to a
//! `*.package.yaml` that names the head of each channel.

use std::collections::{BTreeMap, BTreeSet};

use oplift_api::{json, text, version::Version};
use serde::Deserialize;

use super::{
    BundleManifest,
    csv::{self, Csv},
    read_manifests,
};
use crate::{
    diagnostic::{Diagnostic, Location},
    document,
    files::Files,
};

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PackageFile {
    package_name: String,
    default_channel: Option<String>,
    channels: Vec<ChannelHead>,
}

#[derive(Debug, Deserialize)]
struct ChannelHead {
    name: serde_json::Value,
    #[serde(rename = "currentCSV")]
    head: String,
}

/// One version of a package, with the channels that lead to it.
pub struct SelectedVersion {
    pub package: String,
    pub channels: Vec<String>,
    pub default_channel: Option<String>,
    pub manifests: Vec<BundleManifest>,
}

/// How the wanted version is named.
#[derive(Debug, Clone, Copy)]
pub enum WantedVersion<'a> {
    Directory(&'a str),
    Version(Option<&'a Version>),
}

pub fn is_package_file(name: &str) -> bool {
    !name.contains('/') && (name.ends_with("package.yaml") || name.ends_with("package.yml"))
}

/// Picks one version from the files of a whole package directory.
pub fn select(files: &Files, wanted: WantedVersion<'_>) -> Result<SelectedVersion, Diagnostic> {
    let (name, content) = files
        .iter()
        .find(|(name, _)| is_package_file(name))
        .ok_or_else(|| Location::file(".").diagnostic("there is no *.package.yaml"))?;
    let location = Location::file(name);
    let first =
        document::read(content).map_err(|error| location.diagnostic(error))?.into_iter().next();
    let package: PackageFile = json::typed(first.map(|d| d.value).unwrap_or_default())
        .map_err(|cause| location.diagnostic(cause))?;

    let aliases = document::AliasBudget::default();
    let mut csvs = BTreeMap::new();
    let mut manifests: BTreeMap<&str, Result<Vec<BundleManifest>, Diagnostic>> = BTreeMap::new();
    for (path, content) in files {
        let Some((directory, _)) = path.split_once('/') else {
            continue;
        };
        let read = read_manifests(path, content, &aliases);
        let found = read.iter().flatten().filter(|manifest| csv::is_csv(&manifest.object));
        csvs.extend(
            found.filter_map(|manifest| Some((directory, Csv::parse(manifest.clone()).ok()?))),
        );
        // An error matters only if it is in the requested version.
        let so_far = manifests.remove(directory).unwrap_or(Ok(Vec::new()));
        manifests.insert(directory, so_far.and_then(|so_far| Ok([so_far, read?].concat())));
    }
    let directory = match wanted {
        WantedVersion::Directory(name) => Some(name),
        WantedVersion::Version(version) => {
            csvs.iter().find(|(_, csv)| Some(&csv.version) == version).map(|(name, _)| *name)
        }
    };
    let Some((directory, manifests)) = directory.and_then(|name| manifests.remove_entry(name))
    else {
        let known = text::some_of(csvs.values().map(|csv| &csv.version));
        return Err(location
            .diagnostic(format!("choose one of this package's versions with --version: {known}")));
    };
    let leads_here = |channel: &&ChannelHead| {
        csvs.get(directory)
            .is_some_and(|csv| ancestry(&channel.head, &csvs).contains(csv.name.as_str()))
    };
    let channels = package.channels.iter().filter(leads_here);
    Ok(SelectedVersion {
        channels: channels.filter_map(|channel| json::scalar_text(&channel.name)).collect(),
        package: package.package_name,
        default_channel: package.default_channel,
        manifests: manifests?,
    })
}

/// The head and every CSV that it replaces or skips, directly or transitively.
fn ancestry<'a>(head: &'a str, csvs: &'a BTreeMap<&str, Csv>) -> BTreeSet<&'a str> {
    let mut found = BTreeSet::new();
    let mut pending = vec![head];
    while let Some(name) = pending.pop() {
        if found.insert(name)
            && let Some(csv) = csvs.values().find(|csv| csv.name == name)
        {
            pending.extend(csv.spec.skips.iter().chain([&csv.spec.replaces]).map(String::as_str));
        }
    }
    found
}
