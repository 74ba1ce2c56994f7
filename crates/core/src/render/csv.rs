//! Renders a registry+v1 bundle into the objects that OLM would create for its CSV.

use std::collections::BTreeSet;

use oplift_api::{json::Edit, kinds};
use oplift_format::{
    bundle::{
        Bundle,
        csv::{Csv, Deployment},
    },
    object::Object,
};
use serde_json::{Value, json};

use super::{
    Error, RenderInput, config::replace_or_add, instance::Instance, kube_system, normalize, rbac,
    serving,
};
use crate::installer_labels::{CONDITION_VARIABLE, TARGET_NAMESPACES};

/// If two returned objects have the same id, the later one takes precedence.
pub fn objects(
    bundle: &Bundle,
    csv: &Csv,
    mut shipped: Vec<Object>,
    input: RenderInput<'_>,
) -> Result<Vec<Object>, Error> {
    let instance = Instance {
        package: bundle.package(),
        csv,
        namespace: input.namespace,
        watched: watched(csv, input)?,
    };
    for object in &mut shipped {
        if object.id().namespace.is_some() && !kube_system::binds_built_in_role(object) {
            object.set_namespace(Some(input.namespace));
        }
    }
    let mut objects = rbac::accounts(&instance);
    objects.append(&mut shipped);
    objects.extend(rbac::grants(&instance));
    objects.extend(rbac::user_roles(&instance));
    objects.extend(csv.deployments().iter().map(|entry| deployment(&instance, entry)));
    objects.extend(operator_condition(&instance));
    serving::add(&instance, input.certificates, input.names, &mut objects);
    objects.iter_mut().for_each(normalize::as_olm_decodes);
    Ok(objects)
}

fn watched<'a>(csv: &Csv, input: RenderInput<'a>) -> Result<BTreeSet<&'a str>, Error> {
    let own = input.namespace;
    let mut watched: BTreeSet<&str> =
        input.spec.watch_namespaces.iter().map(String::as_str).collect();
    if watched.is_empty() && !csv.supports("AllNamespaces") {
        watched.insert(own);
    }
    let needed: &[&'static str] = match (watched.len(), watched.contains(own)) {
        (0, _) => &[],
        (1, true) => &["OwnNamespace"],
        (1, false) => &["SingleNamespace"],
        (_, true) => &["MultiNamespace", "OwnNamespace"],
        (_, false) => &["MultiNamespace"],
    };
    match needed.iter().find(|mode| !csv.supports(mode)) {
        None => Ok(watched),
        Some(mode) => {
            let supported = csv.spec.install_modes.iter().filter(|mode| mode.supported);
            Err(Error::UnsupportedInstallMode {
                csv: csv.name.clone(),
                mode,
                watched: watched.into_iter().map(String::from).collect(),
                supported: supported.map(|mode| mode.name.clone()).collect(),
            })
        }
    }
}

fn deployment(instance: &Instance<'_>, entry: &Deployment) -> Object {
    let mut spec = entry.spec.clone();
    spec.set(&["revisionHistoryLimit"], 1);
    // Operators read these through the downward API.
    let targets = instance.watched.iter().copied().collect::<Vec<_>>().join(",");
    let conventional = [
        ("olm.operatorGroup", instance.package),
        ("olm.operatorNamespace", instance.namespace),
        (TARGET_NAMESPACES, &targets),
    ];
    let inherited =
        instance.csv.annotations.iter().map(|(key, value)| (key.as_str(), value.as_str()));
    for (key, value) in inherited.chain(conventional) {
        spec.set(&["template", "metadata", "annotations", key], value);
    }
    for container in spec.each(&["template", "spec", "containers", "*"]) {
        let condition = json!({"name": CONDITION_VARIABLE, "value": instance.csv.name});
        replace_or_add(container.list(&["env"]), condition);
    }
    let body = json!({"metadata": {"labels": entry.label}, "spec": spec});
    Object::generated(instance.id(kinds::DEPLOYMENT, &entry.name), body)
}

/// The OperatorCondition in which an operator can set `Upgradeable=False`, and the Role that lets
/// it. The RBAC check recognises that Role by its name, so that a new version is no change of
/// permissions.
fn operator_condition(instance: &Instance<'_>) -> Vec<Object> {
    let deployments = instance.csv.deployments();
    if deployments.is_empty() {
        return Vec::new();
    }
    let name = &instance.csv.name;
    let accounts: BTreeSet<&str> = deployments.iter().map(Deployment::account).collect();
    let names: Vec<&String> = deployments.iter().map(|deployment| &deployment.name).collect();
    let body = json!({"spec": {"deployments": names, "serviceAccounts": accounts}});
    let rules: [Value; 1] = [json!({
        "apiGroups": ["operators.coreos.com"],
        "resources": ["operatorconditions"],
        "resourceNames": [name],
        "verbs": ["get", "update", "patch"],
    })];
    let mut objects =
        Vec::from(rbac::grant(instance, Some(instance.namespace), name, &accounts, &rules));
    objects.push(Object::generated(instance.id(kinds::OPERATOR_CONDITION, name), body));
    objects
}
