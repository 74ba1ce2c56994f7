//! Counts the requests that one reconcile makes, for the backoff's request budget.

use std::cell::Cell;

tokio::task_local! {
    static REQUESTS: Cell<u32>;
}

/// Returns the result of `work` and its number of requests. Tasks that it spawns are not counted.
pub async fn counted<T>(work: impl Future<Output = T>) -> (T, u32) {
    REQUESTS.scope(Cell::new(0), async { (work.await, REQUESTS.with(Cell::get)) }).await
}

pub(super) fn increment() {
    // Requests outside `counted` need no count.
    let _ = REQUESTS.try_with(|requests| requests.update(|count| count.saturating_add(1)));
}
