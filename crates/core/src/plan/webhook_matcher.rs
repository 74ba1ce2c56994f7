//! Recognises the webhook configurations that call an operator, whoever created them.

use std::collections::BTreeSet;

use oplift_api::{
    Class, ObjectId,
    json::{self, items, strings, text},
    kinds,
};
use oplift_format::object::Crd;
use serde_json::Value;

use crate::deletion;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WebhookMatcher {
    pub(super) inventory: BTreeSet<ObjectId>,
    pub(super) namespace: Option<String>,
}

impl WebhookMatcher {
    /// Whether every entry of a live configuration calls the operator: through one of its Services,
    /// or in its namespace, either under one of its names or for its groups alone. One that is marked
    /// to be kept is left out.
    pub fn covers(&self, id: &ObjectId, configuration: &Value) -> bool {
        if deletion::is_kept(&json::metadata(configuration)) {
            return false;
        }
        let groups = crd_groups(&self.inventory);
        let calls_operator = |entry: &Value| {
            let service = &entry["clientConfig"]["service"];
            let namespace = service["namespace"].as_str();
            let mut matched = items(&entry["rules"])
                .iter()
                .flat_map(|rule| strings(&rule["apiGroups"]))
                .peekable();
            let own_groups_alone =
                matched.peek().is_some() && matched.all(|group| groups.contains(group));
            self.inventory.contains(&ObjectId::new(
                kinds::SERVICE,
                namespace,
                text(&service["name"]),
            )) || (namespace.is_some()
                && namespace == self.namespace.as_deref()
                && (own_groups_alone || self.inventory.contains(id)))
        };
        match items(&configuration["webhooks"]) {
            [] => self.inventory.contains(id),
            entries => entries.iter().all(calls_operator),
        }
    }
}

pub(super) fn crd_groups(inventory: &BTreeSet<ObjectId>) -> BTreeSet<&str> {
    inventory
        .iter()
        .filter(|id| id.class() == Class::Crd)
        .map(|id| Crd::group_in(&id.name))
        .collect()
}
