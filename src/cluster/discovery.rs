//! What the cluster serves. One API version is asked at a time, so that a broken aggregated API
//! troubles only those who need it.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use kube::core::discovery::v2::{ACCEPT_AGGREGATED_DISCOVERY_V2, APIGroupDiscoveryList};
use oplift_api::{
    Gvk, ObjectId,
    json::{items, strings, text},
    kinds::{Kind, group_of},
    version::Version,
};
use oplift_core::{checks::apis::Served, resolve::Platform};
use oplift_format::sync::lock;
use serde_json::Value;

use super::{Cluster, Collection, Error, Route};

const VERSION_KEPT: Duration = Duration::from_mins(1);

impl Cluster {
    /// The collection of a kind, if it is served. Only a miss asks the server again.
    pub async fn collection(
        &self,
        api_version: &str,
        kind: &str,
    ) -> Result<Option<Collection>, Error> {
        let find = |served: &[Collection]| {
            served.iter().find(|collection| collection.kind == kind).cloned()
        };
        match self.known(api_version).and_then(|served| find(&served)) {
            Some(collection) => Ok(Some(collection)),
            None => Ok(find(&self.discover(api_version).await?)),
        }
    }

    /// The route to an object, if its kind is served.
    pub async fn route(&self, id: &ObjectId) -> Result<Option<Route>, Error> {
        let collection = self.collection(&id.api_version, &id.kind).await?;
        Ok(collection.map(|collection| collection.route_to(id)))
    }

    pub(super) async fn builtin(&self, kind: Kind) -> Result<Collection, Error> {
        self.collection(kind.api_version, kind.name)
            .await?
            .ok_or_else(|| not_served(kind.api_version, kind.name))
    }

    pub(super) async fn discover(&self, api_version: &str) -> Result<Arc<[Collection]>, Error> {
        let list: Value = self.get(&Route::api_version(api_version)).await?.unwrap_or_default();
        let resources = items(&list["resources"])
            .iter()
            .filter(|resource| !text(&resource["name"]).contains('/'));
        let served: Arc<[Collection]> = resources
            .map(|resource| Collection {
                api_version: api_version.into(),
                kind: text(&resource["kind"]).into(),
                plural: text(&resource["name"]).into(),
                short_names: strings(&resource["shortNames"]).map(Into::into).collect(),
                namespaced: resource["namespaced"] == true,
                holds_objects: holds_objects(strings(&resource["verbs"])),
            })
            .collect();
        lock(&self.discovered).insert(api_version.into(), served.clone());
        Ok(served)
    }

    pub(super) fn forget(&self, api_version: &str) {
        lock(&self.discovered).remove(api_version);
    }

    pub fn forget_group(&self, group: &str) {
        lock(&self.discovered).retain(|api_version, _| group_of(api_version) != group);
    }

    /// Every kind that holds objects, once, and the API versions that did not answer.
    pub(super) async fn all_collections(&self) -> Result<(Vec<Collection>, Vec<String>), Error> {
        self.collections_by(|_| None).await
    }

    /// The same, asking only for the API versions that are not `known`.
    async fn collections_by(
        &self,
        known: impl Fn(&str) -> Option<Arc<[Collection]>>,
    ) -> Result<(Vec<Collection>, Vec<String>), Error> {
        let groups: Value = self.get(&Route::api_groups()).await?.unwrap_or_default();
        // A group lists its preferred version first, and a kind may be in a later one only.
        let versions = items(&groups["groups"]).iter().flat_map(|group| items(&group["versions"]));
        let versions: Vec<&str> =
            versions.map(|version| text(&version["groupVersion"])).chain(["v1"]).collect();
        let versions: Vec<&str> = versions
            .into_iter()
            .filter(|version| !group_of(version).ends_with(super::scratch::GROUP_SUFFIX))
            .collect();
        let known: Vec<_> = versions.iter().map(|version| (*version, known(version))).collect();
        let ask = async |(version, known): (&str, Option<_>)| match known {
            Some(served) => Ok(served),
            None => self.discover(version).await,
        };
        let answers =
            futures::future::join_all(known.into_iter().map(ask).collect::<Vec<_>>()).await;
        let (mut collections, mut silent, mut seen) = (Vec::new(), Vec::new(), BTreeSet::new());
        for (version, answer) in versions.into_iter().zip(answers) {
            let group = group_of(version);
            match answer {
                Ok(served) => collections.extend(
                    served
                        .iter()
                        .filter(|c| c.holds_objects && seen.insert((group, c.kind.clone())))
                        .cloned(),
                ),
                Err(error) if error.is_unreachable() => return Err(error),
                Err(_) => silent.push(version.to_owned()),
            }
        }
        Ok((collections, silent))
    }

