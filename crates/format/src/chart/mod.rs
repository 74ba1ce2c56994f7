//! Helm charts: their archives, values and hooks, and what Helm has rendered from them.

mod archive;
mod contents;
pub mod hook;
mod metadata;
mod record;
mod redact;
mod release_ownership;
mod rendering;
mod set;
mod values;

pub use self::{
    archive::{Archive, ArchiveError},
    contents::Contents,
    metadata::{ChartMetadata, InvalidMetadata},
    record::Record,
    redact::Redactor,
    release_ownership::ReleaseOwnership,
    rendering::{Manifest, Rendering, SecretKey, ValueSources},
    set::{KeyProblem, SetError, Typing, merge, set},
    values::{InvalidValues, Values},
};
