//! A mirror in a registry. Below its prefix, each source registry has a path of its own.

use std::{collections::BTreeSet, path::PathBuf};

use oplift_api::Mirror;
use oplift_format::reference::Reference;

use super::{Error, Image, Role, attachments, in_parallel};
use crate::{Client, Manifest};

pub struct Remote {
    pub client: Client,
    /// A registry, and perhaps a path in it.
    pub prefix: String,
    /// Where blobs wait between their download and their upload.
    pub drafts: PathBuf,
}

/// The mirrors that lead a cluster to the bundles and related images below `prefix`.
pub fn mirrors(prefix: &str, images: &[Image]) -> Vec<Mirror> {
    let pulled = images.iter().filter(|image| matches!(image.role, Role::Bundle | Role::Related));
    Vec::from_iter(pulled.map(|image| mirror_of(prefix, &image.name)).collect::<BTreeSet<_>>())
}

fn mirror_of(prefix: &str, image: &Reference) -> Mirror {
    let host = image.registry();
    Mirror { from: host.into(), to: format!("{prefix}/{}", host.to_lowercase().replace(':', "-")) }
}

impl Remote {
    /// The name that an image has here.
    pub fn place(&self, image: &Reference) -> Result<Reference, crate::Error> {
        Ok(image.through(&[mirror_of(&self.prefix, image)])?)
    }

    /// Every image gets a tag, or the registry's garbage collection could take it.
    fn tag(&self, image: &Image) -> Result<Reference, crate::Error> {
        let place = self.place(&image.name)?;
        Ok(place
            .digest()
            .map_or(place.clone(), |digest| place.tagged(format!("digest-{}", digest.hex()))))
    }

    /// What the image's tag has to be set to, unless it is right.
    pub(super) async fn due(&self, image: &Image) -> Result<Option<Manifest>, Error> {
        let tag = self.tag(image)?;
        let stored = match self.client.find_manifest(&tag).await {
            // Some registries deny all knowledge of a repository that does not exist yet.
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

    /// Puts the manifests, once the blobs are there. A cluster that polls meanwhile sees the old
    /// catalog, or the new one with all its images and signatures.
    pub(super) async fn publish(&self, images: &[&Image], jobs: usize) -> Result<(), Error> {
        // Some registries want a referrer's subject to be there first.
        for catalog in images.iter().filter(|image| image.role.is_catalog()) {
            self.put_by_digest(catalog, catalog.manifests()).await?;
        }
        for stage in images.chunk_by(|a, b| a.role == b.role) {
            let puts = stage.iter().map(async |image| {
                self.put_by_digest(image, image.below.iter()).await?;
                if let Some(root) = self.due(image).await? {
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
        image: &Image,
        manifests: impl Iterator<Item = &Manifest>,
    ) -> Result<(), Error> {
        let place = self.place(&image.name)?;
        for manifest in manifests {
            self.client.put_manifest(&place.at(manifest.digest()), manifest).await?;
        }
        Ok(())
    }
}
