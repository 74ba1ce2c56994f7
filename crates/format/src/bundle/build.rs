//! Builds a bundle's files from a list of manifests.

use std::collections::BTreeMap;

use oplift_api::version::Version;
use serde_json::json;

use super::{
    BundleManifest, Edges, MANIFESTS,
    csv::{self, Csv},
    helm,
    metadata::{self as keys, ANNOTATIONS_FILE},
    v1beta1,
};
use crate::{
    diagnostic::{Diagnostic, Location},
    document,
    files::Files,
    object::Object,
};

/// Bundle metadata that cannot be derived from the manifests.
#[derive(Debug, Clone, Default)]
pub struct BuildOptions {
    pub package: String,
    /// Required unless the manifests include a ClusterServiceVersion.
    pub version: Option<Version>,
    pub channels: Vec<String>,
    pub default_channel: Option<String>,
    /// The namespace that the manifests were written for.
    pub namespace: Option<String>,
    pub watch_variable: Option<String>,
    pub edges: Edges,
}

pub struct BuiltBundle {
    pub files: Files,
    /// Everything that was changed or left out.
    pub notes: Vec<Diagnostic>,
}

/// Builds a registry+v1 bundle if the manifests include a CSV, and a plain one otherwise.
pub fn build(
    manifests: Vec<BundleManifest>,
    options: &BuildOptions,
) -> Result<BuiltBundle, Diagnostic> {
    let csv = manifests.iter().rfind(|manifest| csv::is_csv(&manifest.object));
    let csv = csv.cloned().map(Csv::parse).transpose()?;
    let annotations = json!({"annotations": annotations(options, csv.as_ref())?});
    let mut files =
        Files::from([(ANNOTATIONS_FILE.into(), document::to_yaml(&annotations).into())]);
    let (mut notes, mut paths) = (Vec::new(), BTreeMap::new());
    for BundleManifest { location, object } in manifests {
        let id = object.id().clone();
        let mut note = |what: String| notes.push(location.diagnostic(format!("{id}: {what}")));
        let Some(object) = helm::convert_hook(object, &mut note) else {
            continue;
        };
        let mut object = v1beta1::to_v1(object, &mut note);
        object.drop_server_fields();
        // Files are read in the order of their names, so only the last definition is written.
        let path = paths.entry(id.clone()).or_insert_with(|| unused_path(&files, &object));
        if files.insert(path.clone(), document::to_yaml(&object).into()).is_some() {
            note("it is defined more than once, and this replaces the earlier definition".into());
        }
    }
    Ok(BuiltBundle { files, notes })
}

fn annotations(
    options: &BuildOptions,
    csv: Option<&Csv>,
) -> Result<BTreeMap<&'static str, String>, Diagnostic> {
    let mut annotations = BTreeMap::from([
        (keys::MANIFESTS_KEY, "manifests/".into()),
        (keys::METADATA_KEY, "metadata/".into()),
        (keys::PACKAGE_KEY, options.package.clone()),
        (keys::CHANNELS_KEY, options.channels.join(",")),
        (keys::DEFAULT_CHANNEL_KEY, options.default_channel.clone().unwrap_or_default()),
    ]);
    match (csv, &options.version) {
        (Some(csv), Some(version)) if csv.version != *version => {
            let differs =
                format!("this is version {}, not {version}; leave out --version", csv.version);
            return Err(csv.location.diagnostic(differs));
        }
        (Some(csv), _)
            if options.edges != Edges::default()
                || options.namespace.is_some()
                || options.watch_variable.is_some() =>
        {
            let own = "a ClusterServiceVersion states its own upgrade edges and namespaces; set them there";
            return Err(csv.location.diagnostic(own));
        }
        (Some(_), _) => annotations.extend([(keys::MEDIA_TYPE_KEY, keys::REGISTRY_V1.into())]),
        (None, Some(version)) => annotations.extend([
            (keys::MEDIA_TYPE_KEY, keys::PLAIN_V0.into()),
            (keys::VERSION_KEY, version.to_string()),
            (keys::NAMESPACE_KEY, options.namespace.clone().unwrap_or_default()),
            (keys::WATCH_VARIABLE_KEY, options.watch_variable.clone().unwrap_or_default()),
            (keys::REPLACES_KEY, options.edges.replaces.clone()),
            (keys::SKIPS_KEY, options.edges.skips.join(",")),
            (keys::SKIP_RANGE_KEY, options.edges.skip_range.clone()),
        ]),
        (None, None) => {
            return Err(Location::file(ANNOTATIONS_FILE)
                .diagnostic("the manifests state no version; give --version"));
        }
    }
    annotations.retain(|_, value| !value.is_empty());
    Ok(annotations)
}

/// A file name that is legal on every system and that no other object has taken.
fn unused_path(files: &Files, object: &Object) -> String {
    let id = object.id();
    let portable = |c: char| {
        if c.is_ascii_alphanumeric() || "._".contains(c) { c } else { '-' }
    };
    let stem = format!("{}_{}", id.kind, id.name).to_ascii_lowercase();
    let stem: String = stem.chars().map(portable).take(200).collect();
    let mut path = format!("{MANIFESTS}/{stem}.yaml");
    let mut copy = 1;
    while files.contains_key(&path) {
        copy += 1;
        path = format!("{MANIFESTS}/{stem}_{copy}.yaml");
    }
    path
}
