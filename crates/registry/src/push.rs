//! Writing to a registry.

use bytes::Bytes;
use oplift_api::digest::Digest;
use oplift_format::reference::Reference;
use reqwest::{
    Body,
    header::{CONTENT_LENGTH, CONTENT_TYPE, LOCATION},
};

use crate::{
    Client, Descriptor, Error, Extent, Manifest, Meter, Packed,
    pull::declared_digest,
    transport::{Errand, Intent, header},
};

impl Client {
    /// Pushes an image and returns its digest. The tag moves last, once the content is there.
    pub async fn push(&self, reference: &Reference, image: Packed) -> Result<Digest, Error> {
        for content in [image.layer, image.config].map(Bytes::from) {
            let (digest, size) = (Digest::sha256(&content), content.len() as u64);
            if !self.has_blob(reference, &digest, size).await? {
                self.push_blob(reference, &digest, size, || content.clone().into()).await?;
            }
        }
        let manifest = Manifest::parse(image.manifest, reference)?;
        self.put_manifest(reference, &manifest).await?;
        Ok(manifest.descriptor.digest)
    }

    /// Stores a manifest byte for byte. What it refers to must be there.
    pub async fn put_manifest(
        &self,
        reference: &Reference,
        manifest: &Manifest,
    ) -> Result<(), Error> {
        let (subject, expected) = (the_push_of(reference), manifest.digest().clone());
        let url =
            self.transport()?.url(reference, &format!("manifests/{}", reference.selector()))?;
        let put = |http: &reqwest::Client, url| {
            let media_type = &manifest.descriptor.media_type;
            http.put(url).header(CONTENT_TYPE, media_type).body(manifest.bytes.clone())
        };
        let response = self.transport()?.send(pushing(reference, &subject), &url, put).await?;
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
        content: &Extent,
        meter: &Meter,
    ) -> Result<(), Error> {
        self.push_blob(reference, &blob.digest, content.size, || content.body(meter)).await
    }

    /// Uploads in one piece: registries disagree about chunks, and some drop them silently.
    async fn push_blob(
        &self,
        reference: &Reference,
        digest: &Digest,
        size: u64,
        body: impl Fn() -> Body,
    ) -> Result<(), Error> {
        let subject = the_push_of(reference);
        let errand = pushing(reference, &subject);
        let refused = |cause: String| Error::Refused { subject: subject.clone(), cause };
        let uploads = self.transport()?.url(reference, "blobs/uploads/")?;
        let begin = |http: &reqwest::Client, url| http.post(url).header(CONTENT_LENGTH, 0);
        let begun = self.transport()?.send(errand, &uploads, begin).await?;
        let location = header(&begun, LOCATION).and_then(|location| uploads.join(location).ok());
        let mut location =
            location.ok_or_else(|| refused("it named no place to upload to".into()))?;
        location.query_pairs_mut().append_pair("digest", &digest.to_string());
        let put = |http: &reqwest::Client, url| {
            let request = http.put(url).header(CONTENT_TYPE, "application/octet-stream");
            request.header(CONTENT_LENGTH, size).body(body())
        };
        self.transport()?.send(errand, &location, put).await?;
        if self.has_blob(reference, digest, size).await? {
            Ok(())
        } else {
            Err(refused(format!("it accepted {digest} but did not store it whole; push again")))
        }
    }

    /// Asks as one who is about to push, which some registries demand for a new repository.
    pub async fn has_blob(
        &self,
        reference: &Reference,
        digest: &Digest,
        size: u64,
    ) -> Result<bool, Error> {
        let subject = the_push_of(reference);
        let url = self.transport()?.url(reference, &format!("blobs/{digest}"))?;
        match self
            .transport()?
            .send(pushing(reference, &subject), &url, reqwest::Client::head)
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

fn the_push_of(reference: &Reference) -> String {
    format!("the push of {reference}")
}

fn pushing<'a>(reference: &'a Reference, subject: &'a str) -> Errand<'a> {
    Errand { reference, intent: Intent::Push, subject }
}
