//! Tenants: how each is doing, and the uninstall of one that has left `spec.tenants`.

use std::collections::BTreeSet;

use oplift_api::{
    Class, ObjectId, Reason, TenantStatus, UninstallPolicy, conditions::StatusMessage,
};
use oplift_core::plan::uninstall;

use super::{converge::refusal, events::Tone, subscription::Pass};
use crate::{
    cluster::{self, Guard, Progress},
    pipeline::Error,
};

/// Why a tenant that was taken off the list is still there.
pub struct Lingering {
    pub tenant: String,
    pub why: StatusMessage,
    /// Whether its instance has to keep running meanwhile.
    pub needs_operator: bool,
}

impl Pass<'_> {
    pub async fn dismiss_tenants(&mut self) -> Result<Vec<Lingering>, Error> {
        let (staying, mut lingering) = (self.subscription.spec.tenants.clone(), Vec::new());
        let Some(first) = staying.first() else {
            return Ok(lingering);
        };
        // A release names one namespace, which must not be one that is about to go.
        let target = self.status.target.as_mut().map(|target| &mut target.release);
        for release in self
            .status
            .installed
            .iter_mut()
            .chain(target)
            .filter(|release| !staying.contains(&release.namespace))
        {
            release.namespace.clone_from(first);
        }
        for tenant in self
            .subscription
            .spec
            .active_tenants(&self.status)
            .into_iter()
            .filter(|tenant| !staying.contains(tenant))
        {
            self.store_status().await?;
            // The instance's own webhook may be what refuses, and the other tenants must not suffer for it.
            let dismissed = refusal(self.dismiss(tenant.clone()).await)?;
            lingering.extend(
                dismissed
                    .unwrap_or_else(|why| Some(Lingering { tenant, why, needs_operator: true })),
            );
        }
        Ok(lingering)
    }

    async fn dismiss(&mut self, tenant: String) -> Result<Option<Lingering>, Error> {
        let (pipeline, policy) =
            (&self.context.pipeline, self.subscription.spec.uninstall_policy());
        let (remains, removal) =
            pipeline.tenant_removal(&self.subscription, &self.status, &tenant, policy).await?;
        let linger = |why, needs_operator| {
            Ok(Some(Lingering { tenant: tenant.clone(), why, needs_operator }))
        };
        if let Some(why) = uninstall::tenant_in_use(&tenant, &removal.in_use) {
            return linger(why, true);
        }
        match self
            .cluster()
            .execute(&removal.plan, Guard::OwnCrdStays)
            .await
            .map_err(cluster::Error::without_values)?
        {
            Progress::WaitingForOperator(what) => {
                linger(Reason::Finalizing.with_message(what), true)
            }
            Progress::Waiting(what) => linger(
                Reason::Uninstalling.with_message(format!("removing the tenant {tenant}: {what}")),
                false,
            ),
            Progress::Abandoned => Ok(None),
            Progress::Done(_) => {
                self.status.inventory.retain(|id| !remains.inventory.contains(id));
                self.store_status().await?;
                let outcome =
                    if policy == UninstallPolicy::Orphan { "left running" } else { "removed" };
                self.announce(
                    Tone::Normal,
                    &Reason::Uninstalled
                        .with_message(format!("the instance in {tenant} is {outcome}")),
                )
                .await;
                Ok(None)
            }
        }
    }

    pub async fn note_tenants(&mut self, lingering: &[Lingering]) -> Result<(), Error> {
        let tenants: BTreeSet<String> = self.subscription.spec.active_tenants(&self.status);
        self.status.tenants.clear();
        for namespace in tenants {
            let is_its_workload = |id: &&ObjectId| {
                id.class() == Class::Workload && id.namespace.as_ref() == Some(&namespace)
            };
            let workloads: Vec<ObjectId> =
                self.status.inventory.iter().filter(is_its_workload).cloned().collect();
            let waiting = if workloads.is_empty() {
                Some("it is not installed yet".into())
            } else {
                self.cluster().unready(&workloads).await?
            };
            let leaving = lingering
                .iter()
                .find(|leaving| leaving.tenant == namespace)
                .map(|leaving| leaving.why.to_string());
            self.status.tenants.push(TenantStatus {
                namespace,
                ready: waiting.is_none(),
                message: leaving.or(waiting),
            });
        }
        Ok(())
    }
}
