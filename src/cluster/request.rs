//! The verbs of the API, for any kind. Every request has a deadline, and every name is escaped.

use std::{fmt, time::Duration};

use http::{
    Method, Request,
    header::{ACCEPT, CONTENT_TYPE, RETRY_AFTER, USER_AGENT},
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ListMeta, ObjectMeta};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};
use serde::{Deserialize, Serialize, de::DeserializeOwned, de::IgnoredAny};
use serde_json::{Value, json};

use super::{Cluster, Error, error::found};
use crate::{
    api::marks::FIELD_MANAGER,
    document,
    object::{Crd, ObjectId, json::Edit, kinds::Kind},
    plan::Live,
    text,
};

/// Just over the API server's own limit for a request.
const DEADLINE: Duration = Duration::from_secs(65);
const RETRIES_WHEN_BUSY: u32 = 8;
const PAGE_SIZE: usize = 500;

const JSON: &str = "application/json";
const METADATA: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const METADATA_LIST: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

/// The objects of one kind at one version.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Collection {
    pub api_version: String,
    pub kind: String,
    pub plural: String,
    pub namespaced: bool,
    /// Whether it can be listed and deleted from, unlike a review or a metric.
    pub holds_objects: bool,
}

/// The place of an object, a subresource or a collection.
#[derive(Debug, Clone)]
pub struct Route {
    path: String,
    /// What errors call it.
    subject: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Apply {
    /// Answers with a conflict if the object exists.
    Create,
    Update,
    DryRun,
}

#[derive(Deserialize)]
struct MetadataOnly {
    metadata: ObjectMeta,
}

impl Collection {
    pub fn of_crd(crd: &Crd, version: &str) -> Self {
        Self {
            api_version: format!("{}/{version}", crd.group),
            kind: crd.kind.clone(),
            plural: crd.plural.clone(),
            namespaced: crd.namespaced,
            holds_objects: true,
        }
    }

    /// Across all namespaces, or in one.
    pub fn route(&self, namespace: Option<&str>) -> Route {
        Route::collection(&self.api_version, &self.plural, namespace)
    }

    pub fn route_to(&self, id: &ObjectId) -> Route {
        self.route(id.namespace.as_deref()).named(id)
    }

    fn id_of(&self, metadata: &ObjectMeta) -> ObjectId {
        ObjectId {
            api_version: self.api_version.clone(),
            kind: self.kind.clone(),
            namespace: metadata.namespace.clone(),
            name: metadata.name.clone().unwrap_or_default(),
        }
    }
}

impl Route {
    pub fn all(kind: Kind, namespace: Option<&str>) -> Self {
        Self::collection(kind.api_version, kind.plural, namespace)
    }

    pub fn one(kind: Kind, namespace: Option<&str>, name: &str) -> Self {
        Self::all(kind, namespace).named(&ObjectId::of(kind, namespace, name))
    }

    pub(super) fn raw(path: &str, subject: &str) -> Self {
        let (path, subject) = (path.into(), subject.into());
        Self { path, subject }
    }

    pub(super) fn api_version(api_version: &str) -> Self {
        let path = match api_version.split_once('/') {
            Some((group, version)) => format!("/apis/{}/{}", escaped(group), escaped(version)),
            None => format!("/api/{}", escaped(api_version)),
        };
        Self::raw(&path, &format!("the API {api_version}"))
    }

    fn collection(api_version: &str, plural: &str, namespace: Option<&str>) -> Self {
        let scope =
            namespace.map(|name| format!("/namespaces/{}", escaped(name))).unwrap_or_default();
        let path = format!("{}{scope}/{}", Self::api_version(api_version).path, escaped(plural));
        Self::raw(&path, &format!("{plural} ({api_version})"))
    }

    fn named(self, id: &ObjectId) -> Self {
        Self::raw(&format!("{}/{}", self.path, escaped(&id.name)), &id.to_string())
    }

    pub fn status(self) -> Self {
        Self::raw(&format!("{}/status", self.path), &format!("the status of {}", self.subject))
    }

