//! Copying a catalog, with all that its operators pull, to where a cluster can reach it.
//!
//! ```text
//! source --survey--> images --compare--> what the destination lacks --copy--> destination
//! ```
//!
//! Manifests are copied byte for byte, so digests and signatures hold. No progress is stored: a run
//! asks the destination what it has, and so goes on where any earlier one stopped.

mod attachments;
mod copy;
mod layout;
mod remote;
mod source;
mod survey;

use std::path::PathBuf;

use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

pub use self::{
    copy::{Destination, Progress, Work},
    layout::{Layout, Writer},
    remote::{Remote, mirrors},
    source::Source,
    survey::{Order, survey},
};
use oplift_format::{files, reference::Reference};

use crate::{Descriptor, Manifest};

/// What one name stands for, with every platform's manifest.
#[derive(Debug, Clone)]
pub struct Image {
    /// Its name at the source.
    pub name: Reference,
    pub role: Role,
    pub root: Manifest,
    /// The manifests below an index, each after those that it lists.
    below: Vec<Manifest>,
}

/// In the order in which they are published: a catalog must find all else in place.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    Bundle,
    /// An operator's own image, or one that it runs.
    Related,
    /// Signatures and the like, to which the destination may have added its own.
    Attachment,
    Catalog,
    /// A part of a catalog, which has a digest of its own.
    FilteredCatalog,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Registry(#[from] crate::Error),
    #[error(transparent)]
    Disk(#[from] files::Error),
    #[error("{}: {cause}", path.display())]
    Layout { path: PathBuf, cause: String },
    #[error("{}", survey::describe_lost(.0))]
    Lost(Vec<crate::Error>),
    #[error("{0}")]
    Refused(String),
}

impl Error {
    pub fn is_unreachable(&self) -> bool {
        match self {
            Self::Registry(error) => error.is_unreachable(),
            Self::Lost(errors) => errors.iter().any(crate::Error::is_unreachable),
            Self::Disk(_) | Self::Layout { .. } | Self::Refused(_) => false,
        }
    }
}

impl Role {
    pub fn is_catalog(self) -> bool {
        self >= Self::Catalog
    }
}

impl Image {
    fn manifests(&self) -> impl Iterator<Item = &Manifest> {
        self.below.iter().chain([&self.root])
    }

    /// Its configurations and layers, less those that may not be passed on, such as Windows' own.
    pub fn blobs(&self) -> impl Iterator<Item = &Descriptor> {
        let all =
            self.manifests().flat_map(|manifest| manifest.config.iter().chain(&manifest.layers));
        all.filter(|blob| {
            !["foreign", "nondistributable"].iter().any(|mark| blob.media_type.contains(mark))
        })
    }
}

/// Runs up to `jobs` at once, and stops at the first error. The results are in order.
async fn in_parallel<T>(
    jobs: usize,
    work: impl Iterator<Item = impl Future<Output = Result<T, Error>>>,
) -> Result<Vec<T>, Error> {
    // Not `buffered`: there one large layer would keep all after it waiting.
    let numbered = work.enumerate().map(async |(at, job)| Ok::<_, Error>((at, job.await?)));
    let mut done: Vec<(usize, T)> =
        stream::iter(numbered).buffer_unordered(jobs).try_collect().await?;
    done.sort_by_key(|(at, _)| *at);
    Ok(done.into_iter().map(|(_, result)| result).collect())
}
