//! The verbs of the API, for any kind. Every request has a deadline.

use std::{borrow::Cow, fmt, time::Duration};

use bytes::Bytes;
use http::{
    Method, Request,
    header::{ACCEPT, CONTENT_TYPE, RETRY_AFTER, USER_AGENT, WARNING},
    response::Parts,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{
    json::{self, Edit},
    labels::FIELD_MANAGER,
    text,
};
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Cluster, Error, Route, found};

/// Just over the API server's own limit for a request.
const DEADLINE: Duration = Duration::from_secs(65);
const RETRIES_WHEN_BUSY: u32 = 8;
/// Few and soon, since a broken aggregated API fails for good.
const RETRIES_WHEN_FAILING: u32 = 2;
const PAUSE_WHEN_FAILING: Duration = Duration::from_millis(25);
/// A slower failure is a timeout, such as that of a webhook, and is not sat through again.
const QUICK_FAILURE: Duration = Duration::from_secs(5);

pub(super) const AGENT: &str = concat!("oplift/", env!("CARGO_PKG_VERSION"));
pub(super) const JSON: &str = "application/json";
const METADATA: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const APPLY: &str = "application/apply-patch+yaml";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Apply {
    /// Answers with a conflict if the object exists.
    Create,
    Update,
}

/// How much of the object a dry run answers with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    Metadata,
    Whole,
}

impl Detail {
    fn accept(self) -> &'static str {
        match self {
            Self::Metadata => METADATA,
            Self::Whole => JSON,
        }
    }
}

#[derive(Deserialize)]
pub(super) struct MetadataOnly {
    pub metadata: ObjectMeta,
}

/// All that the server says to a dry run.
pub struct Reply {
    /// The object as it would be, or the `Status` of a refusal.
    pub body: Value,
    pub warnings: Vec<String>,
    pub refusal: Option<Error>,
}

struct Call<'a> {
    /// As errors say it.
    verb: &'a str,
    method: Method,
    route: Route,
    accept: &'a str,
    content: Option<(&'a str, &'a Value)>,
}

impl<'a> Call<'a> {
    fn write(
        verb: &'a str,
        method: Method,
        route: &Route,
        content_type: &'a str,
        body: &'a Value,
    ) -> Self {
        let route = route.clone().with("fieldManager", FIELD_MANAGER);
        Self { verb, method, route, accept: JSON, content: Some((content_type, body)) }
    }

    /// A list is sent as a JSON patch, and anything else as a merge patch.
    fn patch(route: &Route, patch: &'a Value) -> Self {
        let content_type = if patch.is_array() {
            "application/json-patch+json"
        } else {
            "application/merge-patch+json"
        };
        Self::write("update", Method::PATCH, route, content_type, patch)
    }

    /// Takes every field of the object from whoever has it.
    fn apply(route: &Route, object: &'a Value, accept: &'a str) -> Self {
        Self {
            accept,
            ..Self::write("apply", Method::PATCH, &route.clone().with("force", true), APPLY, object)
        }
    }

    fn changes_nothing(&self) -> bool {
        self.method == Method::GET || self.route.path.contains("dryRun=All")
    }

    fn action(&self) -> String {
        format!("{} {}", self.verb, self.route.subject)
    }

    fn malformed(&self, cause: impl fmt::Display) -> Error {
        Error::Malformed { action: self.action(), cause: cause.to_string() }
    }

    fn refusal(&self, head: &Parts, answer: &[u8]) -> Option<Error> {
        (!head.status.is_success()).then(|| {
            let status: Value = serde_json::from_slice(answer).unwrap_or_default();
            let message = status["message"]
                .as_str()
                .map_or_else(|| head.status.to_string(), |text| text::clip(text, 1500));
            Error::Refused { action: self.action(), code: head.status.as_u16(), message }
        })
    }
}

impl Cluster {
    pub async fn get<T: DeserializeOwned>(&self, route: &Route) -> Result<Option<T>, Error> {
        found(self.read("read", route, JSON).await)
    }

    pub async fn metadata(&self, route: &Route) -> Result<Option<ObjectMeta>, Error> {
        let object: Option<MetadataOnly> = found(self.read("read", route, METADATA).await)?;
        Ok(object.map(|object| object.metadata))
    }

    pub(super) async fn read<T: DeserializeOwned>(
        &self,
        verb: &str,
        route: &Route,
        accept: &str,
    ) -> Result<T, Error> {
        self.send(Call { verb, method: Method::GET, route: route.clone(), accept, content: None })
            .await
    }

    pub async fn create<T: DeserializeOwned>(
        &self,
        route: &Route,
        object: &impl Serialize,
    ) -> Result<T, Error> {
        self.send(Call::write("create", Method::POST, route, JSON, &json::to_value(object))).await
    }

    /// Answers with a conflict if the object has changed since it was read.
    pub async fn replace<T: DeserializeOwned>(
        &self,
        route: &Route,
        object: &impl Serialize,
    ) -> Result<T, Error> {
        self.send(Call::write("update", Method::PUT, route, JSON, &json::to_value(object))).await
    }

    pub async fn patch<T: DeserializeOwned>(
        &self,
        route: &Route,
        patch: &Value,
    ) -> Result<T, Error> {
        self.send(Call::patch(route, patch)).await
    }

    /// Replaces the whole status of this very object, whatever has happened to its spec.
    pub async fn set_status<K: kube::Resource + DeserializeOwned>(
        &self,
        route: Route,
        object: &K,
        status: &impl Serialize,
    ) -> Result<K, Error> {
        let patch = json!([
            {"op": "test", "path": "/metadata/uid", "value": object.meta().uid},
            {"op": "add", "path": "/status", "value": status},
        ]);
        self.patch(&route.status(), &patch).await.map_err(|error| {
            if error.is_not_found() { error.failed_test_as_conflict() } else { error }
        })
    }

