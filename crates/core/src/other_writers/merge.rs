//! Builds the object to apply, from the release's and from what is left to others.
//!
//! An apply leaves alone a field that it omits and that another manager owns. But it replaces an
//! atomic list or map whole, so others' parts of one have to be applied with the release's.

use std::collections::BTreeSet;

use oplift_api::json;
use serde_json::{Map, Value};

use super::{
    field::{Field, is_string_map},
    items,
    owned::Owned,
    policy::YieldPolicy,
};

pub struct Merge<'a> {
    pub policy: &'a YieldPolicy,
    pub yielded: &'a BTreeSet<String>,
    /// If not, an item that the previous release set cannot be told from an addition.
    pub knows_previous: bool,
    /// The atomic fields that the last apply carried others' parts in.
    pub was_shared: BTreeSet<String>,
    /// Those of this apply.
    pub shared: BTreeSet<String>,
}

impl Merge<'_> {
    /// Null if the field is omitted.
    pub fn value(&mut self, field: &Field<'_>) -> Value {
        if !field.is_atomic() || self.is_left_alone(field) {
            return self.combine(field, false);
        }
        let was_ours = field.ours == Owned::Whole || !field.previous.is_null();
        if field.release.is_null() && !was_ours {
            return Value::Null;
        }
        let has_others_parts = field.ours != Owned::Whole || self.was_shared.contains(&field.name);
        let value = self.combine(field, has_others_parts && self.knows_previous);
        if value != *field.release {
            self.shared.insert(field.name.clone());
        }
        value
    }

    fn combine(&mut self, field: &Field<'_>, keeps_additions: bool) -> Value {
        if self.is_left_alone(field) {
            // Taking a share of another manager's field would make it look like the release's.
            return if field.is_in_atomic {
                field.live.clone()
            } else {
                field.ours.part_of(field.live)
            };
        }
        let is_protected = field.is_atomic() && self.policy.is_protected(field);
        let is_new = field.live.is_null() && !self.policy.ignores_a_part_of(field);
        if !field.has_parts() || is_new || (is_protected && !self.policy.ignores_a_part_of(field)) {
            return field.release.clone();
        }
        let keeps_additions = keeps_additions && !is_protected;
        let value =
            if field.release.is_array() || (field.release.is_null() && field.live.is_array()) {
                self.list(field, keeps_additions).into()
            } else {
                self.map(field, keeps_additions).into()
            };
        if field.release.is_null() && json::is_empty(&value) { Value::Null } else { value }
    }

    fn part(&mut self, part: &Field<'_>, keeps_additions: bool) -> Option<Value> {
        let value =
            if part.is_in_atomic { self.combine(part, keeps_additions) } else { self.value(part) };
        (!value.is_null()).then_some(value)
    }

    fn list(&mut self, list: &Field<'_>, keeps_additions: bool) -> Vec<Value> {
        let merge = |item: &Field<'_>| {
            if item.release.is_null() {
                Some(Value::Null)
            } else {
                self.part(item, keeps_additions)
            }
        };
        let mut merged: Vec<Value> = list.parts().iter().filter_map(merge).collect();
        if keeps_additions {
            let [release, previous, live] =
                [list.release, list.previous, list.live].map(json::items);
            merged.extend(items::additions(release, previous, live).into_iter().cloned());
        }
        merged
    }

    fn map(&mut self, map: &Field<'_>, keeps_additions: bool) -> Map<String, Value> {
        let values = [map.release, map.live].into_iter().filter_map(Value::as_object);
        let keys: BTreeSet<&String> = values.flat_map(Map::keys).collect();
        // The rest of a structure that the release drops is defaults, and is not valid alone.
        let is_dropped_structure =
            map.release.is_null() && !map.keys.last().is_some_and(|key| is_string_map(key));
        let merge = |key: &String| {
            let field = map.field(key);
            let value = match (field.release, field.previous) {
                (Value::Null, Value::Null) if keeps_additions => {
                    (!is_dropped_structure || field.live.is_array()).then(|| field.live.clone())
                }
                _ => self.part(&field, keeps_additions),
            };
            Some((key.clone(), value?))
        };
        keys.into_iter().filter_map(merge).collect()
    }

    fn is_left_alone(&self, field: &Field<'_>) -> bool {
        // An ignored field is set when it is created, which a later release can do too.
        let is_created = field.live.is_null() && field.previous.is_null();
        self.yielded.contains(&field.name) || (self.policy.is_ignored(field) && !is_created)
    }
}
