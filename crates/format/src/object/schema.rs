//! The OpenAPI keywords allowed in a CRD's schema, and functions that prune a schema.

use oplift_api::json::Edit;
use serde_json::Value;

pub const KEEP_UNKNOWN: &str = "x-kubernetes-preserve-unknown-fields";

/// The keywords that a structural schema may have anywhere.
const STRUCTURAL: &str = "additionalProperties default description enum example exclusiveMaximum \
    exclusiveMinimum externalDocs format items maxItems maxLength maxProperties maximum minItems \
    minLength minProperties minimum multipleOf nullable pattern properties required title type \
    x-kubernetes-embedded-resource x-kubernetes-int-or-string x-kubernetes-list-map-keys \
    x-kubernetes-list-type x-kubernetes-map-type x-kubernetes-preserve-unknown-fields \
    x-kubernetes-validations";

/// The keywords that a structural schema allows only with restrictions.
const CONDITIONAL: [&str; 5] = ["allOf", "anyOf", "not", "oneOf", "uniqueItems"];

pub fn is_structural_keyword(key: &str) -> bool {
    STRUCTURAL.split(' ').any(|known| known == key)
}

pub fn drop_unknown_keywords(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else {
        return;
    };
    keywords.retain(|key, _| is_structural_keyword(key) || CONDITIONAL.contains(&key.as_str()));
    for (key, value) in keywords {
        match (key.as_str(), value) {
            ("properties", Value::Object(fields)) => {
                fields.values_mut().for_each(drop_unknown_keywords)
            }
            ("allOf" | "anyOf" | "oneOf", Value::Array(options)) => {
                options.iter_mut().for_each(drop_unknown_keywords)
            }
            ("additionalProperties" | "items" | "not", nested) => drop_unknown_keywords(nested),
            _ => {}
        }
    }
}

/// The schema in an entry of a CRD's `spec.versions`, without descriptions.
pub fn from_version(entry: &Value) -> Value {
    let mut schema = entry["schema"]["openAPIV3Schema"].clone();
    drop_descriptions(&mut schema);
    schema
}

/// Removes descriptions, which are most of a schema's size and do not affect validation.
pub fn drop_descriptions(schema: &mut Value) {
    schema.unset(&["description"]);
    let fields = schema.get_mut("properties").and_then(Value::as_object_mut);
    fields.into_iter().flat_map(|fields| fields.values_mut()).for_each(drop_descriptions);
    for key in ["items", "additionalProperties"] {
        schema.get_mut(key).into_iter().for_each(drop_descriptions);
    }
}
