//! Signatures and attestations, which travel as images under the tags that cosign looks for.

use oplift_api::json::{Edit, items};
use oplift_format::reference::Reference;
use serde_json::{Value, json};

use super::{Error, Image, Role, Source};
use crate::{Client, Manifest, media_type, signature};

const TAG_SUFFIXES: [&str; 3] = [".sig", ".att", ".sbom"];

/// What is attached to an image, and to each of its platforms. Referrers get an index under their
/// tag, as the destination may lack the API that lists them.
pub async fn of(client: &Client, image: &Image) -> Result<Vec<Image>, Error> {
    let mut attached = Vec::new();
    for digest in image.manifests().map(Manifest::digest) {
        for name in TAG_SUFFIXES.map(|suffix| image.name.beside(digest, suffix)) {
            if let Some(root) = client.find_manifest(&name).await? {
                attached.push(Source::Registry(client).image(name, Role::Attachment, root).await?);
            }
        }
        let referrers = client.referrers(&image.name, digest).await?;
        if !referrers.is_empty() {
            let entries: Vec<_> = referrers.iter().map(|referrer| &referrer.descriptor).collect();
            let index = json!({"schemaVersion": 2, "mediaType": media_type::OCI_INDEX, "manifests": entries});
            let name = image.name.beside(digest, "");
            let root = Manifest::parse(index.to_string(), &name)?;
            attached.push(Source::Registry(client).image(name, Role::Attachment, root).await?);
        }
    }
    Ok(attached)
}

/// What a tag must hold to list our attachments too; `None` if it does already. Simply to copy ours
/// would erase a signature that was made at the destination.
pub fn merged(
    name: &Reference,
    ours: &Manifest,
    theirs: &Manifest,
) -> Result<Option<Manifest>, crate::Error> {
    let list = if ours.config.is_some() { "layers" } else { "manifests" };
    let [our, mut their] =
        [ours, theirs].map(|m| serde_json::from_slice::<Value>(&m.bytes).unwrap_or_default());
    // Signatures of one image by different keys have the same content.
    let identity =
        |entry: &Value| json!([entry["digest"], entry["annotations"][signature::ANNOTATION]]);
    let lacking = |from: &Value, other: &Value| -> Vec<Value> {
        let known: Vec<Value> = items(&other[list]).iter().map(identity).collect();
        items(&from[list])
            .iter()
            .filter(|entry| !known.contains(&identity(entry)))
            .cloned()
            .collect()
    };
    let new = lacking(&our, &their);
    if new.is_empty() {
        return Ok(None);
    } else if lacking(&their, &our).is_empty() {
        return Ok(Some(ours.clone()));
    }
    their.list(&[list]).extend(new);
    Manifest::parse(their.to_string(), name).map(Some)
}
