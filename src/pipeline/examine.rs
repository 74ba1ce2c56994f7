//! The checks that a dry run of the objects cannot make: stored resources, names and rights.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::{StreamExt, TryStreamExt, stream};
use oplift_api::{Class, Finding, ObjectId, Reason, Subscription, kinds};
use oplift_core::{
    checks::{
        apis,
        rbac::{self, OperatorIdentity, Permissions},
        resources,
    },
    plan::Plan,
};
use oplift_format::{
    bundle::Bundle,
    object::{
        Crd, Object,
        rbac::{bound_role, is_rbac},
    },
};
use serde_json::Value;

use super::{Error, Pipeline};
use crate::cluster::{Route, Scrutiny};

/// Each may hold a scratch CRD, which the server has to compile and publish.
const PARALLEL_TRIALS: usize = 4;

impl Pipeline {
    /// What the plan's CRDs would do to stored resources and to other APIs.
    pub(super) async fn examine_crds(
        &self,
        plan: &Plan,
        live: &BTreeMap<ObjectId, Value>,
    ) -> Result<Vec<Finding>, Error> {
        let written: Vec<&Object> =
            plan.final_forms().into_iter().filter(|object| object.class() == Class::Crd).collect();
        let definitions: Vec<Crd> = written.iter().map(|crd| Crd::read(crd.body())).collect();
        let (mut findings, mut schema_checks, mut served) = (Vec::new(), Vec::new(), None);
        for (object, new) in written.iter().zip(&definitions) {
            let live = live.get(object.id());
            let old = live.map(Crd::read);
            if old.as_ref().is_none_or(|old| !old.names().eq(new.names())) {
                if served.is_none() {
                    served = Some(self.cluster.served_apis().await?);
                }
                findings.extend(apis::collisions(
                    old.as_ref(),
                    new,
                    served.as_deref().unwrap_or_default(),
                    &definitions,
                ));
            }
            if let Some((live, old)) = live.zip(old) {
                let (needed, gap) = resources::schema_checks(live, object.body());
                schema_checks.extend(needed);
                findings.extend(apis::changes(&old, new).into_iter().chain(gap));
            }
        }
        if !schema_checks.is_empty() && self.scrutiny != Scrutiny::ReadOnly {
            // Someone without the right to sweep has made nothing to be swept.
            let _ = self.cluster.sweep_scratch().await;
        }
        let runs: Vec<_> = schema_checks
            .iter()
            .map(|trial| self.cluster.run_trial(trial, self.scrutiny))
            .collect();
        let judged: Vec<Vec<Finding>> =
            stream::iter(runs).buffered(PARALLEL_TRIALS).try_collect().await?;
        Ok(findings.into_iter().chain(judged.into_iter().flatten()).collect())
    }

    /// The roles and bindings of an inventory, as they are now.
    pub(super) async fn live_rbac(
        &self,
        inventory: &BTreeSet<ObjectId>,
    ) -> Result<Vec<Object>, Error> {
        self.existing(inventory.iter().filter(|id| is_rbac(id)).cloned().collect()).await
    }

    pub(super) async fn examine_rights(
        &self,
        before: &[Object],
        after: &[Object],
        holder: &OperatorIdentity<'_>,
    ) -> Result<Vec<Finding>, Error> {
        let rights = async |objects| {
            Ok::<_, Error>(Permissions::from_objects(objects, &self.foreign_roles(objects).await?))
        };
        Ok(rbac::changes(&rights(before).await?, &rights(after).await?, holder))
    }

    /// The cluster's roles that these objects bind or aggregate, without having them.
    pub async fn foreign_roles(&self, objects: &[Object]) -> Result<Vec<Object>, Error> {
        let bound = objects.iter().filter_map(bound_role);
        let mut roles = self
            .existing(
                bound.filter(|role| objects.iter().all(|object| object.id() != role)).collect(),
            )
            .await?;
        if objects.iter().any(|role| role.body()["aggregationRule"].is_object()) {
            let all = self.cluster.list(&Route::all(kinds::CLUSTER_ROLE, None)).await?;
            roles.extend(all.into_iter().map(|body| Object::with_kind(kinds::CLUSTER_ROLE, body)));
        }
        Ok(roles)
    }

    /// An installed operator's bundle and namespace, and the live objects that say what it can do.
    pub async fn live_operator(
        &self,
        subscription: &Subscription,
    ) -> Result<(Arc<Bundle>, String, Vec<Object>), Error> {
        let status = self.known_status(subscription).await?;
        let absent = || {
            Reason::Unavailable.with_message(format!(
                "{} has nothing installed; audit its bundle instead",
                subscription.name()
            ))
        };
        let release = status.current().ok_or_else(absent)?;
        let telling = status
            .inventory
            .iter()
            .filter(|id| is_rbac(id) || matches!(id.class(), Class::Webhooks | Class::Workload));
        Ok((
            self.bundle(release).await?,
            release.namespace.clone(),
            self.existing(telling.cloned().collect()).await?,
        ))
    }

    async fn existing(&self, ids: BTreeSet<ObjectId>) -> Result<Vec<Object>, Error> {
        Ok(self.cluster.bodies(&ids).await?.into_iter().map(Object::restorable).collect())
    }
}
