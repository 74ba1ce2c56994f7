//! The steps that take an operator from its old manager.
//!
//! Deleting a ClusterExtension deletes the CRDs, and deleting a ClusterServiceVersion resets their
//! conversion. So each is deleted with its dependents orphaned, and a finalizer holds it, inert,
//! until nothing refers to it any more.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{ObjectId, kinds, labels};
use oplift_core::{managed_fields, rollout::Rollout};
use oplift_format::object::Object;
use serde::de::IgnoredAny;
use serde_json::json;

use super::{
    Apply, Cluster, Error, Route, found,
    observe::gather,
    waits::{Linger, Waiting},
};

/// How long OLM gets to let go, when its Deployment is not seen to run.
const PATIENCE: SignedDuration = SignedDuration::from_secs(10);

impl Cluster {
    pub(super) async fn depose(&self, package: &str, owners: &[ObjectId]) -> Waiting {
        for id in owners {
            let Some((route, live)) = self.located(id).await? else {
                continue;
            };
            if live.deletion_timestamp.is_none() {
                let finalizers: BTreeSet<&str> =
                    finalizers(&live).chain([labels::ADOPTION_FINALIZER]).collect();
                let hold = json!({"metadata": {
                    "resourceVersion": live.resource_version,
                    "labels": {labels::RETIRED_FOR: package},
                    "finalizers": finalizers,
                }});
                self.patch::<IgnoredAny>(&route, &hold).await?;
                self.delete_alone(&route, live.uid.as_deref()).await?;
            }
            if id.is(kinds::CSV) {
                // OLM reads these when the object is gone, to find the conversion to reset.
                found(
                    self.patch::<IgnoredAny>(
                        &route,
                        &json!({"spec": {"webhookdefinitions": null}}),
                    )
                    .await,
                )?;
            }
        }
        self.await_letting_go(owners).await
    }

    /// OLM's finalizer goes only after its last write, which could have put an ownerReference back.
    async fn await_letting_go(&self, owners: &[ObjectId]) -> Waiting {
        let linger = Linger::new();
        for id in owners {
            while let Some((_, live)) = self.located(id).await? {
                let Some(finalizer) = finalizers(&live).find(|name| is_of_olm(name)) else {
                    break;
                };
                let is_late = live
                    .deletion_timestamp
                    .as_ref()
                    .is_some_and(|since| Timestamp::now().duration_since(since.0) > PATIENCE);
                if is_late && !self.is_controlled(id).await? {
                    break;
                } else if !linger.again().await {
                    return Ok(Some(format!(
                        "waiting for OLM to remove its finalizer {finalizer} from {id}"
                    )));
                }
            }
        }
        Ok(None)
    }

    async fn is_controlled(&self, owner: &ObjectId) -> Result<bool, Error> {
        let name = if owner.is(kinds::CSV) {
            "olm-operator"
        } else {
            "operator-controller-controller-manager"
        };
        let route = Route::all(kinds::DEPLOYMENT, None)
            .with("fieldSelector", format_args!("metadata.name={name}"));
        Ok(self.list(&route).await?.iter().any(|deployment| Rollout::from_body(deployment).serving))
    }

    pub(super) async fn take_over(
        &self,
        transfers: &[(ObjectId, BTreeSet<String>)],
    ) -> Result<(), Error> {
        let patches: Vec<_> =
            transfers.iter().map(|(id, managers)| self.transfer(id, managers)).collect();
        gather(patches).await.map(drop)
    }

    async fn transfer(&self, id: &ObjectId, managers: &BTreeSet<String>) -> Result<(), Error> {
        let Some((route, mut live)) = self.located(id).await? else {
            return Ok(());
        };
        if labels::label(&live, labels::PACKAGE).is_some() {
            return Ok(());
        }
        let mut managers = managers.clone();
        if live.managed_fields.is_none() {
            // The first apply to such an object gives all of its fields to `before-first-apply`.
            let touch = Object::generated(id.clone(), json!({"metadata": {"uid": live.uid}}));
            live = self.apply(&route, touch.body(), Apply::Update).await?;
            managers.extend(managed_fields::writers(&live).map(|(manager, _)| manager.into()));
        }
        self.patch::<IgnoredAny>(
            &route,
            &managed_fields::transfer(&live, &id.api_version, &managers),
        )
        .await
        .map(drop)
    }

    pub(super) async fn dismiss(&self, owners: &[ObjectId]) -> Result<(), Error> {
        for id in owners {
            if let Some((route, live)) = self.located(id).await? {
                // OLM's last write may have claimed again what was orphaned the first time.
                self.delete_alone(&route, live.uid.as_deref()).await?;
            }
            // The garbage collector is editing the same list.
            let linger = Linger::new();
            while let Err(error) = self.let_go(id).await {
                if !error.is_conflict() || !linger.again().await {
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    /// An OLM that does not run leaves its finalizers, whose cleaning up is done by now.
    async fn let_go(&self, owner: &ObjectId) -> Result<(), Error> {
        let Some((route, live)) = self.located(owner).await? else {
            return Ok(());
        };
        let kept: Vec<&str> = finalizers(&live)
            .filter(|name| *name != labels::ADOPTION_FINALIZER && !is_of_olm(name))
            .collect();
        let patch =
            json!({"metadata": {"resourceVersion": live.resource_version, "finalizers": kept}});
        found(self.patch::<IgnoredAny>(&route, &patch).await).map(drop)
    }
}

fn finalizers(live: &ObjectMeta) -> impl Iterator<Item = &str> {
    live.finalizers.iter().flatten().map(String::as_str)
}

fn is_of_olm(finalizer: &str) -> bool {
    finalizer.starts_with("operators.coreos.com/")
        || finalizer.starts_with("olm.operatorframework.io/")
}
