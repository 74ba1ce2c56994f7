//! Writes a mirror to a registry. Each source registry gets its own path below the prefix.

use std::{collections::BTreeSet, path::PathBuf};

use oplift_api::Mirror;
use oplift_format::reference::Reference;

use super::{Error, MirrorImage, Role, attachments, in_parallel};
use crate::{ImageManifest, RegistryClient};

pub struct RegistryMirror {
    pub client: RegistryClient,
    /// A registry host, optionally with a path.
    pub prefix: String,
    /// The directory that holds blobs between download and upload.
    pub drafts: PathBuf,
}

/// The `spec.mirrors` entries that redirect bundles and related images to `prefix`.
pub fn mirrors(prefix: &str, images: &[MirrorImage]) -> Vec<Mirror> {
    let pulled = images.iter().filter(|image| matches!(image.role, Role::Bundle | Role::Related));
    Vec::from_iter(pulled.map(|image| mirror_rule(prefix, &image.name)).collect::<BTreeSet<_>>())
}

fn mirror_rule(prefix: &str, image: &Reference) -> Mirror {
    let host = image.registry();
    Mirror { from: host.into(), to: format!("{prefix}/{}", host.to_lowercase().replace(':', "-")) }
}

impl RegistryMirror {
    /// An image's reference in this mirror.
    pub fn mirrored_name(&self, image: &Reference) -> Result<Reference, crate::Error> {
        Ok(image.through(&[mirror_rule(&self.prefix, image)])?)
    }

    /// Every image gets a tag, because registries may garbage-collect untagged images.
    fn tag(&self, image: &MirrorImage) -> Result<Reference, crate::Error> {
        let target = self.mirrored_name(&image.name)?;
        Ok(match target.digest() {
            Some(digest) => target.tagged(format!("digest-{}", digest.hex())),
            None => target,
        })
    }

    /// The manifest to put under the image's tag, or `None` if the tag is up to date.
    pub(super) async fn pending_manifest(
        &self,
        image: &MirrorImage,
    ) -> Result<Option<ImageManifest>, Error> {
        let tag = self.tag(image)?;
        let stored = match self.client.find_manifest(&tag).await {
            // Some registries deny access to a repository that does not exist yet.
            Err(crate::Error::Denied { .. }) => None,
            stored => stored?,
        };
        Ok(match stored {
            Some(stored) if stored.digest() == image.root.digest() => None,
            Some(stored) if image.role == Role::Attachment => {
                attachments::merged(&tag, &image.root, &stored)?
            }
            _ => Some(image.root.clone()),
        })
    }

    /// Pushes the manifests, after the blobs. A cluster that polls meanwhile sees either the old
    /// catalog, or the new one with all its images and signatures.
    pub(super) async fn publish(&self, images: &[&MirrorImage], jobs: usize) -> Result<(), Error> {
        // Some registries want a referrer's subject to be there first.
        for catalog in images.iter().filter(|image| image.role.is_catalog()) {
            self.put_by_digest(catalog, catalog.manifests()).await?;
        }
        for stage in images.chunk_by(|a, b| a.role == b.role) {
            let puts = stage.iter().map(async |image| {
                self.put_by_digest(image, image.below.iter()).await?;
                if let Some(root) = self.pending_manifest(image).await? {
                    self.client.put_manifest(&self.tag(image)?, &root).await?;
                }
                Ok(())
            });
            in_parallel(jobs, puts).await?;
        }
        Ok(())
    }

    async fn put_by_digest(
        &self,
        image: &MirrorImage,
        manifests: impl Iterator<Item = &ImageManifest>,
    ) -> Result<(), Error> {
        let target = self.mirrored_name(&image.name)?;
        for manifest in manifests {
            self.client.put_manifest(&target.at(manifest.digest()), manifest).await?;
        }
        Ok(())
    }
}
