//! Bundles: one version of one operator, as `registry+v1` or `plain+v0`.
//!
//! Reading is as lenient as the more lenient of the two OLMs, so that what runs there runs here.
//! [`validate`] is the strict view, for authors.

pub mod build;
pub mod csv;
mod csv_metadata;
pub mod describe;
pub mod helm;
pub mod images;
mod metadata;
mod modernize;
pub mod package_manifest;
#[cfg(test)]
mod tests;
mod validate;

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::csv::Csv;
pub use self::{
    metadata::Metadata,
    validate::{obstacles, validate},
};
use crate::requirements;
use oplift_api::{Class, Dependencies, ObjectId, json::Edit, kinds, version::Version};

use crate::{
    diagnostic::{Diagnostic, Location},
    document,
    files::{self, Files},
    limits,
    object::{self, Crd, Object},
};

pub const MANIFESTS: &str = "manifests";
pub const METADATA: &str = "metadata";

#[derive(Debug, Clone)]
pub struct Bundle {
    pub metadata: Metadata,
    /// What catalogs and upgrade edges call this bundle.
    pub name: String,
    pub version: Version,
    pub edges: Edges,
    /// Present in registry+v1 bundles only.
    pub csv: Option<Csv>,
    /// Every object but the ClusterServiceVersion.
    pub manifests: Vec<Manifest>,
    /// What was passed over in a registry+v1 bundle, as OLM passes over it.
    pub ignored: Vec<Diagnostic>,
}

#[derive(Debug, Clone)]
pub struct Manifest {
    pub place: Location,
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
        let metadata = Metadata::parse(files)?;
        let mut manifests = Vec::new();
        let mut ignored = Vec::new();
        for (name, content) in files::below(files, MANIFESTS) {
            let file = format!("{MANIFESTS}/{name}");
            let read = read_manifests(&file, content);
            if metadata.is_plain() {
                manifests.extend(read?);
            } else if name.contains('/') {
                ignored.push(
                    Location::file(file).problem("registry+v1 has no subdirectories; move it up"),
                );
            } else {
                read.map_or_else(|problem| ignored.push(problem), |read| manifests.extend(read));
            }
        }
        if manifests.is_empty() {
            let none = "the bundle has no manifests; put the operator's objects in this directory";
            return Err(ignored
                .pop()
                .unwrap_or_else(|| Location::file("manifests/").problem(none)));
        }
        if metadata.is_plain() {
            let version = metadata.plain_version()?;
            return Ok(Self {
                name: format!("{}.v{version}", metadata.package),
                edges: metadata.plain_edges(),
                csv: None,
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
        requirements::from_properties(self.package(), &self.version, &describe::properties(self))
    }

    /// Whether an object is a sample of one of the operator's own kinds, which got into a registry+v1
    /// bundle by being named like a built-in one. OLM goes by the kind's name, and never creates it.
    pub fn is_stray_sample(&self, id: &ObjectId) -> bool {
        let is_namesake = self.csv.is_some()
            && kinds::usual_api_version(&id.kind)
                .is_some_and(|usual| kinds::group_of(usual) != id.group());
        is_namesake && self.crds().iter().any(|crd| crd.defines(id))
    }

    /// The namespace that a plain bundle's manifests were written for.
    pub fn home_namespace(&self) -> Option<&str> {
        let of_class = |class| self.objects().map(Object::id).filter(move |id| id.class() == class);
        let of_workload = || of_class(Class::Workload).find_map(|id| id.namespace.as_deref());
        let shipped = || of_class(Class::Namespace).map(|id| id.name.as_str()).next();
        of_workload().or(self.metadata.plain_namespace()).or_else(shipped)
    }

    /// Where the operator goes unless a Subscription says otherwise.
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
pub fn read_manifests(file: &str, content: &[u8]) -> Result<Vec<Manifest>, Diagnostic> {
    let documents = document::read(content).map_err(|error| Location::file(file).problem(error))?;
    let mut manifests = Vec::new();
    for document in documents {
        let place = Location::line(file, document.line);
        for value in object::expand_lists(document.value) {
            let object =
                Object::new(with_api_version(value)).map_err(|error| place.problem(error))?;
            let place = place.clone();
            manifests.push(Manifest { place, object });
        }
    }
    Ok(manifests)
}

fn with_api_version(mut value: Value) -> Value {
    let usual = value["kind"].as_str().and_then(kinds::usual_api_version);
    if let (Some(usual), None) = (usual, value["apiVersion"].as_str()) {
        value.set(&["apiVersion"], usual);
    }
    value
}

/// Of several ClusterServiceVersions the last counts, as in both OLMs.
fn take_csv(
    manifests: &mut Vec<Manifest>,
    ignored: &mut Vec<Diagnostic>,
) -> Result<Csv, Diagnostic> {
    let mut found: Vec<Manifest> = manifests.extract_if(.., |m| csv::is_csv(&m.object)).collect();
    let Some(last) = found.pop() else {
        // An unreadable file is most likely the one that is looked for.
        return Err(ignored.pop().unwrap_or_else(|| {
            Location::file("manifests/").problem(
                "a registry+v1 bundle needs a ClusterServiceVersion; for ordinary manifests use `oplift bundle build`",
            )
        }));
    };
    let surplus = "a bundle has one ClusterServiceVersion; remove this one";
    ignored.extend(found.iter().map(|manifest| manifest.place.problem(surplus)));
    Csv::parse(last)
}
