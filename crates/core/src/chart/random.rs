//! Tells what a chart generates at random from the rest, by comparing two renderings of the same input.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use oplift_api::{IgnoreDifference, ObjectId, json::Edit, kinds};
use oplift_format::chart::{Manifest, SecretKey};
use serde_json::Value;

pub fn has_secrets(manifests: &[Manifest]) -> bool {
    manifests.iter().any(|it| ObjectId::from_body(&it.object).is(kinds::SECRET))
}

/// The values of Secrets in which the two renderings differ.
pub fn generated_keys(
    first: &[Manifest],
    second: &[Manifest],
    namespace: &str,
) -> BTreeSet<SecretKey> {
    let mut keys = BTreeSet::new();
    for secret in first.iter().map(|it| &it.object) {
        let id = ObjectId::from_body(secret);
        if !id.is(kinds::SECRET) {
            continue;
        }
        let is_same = |other: &&Manifest| ObjectId::from_body(&other.object) == id;
        let Some(other) = second.iter().find(is_same) else {
            continue;
        };
        for map in ["data", "stringData"] {
            let values = secret[map].as_object().into_iter().flatten();
            keys.extend(values.filter(|(key, value)| other.object[map][key] != **value).map(
                |(key, _)| SecretKey {
                    namespace: id.namespace.as_deref().unwrap_or(namespace).into(),
                    name: id.name.clone(),
                    key: key.clone(),
                },
            ));
        }
    }
    keys
}

/// Puts the live value in place of a generated one that `spec.ignoreDifferences` keeps. A repair of
/// the deleted Secret then brings back the value that was in use.
pub fn keep_live_value(manifests: &mut [Manifest], key: &SecretKey, namespace: &str, live: &Value) {
    let Some(encoded) = live["data"][&key.key].as_str() else { return };
    let text = BASE64_STANDARD.decode(encoded).ok().and_then(|it| String::from_utf8(it).ok());
    for Manifest { object, .. } in manifests {
        let id = ObjectId::from_body(object);
        if id.is(kinds::SECRET)
            && id.name == key.name
            && id.namespace.as_deref().unwrap_or(namespace) == key.namespace
        {
            match (object.unset(&["stringData", &key.key]), &text) {
                (Some(_), Some(text)) => object.set(&["stringData", &key.key], text.as_str()),
                _ => object.set(&["data", &key.key], encoded),
            }
        }
    }
}

pub fn is_ignored(key: &SecretKey, rules: &[IgnoreDifference]) -> bool {
    let id = ObjectId::new(kinds::SECRET, Some(&key.namespace), &key.name);
    let mut pointers =
        rules.iter().filter(|rule| rule.matches(&id)).flat_map(|it| &it.json_pointers);
    pointers.any(|it| it == "/data" || it.strip_prefix("/data/") == Some(&key.key))
}

/// Whether `old` differs from two new renderings only where those differ from each other.
pub fn is_same_apart_from_chance(
    old: &[Manifest],
    first: &[Manifest],
    second: &[Manifest],
) -> bool {
    changed_objects(old, first, second).is_empty()
}

/// The objects in which it differs otherwise.
pub fn changed_objects(
    old: &[Manifest],
    first: &[Manifest],
    second: &[Manifest],
) -> BTreeSet<ObjectId> {
    let [old, first, second] = [old, first, second].map(|manifests| {
        let objects = manifests.iter().map(|it| (ObjectId::from_body(&it.object), &it.object));
        objects.collect::<BTreeMap<_, _>>()
    });
    // An object whose name is random is in one rendering only.
    let has_random_names = !first.keys().eq(second.keys()) && old.len() == first.len();
    let is_changed = |id: &&ObjectId| match [&old, &first, &second].map(|it| it.get(id)) {
        [Some(old), Some(first), Some(second)] => !is_same(old, first, second),
        [None, Some(_), Some(_)] => true,
        _ => !has_random_names,
    };
    old.keys().chain(first.keys()).filter(is_changed).cloned().collect()
}

fn is_same(old: &Value, first: &Value, second: &Value) -> bool {
    match (old, first) {
        _ if first == second => old == first,
        (Value::Object(old), Value::Object(first)) => {
            old.keys().eq(first.keys())
                && old.iter().all(|(key, it)| is_same(it, &first[key], &second[key]))
        }
        (Value::Array(old), Value::Array(first)) => {
            old.len() == first.len()
                && old.iter().enumerate().all(|(at, it)| is_same(it, &first[at], &second[at]))
        }
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use oplift_format::testing::yaml;

    use super::*;

    fn rendered(user: &str, password: &str) -> Vec<Manifest> {
        let object = yaml(&format!(
            "{{apiVersion: v1, kind: Secret, metadata: {{name: s}}, stringData: {{user: {user}, password: {password}}}}}"
        ));
        vec![Manifest { source: "templates/s.yaml".into(), object }]
    }

    #[test]
    fn only_what_differs_between_two_renderings_is_random() {
        let (first, second) = (rendered("app", "a"), rendered("app", "b"));
        let key = SecretKey { namespace: "db".into(), name: "s".into(), key: "password".into() };
        assert_eq!(generated_keys(&first, &second, "db"), [key].into());
        assert!(is_same_apart_from_chance(&rendered("app", "c"), &first, &second));
        assert!(!is_same_apart_from_chance(&rendered("old", "c"), &first, &second));
    }
}
