//! Pulls manifests and layers from a registry.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read, Seek},
};

use oplift_api::digest::Digest;
use oplift_format::{bundle, files::Files, layers, limits, reference::Reference};
use reqwest::{
    Method, Response,
    header::{ACCEPT, HeaderName},
};

use serde_json::Value;

use crate::{
    Descriptor, Error, ImageManifest, RegistryClient, blocking,
    manifest::ManifestFields,
    media_type,
    pack::CATALOG_ROOT_LABEL,
    transport::{RequestScope, header},
};

const CONTENT_DIGEST: HeaderName = HeaderName::from_static("docker-content-digest");
const MAX_INDEX_DEPTH: usize = 4;

/// An image whose manifest and configuration have been read.
pub struct PulledImage {
    reference: Reference,
    /// The digest that the reference resolved to, which may be that of an index.
    pub digest: Digest,
    labels: Value,
    layers: Vec<Descriptor<String>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ImageContent {
    Bundle,
    Catalog,
}

/// An image's layers on disk, each checked against its digest.
pub struct Layers {
    reference: Reference,
    content: ImageContent,
    root: String,
    limit: limits::Size,
    downloads: Vec<File>,
}

impl Layers {
    /// Calls `read_file` for each file, and returns the results by path relative to the content's
    /// root.
    pub fn unpack<T: Clone>(
        &self,
        read_file: impl FnMut(&str, &mut dyn Read) -> io::Result<T>,
    ) -> Result<BTreeMap<String, T>, Error> {
        let wanted = |top: &str| self.content == ImageContent::Catalog || bundle::is_content(top);
        let unpack = || {
            self.downloads.iter().try_for_each(|mut layer| layer.rewind())?;
            layers::unpack(&self.downloads, &self.root, wanted, self.limit, read_file)
        };
        unpack().map_err(|cause| Error::Layer { subject: self.reference.to_string(), cause })
    }
}

impl PulledImage {
    pub fn content(&self) -> ImageContent {
        if self.labels[CATALOG_ROOT_LABEL].is_string() {
            ImageContent::Catalog
        } else {
            ImageContent::Bundle
        }
    }
}

impl RegistryClient {
    /// Resolves a tag to its current digest, usually in one request.
    pub async fn digest(&self, reference: &Reference) -> Result<Digest, Error> {
        if let Some(pinned) = reference.digest() {
            return Ok(pinned);
        }
        let head = self.request_manifest(Method::HEAD, reference).await;
        match head.map(|response| declared_digest(&response)) {
            Ok(Some(digest)) => Ok(digest),
            Ok(None) | Err(Error::Refused { .. }) => {
                Ok(Digest::sha256(self.manifest_bytes(reference).await?))
            }
            Err(error) => Err(error),
        }
    }

    /// Reads an image's manifest and labels. A cached image that is named by digest needs no
    /// request.
    pub async fn image(&self, reference: &Reference) -> Result<PulledImage, Error> {
        let mut bytes = self.manifest_bytes(reference).await?;
        let digest = Digest::sha256(&bytes);
        for _ in 0..MAX_INDEX_DEPTH {
            match serde_json::from_slice::<ManifestFields<String>>(&bytes) {
                Ok(ManifestFields { config: Some(config), layers: Some(layers), .. }) => {
                    let labels = self.labels(reference, &config).await?;
                    return Ok(PulledImage {
                        reference: reference.clone(),
                        digest,
                        labels,
                        layers,
                    });
                }
                Ok(ManifestFields { manifests: Some(entries), .. }) => {
                    let chosen = choose_platform(&entries)
                        .ok_or_else(|| Error::unusable(reference, "its index lists no image"))?;
                    bytes = self.manifest_bytes(&reference.at(&chosen)).await?;
                }
                _ => {
                    let cause = "its manifest is neither an image nor an index";
                    return Err(Error::unusable(reference, cause));
                }
            }
        }
        Err(Error::unusable(reference, "its indexes are nested too deeply"))
    }

    pub async fn bundle(&self, reference: &Reference) -> Result<Files, Error> {
        self.files(&self.image(reference).await?, ImageContent::Bundle).await
    }

    /// The files of a bundle or a catalog, with paths from its root.
    pub async fn files(&self, image: &PulledImage, content: ImageContent) -> Result<Files, Error> {
        let layers = self.layers(image, content).await?;
        blocking(move || layers.unpack(layers::whole)).await
    }

    pub async fn layers(
        &self,
        image: &PulledImage,
        content: ImageContent,
    ) -> Result<Layers, Error> {
        let reference = &image.reference;
        let (limit, root) = match (content, image.labels[CATALOG_ROOT_LABEL].as_str()) {
            (ImageContent::Bundle, None) => (limits::BUNDLE, ""),
            (ImageContent::Catalog, Some(root)) => (limits::CATALOG, root),
            (ImageContent::Bundle, Some(_)) => {
                return Err(Error::unusable(reference, "it is a catalog, not a bundle"));
            }
            (ImageContent::Catalog, None) => {
                let cause = format!(
                    "it is not a file-based catalog, as it lacks the label {CATALOG_ROOT_LABEL}; bundles go in spec.repositories, or into a catalog with `oplift catalog add`"
                );
                return Err(Error::unusable(reference, cause));
            }
        };
        let too_large = |limit| Error::TooLarge { subject: reference.to_string(), limit };
        if image.layers.len() > limits::LAYERS {
            return Err(too_large(format!("{} layers", limits::LAYERS)));
        }
        if image.layers.iter().map(|layer| layer.size).fold(0, u64::saturating_add)
            > limit.download_bytes
        {
            return Err(too_large(format!("{} to download", limits::in_mib(limit.download_bytes))));
        }
        let mut downloads = Vec::new();
        for layer in &image.layers {
            // Catalogs are large and change often; their index is cached instead.
            let keep = content == ImageContent::Bundle;
            let digest = parse_digest(reference, layer)?;
            downloads.push(self.blob(reference, &digest, layer.size, keep).await?);
        }
        Ok(Layers { reference: reference.clone(), content, root: root.into(), limit, downloads })
    }

