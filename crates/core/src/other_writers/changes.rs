//! Finds the fields that a release sets and that others have changed.
//!
//! Values are compared only where oplift has lost the field, so a default is never a change.

use std::fmt;

use oplift_api::{json, text};

use super::{field::Field, items, owned::Owned, policy::YieldPolicy};
use crate::drift;

/// A change that is undone. It holds no value, since it is shown in the status.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Change {
    pub pointer: String,
    /// `None` if the field was removed.
    pub manager: Option<String>,
    pub is_by_controller: bool,
}

impl Change {
    pub(super) fn from_field(field: &Field<'_>) -> Self {
        let writer = field.writer();
        Self {
            pointer: field.pointer.to_string(),
            manager: writer.map(|writer| writer.manager.into()),
            is_by_controller: writer.is_some_and(|writer| !writer.is_command_line()),
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.manager {
            Some(manager) => write!(f, "{} changes {}", text::printable(manager), self.pointer),
            None => write!(f, "something removes {}", self.pointer),
        }
    }
}

pub fn changed_fields<'a>(field: &Field<'a>, policy: &YieldPolicy) -> Vec<Field<'a>> {
    let key = field.keys.last().copied().unwrap_or_default();
    if field.ours == Owned::Whole
        || drift::sets_nothing(key, field.release)
        || policy.is_ignored(field)
    {
        return Vec::new();
    }
    let is_changed = if field.is_atomic() && policy.is_protected(field) {
        // Here an addition is a change too, such as one more rule of a role.
        !is_same_but_for_ignored(field, policy)
    } else if json::is_empty(field.release) {
        field.live.is_null()
    } else if !field.has_parts() || (field.is_in_atomic && field.live.is_null()) {
        // Outside an atomic field, a zero value is missing only if someone removed it.
        !items::contains(field.live, field.release) || (field.live.is_null() && !field.is_in_atomic)
    } else {
        let parts = field.parts();
        let is_missing = |item: &Field<'_>| item.live.is_null() && !policy.is_ignored(item);
        if !(field.release.is_array() && parts.iter().any(is_missing)) {
            return parts.iter().flat_map(|part| changed_fields(part, policy)).collect();
        }
        true
    };
    Vec::from_iter(is_changed.then(|| field.clone()))
}

fn is_same_but_for_ignored(field: &Field<'_>, policy: &YieldPolicy) -> bool {
    let is_same = |part: &Field<'_>| is_same_but_for_ignored(part, policy);
    let length = |list: &serde_json::Value| list.as_array().map(Vec::len);
    policy.is_ignored(field)
        || field.live == field.release
        || (field.live.is_null() && items::contains(field.live, field.release))
        || (policy.ignores_a_part_of(field)
            && length(field.live) == length(field.release)
            && field.parts().iter().all(is_same))
}
