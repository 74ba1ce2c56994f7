//! Chooses the catalog, the version, the upgrade path to it, and the next hop.

mod build;
mod chart;
mod error;
pub mod gate;
mod next;
mod platform;
mod source;
#[cfg(test)]
mod tests;
mod upgrade_path;
mod version_policy;

pub use build::{changed_content, distinct_version};
pub use error::{CatalogFailure, SourceError, SpecError, UpgradePathError};
pub use next::{Next, next};
pub use platform::Platform;
pub use source::{CatalogView, find_source};
pub use upgrade_path::{UpgradePath, reinstall_path, upgrade_path};
pub use version_policy::VersionPolicy;
