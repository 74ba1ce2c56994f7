//! Gives freed memory back to the system. The allocator does that only while a thread is busy.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

const INTERVAL: Duration = Duration::from_secs(1);

thread_local! {
    static LAST_RELEASE: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// For a thread that is about to sleep.
pub fn release_unused() {
    if LAST_RELEASE.get().is_none_or(|last| last.elapsed() > INTERVAL) {
        mimalloc::collect(true);
        LAST_RELEASE.set(Some(Instant::now()));
    }
}
