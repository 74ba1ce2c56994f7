//! The typed facts that bundles and catalogs state about a bundle.

use std::fmt;

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    document,
    object::{ObjectId, json},
};

pub const PACKAGE: &str = "olm.package";
pub const PACKAGE_REQUIRED: &str = "olm.package.required";
pub const GVK: &str = "olm.gvk";
pub const GVK_REQUIRED: &str = "olm.gvk.required";
pub const CONSTRAINT: &str = "olm.constraint";
pub const BUNDLE_OBJECT: &str = "olm.bundle.object";
pub const CSV_METADATA: &str = "olm.csv.metadata";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Property {
    #[serde(rename = "type", default)]
    pub kind: String,
    #[serde(default)]
    pub value: Value,
}

impl Property {
    pub fn new(kind: &str, value: &impl Serialize) -> Self {
        Self { kind: kind.into(), value: document::to_value(value) }
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<T, String> {
        json::typed_copy(&self.value)
            .map_err(|cause| format!("property {} is malformed: {cause}", self.kind))
    }
}

/// The properties of one type.
pub fn of_kind<'a>(
    properties: &'a [Property],
    kind: &'a str,
) -> impl Iterator<Item = &'a Property> {
    properties.iter().filter(move |property| property.kind == kind)
}

/// The well-formed values of the properties of one type.
pub fn values<T: DeserializeOwned>(properties: &[Property], kind: &str) -> Vec<T> {
    let mut values: Vec<T> =
        of_kind(properties, kind).filter_map(|property| property.read().ok()).collect();
    // An index keeps thousands of these lists.
    values.shrink_to_fit();
    values
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Gvk {
    pub group: String,
    pub kind: String,
    pub version: String,
}

impl Gvk {
    pub fn of(id: &ObjectId) -> Self {
        Self {
            group: id.group().into(),
            kind: id.kind.clone(),
            version: id.api_version.rsplit('/').next().unwrap_or_default().into(),
        }
    }

    pub fn api_version(&self) -> String {
        match self.group.as_str() {
            "" => self.version.clone(),
            group => format!("{group}/{}", self.version),
        }
    }
}

impl fmt::Display for Gvk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.kind, self.api_version())
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PackageVersion {
    pub package_name: String,
    pub version: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub release: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PackageRange {
    pub package_name: String,
    pub version_range: String,
}
