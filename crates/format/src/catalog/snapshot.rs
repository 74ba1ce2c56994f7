//! A catalog's loaded content, and how it was verified.

use std::collections::BTreeSet;

use oplift_api::digest::Digest;
use serde::{Deserialize, Serialize};

use super::Index;

/// A catalog's content at one moment.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub digest: Digest,
    pub index: Index,
    /// Errors in the catalog. The index holds everything that was valid.
    pub faults: Vec<String>,
    #[serde(default)]
    pub trust: Trust,
}

/// How the content was verified, so that it is not reused after the Catalog's spec becomes
/// stricter.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Trust {
    /// The fingerprints of the accepted keys. Empty if signatures were not verified.
    pub keys: BTreeSet<Digest>,
    /// Whether any tag was excluded because its signature failed verification.
    pub has_refused: bool,
}
