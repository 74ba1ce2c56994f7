//! The formats that oplift reads and writes: documents, objects, bundles and catalogs.
//!
//! This crate is internal to oplift. Its API may change in any release.

#![allow(missing_docs, reason = "an internal crate documents what its names do not say")]

pub mod bundle;
pub mod catalog;
pub mod chart;
pub mod diagnostic;
pub mod document;
pub mod files;
pub mod layers;
pub mod limits;
pub mod object;
pub mod property;
pub mod reference;
pub mod requirements;
pub mod sync;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
