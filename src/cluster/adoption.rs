//! Reading an install that another manager made.

use std::collections::{BTreeMap, BTreeSet};

use oplift_api::{
    ObjectId,
    json::{self, Edit, text},
    kinds::{self, Kind},
    labels,
};
use oplift_core::{
    adopt::{Comparison, detect::Workload, helm},
    installer::{Manager, PreviousManager},
};
use oplift_format::object::{Live, Object};
use serde_json::Value;

use super::{Cluster, Detail, Error, Pages, Route, found, observe::gather};

impl Cluster {
    /// Every workload in the cluster.
    pub async fn workloads(&self) -> Result<Vec<Workload>, Error> {
        let extensions = self.bodies_of(kinds::CLUSTER_EXTENSION, None).await?;
        let mut workloads = Vec::new();
        for kind in [kinds::DEPLOYMENT, kinds::STATEFUL_SET, kinds::DAEMON_SET] {
            let mut pages = Pages::of_bodies(&Route::all(kind, None));
            while let Some(page) = pages.next(self).await? {
                workloads.extend(
                    page.into_iter()
                        .map(|body| Workload::from_object(&Object::with_kind(kind, body))),
                );
            }
        }
        for workload in &mut workloads {
            if let Some(Manager::OlmV1 { extension }) = &workload.manager {
                let live = extensions.iter().find(|live| live["metadata"]["name"] == **extension);
                workload.bundle = live.and_then(|live| {
                    live["status"]["install"]["bundle"]["name"].as_str().map(Into::into)
                });
            }
        }
        Ok(workloads)
    }

    /// OLM's ClusterServiceVersions, without their copies, and its ClusterExtensions and their revisions.
    pub async fn olm_owners(&self) -> Result<Live, Error> {
        let mut owners = self.selected(kinds::CSV, None, "!olm.copiedFrom").await?;
        for kind in [kinds::CLUSTER_EXTENSION, kinds::CLUSTER_OBJECT_SET] {
            owners.extend(self.selected(kind, None, "").await?);
        }
        Ok(owners)
    }

    /// `None` if nothing is left of the manager but its marks.
    pub async fn predecessor(
        &self,
        manager: Manager,
        package: &str,
        olm_owners: &Live,
    ) -> Result<Option<PreviousManager>, Error> {
        let mut owners = olm_owners.clone();
        owners.retain(|id, live| Manager::from_owner(id, live).as_ref() == Some(&manager));
        let (mut records, mut contents) = (Live::new(), BTreeSet::new());
        match &manager {
            Manager::Helm { namespace, release } => {
                for kind in [kinds::SECRET, kinds::CONFIG_MAP] {
                    records.extend(
                        self.selected(kind, Some(namespace), &format!("owner=helm,name={release}"))
                            .await?,
                    );
                }
                let revision = |(_, live): &(_, &_)| {
                    labels::label(live, "version").and_then(|number| number.parse::<u32>().ok())
                };
                if let Some((newest, _)) = records.iter().max_by_key(revision) {
                    contents = self
                        .body(newest)
                        .await?
                        .as_ref()
                        .and_then(helm::contents)
                        .unwrap_or_default();
                }
            }
            Manager::OlmV0 { namespace, csv } => {
                let asks_for_it = |live: &Value| {
                    live["spec"]["name"] == package || live["status"]["installedCSV"] == *csv
                };
                let all = self.bodies_of(kinds::OLM_SUBSCRIPTION, Some(namespace)).await?;
                records.extend(
                    all.into_iter()
                        .filter(asks_for_it)
                        .map(|live| (ObjectId::from_body(&live), json::metadata(&live))),
                );
            }
            Manager::OlmV1 { extension } => {
                let labels = format!("owner=operator-controller,name={extension}");
                records = self.selected(kinds::SECRET, None, &labels).await?;
            }
        }
        Ok((!records.is_empty() || !owners.is_empty()).then_some(PreviousManager {
            manager,
            records,
            owners,
            contents,
        }))
    }

    /// What OLM generated for these installs.
    pub async fn generated_by(&self, managers: &BTreeSet<Manager>) -> Result<Live, Error> {
        if managers.iter().all(Manager::is_helm) {
            return Ok(Live::new());
        }
        let search = async |kind| {
            let mut all = self.selected(kind, None, "").await?;
            all.retain(|_, live| oplift_core::installer::is_superseded(live, managers));
            Ok(all)
        };
        Ok(gather(oplift_core::installer::REPLACEABLE.into_iter().map(search).collect::<Vec<_>>())
            .await?
            .into_iter()
            .flatten()
            .collect())
    }

    /// Holds each of these objects against its live namesake.
    pub async fn compare(
        &self,
        wanted: &[Object],
    ) -> Result<BTreeMap<ObjectId, Comparison>, Error> {
        let compare = async |wanted: &Object| {
            let Some(live) = self.body(wanted.id()).await? else {
                return Ok(None);
            };
            let defaulted = self.defaulted(wanted, &live).await?;
            Ok(Some((wanted.id().clone(), Comparison::new(live, wanted, defaulted))))
        };
        let comparisons: Vec<_> = wanted.iter().map(compare).collect();
        Ok(gather(comparisons).await?.into_iter().flatten().collect())
    }

    /// An object with the server's defaults, from a dry run: in place of the live one, or else, since
    /// a field may be immutable, as a new one.
    async fn defaulted(&self, wanted: &Object, live: &Value) -> Result<Option<Value>, Error> {
        let id = wanted.id();
        let Some(collection) = self.collection(&id.api_version, &id.kind).await? else {
            return Ok(None);
        };
        let mut body = wanted.body().clone();
        body.set(&["metadata", "resourceVersion"], text(&live["metadata"]["resourceVersion"]));
        let mut reply = self.try_replace(&collection.route_to(id), &body).await?;
        match reply.refusal {
            Some(changed) if changed.is_conflict() => return Err(changed),
            Some(_) => {
                body.unset(&["metadata", "resourceVersion"]);
                body.set(&["metadata", "name"], "oplift-trial");
                reply = self
                    .try_create(&collection.route(id.namespace.as_deref()), &body, Detail::Whole)
                    .await?;
                reply.body.set(&["metadata", "name"], id.name.as_str());
            }
            None => {}
        }
        Ok(reply.refusal.is_none().then_some(reply.body))
    }

    /// Nothing, where the kind is not served.
    async fn selected(
        &self,
        kind: Kind,
        namespace: Option<&str>,
        labels: &str,
    ) -> Result<Live, Error> {
        let Some(collection) = self.collection(kind.api_version, kind.name).await? else {
            return Ok(Live::new());
        };
        self.list_metadata(
            &collection,
            &collection.route(namespace).with("labelSelector", labels),
            |_| {},
        )
        .await
    }

    /// The objects of a kind in every namespace; none if it is not served.
    pub async fn objects_of(&self, kind: Kind) -> Result<Vec<Object>, Error> {
        let bodies = self.bodies_of(kind, None).await?;
        Ok(bodies.into_iter().map(|body| Object::with_kind(kind, body)).collect())
    }

    async fn bodies_of(&self, kind: Kind, namespace: Option<&str>) -> Result<Vec<Value>, Error> {
        Ok(found(self.list(&Route::all(kind, namespace)).await)?.unwrap_or_default())
    }
}
