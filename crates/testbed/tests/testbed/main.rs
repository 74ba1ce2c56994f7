//! Tests of the testbed itself. They need cluster programs: run `cargo xtask test`.

mod cleanup;
mod registry;
mod reuse;
mod simulated;

use std::time::Duration;

const TIMEOUT: Duration = Duration::from_mins(2);
