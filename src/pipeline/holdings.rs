//! What there is of an operator in the cluster, and whose it is.

use std::collections::BTreeSet;

use oplift_api::{ObjectId, Subscription, SubscriptionStatus, UninstallPolicy, kinds, labels};
use oplift_core::plan::{
    self,
    uninstall::{Removal, UninstallState},
};
use oplift_format::object::Crd;

use super::{Error, Pipeline};

impl Pipeline {
    /// The Subscription's status, completed from the objects' labels if it has no inventory.
    pub async fn known_status(
        &self,
        subscription: &Subscription,
    ) -> Result<SubscriptionStatus, Error> {
        let mut status = subscription.status.clone().unwrap_or_default();
        if status.inventory.is_empty() {
            let traces = self.cluster.traces(subscription.package()).await?;
            let traces = oplift_core::recovery::for_tenants(traces, &subscription.spec.tenants)?;
            oplift_core::recovery::rebuild_status(&mut status, &traces, jiff::Timestamp::now());
        }
        Ok(status)
    }

    /// Refuses a package, or any of these objects, that another Subscription has on record.
    pub async fn check_rivals(
        &self,
        subscription: &Subscription,
        wanted: &BTreeSet<ObjectId>,
    ) -> Result<(), Error> {
        let all = self.cluster.neighbours().await?;
        Ok(oplift_core::ownership::subscription_conflict(subscription, wanted, &all)
            .map_or(Ok(()), Err)?)
    }

    /// All of an operator but its custom resources.
    pub async fn remains(
        &self,
        subscription: &Subscription,
        status: &SubscriptionStatus,
    ) -> Result<UninstallState, Error> {
        let namespace = status.current().map(|release| release.namespace.as_str());
        let external =
            subscription.spec.dependencies.clone().unwrap_or_default().external_api_groups;
        let is_handed_over = |id: &&ObjectId| {
            id.is(kinds::CRD) && external.iter().any(|group| group == Crd::group_in(&id.name))
        };
        let inventory = status.inventory.iter().filter(|id| !is_handed_over(id)).cloned().collect();
        Ok(self.cluster.remains(subscription.package(), &inventory, namespace).await?)
    }

    /// Adds the custom resources to `remains`, and plans their end.
    pub async fn removal(
        &self,
        remains: &mut UninstallState,
        policy: UninstallPolicy,
    ) -> Result<Removal, Error> {
        self.add_resources(remains, policy, None).await?;
        Ok(plan::uninstall::plan(remains, policy))
    }

    /// The same for what is one tenant's alone. The CRDs are not.
    pub async fn tenant_removal(
        &self,
        subscription: &Subscription,
        status: &SubscriptionStatus,
        tenant: &str,
        policy: UninstallPolicy,
    ) -> Result<(UninstallState, Removal), Error> {
        let mut remains = self.remains(subscription, status).await?;
        remains.owned.retain(|_, live| labels::label(live, labels::TENANT) == Some(tenant));
        remains
            .inventory
            .retain(|id| remains.owned.contains_key(id) || id.namespace.as_deref() == Some(tenant));
        remains.disowned.retain(|id| remains.inventory.contains(id));
        remains.namespace = Some(tenant.into());
        self.add_resources(&mut remains, policy, Some(tenant)).await?;
        let removal = plan::uninstall::plan(&remains, policy);
        Ok((remains, removal))
    }

    async fn add_resources(
        &self,
        remains: &mut UninstallState,
        policy: UninstallPolicy,
        only_in: Option<&str>,
    ) -> Result<(), Error> {
        if policy == UninstallPolicy::Orphan {
            return Ok(());
        }
        // With no served version there is nothing to list, which only keeping can accept.
        for crd in remains
            .crds
            .iter()
            .filter(|crd| policy != UninstallPolicy::KeepData || !crd.served.is_empty())
        {
            let resources = self.cluster.resources(crd).await?.into_iter();
            remains.resources.extend(
                resources.filter(|(id, _)| only_in.is_none() || id.namespace.as_deref() == only_in),
            );
        }
        remains.storage = self.cluster.storage_near(&remains.resources).await?;
        Ok(())
    }
}
