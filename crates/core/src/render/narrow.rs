//! Restricts a plain bundle that was written for a whole cluster to some namespaces.

use std::collections::BTreeSet;

use oplift_api::{
    Class, ObjectId,
    json::{Edit, items, strings, text},
    kinds,
};
use oplift_format::object::{Crd, Object, rbac::bound_role};
use serde_json::{Value, json};

use super::{Error, config::replace_or_add, rbac::role_ref};

/// This role allows only token and access reviews, which are cluster-scoped.
const AUTH_DELEGATOR_ROLE: &str = "system:auth-delegator";

pub struct WatchScope<'a> {
    /// The environment variable from which the operator reads its namespaces.
    pub variable: &'a str,
    pub operator_namespace: &'a str,
    pub watched: BTreeSet<&'a str>,
    pub crds: &'a [Crd],
}

pub fn narrowed(objects: &[Object], scope: &WatchScope<'_>) -> Result<Vec<Object>, Error> {
    let mut narrowed = Vec::new();
    for mut object in objects.iter().cloned() {
        match object.class() {
            Class::Workload => {
                let variable = json!({"name": scope.variable, "value": scope.watched.iter().copied().collect::<Vec<_>>().join(",")});
                for container in
                    object.body_mut().each(&["spec", "template", "spec", "containers", "*"])
                {
                    replace_or_add(container.list(&["env"]), variable.clone());
                }
            }
            Class::Webhooks => {
                for entry in object.body_mut().each(&["webhooks", "*"]) {
                    let among = among_namespaces(&scope.watched);
                    entry.list(&["namespaceSelector", "matchExpressions"]).push(among);
                }
            }
            _ if object.id().is(kinds::CLUSTER_ROLE_BINDING)
                && object.body()["roleRef"]["name"] != AUTH_DELEGATOR_ROLE =>
            {
                narrowed.extend(split(&object, objects, scope)?);
                continue;
            }
            _ => {}
        }
        narrowed.push(object);
    }
    Ok(narrowed)
}

/// A `namespaceSelector` expression that matches only these namespaces.
pub fn among_namespaces(names: &BTreeSet<&str>) -> Value {
    json!({"key": "kubernetes.io/metadata.name", "operator": "In", "values": names})
}

/// Replaces a ClusterRoleBinding with a RoleBinding in each namespace. Only the role's rules on
/// cluster-scoped resources stay cluster-wide.
fn split(
    binding: &Object,
    objects: &[Object],
    scope: &WatchScope<'_>,
) -> Result<Vec<Object>, Error> {
    let role = bound_role(binding).and_then(|id| objects.iter().find(|object| *object.id() == id));
    let role = role.filter(|role| role.body()["aggregationRule"].is_null()).ok_or_else(|| {
        let name = text(&binding.body()["roleRef"]["name"]);
        Error::RoleNotInBundle { binding: Box::new(binding.id().clone()), role: name.into() }
    })?;
    let name = format!("oplift:{}", binding.id().name);
    let bind = |kind, namespace, role: &str| {
        let reference = role_ref(&ObjectId::new(kinds::CLUSTER_ROLE, None, role));
        Object::generated(
            ObjectId::new(kind, namespace, &name),
            json!({"roleRef": reference, "subjects": binding.body()["subjects"]}),
        )
    };
    let namespaces = &scope.watched | &[scope.operator_namespace].into();
    let mut objects: Vec<Object> = namespaces
        .into_iter()
        .map(|namespace| bind(kinds::ROLE_BINDING, Some(namespace), &role.id().name))
        .collect();
    let rules: Vec<Value> = items(&role.body()["rules"])
        .iter()
        .flat_map(|rule| cluster_scoped_part(rule, scope.crds))
        .collect();
    if !rules.is_empty() {
        objects.push(Object::generated(
            ObjectId::new(kinds::CLUSTER_ROLE, None, &name),
            json!({"rules": rules}),
        ));
        objects.push(bind(kinds::CLUSTER_ROLE_BINDING, None, &name));
    }
    Ok(objects)
}

/// A resource of unknown scope is treated as namespaced, because a missing permission gets noticed
/// and an excess one does not. Rules stay untyped to keep any unknown fields.
fn cluster_scoped_part(rule: &Value, crds: &[Crd]) -> Vec<Value> {
    if !rule["nonResourceURLs"].is_null() {
        return vec![rule.clone()];
    }
    let own = crds
        .iter()
        .filter(|crd| !crd.namespaced)
        .map(|crd| (crd.group.as_str(), crd.plural.as_str()));
    let part = |(group, plurals): (&str, &str)| {
        let matches = |plural: &str| -> Vec<String> {
            let named = strings(&rule["resources"])
                .filter(|resource| resource.split('/').next() == Some(plural) || *resource == "*");
            named.map(|resource| if resource == "*" { plural } else { resource }.into()).collect()
        };
        let resources: Vec<String> = plurals.split(' ').flat_map(matches).collect();
        let mut part = rule.clone();
        part.set(&["apiGroups"], json!([group]));
        part.set(&["resources"], json!(resources));
        (strings(&rule["apiGroups"]).any(|named| named == group || named == "*")
            && !resources.is_empty())
        .then_some(part)
    };
    kinds::CLUSTER_SCOPED_PLURALS.into_iter().chain(own).filter_map(part).collect()
}
