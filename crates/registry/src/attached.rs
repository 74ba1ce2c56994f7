//! What is attached to an image, such as its signatures.
//!
//! Cosign's older layout keeps them under a tag made of the image's digest. The newer one stores
//! them as referrers, which a registry lists itself, or else an index under such a tag.

use std::collections::BTreeSet;

use oplift_api::digest::Digest;
use oplift_format::{limits, reference::Reference};

use crate::{Client, Error, Manifest, pull::pulling};

impl Client {
    /// The manifests whose subject is this image. The tag is read beside the API: it may be older
    /// than the registry's support for that.
    pub async fn referrers(
        &self,
        image: &Reference,
        digest: &Digest,
    ) -> Result<Vec<Manifest>, Error> {
        let subject = format!("the referrers of {}", image.at(digest));
        let entries = |index: Manifest| index.manifests.into_iter().map(|entry| entry.digest);
        let tagged = self.find_manifest(&image.beside(digest, "")).await?;
        let (mut listed, mut paged) = (BTreeSet::new(), BTreeSet::new());
        listed.extend(tagged.into_iter().flat_map(entries));
        let mut next = Some(self.transport()?.url(image, &format!("referrers/{digest}"))?);
        while let Some(url) = next.filter(|_| paged.len() <= limits::REFERRERS) {
            let known = paged.len();
            let (page, following) = match self.page(pulling(image, &subject), &url).await {
                // Registries have many ways of saying that they lack the API.
                Err(Error::NotFound(_) | Error::Refused { .. } | Error::Denied { .. }) => break,
                page => page?,
            };
            paged.extend(Manifest::parse(page, image).into_iter().flat_map(entries));
            next = following.filter(|_| paged.len() > known);
        }
        listed.append(&mut paged);
        if listed.len() > limits::REFERRERS {
            let limit = limits::REFERRERS.to_string();
            return Err(Error::TooLarge { subject: format!("the number of {subject}"), limit });
        }
        let mut referrers = Vec::new();
        for digest in listed {
            match self.read_manifest(&image.at(&digest)).await {
                // One that was deleted, or is of an unknown kind, must not hide the others.
                Err(Error::NotFound(_) | Error::Unusable { .. }) => {}
                referrer => referrers.push(referrer?),
            }
        }
        Ok(referrers)
    }
}
