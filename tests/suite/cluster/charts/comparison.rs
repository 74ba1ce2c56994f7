//! Compares the objects of two clusters, apart from what a cluster or oplift adds by itself.

use std::collections::{BTreeMap, BTreeSet};

use oplift_format::document;
use serde_json::Value;
use testbed::Cluster;

use crate::support::items;

/// By `kind name`, and then by namespace. Each object is its fields by JSON Pointer.
pub type Objects = BTreeMap<String, BTreeMap<String, Value>>;

/// Kinds that Kubernetes derives from others, and oplift's own.
const DERIVED: [&str; 14] = [
    "componentstatuses",
    "controllerrevisions",
    "endpoints",
    "endpointslices",
    "events",
    "installplans",
    "ipaddresses",
    "leases",
    "namespaces",
    "pods",
    "replicasets",
    "subscriptions",
    "flowschemas",
    "prioritylevelconfigurations",
];

/// Parts of the pointers of what differs between any two clusters, and of oplift's marks.
const UNCOMPARED: [&str; 14] = [
    "/caBundle",
    "/clusterIP",
    "/metadata/creationTimestamp",
    "/metadata/generation",
    "/metadata/resourceVersion",
    "/metadata/uid",
    "/nodePort",
    "/oplift.dev~1",
    "/spec/service/",
    "argocd.argoproj.io~1compare-options",
    "argocd.argoproj.io~1sync-options",
    "controller-uid",
    "deployment.kubernetes.io~1revision",
    "deprecated.daemonset.template.generation",
];

pub fn objects(cluster: &Cluster) -> Objects {
    // An aggregated API has no pod to answer for it, which fails the command but not the list.
    let mut kubectl = cluster.command(testbed::Program::Kubectl.path().unwrap());
    let kinds = kubectl.args(["api-resources", "--verbs=list", "--output=name"]).output().unwrap();
    let kinds = String::from_utf8(kinds.stdout).unwrap();
    let is_compared = |kind: &&str| !DERIVED.contains(&kind.split('.').next().unwrap());
    let kinds: Vec<&str> = kinds.lines().filter(is_compared).collect();
    let all = cluster.get(&[&kinds.join(","), "--all-namespaces"]).unwrap();
    let mut objects = Objects::new();
    for object in items(&all["items"]).iter().filter(|it| !is_by_product(it)) {
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or_default();
        let mut fields = fields(object);
        fields.retain(|at, _| {
            !at.starts_with("/status") && !UNCOMPARED.iter().any(|it| at.contains(it))
        });
        objects.insert(format!("{} {namespace}", name(object)).trim().into(), fields);
    }
    objects
}

pub fn names(manifests: &str) -> BTreeSet<String> {
    parse(manifests).iter().map(name).collect()
}

/// The objects and pointers at which two renderings of one chart differ.
pub fn random_fields(first: &str, second: &str) -> BTreeSet<(String, String)> {
    let mut random = BTreeSet::new();
    for (first, second) in parse(first).iter().zip(parse(second)) {
        let second = fields(&second);
        let differing =
            fields(first).into_iter().filter(|(at, value)| second.get(at) != Some(value));
        random.extend(differing.map(|(at, _)| (name(first), at.replace("/stringData/", "/data/"))));
    }
    random
}

pub fn differences(
    ours: &Objects,
    helms: &Objects,
    random: &BTreeSet<(String, String)>,
) -> Vec<String> {
    let mut differences = Vec::new();
    for object in ours.keys().chain(helms.keys()).collect::<BTreeSet<_>>() {
        let (Some(ours), Some(helms)) = (ours.get(object), helms.get(object)) else {
            let owner = if ours.contains_key(object) { "oplift" } else { "Helm" };
            differences.push(format!("only {owner} has {object}"));
            continue;
        };
        let is_random =
            |at: &String| random.iter().any(|(name, it)| it == at && object.starts_with(name));
        for at in ours.keys().chain(helms.keys()).collect::<BTreeSet<_>>() {
            if ours.get(at) != helms.get(at) && !is_random(at) {
                differences.push(format!(
                    "{object}: {at} is {:?}, and with Helm {:?}",
                    ours.get(at),
                    helms.get(at)
                ));
            }
        }
    }
    differences
}

/// Each tool's records, what every namespace gets, and hooks that Helm leaves to a timer.
fn is_by_product(object: &Value) -> bool {
    let metadata = &object["metadata"];
    let has_timer = !object["spec"]["ttlSecondsAfterFinished"].is_null()
        || metadata["annotations"]["oplift.dev/run-for-each-release"].is_string();
    metadata["namespace"] == "oplift-system"
        || object["type"] == "helm.sh/release.v1"
        || metadata["labels"]["kube-aggregator.kubernetes.io/automanaged"].is_string()
        || ["ConfigMap kube-root-ca.crt", "ServiceAccount default"].contains(&name(object).as_str())
        || (metadata["annotations"]["helm.sh/hook"].is_string() && has_timer)
}

fn name(object: &Value) -> String {
    [&object["kind"], &object["metadata"]["name"]]
        .map(|it| it.as_str().unwrap_or_default())
        .join(" ")
}

fn parse(manifests: &str) -> Vec<Value> {
    document::read(manifests.as_bytes()).unwrap().into_iter().map(|it| it.value).collect()
}

fn fields(object: &Value) -> BTreeMap<String, Value> {
    let (mut fields, mut pending) = (BTreeMap::new(), vec![(String::new(), object)]);
    while let Some((at, value)) = pending.pop() {
        match value {
            Value::Object(map) if !map.is_empty() => {
                pending.extend(
                    map.iter().map(|(key, it)| (format!("{at}/{}", key.replace('/', "~1")), it)),
                );
            }
            Value::Array(list) if !list.is_empty() => {
                pending.extend(
                    list.iter().enumerate().map(|(index, it)| (format!("{at}/{index}"), it)),
                );
            }
            leaf => drop(fields.insert(at, leaf.clone())),
        }
    }
    fields
}
