//! OLM properties: the typed values attached to a bundle, package or channel.

use oplift_api::json;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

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

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("property {kind} is malformed: {cause}")]
pub struct MalformedProperty {
    kind: String,
    cause: json::DecodeError,
}

impl Property {
    pub fn new(kind: &str, value: &impl Serialize) -> Self {
        Self { kind: kind.into(), value: json::to_value(value) }
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<T, MalformedProperty> {
        json::typed_copy(&self.value)
            .map_err(|cause| MalformedProperty { kind: self.kind.clone(), cause })
    }
}

/// The properties of one type.
pub fn with_type<'a>(
    properties: &'a [Property],
    kind: &'a str,
) -> impl Iterator<Item = &'a Property> {
    properties.iter().filter(move |property| property.kind == kind)
}

/// The well-formed values of the properties of one type.
pub fn values<T: DeserializeOwned>(properties: &[Property], kind: &str) -> Vec<T> {
    let mut values: Vec<T> =
        with_type(properties, kind).filter_map(|property| property.read().ok()).collect();
    // An index keeps thousands of these lists.
    values.shrink_to_fit();
    values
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
