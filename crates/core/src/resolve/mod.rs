//! Choosing: which catalog, which version, by which hops, and which hop now.

pub mod gate;
mod next;
mod platform;
mod source;
#[cfg(test)]
mod tests;
mod upgrade_path;
mod version_policy;

pub use next::{Next, next};
pub use platform::Platform;
pub use source::{CatalogView, source};
pub use upgrade_path::{UpgradePath, upgrade_path};
pub use version_policy::VersionPolicy;
