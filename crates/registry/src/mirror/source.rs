//! Reads manifests and blobs from the source of a mirror: a registry or an OCI layout.

use std::path::Path;

use oplift_format::{limits, reference::Reference};

use super::{Error, Layout, MirrorImage, Role, layout::LayoutEntry};
use crate::{Descriptor, FileRange, ImageManifest, RegistryClient, SharedCounter};

#[derive(Clone, Copy)]
pub enum MirrorSource<'a> {
    Registry(&'a RegistryClient),
    Layout(&'a Layout),
}

impl MirrorSource<'_> {
    /// Reads all the manifests that `root` refers to.
    pub(super) async fn image(
        self,
        name: Reference,
        role: Role,
        root: ImageManifest,
    ) -> Result<MirrorImage, Error> {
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
        Ok(MirrorImage { name, role, root, below })
    }

    /// Returns a verified blob. A blob from a registry is downloaded to `draft`.
    pub(super) async fn blob(
        self,
        image: &Reference,
        blob: &Descriptor,
        draft: &Path,
        traffic: &SharedCounter,
    ) -> Result<FileRange, Error> {
        match self {
            Self::Registry(client) => Ok(client.download(image, blob, draft, traffic).await?),
            Self::Layout(layout) => {
                layout.verified_blob(&blob.digest).await.ok_or_else(|| layout.damaged(&blob.digest))
            }
        }
    }
}

impl Layout {
    /// Reads all of its images, sorted by role.
    pub async fn images(&self) -> Result<Vec<MirrorImage>, Error> {
        let mut images = Vec::new();
        for LayoutEntry { name, role, digest } in self.entries()? {
            let root = self.manifest(&name, &digest)?;
            images.push(MirrorSource::Layout(self).image(name, role, root).await?);
        }
        // Check sizes here, so that a dry run also reports a truncated copy.
        let is_complete =
            |blob: &&Descriptor| self.blob(&blob.digest).is_some_and(|b| b.size == blob.size);
        if let Some(blob) =
            images.iter().flat_map(MirrorImage::blobs).find(|blob| !is_complete(blob))
        {
            return Err(self.damaged(&blob.digest));
        }
        images.sort_by_key(|image| image.role);
        Ok(images)
    }
}
