//! Bundles: one version of one operator, as `registry+v1` or `plain+v0`.
//!
//! Parsing accepts whatever OLM v0 or v1 accepts. [`validate`] applies stricter rules, for authors.

pub mod build;
mod chart;
pub mod csv;
mod csv_metadata;
pub mod helm;
pub mod images;
mod metadata;
pub mod package_manifest;
pub mod properties;
#[cfg(test)]
mod tests;
mod v1beta1;
mod validate;

use std::path::Path;

use oplift_api::{Class, Dependencies, ObjectId, json::Edit, kinds, version::Version};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::csv::Csv;
pub use self::{
    chart::ChartParts,
    metadata::BundleMetadata,
    validate::{install_errors, validate},
};

use crate::{
    diagnostic::{Diagnostic, Location},
    document::{self, AliasBudget, Document},
    files::{self, Files},
    limits,
    object::{self, Crd, Malformed, Object},
    requirements,
};

pub const MANIFESTS: &str = "manifests";
pub const METADATA: &str = "metadata";

#[derive(Debug, Clone)]
pub struct Bundle {
    pub metadata: BundleMetadata,
    /// The bundle's name in catalogs and upgrade edges.
    pub name: String,
    pub version: Version,
    pub edges: Edges,
    /// Present in registry+v1 bundles only.
    pub csv: Option<Csv>,
    /// Every object but the ClusterServiceVersion.
    pub manifests: Vec<BundleManifest>,
    /// Files and objects of a registry+v1 bundle that were ignored, as they are by OLM.
    pub ignored: Vec<Diagnostic>,
    /// Present if it was rendered from a chart for one cluster.
    pub chart: Option<ChartParts>,
}

#[derive(Debug, Clone)]
pub struct BundleManifest {
    pub location: Location,
    pub object: Object,
}

/// The versions that a bundle upgrades from.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Edges {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub replaces: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub skips: Vec<String>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub skip_range: String,
}

impl Edges {
    /// The bundles that are replaced or skipped by name.
    pub fn named(&self) -> impl Iterator<Item = &str> {
        let names = self.skips.iter().chain([&self.replaces]);
        names.map(String::as_str).filter(|name| !name.is_empty())
    }
}

/// Whether a path's first part is one of a bundle's two directories.
pub fn is_content(directory: &str) -> bool {
    matches!(directory, MANIFESTS | METADATA)
}

pub fn is_directory(root: &Path) -> bool {
    [MANIFESTS, METADATA].iter().all(|name| root.join(name).is_dir())
}

pub fn read_directory(root: &Path) -> Result<Files, files::Error> {
    files::read(root, limits::BUNDLE, is_content)
}

impl Bundle {
    pub fn parse(files: &Files) -> Result<Self, Diagnostic> {
        let aliases = AliasBudget::default();
        let metadata = BundleMetadata::parse(files, &aliases)?;
        let mut manifests = Vec::new();
        let mut ignored = Vec::new();
        for (name, content) in files::below(files, MANIFESTS) {
            let file = format!("{MANIFESTS}/{name}");
            let read = match document::read_within(content, &aliases) {
                // OLM would install this file, so it cannot be ignored like an invalid one.
                Err(error @ document::Error::AliasesTooLarge) => {
                    return Err(Location::file(file).diagnostic(error));
                }
                documents => manifests_in(&file, documents),
            };
            if metadata.is_plain() {
                manifests.extend(read?);
            } else if name.contains('/') {
                ignored.push(
                    Location::file(file)
                        .diagnostic("registry+v1 has no subdirectories; move it up"),
                );
            } else {
                match read {
                    Ok(read) => manifests.extend(read),
                    Err(diagnostic) => ignored.push(diagnostic),
                }
            }
        }
        if manifests.is_empty() {
            let none = "the bundle has no manifests; put the operator's objects in this directory";
            return Err(ignored
                .pop()
                .unwrap_or_else(|| Location::file("manifests/").diagnostic(none)));
        }
        if metadata.is_plain() {
            let version = metadata.plain_version()?;
            return Ok(Self {
                name: format!("{}.v{version}", metadata.package),
                edges: metadata.plain_edges(),
                csv: None,
                chart: None,
                version,
                metadata,
                manifests,
                ignored,
            });
        }
        let csv = take_csv(&mut manifests, &mut ignored)?;
        Ok(Self {
            name: csv.name.clone(),
            version: csv.version.clone(),
            edges: csv.edges(),
            csv: Some(csv),
            chart: None,
            metadata,
            manifests,
            ignored,
        })
    }

