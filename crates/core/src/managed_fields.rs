//! Transfers field ownership from a previous manager to oplift.
//!
//! A forced apply only shares an unchanged field with its old manager, so a later release could
//! never remove it. The old manager's `managedFields` entries are therefore merged into oplift's
//! first.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry, ObjectMeta};
use oplift_api::{
    json::{self, Edit, difference, is_empty, items},
    kinds, labels,
};
use oplift_format::object::Object;
use serde_json::{Map, Value, json};

use crate::{drift, installer_labels};

/// Field managers of installers, in addition to those that start with `kubectl`.
const INSTALLERS: [&str; 11] = [
    "argocd-controller",
    "before-first-apply",
    "catalog",
    "helm",
    "helm-controller",
    "kustomize-controller",
    "olm",
    "olm.install",
    "olm.operatorframework.io",
    "operator-controller",
    labels::FIELD_MANAGER,
];

/// API groups of the owners that are deleted along with OLM's install.
const RETIRED_OWNERS: [&str; 3] =
    ["cert-manager.io", "olm.operatorframework.io", "operators.coreos.com"];

pub fn is_installer(manager: &str) -> bool {
    manager.starts_with("kubectl") || INSTALLERS.contains(&manager)
}

pub fn is_retired_owner(api_version: &str) -> bool {
    RETIRED_OWNERS.contains(&kinds::group_of(api_version))
}

/// The field managers of the object itself, not of a subresource, with their fields.
pub fn writers(live: &ObjectMeta) -> impl Iterator<Item = (&str, &Value)> {
    let entries = live.managed_fields.iter().flatten().filter(|entry| entry.subresource.is_none());
    entries.filter_map(|entry| Some((entry.manager.as_deref()?, &entry.fields_v1.as_ref()?.0)))
}

/// The sets of fields that anyone but oplift owns, through any subresource too.
pub fn of_others(live: &ObjectMeta) -> impl Iterator<Item = &Value> {
    let entries = live.managed_fields.iter().flatten();
    let theirs = entries.filter(|entry| entry.manager.as_deref() != Some(labels::FIELD_MANAGER));
    theirs.filter_map(|entry| Some(&entry.fields_v1.as_ref()?.0))
}

/// The entries of `managedFields`, without those for oplift's patches.
pub fn without_own_updates(live: &ObjectMeta) -> Vec<&ManagedFieldsEntry> {
    let is_own_update = |entry: &ManagedFieldsEntry| {
        entry.manager.as_deref() == Some(labels::FIELD_MANAGER)
            && entry.operation.as_deref() == Some("Update")
    };
    live.managed_fields.iter().flatten().filter(|entry| !is_own_update(entry)).collect()
}

/// The known installers, and the manager that owns most of the bundle's fields, which is assumed to
/// have created the object. Other managers keep their fields, such as an injected `caBundle`.
pub fn former_managers(live: &ObjectMeta, wanted: &Object) -> BTreeSet<String> {
    let counts =
        writers(live).map(|(manager, fields)| (owned_field_count(fields, wanted.body()), manager));
    let creator = counts
        .filter(|(owned_field_count, _)| *owned_field_count > 0)
        .max()
        .map(|(_, manager)| manager);
    let known = writers(live).map(|(manager, _)| manager).filter(|manager| is_installer(manager));
    known.chain(creator).map(Into::into).collect()
}

fn owned_field_count(fields: &Value, wanted: &Value) -> usize {
    let entries = fields.as_object().into_iter().flatten();
    let owned =
        entries.filter_map(|(key, fields)| Some(1 + owned_field_count(fields, part(wanted, key)?)));
    owned.sum()
}

/// The field or item that `managedFields` has under this key.
pub fn part<'a>(value: &'a Value, key: &str) -> Option<&'a Value> {
    match key.strip_prefix("f:") {
        Some(name) => value.get(name),
        None => items(value).iter().find(|item| drift::selects(key, item)),
    }
}

