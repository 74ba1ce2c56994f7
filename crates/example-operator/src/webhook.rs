//! The validating admission webhook, and its readiness probe.

use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::cache::{CacheSpec, InvalidSpec};

pub fn router() -> Router {
    Router::new()
        .route("/readyz", get(async || "ok"))
        .route("/validate", post(async |Json(review)| Json(answer(&review))))
}

fn answer(review: &Value) -> Value {
    let request = &review["request"];
    let mut response = match validate_request(request) {
        Ok(()) => json!({"allowed": true}),
        Err(error) => json!({"allowed": false, "status": {"message": error.to_string()}}),
    };
    response["uid"] = request["uid"].clone();
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
}

fn validate_request(request: &Value) -> Result<(), InvalidSpec> {
    let spec = &request["object"]["spec"];
    // A Cache that got in while the webhook was absent must still be able to lose its finalizer.
    if *spec == request["oldObject"]["spec"] {
        return Ok(());
    }
    CacheSpec::deserialize(spec)?.validate()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn respond(old_size: Option<u32>, size: u32) -> Value {
        let cache = |size| json!({"spec": {"sizeMiB": size}});
        let request = json!({"uid": "u", "object": cache(size), "oldObject": old_size.map(cache)});
        answer(&json!({"request": request}))["response"].take()
    }

    #[test]
    fn only_a_power_of_two_is_admitted() {
        assert_eq!(respond(None, 64), json!({"uid": "u", "allowed": true}));
        let message = "spec.sizeMiB must be a power of two, and 100 is not; try 128";
        let refusal = json!({"uid": "u", "allowed": false, "status": {"message": message}});
        assert_eq!(respond(None, 100), refusal);
        assert_eq!(respond(Some(64), 100), refusal);
    }

    #[test]
    fn an_update_that_leaves_a_bad_spec_alone_is_admitted() {
        assert_eq!(respond(Some(100), 100)["allowed"], true);
    }
}