    pub async fn apply(
        &self,
        route: &Route,
        object: &Value,
        mode: Apply,
    ) -> Result<ObjectMeta, Error> {
        let mut object = Cow::Borrowed(object);
        if mode == Apply::Create {
            // No object has this version, and where there is no object it is ignored.
            object.to_mut().set(&["metadata", "resourceVersion"], "1");
        }
        Ok(self.send::<MetadataOnly>(Call::apply(route, &object, METADATA)).await?.metadata)
    }

    /// With a uid, an object of the same name that was made since is left alone.
    pub async fn delete(&self, route: &Route, uid: Option<&str>) -> Result<(), Error> {
        self.delete_with(route, uid, "Background").await
    }

    /// The same, but what it owns stays.
    pub(super) async fn delete_alone(&self, route: &Route, uid: Option<&str>) -> Result<(), Error> {
        self.delete_with(route, uid, "Orphan").await
    }

    async fn delete_with(
        &self,
        route: &Route,
        uid: Option<&str>,
        propagation: &str,
    ) -> Result<(), Error> {
        let options = json!({"propagationPolicy": propagation, "preconditions": {"uid": uid}});
        let call = Call {
            verb: "delete",
            method: Method::DELETE,
            route: route.clone(),
            accept: JSON,
            content: Some((JSON, &options)),
        };
        match self.send::<IgnoredAny>(call).await {
            // Usually the uid is another. But admission, too, can answer with a conflict.
            Err(error) if error.is_conflict() => {
                let stays = self.metadata(route).await?.is_some_and(|live| {
                    live.deletion_timestamp.is_none()
                        && uid.is_none_or(|uid| live.uid.as_deref() == Some(uid))
                });
                if stays { Err(error) } else { Ok(()) }
            }
            deleted => found(deleted).map(drop),
        }
    }

    pub async fn try_apply(
        &self,
        route: &Route,
        object: &Value,
        detail: Detail,
    ) -> Result<Reply, Error> {
        self.dry_run(Call::apply(route, object, detail.accept())).await
    }

    pub(super) async fn try_create(
        &self,
        route: &Route,
        object: &Value,
        detail: Detail,
    ) -> Result<Reply, Error> {
        let create = Call::write("create", Method::POST, route, JSON, object);
        self.dry_run(Call { accept: detail.accept(), ..create }).await
    }

    pub(super) async fn try_replace(&self, route: &Route, object: &Value) -> Result<Reply, Error> {
        self.dry_run(Call::write("update", Method::PUT, route, JSON, object)).await
    }

    pub(super) async fn try_patch(&self, route: &Route, patch: &Value) -> Result<Reply, Error> {
        self.dry_run(Call::patch(route, patch)).await
    }

    async fn dry_run(&self, mut call: Call<'_>) -> Result<Reply, Error> {
        call.route = call.route.with("dryRun", "All");
        let (head, answer) = self.persist(&call).await?;
        // A warning reads `299 - "text"`.
        let warnings = head.headers.get_all(WARNING).iter().filter_map(|header| {
            let header = String::from_utf8_lossy(header.as_bytes());
            serde_json::from_str(header.splitn(3, ' ').nth(2)?).ok()
        });
        match call.refusal(&head, &answer) {
            // The server had no time to judge, which is no judgement.
            Some(error) if matches!(error.code(), Some(429 | 502..=504)) => Err(error),
            refusal => Ok(Reply {
                body: serde_json::from_slice(&answer).unwrap_or_default(),
                warnings: warnings.collect(),
                refusal,
            }),
        }
    }

    async fn send<T: DeserializeOwned>(&self, call: Call<'_>) -> Result<T, Error> {
        let (head, answer) = self.persist(&call).await?;
        call.refusal(&head, &answer).map_or(Ok(()), Err)?;
        serde_json::from_slice(&answer).map_err(|error| call.malformed(error))
    }

    /// Repeats a request while the server is busy. A read or a dry run is also repeated if the
    /// server fails, since callers draw conclusions from that: a kind is broken, an object is unfit.
    async fn persist(&self, call: &Call<'_>) -> Result<(Parts, Bytes), Error> {
        let (content_type, content) = call
            .content
            .map_or((JSON, Bytes::new()), |(kind, value)| (kind, value.to_string().into()));
        let (mut retries, mut failures) = (0, 0);
        loop {
            let request = Request::builder()
                .method(&call.method)
                .uri(&call.route.path)
                .header(ACCEPT, call.accept)
                .header(CONTENT_TYPE, content_type)
                .header(USER_AGENT, AGENT)
                .body(content.clone().into());
            let sent = Instant::now();
            let (head, answer) =
                self.exchange(request.map_err(|error| call.malformed(error))?).await?;
            let pause = if head.status == 429 && retries < RETRIES_WHEN_BUSY {
                retries += 1;
                let asked = head
                    .headers
                    .get(RETRY_AFTER)
                    .and_then(|value| value.to_str().ok()?.parse().ok());
                Duration::from_secs(asked.unwrap_or(1).min(10))
            } else if head.status.is_server_error()
                && call.changes_nothing()
                && failures < RETRIES_WHEN_FAILING
                && sent.elapsed() < QUICK_FAILURE
            {
                failures += 1;
                PAUSE_WHEN_FAILING
            } else {
                return Ok((head, answer));
            };
            tokio::time::sleep(pause).await;
        }
    }

    async fn exchange(
        &self,
        request: Request<kube::client::Body>,
    ) -> Result<(Parts, Bytes), Error> {
        let _passage = match &self.fence {
            Some(fence) if request.method() != Method::GET => Some(fence.pass().await?),
            _ => None,
        };
        super::meter::count_request();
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