/// The entry that gives these fields to oplift's next apply.
pub fn own_entry(api_version: &str, fields: Value) -> ManagedFieldsEntry {
    ManagedFieldsEntry {
        manager: Some(labels::FIELD_MANAGER.into()),
        operation: Some("Apply".into()),
        api_version: Some(api_version.into()),
        fields_type: Some("FieldsV1".into()),
        fields_v1: Some(FieldsV1(fields)),
        ..ManagedFieldsEntry::default()
    }
}

fn is_transferred(entry: &ManagedFieldsEntry, managers: &BTreeSet<String>) -> bool {
    let manager = entry.manager.as_deref().unwrap_or_default();
    entry.subresource.is_none() && (managers.contains(manager) || manager == labels::FIELD_MANAGER)
}

/// The sets of fields that stay with their managers.
pub fn third_party_fields<'a>(
    live: &'a ObjectMeta,
    managers: &BTreeSet<String>,
) -> impl Iterator<Item = &'a Value> {
    let entries =
        live.managed_fields.iter().flatten().filter(|entry| !is_transferred(entry, managers));
    entries.filter_map(|entry| Some(&entry.fields_v1.as_ref()?.0))
}

/// The merge patch that gives these managers' fields to oplift and removes their labels and
/// annotations.
pub fn transfer(live: &ObjectMeta, api_version: &str, managers: &BTreeSet<String>) -> Value {
    let (taken, others): (Vec<_>, Vec<_>) =
        live.managed_fields.iter().flatten().partition(|entry| is_transferred(entry, managers));
    let mut fields = json!({});
    for owned in taken.iter().filter_map(|entry| entry.fields_v1.as_ref()) {
        json_patch::merge(&mut fields, &owned.0);
    }
    let own = own_entry(api_version, fields);
    let entries = json::to_value(&[others, vec![&own]].concat());

    let before = json!({"labels": live.labels, "annotations": live.annotations});
    let mut after = before.clone();
    installer_labels::strip_metadata(&mut after);
    let owners = live.owner_references.iter().flatten();
    let owners: Vec<_> = owners.filter(|owner| !is_retired_owner(&owner.api_version)).collect();
    let mut metadata = difference(&before, &after);
    metadata.set(&["resourceVersion"], live.resource_version.clone());
    metadata.set(&["ownerReferences"], json!(owners));
    metadata.set(&["managedFields"], entries);
    json!({"metadata": metadata})
}

/// Removes from a live object the third party's `fields` that the bundle does not set.
pub fn drop_foreign(live: &mut Value, wanted: &Value, fields: &Value) {
    let stays = |live: &mut Value, wanted: &Value, fields: &Value| {
        drop_foreign(live, wanted, fields);
        !wanted.is_null() || !(is_empty(fields) || is_empty(live))
    };
    match live {
        Value::Object(own) => own.retain(|key, field| {
            fields.get(format!("f:{key}")).is_none_or(|fields| stays(field, &wanted[key], fields))
        }),
        Value::Array(list) => list.retain_mut(|item| {
            let mut entries = fields.as_object().into_iter().flatten();
            entries.find(|(key, _)| drift::selects(key, item)).is_none_or(|(key, fields)| {
                let counterpart = items(wanted).iter().find(|item| drift::selects(key, item));
                stays(item, counterpart.unwrap_or(&Value::Null), fields)
            })
        }),
        _ => {}
    }
}

/// The part of a value that a `managedFields` set names. A list is taken whole.
pub fn owned_part(value: &Value, owned: &Map<String, Value>) -> Value {
    let Value::Object(fields) = value else {
        return value.clone();
    };
    if owned.is_empty() {
        return value.clone();
    }
    let owned_field = |(key, value): (&String, &Value)| {
        let below = owned.get(&format!("f:{key}"))?.as_object()?;
        Some((key.clone(), owned_part(value, below)))
    };
    fields.iter().filter_map(owned_field).collect()
}
