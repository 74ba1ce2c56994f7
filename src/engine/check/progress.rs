//! How far the checks of this process have come, for a command to show while it waits.

use std::sync::atomic::{AtomicUsize, Ordering};

static RESOURCES: AtomicUsize = AtomicUsize::new(0);

/// The stored resources that have been checked against a schema so far.
pub fn resources() -> usize {
    RESOURCES.load(Ordering::Relaxed)
}

pub(super) fn add_resources(count: usize) {
    RESOURCES.fetch_add(count, Ordering::Relaxed);
}
