//! Converting `v1beta1` CRDs and RBAC, which Kubernetes stopped serving in 1.22, to `v1`.
//!
//! A `v1beta1` CRD kept unknown fields by default and its schema could be partial. The converted
//! one must be structural, and must still keep every field, or users' data would be pruned.

use std::collections::BTreeSet;

use oplift_api::{
    ObjectId,
    json::{Edit, items, text},
    kinds,
};
use serde_json::{Map, Value, json};

use crate::object::{
    Object,
    schema::{KEEP_UNKNOWN, is_structural_keyword},
};

const INT_OR_STRING: &str = "x-kubernetes-int-or-string";

pub fn to_v1(object: Object, note: &mut impl FnMut(String)) -> Object {
    let id = object.id();
    let convertible = id.is(kinds::CRD) || id.group() == "rbac.authorization.k8s.io";
    if !convertible || !kinds::is_retired(&id.api_version) {
        return object;
    }
    let mut body = object.body().clone();
    let api_version = format!("{}/v1", id.group());
    note(format!("converted from {} to {api_version}", id.api_version));
    if id.is(kinds::CRD) {
        convert_crd(&mut body, note);
    }
    Object::generated(ObjectId { api_version, ..id.clone() }, body)
}

fn convert_crd(crd: &mut Value, note: &mut impl FnMut(String)) {
    crd.unset(&["status"]);
    let group = text(&crd["spec"]["group"]);
    let approval = ["metadata", "annotations", "api-approved.kubernetes.io"];
    if [".k8s.io", ".kubernetes.io"].iter().any(|suffix| group.ends_with(suffix))
        && crd.each(&approval).is_empty()
    {
        crd.set(&approval, "unapproved, converted from v1beta1");
        note("marked as an unapproved API, which v1 demands in this group".into());
    }
    let spec = crd.entry(&["spec"]);
    let mut converter = SchemaConverter {
        keep_unknown: spec.unset(&["preserveUnknownFields"]) != Some(json!(false)),
        dropped: BTreeSet::new(),
    };
    let shared = [
        ("schema", spec.unset(&["validation"])),
        ("subresources", spec.unset(&["subresources"])),
        ("additionalPrinterColumns", spec.unset(&["additionalPrinterColumns"])),
    ];
    let only_version = spec.unset(&["version"]);
    if items(&spec["versions"]).is_empty() {
        spec.set(&["versions"], json!([{"name": only_version, "served": true, "storage": true}]));
    }
    if spec["scope"].is_null() {
        spec.set(&["scope"], "Namespaced");
    }
    for version in spec.list(&["versions"]) {
        for (key, value) in &shared {
            if let Some(value) = value
                && version[key].is_null()
            {
                version.set(&[key], value.clone());
            }
        }
        for column in version.each(&["additionalPrinterColumns", "*"]) {
            rename(column, &["JSONPath"], &["jsonPath"]);
        }
        let root = version["schema"]["openAPIV3Schema"].clone();
        version.set(&["schema"], json!({"openAPIV3Schema": converter.root(root)}));
    }
    if spec["conversion"]["strategy"] == "Webhook" {
        let conversion = spec.entry(&["conversion"]);
        let review_versions = conversion.unset(&["conversionReviewVersions"]);
        conversion.set(
            &["webhook", "conversionReviewVersions"],
            review_versions.unwrap_or(json!(["v1beta1"])),
        );
        rename(conversion, &["webhookClientConfig"], &["webhook", "clientConfig"]);
    }
    if converter.keep_unknown {
        note(format!(
            "its schema now says {KEEP_UNKNOWN}, so that unknown fields are kept as before"
        ));
    }
    if !converter.dropped.is_empty() {
        note(format!(
            "dropped what a v1 schema cannot hold: {}",
            oplift_api::text::some_of(&converter.dropped)
        ));
    }
}

fn rename(value: &mut Value, from: &[&str], to: &[&str]) {
    if let Some(moved) = value.unset(from) {
        value.set(to, moved);
    }
}

/// Makes schemas structural. It only ever loosens validation.
struct SchemaConverter {
    keep_unknown: bool,
    dropped: BTreeSet<String>,
}

impl SchemaConverter {
    fn root(&mut self, mut schema: Value) -> Value {
        schema.set(&["type"], "object");
        if schema.unset(&["properties", "metadata", "properties"]).is_some() {
            self.dropped.insert(".metadata (properties)".into());
        }
        self.node(&mut schema, "");
        for metadata in schema.each(&["properties", "metadata"]) {
            *metadata = json!({"type": "object"});
        }
        schema
    }

    fn node(&mut self, schema: &mut Value, path: &str) {
        let mut fields = schema.as_object_mut().map(std::mem::take).unwrap_or_default();
        let alternatives = fields.get("anyOf").or(fields.get("oneOf")).map_or(&[][..], items);
        let types: BTreeSet<&str> =
            alternatives.iter().map(|schema| text(&schema["type"])).collect();
        if types == ["integer", "string"].into() {
            fields.retain(|key, _| !matches!(key.as_str(), "anyOf" | "oneOf" | "type"));
            fields.insert(INT_OR_STRING.into(), true.into());
        }
        self.drop_unusable(&mut fields, path);
        *schema = fields.into();

        for (name, field) in
            schema.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten()
        {
            self.node(field, &format!("{path}.{name}"));
        }
        if schema["type"] == "array" || !schema["items"].is_null() {
            schema.set(&["type"], "array");
            self.node(schema.entry(&["items"]), &format!("{path}[]"));
        }
        if let Some(values) = schema.get_mut("additionalProperties") {
            self.node(values, &format!("{path}.*"));
        }
        let has_fields =
            !schema["properties"].is_null() || !schema["additionalProperties"].is_null();
        if schema["type"].is_null() && has_fields {
            schema.set(&["type"], "object");
        }
        let untyped = schema["type"].is_null() && schema[INT_OR_STRING].is_null();
        let open = self.keep_unknown
            && schema["type"] == "object"
            && schema["additionalProperties"].is_null();
        if untyped || open {
            schema.set(&[KEEP_UNKNOWN], true);
        }
    }

    fn drop_unusable(&mut self, fields: &mut Map<String, Value>, path: &str) {
        let has_properties = fields.contains_key("properties");
        fields.retain(|key, value| {
            let usable = match key.as_str() {
                "additionalProperties" => value.is_object() && !has_properties && !path.is_empty(),
                "type" => matches!(
                    text(value),
                    "array" | "boolean" | "integer" | "number" | "object" | "string"
                ),
                "required" => value.is_array(),
                // v1beta1 applied defaults only where it also pruned.
                "default" => !self.keep_unknown,
                _ => is_structural_keyword(key),
            };
            if !usable {
                self.dropped
                    .insert(format!("{} ({key})", if path.is_empty() { "." } else { path }));
            }
            usable
        });
    }
}
