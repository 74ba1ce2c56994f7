//! Operators that need each other, across the whole cluster.
//!
//! Only an operator meets a need: a CRD that merely exists does not. What is installed is never
//! changed for another's sake, so a failure touches only the package that has the need.

pub mod dependents;
mod explain;
mod resolver;
mod solver;
#[cfg(test)]
mod tests;

pub use resolver::{Provider, Resolver, check_install_allowed};
