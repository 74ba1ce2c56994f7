//! The verbs of the API for single objects, and their dry runs.

use std::borrow::Cow;

use bytes::Bytes;
use http::{
    HeaderValue, Request, Response, StatusCode,
    header::{ACCEPT, WARNING},
};
use json_patch::{AddOperation, PatchOperation, jsonptr::PointerBuf};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::core::params::{
    DeleteParams, GetParams, Patch, PatchParams, PostParams, Preconditions, PropagationPolicy,
};
use oplift_api::{
    json::{self, Edit},
    kinds::Kind,
    labels::FIELD_MANAGER,
    text,
};
use oplift_format::document;
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::Value;
use tower::ServiceExt;

use super::{
    Client,
    error::{Error, found},
    middleware::{DryRunMarker, FenceClosed},
    path::{CollectionPath, ObjectPath},
};

/// An aggregated API may not support metadata-only responses, so plain JSON is the fallback.
const METADATA: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
pub(super) const JSON: &str = "application/json";
const MESSAGE_BYTES: usize = 1500;
const DELETE_ATTEMPTS: usize = 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ApplyMode {
    /// Fails with a conflict if the object exists.
    Create,
    Update,
}

/// How much of the object a dry run answers with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReplyDetail {
    Metadata,
    Whole,
}

