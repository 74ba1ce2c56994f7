//! An operator's objects, normalized so that two operators can be compared.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use testbed::BACKUP_PREFIX;

use crate::support::items;

/// Every kind that these operators have or own, their own kinds aside.
pub const KINDS: &str = "namespaces,crds,deployments,services,serviceaccounts,configmaps,secrets,\
    statefulsets,persistentvolumeclaims,roles,rolebindings,\
    clusterroles,clusterrolebindings,validatingwebhookconfigurations,leases,opsub,opplan";

/// What differs between any two operators, and the label that the test keeps changing.
const IGNORED_FIELDS: [(&str, &[&str]); 5] = [
    ("/metadata", &["uid", "resourceVersion", "creationTimestamp", "generation"]),
    ("/metadata/annotations", &["oplift.dev/applied"]),
    ("/metadata/labels", &["touched"]),
    ("/spec", &["clusterIP", "clusterIPs"]),
    ("/status", &["upgradedAt"]),
];

#[derive(Default)]
pub struct ComparableState {
    /// By `kind namespace/name`, with `*` for the package.
    pub objects: BTreeMap<String, Value>,
    /// The keys of the objects in its backups. How many backups hold them depends on the faults.
    pub saved: BTreeSet<String>,
    uids: BTreeMap<String, Value>,
}

impl ComparableState {
    pub fn new(package: &str, all: &[Value], saved: &[Value]) -> Self {
        let masked_key = |object| key(object).replace(package, "*");
        let mut state = Self { saved: saved.iter().map(masked_key).collect(), ..Self::default() };
        for object in all.iter().filter(|object| key(object).contains(package)) {
            let name = object["metadata"]["name"].as_str().unwrap();
            if ["default", "kube-root-ca.crt"].contains(&name) || name.starts_with(BACKUP_PREFIX) {
                continue;
            }
            let mut linked = object.clone();
            linked["metadata"]["ownerReferences"] = owners(object, all);
            state.uids.insert(masked_key(object), object["metadata"]["uid"].clone());
            state.objects.insert(masked_key(object), comparable(linked, package));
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
        let mut differences: Vec<_> = keys.into_iter().filter_map(differ).collect();
        if self.saved != expected.saved {
            differences.push(format!("backups hold {:?} and not {:?}", self.saved, expected.saved));
        }
        differences
    }

    /// The objects whose uid changed.
    pub fn replaced_since(&self, before: &Self) -> Vec<String> {
        let replaced = self
            .uids
            .iter()
            .filter(|(key, uid)| before.uids.get(*key).is_some_and(|old| old != *uid));
        replaced.map(|(key, _)| key.clone()).collect()
    }

    pub fn has_terminating_objects(&self) -> bool {
        self.objects.values().any(|object| object["metadata"]["deletionTimestamp"].is_string())
    }
}

fn key(object: &Value) -> String {
    let field = |name| object["metadata"][name].as_str().unwrap_or_default();
    format!("{} {}/{}", object["kind"].as_str().unwrap(), field("namespace"), field("name"))
}

/// Each owner's key. It is found by uid, so a link to a deleted or replaced object shows as such.
fn owners(object: &Value, all: &[Value]) -> Value {
    let owner = |reference: &Value| {
        let found = all.iter().find(|it| it["metadata"]["uid"] == reference["uid"]);
        found.map_or_else(|| format!("a missing {}", reference["kind"]), key)
    };
    items(&object["metadata"]["ownerReferences"]).iter().map(owner).collect()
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
    if object["type"] == "helm.sh/release.v1" {
        object["data"].take();
    }
    let text = object.to_string().replace(package, "*");
    let mut pieces = text.split("sha256:");
    let start = pieces.next().unwrap().to_owned();
    serde_json::from_str(&pieces.fold(start, |text, piece| text + &piece[64..])).unwrap()
}
