//! oplift's decisions, as pure functions. Nothing here reads a cluster, a registry or the clock.
//!
//! This crate is internal to oplift. Its API may change in any release.

#![allow(missing_docs, reason = "an internal crate documents what its names do not say")]

pub mod adopt;
pub mod applied_fields;
pub mod backoff;
pub mod backup;
pub mod certificate;
pub mod chart;
pub mod checks;
pub mod conversion;
pub mod convert;
pub mod decide;
pub mod deletion;
pub mod dependency;
pub mod diff;
pub mod drift;
pub mod external;
pub mod handover;
pub mod installer;
pub mod installer_labels;
pub mod managed_fields;
pub mod olm_api;
pub mod other_writers;
pub mod owner_label;
pub mod ownership;
pub mod plan;
pub mod preview;
pub mod recovery;
pub mod removed_apis;
pub mod render;
pub mod resolve;
pub mod rollout;
pub mod seen;
pub mod setup;
pub mod status;
