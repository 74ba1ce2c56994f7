//! Catalogs: which versions of which packages exist, and which upgrades to which.
//!
//! ```text
//! tree --read--> blobs --> index --> graph      (controller, resolver)
//!                  `--> validate, add, template, output, selection   (authors)
//! ```

pub mod add;
pub mod blob;
pub mod draw;
mod edges;
mod graph;
mod index;
pub mod output;
pub mod read;
mod repositories;
pub mod selection;
mod sharing;
pub mod source;
pub mod template;
#[cfg(test)]
pub mod tests;
pub mod tree;
mod validate;

pub use graph::{Graph, Node};
pub use index::{Index, Listing, Package};
pub use repositories::Tags;
pub use validate::validate;
