//! One Subscription for a package, and one for each object.
//!
//! The claim on a package is a Lease named after it, which only one create can win. The winner
//! then gets the finalizer, so a Subscription without one has written nothing and deletes nothing.

use std::collections::BTreeSet;

use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use oplift_api::{ObjectId, kinds, labels};
use oplift_core::ownership;
use serde::de::IgnoredAny;
use serde_json::json;

use super::{subscription::Pass, turns::Turn};
use crate::{cluster::Route, pipeline::Error};

impl<'a> Pass<'a> {
    pub fn holds_package(&self) -> bool {
        self.subscription.holds_package()
    }

    /// Spares a second Subscription the pull and the plan.
    pub async fn check_package_is_free(&self) -> Result<(), Error> {
        if self.holds_package() {
            return Ok(());
        }
        self.context.pipeline.check_rivals(&self.subscription, &BTreeSet::new()).await
    }

    /// Takes up what an earlier Subscription left, or what this one's lost status listed.
    pub async fn recover(&mut self) -> Result<(), Error> {
        if !self.status.inventory.is_empty() {
            return Ok(());
        }
        let status = self.context.pipeline.known_status(&self.subscription).await?;
        if let Some(conflict) = ownership::namespace_mismatch(&self.subscription, &status) {
            return Err(conflict.into());
        }
        if !status.inventory.is_empty() {
            let _turn = self.claim(&status.inventory).await?;
            self.status = status;
            self.store_status().await?;
        }
        Ok(())
    }

    /// The caller keeps the turn until it has stored the inventory, where rivals will find it.
    pub async fn claim(&mut self, inventory: &BTreeSet<ObjectId>) -> Result<Turn<'a>, Error> {
        let lease =
            ObjectId::new(kinds::LEASE, Some(&self.context.pipeline.namespace), &self.lease_name());
        let turn =
            self.context.turns.take(inventory.iter().cloned().chain([lease]).collect()).await;
        self.context.pipeline.check_rivals(&self.subscription, inventory).await?;
        if !self.holds_package() {
            self.take_lease().await?;
            let finalizers = [self.subscription.finalizers(), &[labels::FINALIZER.into()]].concat();
            self.set_finalizers(finalizers).await?;
        }
        Ok(turn)
    }

    pub async fn release_claim(&mut self) -> Result<(), Error> {
        if let Some(lease) =
            self.lease().await?.filter(|lease| holder(lease) == self.subscription.name())
        {
            self.cluster().delete(&self.lease_route(), lease.metadata.uid.as_deref()).await?;
        }
        let others =
            self.subscription.finalizers().iter().filter(|name| *name != labels::FINALIZER);
        self.set_finalizers(others.cloned().collect()).await
    }

    async fn take_lease(&self) -> Result<(), Error> {
        let (cluster, name) = (self.cluster(), self.subscription.name());
        if let Some(lease) = self.lease().await? {
            if holder(&lease) == name {
                return Ok(());
            }
            let rival = cluster.subscription(holder(&lease)).await?;
            if let Some(rival) = rival.filter(|rival| {
                rival.package() == self.subscription.package() && !rival.is_deleting()
            }) {
                return Err(ownership::held_by(&rival).into());
            }
            cluster.delete(&self.lease_route(), lease.metadata.uid.as_deref()).await?;
        }
        let lease =
            json!({"metadata": {"name": self.lease_name()}, "spec": {"holderIdentity": name}});
        cluster
            .create::<IgnoredAny>(
                &Route::all(kinds::LEASE, Some(&self.context.pipeline.namespace)),
                &lease,
            )
            .await?;
        Ok(())
    }

    /// Only the finalizers that were read are replaced, and only on the object that was read.
    async fn set_finalizers(&mut self, finalizers: Vec<String>) -> Result<(), Error> {
        let metadata = &self.subscription.metadata;
        let patch = json!([
            {"op": "test", "path": "/metadata/uid", "value": metadata.uid},
            {"op": "test", "path": "/metadata/finalizers", "value": metadata.finalizers},
            {"op": "add", "path": "/metadata/finalizers", "value": finalizers},
        ]);
        let patched = self.cluster().patch::<IgnoredAny>(&self.route(), &patch).await;
        patched.map_err(crate::cluster::Error::failed_test_as_conflict)?;
        self.subscription.metadata.finalizers = Some(finalizers);
        Ok(())
    }

    async fn lease(&self) -> Result<Option<Lease>, Error> {
        Ok(self.cluster().get(&self.lease_route()).await?)
    }

    fn lease_name(&self) -> String {
        format!("oplift-claim-{}", self.subscription.package())
    }

    fn lease_route(&self) -> Route {
        Route::one(kinds::LEASE, Some(&self.context.pipeline.namespace), &self.lease_name())
    }
}

fn holder(lease: &Lease) -> &str {
    lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()).unwrap_or("-")
}