    async fn labels(
        &self,
        reference: &Reference,
        config: &Descriptor<String>,
    ) -> Result<Value, Error> {
        let digest = parse_digest(reference, config)?;
        let bytes = self.document(reference, &digest, config.size, "the configuration").await?;
        let config: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        Ok(config["config"]["Labels"].clone())
    }

    pub async fn read_manifest(&self, reference: &Reference) -> Result<ImageManifest, Error> {
        ImageManifest::parse(self.manifest_bytes(reference).await?, reference)
    }

    /// `None` if the registry has no such manifest.
    pub async fn find_manifest(
        &self,
        reference: &Reference,
    ) -> Result<Option<ImageManifest>, Error> {
        match self.read_manifest(reference).await {
            Err(Error::NotFound(_)) => Ok(None),
            found => found.map(Some),
        }
    }

    /// Reads a blob into memory, up to the size limit for registry documents.
    pub(super) async fn document(
        &self,
        reference: &Reference,
        digest: &Digest,
        size: u64,
        what: &str,
    ) -> Result<Vec<u8>, Error> {
        if size > limits::REGISTRY_DOCUMENT_BYTES {
            return Err(Error::TooLarge {
                subject: format!("{what} of {reference}"),
                limit: limits::in_mib(limits::REGISTRY_DOCUMENT_BYTES),
            });
        }
        let mut bytes = Vec::new();
        let mut file = self.blob(reference, digest, size, true).await?;
        file.read_to_end(&mut bytes).map_err(|error| Error::unusable(reference, error))?;
        Ok(bytes)
    }

    pub(super) async fn manifest_bytes(&self, reference: &Reference) -> Result<Vec<u8>, Error> {
        if let Some(cached) = reference.digest().and_then(|digest| self.cache.read(&digest)) {
            return Ok(cached);
        }
        let subject = reference.to_string();
        let response = self.request_manifest(Method::GET, reference).await?;
        let expected = reference.digest().or_else(|| declared_digest(&response));
        let bytes =
            self.transport()?.read(RequestScope::pull(reference, &subject), response).await?;
        let actual = Digest::sha256(&bytes);
        if let Some(expected) = expected
            && expected != actual
        {
            return Err(Error::Corrupt { subject, expected, actual });
        }
        self.cache.write(&bytes)?;
        Ok(bytes)
    }

    async fn request_manifest(
        &self,
        method: Method,
        reference: &Reference,
    ) -> Result<Response, Error> {
        let accepted = [
            media_type::OCI_MANIFEST,
            media_type::OCI_INDEX,
            media_type::DOCKER_MANIFEST,
            media_type::DOCKER_MANIFEST_LIST,
        ];
        let subject = format!("image {reference}");
        let url =
            self.transport()?.url(reference, &format!("manifests/{}", reference.selector()))?;
        let request = |http: &reqwest::Client, url| {
            http.request(method.clone(), url).header(ACCEPT, accepted.join(", "))
        };
        self.transport()?.send(RequestScope::pull(reference, &subject), &url, request).await
    }

    /// A verified blob. A descriptor's `urls` are never followed.
    pub(super) async fn blob(
        &self,
        reference: &Reference,
        digest: &Digest,
        expected: u64,
        keep: bool,
    ) -> Result<File, Error> {
        if let Some(cached) = self.cache.open(digest) {
            return Ok(cached);
        }
        let subject = format!("layer {digest} of {reference}");
        let scope = RequestScope::pull(reference, &subject);
        let url = self.transport()?.url(reference, &format!("blobs/{digest}"))?;
        let mut response = self.transport()?.send(scope, &url, reqwest::Client::get).await?;
        let mut draft = self.cache.draft()?;
        let mut received = 0;
        while received <= expected
            && let Some(chunk) = self.transport()?.chunk(scope, &mut response).await?
        {
            received += chunk.len() as u64;
            draft.append(&chunk)?;
        }
        let subject = reference.to_string();
        let digest = digest.clone();
        let actual = draft.digest();
        if actual == digest {
            Ok(if keep { self.cache.keep(draft)? } else { draft.into_temporary()? })
        } else if received < expected {
            Err(Error::Truncated { subject, digest, received, expected })
        } else {
            Err(Error::Corrupt { subject, expected: digest, actual })
        }
    }
}

pub(super) fn parse_digest(
    reference: &Reference,
    descriptor: &Descriptor<String>,
) -> Result<Digest, Error> {
    descriptor.digest.parse().map_err(|error| Error::unusable(reference, error))
}

pub(super) fn declared_digest(response: &Response) -> Option<Digest> {
    header(response, CONTENT_DIGEST)?.parse().ok()
}

/// Bundles and catalogs are the same on every platform, so the choice only has to be deterministic
/// and avoid attestations, whose platform is `unknown`.
fn choose_platform(entries: &[Descriptor<String>]) -> Option<Digest> {
    let best = entries.iter().min_by_key(|entry| {
        let platform = entry.platform.as_ref().map(|p| format!("{}/{}", p.os, p.architecture));
        match platform.as_deref() {
            Some("linux/amd64") => 0,
            Some(other) if other.starts_with("linux/") => 1,
            None => 2,
            Some(_) => 3,
        }
    });
    best?.digest.parse().ok()
}
