//! An operator's objects, normalized so that two operators can be compared.

use std::collections::{BTreeMap, BTreeSet};

use oplift_api::labels::CHART_OF;
use serde_json::{Value, json};
use testbed::{AuditEntry, BACKUP_PREFIX};

use crate::support::items;

/// Every kind that these operators have or own, their own kinds aside.
pub const KINDS: &str = "namespaces,crds,deployments,services,serviceaccounts,configmaps,secrets,\
    statefulsets,jobs,persistentvolumeclaims,roles,rolebindings,\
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
    /// The name of each Job that there has been, in order.
    pub jobs_run: Vec<String>,
    /// How many Secrets hold its charts and their renderings.
    pub chart_secrets: usize,
    uids: BTreeMap<String, Value>,
}

impl ComparableState {
    pub fn new(package: &str, all: &[Value], saved: &[Value], audit: &[AuditEntry]) -> Self {
        let masked_key = |object| key(object).replace(package, "*");
        let mut state = Self {
            saved: saved.iter().map(masked_key).collect(),
            jobs_run: jobs_run(package, audit),
            chart_secrets: all
                .iter()
                .filter(|it| it["metadata"]["labels"][CHART_OF] == package)
                .count(),
            ..Self::default()
        };
        for object in all.iter().filter(|object| key(object).contains(package)) {
            let name = object["metadata"]["name"].as_str().unwrap();
            if ["default", "kube-root-ca.crt"].contains(&name) || name.starts_with(BACKUP_PREFIX) {
                continue;
            }
            // A Job has its own uid in its spec, and a hook's is replaced by every run.
            if object["kind"] == "Job" {
                state.objects.insert(masked_key(object), Value::Null);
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
        if self.jobs_run != expected.jobs_run {
            differences.push(format!("it ran {:?} and not {:?}", self.jobs_run, expected.jobs_run));
        }
        if self.chart_secrets != expected.chart_secrets {
            differences.push(format!("its charts take {} Secrets", self.chart_secrets));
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

/// Counted by the uids in the Job controller's requests, of which each Job has several. The one
/// request that creates a Job may go unlogged when the API server is killed.
fn jobs_run(package: &str, audit: &[AuditEntry]) -> Vec<String> {
    let mut uids = BTreeSet::new();
    let updates = audit.iter().filter(|it| {
        it.resource == "jobs" && it.namespace.starts_with(package) && !it.uid.is_empty()
    });
    updates.filter(|it| uids.insert(&it.uid)).map(|it| it.name.clone()).collect()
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
