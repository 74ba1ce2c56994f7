//! The conversion webhook, in use since release 1.2.0: v1alpha1's `sizeMiB` is v1beta1's
//! `capacity.mebibytes`.

use axum::routing::post;
use axum::{Json, Router};
use serde_json::{Value, json};

pub fn router() -> Router {
    Router::new().route("/convert", post(async |Json(review)| Json(answer(&review))))
}

fn answer(review: &Value) -> Value {
    let request = &review["request"];
    let objects = request["objects"].as_array().into_iter().flatten();
    let converted: Vec<Value> =
        objects.map(|cache| convert(cache.clone(), &request["desiredAPIVersion"])).collect();
    let response = json!({"uid": request["uid"], "result": {"status": "Success"}, "convertedObjects": converted});
    json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "response": response})
}

fn convert(mut cache: Value, api_version: &Value) -> Value {
    if let Some(spec) = cache.get_mut("spec").and_then(Value::as_object_mut) {
        let size =
            spec.remove("sizeMiB").or_else(|| Some(spec.remove("capacity")?["mebibytes"].clone()));
        spec.extend(size.map(|size| match api_version.as_str() {
            Some("example.oplift.dev/v1beta1") => ("capacity".into(), json!({"mebibytes": size})),
            _ => ("sizeMiB".into(), size),
        }));
    }
    if let Some(field) = cache.get_mut("apiVersion") {
        field.clone_from(api_version);
    }
    cache
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_round_trip_loses_nothing() {
        let old = json!({"apiVersion": "example.oplift.dev/v1alpha1", "spec": {"sizeMiB": 8, "evictionPolicy": "LRU"}});
        let new = convert(old.clone(), &json!("example.oplift.dev/v1beta1"));
        assert_eq!(new["spec"], json!({"capacity": {"mebibytes": 8}, "evictionPolicy": "LRU"}));
        assert_eq!(convert(new, &old["apiVersion"]), old);
    }
}
