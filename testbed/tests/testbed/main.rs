//! The testbed's own promises. These tests need cluster programs: run `cargo xtask test`.

mod cleanup;
mod registry;
mod simulated;

use std::env;
use std::io::{Write, stderr};
use std::time::Duration;

use testbed::Pods;

const TIMEOUT: Duration = Duration::from_mins(2);

/// Whether a test of real pods can run. Where it cannot, that is shown, and in CI it is a failure.
fn real_pods_possible() -> bool {
    let Err(reason) = Pods::Real.prepare() else {
        return true;
    };
    assert!(env::var_os("CI").is_none(), "{reason:#}");
    // The test harness would swallow `eprintln!`.
    let _ = writeln!(stderr(), "SKIPPED: {reason:#}");
    false
}
