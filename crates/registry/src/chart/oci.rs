//! Charts in OCI registries. The configuration repeats `Chart.yaml`, so an index needs no archive.

use std::io::Read;

use oplift_api::{digest::Digest, version::Version};
use oplift_format::{catalog::BundleEntry, chart::ChartMetadata, limits, reference::Reference};

use crate::{Error, RegistryClient, manifest::ManifestFields, media_type, pull::parse_digest};

pub const OCI_SCHEME: &str = "oci://";

/// A chart whose manifest and configuration have been read.
pub struct OciChart {
    pub metadata: ChartMetadata,
    pub archive_digest: Digest,
    archive_size: u64,
}

/// A tag cannot hold a `+`.
pub fn tag(version: &Version) -> String {
    version.to_string().replace('+', "_")
}

/// The image of a chart that its Catalog lists by digest.
pub fn pinned_image(entry: &BundleEntry) -> Option<Reference> {
    let image: Reference = entry.image.strip_prefix(OCI_SCHEME)?.parse().ok()?;
    image.digest().map(|_| image)
}

impl RegistryClient {
    /// `None` if the image is not a chart.
    pub async fn chart(&self, image: &Reference) -> Result<Option<OciChart>, Error> {
        let manifest = serde_json::from_slice(&self.manifest_bytes(image).await?);
        let Ok(ManifestFields::<String> { config: Some(config), layers, .. }) = manifest else {
            return Ok(None);
        };
        if config.media_type != media_type::CHART_CONFIG {
            return Ok(None);
        }
        let archives = [media_type::CHART_ARCHIVE, media_type::LEGACY_CHART_ARCHIVE];
        let archive = layers.into_iter().flatten().find(|it| archives.contains(&&*it.media_type));
        let archive = archive.ok_or_else(|| {
            Error::unusable(image, "it has no chart archive; push it again with `helm push`")
        })?;
        let digest = parse_digest(image, &config)?;
        let fields = self.document(image, &digest, config.size, "the configuration").await?;
        let metadata = ChartMetadata::read(&serde_json::from_slice(&fields).unwrap_or_default());
        Ok(Some(OciChart {
            metadata: metadata.map_err(|cause| Error::unusable(image, cause))?,
            archive_digest: parse_digest(image, &archive)?,
            archive_size: archive.size,
        }))
    }

    pub(super) async fn chart_layer(
        &self,
        image: &Reference,
        chart: &OciChart,
    ) -> Result<Vec<u8>, Error> {
        let limit = limits::CHART.download_bytes;
        if chart.archive_size > limit {
            return Err(Error::TooLarge {
                subject: image.to_string(),
                limit: limits::in_mib(limit),
            });
        }
        let mut file = self.blob(image, &chart.archive_digest, chart.archive_size, true).await?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).map_err(|error| Error::unusable(image, error))?;
        Ok(bytes)
    }
}
