//! An in-memory OCI registry on loopback. A test can intercept its requests.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
};

use axum::{
    Router,
    body::{Body, Bytes},
    extract::{DefaultBodyLimit, State},
    http::{HeaderMap, Method, Uri},
    response::Response,
};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::{net::TcpListener, runtime::Runtime};

#[derive(Debug, Clone)]
pub struct RegistryRequest {
    pub method: Method,
    pub uri: Uri,
    pub headers: HeaderMap,
    pub body: Bytes,
}

/// Returns a response to override the registry's, or `None` to let the registry answer.
type Interceptor = Box<dyn FnMut(&RegistryRequest, &mut Store) -> Option<Response> + Send>;

#[derive(Default)]
pub struct Store {
    /// Blobs and manifests alike, by digest.
    pub content: BTreeMap<String, Bytes>,
    /// Digests by `repository:tag`.
    pub tags: BTreeMap<String, String>,
    pub requests: Vec<RegistryRequest>,
}

pub struct MockRegistry {
    pub host: String,
    shared: Arc<MockState>,
    _runtime: Runtime,
}

#[derive(Default)]
struct MockState {
    store: Mutex<Store>,
    interceptor: Mutex<Option<Interceptor>>,
}

impl MockRegistry {
    pub fn start() -> Self {
        let runtime = Runtime::new().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let host = listener.local_addr().unwrap().to_string();
        let shared = Arc::<MockState>::default();
        let handle = async |State(shared): State<Arc<MockState>>, method, uri, headers, body| {
            let request = RegistryRequest { method, uri, headers, body };
            let mut store = shared.store.lock().unwrap();
            store.requests.push(request.clone());
            let intercepted = shared
                .interceptor
                .lock()
                .unwrap()
                .as_mut()
                .and_then(|interceptor| interceptor(&request, &mut store));
            intercepted.unwrap_or_else(|| store.answer(&request))
        };
        let router = Router::new()
            .fallback(handle)
            .layer(DefaultBodyLimit::disable())
            .with_state(shared.clone());
        runtime.spawn(axum::serve(listener, router).into_future());
        Self { host, shared, _runtime: runtime }
    }

    pub fn intercept(
        &self,
        interceptor: impl FnMut(&RegistryRequest, &mut Store) -> Option<Response> + Send + 'static,
    ) {
        *self.shared.interceptor.lock().unwrap() = Some(Box::new(interceptor));
    }

    pub fn store(&self) -> MutexGuard<'_, Store> {
        self.shared.store.lock().unwrap()
    }
}

impl Store {
    /// Stores content, and returns a descriptor of it.
    pub fn add(&mut self, media_type: &str, content: impl Into<Bytes>) -> Value {
        let content = content.into();
        let digest = format!("sha256:{}", hex::encode(Sha256::digest(&content)));
        let descriptor = json!({"mediaType": media_type, "digest": digest, "size": content.len()});
        self.content.insert(digest, content);
        descriptor
    }

    pub fn manifest(&self, name: &str) -> Value {
        serde_json::from_slice(&self.content[&self.tags[name]]).unwrap()
    }

    /// Stores a manifest or an index under `repository:tag`, and returns a descriptor of it.
    pub fn tag(&mut self, name: &str, manifest: &Value) -> Value {
        let descriptor = self.add(manifest["mediaType"].as_str().unwrap(), manifest.to_string());
        self.tags.insert(name.into(), descriptor["digest"].as_str().unwrap().into());
        descriptor
    }

    /// Stores an OCI chart as `helm push` does, and returns the descriptor of its archive.
    pub fn add_chart(
        &mut self,
        name: &str,
        version: &str,
        media_type: &str,
        archive: Vec<u8>,
    ) -> Value {
        let config = json!({"name": name, "version": version}).to_string();
        let config = self.add("application/vnd.cncf.helm.config.v1+json", config);
        let layer = self.add(media_type, archive);
        let kind = "application/vnd.oci.image.manifest.v1+json";
        let manifest =
            json!({"schemaVersion": 2, "mediaType": kind, "config": config, "layers": [layer]});
        self.tag(&format!("{name}:{}", version.replace('+', "_")), &manifest);
        layer
    }

    /// The response of a registry that follows the distribution spec.
    pub fn answer(&mut self, request: &RegistryRequest) -> Response {
        let parts: Vec<&str> = request.uri.path().split('/').skip(2).collect();
        match (request.method.as_str(), &parts[..]) {
            ("GET", [""]) => reply(200, &[], "{}"),
            ("POST", [repository, "blobs", "uploads", ""]) => reply(
                202,
                &[("location", &format!("/v2/{repository}/blobs/uploads/1?state=x"))],
                "",
            ),
            ("PATCH", [_, "blobs", "uploads", _]) => {
                self.add("", request.body.clone());
                reply(202, &[("location", request.uri.path())], "")
            }
            ("PUT", [repository, kind, .., name]) => {
                let digest =
                    self.add("", request.body.clone())["digest"].as_str().unwrap().to_owned();
                if *kind == "manifests" {
                    self.tags.insert(format!("{repository}:{name}"), digest.clone());
                }
                reply(201, &[("docker-content-digest", &digest)], "")
            }
            ("GET", [repository, "tags", "list"]) => {
                let tags: Vec<&str> = self
                    .tags
                    .keys()
                    .filter_map(|name| name.strip_prefix(&format!("{repository}:")))
                    .collect();
                reply(200, &[], json!({"tags": tags}).to_string())
            }
            ("GET" | "HEAD", [repository, "blobs" | "manifests", name]) => {
                let digest =
                    self.tags.get(&format!("{repository}:{name}")).map_or(*name, String::as_str);
                let Some(content) = self.content.get(digest).cloned() else {
                    return reply(404, &[], "");
                };
                let manifest: Value = serde_json::from_slice(&content).unwrap_or_default();
                let kind = manifest["mediaType"].as_str().unwrap_or("application/octet-stream");
                reply(200, &[("docker-content-digest", digest), ("content-type", kind)], content)
            }
            _ => reply(404, &[], ""),
        }
    }
}

impl RegistryRequest {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn is(&self, method: &str, part_of_path: &str) -> bool {
        self.method == method && self.uri.path().contains(part_of_path)
    }
}

pub fn reply(status: u16, headers: &[(&str, &str)], body: impl Into<Body>) -> Response {
    let builder =
        headers.iter().fold(Response::builder().status(status), |builder, (name, value)| {
            builder.header(*name, *value)
        });
    builder.body(body.into()).unwrap()
}
