//! oplift installs, upgrades and removes Kubernetes operators.
//!
//! The command line is the supported interface; `docs/architecture.md` is a guide to the modules.

mod cli;
mod client;
mod controller;
mod engine;
mod signal;

pub use cli::main;
