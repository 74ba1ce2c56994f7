//! Lists, read a page at a time so that memory does not grow with the cluster.

use futures::{Stream, StreamExt};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroupList, ListMeta, ObjectMeta};
use kube::core::{
    WatchEvent,
    params::{ListParams, WatchParams},
};
use oplift_api::text;
use oplift_format::object::Live;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    Client, Deep,
    error::{Error, found},
    path::{CollectionPath, ObjectPath, ServedKind},
    verbs::{Call, JSON, MetadataOnly},
};

const METADATA_LIST: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

pub struct Pages<'a> {
    client: &'a Client,
    path: CollectionPath,
    accept: &'static str,
    /// `None` after the last page.
    next: Option<ListParams>,
    /// That of the list, once a page has been read.
    resource_version: String,
}

#[derive(Deserialize)]
struct Page<T> {
    #[serde(default)]
    metadata: ListMeta,
    items: Option<Vec<T>>,
}

/// Drops the bulk of an object's metadata, for lists that can be long.
pub fn identity_only(metadata: &mut ObjectMeta) {
    metadata.managed_fields = None;
    metadata.annotations = None;
    metadata.labels = None;
}

impl<'a> Pages<'a> {
    /// Whole objects. `params` may set the size of a page.
    pub fn bodies(client: &'a Client, path: CollectionPath, mut params: ListParams) -> Self {
        params.limit.get_or_insert(200);
        Self { client, path, accept: JSON, next: Some(params), resource_version: String::new() }
    }

    pub fn metadata(client: &'a Client, path: CollectionPath, params: ListParams) -> Self {
        Self {
            client,
            path,
            accept: METADATA_LIST,
            next: Some(params.limit(500)),
            resource_version: String::new(),
        }
    }

    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<Vec<T>>, Error> {
        let Some(params) = self.next.take() else {
            return Ok(None);
        };
        let action = format!("list {}", self.path.description);
        let call = Call { action, request: self.path.request.list(&params), accept: self.accept };
        let page: Page<T> = self.client.send(call).await?;
        self.resource_version = page.metadata.resource_version.unwrap_or_default();
        let token = page.metadata.continue_.filter(|token| !token.is_empty());
        self.next = token.map(|token| params.continue_token(&token));
        Ok(Some(page.items.unwrap_or_default()))
    }

    /// One watch request for all that has changed since the pages were read.
    pub async fn watch(
        self,
    ) -> Result<impl Stream<Item = kube::Result<WatchEvent<Value>>> + use<>, Error> {
        let unreachable = |cause: &dyn std::error::Error| Error::Unreachable {
            server: self.client.server.to_string(),
            cause: text::root_cause(cause),
        };
        let params = WatchParams::default().disable_bookmarks();
        let request = self.path.request.watch(&params, &self.resource_version);
        let request = request.map_err(|error| unreachable(&error))?;
        let events = self.client.watches.request_events(request).await;
        Ok(events.map_err(|error| unreachable(&error))?.map(|it| it.map(Deep::unwrap_watch_event)))
    }
}

impl Client {
    pub async fn list<T: DeserializeOwned>(
        &self,
        path: CollectionPath,
        params: ListParams,
    ) -> Result<Vec<T>, Error> {
        let mut pages = Pages::bodies(self, path, params);
        let mut all = Vec::new();
        while let Some(page) = pages.next().await? {
            all.extend(page);
        }
        Ok(all)
    }

    /// `trim` sees each object's metadata before it is kept. A kind that is not served has no objects.
    pub async fn list_metadata(
        &self,
        kind: &ServedKind,
        namespace: Option<&str>,
        params: ListParams,
        trim: fn(&mut ObjectMeta),
    ) -> Result<Live, Error> {
        let mut pages = Pages::metadata(self, kind.collection(namespace), params);
        let mut live = Live::new();
        while let Some(page) = found(pages.next().await)? {
            let Some(page) = page else {
                return Ok(live);
            };
            for MetadataOnly { mut metadata } in page {
                trim(&mut metadata);
                live.insert(kind.id_of(&metadata), metadata);
            }
        }
        self.discovery.forget(&kind.resource.api_version);
        Ok(live)
    }

    /// The API versions that a group serves, the preferred one first.
    pub async fn api_versions(&self, group: &str) -> Result<Vec<String>, Error> {
        let request = http::Request::get("/apis").body(Vec::new());
        let request = request.map_err(kube::core::request::Error::BuildRequest);
        let call = Call { action: "read the list of APIs".into(), request, accept: JSON };
        let groups = self.send::<APIGroupList>(call).await?.groups.into_iter();
        let versions = groups.filter(|it| it.name == group).flat_map(|it| it.versions);
        Ok(versions.map(|version| version.group_version).collect())
    }

    /// One watch request for one object, which starts with the state in the server's cache. A watch
    /// from the latest state can be silent until the cache has caught up with etcd.
    pub async fn watch_once(
        &self,
        path: &ObjectPath,
    ) -> Result<impl Stream<Item = kube::Result<WatchEvent<Value>>> + use<>, kube::Error> {
        let params = WatchParams::default()
            .fields(&format!("metadata.name={}", path.name))
            .disable_bookmarks();
        let request = path.request.watch(&params, "0").map_err(kube::Error::BuildRequest)?;
        Ok(self.watches.request_events(request).await?.map(|it| it.map(Deep::unwrap_watch_event)))
    }
}
