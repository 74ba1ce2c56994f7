//! Computes the permissions that an operator's roles and bindings grant.

mod escalation;

use std::collections::BTreeSet;

use k8s_openapi::api::rbac::v1::{AggregationRule, PolicyRule};
use kube_core::{Selector, SelectorExt};
use oplift_api::{
    json::{self, items},
    kinds,
    text::some_of,
};
use oplift_format::object::{Object, rbac::bound_role};
use serde::{Deserialize, Serialize};

pub use self::escalation::{Escalation, OperatorIdentity, changes};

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

/// Everything that the subjects of a set of bindings may do.
#[derive(Debug, Clone, Default)]
pub struct Permissions {
    grants: BTreeSet<Grant>,
    /// The grants that come from the bundle's rules, without those that oplift generates for each version.
    requested: BTreeSet<Grant>,
}

/// The verbs allowed on one resource, in one namespace or cluster-wide.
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
        let mut permissions = Self::default();
        for binding in own.iter().filter(|binding| !items(&binding.body()["subjects"]).is_empty()) {
            let Some(role) =
                bound_role(binding).and_then(|id| roles().find(|role| *role.id() == id))
            else {
                continue;
            };
            let selectors = aggregation_selectors(role);
            for source in roles()
                .filter(|source| source.id() == role.id() || is_aggregated(source, &selectors))
            {
                for grant in policy_rules(source)
                    .flat_map(|rule| expand(&rule, binding.id().namespace.as_ref()))
                {
                    if !grant.is_generated_per_version(source) {
                        permissions.requested.insert(grant.clone());
                    }
                    permissions.grants.insert(grant);
                }
            }
        }
        permissions
    }

    /// The bundle's grants that `other` does not cover.
    fn not_covered_by(&self, other: &Self) -> Vec<&Grant> {
        self.requested
            .iter()
            .filter(|grant| !other.grants.iter().any(|held| held.covers(grant)))
            .collect()
    }

    pub fn permissions(&self) -> Vec<Permission> {
        permissions(&Vec::from_iter(&self.grants))
    }

    /// Whether ConfigMaps, Pods or Secrets can be accessed in all namespaces.
    pub fn spans_namespaces(&self) -> bool {
        self.grants.iter().any(|grant| {
            grant.namespace.is_none()
                && ["configmaps", "pods", "secrets"]
                    .iter()
                    .any(|core| includes(&grant.resource, core))
        })
    }
}

impl Grant {
    /// Whether this is the access to the operator's own OperatorCondition. That object and the Role
    /// that oplift generates for it are named after the CSV, so both change with every version.
    fn is_generated_per_version(&self, role: &Object) -> bool {
        let Some(name) = &self.name else { return false };
        let role = role.id();
        self.group == "operators.coreos.com"
            && self.resource == "operatorconditions"
            && role.is(kinds::ROLE)
            && role.name.starts_with("oplift:")
            && role.name.ends_with(&format!(":{name}"))
    }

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

/// Rules that do not decode are skipped: the API server rejects them, so they grant nothing.
fn policy_rules(role: &Object) -> impl Iterator<Item = PolicyRule> {
    items(&role.body()["rules"]).iter().filter_map(|rule| PolicyRule::deserialize(rule).ok())
}

fn aggregation_selectors(role: &Object) -> Vec<Selector> {
    let rule = AggregationRule::deserialize(&role.body()["aggregationRule"]).unwrap_or_default();
    let selectors = rule.cluster_role_selectors.into_iter().flatten();
    selectors.filter_map(|selector| Selector::try_from(selector).ok()).collect()
}

fn is_aggregated(role: &Object, selectors: &[Selector]) -> bool {
    if selectors.is_empty() || !role.id().is(kinds::CLUSTER_ROLE) {
        return false;
    }
    let labels = json::metadata(role.body()).labels.unwrap_or_default();
    selectors.iter().any(|selector| selector.matches(&labels))
}

fn expand(rule: &PolicyRule, namespace: Option<&String>) -> Vec<Grant> {
    let mut names: Vec<Option<String>> =
        rule.resource_names.iter().flatten().cloned().map(Some).collect();
    if names.is_empty() {
        names.push(None);
    }
    let mut grants = Vec::new();
    for group in rule.api_groups.iter().flatten() {
        for resource in rule.resources.iter().flatten() {
            for verb in &rule.verbs {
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
            a.namespace == b.namespace
                && a.group == b.group
                && a.resource == b.resource
                && a.name == b.name
        })
        .map(permission)
        .collect()
}

/// Formats grants like `get/list on deployments.apps in team`.
fn describe_grants(grants: &[&Grant]) -> String {
    some_of(permissions(grants).into_iter().map(|Permission { namespace, resource, verbs }| {
        format!(
            "{} on {resource} {}",
            verbs.join("/"),
            namespace.map_or("cluster-wide".into(), |name| format!("in {name}"))
        )
    }))
}
