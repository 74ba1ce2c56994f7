//! A time limit on writes, which the leader extends each time it renews its Lease.
//!
//! Each write checks it just before it is sent. So it holds for every task, and also in a process
//! that was frozen and has not yet noticed that its Lease has expired.

use std::{
    sync::{Arc, Mutex},
    task::{Context, Poll},
};

use futures::future::BoxFuture;
use http::{Method, Request};
use oplift_format::sync::lock;
use tokio::{
    sync::{RwLock, RwLockReadGuard},
    time::Instant,
};
use tower::{BoxError, Service, ServiceExt};

/// A new fence is closed.
#[derive(Default)]
pub struct Fence {
    open_until: Mutex<Option<Instant>>,
    /// Each write in flight holds a read lock.
    in_flight: RwLock<()>,
}

#[derive(Debug, thiserror::Error)]
#[error("this controller is no longer the leader")]
pub struct FenceClosed;

/// A service that sends writes only while the fence, if there is one, is open.
#[derive(Clone)]
pub struct Fenced<S> {
    pub inner: S,
    pub fence: Option<Arc<Fence>>,
}

impl Fence {
    pub fn open_until(&self, deadline: Instant) {
        *lock(&self.open_until) = Some(deadline);
    }

    pub fn close(&self) {
        *lock(&self.open_until) = None;
    }

    /// When it closes, if it is open.
    pub fn deadline(&self) -> Option<Instant> {
        lock(&self.open_until).filter(|deadline| Instant::now() < *deadline)
    }

    /// Waits until the writes in flight are answered.
    pub async fn drained(&self) {
        drop(self.in_flight.write().await);
    }

    async fn acquire(&self) -> Result<RwLockReadGuard<'_, ()>, FenceClosed> {
        let guard = self.in_flight.read().await;
        self.deadline().ok_or(FenceClosed)?;
        Ok(guard)
    }
}

impl<S, B> Service<Request<B>> for Fenced<S>
where
    S: Service<Request<B>, Error = BoxError, Future: Send> + Clone + Send + 'static,
    B: Send + 'static,
{
    type Response = S::Response;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<S::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let Self { inner, fence } = self.clone();
        Box::pin(async move {
            let _in_flight = match &fence {
                Some(fence) if request.method() != Method::GET => Some(fence.acquire().await?),
                _ => None,
            };
            inner.oneshot(request).await
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn writes_are_admitted_only_before_the_deadline_and_are_waited_for() {
        let fence = Fence::default();
        assert!(fence.acquire().await.is_err());
        fence.open_until(Instant::now());
        assert!(fence.acquire().await.is_err());

        fence.open_until(Instant::now() + Duration::from_hours(1));
        let in_flight = fence.acquire().await.unwrap();
        fence.close();
        assert!(fence.acquire().await.is_err());
        assert!(fence.drained().now_or_never().is_none());
        drop(in_flight);
        assert!(fence.drained().now_or_never().is_some());
    }
}
