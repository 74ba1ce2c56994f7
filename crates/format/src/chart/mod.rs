//! Helm charts: their archives, values and hooks, and what Helm has rendered from them.

mod archive;
mod metadata;

pub use self::{
    archive::{Archive, ArchiveError},
    metadata::{ChartMetadata, InvalidMetadata},
};
