//! Renders the ServiceAccounts, roles and bindings of a registry+v1 bundle. They are named after
//! the package and the account, so an upgrade updates them in place.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::rbac::v1::{PolicyRule, RoleRef, Subject};
use oplift_api::{ObjectId, json, kinds};
use oplift_format::{bundle::csv::StrategyPermissions, object::Object};
use serde_json::{Value, json};

use super::instance::Instance;

pub fn accounts(instance: &Instance<'_>) -> Vec<Object> {
    let strategy = &instance.csv.spec.install.spec;
    let permitted = strategy.permissions.iter().chain(&strategy.cluster_permissions);
    let names: BTreeSet<&str> =
        permitted.map(StrategyPermissions::account).filter(|name| *name != "default").collect();
    let account = |name| Object::generated(instance.id(kinds::SERVICE_ACCOUNT, name), json!({}));
    names.into_iter().map(account).collect()
}

/// `permissions` apply in the watched namespaces and the operator's own, and `clusterPermissions`
/// in all.
pub fn grants(instance: &Instance<'_>) -> Vec<Object> {
    let strategy = &instance.csv.spec.install.spec;
    let mut namespaced = by_account(&strategy.permissions);
    let mut cluster_wide = by_account(&strategy.cluster_permissions);
    if instance.watched.is_empty() {
        for (account, rules) in std::mem::take(&mut namespaced) {
            let namespaces =
                json::to_value(&policy_rule("", "namespaces", &["get", "list", "watch"]));
            cluster_wide.entry(account).or_default().extend(rules.into_iter().chain([namespaces]));
        }
    }
    let mut objects = Vec::new();
    for (account, rules) in &cluster_wide {
        objects.extend(grant(instance, None, account, &[*account].into(), rules));
    }
    for namespace in &instance.watched | &[instance.namespace].into() {
        for (account, rules) in &namespaced {
            objects.extend(grant(instance, Some(namespace), account, &[*account].into(), rules));
        }
    }
    objects
}

fn by_account(permissions: &[StrategyPermissions]) -> BTreeMap<&str, Vec<Value>> {
    let mut rules: BTreeMap<&str, Vec<Value>> = BTreeMap::new();
    for permission in permissions {
        rules.entry(permission.account()).or_default().extend_from_slice(&permission.rules);
    }
    rules
}

/// A role and its binding: in a namespace, or cluster-wide.
pub fn grant(
    instance: &Instance<'_>,
    namespace: Option<&str>,
    purpose: &str,
    accounts: &BTreeSet<&str>,
    rules: &[Value],
) -> [Object; 2] {
    let kind = if namespace.is_some() { kinds::ROLE } else { kinds::CLUSTER_ROLE };
    let role = ObjectId::new(kind, namespace, &name(instance, purpose));
    let binding = binding(instance, namespace, purpose, &role, accounts);
    [Object::generated(role, json!({"rules": rules})), binding]
}

pub fn binding(
    instance: &Instance<'_>,
    namespace: Option<&str>,
    purpose: &str,
    role: &ObjectId,
    accounts: &BTreeSet<&str>,
) -> Object {
    let kind = if namespace.is_some() { kinds::ROLE_BINDING } else { kinds::CLUSTER_ROLE_BINDING };
    let subjects: Vec<Subject> = accounts
        .iter()
        .map(|&name| Subject {
            kind: kinds::SERVICE_ACCOUNT.name.into(),
            name: name.into(),
            namespace: Some(instance.namespace.into()),
            api_group: None,
        })
        .collect();
    let body = json!({"roleRef": role_ref(role), "subjects": subjects});
    Object::generated(ObjectId::new(kind, namespace, &name(instance, purpose)), body)
}

/// Adds the operator's own APIs to Kubernetes' `admin`, `edit` and `view` roles.
pub fn user_roles(instance: &Instance<'_>) -> Vec<Object> {
    let spec = &instance.csv.spec;
    let crds = spec.crds.owned.iter().filter_map(|api| api.name.split_once('.'));
    let aggregated =
        spec.api_services.owned.iter().map(|api| (api.name.as_str(), api.group.as_str()));
    let owned: BTreeSet<(&str, &str)> = crds.chain(aggregated).collect();
    let crd_names: BTreeSet<&String> = spec.crds.owned.iter().map(|api| &api.name).collect();
    if owned.is_empty() {
        return Vec::new();
    }
    let role = |(level, verbs): (&str, &[&str])| {
        let mut rules: Vec<PolicyRule> =
            owned.iter().map(|(plural, group)| policy_rule(group, plural, verbs)).collect();
        if level == "view" && !crd_names.is_empty() {
            rules.push(PolicyRule {
                resource_names: Some(crd_names.iter().copied().cloned().collect()),
                ..policy_rule("apiextensions.k8s.io", "customresourcedefinitions", &["get"])
            });
        }
        let labels = json!({format!("rbac.authorization.k8s.io/aggregate-to-{level}"): "true"});
        let id =
            ObjectId::new(kinds::CLUSTER_ROLE, None, &name(instance, &format!("users:{level}")));
        Object::generated(id, json!({"metadata": {"labels": labels}, "rules": rules}))
    };
    let levels: [(&str, &[&str]); 3] = [
        ("admin", &["*"]),
        ("edit", &["create", "update", "patch", "delete"]),
        ("view", &["get", "list", "watch"]),
    ];
    levels.into_iter().map(role).collect()
}

fn name(instance: &Instance<'_>, purpose: &str) -> String {
    format!("oplift:{}:{purpose}", instance.package)
}

fn policy_rule(group: &str, resource: &str, verbs: &[&str]) -> PolicyRule {
    PolicyRule {
        api_groups: Some(vec![group.into()]),
        resources: Some(vec![resource.into()]),
        verbs: verbs.iter().map(|&verb| verb.into()).collect(),
        ..PolicyRule::default()
    }
}

pub fn role_ref(role: &ObjectId) -> RoleRef {
    RoleRef { api_group: role.group().into(), kind: role.kind.clone(), name: role.name.clone() }
}
