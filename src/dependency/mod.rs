//! Operators that need each other, across the whole cluster.
//!
//! Only an operator meets a need: a CRD that merely exists does not. What is installed is never
//! changed for another's sake, so a failure touches only the package that has the need.

mod explain;
mod market;
mod need;
pub mod neighbours;
mod solver;
#[cfg(test)]
mod tests;

pub use market::{Market, Provider, unasked};
pub use need::{Contract, Need};
