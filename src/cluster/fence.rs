//! A time limit on writing. Each write checks it just before it is sent, so it holds for every
//! task, and also in a process that was frozen and has not yet noticed how late it is.

use std::sync::Mutex;

use oplift_format::sync::lock;
use tokio::{
    sync::{RwLock, RwLockReadGuard},
    time::Instant,
};

use super::Error;

/// It begins closed.
#[derive(Default)]
pub struct Fence {
    open_until: Mutex<Option<Instant>>,
    /// Shared by the writes that are under way.
    writing: RwLock<()>,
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

    /// Waits until the writes that have passed are over.
    pub async fn drained(&self) {
        drop(self.writing.write().await);
    }

    /// The guard is held until the write is answered.
    pub(super) async fn pass(&self) -> Result<RwLockReadGuard<'_, ()>, Error> {
        let passage = self.writing.read().await;
        self.deadline().map(|_| passage).ok_or(Error::Fenced)
    }
}

#[cfg(test)]
mod tests {
    use std::{net::TcpListener, sync::Arc, time::Duration};

    use futures::FutureExt;
    use oplift_api::kinds;

    use super::*;
    use crate::cluster::{Cluster, Connection, Route};

    #[tokio::test]
    async fn a_write_behind_a_closed_fence_opens_no_connection() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let server = listener.local_addr().unwrap();
        let file = tempfile::NamedTempFile::new().unwrap();
        let kubeconfig = format!(
            "{{current-context: c, contexts: [{{name: c, context: {{cluster: c}}}}], clusters: [{{name: c, cluster: {{server: 'http://{server}'}}}}]}}"
        );
        std::fs::write(&file, kubeconfig).unwrap();
        let connection = Connection { kubeconfig: Some(file.path().into()), context: None };
        let cluster = Cluster::connect(&connection).await.unwrap().behind(Arc::default());

        let deleted = cluster.delete(&Route::one(kinds::NAMESPACE, None, "a"), None).await;
        assert!(matches!(deleted, Err(Error::Fenced)), "{deleted:?}");
        assert!(listener.accept().is_err());
    }

    #[tokio::test]
    async fn writes_pass_only_before_the_deadline_and_are_waited_for() {
        let fence = Fence::default();
        assert!(fence.pass().await.is_err());
        fence.open_until(Instant::now());
        assert!(fence.pass().await.is_err());

        fence.open_until(Instant::now() + Duration::from_hours(1));
        let under_way = fence.pass().await.unwrap();
        fence.close();
        assert!(fence.pass().await.is_err());
        assert!(fence.drained().now_or_never().is_none());
        drop(under_way);
        assert!(fence.drained().now_or_never().is_some());
    }
}
