//! Helm charts, from HTTP repositories and from OCI registries.

mod archive;
mod http;
mod index;
mod oci;
mod repository_url;

pub(crate) use self::archive::ArchiveLocation;
pub use self::{
    archive::ArchiveRequest,
    oci::{OCI_SCHEME, OciChart, pinned_image, tag},
    repository_url::{InvalidRepositoryUrl, RepositoryUrl},
};