    pub async fn served_apis(&self) -> Result<Vec<Served>, Error> {
        let served = |Collection { api_version, kind, plural, short_names, .. }| Served {
            group: group_of(&api_version).into(),
            kind,
            plural,
            short_names,
        };
        match self
            .read::<APIGroupDiscoveryList>(
                "read",
                &Route::api_groups(),
                ACCEPT_AGGREGATED_DISCOVERY_V2,
            )
            .await
        {
            Ok(all) if !all.items.is_empty() => {
                let core = match self.known("v1") {
                    Some(core) => core,
                    None => self.discover("v1").await?,
                };
                let core = core.iter().filter(|collection| collection.holds_objects).cloned();
                Ok(in_one_answer(all).into_iter().chain(core.map(served)).collect())
            }
            Err(error) if error.is_passing() => Err(error),
            // Before Kubernetes 1.27 each API version has to be asked.
            _ => Ok(self
                .collections_by(|version| self.known(version))
                .await?
                .0
                .into_iter()
                .map(served)
                .collect()),
        }
    }

    fn known(&self, api_version: &str) -> Option<Arc<[Collection]>> {
        lock(&self.discovered).get(api_version).cloned()
    }

    async fn version(&self) -> Result<Version, Error> {
        if let Some((known, _)) =
            lock(&self.version).clone().filter(|(_, asked)| asked.elapsed() < VERSION_KEPT)
        {
            return Ok(known);
        }
        let subject = "the version of Kubernetes";
        let info: Value = self.get(&Route::raw("/version", subject)).await?.unwrap_or_default();
        let kubernetes =
            Platform::version_of(text(&info["gitVersion"])).ok_or_else(|| Error::Malformed {
                action: format!("read {subject}"),
                cause: info["gitVersion"].to_string(),
            })?;
        *lock(&self.version) = Some((kubernetes.clone(), Instant::now()));
        Ok(kubernetes)
    }

    /// The cluster's version, and which of these APIs it lacks.
    pub async fn platform(&self, apis: BTreeSet<Gvk>) -> Result<Platform, Error> {
        let kubernetes = self.version().await?;
        let mut absent_apis = BTreeSet::new();
        for api in apis {
            if self.collection(&api.api_version(), &api.kind).await?.is_none() {
                absent_apis.insert(api);
            }
        }
        Ok(Platform { kubernetes, absent_apis })
    }
}

fn holds_objects<'a>(verbs: impl Iterator<Item = &'a str>) -> bool {
    verbs.filter(|verb| matches!(*verb, "list" | "delete")).count() == 2
}

/// Each kind of an aggregated discovery document, once.
fn in_one_answer(all: APIGroupDiscoveryList) -> Vec<Served> {
    let mut served = Vec::new();
    for api in all.items {
        let (group, mut seen) =
            (api.metadata.and_then(|it| it.name).unwrap_or_default(), BTreeSet::new());
        for resource in api.versions.into_iter().flat_map(|version| version.resources) {
            if let Some((kind, plural)) =
                resource.response_kind.and_then(|it| it.kind).zip(resource.resource)
                && holds_objects(resource.verbs.iter().map(String::as_str))
                && !group.ends_with(super::scratch::GROUP_SUFFIX)
                && seen.insert(kind.clone())
            {
                served.push(Served {
                    group: group.clone(),
                    kind,
                    plural,
                    short_names: resource.short_names,
                });
            }
        }
    }
    served
}

pub(super) fn not_served(api_version: &str, kind: &str) -> Error {
    Error::Refused {
        action: format!("use {kind} ({api_version})"),
        code: 404,
        message: "the cluster does not serve it".into(),
    }
}
