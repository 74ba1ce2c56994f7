//! The interim form of a webhook configuration, until the operator's pods are ready.

use std::collections::BTreeSet;

use oplift_api::{
    ObjectId,
    json::{Edit, items, strings, text},
};
use oplift_format::object::Object;
use serde_json::Value;

/// A configuration and the name of one of its entries. The name alone is not unique: tenants share it,
/// and so may a validating and a mutating webhook.
pub type EntryId = (ObjectId, String);

/// What is known when deciding which webhook entries may be called already.
pub struct WebhookState<'a> {
    /// The groups of the bundle's own CRDs. No pod of the operator needs those to start.
    pub own_groups: BTreeSet<&'a str>,
    /// The entries that have rules in the cluster now.
    pub active_webhooks: &'a BTreeSet<EntryId>,
    pub is_upgrade: bool,
    /// Whether the old pods still answer.
    pub serving: bool,
}

/// The configuration without the rules that could block the operator's own pods, or that would
/// send calls to old pods that do not know them. An entry that works today keeps its rules.
pub fn interim(full: &Object, state: &WebhookState<'_>) -> Object {
    let mut interim = full.clone();
    for entry in interim.body_mut().each(&["webhooks", "*"]) {
        let id = (full.id().clone(), text(&entry["name"]).into());
        let is_active = state.active_webhooks.contains(&id);
        let is_own = |rule: &Value| {
            strings(&rule["apiGroups"]).all(|group| state.own_groups.contains(group))
        };
        let keeps_rules = if items(&entry["rules"]).iter().all(is_own) {
            is_active || !state.is_upgrade
        } else {
            is_active && state.serving
        };
        if !keeps_rules {
            entry.unset(&["rules"]);
        }
    }
    interim
}

/// The entries of a live configuration that have rules.
pub fn active_entries(id: &ObjectId, configuration: &Value) -> impl Iterator<Item = EntryId> {
    let active =
        items(&configuration["webhooks"]).iter().filter(|entry| !items(&entry["rules"]).is_empty());
    active.map(|entry| (id.clone(), text(&entry["name"]).into()))
}
