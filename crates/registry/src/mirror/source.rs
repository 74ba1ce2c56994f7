//! Where images are read from.

use std::path::Path;

use oplift_format::{limits, reference::Reference};

use super::{Error, Image, Layout, Role};
use crate::{Client, Descriptor, Extent, Manifest, Meter};

#[derive(Clone, Copy)]
pub enum Source<'a> {
    Registry(&'a Client),
    Layout(&'a Layout),
}

impl Source<'_> {
    /// Completes an image with the manifests below its root.
    pub(super) async fn image(
        self,
        name: Reference,
        role: Role,
        root: Manifest,
    ) -> Result<Image, Error> {
        let (mut below, mut pending) = (Vec::new(), root.manifests.clone());
        while let Some(entry) = pending.pop() {
            if below.len() + pending.len() >= limits::MANIFESTS {
                let limit = format!("{} manifests", limits::MANIFESTS);
                return Err(crate::Error::TooLarge { subject: name.to_string(), limit }.into());
            }
            let manifest = match self {
                Self::Registry(client) => client.read_manifest(&name.at(&entry.digest)).await?,
                Self::Layout(layout) => layout.manifest(&name, &entry.digest)?,
            };
            pending.extend_from_slice(&manifest.manifests);
            below.push(manifest);
        }
        below.reverse();
        Ok(Image { name, role, root, below })
    }

    /// A blob that has been checked against its digest. One from a registry is put at `draft`.
    pub(super) async fn blob(
        self,
        image: &Reference,
        blob: &Descriptor,
        draft: &Path,
        meter: &Meter,
    ) -> Result<Extent, Error> {
        match self {
            Self::Registry(client) => Ok(client.download(image, blob, draft, meter).await?),
            Self::Layout(layout) => {
                layout.sound_blob(&blob.digest).await.ok_or_else(|| layout.damaged(&blob.digest))
            }
        }
    }
}
