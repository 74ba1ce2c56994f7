//! Finding what a destination lacks, and copying just that.

use std::{
    collections::BTreeMap,
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
};

use oplift_api::digest::Digest;
use oplift_format::{files::failed_to, reference::Reference};

use super::{Error, Image, Remote, Source, Writer, in_parallel};
use crate::{Descriptor, Meter};

pub enum Destination {
    Registry(Remote),
    Layout(Writer),
}

/// What is left to do for a destination to have some images.
pub struct Work<'a> {
    destination: &'a Destination,
    /// Those whose manifests have to be written.
    due: Vec<&'a Image>,
    transfers: BTreeMap<&'a Digest, Transfer<'a>>,
    jobs: usize,
}

/// A blob is read once, however many repositories lack it.
struct Transfer<'a> {
    blob: &'a Descriptor,
    /// An image of each such repository, by the repository's name at the source.
    images: BTreeMap<String, &'a Reference>,
}

#[derive(Default)]
pub struct Progress {
    /// The blobs that are in place, and their size.
    pub blobs: Meter,
    pub bytes: Meter,
    pub traffic: Meter,
}

impl<'a> Work<'a> {
    pub async fn find(
        images: &'a [Image],
        destination: &'a Destination,
        jobs: usize,
    ) -> Result<Self, Error> {
        let due: Vec<&Image> = match destination {
            Destination::Registry(remote) => {
                let asked =
                    images.iter().map(async |image| Ok(remote.due(image).await?.map(|_| image)));
                in_parallel(jobs, asked).await?.into_iter().flatten().collect()
            }
            Destination::Layout(writer) => {
                writer.check_is_for(images)?;
                images.iter().collect()
            }
        };
        let mut transfers = BTreeMap::new();
        for (image, blob) in due.iter().flat_map(|image| image.blobs().map(move |b| (image, b))) {
            let transfer =
                transfers.entry(&blob.digest).or_insert(Transfer { blob, images: BTreeMap::new() });
            transfer.images.insert(image.name.repository(), &image.name);
        }
        in_parallel(jobs, transfers.values_mut().map(|transfer| transfer.narrow(destination)))
            .await?;
        transfers.retain(|_, transfer| !transfer.images.is_empty());
        Ok(Self { destination, due, transfers, jobs })
    }

    /// The number of blobs to copy, and their size.
    pub fn amount(&self) -> (usize, u64) {
        (self.transfers.len(), total(self.transfers.values().map(|transfer| transfer.blob)))
    }

    /// An image's size, and how much of that is to be copied.
    pub fn share_of(&self, image: &Image) -> (u64, u64) {
        let repository = image.name.repository();
        let is_missing = |blob: &&Descriptor| {
            self.transfers.get(&blob.digest).is_some_and(|t| t.images.contains_key(&repository))
        };
        (total(image.blobs()), total(image.blobs().filter(is_missing)))
    }

    pub async fn run(&self, source: Source<'_>, progress: &Progress) -> Result<(), Error> {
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
            Destination::Registry(remote) => remote.publish(&self.due, self.jobs).await?,
            Destination::Layout(writer) => writer.finish(&self.due)?,
        }
        // Whatever is left there is of no use, and of no harm.
        let _ = fs::remove_dir_all(drafts);
        Ok(())
    }

    async fn copy(
        &self,
        Transfer { blob, images }: &Transfer<'_>,
        source: Source<'_>,
        draft: PathBuf,
        traffic: &Meter,
    ) -> Result<(), Error> {
        let Some(first) = images.values().next() else { return Ok(()) };
        let content = source.blob(first, blob, &draft, traffic).await?;
        match self.destination {
            Destination::Layout(writer) => writer.add(&blob.digest, content, draft).await,
            Destination::Registry(remote) => {
                for image in images.values() {
                    remote.client.upload(&remote.place(image)?, blob, &content, traffic).await?;
                }
                let _ = fs::remove_file(draft);
                Ok(())
            }
        }
    }
}

impl Transfer<'_> {
    /// Leaves only the repositories that lack the blob.
    async fn narrow(&mut self, destination: &Destination) -> Result<(), Error> {
        let Descriptor { digest, size, .. } = self.blob;
        match destination {
            Destination::Layout(writer) if writer.has(digest).await => self.images.clear(),
            Destination::Layout(_) => {}
            Destination::Registry(remote) => {
                for (repository, image) in self.images.clone() {
                    if remote.client.has_blob(&remote.place(image)?, digest, *size).await? {
                        self.images.remove(&repository);
                    }
                }
            }
        }
        Ok(())
    }
}

fn total<'a>(blobs: impl Iterator<Item = &'a Descriptor>) -> u64 {
    blobs.map(|blob| blob.size).fold(0, u64::saturating_add)
}

/// Two runs must not append to the same drafts.
fn lock(drafts: &Path) -> Result<File, Error> {
    let file = fs::create_dir_all(drafts).and_then(|()| File::create(drafts.join("lock")));
    let file = file.map_err(failed_to("write in", drafts))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Err(Error::Refused(
            "another run is copying to this destination; wait for its end".into(),
        )),
        // Some file systems have no locks.
        Ok(()) | Err(TryLockError::Error(_)) => Ok(file),
    }
}
