//! Helm charts: their archives, values and hooks, and what Helm has rendered from them.

mod archive;
mod contents;
pub mod hook;
mod metadata;
mod record;
mod redact;
mod release_labels;
mod rendering;
mod set;
mod values;

pub use self::{
    archive::{Archive, ArchiveError},
    contents::Contents,
    metadata::{ChartMetadata, InvalidMetadata},
    record::Record,
    redact::Redactor,
    release_labels::ReleaseLabels,
    rendering::{Manifest, Rendering, SecretKey, ValueSources},
    set::{KeyProblem, SetError, Typing, merge, set},
    values::{InvalidValues, Values},
};
