//! The documents of a file-based catalog, which opm calls blobs.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use oplift_api::json::{self, Edit};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    bundle::{Edges, properties},
    document::{self, FieldMask, Keep},
    property::{self, MalformedProperty, PackageVersion, Property},
};

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "schema")]
pub enum Blob {
    #[serde(rename = "olm.package")]
    Package(PackageBlob),
    #[serde(rename = "olm.channel")]
    Channel(ChannelBlob),
    #[serde(rename = "olm.bundle")]
    Bundle(BundleBlob),
    #[serde(rename = "olm.deprecations")]
    Deprecations(DeprecationsBlob),
    /// Any other schema, kept unchanged.
    #[serde(untagged)]
    Other(Value),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PackageBlob {
    pub name: String,
    pub default_channel: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub icon: Option<Icon>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub description: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub properties: Vec<Property>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Icon {
    pub base64data: String,
    pub mediatype: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ChannelBlob {
    pub name: String,
    pub package: String,
    pub entries: Vec<ChannelEntry>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub properties: Vec<Property>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ChannelEntry {
    pub name: String,
    #[serde(flatten)]
    pub edges: Edges,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BundleBlob {
    pub name: String,
    pub package: String,
    pub image: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub properties: Vec<Property>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub related_images: Vec<RelatedImage>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RelatedImage {
    pub name: String,
    pub image: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeprecationsBlob {
    pub package: String,
    pub entries: Vec<Deprecation>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Deprecation {
    pub reference: DeprecationReference,
    pub message: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct DeprecationReference {
    pub schema: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
}

const FIELD_NAMES: &[&str] = &[
    "defaultChannel",
    "description",
    "entries",
    "icon",
    "image",
    "message",
    "name",
    "package",
    "properties",
    "reference",
    "relatedImages",
    "replaces",
    "schema",
    "skipRange",
    "skips",
    "type",
    "value",
];

/// Drops the descriptions and examples in `olm.csv.metadata`. They are most of a catalog's size,
/// and are needed only to write blobs back out.
pub struct IndexMask;

impl FieldMask for IndexMask {
    const KEEP: Keep = Keep::AllBut(&[("properties", Keep::AllBut(&[("value", INDEXED_VALUE)]))]);
}

/// A property's type may follow its value, so this must keep every field that is read from a
/// property of any type.
const INDEXED_VALUE: Keep = Keep::AllBut(&[
    ("annotations", Keep::Only(&["description"])),
    ("apiServiceDefinitions", Keep::Nothing),
    ("crdDescriptions", Keep::Nothing),
    ("description", Keep::Nothing),
    ("installModes", Keep::Nothing),
    ("keywords", Keep::Nothing),
    ("labels", Keep::Nothing),
    ("links", Keep::Nothing),
    ("maintainers", Keep::Nothing),
    ("provider", Keep::Nothing),
]);

/// Why a document is not a valid catalog blob.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum InvalidBlob {
    #[error("the field {0:?} appears twice, in different cases")]
    DuplicateField(String),
    #[error("{key} must be a string; put {value} in quotes")]
    NotAString { key: &'static str, value: Value },
    #[error(
        "a catalog document needs a `schema`; list files that are not part of the catalog in .indexignore"
    )]
    MissingSchema,
    #[error(transparent)]
    Decode(#[from] json::DecodeError),
}

/// Why a bundle's package and version cannot be read from its `olm.package` property.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum InvalidIdentity {
    #[error("it needs exactly one olm.package property, and has {0}")]
    PropertyCount(usize),
    #[error(transparent)]
    Malformed(#[from] MalformedProperty),
    #[error("its olm.package property names {named:?}, not {expected:?}")]
    WrongPackage { named: String, expected: String },
    #[error("{version:?} is not a semantic version ({cause})")]
    InvalidVersion { version: String, cause: String },
}

impl Blob {
    pub fn parse(mut value: Value) -> Result<Self, InvalidBlob> {
        let mut keys = BTreeSet::new();
        let fields = value.as_object().into_iter().flatten();
        if let Some(key) = fields.map(|(key, _)| key).find(|key| !keys.insert(key.to_lowercase())) {
            return Err(InvalidBlob::DuplicateField(key.clone()));
        }
        json::respell_keys(&mut value, &["schema", "package", "name"]);
        for key in ["schema", "package", "name"] {
            if !value[key].is_null() && !value[key].is_string() {
                return Err(InvalidBlob::NotAString { key, value: value[key].clone() });
            }
        }
        match json::text(&value["schema"]) {
            "" => Err(InvalidBlob::MissingSchema),
            "olm.package" => decode_like_go(value).map(Self::Package),
            "olm.channel" => decode_like_go(value).map(Self::Channel),
            "olm.bundle" => decode_like_go(value).map(Self::Bundle),
            "olm.deprecations" => decode_like_go(value).map(Self::Deprecations),
            _ => Ok(Self::Other(value)),
        }
    }

    /// The package that the blob belongs to. May be empty for other schemas.
    pub fn package(&self) -> &str {
        match self {
            Self::Package(package) => &package.name,
            Self::Channel(channel) => &channel.package,
            Self::Bundle(bundle) => &bundle.package,
            Self::Deprecations(deprecations) => &deprecations.package,
            Self::Other(value) => json::text(&value["package"]),
        }
    }
}

/// Decodes as Go does: field names ignore case, and null means absent. Property values are
/// unchanged.
fn decode_like_go<T: serde::de::DeserializeOwned>(mut value: Value) -> Result<T, InvalidBlob> {
    for path in [&[][..], &["entries", "*"], &["properties", "*"], &["relatedImages", "*"]] {
        for record in value.each(path) {
            json::respell_keys(record, FIELD_NAMES);
            if let Some(fields) = record.as_object_mut() {
                fields.retain(|_, field| !field.is_null());
            }
        }
    }
    Ok(json::typed(value)?)
}

impl BundleBlob {
    /// The one `olm.package` property.
    pub fn identity(&self) -> Result<PackageVersion, InvalidIdentity> {
        match property::with_type(&self.properties, property::PACKAGE).collect::<Vec<_>>()[..] {
            [only] => Ok(only.read()?),
            ref found => Err(InvalidIdentity::PropertyCount(found.len())),
        }
    }

    /// The ClusterServiceVersion, if the entry embeds the bundle's objects.
    pub fn csv(&self) -> Option<Value> {
        property::with_type(&self.properties, property::BUNDLE_OBJECT).find_map(|object| {
            let bytes = BASE64_STANDARD.decode(object.value["data"].as_str()?).ok()?;
            let text = document::decode(&bytes)
                .ok()
                .filter(|text| text.contains("ClusterServiceVersion"))?;
            let first = document::read(text.as_bytes()).ok()?.into_iter().next()?;
            Some(first.value).filter(|value| value["kind"] == "ClusterServiceVersion")
        })
    }

    /// Replaces the embedded objects with `olm.csv.metadata`, if the entry has an image to get them
    /// from.
    pub fn migrate(&mut self) {
        let migrated =
            property::with_type(&self.properties, property::CSV_METADATA).next().is_some();
        if !migrated
            && !self.image.is_empty()
            && let Some(csv) = self.csv()
        {
            self.properties.retain(|property| property.kind != property::BUNDLE_OBJECT);
            self.properties.push(properties::csv_metadata_property(&csv));
        }
    }
}
