//! Works out which blobs a destination lacks, and copies them.

use std::{
    collections::BTreeMap,
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
};

use oplift_api::digest::Digest;
use oplift_format::{files::failed_to, reference::Reference};

use super::{Error, LayoutWriter, MirrorImage, MirrorSource, RegistryMirror, in_parallel};
use crate::{Descriptor, SharedCounter, cache::DRAFT_LOCK};

pub enum Destination {
    Registry(RegistryMirror),
    Layout(LayoutWriter),
}

/// The blobs and manifests that a destination still needs.
pub struct CopyPlan<'a> {
    destination: &'a Destination,
    /// The images whose manifests must be written.
    pending: Vec<&'a MirrorImage>,
    transfers: BTreeMap<&'a Digest, BlobCopy<'a>>,
    jobs: usize,
}

/// A blob to copy. It is read once, even if several repositories lack it.
struct BlobCopy<'a> {
    blob: &'a Descriptor,
    /// One image from each repository that lacks the blob, keyed by source repository.
    images: BTreeMap<String, &'a Reference>,
}

#[derive(Default)]
pub struct CopyProgress {
    /// The number of blobs copied so far.
    pub blobs: SharedCounter,
    /// Their total size.
    pub bytes: SharedCounter,
    /// Bytes sent to and received from registries.
    pub traffic: SharedCounter,
}

impl<'a> CopyPlan<'a> {
    pub async fn new(
        images: &'a [MirrorImage],
        destination: &'a Destination,
        jobs: usize,
    ) -> Result<Self, Error> {
        let pending: Vec<&MirrorImage> = match destination {
            Destination::Registry(remote) => {
                let checks = images
                    .iter()
                    .map(async |image| Ok(remote.pending_manifest(image).await?.map(|_| image)));
                in_parallel(jobs, checks).await?.into_iter().flatten().collect()
            }
            Destination::Layout(writer) => {
                writer.check_same_catalog(images)?;
                images.iter().collect()
            }
        };
        let mut transfers = BTreeMap::new();
        for (image, blob) in pending.iter().flat_map(|image| image.blobs().map(move |b| (image, b)))
        {
            let transfer =
                transfers.entry(&blob.digest).or_insert(BlobCopy { blob, images: BTreeMap::new() });
            transfer.images.insert(image.name.repository(), &image.name);
        }
        in_parallel(
            jobs,
            transfers.values_mut().map(|transfer| transfer.retain_missing(destination)),
        )
        .await?;
        transfers.retain(|_, transfer| !transfer.images.is_empty());
        Ok(Self { destination, pending, transfers, jobs })
    }

    /// The number of blobs to copy, and their size.
    pub fn totals(&self) -> (usize, u64) {
        (self.transfers.len(), total_size(self.transfers.values().map(|transfer| transfer.blob)))
    }

    /// An image's size, and how much of that is to be copied.
    pub fn image_sizes(&self, image: &MirrorImage) -> (u64, u64) {
        let repository = image.name.repository();
        let is_missing = |blob: &&Descriptor| {
            self.transfers.get(&blob.digest).is_some_and(|t| t.images.contains_key(&repository))
        };
        (total_size(image.blobs()), total_size(image.blobs().filter(is_missing)))
    }

    pub async fn run(
        &self,
        source: MirrorSource<'_>,
        progress: &CopyProgress,
    ) -> Result<(), Error> {
        let drafts = match self.destination {
            Destination::Registry(remote) => remote.drafts.clone(),
            Destination::Layout(writer) => writer.begin()?,
        };
        let _lock = lock(&drafts)?;
        let copies = self.transfers.values().map(async |transfer| {
            self.copy(transfer, source, drafts.join(transfer.blob.digest.hex()), &progress.traffic)
                .await?;
            progress.blobs.add(1);
            progress.bytes.add(transfer.blob.size);
            Ok(())
        });
        in_parallel(self.jobs, copies).await?;
        match self.destination {
            Destination::Registry(remote) => remote.publish(&self.pending, self.jobs).await?,
            Destination::Layout(writer) => writer.finish(&self.pending)?,
        }
        // Leftover drafts are harmless, so a failure to remove them is ignored.
        let _ = fs::remove_dir_all(drafts);
        Ok(())
    }

    async fn copy(
        &self,
        BlobCopy { blob, images }: &BlobCopy<'_>,
        source: MirrorSource<'_>,
        draft: PathBuf,
        traffic: &SharedCounter,
    ) -> Result<(), Error> {
        let Some(first) = images.values().next() else { return Ok(()) };
        let content = source.blob(first, blob, &draft, traffic).await?;
        match self.destination {
            Destination::Layout(writer) => writer.add(&blob.digest, content, draft).await,
            Destination::Registry(remote) => {
                for image in images.values() {
                    remote
                        .client
                        .upload(&remote.mirrored_name(image)?, blob, &content, traffic)
                        .await?;
                }
                let _ = fs::remove_file(draft);
                Ok(())
            }
        }
    }
}

impl BlobCopy<'_> {
    /// Leaves only the repositories that lack the blob.
    async fn retain_missing(&mut self, destination: &Destination) -> Result<(), Error> {
        let Descriptor { digest, size, .. } = self.blob;
        match destination {
            Destination::Layout(writer) if writer.has(digest).await => self.images.clear(),
            Destination::Layout(_) => {}
            Destination::Registry(remote) => {
                for (repository, image) in self.images.clone() {
                    if remote.client.has_blob(&remote.mirrored_name(image)?, digest, *size).await? {
                        self.images.remove(&repository);
                    }
                }
            }
        }
        Ok(())
    }
}

fn total_size<'a>(blobs: impl Iterator<Item = &'a Descriptor>) -> u64 {
    blobs.map(|blob| blob.size).fold(0, u64::saturating_add)
}

/// Two runs must not append to the same drafts.
fn lock(drafts: &Path) -> Result<File, Error> {
    let file = fs::create_dir_all(drafts).and_then(|()| File::create(drafts.join(DRAFT_LOCK)));
    let file = file.map_err(failed_to("write in", drafts))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Err(Error::DestinationLocked),
        // Some file systems have no locks.
        Ok(()) | Err(TryLockError::Error(_)) => Ok(file),
    }
}
