//! One field of an object, as the release, the cluster and each field manager have it.

use json_patch::jsonptr::PointerBuf;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::json;
use serde_json::Value;

use super::{
    items,
    owned::{self, Owned, Writer},
};
use crate::drift;

/// A field that is nested deeper is compared as one value, which bounds the recursion.
const DEEPEST: usize = 32;

/// A value that is absent is null.
#[derive(Debug, Clone)]
pub struct Field<'a> {
    /// Such as `webhooks[check.example].failurePolicy`. It stays the same when a list is reordered.
    pub name: String,
    /// Into the release's object.
    pub pointer: PointerBuf,
    /// The keys on the way to it, without list items.
    pub keys: Vec<&'a str>,
    pub release: &'a Value,
    pub live: &'a Value,
    /// From [`crate::applied_fields`], so it may hold placeholders.
    pub previous: &'a Value,
    pub ours: Owned<'a>,
    theirs: Vec<(Writer<'a>, Owned<'a>)>,
    /// Whether its parent is atomic.
    pub is_in_atomic: bool,
}

impl<'a> Field<'a> {
    pub fn root(
        release: &'a Value,
        live: &'a Value,
        previous: &'a Value,
        metadata: &'a ObjectMeta,
    ) -> Self {
        Self {
            name: String::new(),
            pointer: PointerBuf::new(),
            keys: Vec::new(),
            release,
            live,
            previous,
            ours: drift::owned_fields(metadata).map_or(Owned::Nothing, Owned::Parts),
            theirs: owned::by_others(metadata).collect(),
            is_in_atomic: false,
        }
    }

    /// Whether an apply replaces it whole.
    pub fn is_atomic(&self) -> bool {
        self.owners().any(|owned| owned == Owned::Whole)
    }

    /// Who wrote its value. A removal leaves no trace, except inside an atomic field.
    pub fn writer(&self) -> Option<Writer<'a>> {
        let whole = self.theirs.iter().filter(|(_, owned)| *owned == Owned::Whole);
        whole.map(|(writer, _)| *writer).max_by_key(|writer| writer.is_command_line())
    }

    /// Whether it is a list or map whose parts are compared one by one.
    pub fn has_parts(&self) -> bool {
        let value = if self.release.is_null() { self.live } else { self.release };
        self.pointer.count() < DEEPEST && (value.is_object() || value.is_array())
    }

    /// The fields or items that the release sets in it.
    pub fn parts(&self) -> Vec<Self> {
        match self.release {
            _ if !self.has_parts() => Vec::new(),
            Value::Object(fields) => fields.keys().map(|key| self.field(key)).collect(),
            Value::Array(list) if self.owners().any(|it| matches!(it, Owned::Parts(_))) => {
                (0..list.len()).map(|index| self.keyed_item(index)).collect()
            }
            Value::Array(list) => self.unkeyed_items(list),
            _ => Vec::new(),
        }
    }

    pub fn field(&self, key: &'a str) -> Self {
        let mut field = self.below(&format!("f:{key}"));
        field.name = if self.name.is_empty() { key.into() } else { format!("{}.{key}", self.name) };
        field.pointer.push_back(key);
        field.keys.push(key);
        let (release, live, previous) = (&self.release[key], &self.live[key], &self.previous[key]);
        Self { release, live, previous, ..field }
    }

    fn keyed_item(&self, index: usize) -> Self {
        let key = self.owners().find_map(|owned| owned.key_of(&self.release[index]));
        let key = key.unwrap_or_default();
        let find = |list| json::items(list).iter().find(|item| drift::selects(key, item));
        self.item(index, key, find(self.live), find(self.previous))
    }

    fn unkeyed_items(&self, release: &[Value]) -> Vec<Self> {
        let (live, previous) = (json::items(self.live), json::items(self.previous));
        let item = |(index, at): (usize, items::Counterparts)| {
            self.item(index, "", at.live.map(|at| &live[at]), at.previous.map(|at| &previous[at]))
        };
        items::counterparts(release, previous, live).into_iter().enumerate().map(item).collect()
    }

    fn item(
        &self,
        index: usize,
        key: &str,
        live: Option<&'a Value>,
        previous: Option<&'a Value>,
    ) -> Self {
        let (mut item, release) = (self.below(key), &self.release[index]);
        item.name = match items::identity(release) {
            Some(identity) => format!("{}[{identity}]", self.name),
            None => format!("{}[{index}]", self.name),
        };
        item.pointer.push_back(index);
        let [live, previous] = [live, previous].map(|value| value.unwrap_or(&Value::Null));
        Self { release, live, previous, ..item }
    }

    /// With the ownership of the part that `managedFields` has under this key.
    fn below(&self, key: &str) -> Self {
        let mut part = Self { is_in_atomic: self.is_atomic(), ..self.clone() };
        part.owners_mut().for_each(|owned| *owned = owned.below(key));
        // A map that was written empty looks atomic, until someone owns a part of it.
        if part.owners().any(|owned| matches!(owned, Owned::Parts(_))) {
            let whole = part.owners_mut().filter(|owned| **owned == Owned::Whole);
            whole.for_each(|owned| *owned = Owned::Nothing);
        }
        part
    }

    fn owners(&self) -> impl Iterator<Item = Owned<'a>> {
        self.theirs.iter().map(|(_, owned)| *owned).chain([self.ours])
    }

    fn owners_mut(&mut self) -> impl Iterator<Item = &mut Owned<'a>> {
        self.theirs.iter_mut().map(|(_, owned)| owned).chain([&mut self.ours])
    }
}

/// Whether the field of this name maps free keys to values, which do not depend on each other.
pub fn is_string_map(key: &str) -> bool {
    matches!(
        key,
        "annotations"
            | "binaryData"
            | "data"
            | "labels"
            | "matchLabels"
            | "nodeSelector"
            | "selector"
    )
}
