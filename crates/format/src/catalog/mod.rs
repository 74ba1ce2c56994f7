//! Catalogs: which versions of which packages exist, and which upgrades to which.
//!
//! ```text
//! tree --read--> blobs --> index --> graph      (controller, resolver)
//!                  `--> validate, add, template, output, selection   (authors)
//! ```

pub mod add;
pub mod blob;
pub mod chart_index;
pub mod diagram;
pub mod edges;
pub mod entry;
mod graph;
mod index;
mod index_builder;
mod intern;
pub mod output;
pub mod read;
pub mod selection;
mod snapshot;
pub mod template;
#[cfg(test)]
mod tests;
pub mod tree;
mod validate;

pub use graph::{Graph, Node};
pub use index::{BundleEntry, ChartEntry, Index, Package};
pub use snapshot::{Snapshot, Trust};
pub use validate::validate;
