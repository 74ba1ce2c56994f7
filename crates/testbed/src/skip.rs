//! Skipping tests visibly: those that this machine cannot run, and long ones.

use std::env;
use std::io::{Write, stderr};
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::programs::SERVER;
use crate::workspace_root;

/// The environment variable that `cargo xtask test --all` sets.
pub const TEST_ALL: &str = "OPLIFT_TEST_ALL";

/// Whether long tests were asked for. If not, it prints that `what` is skipped.
pub fn run_long_test(what: &str) -> bool {
    let is_enabled = env::var_os(TEST_ALL).is_some();
    if !is_enabled {
        show_skip(&format!("{what} (run by `cargo xtask test --all`)"));
    }
    is_enabled
}

/// Whether a test can run. Where it cannot, that is shown, and in CI it is a failure.
pub fn possible(prerequisite: Result<()>) -> bool {
    let Err(reason) = prerequisite else {
        return true;
    };
    assert!(env::var_os("CI").is_none(), "{reason:#}");
    show_skip(&format!("{reason:#}"));
    false
}

/// For a test of an operator that asks for a newer Kubernetes than oplift does. Only
/// `TESTBED_KUBERNETES` can make it false, so the skip is no failure in CI.
pub fn kubernetes_is_at_least(minor: u32) -> bool {
    let chosen = SERVER.split('.').nth(1).and_then(|minor| minor.parse::<u32>().ok());
    let is_older = chosen.is_some_and(|chosen| chosen < minor);
    if is_older {
        show_skip(&format!("the operator needs Kubernetes 1.{minor}, and this is {}", *SERVER));
    }
    !is_older
}

fn show_skip(reason: &str) {
    // The test harness captures `eprintln!` but not the handle.
    let _ = writeln!(stderr(), "SKIPPED: {reason}");
}

/// A path in the test material that lies beside the checkout, if a test of it is [`possible`].
pub fn shared(path: &str) -> Option<PathBuf> {
    let path = workspace_root().join("../shared").join(path);
    let found = path.metadata().map(drop).with_context(|| format!("{} is missing", path.display()));
    possible(found).then_some(path)
}
