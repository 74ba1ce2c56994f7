//! The three-way patch of a client-side apply, computed here so that a dry run can send its result.

use oplift_api::{
    json::{self, items},
    kinds,
};
use oplift_format::object::Object;
use serde_json::Value;

/// The lists that a strategic merge patch merges item by item, and the key of their items.
const MERGE_KEYS: [(&str, &str); 14] = [
    ("containers", "name"),
    ("env", "name"),
    ("hostAliases", "ip"),
    ("imagePullSecrets", "name"),
    ("initContainers", "name"),
    ("matchConditions", "name"),
    ("ownerReferences", "uid"),
    ("ports", "containerPort"),
    ("secrets", "name"),
    ("topologySpreadConstraints", "topologyKey"),
    ("volumeDevices", "devicePath"),
    ("volumeMounts", "mountPath"),
    ("volumes", "name"),
    ("webhooks", "name"),
];
/// Each is a choice of one key, so a change drops the others.
const RETAINS_KEYS: [&str; 2] = ["strategy", "volumes"];

/// A merge patch that removes what only `last` has, sets all that `new` has, and keeps the rest.
pub fn patch(last: &Value, live: &Value, new: &Object) -> Value {
    let merger = Merger {
        is_strategic: kinds::is_built_in(new.id().group()),
        is_service: new.id().is(kinds::SERVICE),
    };
    json::difference(live, &merger.merge("", last, live, new.body()))
}

struct Merger {
    is_strategic: bool,
    is_service: bool,
}

impl Merger {
    fn merge(&self, field: &str, last: &Value, live: &Value, new: &Value) -> Value {
        match (live, new) {
            (Value::Object(fields), Value::Object(wanted)) => {
                let mut merged = fields.clone();
                merged.retain(|key, _| last.get(key).is_none() || wanted.contains_key(key));
                for (key, value) in wanted {
                    merged.insert(key.clone(), self.merge(key, &last[key], &live[key], value));
                }
                merged.retain(|_, value| !value.is_null());
                if self.is_strategic && RETAINS_KEYS.contains(&field) && merged != *fields {
                    merged.retain(|key, _| wanted.contains_key(key));
                }
                Value::Object(merged)
            }
            (Value::Array(present), Value::Array(wanted))
                if let Some(key) = self.key(field, new) =>
            {
                let same = |list: &'_ Value, item: &Value| {
                    items(list).iter().find(|it| it[key] == item[key]).cloned().unwrap_or_default()
                };
                let merged =
                    wanted.iter().map(|it| self.merge(field, &same(last, it), &same(live, it), it));
                let added =
                    present.iter().filter(|it| same(last, it).is_null() && same(new, it).is_null());
                merged.chain(added.cloned()).collect()
            }
            _ => new.clone(),
        }
    }

    fn key(&self, field: &str, list: &Value) -> Option<&'static str> {
        let key = match field {
            "ports" if self.is_service => "port",
            _ => MERGE_KEYS.iter().find(|(name, _)| *name == field)?.1,
        };
        let has_keys = items(list).first().is_some_and(|it| !it[key].is_null());
        (self.is_strategic && has_keys).then_some(key)
    }
}

#[cfg(test)]
mod tests {
    use oplift_format::testing::yaml;
    use serde_json::json;

    use super::*;

    #[test]
    fn an_edit_is_undone_an_addition_stays_and_what_the_manifest_drops_goes() {
        for (api, last, live, new, expected) in [
            ("apps/v1", "{a: 1, b: 1}", "{a: 2, b: 1, c: 1}", "{a: 1}", "{a: 1, c: 1}"),
            (
                "apps/v1",
                "{env: [{name: old}]}",
                "{env: [{name: old}, {name: a, value: x}, {name: mine}]}",
                "{env: [{name: a, valueFrom: x}]}",
                "{env: [{name: a, value: x, valueFrom: x}, {name: mine}]}",
            ),
            (
                "a.example/v1",
                "{}",
                "{env: [{name: mine}]}",
                "{env: [{name: a}]}",
                "{env: [{name: a}]}",
            ),
            (
                "apps/v1",
                "{}",
                "{strategy: {type: RollingUpdate, rollingUpdate: {}}}",
                "{strategy: {type: Recreate}}",
                "{strategy: {type: Recreate}}",
            ),
        ] {
            let body = |spec| json!({"apiVersion": api, "kind": "Deployment", "metadata": {"name": "a"}, "spec": yaml(spec)});
            let (mut live, new) = (body(live), Object::new(body(new)).unwrap());
            let patch = patch(&body(last), &live, &new);
            json_patch::merge(&mut live, &patch);
            assert_eq!(live, body(expected));
        }
    }
}
