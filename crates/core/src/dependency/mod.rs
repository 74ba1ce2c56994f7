//! Resolves dependencies between operators across the cluster.
//!
//! Only an operator meets a requirement; a CRD that merely exists does not. An installed operator
//! is never changed to satisfy another, so a failure affects only the package with the requirement.

pub mod dependents;
mod error;
mod explain;
pub mod implied;
pub mod needs;
mod providers;
mod resolver;
mod solver;
#[cfg(test)]
mod tests;

pub use error::{DependentsError, MissingProvidersError, UnsatisfiableError};
pub use providers::{RequiredOperator, check_install_allowed};
pub use resolver::Resolver;
