//! Records a live install's differences from its bundle as `spec.config`.
//!
//! The config also applies to later versions, so it omits what would hold them back: images, values
//! that contain the version, and lists that the bundle has too, such as a role's rules.  

use std::collections::BTreeMap;

use json_patch::{
    AddOperation, PatchOperation, RemoveOperation, TestOperation, jsonptr::PointerBuf,
};
use oplift_api::{
    Class, Config, ContainerConfig, ContainerSettings, IgnoreDifference, ObjectId, Patch,
    PatchTarget, RawExtension,
    json::{self, Edit, items, strings},
    kinds,
    version::Version,
};
use oplift_format::{document, object::Object};
use serde_json::Value;

use super::Comparison;
use crate::{
    certificate::RESTART_ANNOTATION,
    diff::{FieldChange, PathSegment},
    installer_labels::TARGET_NAMESPACES,
};

/// Adds each difference to `config`, where it can be expressed there.
pub fn record_differences(
    inherited: &BTreeMap<ObjectId, Comparison>,
    version: &Version,
    config: &mut Config,
) {
    let deployments = inherited.keys().filter(|id| id.is(kinds::DEPLOYMENT)).map(|id| &id.name);
    let is_only_deployment = deployments.clone().min() == deployments.max();
    let version = version.to_string();
    for (id, old) in inherited.iter().filter(|(id, _)| !id.name.contains(&version)) {
        let Some((live, bundle)) = &old.forms else {
            continue;
        };
        let mut builder =
            ConfigBuilder { config, live, bundle, version: &version, is_only_deployment };
        let mut merge = Value::Null;
        let mut operations = Vec::new();
        for change in old.differences() {
            let is_kept = id.is(kinds::DEPLOYMENT) && builder.record_setting(change.field.parts());
            if is_kept || !builder.may_patch(&change) {
                continue;
            }
            match change.field.parts().iter().map(PathSegment::key).collect::<Option<Vec<_>>>() {
                Some(keys) => merge.set(&keys, change.from.clone()),
                None => operations.extend(guarded_operations(bundle.body(), &change)),
            }
        }
        let mut patches = Vec::new();
        if !merge.is_null() {
            patches.push(merge);
        }
        if !operations.is_empty() {
            patches.push(json::to_value(&operations));
        }
        for patch in patches.iter().map(document::to_yaml) {
            let target = PatchTarget { kind: id.kind.clone(), name: Some(id.name.clone()) };
            add_missing(&mut config.patches, [Patch { target, patch }]);
        }
    }
}

/// The rules that keep the Secrets and CA bundles which differ from a chart's. A Subscription must not
/// hold their values.
pub fn ignored_credentials(inherited: &BTreeMap<ObjectId, Comparison>) -> Vec<IgnoreDifference> {
    let rule = |(id, old): (&ObjectId, &Comparison)| IgnoreDifference {
        kind: id.kind.clone(),
        name: Some(id.name.clone()),
        json_pointers: old.replaced_credentials(),
        ..IgnoreDifference::default()
    };
    inherited.iter().map(rule).filter(|rule| !rule.json_pointers.is_empty()).collect()
}

struct ConfigBuilder<'a> {
    config: &'a mut Config,
    live: &'a Object,
    bundle: &'a Object,
    version: &'a str,
    /// Whether this is the only Deployment, so that settings for all Deployments can be used.
    is_only_deployment: bool,
}

