//! Applies `spec.config` to rendered objects, with OLM's merge rules. A setting that cannot take
//! effect is an error.

mod arguments;
mod patches;
#[cfg(test)]
mod tests;

use oplift_api::{
    Check, Class, Config, ContainerConfig, ContainerSettings, Finding, ObjectId, RawExtension,
    json::{self, Edit, items, text},
    kinds,
};
use oplift_format::{bundle::images::CONTAINERS, object::Object};
use serde_json::{Value, json};

pub use self::patches::check_applied;
use super::{error::Error, variables};

pub fn apply(config: &Config, objects: &mut [Object]) -> Result<(), Error> {
    check_repeats(config)?;
    let is_configured = configured_workloads(objects);
    let configured = objects.iter().map(Object::id).filter(|id| is_configured(id));
    check_targets(config, &configured.collect::<Vec<_>>())?;
    for workload in objects.iter_mut().filter(|it| is_configured(it.id())) {
        configure_workload(config, workload);
    }
    for wanted in &config.containers {
        configure_named(wanted, objects)?;
    }
    // In an apply, null is not the same as absent.
    for workload in objects.iter_mut().filter(|it| it.class() == Class::Workload) {
        json::drop_nulls(workload.body_mut());
    }
    patches::apply(&config.patches, objects)
}

/// Warnings for the settings that are accepted, but do not or may not take effect.
pub fn without_effect(config: &Config, rendered: &[Object]) -> Vec<Finding> {
    let is_configured = configured_workloads(rendered);
    let mut findings = Vec::new();
    for workload in rendered.iter().filter(|it| is_configured(it.id())) {
        let owners = [workload.body(), &workload.body()["spec"]["template"]];
        for (key, value) in &config.annotations {
            if owners.iter().any(|owner| owner["metadata"]["annotations"][key] != *value) {
                let message = format!(
                    "it keeps its own annotation {key} over that of spec.config.annotations; set it with spec.config.patches"
                );
                findings.push(Check::Ignored.warn(workload.id(), message).with_detail(key));
            }
        }
    }
    let workloads = || rendered.iter().filter(|it| it.class() == Class::Workload);
    let is_skipped = |it: &&Object| {
        has_general_settings(config)
            && !is_configured(it.id())
            && !is_addressed(config, it, rendered)
    };
    findings.extend(workloads().filter(is_skipped).map(|workload| {
        let message = "the general settings of spec.config change only Deployments, as in OLM; configure it with spec.config.containers or spec.config.patches";
        Check::Ignored.warn(workload.id(), message)
    }));
    findings
        .extend(workloads().filter_map(|workload| arguments::after_separator(config, workload)));
    if config.selector.is_some() {
        let message = "it has no effect, as in OLM; remove it";
        findings.push(Check::Ignored.warn(&"spec.config.selector", message));
    }
    findings
}

/// Replaces the items of the same `name` in place, or appends.
pub fn replace_or_add(list: &mut Vec<Value>, item: Value) {
    let mut namesakes = list.iter_mut().filter(|it| it["name"] == item["name"]).peekable();
    if namesakes.peek().is_some() {
        namesakes.for_each(|existing| existing.clone_from(&item));
    } else {
        list.push(item);
    }
}

/// The Deployments, as in OLM. An operator that has none runs as its other workloads.
fn configured_workloads(objects: &[Object]) -> fn(&ObjectId) -> bool {
    if objects.iter().any(|it| it.id().is(kinds::DEPLOYMENT)) {
        |id| id.is(kinds::DEPLOYMENT)
    } else {
        |id| id.class() == Class::Workload
    }
}

/// Whether there are settings that name no container or object.
fn has_general_settings(config: &Config) -> bool {
    let general =
        Config { containers: Vec::new(), patches: Vec::new(), selector: None, ..config.clone() };
    general != Config::default()
}

/// Whether a patch or an entry of `containers` changes a workload that is not a Deployment.
fn is_addressed(config: &Config, workload: &Object, all: &[Object]) -> bool {
    let is_named = |wanted: &ContainerConfig| {
        let has_container = |it: &Object| {
            let pod = &it.body()["spec"]["template"]["spec"];
            let mut containers = CONTAINERS.iter().flat_map(|kind| items(&pod[kind]));
            wanted.deployment.as_ref().is_none_or(|only| *only == it.id().name)
                && containers.any(|container| container["name"] == wanted.name)
        };
        has_container(workload)
            && !all.iter().any(|it| it.id().is(kinds::DEPLOYMENT) && has_container(it))
    };
    config.containers.iter().any(is_named)
        || config.patches.iter().any(|patch| patch.target.matches(workload.id()))
}

fn check_targets(config: &Config, workloads: &[&ObjectId]) -> Result<(), Error> {
    if workloads.is_empty() && has_general_settings(config) {
        Err(Error::NoWorkload)
    } else if config.replicas.is_some() && workloads.iter().all(|id| id.is(kinds::DAEMON_SET)) {
        Err(Error::NoReplicas)
    } else {
        Ok(())
    }
}

/// Of two volumes with one name, or two mounts with one path, only one could take effect.
fn check_repeats(config: &Config) -> Result<(), Error> {
    let check = |field: String, list: &[RawExtension], key: &'static str| {
        for (second, item) in list.iter().enumerate() {
            let conflicts = |it: &RawExtension| it != item && it.0.get(key) == item.0.get(key);
            if let Some(first) = list[..second].iter().position(conflicts) {
                return Err(Error::RepeatedSetting { field, first, second, key });
            }
        }
        Ok(())
    };
    check("volumes".into(), &config.volumes, "name")?;
    check("volumeMounts".into(), &config.every_container.volume_mounts, "mountPath")?;
    config.containers.iter().enumerate().try_for_each(|(at, container)| {
        let mounts = &container.settings.volume_mounts;
        check(format!("containers[{at}].volumeMounts"), mounts, "mountPath")
    })
}

