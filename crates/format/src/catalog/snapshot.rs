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
    /// What is wrong with it. The index holds the rest.
    pub faults: Vec<String>,
    #[serde(default)]
    pub trust: Trust,
}

/// How content was checked, so that it is not used under a stricter spec than it passed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Trust {
    /// The fingerprints of the keys that were accepted. With none, nothing was checked.
    pub keys: BTreeSet<Digest>,
    /// Whether a tag was left out for its signature.
    pub has_refused: bool,
}
