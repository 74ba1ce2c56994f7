//! Downloads a chart's archive from wherever its Catalog says, and checks that it is that chart.

use std::io::Read;

use oplift_api::{Mirror, digest::Digest};
use oplift_format::{catalog::BundleEntry, chart::Archive, limits, reference::Reference};
use reqwest::{Url, header::HeaderMap};

use super::{OCI_SCHEME, RepositoryUrl, http::Download, repository_url::public, tag};
use crate::{Error, RegistryClient, RepositoryProblem, Signers, blocking};

pub struct ArchiveRequest<'a> {
    pub entry: &'a BundleEntry,
    /// The HTTP repository whose index has the entry, if one has.
    pub repository: Option<&'a RepositoryUrl>,
    pub mirrors: &'a [Mirror],
    pub signers: Option<&'a Signers>,
    pub ignores_digest: bool,
}

pub(crate) enum ArchiveLocation<'a> {
    Registry(Reference),
    Http(&'a RepositoryUrl, Url),
}

impl RegistryClient {
    pub async fn chart_archive(&self, request: &ArchiveRequest<'_>) -> Result<Archive, Error> {
        let entry = request.entry;
        let stated = entry.chart.as_ref().and_then(|chart| chart.digest.as_ref());
        let stated = if request.ignores_digest { None } else { stated };
        let (bytes, source) = match request.locate()? {
            ArchiveLocation::Registry(image) => {
                (self.pull_archive(&image, stated, request).await?, image.to_string())
            }
            ArchiveLocation::Http(_, url) if request.signers.is_some() => {
                return Err(RepositoryProblem::Unverifiable.at(public(&url)));
            }
            ArchiveLocation::Http(repository, url) => {
                let source = public(&url).into();
                (self.download_archive(repository, url, stated).await?, source)
            }
        };
        let invalid = |cause| RepositoryProblem::InvalidArchive(cause).at(&source);
        let archive = blocking(move || Archive::read(bytes)).await;
        let archive = archive.map_err(|cause| invalid(cause.to_string()))?;
        let (name, version) = (&archive.metadata.name, &archive.metadata.version);
        if name != request.chart() || version.cmp_precedence(&entry.version).is_ne() {
            return Err(invalid(format!(
                "it is listed as {} {}, but holds {name} {version}; have its publisher correct that, or choose another version",
                request.chart(),
                entry.version
            )));
        }
        Ok(archive)
    }

    /// Also tries the tag with a `v`, which the version of an entry has lost.
    pub(crate) async fn chart_digest(&self, image: &Reference) -> Result<Digest, Error> {
        match self.digest(image).await {
            Err(missing @ Error::NotFound(_)) if !image.selector().starts_with('v') => {
                let prefixed = image.tagged(format!("v{}", image.selector()));
                self.digest(&prefixed).await.map_err(|_| missing)
            }
            digest => digest,
        }
    }

    async fn pull_archive(
        &self,
        image: &Reference,
        stated: Option<&Digest>,
        request: &ArchiveRequest<'_>,
    ) -> Result<Vec<u8>, Error> {
        let digest = self.chart_digest(image).await?;
        if let Some(signers) = request.signers {
            self.verify(image, &digest, signers).await?;
        }
        let pinned = image.at(&digest);
        let chart = self.chart(&pinned).await?;
        let chart = chart.ok_or_else(|| Error::unusable(image, "it is not a Helm chart"))?;
        // For an oci:// URL, an index may state the digest of the manifest.
        if let Some(stated) = stated.filter(|it| **it != chart.archive_digest && **it != digest) {
            let (stated, actual) = (stated.clone(), chart.archive_digest);
            return Err(RepositoryProblem::WrongDigest { stated, actual }.at(image.to_string()));
        }
        self.chart_layer(&pinned, &chart).await
    }

    async fn download_archive(
        &self,
        repository: &RepositoryUrl,
        url: Url,
        stated: Option<&Digest>,
    ) -> Result<Vec<u8>, Error> {
        if let Some(cached) = stated.and_then(|digest| self.cache.read(digest)) {
            return Ok(cached);
        }
        let download = Download::new(self, repository, repository.with_query(url))?;
        let hint = "the index lists it, so tell its publisher, or choose another version";
        let response = download.send(&HeaderMap::new(), hint).await?;
        let body = download.receive(response, limits::CHART.download_bytes).await?;
        let actual = body.digest();
        if let Some(stated) = stated.filter(|stated| **stated != actual).cloned() {
            return Err(download.error(RepositoryProblem::WrongDigest { stated, actual }));
        }
        let mut bytes = Vec::new();
        let read = self.cache.keep(body)?.read_to_end(&mut bytes);
        read.map_err(|cause| download.error(RepositoryProblem::InvalidArchive(cause.to_string())))?;
        Ok(bytes)
    }
}

impl ArchiveRequest<'_> {
    /// A chart's name has no dot.
    fn chart(&self) -> &str {
        self.entry.name.split('.').next().unwrap_or_default()
    }

    pub(crate) fn locate(&self) -> Result<ArchiveLocation<'_>, Error> {
        let entry = self.entry;
        // `catalog mirror` names a chart after its repository, wherever the archive was.
        if let Some(name) = self.repository.and_then(|it| it.image_name(self.chart()))
            && let mirrored = name.through(self.mirrors)?
            && mirrored != name
        {
            return Ok(ArchiveLocation::Registry(mirrored.tagged(tag(&entry.version))));
        }
        let unusable = || Error::Unusable {
            subject: entry.name.clone(),
            cause: "it is not a chart of the Catalog's present source; wait for the next poll"
                .into(),
        };
        let Some(name) = entry.image.strip_prefix(OCI_SCHEME) else {
            let located = self.repository.zip(entry.image.parse().ok());
            return located.map(|(it, url)| ArchiveLocation::Http(it, url)).ok_or_else(unusable);
        };
        let mut image: Reference = name.parse().map_err(|_| unusable())?;
        if !name.rsplit('/').next().is_some_and(|last| last.contains([':', '@'])) {
            image = image.tagged(tag(&entry.version));
        }
        Ok(ArchiveLocation::Registry(image.through(self.mirrors)?))
    }
}