/// Where a whole object is sent. A replacement fails with a conflict if the object has changed
/// since it was read.
#[derive(Debug, Clone, Copy)]
pub enum WriteTarget<'a> {
    Create(&'a CollectionPath),
    Replace(&'a ObjectPath),
    Status(&'a ObjectPath),
}

#[derive(Deserialize)]
pub struct MetadataOnly {
    pub metadata: ObjectMeta,
}

pub struct DryRunReply {
    /// The object as it would be, or the `Status` of a refusal.
    pub body: Value,
    pub warnings: Vec<String>,
    pub refusal: Option<Error>,
}

/// A request that kube has built, and what errors call it.
pub(super) struct Call {
    pub action: String,
    pub request: Result<Request<Vec<u8>>, kube::core::request::Error>,
    pub accept: &'static str,
}

pub fn pointer<'a>(tokens: impl IntoIterator<Item = &'a str>) -> PointerBuf {
    PointerBuf::from_tokens(tokens)
}

/// A JSON patch that sets each of these fields.
pub fn json_patch(fields: impl IntoIterator<Item = (PointerBuf, Value)>) -> Patch<Value> {
    let add = |(path, value)| PatchOperation::Add(AddOperation { path, value });
    Patch::Json(json_patch::Patch(fields.into_iter().map(add).collect()))
}

/// A JSON patch that sets the whole spec to that of `object`, whoever owns its fields.
pub fn replace_spec(object: &Value) -> Patch<Value> {
    json_patch([(pointer(["spec"]), object["spec"].clone())])
}

/// The field that makes a JSON patch fail with a conflict if the object has changed since it was
/// read. A failed `test` operation would be answered with 422, like a policy's refusal.
pub fn unchanged_since(live: &ObjectMeta) -> (PointerBuf, Value) {
    (pointer(["metadata", "resourceVersion"]), live.resource_version.clone().into())
}

impl Call {
    fn create(path: &CollectionPath, object: &Value, dry_run: bool) -> Self {
        let request = path.request.create(&post_params(dry_run), object.to_string().into());
        Self { action: format!("create {}", path.description), request, accept: JSON }
    }

    fn replace(path: &ObjectPath, object: &Value, dry_run: bool) -> Self {
        let body = object.to_string().into();
        let request = path.request.replace(&path.name, &post_params(dry_run), body);
        Self { action: format!("update {}", path.description), request, accept: JSON }
    }

    fn patch(path: &ObjectPath, patch: &Patch<Value>, dry_run: bool) -> Self {
        let request = path.request.patch(&path.name, &patch_params(dry_run), patch);
        Self { action: format!("update {}", path.description), request, accept: JSON }
    }

    fn apply(path: &ObjectPath, object: &Value, params: &PatchParams) -> Self {
        // The server refuses an unknown field in any case. Validation would only look for duplicate
        // keys, and parses the whole object again for that.
        let params = params.clone().validation_ignore();
        let request = path.request.patch(&path.name, &params, &Patch::Apply(()));
        // The server parses this one kind of request as YAML.
        let request = request.map(|request| request.map(|_| document::to_flow_yaml(object).into()));
        Self { action: format!("apply {}", path.description), request, accept: JSON }
    }

    fn write_as(manager: &str, target: WriteTarget<'_>, object: &Value, dry_run: bool) -> Self {
        let params = PostParams { dry_run, field_manager: Some(manager.into()) };
        let body = object.to_string().into();
        let (action, request) = match target {
            WriteTarget::Create(path) => {
                (format!("create {}", path.description), path.request.create(&params, body))
            }
            WriteTarget::Replace(path) => (
                format!("update {}", path.description),
                path.request.replace(&path.name, &params, body),
            ),
            WriteTarget::Status(path) => (
                format!("update the status of {}", path.description),
                path.request.replace_subresource("status", &path.name, &params, body),
            ),
        };
        Self { action, request, accept: JSON }
    }

    fn answered_with(self, detail: ReplyDetail) -> Self {
        match detail {
            ReplyDetail::Metadata => Self { accept: METADATA, ..self },
            ReplyDetail::Whole => self,
        }
    }
}

fn post_params(dry_run: bool) -> PostParams {
    PostParams { dry_run, field_manager: Some(FIELD_MANAGER.into()) }
}

fn patch_params(dry_run: bool) -> PatchParams {
    PatchParams { dry_run, ..PatchParams::apply(FIELD_MANAGER) }
}

impl Client {
    pub async fn get<T: DeserializeOwned>(&self, path: &ObjectPath) -> Result<Option<T>, Error> {
        found(self.send(read(path)).await)
    }

    /// For a request that someone else has built. The path must be escaped already.
    pub async fn get_path(&self, path: &str) -> Result<Value, Error> {
        let request = Request::get(path).body(Vec::new());
        let request = request.map_err(kube::core::request::Error::BuildRequest);
        self.send(Call { action: format!("read {path}"), request, accept: JSON }).await
    }

    pub async fn metadata(&self, path: &ObjectPath) -> Result<Option<ObjectMeta>, Error> {
        let call = read(path).answered_with(ReplyDetail::Metadata);
        Ok(found(self.send::<MetadataOnly>(call).await)?.map(|object| object.metadata))
    }

    /// Also true if it is gone.
    pub async fn is_crd_being_deleted(&self, kind: Kind) -> Result<bool, Error> {
        let crd = self.metadata(&ObjectPath::crd(&kind.crd_name())).await?;
        Ok(crd.is_none_or(|crd| crd.deletion_timestamp.is_some()))
    }

    pub async fn create<T: DeserializeOwned>(
        &self,
        path: &CollectionPath,
        object: &impl Serialize,
    ) -> Result<T, Error> {
        self.send(Call::create(path, &json::to_value(object), false)).await
    }

    /// Fails with a conflict if the object has changed since it was read.
    pub async fn replace(&self, path: &ObjectPath, object: &impl Serialize) -> Result<(), Error> {
        self.send::<IgnoredAny>(Call::replace(path, &json::to_value(object), false)).await.map(drop)
    }

    pub async fn patch<T: DeserializeOwned>(
        &self,
        path: &ObjectPath,
        patch: &Patch<Value>,
    ) -> Result<T, Error> {
        self.send(Call::patch(path, patch, false)).await
    }

    /// Writes as a field manager other than oplift's own.
    pub async fn write_as(
        &self,
        manager: &str,
        target: WriteTarget<'_>,
        object: &Value,
    ) -> Result<(), Error> {
        self.send::<IgnoredAny>(Call::write_as(manager, target, object, false)).await.map(drop)
    }

    /// A merge patch whose answer is not needed.
    pub async fn merge(&self, path: &ObjectPath, patch: Value) -> Result<(), Error> {
        self.patch::<IgnoredAny>(path, &Patch::Merge(patch)).await.map(drop)
    }

    pub async fn patch_status<T: DeserializeOwned>(
        &self,
        path: &ObjectPath,
        patch: &Patch<Value>,
    ) -> Result<T, Error> {
        let params = patch_params(false);
        let request = path.request.patch_subresource("status", &path.name, &params, patch);
        let action = format!("update the status of {}", path.description);
        self.send(Call { action, request, accept: JSON }).await
    }

    /// Takes every field of the object from whoever owns it.
    pub async fn apply(
        &self,
        path: &ObjectPath,
        object: &Value,
        mode: ApplyMode,
    ) -> Result<ObjectMeta, Error> {
        let mut object = Cow::Borrowed(object);
        if mode == ApplyMode::Create {
            // A stale resourceVersion makes the apply fail if the object exists, and is ignored otherwise.
            object.to_mut().set(&["metadata", "resourceVersion"], "1");
        }
        let params = PatchParams::apply(self.applier).force();
        let call = Call::apply(path, &object, &params).answered_with(ReplyDetail::Metadata);
        Ok(self.send::<MetadataOnly>(call).await?.metadata)
    }

    /// Fails with a conflict if the object has changed since `read`. An object of the same name that
    /// was created since is left alone.
    pub async fn delete(&self, path: &ObjectPath, read: &ObjectMeta) -> Result<(), Error> {
        self.delete_with(path, read, PropagationPolicy::Background).await
    }

    pub async fn delete_with(
        &self,
        path: &ObjectPath,
        read: &ObjectMeta,
        propagation: PropagationPolicy,
    ) -> Result<(), Error> {
        let (uid, resource_version) = (read.uid.clone(), read.resource_version.clone());
        let params = DeleteParams {
            propagation_policy: Some(propagation),
            preconditions: Some(Preconditions { uid, resource_version }),
            ..DeleteParams::default()
        };
        match self.send::<IgnoredAny>(delete(path, &params)).await {
            Err(error) if error.is_conflict() => {
                let live = self.metadata(path).await?;
                if live.is_some_and(|live| live.uid == read.uid) { Err(error) } else { Ok(()) }
            }
            deleted => found(deleted).map(drop),
        }
    }

    /// For oplift's own objects, whose deletion does not depend on what they hold by now.
    pub async fn delete_latest(&self, path: &ObjectPath, uid: Option<&str>) -> Result<(), Error> {
        let is_same = |live: &ObjectMeta| uid.is_none_or(|uid| live.uid.as_deref() == Some(uid));
        let mut attempts = 0;
        while let Some(live) = self.metadata(path).await?.filter(is_same) {
            attempts += 1;
            match self.delete(path, &live).await {
                Err(error) if error.is_conflict() && attempts < DELETE_ATTEMPTS => {}
                deleted => return deleted,
            }
        }
        Ok(())
    }

    pub fn dry_run(&self) -> DryRunClient<'_> {
        DryRunClient(self)
    }

    pub(super) async fn send<T: DeserializeOwned>(&self, call: Call) -> Result<T, Error> {
        let action = call.action.clone();
        let response = self.exchange(call).await?;
        if let Some(error) = error_in(&response, &action) {
            return Err(error);
        }
        document::from_json(response.body())
            .map_err(|error| Error::Undecodable { action, cause: error.to_string() })
    }

    async fn exchange(&self, call: Call) -> Result<Response<Bytes>, Error> {
        let Call { action, request, accept } = call;
        let mut request =
            request.map_err(|error| Error::InvalidRequest { action, cause: error.to_string() })?;
        request.headers_mut().insert(ACCEPT, HeaderValue::from_static(accept));
        self.stack.clone().oneshot(request.map(Bytes::from)).await.map_err(|error| {
            if error.is::<FenceClosed>() {
                return Error::Fenced;
            }
            Error::Unreachable { server: self.server.to_string(), cause: text::root_cause(&*error) }
        })
    }
}

