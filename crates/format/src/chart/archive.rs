//! A packaged chart: a gzipped tar archive with one directory at its top.

use std::{fmt, io, sync::Arc};

use flate2::{Compression, write::GzEncoder};
use oplift_api::{digest::Digest, json};

use super::metadata::ChartMetadata;
use crate::{
    document,
    files::Files,
    layers,
    limits::{self, Size},
};

pub(super) const CHART_FILE: &str = "Chart.yaml";

/// An archive that is known to hold a chart. Clones share its bytes.
#[derive(Clone)]
pub struct Archive {
    pub metadata: ChartMetadata,
    /// The range of Kubernetes versions that the chart declares.
    pub kube_version: Option<String>,
    pub digest: Digest,
    bytes: Arc<[u8]>,
}

#[derive(Debug, thiserror::Error)]
pub enum ArchiveError {
    #[error("it is not an intact chart archive ({0}); make one with `helm package`")]
    Damaged(#[from] io::Error),
    #[error(transparent)]
    Refused(layers::Error),
    #[error("it has no {CHART_FILE}, so it is not a Helm chart")]
    NoMetadata,
    #[error("{file}: {cause}")]
    InvalidFile { file: String, cause: String },
}

impl Archive {
    pub fn read(bytes: Vec<u8>) -> Result<Self, ArchiveError> {
        if bytes.len() as u64 > limits::CHART.download_bytes {
            let limit = limits::in_mib(limits::CHART.download_bytes);
            return Err(ArchiveError::Refused(layers::Error::TooLarge(limit)));
        }
        let files = unpack(&bytes, limits::CHART)?;
        let invalid = |cause: &dyn fmt::Display| ArchiveError::InvalidFile {
            file: CHART_FILE.into(),
            cause: cause.to_string(),
        };
        let text = files.get(CHART_FILE).ok_or(ArchiveError::NoMetadata)?;
        let documents = document::read(text).map_err(|cause| invalid(&cause))?;
        let fields = &documents.first().ok_or(ArchiveError::NoMetadata)?.value;
        let metadata = ChartMetadata::read(fields).map_err(|cause| invalid(&cause))?;
        let kube_version = json::scalar_text(&fields["kubeVersion"]);
        Ok(Self { metadata, kube_version, digest: Digest::sha256(&bytes), bytes: bytes.into() })
    }

    /// The same files always give the same digest.
    pub fn from_files(files: &Files) -> Result<Self, ArchiveError> {
        Self::read(pack(files, Compression::fast())?)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// By their paths below the top directory.
    pub fn files(&self) -> Result<Files, ArchiveError> {
        unpack(&self.bytes, limits::CHART)
    }
}

impl fmt::Debug for Archive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} ({})", self.metadata.name, self.metadata.version, self.digest)
    }
}

/// Helm drops the first part of each path, whatever it is.
pub(super) fn unpack(bytes: &[u8], limit: Size) -> Result<Files, ArchiveError> {
    let files =
        layers::unpack([bytes], "", |_| true, limit, layers::whole).map_err(
            |error| match error {
                layers::Error::Damaged(cause) => ArchiveError::Damaged(cause),
                other => ArchiveError::Refused(other),
            },
        )?;
    let below_top = |(path, content): (String, _)| Some((path.split_once('/')?.1.into(), content));
    Ok(files.into_iter().filter_map(below_top).collect())
}

pub(super) fn pack(files: &Files, compression: Compression) -> io::Result<Vec<u8>> {
    let mut builder = tar::Builder::new(GzEncoder::new(Vec::new(), compression));
    for (path, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_mode(0o644);
        header.set_size(content.len() as u64);
        builder.append_data(&mut header, format!("chart/{path}"), &content[..])?;
    }
    builder.into_inner()?.finish()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{files, v};

    #[test]
    fn a_chart_is_read_as_leniently_as_helm_reads_it() {
        let chart =
            files(&[(CHART_FILE, "\u{feff}name: db\r\nversion: v1.2\r\nappVersion: 3\r\n")]);
        let archive = Archive::from_files(&chart).unwrap();
        assert_eq!(archive.metadata.version, v("1.2.0"));
        assert_eq!(archive.metadata.app_version.as_deref(), Some("3"));
        assert_eq!(archive.files().unwrap(), chart);
    }

    #[test]
    fn anything_else_is_refused_with_its_cause() {
        let refusal = |entries| Archive::from_files(&files(entries)).unwrap_err().to_string();
        assert!(refusal(&[("values.yaml", "{}")]).contains("no Chart.yaml"));
        assert!(refusal(&[(CHART_FILE, "{name: db, version: x}")]).contains("its version is"));
        assert!(refusal(&[(CHART_FILE, "{name: ../a, version: 1}")]).contains("its name is"));
        assert!(matches!(Archive::read(b"<html>".repeat(200)), Err(ArchiveError::Damaged(_))));
    }
}
