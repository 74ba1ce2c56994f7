//! Reduces a schema to the part that some resources use. The server compiles a schema before it
//! validates anything, which takes most of a second for a large one.

use oplift_api::json::items;
use serde_json::{Map, Value};

use crate::checks::schema::EMBEDDED;

/// A schema that judges these resources as `schema` does.
///
/// It lacks each property that no resource has, unless a default would fill it in or another keyword,
/// such as a CEL rule or `required`, may name it.
pub fn used_part(schema: &Value, resources: &[&Value]) -> Value {
    reduce(schema, resources, "")
}

/// `above` is the text of the keywords of the enclosing schemas.
fn reduce(schema: &Value, values: &[&Value], above: &str) -> Value {
    // The server refuses an embedded resource that has no properties.
    let keywords = match schema {
        Value::Object(keywords) if schema[EMBEDDED] != true => keywords,
        _ => return schema.clone(),
    };
    let naming = keywords.iter().filter(|(key, value)| {
        !matches!(key.as_str(), "properties" | "items" | "additionalProperties")
            && (value.is_array() || value.is_object())
    });
    let text = naming.fold(above.to_owned(), |text, (_, value)| text + &value.to_string());
    let reduce_keyword = |(key, inner): (&String, &Value)| {
        let reduced = match key.as_str() {
            "properties" => reduce_properties(inner, values, &text).into(),
            "items" => {
                let items = values.iter().flat_map(|it| items(it));
                reduce(inner, &items.collect::<Vec<_>>(), &text)
            }
            "additionalProperties" => {
                let entries = values.iter().filter_map(|it| it.as_object()).flat_map(Map::values);
                reduce(inner, &entries.collect::<Vec<_>>(), &text)
            }
            _ => inner.clone(),
        };
        (key.clone(), reduced)
    };
    keywords.iter().map(reduce_keyword).collect::<Map<_, _>>().into()
}

fn reduce_properties(properties: &Value, values: &[&Value], above: &str) -> Map<String, Value> {
    let reduce_property = |(name, schema): (&String, &Value)| {
        let used: Vec<&Value> = values.iter().filter_map(|it| it.get(name)).collect();
        // CEL escapes the other characters of a name.
        let is_named = name.split(|it: char| !it.is_alphanumeric()).all(|it| above.contains(it));
        let is_needed = !used.is_empty() || is_named || schema.get("default").is_some();
        is_needed.then(|| (name.clone(), reduce(schema, &used, above)))
    };
    properties.as_object().into_iter().flatten().filter_map(reduce_property).collect()
}

#[cfg(test)]
mod tests {
    use oplift_format::testing::yaml;

    use super::*;

    /// The paths of the properties that are left.
    fn left(schema: &str, resources: &[&str]) -> String {
        fn paths(schema: &Value, path: &str) -> Vec<String> {
            let named = schema["properties"].as_object().into_iter().flatten();
            let named = named.flat_map(|(name, inner)| {
                let path = format!("{path}.{name}");
                [vec![path.clone()], paths(inner, &path)].concat()
            });
            let unnamed = ["items", "additionalProperties"].iter().filter_map(|it| schema.get(it));
            named.chain(unnamed.flat_map(|inner| paths(inner, path))).collect()
        }
        let resources: Vec<Value> = resources.iter().map(|it| yaml(it)).collect();
        let mut paths = paths(&used_part(&yaml(schema), &Vec::from_iter(&resources)), "");
        paths.sort();
        paths.join(" ")
    }

    #[test]
    fn a_property_stays_if_any_resource_has_it() {
        let inner = "{properties: {size: {}, zone: {}}}";
        let schema = format!(
            "properties: {{list: {{items: {inner}}}, map: {{additionalProperties: {inner}}}, plain: {inner}}}"
        );
        assert_eq!(left(&schema, &["{}"]), "");
        assert_eq!(left(&schema, &["plain: null", "list: []"]), ".list .plain");
        assert_eq!(
            left(&schema, &["list: [{}, {size: 1}]", "map: {a: {zone: null}}"]),
            ".list .list.size .map .map.zone"
        );
    }

    #[test]
    fn a_property_stays_if_a_default_or_another_keyword_needs_it() {
        let properties = "properties: {disk: {properties: {max-size: {}, zone: {}}}, unused: {}}";
        for (keyword, expected) in [
            ("required: [disk]", ".disk"),
            ("x-kubernetes-list-map-keys: [disk]", ".disk"),
            ("oneOf: [{properties: {disk: {required: [zone]}}}]", ".disk .disk.zone"),
            ("default: {disk: {zone: a}}", ".disk .disk.zone"),
            (
                "x-kubernetes-validations: [{rule: self.disk.max__dash__size > 0}]",
                ".disk .disk.max-size",
            ),
            ("x-kubernetes-embedded-resource: true", ".disk .disk.max-size .disk.zone .unused"),
        ] {
            assert_eq!(left(&format!("{{{keyword}, {properties}}}"), &["{}"]), expected);
        }
        let nested =
            "properties: {disk: {default: {}, properties: {size: {default: 1}, zone: {}}}}";
        assert_eq!(left(nested, &["{}"]), ".disk .disk.size");
    }

    #[test]
    fn what_is_used_keeps_all_its_keywords() {
        let schema = yaml(
            "{type: object, additionalProperties: true, properties: {a: {type: integer, minimum: 1}}}",
        );
        assert_eq!(used_part(&schema, &[&yaml("a: 0")]), schema);
    }
}
