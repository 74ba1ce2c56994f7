//! Resolves list items that repeat a key. A create accepts them, and a server-side apply does not.

use std::collections::{BTreeMap, BTreeSet};

use oplift_api::{
    json::{Edit, items, text},
    kinds,
};
use oplift_format::{
    bundle::images::{CONTAINERS, pod_path},
    object::Object,
};
use serde_json::{Value, json};

use super::variables;

/// Where a container can refer to one of its ports by name.
const PORT_USERS: [&[&str]; 5] = [
    &["livenessProbe"],
    &["readinessProbe"],
    &["startupProbe"],
    &["lifecycle", "postStart"],
    &["lifecycle", "preStop"],
];

/// Port numbers by name.
type Ports = BTreeMap<String, Value>;

pub fn resolve(objects: &mut [Object]) {
    let mut unnamed = Vec::new();
    for object in objects.iter_mut() {
        let id = object.id().clone();
        let body = object.body_mut();
        keep_last(body, &["metadata", "finalizers"], Value::to_string);
        if id.is(kinds::SERVICE_ACCOUNT) {
            keep_last_reference(body, "secrets");
        } else if id.is(kinds::CRD) {
            let schemas = body.each(&["spec", "versions", "*", "schema", "openAPIV3Schema"]);
            schemas.into_iter().for_each(drop_repeated_rules);
        }
        let Some(path @ [template @ .., _]) = pod_path(&id) else { continue };
        let labels = template.iter().fold(&*body, |it, key| &it[key])["metadata"]["labels"].clone();
        for pod in body.each(path) {
            unnamed.push((id.namespace.clone(), labels.clone(), resolve_in_pod(pod)));
        }
    }
    for (namespace, labels, ports) in unnamed {
        let selects_pod = |service: &&mut Object| {
            let selector = service.body()["spec"]["selector"].as_object();
            service.id().is(kinds::SERVICE)
                && service.id().namespace == namespace
                && selector.is_some_and(|it| it.iter().all(|(key, value)| labels[key] == *value))
        };
        for service in objects.iter_mut().filter(selects_pod) {
            refer_by_number(service.body_mut(), &["spec", "ports", "*", "targetPort"], &ports);
        }
    }
}

/// An apply does not look inside `items` or `additionalProperties`.
fn drop_repeated_rules(schema: &mut Value) {
    keep_last(schema, &["x-kubernetes-validations"], |it| text(&it["rule"]).into());
    if let Some(Value::Object(fields)) = schema.get_mut("properties") {
        fields.values_mut().for_each(drop_repeated_rules);
    }
}

/// Returns the ports that lost their name.
fn resolve_in_pod(pod: &mut Value) -> Ports {
    keep_last_reference(pod, "imagePullSecrets");
    merge_host_aliases(pod);
    let mut all = Ports::new();
    for kind in CONTAINERS {
        for container in pod.each(&[kind, "*"]) {
            if let Some(Value::Array(list)) = container.get_mut("env") {
                variables::drop_repeats(list);
            }
            all.extend(drop_repeated_ports(container));
        }
    }
    all
}

fn drop_repeated_ports(container: &mut Value) -> Ports {
    let dropped = keep_last(container, &["ports"], |port| {
        format!("{}/{}", port["containerPort"], port["protocol"].as_str().unwrap_or("TCP"))
    });
    let is_kept = |name: &&str| items(&container["ports"]).iter().any(|it| it["name"] == *name);
    let lost_name = |port: &Value| {
        let name = port["name"].as_str().filter(|name| !is_kept(name))?;
        Some((name.to_owned(), port["containerPort"].clone()))
    };
    let unnamed: Ports = dropped.iter().filter_map(lost_name).collect();
    for user in PORT_USERS {
        for action in ["httpGet", "tcpSocket"] {
            refer_by_number(container, &[user, &[action, "port"]].concat(), &unnamed);
        }
    }
    unnamed
}

fn refer_by_number(value: &mut Value, path: &[&str], ports: &Ports) {
    for port in value.each(path) {
        if let Some(number) = port.as_str().and_then(|name| ports.get(name)) {
            port.clone_from(number);
        }
    }
}

