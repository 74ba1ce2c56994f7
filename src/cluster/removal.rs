//! The steps around a deletion.

use std::collections::BTreeSet;

use oplift_api::{ObjectId, json::text, kinds};
use oplift_core::plan::{DeleteTarget, crds::Migration, uninstall::WebhookMatcher};
use oplift_format::object::Crd;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{Cluster, Error, Route, error::found, observe::identity_only, waits::Waiting};

impl Cluster {
    pub(super) async fn delete_crd(&self, crd: &Crd, doomed: &DeleteTarget) -> Waiting {
        if let Some(latecomer) = self.resources(crd).await?.keys().next() {
            return Ok(Some(format!("{latecomer} has appeared, so its CRD stays for now")));
        }
        self.delete_all(std::slice::from_ref(doomed)).await.map(|()| None)
    }

    /// Kubernetes applies an aggregated role's rules when a role that feeds it goes. If both go at
    /// once, that apply can bring the role back, without our labels.
    pub(super) async fn end_aggregation(&self, role: &DeleteTarget) -> Result<(), Error> {
        let route = Route::one(kinds::CLUSTER_ROLE, None, &role.id.name);
        let live = self.get::<Value>(&route).await?.unwrap_or_default();
        let uid = live["metadata"]["uid"].as_str();
        if live["aggregationRule"].is_null() || uid != role.uid.as_deref() {
            return Ok(());
        }
        let patch = json!({"metadata": {"uid": uid}, "aggregationRule": null});
        found(self.patch::<IgnoredAny>(&route, &patch).await).map(drop)
    }

    pub(super) async fn sweep_webhooks(&self, footprint: &WebhookMatcher) -> Result<(), Error> {
        for kind in [kinds::MUTATING_WEBHOOKS, kinds::VALIDATING_WEBHOOKS] {
            for configuration in self.list::<Value>(&Route::all(kind, None)).await? {
                let metadata = &configuration["metadata"];
                let name = text(&metadata["name"]);
                if footprint.covers(&ObjectId::new(kind, None, name), &configuration) {
                    self.delete(&Route::one(kind, None, name), metadata["uid"].as_str()).await?;
                }
            }
        }
        Ok(())
    }

    pub(super) async fn spare(&self, crds: &[Crd], owners: &BTreeSet<String>) -> Result<(), Error> {
        let claims = self.builtin(kinds::VOLUME_CLAIM).await?;
        let mut data = self.list_metadata(&claims, &claims.route(None), identity_only).await?;
        // The release's own storage version may need a webhook that does not run yet.
        for live in self.bodies(&crds.iter().map(Crd::id).collect()).await? {
            let crd = Crd::read(&live);
            if !crd.served.is_empty() {
                data.extend(self.resources(&crd).await?);
            }
        }
        data.retain(|_, live| {
            live.owner_references.iter().flatten().any(|owner| owners.contains(&owner.uid))
        });
        for id in data.keys() {
            self.disown(id, owners).await?;
        }
        Ok(())
    }

    pub(super) async fn disown(
        &self,
        id: &ObjectId,
        owners: &BTreeSet<String>,
    ) -> Result<(), Error> {
        let Some((route, live)) = self.located(id).await? else {
            return Ok(());
        };
        let kept: Vec<_> = live
            .owner_references
            .into_iter()
            .flatten()
            .filter(|owner| !owners.contains(&owner.uid))
            .collect();
        let patch = json!({"metadata": {"resourceVersion": live.resource_version, "ownerReferences": kept}});
        found(self.patch::<IgnoredAny>(&route, &patch).await).map(drop)
    }

    /// Without the webhook the server would only relabel other versions, which corrupts them. So
    /// every resource is rewritten while it still answers, and no other version is served after.
    pub(super) async fn end_conversion(&self, crd: &Crd) -> Waiting {
        let Some(storage) = crd.storage.clone() else {
            return Ok(None);
        };
        let retired = crd.versions.iter().filter(|version| **version != storage).cloned().collect();
        if let Some(waiting) =
            self.migrate(&[Migration { crd: crd.clone(), to: storage, retired }]).await?
        {
            return Ok(Some(waiting));
        }
        let patch = json!({"spec": {"conversion": {"strategy": "None", "webhook": null}}});
        self.patch::<IgnoredAny>(&Route::one(kinds::CRD, None, &crd.name), &patch)
            .await
            .map(|_| None)
    }
}