impl ConfigBuilder<'_> {
    /// Records the field in its dedicated setting of `config`. Returns false if there is no such
    /// setting.
    fn record_setting(&mut self, path: &[PathSegment]) -> bool {
        let keys: Vec<&str> = path.iter().map(|part| part.key().unwrap_or("*")).collect();
        let extras = |depth: usize| self.extras(&path[..depth]);
        match keys[..] {
            ["spec", "replicas"] if self.is_only_deployment => {
                let replicas = self.live.body()["spec"]["replicas"].as_i64();
                self.config.replicas = replicas.and_then(|number| number.try_into().ok());
            }
            [
                "spec",
                "template",
                "spec",
                list @ ("volumes" | "tolerations" | "imagePullSecrets"),
                ..,
            ] if self.is_only_deployment => {
                let extras = extras(4);
                let kept = match list {
                    "volumes" => &mut self.config.volumes,
                    "tolerations" => &mut self.config.tolerations,
                    _ => &mut self.config.image_pull_secrets,
                };
                add_records(kept, &extras);
            }
            [
                "spec",
                "template",
                "spec",
                "containers" | "initContainers",
                "*",
                field @ ("env" | "envFrom" | "volumeMounts" | "resources" | "args"),
                ..,
            ] => {
                let extras = extras(6);
                let whole = PathSegment::follow(&path[..6], self.live.body());
                let mut settings = ContainerSettings::default();
                match field {
                    "env" => add_records(&mut settings.env, &extras),
                    "envFrom" => add_records(&mut settings.env_from, &extras),
                    // A mount that is listed alone would move the bundle's mount of its volume.
                    "volumeMounts" => {
                        let is_added = |mount: &&Value| {
                            items(&extras).iter().any(|it| it["name"] == mount["name"])
                        };
                        let mounts = items(whole).iter().filter(is_added).cloned().collect();
                        add_records(&mut settings.volume_mounts, &mounts);
                    }
                    "resources" => {
                        settings.resources = whole.as_object().cloned().map(RawExtension);
                    }
                    // Keep only flags: a value that is a separate argument looks the same as a
                    // subcommand.
                    _ if strings(&extras).all(|flag| flag.starts_with('-')) => {
                        settings.args.extend(strings(&extras).map(Into::into));
                    }
                    _ => {}
                }
                self.add_to_container(path[4].name(), settings);
            }
            _ => return false,
        }
        true
    }

    /// The items of a live list that the bundle's lacks.
    fn extras(&self, list: &[PathSegment]) -> Value {
        let shipped = items(PathSegment::follow(list, self.bundle.body()));
        let is_setting = |item: &&Value| {
            let same_name = shipped
                .iter()
                .find(|other| item["name"].is_string() && other["name"] == item["name"]);
            !shipped.contains(item)
                && !self.names_release(item)
                && !same_name.is_some_and(|other| self.names_release(other))
        };
        items(PathSegment::follow(list, self.live.body()))
            .iter()
            .filter(is_setting)
            .cloned()
            .collect()
    }

    fn add_to_container(&mut self, name: &str, new: ContainerSettings) {
        if new == ContainerSettings::default() {
            return;
        }
        let deployment = (!self.is_only_deployment).then(|| self.live.id().name.clone());
        let containers = &mut self.config.containers;
        let is_it =
            |known: &mut ContainerConfig| known.name == name && known.deployment == deployment;
        let mut container =
            containers.extract_if(.., is_it).next().unwrap_or_else(|| ContainerConfig {
                name: name.into(),
                deployment: deployment.clone(),
                image: None,
                settings: ContainerSettings::default(),
            });
        let settings = &mut container.settings;
        for (kept, added) in [
            (&mut settings.env, new.env),
            (&mut settings.env_from, new.env_from),
            (&mut settings.volume_mounts, new.volume_mounts),
        ] {
            add_missing(kept, added);
        }
        add_missing(&mut settings.args, new.args);
        settings.resources = new.resources.or(settings.resources.take());
        containers.push(container);
    }

    fn may_patch(&self, FieldChange { field, from, to }: &FieldChange) -> bool {
        let id = self.live.id();
        let only_metadata_is_patchable = id.class() == Class::Crd || id.is(kinds::SECRET);
        let is_own_item =
            matches!(field.parts().last(), Some(PathSegment::Item(_))) && !to.is_null();
        let is_fixed =
            ["image", "rules", "ttlSecondsAfterFinished", RESTART_ANNOTATION, TARGET_NAMESPACES]
                .iter()
                .any(|name| field.ends_with(name))
                || (field.ends_with("caBundle") && !to.is_null())
                || (only_metadata_is_patchable && !field.starts_with(&["metadata"]));
        // A Secret's annotations are masked like its data.
        let is_masked = id.is(kinds::SECRET) && !field.starts_with(&["metadata", "labels"]);
        !(is_fixed
            || is_masked
            || is_own_item
            || to.is_array()
            || self.names_release(from)
            || self.names_release(to))
    }

    fn names_release(&self, value: &Value) -> bool {
        let text = value.to_string();
        text.contains(self.version) || text.contains("@sha256:")
    }
}

/// A JSON patch that restores the live value, and fails if a later version has moved the item that it is in.
fn guarded_operations(bundle: &Value, change: &FieldChange) -> Vec<PatchOperation> {
    let mut path = PointerBuf::new();
    let mut operations = Vec::new();
    let mut value = bundle;
    for part in change.field.parts() {
        let position = items(value).iter().position(|item| item["name"] == part.name());
        match (part, position) {
            (PathSegment::Key(key), _) => path.push_back(key.as_str()),
            (PathSegment::Item(name), Some(position)) => {
                path.push_back(position);
                operations.push(PatchOperation::Test(TestOperation {
                    path: path.with_trailing_token("name"),
                    value: name.as_str().into(),
                }));
            }
            (PathSegment::Item(_), None) => path.push_back("-"),
        }
        value = part.lookup(value);
    }
    operations.push(match &change.from {
        Value::Null => PatchOperation::Remove(RemoveOperation { path }),
        live => PatchOperation::Add(AddOperation { path, value: live.clone() }),
    });
    operations
}

fn add_records(kept: &mut Vec<RawExtension>, records: &Value) {
    add_missing(
        kept,
        items(records).iter().filter_map(Value::as_object).cloned().map(RawExtension),
    );
}

fn add_missing<T: PartialEq>(list: &mut Vec<T>, additions: impl IntoIterator<Item = T>) {
    for item in additions {
        if !list.contains(&item) {
            list.push(item);
        }
    }
}
