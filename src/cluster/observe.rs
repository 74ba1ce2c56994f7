//! Reading what planning needs. Nothing is cached, so a plan never acts on a stale view.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{Class, ObjectId, json, kinds, labels};
use oplift_core::{
    drift, ownership,
    plan::{install::Observed, uninstall::UninstallState, webhooks},
    rollout::Rollout,
};
use oplift_format::object::{Crd, Live, Object};
use serde_json::Value;

use super::{Cluster, Collection, Error, Route};

pub(super) const PARALLEL_REQUESTS: usize = 8;
const FEW: usize = 2;
const CUSTOM_LIST_PATIENCE: Duration = Duration::from_secs(10);

/// Runs requests a few at a time, and keeps their order.
pub(super) async fn gather<T>(
    requests: impl IntoIterator<Item = impl Future<Output = Result<T, Error>>>,
) -> Result<Vec<T>, Error> {
    let requests: Vec<_> = requests.into_iter().collect();
    stream::iter(requests).buffered(PARALLEL_REQUESTS).try_collect().await
}

/// Drops the bulk of an object's metadata, for lists that can be long.
pub(super) fn identity_only(metadata: &mut ObjectMeta) {
    (metadata.managed_fields, metadata.annotations, metadata.labels) = (None, None, None);
}

impl Cluster {
    /// The served collections of these objects, each once.
    pub async fn collections_of(
        &self,
        ids: &BTreeSet<ObjectId>,
    ) -> Result<HashSet<Collection>, Error> {
        let kinds: BTreeSet<(&str, &str)> =
            ids.iter().map(|id| (id.api_version.as_str(), id.kind.as_str())).collect();
        let mut collections = HashSet::new();
        for (api_version, kind) in kinds {
            collections.extend(self.collection(api_version, kind).await?);
        }
        Ok(collections)
    }

    /// Which of these objects exist. Where a kind has many, one list finds the package's. The rest are
    /// asked for by name, which costs the server nothing for the objects of others.
    pub async fn live(&self, package: &str, ids: &BTreeSet<ObjectId>) -> Result<Live, Error> {
        let collections = self.collections_of(ids).await?;
        // A list of a custom kind hangs while its conversion webhook is down.
        let listable = collections.iter().filter(|collection| {
            kinds::is_built_in(kinds::group_of(&collection.api_version))
                && ids.iter().filter(|id| id.kind == collection.kind).count() > FEW
        });
        let mut live = self.marked(package, &listable.cloned().collect::<Vec<_>>()).await?;
        live.retain(|id, _| ids.contains(id));
        let unmarked = ids.iter().filter(|id| !live.contains_key(id)).filter_map(|id| {
            let collection = collections
                .iter()
                .find(|c| c.api_version == id.api_version && c.kind == id.kind)?;
            let route = collection.route_to(id);
            Some(async move {
                match self.metadata(&route).await {
                    // That webhook is repaired first, and a create never overwrites.
                    Err(error) if error.code() == Some(500) && !kinds::is_built_in(id.group()) => {
                        Ok(None)
                    }
                    found => Ok(found?.map(|metadata| (id.clone(), metadata))),
                }
            })
        });
        let unmarked = gather(unmarked.collect::<Vec<_>>()).await?;
        live.extend(unmarked.into_iter().flatten());
        Ok(live)
    }

    async fn marked(&self, package: &str, collections: &[Collection]) -> Result<Live, Error> {
        let list = async |collection: &Collection| {
            let route = collection.route(None).labelled(labels::PACKAGE, package);
            self.list_metadata(collection, &route, |_| {}).await
        };
        let lists: Vec<_> = collections.iter().map(list).collect();
        Ok(gather(lists).await?.into_iter().flatten().collect())
    }

    /// Everything that oplift applied for a package, found by its labels alone. The search of
    /// every kind is made only if there is a CRD or a workload to show that it is worth it.
    pub async fn traces(&self, package: &str) -> Result<Live, Error> {
        let telling = [kinds::CRD, kinds::DEPLOYMENT, kinds::STATEFUL_SET, kinds::DAEMON_SET];
        let telling = try_join_all(telling.map(|kind| self.builtin(kind))).await?;
        if self.marked(package, &telling).await?.is_empty() {
            return Ok(Live::new());
        }
        let search = async |collection: Collection| {
            let is_built_in = kinds::is_built_in(kinds::group_of(&collection.api_version));
            let collections = [collection];
            let found = self.marked(package, &collections);
            if is_built_in {
                return found.await;
            }
            // Another operator's broken conversion webhook must not hold this one up.
            match tokio::time::timeout(CUSTOM_LIST_PATIENCE, found).await {
                Ok(Err(error)) if error.is_unreachable() => Err(error),
                answer => Ok(answer.ok().and_then(Result::ok).unwrap_or_default()),
            }
        };
        let searches: Vec<_> = self.all_collections().await?.0.into_iter().map(search).collect();
        let mut traces: Live = gather(searches).await?.into_iter().flatten().collect();
        // Controllers copy labels and annotations to the objects that they own.
        traces.retain(|_, live| {
            labels::release(live).is_some()
                && live.owner_references.as_ref().is_none_or(Vec::is_empty)
        });
        Ok(traces)
    }

