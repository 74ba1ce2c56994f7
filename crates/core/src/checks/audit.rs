//! Summarises an operator's permissions and fail-closed webhooks for `oplift audit`.

use std::collections::BTreeSet;

use oplift_api::{
    Class,
    json::{items, strings, text},
};
use oplift_format::object::Object;
use serde::Serialize;
use serde_json::Value;

use super::rbac::{Escalation, OperatorIdentity, Permission, Permissions};

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Audit {
    pub rights: Vec<Permission>,
    /// The permissions that are equivalent to cluster-admin.
    #[serde(rename = "takeovers")]
    pub escalations: Vec<Escalation>,
    pub failing_closed: Vec<ClosedWebhook>,
    pub notes: Vec<String>,
}

/// A webhook that refuses these requests whenever the operator is down.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClosedWebhook {
    pub name: String,
    pub requests: Vec<String>,
    pub all_namespaces: bool,
}

/// `others` are the roles that the operator's bindings name and that are not its own.
pub fn audit(objects: &[Object], others: &[Object], operator: &OperatorIdentity<'_>) -> Audit {
    let permissions = Permissions::from_objects(objects, others);
    let known = |role: &_| objects.iter().chain(others).any(|object| object.id() == role);
    let unknown = objects
        .iter()
        .filter_map(oplift_format::object::rbac::bound_role)
        .filter(|role| !known(role));
    let mut notes: Vec<String> = unknown
        .collect::<BTreeSet<_>>()
        .iter()
        .map(|role| format!("It is also bound to {role}, whose rules only a cluster knows."))
        .collect();
    if let Some(variable) = watch_variable(objects)
        && permissions.spans_namespaces()
    {
        notes.push(format!("It reads {variable}. That variable alone does not narrow its permissions: only spec.watchNamespaces does."));
    }
    let configurations = objects.iter().filter(|object| object.class() == Class::Webhooks);
    let closed = configurations
        .flat_map(|object| items(&object.body()["webhooks"]))
        .filter(|entry| entry["failurePolicy"] != "Ignore");
    let describe = |entry: &Value| {
        let joined = |list: &Value| strings(list).collect::<Vec<_>>().join(",");
        let request = |rule: &Value| {
            format!("{} of {}", joined(&rule["operations"]), joined(&rule["resources"]))
        };
        ClosedWebhook {
            name: text(&entry["name"]).into(),
            requests: items(&entry["rules"]).iter().map(request).collect(),
            all_namespaces: entry["namespaceSelector"]
                .as_object()
                .is_none_or(serde_json::Map::is_empty),
        }
    };
    Audit {
        rights: permissions.permissions(),
        escalations: permissions.escalations(operator),
        failing_closed: closed.map(describe).collect(),
        notes,
    }
}

fn watch_variable(objects: &[Object]) -> Option<&str> {
    let workloads = objects.iter().filter(|object| object.class() == Class::Workload);
    let containers = workloads
        .flat_map(|workload| items(&workload.body()["spec"]["template"]["spec"]["containers"]));
    let mut names = containers
        .flat_map(|container| items(&container["env"]))
        .map(|variable| text(&variable["name"]));
    names.find(|name| name.contains("WATCH") && name.contains("NAMESPACE"))
}
