//! The stages of a reconcile that need I/O, for the controller and the command line alike:
//!
//! ```text
//! observe -> decide -> plan -> check -> execute -> next_status
//!            (core)                  \             (core)
//!                                     `-> preview
//! ```
//!
//! Only [`execute`] changes an operator. Decisions are made in `oplift_core`. [`external`] runs the same
//! checks for an upgrade that another tool makes.

pub mod adoption_proposal;
pub mod backup;
pub mod charts;
pub mod check;
pub mod claim;
pub mod eject;
mod error;
pub mod execute;
pub mod external;
pub mod observe;
pub mod plan;
pub mod poll;
pub mod preview;
pub mod read;
pub mod restore;
pub mod sources;
mod subscriptions;

use std::{sync::Arc, time::Duration};

use oplift_api::Release;
use oplift_core::certificate;
use oplift_format::bundle::Bundle;
use oplift_registry::{Cache, Credentials};

use self::{
    charts::ChartStore,
    sources::{BundleStore, CatalogStore},
};
pub use self::{error::Error, subscriptions::SubscriptionCache};
use crate::client::Client;

/// What the stages share.
pub struct Engine {
    pub client: Client,
    pub catalogs: CatalogStore,
    pub bundles: BundleStore,
    pub charts: ChartStore,
    pub subscriptions: SubscriptionCache,
    /// The controller's namespace.
    pub namespace: String,
    pub certificate_lifetime: Duration,
    pub check_mode: CheckMode,
}

/// Who is checking, and how far the checks may go.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CheckMode {
    /// The controller, which is about to act. A permission that it lacks blocks.
    Enforce,
    /// A user, who wants to see each change. What they may not try is reported as unchecked.
    Preview,
    /// A preview that creates no scratch CRD.
    ReadOnly,
}

impl CheckMode {
    pub fn is_preview(self) -> bool {
        self != Self::Enforce
    }
}

impl Engine {
    /// `credentials` are for Catalogs that name no pull Secret.
    pub fn new(client: Client, namespace: &str, cache: Cache, credentials: Credentials) -> Self {
        Self {
            catalogs: CatalogStore::new(client.clone(), namespace, cache.clone(), credentials),
            bundles: BundleStore::new(cache),
            charts: ChartStore::new(client.clone(), namespace),
            subscriptions: SubscriptionCache::new(client.clone()),
            namespace: namespace.into(),
            certificate_lifetime: certificate::DEFAULT_LIFETIME,
            check_mode: CheckMode::Enforce,
            client,
        }
    }

    /// A release's objects, from its bundle or from the stored rendering of its chart.
    pub async fn bundle(&self, release: &Release) -> Result<Arc<Bundle>, Error> {
        match &release.chart {
            Some(chart) => self.charts.bundle(&chart.rendering).await,
            None => self.bundles.for_release(&self.catalogs, release).await,
        }
    }
}
