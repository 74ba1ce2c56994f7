//! Tests that this machine may be unable to run.

use std::env;
use std::io::{Write, stderr};
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::workspace_root;

/// Whether a test can run. Where it cannot, that is shown, and in CI it is a failure.
pub fn possible(prerequisite: Result<()>) -> bool {
    let Err(reason) = prerequisite else {
        return true;
    };
    assert!(env::var_os("CI").is_none(), "{reason:#}");
    // The test harness captures `eprintln!` but not the handle.
    let _ = writeln!(stderr(), "SKIPPED: {reason:#}");
    false
}

/// A path in the test material that lies beside the checkout, if a test of it is [`possible`].
pub fn shared(path: &str) -> Option<PathBuf> {
    let path = workspace_root().join("../shared").join(path);
    let found = path.metadata().map(drop).with_context(|| format!("{} is missing", path.display()));
    possible(found).then_some(path)
}