    pub fn with(mut self, key: &str, value: impl fmt::Display) -> Self {
        let separator = if self.path.contains('?') { '&' } else { '?' };
        self.path = format!("{}{separator}{key}={}", self.path, escaped(&value.to_string()));
        self
    }

    pub fn labelled(self, key: &str, value: &str) -> Self {
        self.with("labelSelector", format_args!("{key}={value}"))
    }
}

fn escaped(text: &str) -> PercentEncode<'_> {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(text, RESERVED)
}

impl Cluster {
    pub async fn get<T: DeserializeOwned>(&self, route: &Route) -> Result<Option<T>, Error> {
        found(self.send("read", Method::GET, route, JSON, None).await)
    }

    pub async fn metadata(&self, route: &Route) -> Result<Option<ObjectMeta>, Error> {
        let object: Option<MetadataOnly> =
            found(self.send("read", Method::GET, route, METADATA, None).await)?;
        Ok(object.map(|object| object.metadata))
    }

    pub async fn list<T: DeserializeOwned>(&self, route: &Route) -> Result<Vec<T>, Error> {
        let mut all = Vec::new();
        self.pages(route, JSON, |item| all.push(item)).await?;
        Ok(all)
    }

    /// `trim` sees each object's metadata before it is kept. An API that is not served has no objects.
    pub async fn list_metadata(
        &self,
        collection: &Collection,
        route: &Route,
        trim: fn(&mut ObjectMeta),
    ) -> Result<Live, Error> {
        let mut live = Live::new();
        let keep = |MetadataOnly { mut metadata }| {
            trim(&mut metadata);
            live.insert(collection.id_of(&metadata), metadata);
        };
        if found(self.pages(route, METADATA_LIST, keep).await)?.is_none() {
            self.forget(&collection.api_version);
        }
        Ok(live)
    }

    async fn pages<T: DeserializeOwned>(
        &self,
        route: &Route,
        accept: &str,
        mut visit: impl FnMut(T),
    ) -> Result<(), Error> {
        #[derive(Deserialize)]
        struct Page<T> {
            #[serde(default)]
            metadata: ListMeta,
            items: Option<Vec<T>>,
        }
        let first = route.clone().with("limit", PAGE_SIZE);
        let mut next = Some(first.clone());
        while let Some(route) = next {
            let page: Page<T> = self.send("list", Method::GET, &route, accept, None).await?;
            page.items.into_iter().flatten().for_each(&mut visit);
            let token = page.metadata.continue_.filter(|token| !token.is_empty());
            next = token.map(|token| first.clone().with("continue", token));
        }
        Ok(())
    }

    pub async fn create<T: DeserializeOwned>(
        &self,
        route: &Route,
        object: &impl Serialize,
    ) -> Result<T, Error> {
        let route = route.clone().with("fieldManager", FIELD_MANAGER);
        self.send("create", Method::POST, &route, JSON, Some((JSON, &document::to_value(object))))
            .await
    }

    /// Answers with a conflict if the object has changed since it was read.
    pub async fn replace<T: DeserializeOwned>(
        &self,
        route: &Route,
        object: &impl Serialize,
    ) -> Result<T, Error> {
        let route = route.clone().with("fieldManager", FIELD_MANAGER);
        self.send("update", Method::PUT, &route, JSON, Some((JSON, &document::to_value(object))))
            .await
    }

    /// A list is sent as a JSON patch, and anything else as a merge patch.
    pub async fn patch<T: DeserializeOwned>(
        &self,
        route: &Route,
        patch: &Value,
    ) -> Result<T, Error> {
        let content_type = if patch.is_array() {
            "application/json-patch+json"
        } else {
            "application/merge-patch+json"
        };
        let route = route.clone().with("fieldManager", FIELD_MANAGER);
        self.send("update", Method::PATCH, &route, JSON, Some((content_type, patch))).await
    }

