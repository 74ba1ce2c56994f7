//! The fields of `Chart.yaml` that oplift reads. Indexes and OCI configurations repeat them.

use oplift_api::{
    json, text,
    version::{self, Version},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ChartMetadata {
    pub name: String,
    pub version: Version,
    pub app_version: Option<String>,
    pub description: String,
    pub deprecated: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum InvalidMetadata {
    #[error(
        "its name is {0:?}; use at most 63 lower-case letters, digits and inner hyphens, since it becomes a label"
    )]
    Name(String),
    #[error("its version is {0:?}; set it to a version such as 1.2.3")]
    Version(String),
}

impl ChartMetadata {
    /// As in Helm, a version may have a `v` or lack its last parts.
    pub fn read(fields: &Value) -> Result<Self, InvalidMetadata> {
        let field = |key| json::scalar_text(&fields[key]).unwrap_or_default();
        let (name, version) = (field("name"), field("version"));
        if !text::is_dns_label(&name) {
            return Err(InvalidMetadata::Name(text::clip(&name, 100)));
        }
        Ok(Self {
            name,
            version: version::parse_tolerant(&version)
                .map_err(|_| InvalidMetadata::Version(text::clip(&version, 100)))?,
            app_version: Some(text::clip(&field("appVersion"), 100)).filter(|it| !it.is_empty()),
            description: text::clip(&field("description"), 200),
            deprecated: fields["deprecated"] == true,
        })
    }
}
