//! Writing to a registry.

use bytes::Bytes;
use oci_client::manifest::OCI_IMAGE_MEDIA_TYPE;
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE, LOCATION};

use super::{
    Client, Error, Packed, Reference,
    pull::declared_digest,
    transport::{Errand, Intent, header},
};
use crate::digest::Digest;

impl Client {
    /// Pushes an image and returns its digest. The tag moves last, once the content is there.
    pub async fn push(&self, reference: &Reference, image: Packed) -> Result<Digest, Error> {
        let subject = format!("the push of {reference}");
        let errand = Errand { reference, intent: Intent::Push, subject: &subject };
        self.push_blob(errand, image.layer.into()).await?;
        self.push_blob(errand, image.config.into()).await?;

        let (expected, manifest) = (Digest::of(&image.manifest), Bytes::from(image.manifest));
        let url =
            self.transport()?.url(reference, &format!("manifests/{}", reference.selector()))?;
        let put = |http: &reqwest::Client, url| {
            http.put(url).header(CONTENT_TYPE, OCI_IMAGE_MEDIA_TYPE).body(manifest.clone())
        };
        match declared_digest(&self.transport()?.send(errand, &url, put).await?) {
            Some(actual) if actual != expected => Err(Error::Corrupt { subject, expected, actual }),
            _ => Ok(expected),
        }
    }

    /// Uploads in one piece: registries disagree about chunks, and some drop them silently.
    async fn push_blob(&self, errand: Errand<'_>, content: Bytes) -> Result<(), Error> {
        let digest = Digest::of(&content);
        if self.has_blob(errand, &digest, content.len()).await? {
            return Ok(());
        }
        let refused = |cause: String| Error::Refused { subject: errand.subject.into(), cause };
        let uploads = self.transport()?.url(errand.reference, "blobs/uploads/")?;
        let begin = |http: &reqwest::Client, url| http.post(url).header(CONTENT_LENGTH, 0);
        let begun = self.transport()?.send(errand, &uploads, begin).await?;
        let location = header(&begun, LOCATION).and_then(|location| uploads.join(location).ok());
        let mut location =
            location.ok_or_else(|| refused("it named no place to upload to".into()))?;
        location.query_pairs_mut().append_pair("digest", &digest.to_string());
        let put = |http: &reqwest::Client, url| {
            http.put(url).header(CONTENT_TYPE, "application/octet-stream").body(content.clone())
        };
        self.transport()?.send(errand, &location, put).await?;
        if self.has_blob(errand, &digest, content.len()).await? {
            Ok(())
        } else {
            Err(refused(format!("it accepted {digest} but did not store it whole; push again")))
        }
    }

    async fn has_blob(
        &self,
        errand: Errand<'_>,
        digest: &Digest,
        size: usize,
    ) -> Result<bool, Error> {
        let url = self.transport()?.url(errand.reference, &format!("blobs/{digest}"))?;
        match self.transport()?.send(errand, &url, reqwest::Client::head).await {
            Ok(response) => Ok(header(&response, CONTENT_LENGTH)
                .is_none_or(|length| length == size.to_string())
                && declared_digest(&response).is_none_or(|stored| stored == *digest)),
            Err(Error::NotFound(_)) => Ok(false),
            Err(error) => Err(error),
        }
    }
}
