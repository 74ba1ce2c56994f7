//! A bundle's `metadata/` directory. Files are recognised by content, not name, as opm does.

use std::{collections::BTreeMap, fmt::Display};

use oplift_api::{json, version::Version};
use serde_json::Value;

use super::{Edges, METADATA};
use crate::{
    diagnostic::{Diagnostic, Location},
    document::{self, AliasBudget},
    files::{self, Files},
    property::{self, MalformedProperty, PackageRange, PackageVersion, Property},
};

pub const MEDIA_TYPE_KEY: &str = "operators.operatorframework.io.bundle.mediatype.v1";
pub const MANIFESTS_KEY: &str = "operators.operatorframework.io.bundle.manifests.v1";
pub const METADATA_KEY: &str = "operators.operatorframework.io.bundle.metadata.v1";
pub const PACKAGE_KEY: &str = "operators.operatorframework.io.bundle.package.v1";
pub const CHANNELS_KEY: &str = "operators.operatorframework.io.bundle.channels.v1";
pub const DEFAULT_CHANNEL_KEY: &str = "operators.operatorframework.io.bundle.channel.default.v1";

// Annotations that a plain bundle uses in place of a ClusterServiceVersion.
pub const VERSION_KEY: &str = "oplift.dev/version";
pub const NAMESPACE_KEY: &str = "oplift.dev/namespace";
pub const WATCH_VARIABLE_KEY: &str = "oplift.dev/watch-variable";
pub const REPLACES_KEY: &str = "oplift.dev/replaces";
pub const SKIPS_KEY: &str = "oplift.dev/skips";
pub const SKIP_RANGE_KEY: &str = "oplift.dev/skip-range";

pub const REGISTRY_V1: &str = "registry+v1";
pub const PLAIN_V0: &str = "plain+v0";
pub const ANNOTATIONS_FILE: &str = "metadata/annotations.yaml";

#[derive(Debug, Clone)]
pub struct BundleMetadata {
    /// The file that holds the annotations.
    pub location: Location,
    pub package: String,
    pub annotations: BTreeMap<String, String>,
    /// Declared properties, and dependencies in their form as properties.
    pub properties: Vec<Property>,
    /// Files that are not valid YAML. opm ignores them, which can silently drop a dependency.
    pub unreadable: Vec<Diagnostic>,
}

impl BundleMetadata {
    pub fn parse(files: &Files, aliases: &AliasBudget) -> Result<Self, Diagnostic> {
        let mut documents = Vec::new();
        let mut unreadable = Vec::new();
        for (name, content) in files::below(files, METADATA) {
            let location = Location::file(format!("{METADATA}/{name}"));
            match document::read_within(content, aliases) {
                Ok(read) => documents.extend(read.into_iter().map(|d| (location.clone(), d.value))),
                Err(error @ document::Error::AliasesTooLarge) => {
                    return Err(location.diagnostic(error));
                }
                Err(error) => unreadable.push(location.diagnostic(error)),
            }
        }
        let annotated = documents.iter().find_map(|(location, value)| {
            let annotations = annotations(&value["annotations"]);
            let package = annotations.get(PACKAGE_KEY).filter(|name| !name.is_empty())?.clone();
            Some((location.clone(), package, annotations))
        });
        let Some((location, package, annotations)) = annotated else {
            return Err(unreadable.pop().unwrap_or_else(|| {
                let missing =
                    format!("this is not a bundle: no annotation {PACKAGE_KEY} names its package");
                Location::file(ANNOTATIONS_FILE).diagnostic(missing)
            }));
        };
        let mut properties = first_list(&documents, "properties", Ok)?;
        properties.extend(first_list(&documents, "dependencies", as_requirement)?);
        Ok(Self { location, package, annotations, properties, unreadable })
    }

    pub(super) fn for_chart(name: &str, namespace: &str) -> Self {
        let annotations =
            [(MEDIA_TYPE_KEY, PLAIN_V0), (PACKAGE_KEY, name), (NAMESPACE_KEY, namespace)];
        Self {
            location: Location::file("Chart.yaml"),
            package: name.into(),
            annotations: annotations.map(|(key, value)| (key.into(), value.into())).into(),
            properties: Vec::new(),
            unreadable: Vec::new(),
        }
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        let value = self.annotations.get(key)?.trim();
        Some(value).filter(|value| !value.is_empty())
    }

    fn list(&self, key: &str) -> Vec<String> {
        let items = self.get(key).unwrap_or_default().split(',').map(str::trim);
        items.filter(|item| !item.is_empty()).map(Into::into).collect()
    }

    pub fn is_plain(&self) -> bool {
        self.get(MEDIA_TYPE_KEY) == Some(PLAIN_V0)
    }

    pub fn format(&self) -> &'static str {
        if self.is_plain() { PLAIN_V0 } else { REGISTRY_V1 }
    }

    pub fn channels(&self) -> Vec<String> {
        self.list(CHANNELS_KEY)
    }

    pub fn default_channel(&self) -> Option<&str> {
        self.get(DEFAULT_CHANNEL_KEY)
    }

    pub(super) fn plain_version(&self) -> Result<Version, Diagnostic> {
        let text = self.get(VERSION_KEY).unwrap_or_default();
        text.parse().map_err(|_| {
            self.location
                .diagnostic(format!("{VERSION_KEY} is {text:?}; set it to a version such as 1.2.3"))
        })
    }

    pub(super) fn plain_edges(&self) -> Edges {
        Edges {
            replaces: self.get(REPLACES_KEY).unwrap_or_default().into(),
            skips: self.list(SKIPS_KEY),
            skip_range: self.get(SKIP_RANGE_KEY).unwrap_or_default().into(),
        }
    }

    /// The environment variable that tells a plain bundle's operator which namespaces to watch.
    pub fn watch_variable(&self) -> Option<&str> {
        self.get(WATCH_VARIABLE_KEY)
    }

    pub(super) fn plain_namespace(&self) -> Option<&str> {
        self.get(NAMESPACE_KEY)
    }
}

/// The scalar entries of a mapping, as text.
pub(super) fn annotations(value: &Value) -> BTreeMap<String, String> {
    let entries = value.as_object().into_iter().flatten();
    entries.filter_map(|(key, value)| Some((key.clone(), json::scalar_text(value)?))).collect()
}

/// The items of the first non-empty list called `key`.
fn first_list(
    documents: &[(Location, Value)],
    key: &str,
    convert: fn(Property) -> Result<Property, MalformedProperty>,
) -> Result<Vec<Property>, Diagnostic> {
    let has_items = |(_, value): &&(Location, Value)| !json::items(&value[key]).is_empty();
    let Some((location, value)) = documents.iter().find(has_items) else {
        return Ok(Vec::new());
    };
    let invalid = |cause: &dyn Display| location.diagnostic(format!("{key}: {cause}"));
    let items: Vec<Property> = json::typed_copy(&value[key]).map_err(|cause| invalid(&cause))?;
    items.into_iter().map(|item| convert(item).map_err(|cause| invalid(&cause))).collect()
}

fn as_requirement(dependency: Property) -> Result<Property, MalformedProperty> {
    Ok(match dependency.kind.as_str() {
        property::GVK => {
            Property::new(property::GVK_REQUIRED, &dependency.read::<oplift_api::Gvk>()?)
        }
        property::PACKAGE => {
            let PackageVersion { package_name, version, .. } = dependency.read()?;
            let range = PackageRange { package_name, version_range: version };
            Property::new(property::PACKAGE_REQUIRED, &range)
        }
        _ => dependency,
    })
}
