//! What every reconcile shares.

use std::{sync::Arc, time::Duration};

use tokio::sync::Notify;

use super::{
    events::EventRecorder,
    metrics::Metrics,
    object_locks::ObjectLocks,
    state::{CatalogPolls, SubscriptionStates},
    watch::Watches,
};
use crate::{client::Client, engine::Engine};

/// How often an object is reconciled although nothing has happened to it.
const RESYNC: Duration = Duration::from_mins(30);

pub struct Context {
    pub engine: Engine,
    pub events: EventRecorder,
    pub metrics: Arc<Metrics>,
    pub watches: Watches,
    pub locks: ObjectLocks,
    pub catalogs: CatalogPolls,
    pub subscriptions: SubscriptionStates,
    /// Tells the controller for OLM's API of new content, which after a restart changes no status.
    pub catalog_changed: Notify,
}

impl Context {
    pub fn new(engine: Engine, watches: Watches, metrics: Arc<Metrics>) -> Self {
        Self {
            events: EventRecorder::new(&engine.client),
            engine,
            metrics,
            watches,
            locks: ObjectLocks::default(),
            catalogs: CatalogPolls::default(),
            subscriptions: SubscriptionStates::default(),
            catalog_changed: Notify::new(),
        }
    }

    pub fn client(&self) -> &Client {
        &self.engine.client
    }

    /// Often enough to catch each stage of a certificate's rotation.
    pub fn resync(&self) -> Duration {
        RESYNC.min(self.engine.certificate_lifetime / 12)
    }
}