/// Each entry is a line of `/etc/hosts`, so a repeated address adds names.
fn merge_host_aliases(pod: &mut Value) {
    let Some(Value::Array(aliases)) = pod.get_mut("hostAliases") else { return };
    for alias in std::mem::take(aliases) {
        match aliases.iter_mut().find(|first| first["ip"] == alias["ip"]) {
            Some(first) => first.list(&["hostnames"]).extend_from_slice(items(&alias["hostnames"])),
            None => aliases.push(alias),
        }
    }
}

/// Charts leave a reference without a name where a value is unset, and an apply needs the key.
fn keep_last_reference(parent: &mut Value, list: &str) {
    for reference in parent.each(&[list, "*"]) {
        if reference.is_null() || *reference == json!({}) {
            *reference = json!({"name": ""});
        }
    }
    keep_last(parent, &[list], |reference| text(&reference["name"]).into());
}

/// Returns the items that were dropped.
fn keep_last(parent: &mut Value, path: &[&str], key: impl Fn(&Value) -> String) -> Vec<Value> {
    let Some(Value::Array(list)) = parent.each(path).pop() else { return Vec::new() };
    let mut seen = BTreeSet::new();
    list.reverse();
    let dropped = list.extract_if(.., |item| !seen.insert(key(item))).collect();
    list.reverse();
    dropped
}

#[cfg(test)]
mod tests {
    use oplift_format::testing::objects;

    use super::*;

    fn resolved(manifests: &str) -> Vec<Object> {
        let mut all = objects(manifests);
        resolve(&mut all);
        all
    }

    #[test]
    fn every_kind_of_pod_template_is_covered() {
        let written = "{imagePullSecrets: [{name: a}, {}, {name: a}, null], hostAliases: [{ip: x, hostnames: [a]}, {ip: x, hostnames: [b]}],
            initContainers: [{env: [{name: A, value: old}, {name: A, value: new}]}]}";
        let expected =
            "{imagePullSecrets: [{name: a}, {name: ''}], hostAliases: [{ip: x, hostnames: [a, b]}],
            initContainers: [{env: [{name: A, value: new}]}]}";
        let template = "spec: {template: {spec: POD}}";
        for (api, kind, fields) in [
            ("v1", "Pod", "spec: POD"),
            ("v1", "PodTemplate", "template: {spec: POD}"),
            ("v1", "ReplicationController", template),
            ("apps/v1", "ReplicaSet", template),
            ("apps/v1", "DaemonSet", template),
            ("batch/v1", "Job", template),
            ("batch/v1", "CronJob", "spec: {jobTemplate: {spec: {template: {spec: POD}}}}"),
        ] {
            let text =
                format!("{{apiVersion: {api}, kind: {kind}, metadata: {{name: a}}, {fields}}}");
            assert_eq!(
                resolved(&text.replace("POD", written)),
                objects(&text.replace("POD", expected))
            );
        }
    }

    #[test]
    fn a_port_that_loses_its_name_is_referred_to_by_number() {
        let manifests = |repeat: &str, port: &str| {
            format!(
                "{{apiVersion: v1, kind: Pod, metadata: {{name: a, labels: {{app: a}}}}, spec: {{containers: [{{
                  ports: [{repeat} {{containerPort: 80, name: metrics}}, {{containerPort: 80, protocol: UDP}}],
                  readinessProbe: {{httpGet: {{port: {port}}}}}}}]}}}}\n---
                 {{apiVersion: v1, kind: Service, metadata: {{name: a}}, spec: {{selector: {{app: a}}, ports: [{{targetPort: {port}}}]}}}}\n---
                 {{apiVersion: v1, kind: Service, metadata: {{name: b}}, spec: {{selector: {{app: b}}, ports: [{{targetPort: web}}]}}}}"
            )
        };
        let written = manifests("{containerPort: 80, protocol: TCP, name: web},", "web");
        assert_eq!(resolved(&written), objects(&manifests("", "80")));
    }
}
