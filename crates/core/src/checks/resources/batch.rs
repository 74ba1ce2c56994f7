//! Lets the API server validate few requests for many resources: equal content once, and valid
//! resources a batch at a time, as the values of one map.

use oplift_api::{
    digest::Digest,
    json::{Edit, items, text},
};
use serde_json::{Value, json};

/// The server multiplies the estimated cost of each CEL rule by this.
pub const SIZE: usize = 25;

/// A schema whose `resources` are of the given one. Within a list, a rule could not use `oldSelf`.
pub fn schema(resource: &Value) -> Value {
    let mut item = resource.clone();
    item.set(&["x-kubernetes-embedded-resource"], true);
    for renamed in ["apiVersion", "kind"] {
        item.unset(&["properties", renamed]);
    }
    json!({"type": "object", "properties": {"resources": {"type": "object", "maxProperties": SIZE, "additionalProperties": item}}})
}

/// One resource of that schema.
pub fn combine(resources: &[&Value]) -> Value {
    let numbered = resources.iter().enumerate();
    let resources: Value = numbered.map(|(at, it)| (at.to_string(), content(it, true))).collect();
    json!({"metadata": {"name": "batch"}, "resources": resources})
}

/// Whether a resource's name can make it invalid. Only the root of a schema sees the name.
pub fn depends_on_name(schema: &Value) -> bool {
    let mut rules = items(&schema["x-kubernetes-validations"]).iter();
    !schema["properties"]["metadata"]["properties"].is_null()
        || rules.any(|it| text(&it["rule"]).contains("metadata"))
}

/// Equal for resources that a schema cannot tell apart.
pub fn fingerprint(resource: &Value, with_name: bool) -> Digest {
    Digest::sha256(content(resource, with_name).to_string())
}

fn content(resource: &Value, with_name: bool) -> Value {
    let fields = resource.as_object().into_iter().flatten().filter(|(key, _)| *key != "metadata");
    let mut content: Value = fields.map(|(key, value)| (key.clone(), value.clone())).collect();
    if with_name {
        content.set(&["metadata", "name"], resource["metadata"]["name"].clone());
    }
    content
}

#[cfg(test)]
mod tests {
    use oplift_format::testing::yaml;

    use super::*;

    #[test]
    fn names_tell_resources_apart_only_under_a_schema_that_looks_at_them() {
        let [a, b] =
            ["a", "b"].map(|name| json!({"metadata": {"name": name, "uid": name}, "spec": 1}));
        for (schema, differs) in [
            ("{properties: {metadata: {type: object}}}", false),
            ("{properties: {metadata: {properties: {name: {maxLength: 1}}}}}", true),
            ("{x-kubernetes-validations: [{rule: \"self.metadata.name == 'a'\"}]}", true),
        ] {
            let with_name = depends_on_name(&yaml(schema));
            assert_eq!(
                fingerprint(&a, with_name) != fingerprint(&b, with_name),
                differs,
                "{schema}"
            );
        }
    }
}
