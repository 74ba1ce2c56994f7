//! An operator's objects, normalized so that two operators can be compared.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::support::items;

/// Every kind that oplift writes for these operators, their own aside.
pub const KINDS: &str = "namespaces,crds,deployments,services,serviceaccounts,configmaps,secrets,\
    clusterroles,clusterrolebindings,validatingwebhookconfigurations,leases,opsub,opplan";

/// What differs between any two operators, and the label that the test keeps changing.
const IGNORED_FIELDS: [(&str, &[&str]); 5] = [
    (
        "/metadata",
        &["uid", "resourceVersion", "creationTimestamp", "generation", "ownerReferences"],
    ),
    ("/metadata/annotations", &["oplift.dev/applied"]),
    ("/metadata/labels", &["touched"]),
    ("/spec", &["clusterIP", "clusterIPs"]),
    ("/status", &["upgradedAt"]),
];

#[derive(Default)]
pub struct OperatorState {
    /// By `kind namespace/name`, with `*` for the package.
    pub objects: BTreeMap<String, Value>,
    uids: BTreeMap<String, Value>,
}

impl OperatorState {
    pub fn from_list(package: &str, all: &Value) -> Self {
        let mut state = Self::default();
        for object in items(&all["items"]) {
            let field = |name| object["metadata"][name].as_str().unwrap_or_default();
            let key = format!(
                "{} {}/{}",
                object["kind"].as_str().unwrap(),
                field("namespace"),
                field("name")
            );
            if !key.contains(package) || ["default", "kube-root-ca.crt"].contains(&field("name")) {
                continue;
            }
            // An adoption that is resumed saves what is left once more.
            if field("name").starts_with("oplift-backup-") {
                state.objects.insert("a backup".into(), true.into());
                continue;
            }
            let key = key.replace(package, "*");
            state.uids.insert(key.clone(), field("uid").into());
            state.objects.insert(key, comparable(object.clone(), package));
        }
        state
    }

    pub fn differences(&self, expected: &Self) -> Vec<String> {
        let keys: BTreeSet<&String> = self.objects.keys().chain(expected.objects.keys()).collect();
        let differ = |key: &String| match (self.objects.get(key), expected.objects.get(key)) {
            (None, _) => Some(format!("{key} is missing")),
            (_, None) => Some(format!("{key} is left over")),
            (Some(is), Some(should)) => {
                (is != should).then(|| format!("{key} is\n  {is}\n  and not\n  {should}"))
            }
        };
        keys.into_iter().filter_map(differ).collect()
    }

    /// The objects whose uid changed.
    pub fn replaced_since(&self, before: &Self) -> Vec<String> {
        let replaced = self
            .uids
            .iter()
            .filter(|(key, uid)| before.uids.get(*key).is_some_and(|old| old != *uid));
        replaced.map(|(key, _)| format!("{key} was replaced")).collect()
    }
}

fn comparable(mut object: Value, package: &str) -> Value {
    for (parent, fields) in IGNORED_FIELDS {
        if let Some(Value::Object(parent)) = object.pointer_mut(parent) {
            parent.retain(|field, _| !fields.contains(&field.as_str()));
        }
    }
    let mut status = object["status"].take();
    object["status"] = match object["kind"].as_str().unwrap() {
        "CustomResourceDefinition" => status["storedVersions"].take(),
        "InstallPlan" => status["phase"].take(),
        "Subscription" => {
            let conditions = items(&status["conditions"]).iter();
            status["conditions"] =
                conditions.map(|c| json!([c["type"], c["status"], c["reason"]])).collect();
            status
        }
        "Widget" => status,
        _ => Value::Null,
    };
    if object["kind"] == "Secret" {
        object["data"].take();
    }
    let text = object.to_string().replace(package, "*");
    let mut pieces = text.split("sha256:");
    let start = pieces.next().unwrap().to_owned();
    serde_json::from_str(&pieces.fold(start, |text, piece| text + &piece[64..])).unwrap()
}
