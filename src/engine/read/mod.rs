//! Reads of the cluster that several stages need. Nothing is cached, so no plan rests on a stale view.

pub mod dependents;
pub mod foreign_install;
pub mod helm_releases;
pub mod objects;
pub mod rbac;
pub mod readiness;
pub mod resources;

use futures::{StreamExt, TryStreamExt, stream};

use crate::client::Error;

pub const PARALLEL_REQUESTS: usize = 8;

/// Runs requests a few at a time, and returns their results in order.
pub fn concurrently<T, F: Future<Output = Result<T, Error>>>(
    requests: impl IntoIterator<Item = F>,
) -> impl Future<Output = Result<Vec<T>, Error>> {
    // Collected first: the compiler cannot prove a future `Send` that holds a lazy iterator of borrows.
    let requests: Vec<F> = requests.into_iter().collect();
    stream::iter(requests).buffered(PARALLEL_REQUESTS).try_collect()
}