/// The same verbs with `dryRun=All`. A refusal is part of the reply, not an error.
pub struct DryRunClient<'a>(&'a Client);

impl DryRunClient<'_> {
    pub async fn apply(
        self,
        path: &ObjectPath,
        object: &Value,
        detail: ReplyDetail,
    ) -> Result<DryRunReply, Error> {
        let manager = self.0.applier;
        self.apply_as(manager, true, path, object, detail).await
    }

    /// Without `force`, a field that another manager has given another value is a conflict.
    pub async fn apply_as(
        self,
        manager: &str,
        force: bool,
        path: &ObjectPath,
        object: &Value,
        detail: ReplyDetail,
    ) -> Result<DryRunReply, Error> {
        let params = PatchParams { force, ..PatchParams::apply(manager).dry_run() };
        self.send(Call::apply(path, object, &params).answered_with(detail)).await
    }

    /// The server warns of unknown fields, and drops them.
    pub async fn create(
        self,
        path: &CollectionPath,
        object: &Value,
        detail: ReplyDetail,
    ) -> Result<DryRunReply, Error> {
        self.send(Call::create(path, object, true).answered_with(detail)).await
    }

    pub async fn replace(self, path: &ObjectPath, object: &Value) -> Result<DryRunReply, Error> {
        self.send(Call::replace(path, object, true)).await
    }

    pub async fn patch(
        self,
        path: &ObjectPath,
        patch: &Patch<Value>,
    ) -> Result<DryRunReply, Error> {
        self.send(Call::patch(path, patch, true)).await
    }

    pub async fn write_as(
        self,
        manager: &str,
        target: WriteTarget<'_>,
        object: &Value,
    ) -> Result<DryRunReply, Error> {
        self.send(Call::write_as(manager, target, object, true)).await
    }

    pub async fn delete(self, path: &ObjectPath) -> Result<DryRunReply, Error> {
        self.send(delete(path, &DeleteParams::default().dry_run())).await
    }

    async fn send(self, mut call: Call) -> Result<DryRunReply, Error> {
        let action = call.action.clone();
        if let Ok(request) = &mut call.request {
            request.extensions_mut().insert(DryRunMarker);
        }
        let response = self.0.exchange(call).await?;
        let has_no_verdict = matches!(
            response.status(),
            StatusCode::TOO_MANY_REQUESTS
                | StatusCode::BAD_GATEWAY
                | StatusCode::SERVICE_UNAVAILABLE
                | StatusCode::GATEWAY_TIMEOUT
        );
        match error_in(&response, &action) {
            Some(error) if has_no_verdict => Err(error),
            refusal => Ok(DryRunReply {
                body: document::from_json(response.body()).unwrap_or_default(),
                warnings: response.headers().get_all(WARNING).iter().filter_map(warning).collect(),
                refusal,
            }),
        }
    }
}

fn read(path: &ObjectPath) -> Call {
    let request = path.request.get(&path.name, &GetParams::default());
    Call { action: format!("read {}", path.description), request, accept: JSON }
}

fn delete(path: &ObjectPath, params: &DeleteParams) -> Call {
    let request = path.request.delete(&path.name, params);
    Call { action: format!("delete {}", path.description), request, accept: JSON }
}

fn error_in(response: &Response<Bytes>, action: &str) -> Option<Error> {
    let code = response.status();
    if code.is_success() {
        return None;
    }
    let status: Value = serde_json::from_slice(response.body()).unwrap_or_default();
    let message = match status["message"].as_str() {
        Some(message) => text::clip(message, MESSAGE_BYTES),
        None => code.to_string(),
    };
    Some(Error::Response { action: action.into(), code, message })
}

/// The header reads `299 - "text"`.
fn warning(header: &HeaderValue) -> Option<String> {
    let header = String::from_utf8_lossy(header.as_bytes());
    serde_json::from_str(header.splitn(3, ' ').nth(2)?).ok()
}
