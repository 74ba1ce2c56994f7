//! Applies the API server's pruning rules to structural schemas, and compares schemas.

use std::collections::BTreeSet;

use oplift_format::object::schema::KEEP_UNKNOWN;
use serde_json::{Map, Value};

pub(super) const EMBEDDED: &str = "x-kubernetes-embedded-resource";
const ENVELOPE: [&str; 3] = ["apiVersion", "kind", "metadata"];

/// The fields of a resource that the schema would erase, as the server names them: `spec.a[0].b`.
pub fn erased(resource: &Value, schema: &Value) -> BTreeSet<String> {
    fn walk(
        value: &Value,
        schema: &Value,
        path: &str,
        inherited_keep: bool,
        found: &mut BTreeSet<String>,
    ) {
        let keeps_unknown = inherited_keep || schema[KEEP_UNKNOWN] == true;
        let is_resource = path.is_empty() || schema[EMBEDDED] == true;
        for (position, item) in value.as_array().into_iter().flatten().enumerate() {
            let (path, known) = (format!("{path}[{position}]"), &schema["items"]);
            if item.is_null() && known["nullable"] != true && !known["default"].is_null() {
                found.insert(path.clone());
            }
            walk(item, known, &path, keeps_unknown, found);
        }
        for (name, field) in value.as_object().into_iter().flatten() {
            if is_resource && ENVELOPE.contains(&name.as_str()) {
                continue;
            }
            match field_schema(schema, name) {
                Some(known) if field.is_object() || field.is_array() => {
                    walk(field, known, &join(path, name), false, found);
                }
                // The server drops a null that the schema does not allow, or puts the default there.
                Some(known)
                    if field.is_null() && known.is_object() && known["nullable"] != true =>
                {
                    found.insert(join(path, name));
                }
                None if !keeps_unknown => {
                    found.insert(join(path, name));
                }
                _ => {}
            }
        }
    }
    let mut found = BTreeSet::new();
    walk(resource, schema, "", false, &mut found);
    found
}

/// Whether `new` could erase something that `old` keeps. It may say so wrongly, but never misses a case.
pub fn narrows(old: &Value, new: &Value) -> bool {
    let loses = |keyword: &str| old[keyword] == true && new[keyword] != true;
    let narrows_field = |(name, field): (&String, &Value)| match field_schema(new, name) {
        Some(known) => narrows(field, known),
        None => new[KEEP_UNKNOWN] != true,
    };
    old != new
        && (old[KEEP_UNKNOWN] == true
            || !old["additionalProperties"].is_null()
            || loses("nullable")
            || loses(EMBEDDED)
            || narrows(&old["items"], &new["items"])
            || old["properties"].as_object().into_iter().flatten().any(narrows_field))
}

/// Whether a value equals a default that `new` changes or drops. The server fills defaults in on every
/// read, so such a value may not be stored at all. Without a value: whether there is such a default.
pub fn has_changing_default(value: Option<&Value>, old: &Value, new: &Value) -> bool {
    if old == new || !old.is_object() || !new.is_object() {
        return false;
    }
    let default = old.get("default").filter(|default| **default != new["default"]);
    let below = |value, key: &str| has_changing_default(value, &old[key], &new[key]);
    let in_field = |value, name: &str| match field_schema(old, name).zip(field_schema(new, name)) {
        Some((old, new)) => has_changing_default(value, old, new),
        None => false,
    };
    match value {
        None => {
            let mut names = old["properties"].as_object().into_iter().flat_map(Map::keys);
            default.is_some()
                || below(None, "items")
                || below(None, "additionalProperties")
                || names.any(|name| in_field(None, name))
        }
        Some(Value::Array(items)) => {
            default.is_some() || items.iter().any(|it| below(Some(it), "items"))
        }
        Some(Value::Object(fields)) => {
            default.is_some() || fields.iter().any(|(name, field)| in_field(Some(field), name))
        }
        scalar => default == scalar,
    }
}

/// Removes the fields that the schema's defaults would give the same value again.
pub fn drop_defaults(value: &mut Value, schema: &Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|it| drop_defaults(it, &schema["items"])),
        Value::Object(fields) => fields.retain(|name, field| {
            let Some(known) = field_schema(schema, name) else { return true };
            let is_default = |field: &Value| known.get("default") == Some(field);
            let was_default = is_default(field);
            drop_defaults(field, known);
            !was_default && !is_default(field)
        }),
        _ => {}
    }
}

