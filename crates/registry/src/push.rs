//! Pushes blobs and manifests to a registry.

use bytes::Bytes;
use oplift_api::digest::Digest;
use oplift_format::reference::Reference;
use reqwest::{
    Body,
    header::{CONTENT_LENGTH, CONTENT_TYPE, LOCATION},
};

use crate::{
    Descriptor, Error, FileRange, ImageManifest, Packed, RegistryClient, SharedCounter,
    pull::declared_digest,
    transport::{RequestScope, header},
};

impl RegistryClient {
    /// Pushes an image and returns its digest. The tag is updated last, after all content is
    /// stored.
    pub async fn push(&self, reference: &Reference, image: Packed) -> Result<Digest, Error> {
        for content in [image.layer, image.config].map(Bytes::from) {
            let digest = Digest::sha256(&content);
            let size = content.len() as u64;
            if !self.has_blob(reference, &digest, size).await? {
                self.push_blob(reference, &digest, size, || content.clone().into()).await?;
            }
        }
        let manifest = ImageManifest::parse(image.manifest, reference)?;
        self.put_manifest(reference, &manifest).await?;
        Ok(manifest.descriptor.digest)
    }

    /// Stores a manifest byte for byte. Everything that it refers to must already be in the
    /// registry.
    pub async fn put_manifest(
        &self,
        reference: &Reference,
        manifest: &ImageManifest,
    ) -> Result<(), Error> {
        let subject = push_subject(reference);
        let expected = manifest.digest().clone();
        let url =
            self.transport()?.url(reference, &format!("manifests/{}", reference.selector()))?;
        let put = |http: &reqwest::Client, url| {
            let media_type = &manifest.descriptor.media_type;
            http.put(url).header(CONTENT_TYPE, media_type).body(manifest.bytes.clone())
        };
        let response =
            self.transport()?.send(RequestScope::push(reference, &subject), &url, put).await?;
        match declared_digest(&response) {
            Some(actual) if actual != expected => Err(Error::Corrupt { subject, expected, actual }),
            _ => Ok(()),
        }
    }

    /// Streams a blob from the disk.
    pub async fn upload(
        &self,
        reference: &Reference,
        blob: &Descriptor,
        content: &FileRange,
        traffic: &SharedCounter,
    ) -> Result<(), Error> {
        self.push_blob(reference, &blob.digest, content.size, || content.body(traffic)).await
    }

    /// Uploads in one request. Registries differ in how they handle chunked uploads, and some lose
    /// chunks without an error.
    async fn push_blob(
        &self,
        reference: &Reference,
        digest: &Digest,
        size: u64,
        body: impl Fn() -> Body,
    ) -> Result<(), Error> {
        let subject = push_subject(reference);
        let scope = RequestScope::push(reference, &subject);
        let refused = |cause: String| Error::Refused { subject: subject.clone(), cause };
        let uploads = self.transport()?.url(reference, "blobs/uploads/")?;
        let start = |http: &reqwest::Client, url| http.post(url).header(CONTENT_LENGTH, 0);
        let started = match self.transport()?.send(scope, &uploads, start).await {
            // Some registries do not create a repository on the first push.
            Err(Error::NotFound(_)) => {
                let cause = "it has no such repository; check the name, or create the repository";
                return Err(refused(cause.into()));
            }
            started => started?,
        };
        let location = header(&started, LOCATION).and_then(|location| uploads.join(location).ok());
        let mut location =
            location.ok_or_else(|| refused("its response has no upload location".into()))?;
        location.query_pairs_mut().append_pair("digest", &digest.to_string());
        let put = |http: &reqwest::Client, url| {
            let request = http.put(url).header(CONTENT_TYPE, "application/octet-stream");
            request.header(CONTENT_LENGTH, size).body(body())
        };
        self.transport()?.send(scope, &location, put).await?;
        if self.has_blob(reference, digest, size).await? {
            Ok(())
        } else {
            Err(refused(format!("it accepted {digest} but did not store it whole; push again")))
        }
    }

    /// Whether the repository has the blob. Uses push scope, which some registries require for a
    /// repository that does not exist yet.
    pub async fn has_blob(
        &self,
        reference: &Reference,
        digest: &Digest,
        size: u64,
    ) -> Result<bool, Error> {
        let subject = push_subject(reference);
        let url = self.transport()?.url(reference, &format!("blobs/{digest}"))?;
        match self
            .transport()?
            .send(RequestScope::push(reference, &subject), &url, reqwest::Client::head)
            .await
        {
            Ok(response) => Ok(header(&response, CONTENT_LENGTH)
                .is_none_or(|length| length == size.to_string())
                && declared_digest(&response).is_none_or(|stored| stored == *digest)),
            Err(Error::NotFound(_)) => Ok(false),
            Err(error) => Err(error),
        }
    }
}

fn push_subject(reference: &Reference) -> String {
    format!("the push of {reference}")
}