    /// Replaces the whole status of this very object, whatever has happened to its spec.
    pub async fn set_status(
        &self,
        route: Route,
        metadata: &ObjectMeta,
        status: &impl Serialize,
    ) -> Result<(), Error> {
        let patch = json!([
            {"op": "test", "path": "/metadata/uid", "value": metadata.uid},
            {"op": "add", "path": "/status", "value": status},
        ]);
        found(self.patch::<IgnoredAny>(&route.status(), &patch).await).map(drop)
    }

    /// Applies server-side, taking every field of the object from whoever has it.
    pub async fn apply(&self, route: Route, object: &Value, mode: Apply) -> Result<(), Error> {
        let mut route = route.with("fieldManager", FIELD_MANAGER).with("force", true);
        let mut object = std::borrow::Cow::Borrowed(object);
        match mode {
            // No object has this version, and where there is no object it is ignored.
            Apply::Create => object.to_mut().set(&["metadata", "resourceVersion"], "1"),
            Apply::Update => {}
            Apply::DryRun => route = route.with("dryRun", "All"),
        }
        let body = Some(("application/apply-patch+yaml", &*object));
        self.send::<IgnoredAny>("apply", Method::PATCH, &route, METADATA, body).await.map(drop)
    }

    /// With a uid, an object of the same name that was made since is left alone.
    pub async fn delete(&self, route: &Route, uid: Option<&str>) -> Result<(), Error> {
        let options = json!({"propagationPolicy": "Background", "preconditions": {"uid": uid}});
        match self
            .send::<IgnoredAny>("delete", Method::DELETE, route, JSON, Some((JSON, &options)))
            .await
        {
            Err(error) if !error.is_not_found() && !error.is_conflict() => Err(error),
            _ => Ok(()),
        }
    }

    async fn send<T: DeserializeOwned>(
        &self,
        verb: &str,
        method: Method,
        route: &Route,
        accept: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<T, Error> {
        let action = || format!("{verb} {}", route.subject);
        let malformed = |cause: &dyn fmt::Display| Error::Malformed {
            action: action(),
            cause: cause.to_string(),
        };
        let (content_type, content) =
            body.map_or((JSON, Vec::new()), |(kind, value)| (kind, value.to_string().into()));
        let mut retries = 0;
        loop {
            let request = Request::builder()
                .method(&method)
                .uri(&route.path)
                .header(ACCEPT, accept)
                .header(CONTENT_TYPE, content_type)
                .header(USER_AGENT, concat!("oplift/", env!("CARGO_PKG_VERSION")))
                .body(content.clone().into());
            let (head, answer) = self.exchange(request.map_err(|error| malformed(&error))?).await?;
            if head.status.is_success() {
                return serde_json::from_slice(&answer).map_err(|error| malformed(&error));
            } else if head.status != 429 || retries == RETRIES_WHEN_BUSY {
                let status: Value = serde_json::from_slice(&answer).unwrap_or_default();
                let message = status["message"]
                    .as_str()
                    .map_or_else(|| head.status.to_string(), |text| text::clip(text, 1500));
                return Err(Error::Refused {
                    action: action(),
                    code: head.status.as_u16(),
                    message,
                });
            }
            retries += 1;
            let asked =
                head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
            tokio::time::sleep(Duration::from_secs(asked.unwrap_or(1).min(10))).await;
        }
    }

    async fn exchange(
        &self,
        request: Request<kube::client::Body>,
    ) -> Result<(http::response::Parts, bytes::Bytes), Error> {
        let exchange = async {
            let (head, body) = self.client.send(request).await?.into_parts();
            Ok::<_, kube::Error>((head, body.collect_bytes().await?))
        };
        let cause = match tokio::time::timeout(DEADLINE, exchange).await {
            Ok(Ok(response)) => return Ok(response),
            Ok(Err(error)) => text::root_cause(&error),
            Err(_) => format!("no answer in {DEADLINE:?}"),
        };
        Err(Error::Unreachable { server: self.server.to_string(), cause })
    }
}
