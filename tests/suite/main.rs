//! End-to-end tests: the built binary against files, registries and real API servers.
//!
//! Tests that need cluster programs are ignored by plain `cargo test`; `cargo xtask test` runs them.

mod cli;
mod cluster;
mod support;