    pub async fn observe(
        &self,
        package: &str,
        desired: &[Object],
        inventory: &BTreeSet<ObjectId>,
    ) -> Result<Observed, Error> {
        let mut ids: BTreeSet<ObjectId> =
            desired.iter().map(|object| object.id().clone()).collect();
        ids.extend(inventory.iter().cloned());
        // These are needed whole in any case.
        let whole: BTreeSet<ObjectId> = desired
            .iter()
            .filter(|object| {
                matches!(object.class(), Class::Workload | Class::Task | Class::Webhooks)
            })
            .map(|object| object.id().clone())
            .collect();
        let rest = &ids - &whole;
        let (live, bodies) = futures::try_join!(self.live(package, &rest), self.bodies(&whole))?;
        let mut observed = Observed { live, ..Observed::default() };
        for body in bodies {
            let id = ObjectId::from_body(&body);
            if id.class() == Class::Webhooks {
                observed.active_webhooks.extend(webhooks::active_entries(&body));
            } else {
                observed.rollouts.insert(id.clone(), Rollout::from_body(&body));
            }
            observed.live.insert(id, json::metadata(&body));
        }
        let has_changed = |crd: &&Object| {
            let live = observed.live.get(crd.id()).filter(|_| crd.class() == Class::Crd);
            live.is_some_and(|live| {
                !drift::is_current(&drift::with_applied_hash((*crd).clone(), None), live)
            })
        };
        let changed = desired.iter().filter(has_changed).map(|crd| crd.id().clone()).collect();
        let crds = self.bodies(&changed).await?.into_iter();
        observed.crds = crds.map(|body| (ObjectId::from_body(&body), body)).collect();
        Ok(observed)
    }

    pub async fn body(&self, id: &ObjectId) -> Result<Option<Value>, Error> {
        match self.route(id).await? {
            Some(route) => self.get(&route).await,
            None => Ok(None),
        }
    }

    /// The route to an object that exists, and its metadata.
    pub(super) async fn located(
        &self,
        id: &ObjectId,
    ) -> Result<Option<(Route, ObjectMeta)>, Error> {
        let Some(route) = self.route(id).await? else {
            return Ok(None);
        };
        Ok(self.metadata(&route).await?.map(|metadata| (route, metadata)))
    }

    /// Those of these objects that exist.
    pub async fn bodies(&self, ids: &BTreeSet<ObjectId>) -> Result<Vec<Value>, Error> {
        let reads: Vec<_> = ids.iter().map(|id| self.body(id)).collect();
        Ok(gather(reads).await?.into_iter().flatten().collect())
    }

    /// What there is of an operator, short of its custom resources.
    pub async fn remains(
        &self,
        package: &str,
        inventory: &BTreeSet<ObjectId>,
        namespace: Option<&str>,
    ) -> Result<UninstallState, Error> {
        let live = self.live(package, inventory).await?;
        let (owned, disowned): (Live, Live) =
            live.into_iter().partition(|(_, live)| ownership::has_package_label(live, package));
        let read_crd = async |id: &ObjectId| Ok(self.body(id).await?.map(|body| Crd::read(&body)));
        let reads: Vec<_> =
            owned.keys().filter(|id| id.class() == Class::Crd).map(read_crd).collect();
        let crds = gather(reads).await?.into_iter().flatten().collect();
        let all_crds = self
            .list_metadata(
                &self.builtin(kinds::CRD).await?,
                &Route::all(kinds::CRD, None),
                identity_only,
            )
            .await?;
        Ok(UninstallState {
            disowned: disowned.into_keys().collect(),
            all_crds: all_crds.into_keys().map(|id| id.name).collect(),
            namespace: namespace.map(Into::into),
            inventory: inventory.clone(),
            owned,
            crds,
            ..UninstallState::default()
        })
    }

    /// Every resource of a CRD.
    pub async fn resources(&self, crd: &Crd) -> Result<Live, Error> {
        let collection = readable(crd)?;
        self.list_metadata(&collection, &collection.route(None), identity_only).await
    }

    /// Every resource of a CRD, as `kubectl apply` would take it back.
    pub async fn restorable_resources(&self, crd: &Crd) -> Result<Vec<Object>, Error> {
        let bodies: Vec<Value> = self.list(&readable(crd)?.route(None)).await?;
        Ok(bodies.into_iter().map(Object::restorable).collect())
    }

    /// The volume claims and StatefulSets in the namespaces of these resources; everywhere, if one has none.
    pub async fn storage_near(&self, resources: &Live) -> Result<Live, Error> {
        let mut namespaces: BTreeSet<Option<&str>> =
            resources.keys().map(|id| id.namespace.as_deref()).collect();
        if namespaces.contains(&None) || namespaces.len() > PARALLEL_REQUESTS {
            namespaces = [None].into();
        }
        let mut storage = BTreeMap::new();
        for kind in [kinds::VOLUME_CLAIM, kinds::STATEFUL_SET] {
            let collection = self.builtin(kind).await?;
            for namespace in &namespaces {
                storage.extend(
                    self.list_metadata(&collection, &collection.route(*namespace), identity_only)
                        .await?,
                );
            }
        }
        Ok(storage)
    }
}

/// A CRD that cannot be listed is never taken to have no resources.
fn readable(crd: &Crd) -> Result<Collection, Error> {
    let version = crd.readable_version().ok_or_else(|| Error::Refused {
        action: format!("list the resources of {}", crd.id()),
        code: 404,
        message: "it serves no version; serve one, or uninstall with the policy KeepData".into(),
    })?;
    Ok(Collection::of_crd(crd, version))
}
