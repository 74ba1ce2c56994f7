//! Helm charts: their archives, values and hooks, and what Helm has rendered from them.

mod archive;
mod metadata;
mod set;

pub use self::{
    archive::{Archive, ArchiveError},
    metadata::{ChartMetadata, InvalidMetadata},
    set::{KeyProblem, SetError, Typing, merge, set},
};
