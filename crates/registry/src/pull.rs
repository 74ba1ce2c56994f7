//! Reading from a registry.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::{self, Read, Seek},
};

use oplift_api::digest::Digest;
use oplift_format::{bundle, files::Files, layers, limits, reference::Reference};
use reqwest::{
    Method, Response, Url,
    header::{ACCEPT, HeaderName, LINK},
};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    Client, Error, Manifest, blocking, media_type,
    pack::CATALOG_ROOT_LABEL,
    transport::{Errand, Intent, header},
};

const CONTENT_DIGEST: HeaderName = HeaderName::from_static("docker-content-digest");
const NESTED_INDEXES: usize = 4;

/// An image whose manifest and configuration have been read.
pub struct Image {
    reference: Reference,
    /// Of what the reference names, which may be an index.
    pub digest: Digest,
    labels: Value,
    layers: Vec<Blob>,
}

/// The fields of a manifest that a pull needs. Unlike [`Manifest`], it tolerates index entries
/// whose digests it will never use.
#[derive(serde::Deserialize)]
#[serde(untagged)]
enum ImageOrIndex {
    Image(ImageManifest),
    Index(ImageIndex),
}

#[derive(serde::Deserialize)]
struct ImageManifest {
    config: Blob,
    layers: Vec<Blob>,
}

#[derive(serde::Deserialize)]
struct ImageIndex {
    manifests: Vec<Blob>,
}

#[derive(Debug, Clone, serde::Deserialize)]
struct Blob {
    digest: String,
    size: i64,
    platform: Option<ImagePlatform>,
}

#[derive(Debug, Clone, serde::Deserialize)]
struct ImagePlatform {
    os: String,
    architecture: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Content {
    Bundle,
    Catalog,
}

/// An image's layers on disk, each checked against its digest.
pub struct Layers {
    reference: Reference,
    content: Content,
    root: String,
    limit: limits::Size,
    downloads: Vec<File>,
}

impl Layers {
    /// What `take` makes of each file, by its path from the content's root.
    pub fn unpack<T: Clone>(
        &self,
        take: impl FnMut(&str, &mut dyn Read) -> io::Result<T>,
    ) -> Result<BTreeMap<String, T>, Error> {
        let wanted = |top: &str| self.content == Content::Catalog || bundle::is_content(top);
        let unpack = || {
            self.downloads.iter().try_for_each(|mut layer| layer.rewind())?;
            layers::unpack(&self.downloads, &self.root, wanted, self.limit, take)
        };
        unpack().map_err(|cause| Error::Layer { subject: self.reference.to_string(), cause })
    }
}

impl Image {
    pub fn content(&self) -> Content {
        if self.labels[CATALOG_ROOT_LABEL].is_string() { Content::Catalog } else { Content::Bundle }
    }
}

impl Client {
    /// What a tag points to now, in one request.
    pub async fn digest(&self, reference: &Reference) -> Result<Digest, Error> {
        if let Some(pinned) = reference.digest() {
            return Ok(pinned);
        }
        let head = self.request_manifest(Method::HEAD, reference).await;
        match head.map(|response| declared_digest(&response)) {
            Ok(Some(digest)) => Ok(digest),
            Ok(None) | Err(Error::Refused { .. }) => {
                Ok(Digest::sha256(self.manifest(reference).await?))
            }
            Err(error) => Err(error),
        }
    }

    /// Every tag of a repository, over all pages.
    pub async fn tags(&self, repository: &Reference) -> Result<BTreeSet<String>, Error> {
        #[derive(Deserialize)]
        struct Page {
            tags: Option<Vec<String>>,
        }
        let subject = format!("repository {}", repository.repository());
        let errand = pulling(repository, &subject);
        let mut tags = BTreeSet::new();
        let mut next = Some(self.transport()?.url(repository, "tags/list")?);
        while let Some(url) = next {
            let body;
            (body, next) = self.page(errand, &url).await?;
            let page: Page = serde_json::from_slice(&body).map_err(|error| {
                Error::unusable(repository, format!("its tag list is malformed: {error}"))
            })?;
            let known = tags.len();
            tags.extend(page.tags.into_iter().flatten());
            if tags.len() > limits::TAGS {
                let limit = format!("{} tags", limits::TAGS);
                return Err(Error::TooLarge { subject, limit });
            } else if tags.len() == known {
                break;
            }
        }
        Ok(tags)
    }

    /// One page of a list, and where the next is.
    pub(super) async fn page(
        &self,
        errand: Errand<'_>,
        url: &Url,
    ) -> Result<(Vec<u8>, Option<Url>), Error> {
        let response = self.transport()?.send(errand, url, reqwest::Client::get).await?;
        let next = header(&response, LINK).and_then(next_link).and_then(|link| url.join(link).ok());
        Ok((self.transport()?.read(errand, response).await?, next))
    }

    /// Reads an image's manifest and labels. By digest, the cache alone may answer.
    pub async fn image(&self, reference: &Reference) -> Result<Image, Error> {
        let mut bytes = self.manifest(reference).await?;
        let digest = Digest::sha256(&bytes);
        for _ in 0..NESTED_INDEXES {
            let manifest = serde_json::from_slice(&bytes).map_err(|_| {
                Error::unusable(reference, "its manifest is neither an image nor an index")
            })?;
            match manifest {
                ImageOrIndex::Image(manifest) => {
                    return self.configured(reference, digest, manifest).await;
                }
                ImageOrIndex::Index(index) => {
                    let chosen = any_platform(&index)
                        .ok_or_else(|| Error::unusable(reference, "its index lists no image"))?;
                    bytes = self.manifest(&reference.at(&chosen)).await?;
                }
            }
        }
        Err(Error::unusable(reference, "its indexes are nested too deeply"))
    }

