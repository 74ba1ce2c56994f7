//! What Helm has rendered from a chart and its values, in the form that is stored in the cluster.

use std::{
    collections::BTreeSet,
    io::{self, Read},
};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use oplift_api::{
    Class, RawExtension, ValuesReference,
    digest::Digest,
    json::{Edit, text},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{contents, hook::HOOK, metadata::ChartMetadata, values::Values};
use crate::{
    diagnostic::{Diagnostic, Location},
    document::{self, AliasBudget},
    files::Files,
    limits,
    object::{self, Object},
};

/// Later releases must be able to read this, so a new field needs a default.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rendering {
    pub chart: ChartMetadata,
    pub release_name: String,
    pub namespace: String,
    pub values: Values,
    /// Where the Subscription had the values, so that a rollback can put that back.
    pub value_sources: ValueSources,
    pub manifests: Vec<Manifest>,
    /// The values of Secrets that differ each time the chart is rendered.
    pub generated: BTreeSet<SecretKey>,
    pub warnings: Vec<String>,
    /// The digest of a rendering is public, and must not confirm a guess of its values.
    pub salt: Digest,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ValueSources {
    pub values_from: Vec<ValuesReference>,
    pub values: Option<RawExtension>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// The template, as a path below the chart's top directory.
    pub source: String,
    pub object: Value,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SecretKey {
    pub namespace: String,
    pub name: String,
    pub key: String,
}

impl Rendering {
    pub fn to_bytes(&self) -> io::Result<Vec<u8>> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        io::Write::write_all(&mut encoder, &serde_json::to_vec(self)?)?;
        encoder.finish()
    }

    pub fn from_bytes(bytes: &[u8]) -> io::Result<Self> {
        let mut json = Vec::new();
        GzDecoder::new(bytes).take(4 * limits::CHART.unpacked_bytes).read_to_end(&mut json)?;
        document::from_json(&json).map_err(|_| io::ErrorKind::InvalidData.into())
    }
}

impl Manifest {
    /// The objects in the files that Helm has written, by their paths with the chart's directory.
    /// `revision` names the hooks that leave their name to the API server.
    pub fn read_all(files: &Files, revision: u32) -> Result<Vec<Self>, Diagnostic> {
        let (aliases, mut manifests) = (AliasBudget::default(), Vec::new());
        for (path, content) in files {
            let source = path.split_once('/').map_or(path.as_str(), |(_, below)| below);
            let location = Location::file(source);
            let documents = document::read_within(content, &aliases)
                .map_err(|_| location.diagnostic("what it renders is not valid YAML"))?;
            for mut object in documents.into_iter().flat_map(|it| object::expand_lists(it.value)) {
                let metadata = &object["metadata"];
                if metadata["name"].is_null() && metadata["annotations"][HOOK].is_string() {
                    let name = format!("{}{revision}", text(&metadata["generateName"]));
                    object.set(&["metadata", "name"], name);
                }
                let checked = Object::new(object).map_err(|cause| location.diagnostic(cause))?;
                manifests.push(Self { source: source.into(), object: checked.into_body() });
            }
        }
        Ok(manifests)
    }

    /// Whether it comes from a `crds/` directory.
    pub fn is_untemplated(&self) -> bool {
        contents::is_untemplated(&self.source)
    }

    pub fn is_crd(&self) -> bool {
        oplift_api::ObjectId::from_body(&self.object).class() == Class::Crd
    }
}
