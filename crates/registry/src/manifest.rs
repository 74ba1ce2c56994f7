//! Image manifests and indexes. The original bytes are kept, because the digest is computed from
//! them.

use std::collections::BTreeMap;

use bytes::Bytes;
use oplift_api::digest::Digest;
use oplift_format::reference::Reference;
use serde::{Deserialize, Deserializer, Serialize};

use crate::{Error, media_type};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor<D = Digest> {
    #[serde(default)]
    pub media_type: String,
    pub digest: D,
    pub size: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub artifact_type: Option<String>,
    #[serde(
        default,
        deserialize_with = "null_as_empty",
        skip_serializing_if = "BTreeMap::is_empty"
    )]
    pub annotations: BTreeMap<String, String>,
    #[serde(skip_serializing)]
    pub(crate) platform: Option<ImagePlatform>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub(crate) struct ImagePlatform {
    pub os: String,
    pub architecture: String,
}

/// The JSON of a manifest or an index. A pull leaves digests as strings (`D = String`), so that an
/// index entry with an unsupported algorithm is an error only if that entry is used.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ManifestFields<D> {
    schema_version: Option<u8>,
    media_type: Option<String>,
    artifact_type: Option<String>,
    annotations: Option<BTreeMap<String, String>>,
    pub config: Option<Descriptor<D>>,
    pub layers: Option<Vec<Descriptor<D>>>,
    pub manifests: Option<Vec<Descriptor<D>>>,
}

fn null_as_empty<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<BTreeMap<String, String>, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

#[derive(Debug, Clone)]
pub struct ImageManifest {
    pub bytes: Bytes,
    /// This manifest's own descriptor, as it appears in a list of referrers.
    pub descriptor: Descriptor,
    pub config: Option<Descriptor>,
    pub layers: Vec<Descriptor>,
    /// An index's entries.
    pub manifests: Vec<Descriptor>,
}

impl ImageManifest {
    /// `reference` is used only in error messages.
    pub fn parse(bytes: impl Into<Bytes>, reference: &Reference) -> Result<Self, Error> {
        let bytes = bytes.into();
        let fields: ManifestFields<Digest> = serde_json::from_slice(&bytes).map_err(|error| {
            Error::unusable(reference, format!("its manifest is malformed: {error}"))
        })?;
        let Some(schema_version) = fields.schema_version else {
            return Err(Error::unusable(reference, "its manifest has no schemaVersion"));
        };
        if schema_version != 2 {
            let cause =
                "its manifest has Docker's retired schema 1; push it again with a newer tool";
            return Err(Error::unusable(reference, cause));
        }
        let config = fields.config;
        let implied =
            if config.is_some() { media_type::OCI_MANIFEST } else { media_type::OCI_INDEX };
        let descriptor = Descriptor {
            media_type: fields.media_type.unwrap_or_else(|| implied.into()),
            digest: Digest::sha256(&bytes),
            size: bytes.len() as u64,
            artifact_type: fields.artifact_type.or(config.as_ref().map(|c| c.media_type.clone())),
            annotations: fields.annotations.unwrap_or_default(),
            platform: None,
        };
        let layers = fields.layers.unwrap_or_default();
        let manifests = fields.manifests.unwrap_or_default();
        Ok(Self { bytes, descriptor, config, layers, manifests })
    }

    pub fn digest(&self) -> &Digest {
        &self.descriptor.digest
    }
}
