//! When OLM's API must not be served.
//!
//! Whoever may write its objects can install any bundle, and so administers the cluster.

use oplift_api::{
    ObjectId,
    json::{items, strings},
    kinds, text,
};
use oplift_format::object::Object;
use serde_json::Value;

use super::observed::WatchedObjects;

/// OLM holds no Lease, so only its Deployments show that it runs.
pub const OLM_DEPLOYMENTS: [&str; 2] = ["olm-operator", "catalog-operator"];

const AGGREGATION_LABELS: [&str; 3] = [
    "rbac.authorization.k8s.io/aggregate-to-admin",
    "rbac.authorization.k8s.io/aggregate-to-edit",
    "rbac.authorization.k8s.io/aggregate-to-view",
];
const SERVED_KINDS: [kinds::Kind; 5] = [
    kinds::CATALOG_SOURCE,
    kinds::CSV,
    kinds::OLM_INSTALL_PLAN,
    kinds::OLM_SUBSCRIPTION,
    kinds::OPERATOR_GROUP,
];
const WRITES: [&str; 5] = ["create", "update", "patch", "delete", "deletecollection"];

#[derive(Debug, thiserror::Error)]
#[error(
    "OLM is running, and it cannot share its API; stop it with `kubectl scale deployment -n {} {} --replicas=0` and wait until its pods are gone, or leave out --olm-api",
    .0.namespace.as_deref().unwrap_or_default(), OLM_DEPLOYMENTS.join(" ")
)]
pub struct OlmRuns(ObjectId);

pub fn running_olm<'a>(objects: impl IntoIterator<Item = &'a Object>) -> Option<OlmRuns> {
    let runs = |object: &&Object| {
        let (id, body) = (object.id(), object.body());
        id.is(kinds::DEPLOYMENT)
            && OLM_DEPLOYMENTS.contains(&id.name.as_str())
            && ["spec", "status"].iter().any(|part| body[part]["replicas"].as_u64() > Some(0))
    };
    objects.into_iter().find(runs).map(|deployment| OlmRuns(deployment.id().clone()))
}

/// Whether a ClusterRole lets the users of any namespace write OLM's kinds, as OLM's own does.
pub fn opens_the_api(role: &Object) -> bool {
    let body = role.body();
    let has_any = |list: &Value, wanted: &[&str]| {
        strings(list).any(|entry| entry == "*" || wanted.contains(&entry))
    };
    let allows_writes = |rule: &Value| {
        has_any(&rule["apiGroups"], &[kinds::group_of(kinds::CSV.api_version)])
            && has_any(&rule["resources"], &SERVED_KINDS.map(|kind| kind.plural))
            && has_any(&rule["verbs"], &WRITES)
    };
    let is_aggregated =
        AGGREGATION_LABELS.iter().any(|key| body["metadata"]["labels"][key] == "true");
    // `admin` and `edit` keep a deleted role's rules until they are aggregated again.
    let is_default = ["admin", "edit", "view"].contains(&role.id().name.as_str());
    (is_aggregated || is_default) && items(&body["rules"]).iter().any(allows_writes)
}

/// Why the objects in this namespace are not acted on, if they are not.
pub(super) fn refusal(observed: &WatchedObjects, namespace: &str) -> Option<String> {
    let listed = &observed.options.namespaces;
    if !listed.is_empty() {
        return (!listed.contains(namespace)).then(|| {
            format!(
                "oplift does not serve this namespace; a cluster administrator can add {namespace} to the controller's --olm-namespaces"
            )
        });
    }
    let open: Vec<&Object> =
        observed.all(kinds::CLUSTER_ROLE).filter(|it| opens_the_api(it)).collect();
    let sources = open.iter().filter(|role| role.body()["aggregationRule"].is_null());
    let names: Vec<&str> = sources.map(|role| role.id().name.as_str()).collect();
    let advice = match names[..] {
        _ if open.is_empty() => return None,
        [] => "wait until Kubernetes has updated the roles admin and edit".into(),
        _ => format!(
            "review the Subscriptions that exist, and delete the ClusterRole {}",
            text::some_of(names)
        ),
    };
    Some(format!(
        "oplift does not serve OLM's API while the editors of any namespace may write it, since they could install any operator. A cluster administrator can {advice}, or list the namespaces to serve with the controller's --olm-namespaces"
    ))
}

/// The same for a CatalogSource. Every namespace that is served needs the global ones.
pub(super) fn source_refusal(observed: &WatchedObjects, namespace: &str) -> Option<String> {
    let options = &observed.options;
    let is_implied = !options.namespaces.is_empty() && namespace == options.global_namespace;
    if is_implied { None } else { refusal(observed, namespace) }
}
