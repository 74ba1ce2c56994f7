//! Lists an image's referrers, such as its signatures.
//!
//! A registry lists referrers through the referrers API. Where it lacks that API, clients keep them
//! in an index under a tag derived from the image's digest.

use std::collections::BTreeSet;

use oplift_api::digest::Digest;
use oplift_format::{limits, reference::Reference};

use crate::{Error, ImageManifest, RegistryClient, transport::RequestScope};

impl RegistryClient {
    /// The manifests whose subject is this image. The fallback tag is always read too, because it
    /// may date from before the registry supported the API.
    pub async fn referrers(
        &self,
        image: &Reference,
        digest: &Digest,
    ) -> Result<Vec<ImageManifest>, Error> {
        let subject = format!("the referrers of {}", image.at(digest));
        let entries = |index: ImageManifest| index.manifests.into_iter().map(|entry| entry.digest);
        let tagged = self.find_manifest(&image.attachment_tag(digest, "")).await?;
        let mut listed: BTreeSet<_> = tagged.into_iter().flat_map(entries).collect();
        let mut paged = BTreeSet::new();
        let mut next = Some(self.transport()?.url(image, &format!("referrers/{digest}"))?);
        while let Some(url) = next
            && paged.len() <= limits::REFERRERS
        {
            let known = paged.len();
            let (page, following) = match self.page(RequestScope::pull(image, &subject), &url).await
            {
                // Registries without the referrers API answer with various errors.
                Err(Error::NotFound(_) | Error::Refused { .. } | Error::Denied { .. }) => break,
                page => page?,
            };
            paged.extend(ImageManifest::parse(page, image).into_iter().flat_map(entries));
            if paged.len() == known {
                break;
            }
            next = following;
        }
        listed.append(&mut paged);
        if listed.len() > limits::REFERRERS {
            let limit = limits::REFERRERS.to_string();
            return Err(Error::TooLarge { subject: format!("the number of {subject}"), limit });
        }
        let mut referrers = Vec::new();
        for digest in listed {
            match self.read_manifest(&image.at(&digest)).await {
                // Skip a referrer that was deleted or is of an unknown kind.
                Err(Error::NotFound(_) | Error::Unusable { .. }) => {}
                referrer => referrers.push(referrer?),
            }
        }
        Ok(referrers)
    }
}