    pub fn package(&self) -> &str {
        &self.metadata.package
    }

    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        self.manifests.iter().map(|manifest| &manifest.object)
    }

    pub fn crds(&self) -> Vec<Crd> {
        Crd::among(self.objects())
    }

    pub fn dependencies(&self) -> Dependencies {
        requirements::from_properties(self.package(), &self.version, &properties::derive(self))
    }

    /// Whether an object in a registry+v1 bundle is a sample custom resource whose kind has the
    /// same name as a built-in kind. OLM matches on the kind's name only, and never creates such an
    /// object.
    pub fn is_stray_sample(&self, id: &ObjectId) -> bool {
        let shadows_built_in = self.csv.is_some()
            && kinds::usual_api_version(&id.kind)
                .is_some_and(|usual| kinds::group_of(usual) != id.group());
        shadows_built_in && self.crds().iter().any(|crd| crd.defines(id))
    }

    /// The namespace that a plain bundle's manifests were written for.
    pub fn home_namespace(&self) -> Option<&str> {
        let with_class =
            |class| self.objects().map(Object::id).filter(move |id| id.class() == class);
        let from_workload = || with_class(Class::Workload).find_map(|id| id.namespace.as_deref());
        let shipped = || with_class(Class::Namespace).map(|id| id.name.as_str()).next();
        from_workload().or(self.metadata.plain_namespace()).or_else(shipped)
    }

    /// The namespace to install into if the Subscription does not name one.
    pub fn default_namespace(&self) -> String {
        let own = match &self.csv {
            Some(csv) => csv.suggested_namespace(),
            None => self.home_namespace().map(Into::into),
        };
        own.unwrap_or_else(|| system_namespace(self.package()))
    }
}

/// `<package>-system`, shortened to fit a namespace's name.
pub fn system_namespace(package: &str) -> String {
    let stem: String = package.chars().take(63 - "-system".len()).collect();
    format!("{stem}-system")
}

/// Every object in a file.
pub fn read_manifests(
    file: &str,
    content: &[u8],
    aliases: &AliasBudget,
) -> Result<Vec<BundleManifest>, Diagnostic> {
    manifests_in(file, document::read_within(content, aliases))
}

fn manifests_in(
    file: &str,
    documents: Result<Vec<Document>, document::Error>,
) -> Result<Vec<BundleManifest>, Diagnostic> {
    let mut manifests = Vec::new();
    for document in documents.map_err(|error| Location::file(file).diagnostic(error))? {
        let location = Location::line(file, document.line);
        for value in object::expand_lists(document.value) {
            let object = to_object(value).map_err(|error| location.diagnostic(error))?;
            manifests.push(BundleManifest { location: location.clone(), object });
        }
    }
    Ok(manifests)
}

/// A ClusterServiceVersion keeps its null labels and annotations, which opm renders as empty ones.
fn to_object(value: Value) -> Result<Object, Malformed> {
    let written = ["annotations", "labels"].map(|key| (key, value["metadata"][key].clone()));
    let mut object = Object::new(with_api_version(value))?;
    if csv::is_csv(&object) {
        for (key, entries) in written.into_iter().filter(|(_, entries)| entries.is_object()) {
            object.body_mut().set(&["metadata", key], entries);
        }
    }
    Ok(object)
}

fn with_api_version(mut value: Value) -> Value {
    let usual = value["kind"].as_str().and_then(kinds::usual_api_version);
    if let Some(usual) = usual
        && !value["apiVersion"].is_string()
    {
        value.set(&["apiVersion"], usual);
    }
    value
}

/// Removes and parses the ClusterServiceVersion. If there are several, the last is used, as in OLM.
fn take_csv(
    manifests: &mut Vec<BundleManifest>,
    ignored: &mut Vec<Diagnostic>,
) -> Result<Csv, Diagnostic> {
    let mut found: Vec<BundleManifest> =
        manifests.extract_if(.., |m| csv::is_csv(&m.object)).collect();
    let Some(last) = found.pop() else {
        // If a file could not be parsed, it was probably the ClusterServiceVersion.
        return Err(ignored.pop().unwrap_or_else(|| {
            Location::file("manifests/").diagnostic(
                "a registry+v1 bundle needs a ClusterServiceVersion; for ordinary manifests use `oplift bundle build`",
            )
        }));
    };
    let surplus = "a bundle has one ClusterServiceVersion; remove this one";
    ignored.extend(found.iter().map(|manifest| manifest.location.diagnostic(surplus)));
    Csv::parse(last)
}