/// The differences between two schemas that can be found without looking at resources.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Changes {
    pub removed: Vec<String>,
    /// Each as `field (old to new)`.
    pub defaults: Vec<String>,
}

pub fn changes(old: &Value, new: &Value) -> Changes {
    fn walk(old: &Value, new: &Value, path: &str, found: &mut Changes) {
        if old["default"] != new["default"] {
            let shown = |schema: &Value| {
                schema
                    .get("default")
                    .map_or("none".into(), |value| oplift_api::text::clip(&value.to_string(), 40))
            };
            found.defaults.push(format!("{path} ({} to {})", shown(old), shown(new)));
        }
        for (key, step) in [("items", "[*]"), ("additionalProperties", ".*")] {
            if new[key].is_object() {
                walk(&old[key], &new[key], &format!("{path}{step}"), found);
            }
        }
        let names = [old, new]
            .into_iter()
            .filter_map(|schema| schema["properties"].as_object())
            .flat_map(|fields| fields.keys());
        for name in names
            .filter(|name| !(path.is_empty() && ENVELOPE.contains(&name.as_str())))
            .collect::<BTreeSet<_>>()
        {
            let before = &old["properties"][name];
            match field_schema(new, name) {
                // A new field's inner defaults apply only once someone sets it.
                Some(after) if !before.is_null() || !after["default"].is_null() => {
                    walk(before, after, &join(path, name), found);
                }
                None if new[KEEP_UNKNOWN] != true => found.removed.push(join(path, name)),
                _ => {}
            }
        }
    }
    let mut found = Changes::default();
    walk(old, new, "", &mut found);
    found
}

/// Turns `spec.a[3].b` into `spec.a[*].b`, so that all items of a list share one finding.
pub fn generalized(path: &str) -> String {
    let mut pieces = path.split('[');
    let head = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(head, |path, piece| match piece.split_once(']') {
        Some((position, rest)) if position.parse::<usize>().is_ok() => format!("{path}[*]{rest}"),
        _ => format!("{path}[{piece}"),
    })
}

/// Whether a schema has the field of this generalized path.
pub fn defines(schema: &Value, path: &str) -> bool {
    let path = path.replace("[*]", ".[*]");
    let step = |schema, name| match name {
        "[*]" => Value::get(schema, "items"),
        _ => field_schema(schema, name),
    };
    path.split('.').try_fold(schema, step).is_some()
}

fn field_schema<'a>(schema: &'a Value, name: &str) -> Option<&'a Value> {
    schema["properties"].get(name).or(schema.get("additionalProperties"))
}

fn join(path: &str, name: &str) -> String {
    if path.is_empty() { name.into() } else { format!("{path}.{name}") }
}

#[cfg(test)]
mod tests {
    use oplift_format::testing::yaml;

    use super::*;

    #[test]
    fn pruning_follows_lists_maps_and_what_is_preserved() {
        let schema = yaml(
            "properties: {list: {items: {properties: {a: {}}}}, map: {additionalProperties: {properties: {a: {}}}},
              open: {x-kubernetes-preserve-unknown-fields: true, properties: {closed: {}}}, pod: {x-kubernetes-embedded-resource: true}}",
        );
        let resource = yaml(
            "{kind: K, top: 1, list: [{a: 1}, {b: 2}], map: {k: {a: 1, b: 2}}, open: {b: {c: 1}, closed: {b: 1}}, pod: {kind: Pod, b: 1}}",
        );
        assert_eq!(
            Vec::from_iter(erased(&resource, &schema)),
            ["list[1].b", "map.k.b", "open.closed.b", "pod.b", "top"]
        );
    }

    #[test]
    fn removed_fields_and_changed_defaults_are_found() {
        let old = yaml(
            "properties: {spec: {properties: {gone: {properties: {a: {}}}, size: {default: 1}, list: {items: {properties: {a: {}}}}}}}",
        );
        let new = yaml(
            "properties: {spec: {properties: {size: {default: 2}, list: {items: {}}, new: {properties: {a: {default: 1}}}}}}",
        );
        let expected = Changes {
            removed: vec!["spec.gone".into(), "spec.list[*].a".into()],
            defaults: vec!["spec.size (1 to 2)".into()],
        };
        assert_eq!(changes(&old, &new), expected);
    }
}
