//! Applies `spec.config` to rendered objects, with OLM's merge rules.

use oplift_api::{
    Config, ContainerConfig, ContainerSettings, Patch, RawExtension,
    json::{Edit, items, text},
    kinds,
};
use oplift_format::{document, object::Object};
use serde_json::{Value, json};

use super::error::{Error, PatchError};

pub fn apply(config: &Config, objects: &mut [Object]) -> Result<(), Error> {
    let mut deployments: Vec<&mut Object> =
        objects.iter_mut().filter(|o| o.id().is(kinds::DEPLOYMENT)).collect();
    for deployment in &mut deployments {
        configure_deployment(config, deployment.body_mut());
    }
    for wanted in &config.containers {
        configure_named(wanted, &mut deployments)?;
    }
    for (position, patch) in config.patches.iter().enumerate() {
        apply_patch(patch, objects).map_err(|cause| Error::Patch { position, cause })?;
    }
    Ok(())
}

/// Replaces the item of the same `name` in place, or appends.
pub fn replace_or_add(list: &mut Vec<Value>, item: Value) {
    match list.iter_mut().find(|existing| existing["name"] == item["name"]) {
        Some(existing) => *existing = item,
        None => list.push(item),
    }
}

fn merge_by_name(parent: &mut Value, key: &str, additions: &[RawExtension]) {
    for addition in additions {
        replace_or_add(parent.list(&[key]), addition.into());
    }
}

fn add_missing(parent: &mut Value, key: &str, additions: &[RawExtension]) {
    for addition in additions.iter().map(Value::from) {
        if !items(&parent[key]).contains(&addition) {
            parent.list(&[key]).push(addition);
        }
    }
}

fn configure_deployment(config: &Config, deployment: &mut Value) {
    if let Some(replicas) = config.replicas {
        deployment.set(&["spec", "replicas"], replicas);
    }
    for (key, value) in &config.annotations {
        for owner in [&[][..], &["spec", "template"]] {
            let annotation = deployment.entry(owner).entry(&["metadata", "annotations", key]);
            if annotation.is_null() {
                *annotation = value.as_str().into();
            }
        }
    }
    let main = main_container(&deployment["spec"]["template"]);
    let pod = deployment.entry(&["spec", "template", "spec"]);
    merge_by_name(pod, "volumes", &config.volumes);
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
            add_arguments(&config.every_container.args, container);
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
    merge_by_name(container, "env", &settings.env);
    merge_by_name(container, "volumeMounts", &settings.volume_mounts);
    add_missing(container, "envFrom", &settings.env_from);
    if let Some(resources) = &settings.resources {
        container.set(&["resources"], resources);
    }
}

fn add_arguments(arguments: &[String], container: &mut Value) {
    if arguments.is_empty() {
        return;
    }
    let flag = |argument: &str| {
        argument.split_once('=').map(|(flag, _)| flag.to_owned()).filter(|f| f.starts_with('-'))
    };
    let replaced: Vec<String> = arguments.iter().filter_map(|argument| flag(argument)).collect();
    let list = container.list(&["args"]);
    list.retain(|existing| flag(text(existing)).is_none_or(|flag| !replaced.contains(&flag)));
    list.extend(arguments.iter().map(|argument| argument.as_str().into()));
}

fn configure_named(wanted: &ContainerConfig, deployments: &mut [&mut Object]) -> Result<(), Error> {
    let mut known = Vec::new();
    let mut found = false;
    for deployment in deployments {
        let name = deployment.id().name.clone();
        for kind in ["containers", "initContainers"] {
            for container in deployment.body_mut().each(&["spec", "template", "spec", kind, "*"]) {
                known.push(format!("{name}/{}", text(&container["name"])));
                if container["name"] == wanted.name
                    && wanted.deployment.as_ref().is_none_or(|only| *only == name)
                {
                    found = true;
                    configure_container(&wanted.settings, container);
                    add_arguments(&wanted.settings.args, container);
                    if let Some(image) = &wanted.image {
                        container.set(&["image"], image.as_str());
                    }
                }
            }
        }
    }
    if found {
        return Ok(());
    }
    Err(Error::UnknownContainer { name: wanted.name.clone(), known })
}

fn apply_patch(Patch { target, patch }: &Patch, objects: &mut [Object]) -> Result<(), PatchError> {
    let documents =
        document::read(patch.as_bytes()).map_err(|error| PatchError::Syntax(error.to_string()))?;
    let [document] = &documents[..] else {
        return Err(PatchError::NotOneDocument);
    };
    let is_target = |object: &&mut Object| {
        object.id().kind == target.kind
            && target.name.as_ref().is_none_or(|name| *name == object.id().name)
    };
    let mut targets = objects.iter_mut().filter(is_target).peekable();
    if targets.peek().is_none() {
        return Err(PatchError::NoTarget);
    }
    for object in targets {
        let mut body = object.body().clone();
        if document.value.is_array() {
            let operations: json_patch::Patch = serde_json::from_value(document.value.clone())
                .map_err(|error| PatchError::Syntax(error.to_string()))?;
            json_patch::patch(&mut body, &operations).map_err(|cause| PatchError::Failed {
                object: Box::new(object.id().clone()),
                cause: cause.to_string(),
            })?;
        } else {
            json_patch::merge(&mut body, &document.value);
        }
        let patched = Object::new(body).ok().filter(|patched| patched.id() == object.id());
        *object =
            patched.ok_or_else(|| PatchError::ChangesIdentity(Box::new(object.id().clone())))?;
    }
    Ok(())
}
