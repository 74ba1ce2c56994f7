//! The interim form of a webhook configuration, until the operator's pods are ready.

use std::collections::BTreeSet;

use oplift_api::json::{Edit, items, strings, text};
use oplift_format::object::Object;
use serde_json::Value;

/// What is known when deciding which webhook entries may be called already.
pub struct WebhookState<'a> {
    /// The groups of the bundle's own CRDs. No pod of the operator needs those to start.
    pub own_groups: BTreeSet<&'a str>,
    /// The entries that have rules in the cluster now, by name.
    pub active_webhooks: &'a BTreeSet<String>,
    pub is_upgrade: bool,
    /// Whether the old pods still answer.
    pub serving: bool,
}

/// The configuration without the rules that could block the operator's own pods, or that would
/// send calls to old pods that do not know them. An entry that works today keeps its rules.
pub fn interim(full: &Object, state: &WebhookState<'_>) -> Object {
    let mut interim = full.clone();
    for entry in interim.body_mut().each(&["webhooks", "*"]) {
        let is_active = state.active_webhooks.contains(text(&entry["name"]));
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

/// The names of a live configuration's entries that have rules.
pub fn active_entries(configuration: &Value) -> impl Iterator<Item = String> {
    let active =
        items(&configuration["webhooks"]).iter().filter(|entry| !items(&entry["rules"]).is_empty());
    active.map(|entry| text(&entry["name"]).into())
}