/// A mount replaces the one at its path. Failing that it moves another mount of its volume, as in
/// OLM, but never one of the additions, so that a volume can be mounted several times.
fn merge_mounts(mounts: &mut Vec<Value>, additions: &[Value]) {
    let same_path = |a: &Value, b: &Value| a["mountPath"] == b["mountPath"];
    for addition in additions {
        let is_movable = |mount: &Value| {
            mount["name"] == addition["name"] && !additions.iter().any(|it| same_path(it, mount))
        };
        let at_path = mounts.iter().position(|mount| same_path(mount, addition));
        match at_path.or_else(|| mounts.iter().position(is_movable)) {
            Some(position) => mounts[position].clone_from(addition),
            None => mounts.push(addition.clone()),
        }
    }
}

fn merge(
    parent: &mut Value,
    key: &str,
    additions: &[RawExtension],
    rule: fn(&mut Vec<Value>, &[Value]),
) {
    if !additions.is_empty() {
        rule(parent.list(&[key]), &additions.iter().map(Value::from).collect::<Vec<_>>());
    }
}

fn add_missing(parent: &mut Value, key: &str, additions: &[RawExtension]) {
    for addition in additions.iter().map(Value::from) {
        if !items(&parent[key]).contains(&addition) {
            parent.list(&[key]).push(addition);
        }
    }
}

fn configure_workload(config: &Config, workload: &mut Object) {
    let has_replicas = !workload.id().is(kinds::DAEMON_SET);
    let workload = workload.body_mut();
    if has_replicas && let Some(replicas) = config.replicas {
        workload.set(&["spec", "replicas"], replicas);
    }
    for (key, value) in &config.annotations {
        for owner in [&[][..], &["spec", "template"]] {
            let annotation = workload.entry(owner).entry(&["metadata", "annotations", key]);
            if annotation.is_null() {
                *annotation = value.as_str().into();
            }
        }
    }
    let main = main_container(&workload["spec"]["template"]);
    let pod = workload.entry(&["spec", "template", "spec"]);
    for volume in &config.volumes {
        replace_or_add(pod.list(&["volumes"]), volume.into());
    }
    add_missing(pod, "tolerations", &config.tolerations);
    add_missing(pod, "imagePullSecrets", &config.image_pull_secrets);
    if let Some(selector) = &config.node_selector {
        pod.set(&["nodeSelector"], json!(selector));
    }
    if let Some(RawExtension(affinity)) = &config.affinity {
        if affinity.is_empty() {
            pod.unset(&["affinity"]);
        }
        for (kind, terms) in affinity {
            pod.unset(&["affinity", kind]);
            if *terms != json!({}) {
                pod.set(&["affinity", kind], terms.clone());
            }
        }
    }
    for container in pod.each(&["containers", "*"]) {
        configure_container(&config.every_container, container);
        if container["name"] == main {
            arguments::add(&config.every_container.args, container);
        }
    }
}

/// kubectl's default container; else the one that scaffolding calls `manager`; else the first.
fn main_container(template: &Value) -> Value {
    let names: Vec<&Value> =
        items(&template["spec"]["containers"]).iter().map(|c| &c["name"]).collect();
    let preferred = [
        &template["metadata"]["annotations"]["kubectl.kubernetes.io/default-container"],
        &json!("manager"),
    ];
    let found = preferred.into_iter().find(|name| names.contains(name));
    found.or(names.first().copied()).cloned().unwrap_or_default()
}

fn configure_container(settings: &ContainerSettings, container: &mut Value) {
    merge(container, "env", &settings.env, variables::merge);
    merge(container, "volumeMounts", &settings.volume_mounts, merge_mounts);
    add_missing(container, "envFrom", &settings.env_from);
    if let Some(resources) = &settings.resources {
        container.set(&["resources"], resources);
    }
}

/// Looks in the other workloads only if no Deployment has the container.
fn configure_named(wanted: &ContainerConfig, objects: &mut [Object]) -> Result<(), Error> {
    let mut known = Vec::new();
    let mut found = false;
    for in_deployments in [true, false] {
        let is_searched = |it: &&mut Object| {
            it.class() == Class::Workload && it.id().is(kinds::DEPLOYMENT) == in_deployments
        };
        for workload in objects.iter_mut().filter(is_searched) {
            let name = workload.id().name.clone();
            for kind in CONTAINERS {
                for container in workload.body_mut().each(&["spec", "template", "spec", kind, "*"])
                {
                    known.push(format!("{name}/{}", text(&container["name"])));
                    if container["name"] == wanted.name
                        && wanted.deployment.as_ref().is_none_or(|only| *only == name)
                    {
                        found = true;
                        configure_one(wanted, container);
                    }
                }
            }
        }
        if found {
            return Ok(());
        }
    }
    let name = match &wanted.deployment {
        Some(deployment) => format!("{deployment}/{}", wanted.name),
        None => wanted.name.clone(),
    };
    Err(Error::UnknownContainer { name, known })
}

fn configure_one(wanted: &ContainerConfig, container: &mut Value) {
    configure_container(&wanted.settings, container);
    arguments::add(&wanted.settings.args, container);
    if let Some(image) = &wanted.image {
        container.set(&["image"], image.as_str());
    }
}
