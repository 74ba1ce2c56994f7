//! Mirrors signatures and attestations as images, under the tags that cosign looks for.

use oplift_api::json::{Edit, items};
use oplift_format::reference::Reference;
use serde_json::{Value, json};

use super::{Error, MirrorImage, MirrorSource, Role};
use crate::{ImageManifest, RegistryClient, media_type, signature};

const TAG_SUFFIXES: [&str; 3] = [".sig", ".att", ".sbom"];

/// Finds the attachments of an image and of each of its platforms. Referrers are put in an index
/// under the fallback tag, because the destination may lack the referrers API.
pub async fn find(client: &RegistryClient, image: &MirrorImage) -> Result<Vec<MirrorImage>, Error> {
    let mut attached = Vec::new();
    for digest in image.manifests().map(ImageManifest::digest) {
        for name in TAG_SUFFIXES.map(|suffix| image.name.attachment_tag(digest, suffix)) {
            if let Some(root) = client.find_manifest(&name).await? {
                attached.push(
                    MirrorSource::Registry(client).image(name, Role::Attachment, root).await?,
                );
            }
        }
        let referrers = client.referrers(&image.name, digest).await?;
        if !referrers.is_empty() {
            let entries: Vec<_> = referrers.iter().map(|referrer| &referrer.descriptor).collect();
            let index = json!({"schemaVersion": 2, "mediaType": media_type::OCI_INDEX, "manifests": entries});
            let name = image.name.attachment_tag(digest, "");
            let root = ImageManifest::parse(index.to_string(), &name)?;
            attached
                .push(MirrorSource::Registry(client).image(name, Role::Attachment, root).await?);
        }
    }
    Ok(attached)
}

/// Merges our attachments into the destination's manifest, or returns `None` if it has them all.
/// Overwriting it would erase signatures that were made at the destination.
pub fn merged(
    name: &Reference,
    ours: &ImageManifest,
    theirs: &ImageManifest,
) -> Result<Option<ImageManifest>, crate::Error> {
    let list = if ours.config.is_some() { "layers" } else { "manifests" };
    let [our, mut their] =
        [ours, theirs].map(|m| serde_json::from_slice::<Value>(&m.bytes).unwrap_or_default());
    // Signatures of one image by different keys have the same content.
    let identity =
        |entry: &Value| json!([entry["digest"], entry["annotations"][signature::ANNOTATION]]);
    let missing_entries = |from: &Value, other: &Value| -> Vec<Value> {
        let known: Vec<Value> = items(&other[list]).iter().map(identity).collect();
        items(&from[list])
            .iter()
            .filter(|entry| !known.contains(&identity(entry)))
            .cloned()
            .collect()
    };
    let new = missing_entries(&our, &their);
    if new.is_empty() {
        return Ok(None);
    }
    if missing_entries(&their, &our).is_empty() {
        return Ok(Some(ours.clone()));
    }
    their.list(&[list]).extend(new);
    ImageManifest::parse(their.to_string(), name).map(Some)
}