    pub async fn bundle(&self, reference: &Reference) -> Result<Files, Error> {
        self.files(&self.image(reference).await?, Content::Bundle).await
    }

    /// The files of a bundle or a catalog, with paths from its root.
    pub async fn files(&self, image: &Image, content: Content) -> Result<Files, Error> {
        let layers = self.layers(image, content).await?;
        blocking(move || layers.unpack(layers::whole)).await
    }

    pub async fn layers(&self, image: &Image, content: Content) -> Result<Layers, Error> {
        let reference = &image.reference;
        let (limit, root) = match (content, image.labels[CATALOG_ROOT_LABEL].as_str()) {
            (Content::Bundle, None) => (limits::BUNDLE, ""),
            (Content::Catalog, Some(root)) => (limits::CATALOG, root),
            (Content::Bundle, Some(_)) => {
                return Err(Error::unusable(reference, "it is a catalog, not a bundle"));
            }
            (Content::Catalog, None) => {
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
        if image.layers.iter().map(size).fold(0, u64::saturating_add) > limit.download_bytes {
            return Err(too_large(format!("{} to download", limits::in_mib(limit.download_bytes))));
        }
        let mut downloads = Vec::new();
        for layer in &image.layers {
            // Catalogs are large and change often; their index is cached instead.
            let (digest, keep) = (digest_of(reference, layer)?, content == Content::Bundle);
            downloads.push(self.blob(reference, &digest, size(layer), keep).await?);
        }
        Ok(Layers { reference: reference.clone(), content, root: root.into(), limit, downloads })
    }

    async fn configured(
        &self,
        reference: &Reference,
        digest: Digest,
        manifest: ImageManifest,
    ) -> Result<Image, Error> {
        let (config, size) = (digest_of(reference, &manifest.config)?, size(&manifest.config));
        let bytes = self.document(reference, &config, size, "the configuration").await?;
        let config: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        Ok(Image {
            reference: reference.clone(),
            labels: config["config"]["Labels"].clone(),
            layers: manifest.layers,
            digest,
        })
    }

    pub async fn read_manifest(&self, reference: &Reference) -> Result<Manifest, Error> {
        Manifest::parse(self.manifest(reference).await?, reference)
    }

    /// `None` if the registry has no such manifest.
    pub async fn find_manifest(&self, reference: &Reference) -> Result<Option<Manifest>, Error> {
        match self.read_manifest(reference).await {
            Err(Error::NotFound(_)) => Ok(None),
            found => found.map(Some),
        }
    }

    /// A blob that must be small.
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

    async fn manifest(&self, reference: &Reference) -> Result<Vec<u8>, Error> {
        if let Some(cached) = reference.digest().and_then(|digest| self.cache.read(&digest)) {
            return Ok(cached);
        }
        let subject = reference.to_string();
        let response = self.request_manifest(Method::GET, reference).await?;
        let expected = reference.digest().or_else(|| declared_digest(&response));
        let bytes = self.transport()?.read(pulling(reference, &subject), response).await?;
        let actual = Digest::sha256(&bytes);
        if let Some(expected) = expected.filter(|expected| *expected != actual) {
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
        self.transport()?.send(pulling(reference, &subject), &url, request).await
    }

    /// A verified blob. A descriptor's `urls` are never followed.
    async fn blob(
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
        let errand = pulling(reference, &subject);
        let url = self.transport()?.url(reference, &format!("blobs/{digest}"))?;
        let mut response = self.transport()?.send(errand, &url, reqwest::Client::get).await?;
        let mut draft = self.cache.draft()?;
        let mut received = 0;
        while received <= expected
            && let Some(chunk) = self.transport()?.chunk(errand, &mut response).await?
        {
            received += chunk.len() as u64;
            draft.append(&chunk)?;
        }
        let (subject, digest, actual) = (reference.to_string(), digest.clone(), draft.digest());
        if actual == digest {
            Ok(if keep { self.cache.keep(draft)? } else { draft.into_temporary()? })
        } else if received < expected {
            Err(Error::Truncated { subject, digest, received, expected })
        } else {
            Err(Error::Corrupt { subject, expected: digest, actual })
        }
    }
}

pub(super) fn pulling<'a>(reference: &'a Reference, subject: &'a str) -> Errand<'a> {
    Errand { reference, intent: Intent::Pull, subject }
}

fn digest_of(reference: &Reference, descriptor: &Blob) -> Result<Digest, Error> {
    descriptor.digest.parse().map_err(|error| Error::unusable(reference, error))
}

fn size(descriptor: &Blob) -> u64 {
    descriptor.size.unsigned_abs()
}

pub(super) fn declared_digest(response: &Response) -> Option<Digest> {
    header(response, CONTENT_DIGEST)?.parse().ok()
}

/// The target of `<...>; rel="next"`.
fn next_link(header: &str) -> Option<&str> {
    header.split('<').find_map(|link| {
        let (target, parameters) = link.split_once('>')?;
        parameters.contains("next").then_some(target)
    })
}

/// Bundles and catalogs are data, the same on every platform, so the choice must only be stable
/// and avoid attestations, whose platform is `unknown`.
fn any_platform(index: &ImageIndex) -> Option<Digest> {
    let best = index.manifests.iter().min_by_key(|entry| {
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
