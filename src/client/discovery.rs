//! What the cluster serves. One API version is asked for at a time, so that a broken aggregated API
//! affects only those who need it.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use k8s_openapi::apimachinery::pkg::{
    apis::meta::v1::{APIGroupList, APIResource},
    version::Info,
};
use kube::core::discovery::v2::{ACCEPT_AGGREGATED_DISCOVERY_V2, APIGroupDiscoveryList};
use oplift_api::{
    Gvk, ObjectId,
    kinds::{Kind, group_of},
    version::Version,
};
use oplift_core::{checks::apis::ServedApi, resolve::Platform};
use oplift_format::sync::lock;
use serde::{Deserialize, de::DeserializeOwned};

use super::{
    Client,
    error::{Error, found},
    path::{ObjectPath, ServedKind, api_version_url},
    verbs::{Call, JSON},
};

/// The groups of scratch CRDs end with this. They exist for a moment, and are left out of lists.
pub const SCRATCH_GROUP_SUFFIX: &str = ".scratch.oplift.dev";

const VERSION_TTL: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct DiscoveryCache {
    /// What each API version served when it was last asked.
    kinds: Mutex<HashMap<String, Arc<[ServedKind]>>>,
    /// The server's version, and when it was read.
    version: Mutex<Option<(Version, Instant)>>,
}

#[derive(Clone, Copy)]
pub struct Discovery<'a> {
    client: &'a Client,
    cache: &'a DiscoveryCache,
}

/// Every kind that stores objects, once.
#[derive(Default)]
pub struct StoredKinds {
    pub kinds: Vec<ServedKind>,
    /// The same kinds in their other versions.
    pub other_versions: Vec<ServedKind>,
    /// The API versions that answered with an error.
    pub unavailable: Vec<String>,
}

/// An `APIResourceList`. Aggregated servers often leave out its `kind` or get it wrong.
#[derive(Deserialize)]
struct ResourceList {
    resources: Option<Vec<APIResource>>,
}

impl DiscoveryCache {
    pub fn forget(&self, api_version: &str) {
        lock(&self.kinds).remove(api_version);
    }

    fn get(&self, api_version: &str) -> Option<Arc<[ServedKind]>> {
        lock(&self.kinds).get(api_version).cloned()
    }
}

impl Client {
    pub fn discovery(&self) -> Discovery<'_> {
        Discovery { client: self, cache: &self.discovery }
    }
}

