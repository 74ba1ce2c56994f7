//! A manifest or an index as it is stored. Its bytes are kept, since they are what its digest names.

use std::collections::BTreeMap;

use bytes::Bytes;
use oplift_api::digest::Digest;
use oplift_format::reference::Reference;
use serde::{Deserialize, Serialize};

use crate::{Error, media_type};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    #[serde(default)]
    pub media_type: String,
    pub digest: Digest,
    pub size: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub artifact_type: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Debug, Clone)]
pub struct Manifest {
    pub bytes: Bytes,
    /// Of this manifest, as a list of referrers gives it.
    pub descriptor: Descriptor,
    pub config: Option<Descriptor>,
    pub layers: Vec<Descriptor>,
    /// An index's entries.
    pub manifests: Vec<Descriptor>,
}

impl Manifest {
    /// `reference` is only for the error.
    pub fn parse(bytes: impl Into<Bytes>, reference: &Reference) -> Result<Self, Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Fields {
            schema_version: u8,
            media_type: Option<String>,
            artifact_type: Option<String>,
            annotations: Option<BTreeMap<String, String>>,
            config: Option<Descriptor>,
            layers: Option<Vec<Descriptor>>,
            manifests: Option<Vec<Descriptor>>,
        }
        let bytes = bytes.into();
        let fields: Fields = serde_json::from_slice(&bytes).map_err(|error| {
            Error::unusable(reference, format!("its manifest is malformed: {error}"))
        })?;
        if fields.schema_version != 2 {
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
        };
        let (layers, manifests) =
            (fields.layers.unwrap_or_default(), fields.manifests.unwrap_or_default());
        Ok(Self { bytes, descriptor, config, layers, manifests })
    }

    pub fn digest(&self) -> &Digest {
        &self.descriptor.digest
    }
}
