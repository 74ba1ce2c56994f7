//! Reading oplift's own kinds.

use std::sync::Arc;

use kube::{api::ObjectMeta, runtime::reflector::Store};
use oplift_api::{
    self as api, Catalog, InstallPlan, Subscription, SubscriptionStatus, kinds, labels,
};

use super::{Cluster, Error, Roster, Route, found};

impl Cluster {
    pub async fn catalogs(&self) -> Result<Vec<Catalog>, Error> {
        found(self.list(&Route::all(api::CATALOG, None)).await)?.ok_or(Error::NoOplift)
    }

    pub async fn catalog(&self, name: &str) -> Result<Option<Catalog>, Error> {
        self.get(&Route::one(api::CATALOG, None, name)).await
    }

    /// From now on [`Self::neighbours`] asks no server. The store must be filled before that is called.
    pub fn follow_subscriptions(&self, watched: Store<Subscription>) {
        self.roster.get_or_init(|| Roster::new(watched));
    }

    pub async fn set_subscription_status(
        &self,
        of: &Subscription,
        status: &SubscriptionStatus,
    ) -> Result<ObjectMeta, Error> {
        let stored =
            self.set_status(Route::one(api::SUBSCRIPTION, None, of.name()), of, status).await?;
        let metadata = stored.metadata.clone();
        if let Some(roster) = self.roster.get() {
            roster.note(stored);
        }
        Ok(metadata)
    }

    /// Every Subscription, for a pass that has to know of the others.
    pub async fn neighbours(&self) -> Result<Vec<Arc<Subscription>>, Error> {
        match self.roster.get() {
            Some(roster) => Ok(roster.all()),
            None => Ok(self.subscriptions().await?.into_iter().map(Arc::new).collect()),
        }
    }

    pub async fn subscriptions(&self) -> Result<Vec<Subscription>, Error> {
        found(self.list(&Route::all(api::SUBSCRIPTION, None)).await)?.ok_or(Error::NoOplift)
    }

    pub async fn subscription(&self, name: &str) -> Result<Option<Subscription>, Error> {
        self.get(&Route::one(api::SUBSCRIPTION, None, name)).await
    }

    /// A Subscription's plans, from the oldest to the newest.
    pub async fn install_plans(&self, subscription: &str) -> Result<Vec<InstallPlan>, Error> {
        let route =
            Route::all(api::INSTALL_PLAN, None).labelled(labels::SUBSCRIPTION, subscription);
        let mut plans: Vec<InstallPlan> = found(self.list(&route).await)?.unwrap_or_default();
        plans.sort_by_key(InstallPlan::number);
        Ok(plans)
    }

    pub async fn is_own_crd_going(&self) -> Result<bool, Error> {
        let name = format!(
            "{}.{}",
            api::SUBSCRIPTION.plural,
            kinds::group_of(api::SUBSCRIPTION.api_version)
        );
        let crd = self.metadata(&Route::one(kinds::CRD, None, &name)).await?;
        Ok(crd.is_none_or(|crd| crd.deletion_timestamp.is_some()))
    }
}
