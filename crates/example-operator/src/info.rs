//! An aggregated API, in use since release 1.2.0: `kubectl get evictionpolicies`.
//!
//! It tells nothing that the CRD does not, so it does not ask who is calling.

use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};

const API_VERSION: &str = "info.example.oplift.dev/v1alpha1";
const POLICIES: [&str; 3] = ["lfu", "lru", "random"];

pub fn router() -> Router {
    Router::new()
        .route(&format!("/apis/{API_VERSION}"), get(async || Json(discovery())))
        .route(&format!("/apis/{API_VERSION}/evictionpolicies"), get(async || Json(policies())))
}

fn discovery() -> Value {
    let resource = json!({"name": "evictionpolicies", "singularName": "evictionpolicy", "kind": "EvictionPolicy", "namespaced": false, "verbs": ["list"]});
    json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": API_VERSION, "resources": [resource]})
}

fn policies() -> Value {
    let policy = |name| json!({"apiVersion": API_VERSION, "kind": "EvictionPolicy", "metadata": {"name": name}});
    json!({"apiVersion": API_VERSION, "kind": "EvictionPolicyList", "metadata": {}, "items": POLICIES.map(policy)})
}
