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
const INSTALLERS: [&str; 12] = [
    "argocd-application-controller",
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
pub fn owned_by_others(live: &ObjectMeta) -> impl Iterator<Item = &Value> {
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

/// How an object passes from its previous managers to oplift.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct FieldTransfer {
    /// The field managers whose fields become oplift's.
    pub managers: BTreeSet<String>,
    /// A chart's objects keep Helm's labels and annotations.
    pub is_of_chart: bool,
    /// A merge patch for the metadata of an object that no later step applies.
    pub patch: Option<Value>,
}

impl FieldTransfer {
    /// It takes the fields of the known installers, and of the manager that owns most of the wanted
    /// ones, which is assumed to have created the object. Other managers keep theirs, such as an
    /// injected `caBundle`. So does kubectl on a chart's object, since Helm leaves its additions too.
    pub fn new(live: &ObjectMeta, wanted: &Object) -> Self {
        let release = labels::release(&json::metadata(wanted.body()));
        let is_of_chart = release.is_some_and(|it| it.chart.is_some());
        let counts = writers(live)
            .map(|(manager, fields)| (owned_field_count(fields, wanted.body()), manager));
        let creator = counts.filter(|(count, _)| *count > 0).max().map(|(_, manager)| manager);
        let known = writers(live).map(|(manager, _)| manager).filter(|manager| {
            if is_of_chart { INSTALLERS.contains(manager) } else { is_installer(manager) }
        });
        Self { managers: known.chain(creator).map(Into::into).collect(), is_of_chart, patch: None }
    }

    /// The merge patch that gives the managers' fields to oplift and removes their labels and
    /// annotations.
    pub fn patch(&self, live: &ObjectMeta, api_version: &str) -> Value {
        let before = json!({"labels": live.labels, "annotations": live.annotations});
        let mut after = before.clone();
        if self.is_of_chart {
            installer_labels::strip_all_but_helms(&mut after);
        } else {
            installer_labels::strip_metadata(&mut after);
        }
        if let Some(patch) = &self.patch {
            json_patch::merge(&mut after, patch);
        }
        let owners = live.owner_references.iter().flatten();
        let owners: Vec<_> = owners.filter(|owner| !is_retired_owner(&owner.api_version)).collect();
        let mut metadata = difference(&before, &after);
        metadata.set(&["resourceVersion"], live.resource_version.clone());
        metadata.set(&["ownerReferences"], json!(owners));
        metadata.set(
            &["managedFields"],
            merged(live, api_version, &self.managers, labels::FIELD_MANAGER),
        );
        json!({"metadata": metadata})
    }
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

/// The object's `managedFields`, with the fields of oplift and these managers in one entry for the
/// next apply by `heir`.
pub fn merged(
    live: &ObjectMeta,
    api_version: &str,
    managers: &BTreeSet<String>,
    heir: &str,
) -> Value {
    let (taken, others): (Vec<_>, Vec<_>) =
        live.managed_fields.iter().flatten().partition(|entry| is_transferred(entry, managers));
    let mut fields = json!({});
    for owned in taken.iter().filter_map(|entry| entry.fields_v1.as_ref()) {
        json_patch::merge(&mut fields, &owned.0);
    }
    let entry = ManagedFieldsEntry { manager: Some(heir.into()), ..own_entry(api_version, fields) };
    json::to_value(&[others, vec![&entry]].concat())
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
