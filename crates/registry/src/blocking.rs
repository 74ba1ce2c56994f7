//! Runs blocking work outside the async worker threads.

/// Runs CPU-heavy or blocking work on the blocking thread pool.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(done) => done,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // Cancelled: the runtime is shutting down and is about to drop this task too.
        Err(_) => std::future::pending().await,
    }
}