impl Discovery<'_> {
    /// A kind, if it is served. Only a cache miss asks the server.
    pub async fn kind(self, api_version: &str, kind: &str) -> Result<Option<ServedKind>, Error> {
        let find =
            |served: &[ServedKind]| served.iter().find(|it| it.resource.kind == kind).cloned();
        match self.cache.get(api_version).and_then(|served| find(&served)) {
            Some(kind) => Ok(Some(kind)),
            None => Ok(find(&self.refresh(api_version).await?)),
        }
    }

    pub async fn kind_of(self, id: &ObjectId) -> Result<Option<ServedKind>, Error> {
        self.kind(&id.api_version, &id.kind).await
    }

    /// The path to an object, if its kind is served.
    pub async fn path_to(self, id: &ObjectId) -> Result<Option<ObjectPath>, Error> {
        Ok(self.kind_of(id).await?.map(|kind| kind.path_to(id)))
    }

    pub async fn required(self, kind: Kind) -> Result<ServedKind, Error> {
        self.served(kind.api_version, kind.name).await
    }

    pub async fn required_for(self, id: &ObjectId) -> Result<ServedKind, Error> {
        self.served(&id.api_version, &id.kind).await
    }

    async fn served(self, api_version: &str, kind: &str) -> Result<ServedKind, Error> {
        let not_served = || Error::NotServed { api_version: api_version.into(), kind: kind.into() };
        self.kind(api_version, kind).await?.ok_or_else(not_served)
    }

    /// The resources of an API version, read afresh.
    pub async fn resources(self, api_version: &str) -> Result<Vec<APIResource>, Error> {
        let description = format!("the API {api_version}");
        let list: Option<ResourceList> =
            found(self.read(&api_version_url(api_version), &description, JSON).await)?;
        Ok(list.and_then(|list| list.resources).unwrap_or_default())
    }

    pub fn forget(self, api_version: &str) {
        self.cache.forget(api_version);
    }

    pub fn forget_group(self, group: &str) {
        lock(&self.cache.kinds).retain(|api_version, _| group_of(api_version) != group);
    }

    /// Read afresh, so that a deletion misses no kind.
    pub async fn stored_kinds(self) -> Result<StoredKinds, Error> {
        self.stored_kinds_with(|_| None).await
    }

    /// The names that each stored kind has, for finding collisions.
    pub async fn served_names(self) -> Result<Vec<ServedApi>, Error> {
        let names = |kind: &ServedKind| ServedApi {
            group: kind.resource.group.clone(),
            kind: kind.resource.kind.clone(),
            plural: kind.resource.plural.clone(),
            short_names: kind.short_names.clone(),
        };
        let aggregated = self.read("/apis", "the list of APIs", ACCEPT_AGGREGATED_DISCOVERY_V2);
        match aggregated.await {
            Ok(groups @ APIGroupDiscoveryList { .. }) if !groups.items.is_empty() => {
                let core = match self.cache.get("v1") {
                    Some(core) => core,
                    None => self.refresh("v1").await?,
                };
                let core = core.iter().filter(|kind| kind.is_stored).map(names);
                Ok(aggregated_names(groups).into_iter().chain(core).collect())
            }
            Err(error) if error.is_inconclusive() => Err(error),
            // Before Kubernetes 1.27, each API version has to be asked.
            _ => {
                let stored = self.stored_kinds_with(|version| self.cache.get(version)).await?;
                Ok(stored.kinds.iter().map(names).collect())
            }
        }
    }

    /// The cluster's version, and which of these APIs it lacks.
    pub async fn platform(self, apis: BTreeSet<Gvk>) -> Result<Platform, Error> {
        let kubernetes = self.version().await?;
        let mut absent_apis = BTreeSet::new();
        for api in apis {
            if self.kind(&api.api_version(), &api.kind).await?.is_none() {
                absent_apis.insert(api);
            }
        }
        Ok(Platform { kubernetes, absent_apis })
    }

    async fn refresh(self, api_version: &str) -> Result<Arc<[ServedKind]>, Error> {
        let resources = self.resources(api_version).await?.into_iter();
        let served: Arc<[ServedKind]> = resources
            .filter(|resource| !resource.name.contains('/'))
            .map(|resource| ServedKind {
                short_names: resource.short_names.unwrap_or_default(),
                namespaced: resource.namespaced,
                is_stored: is_stored(&resource.verbs),
                ..ServedKind::new(api_version, &resource.kind, &resource.name)
            })
            .collect();
        lock(&self.cache.kinds).insert(api_version.into(), served.clone());
        Ok(served)
    }

    async fn stored_kinds_with(
        self,
        cached: impl Fn(&str) -> Option<Arc<[ServedKind]>>,
    ) -> Result<StoredKinds, Error> {
        let list: APIGroupList = self.read("/apis", "the list of APIs", JSON).await?;
        // A group lists its preferred version first, and a kind may be in a later one only.
        let versions: Vec<&str> = (list.groups.iter())
            .filter(|group| !group.name.ends_with(SCRATCH_GROUP_SUFFIX))
            .flat_map(|group| &group.versions)
            .map(|version| version.group_version.as_str())
            .chain(["v1"])
            .collect();
        let ask = async |version: &str, cached: Option<_>| match cached {
            Some(served) => Ok(served),
            None => self.refresh(version).await,
        };
        let requests: Vec<_> =
            versions.iter().map(|version| ask(version, cached(version))).collect();
        let answers = futures::future::join_all(requests).await;

        let mut stored = StoredKinds::default();
        let mut seen = BTreeSet::new();
        for (version, answer) in versions.into_iter().zip(answers) {
            match answer {
                Ok(served) => {
                    for kind in served.iter().filter(|kind| kind.is_stored).cloned() {
                        if seen.insert((group_of(version), kind.resource.kind.clone())) {
                            stored.kinds.push(kind);
                        } else {
                            stored.other_versions.push(kind);
                        }
                    }
                }
                Err(error) if error.is_unreachable() => return Err(error),
                Err(_) => stored.unavailable.push(version.into()),
            }
        }
        Ok(stored)
    }

    async fn version(self) -> Result<Version, Error> {
        if let Some((version, read_at)) = lock(&self.cache.version).clone()
            && read_at.elapsed() < VERSION_TTL
        {
            return Ok(version);
        }
        let description = "the version of Kubernetes";
        let info: Info = self.read("/version", description, JSON).await?;
        let version =
            Platform::parse_version(&info.git_version).ok_or_else(|| Error::Undecodable {
                action: format!("read {description}"),
                cause: format!("{:?}", info.git_version),
            })?;
        *lock(&self.cache.version) = Some((version.clone(), Instant::now()));
        Ok(version)
    }

    async fn read<T: DeserializeOwned>(
        self,
        url: &str,
        description: &str,
        accept: &'static str,
    ) -> Result<T, Error> {
        let request = http::Request::get(url).body(Vec::new());
        let request = request.map_err(kube::core::request::Error::BuildRequest);
        self.client.send(Call { action: format!("read {description}"), request, accept }).await
    }
}

fn is_stored(verbs: &[String]) -> bool {
    ["list", "delete"].iter().all(|needed| verbs.iter().any(|verb| verb == needed))
}

/// Each stored kind of an aggregated discovery document, once.
fn aggregated_names(groups: APIGroupDiscoveryList) -> Vec<ServedApi> {
    let mut served = Vec::new();
    for api in groups.items {
        let group = api.metadata.and_then(|metadata| metadata.name).unwrap_or_default();
        if group.ends_with(SCRATCH_GROUP_SUFFIX) {
            continue;
        }
        let mut seen = BTreeSet::new();
        for resource in api.versions.into_iter().flat_map(|version| version.resources) {
            if let Some(kind) = resource.response_kind.and_then(|gvk| gvk.kind)
                && let Some(plural) = resource.resource
                && is_stored(&resource.verbs)
                && seen.insert(kind.clone())
            {
                let short_names = resource.short_names;
                served.push(ServedApi { group: group.clone(), kind, plural, short_names });
            }
        }
    }
    served
}
