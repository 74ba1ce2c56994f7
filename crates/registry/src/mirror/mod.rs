//! Copies a catalog, with its bundles and their images, to a registry, a directory or an archive.
//!
//! ```text
//! source --discover--> images --plan--> missing blobs --copy--> destination
//! ```
//!
//! Manifests are copied byte for byte, so digests and signatures stay valid. No progress is stored:
//! each run asks the destination what it already has, and so resumes an interrupted run.

mod attachments;
mod charts;
mod copy;
mod discover;
mod layout;
mod remote;
mod source;
mod writer;

use std::path::PathBuf;

use futures::{StreamExt, TryStreamExt, stream};
use oplift_api::{conditions::Reportable, digest::Digest, text};
use oplift_format::{files, limits, reference::Reference};
use serde::{Deserialize, Serialize};

pub use self::{
    charts::{ChartsRequest, discover_charts},
    copy::{CopyPlan, CopyProgress, Destination},
    discover::{Discovered, MirrorRequest, discover},
    layout::Layout,
    remote::{RegistryMirror, mirrors},
    source::MirrorSource,
    writer::LayoutWriter,
};

use crate::{Descriptor, ImageManifest};

/// An image to mirror, with the manifests of all its platforms.
#[derive(Debug, Clone)]
pub struct MirrorImage {
    /// Its name at the source.
    pub name: Reference,
    pub role: Role,
    pub root: ImageManifest,
    /// The manifests that an index refers to, children before their parents.
    below: Vec<ImageManifest>,
}

/// Ordered as they are published. The catalog comes last, so that everything it refers to exists.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    Bundle,
    /// An operator's own image, or one that it runs.
    Related,
    /// Signatures, attestations and SBOMs. The destination may have added its own.
    Attachment,
    Catalog,
    /// A subset of a catalog, which has a new digest.
    FilteredCatalog,
    /// A Helm chart. Its tag is its place in a catalog.
    Chart,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Registry(#[from] crate::Error),
    #[error(transparent)]
    Source(#[from] crate::catalog::Error),
    #[error(transparent)]
    Disk(#[from] files::Error),
    #[error("{}: {cause}", path.display())]
    Layout { path: PathBuf, cause: LayoutError },
    #[error("{}", describe_unavailable(.0))]
    UnavailableImages(Vec<crate::Error>),
    #[error("{catalog}: {cause}")]
    Selection { catalog: String, cause: DiscoveryError },
    #[error("another run is copying to this destination; wait for it to finish")]
    DestinationLocked,
}

/// Why the requested packages cannot be selected from a catalog.
#[derive(Debug, thiserror::Error)]
pub enum DiscoveryError {
    #[error("it has no packages")]
    EmptyCatalog,
    #[error("it has no usable chart ({0})")]
    NoCharts(String),
    #[error("there is no chart {name:?}; its charts are: {known}")]
    UnknownChart { name: String, known: String },
    #[error("its URL cannot be made into an image name; use a host name or an IPv4 address")]
    NoImageName,
    #[error("{0}")]
    Filter(Box<dyn std::error::Error + Send + Sync>),
    #[error(transparent)]
    Pack(std::io::Error),
}

/// Why a directory or archive cannot be used as a mirror.
#[derive(Debug, thiserror::Error)]
pub enum LayoutError {
    #[error(
        "it is not a complete, uncompressed tar archive ({0}); copy it again, or decompress it"
    )]
    InvalidArchive(std::io::Error),
    #[error("the mirror into it was interrupted; run that command again")]
    Interrupted,
    #[error(
        "it is not a mirror; to mirror a catalog directory, first publish it with `oplift catalog push`"
    )]
    NotAMirror,
    #[error("its index.json was not written by `oplift catalog mirror`")]
    ForeignIndex,
    #[error("{0} is missing or damaged; copy the mirror here again")]
    DamagedBlob(Digest),
    #[error("an index or a manifest is over the limit of {}", limits::in_mib(*.0))]
    TooLarge(u64),
    #[error("it is a mirror of {0}; choose another destination")]
    OtherCatalog(String),
}

fn describe_unavailable(errors: &[crate::Error]) -> String {
    let lines: Vec<String> = errors.iter().map(|error| format!("  {error}")).collect();
    format!(
        "{} cannot be pulled; use --skip-image to leave out those that you do not need:\n{}",
        text::count(errors.len(), "related image"),
        lines.join("\n")
    )
}

impl Error {
    pub fn is_unreachable(&self) -> bool {
        match self {
            Self::Registry(error) => error.is_unreachable(),
            Self::Source(error) => error.reason().is_unreachable(),
            Self::UnavailableImages(errors) => errors.iter().any(crate::Error::is_unreachable),
            Self::Disk(_)
            | Self::Layout { .. }
            | Self::Selection { .. }
            | Self::DestinationLocked => false,
        }
    }
}

impl Role {
    pub fn is_catalog(self) -> bool {
        matches!(self, Self::Catalog | Self::FilteredCatalog | Self::Chart)
    }
}

impl MirrorImage {
    fn manifests(&self) -> impl Iterator<Item = &ImageManifest> {
        self.below.iter().chain([&self.root])
    }

    /// Its configurations and layers, except non-distributable ones such as Windows base layers.
    pub fn blobs(&self) -> impl Iterator<Item = &Descriptor> {
        let all =
            self.manifests().flat_map(|manifest| manifest.config.iter().chain(&manifest.layers));
        all.filter(|blob| {
            !["foreign", "nondistributable"].iter().any(|word| blob.media_type.contains(word))
        })
    }
}

/// Runs up to `jobs` at once, and stops at the first error. The results are in order.
async fn in_parallel<T>(
    jobs: usize,
    work: impl Iterator<Item = impl Future<Output = Result<T, Error>>>,
) -> Result<Vec<T>, Error> {
    // With `buffered`, one large layer would delay all the jobs after it.
    let numbered =
        work.enumerate().map(async |(position, job)| Ok::<_, Error>((position, job.await?)));
    let mut done: Vec<(usize, T)> =
        stream::iter(numbered).buffer_unordered(jobs).try_collect().await?;
    done.sort_by_key(|(position, _)| *position);
    Ok(done.into_iter().map(|(_, result)| result).collect())
}
