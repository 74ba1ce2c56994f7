//! Writes catalog blobs in opm's format and order.

use oplift_api::json;
use serde::Serialize;
use serde_json::ser::{PrettyFormatter, Serializer};

use super::blob::Blob;
use crate::document;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    Json,
    Yaml,
}

impl Format {
    /// Detects a file's format. An empty file counts as YAML.
    pub fn detect(text: &str) -> Self {
        if document::is_json(text) { Self::Json } else { Self::Yaml }
    }

    pub fn extension(self) -> &'static str {
        match self {
            Self::Json => "json",
            Self::Yaml => "yaml",
        }
    }

    /// Serializes documents as one stream.
    pub fn write<T: Serialize>(self, documents: impl IntoIterator<Item = T>) -> String {
        if self == Self::Yaml {
            return document::to_yaml_stream(documents);
        }
        let mut bytes = Vec::new();
        for document in documents {
            let mut serializer =
                Serializer::with_formatter(&mut bytes, PrettyFormatter::with_indent(b"    "));
            document.serialize(&mut serializer).expect("maps have string keys");
            bytes.push(b'\n');
        }
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

/// Sorts by package, then in this order: package, channels, bundles, other schemas, deprecations.
pub fn sort(blobs: &mut [Blob]) {
    blobs.sort_by_cached_key(|blob| {
        let (rank, name) = match blob {
            Blob::Package(_) => (0, ""),
            Blob::Channel(channel) => (1, channel.name.as_str()),
            Blob::Bundle(bundle) => (2, bundle.name.as_str()),
            Blob::Other(value) => (3, json::text(&value["schema"])),
            Blob::Deprecations(_) => (4, ""),
        };
        let package = blob.package();
        (package.is_empty(), package.to_owned(), rank, name.to_owned())
    });
}
