//! Checks the upgrades that other tools make. It needs neither the controller nor oplift's CRDs.

pub mod chart;
mod check;
pub mod crd_upgrade;
pub mod manifests;
mod state;
pub mod survey;

pub use self::check::{CheckOptions, check};
