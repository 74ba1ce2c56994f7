//! Simulates whatever fills in a webhook's empty `caBundle`: cert-manager, or the operator itself.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::api_client::{ApiClient, Patch};

pub(super) const COLLECTIONS: [&str; 3] = [
    "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
    "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations",
    "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations",
];
const LEFT_EMPTY: &str = "never-injected";

pub(super) fn inject(client: &ApiClient, authority: &[u8], collection: &str, object: &Value) {
    let name = object["metadata"]["name"].as_str().unwrap_or_default();
    let entries = object["webhooks"].as_array().map_or(0, Vec::len);
    let clients = (0..entries).map(|index| format!("/webhooks/{index}/clientConfig"));
    let is_empty = |path: &String| object.pointer(path).is_some_and(|it| it["caBundle"].is_null());
    let bundle = BASE64_STANDARD.encode(authority);
    let mut patch: Vec<Value> = (clients.chain(["/spec/conversion/webhook/clientConfig".into()]))
        .filter(is_empty)
        .map(|path| json!({"op": "add", "path": format!("{path}/caBundle"), "value": bundle}))
        .collect();
    if patch.is_empty() || name.contains(LEFT_EMPTY) {
        return;
    }
    let version = &object["metadata"]["resourceVersion"];
    patch.push(json!({"op": "add", "path": "/metadata/resourceVersion", "value": version}));
    let patched =
        client.patch(&format!("{collection}/{name}"), "injector", Patch::Json, &Value::from(patch));
    // If the object has changed, the watch brings it again.
    if let Err(error) = patched {
        eprintln!("no CA was injected into this version of {name}: {error:#}");
    }
}
