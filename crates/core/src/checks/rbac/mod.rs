//! What an operator's roles allow.

mod escalation;

use std::collections::BTreeSet;

use oplift_format::object::rbac::bound_role;
use serde::Serialize;
use serde_json::Value;

pub use self::escalation::{Escalation, OperatorIdentity, changes};
use oplift_api::{
    json::{items, strings, text},
    kinds,
    text::some_of,
};
use oplift_format::object::Object;

const ANY: &str = "*";
const RBAC: &str = "rbac.authorization.k8s.io";

/// One verb on one resource. Any part may be `*`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Grant {
    /// `None` for the whole cluster.
    namespace: Option<String>,
    group: String,
    resource: String,
    /// `None` for any object.
    name: Option<String>,
    verb: String,
}

/// All that the subjects of some bindings may do.
#[derive(Debug, Clone, Default)]
pub struct Permissions(BTreeSet<Grant>);

/// The verbs on one resource in one place.
#[derive(Debug, Clone, Serialize)]
pub struct Permission {
    /// Absent for the whole cluster.
    pub namespace: Option<String>,
    pub resource: String,
    pub verbs: Vec<String>,
}

impl Permissions {
    /// What the bindings among `own` grant. Roles are looked for there first, then in `others`.
    pub fn from_objects(own: &[Object], others: &[Object]) -> Self {
        let roles = || {
            own.iter().chain(
                others.iter().filter(|other| own.iter().all(|object| object.id() != other.id())),
            )
        };
        let mut grants = BTreeSet::new();
        for binding in own.iter().filter(|binding| !items(&binding.body()["subjects"]).is_empty()) {
            let Some(role) =
                bound_role(binding).and_then(|id| roles().find(|role| *role.id() == id))
            else {
                continue;
            };
            let parts = roles().filter(|part| part.id() == role.id() || aggregates(role, part));
            let rules = parts.flat_map(|part| items(&part.body()["rules"]));
            grants.extend(rules.flat_map(|rule| expand(rule, binding.id().namespace.as_ref())));
        }
        Self(grants)
    }

    fn beyond(&self, other: &Self) -> Vec<&Grant> {
        self.0.iter().filter(|grant| !other.0.iter().any(|held| held.covers(grant))).collect()
    }

    pub fn permissions(&self) -> Vec<Permission> {
        permissions(&Vec::from_iter(&self.0))
    }

    /// Whether it reaches into namespaces in general, as far as the core kinds tell.
    pub fn spans_namespaces(&self) -> bool {
        self.0.iter().any(|grant| {
            grant.namespace.is_none()
                && ["configmaps", "pods", "secrets"]
                    .iter()
                    .any(|core| includes(&grant.resource, core))
        })
    }
}

impl Grant {
    fn covers(&self, other: &Self) -> bool {
        includes(&self.verb, &other.verb)
            && includes(&self.resource, &other.resource)
            && includes(&self.group, &other.group)
            && self.reaches_as_far_as(other)
            && (self.name.is_none() || self.name == other.name)
    }

    fn reaches_as_far_as(&self, other: &Self) -> bool {
        (self.namespace.is_none() || self.namespace == other.namespace)
            && (self.name.is_none() || other.name.is_some())
    }
}

/// RBAC's matching: `*`, and `*/sub` for a subresource of anything.
fn includes(pattern: &str, word: &str) -> bool {
    pattern == ANY
        || pattern == word
        || pattern
            .strip_prefix(ANY)
            .is_some_and(|suffix| suffix.starts_with('/') && word.ends_with(suffix))
}

fn aggregates(role: &Object, part: &Object) -> bool {
    let labels = &part.body()["metadata"]["labels"];
    let meets = |term: &Value| {
        let value = labels[text(&term["key"])].as_str();
        let is_among = strings(&term["values"]).any(|listed| Some(listed) == value);
        match text(&term["operator"]) {
            "In" => is_among,
            "NotIn" => !is_among,
            operator => value.is_some() == (operator == "Exists"),
        }
    };
    let selects = |selector: &Value| {
        let mut required = selector["matchLabels"].as_object().into_iter().flatten();
        required.all(|(key, value)| labels[key] == *value)
            && items(&selector["matchExpressions"]).iter().all(meets)
    };
    part.id().is(kinds::CLUSTER_ROLE)
        && items(&role.body()["aggregationRule"]["clusterRoleSelectors"]).iter().any(selects)
}

fn expand(rule: &Value, namespace: Option<&String>) -> Vec<Grant> {
    let mut names: Vec<Option<String>> =
        strings(&rule["resourceNames"]).map(|name| Some(name.into())).collect();
    if names.is_empty() {
        names.push(None);
    }
    let mut grants = Vec::new();
    for group in strings(&rule["apiGroups"]) {
        for resource in strings(&rule["resources"]) {
            for verb in strings(&rule["verbs"]) {
                let grant = |name: &Option<String>| Grant {
                    namespace: namespace.cloned(),
                    group: group.into(),
                    resource: resource.into(),
                    name: name.clone(),
                    verb: verb.into(),
                };
                grants.extend(names.iter().map(grant));
            }
        }
    }
    grants
}

fn permissions(grants: &[&Grant]) -> Vec<Permission> {
    let permission = |same: &[&Grant]| {
        let Grant { namespace, group, resource, name, .. } = same[0];
        let (whole, part) = resource.split_at(resource.find('/').unwrap_or(resource.len()));
        let name = name.as_ref().map(|name| format!(" named {name}")).unwrap_or_default();
        Permission {
            namespace: namespace.clone(),
            resource: format!("{}{part}{name}", format!("{whole}.{group}").trim_end_matches('.')),
            verbs: same.iter().map(|grant| grant.verb.clone()).collect(),
        }
    };
    grants
        .chunk_by(|a, b| {
            (&a.namespace, &a.group, &a.resource, &a.name)
                == (&b.namespace, &b.group, &b.resource, &b.name)
        })
        .map(permission)
        .collect()
}

/// Like `get/list on deployments.apps in team`.
fn listed(grants: &[&Grant]) -> String {
    some_of(permissions(grants).into_iter().map(|Permission { namespace, resource, verbs }| {
        format!(
            "{} on {resource} {}",
            verbs.join("/"),
            namespace.map_or("cluster-wide".into(), |name| format!("in {name}"))
        )
    }))
}
