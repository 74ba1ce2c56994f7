//! Reading and editing JSON of unknown shape. Indexing a `Value` mutably panics on the wrong
//! type; nothing here does.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::{Map, Value};

pub trait Edit {
    /// The value at `path`, made if absent. Anything but a mapping on the way is replaced.
    fn entry(&mut self, path: &[&str]) -> &mut Value;

    fn set(&mut self, path: &[&str], value: impl Into<Value>) {
        *self.entry(path) = value.into();
    }

    fn unset(&mut self, path: &[&str]) -> Option<Value>;

    /// The list at `path`, made if absent.
    fn list(&mut self, path: &[&str]) -> &mut Vec<Value>;

    /// Every value that `path` reaches, where `*` stands for each item of a list.
    fn each(&mut self, path: &[&str]) -> Vec<&mut Value>;
}

impl Edit for Value {
    fn entry(&mut self, path: &[&str]) -> &mut Value {
        path.iter().fold(self, |value, key| {
            if !value.is_object() {
                *value = Map::new().into();
            }
            &mut value[*key]
        })
    }

    fn unset(&mut self, path: &[&str]) -> Option<Value> {
        let (last, parents) = path.split_last()?;
        let parent = parents.iter().try_fold(self, |value, key| value.get_mut(key))?;
        parent.as_object_mut()?.remove(*last)
    }

    fn list(&mut self, path: &[&str]) -> &mut Vec<Value> {
        match self.entry(path) {
            Value::Array(items) => items,
            other => {
                *other = Value::Array(Vec::new());
                other.list(&[])
            }
        }
    }

    fn each(&mut self, path: &[&str]) -> Vec<&mut Value> {
        match (path, self) {
            ([], value) => vec![value],
            (["*", rest @ ..], Value::Array(items)) => {
                items.iter_mut().flat_map(|item| item.each(rest)).collect()
            }
            ([key, rest @ ..], value) => value.get_mut(key).map_or_else(Vec::new, |v| v.each(rest)),
        }
    }
}

/// A list's items; none for anything else.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The strings in a list.
pub fn strings(value: &Value) -> impl Iterator<Item = &str> {
    items(value).iter().filter_map(Value::as_str)
}

/// A string; empty for anything else.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// Respells keys that differ from one of `names` in case alone, as Go's decoder would accept them.
pub fn respell_keys(value: &mut Value, names: &[&str]) {
    let Some(fields) = value.as_object_mut() else {
        return;
    };
    if fields.keys().all(|key| names.contains(&key.as_str())) {
        return;
    }
    for name in names {
        if !fields.contains_key(*name)
            && let Some(key) = fields.keys().find(|key| key.eq_ignore_ascii_case(name)).cloned()
            && let Some(field) = fields.remove(&key)
        {
            fields.insert((*name).into(), field);
        }
    }
}

/// A scalar as text, for places where YAML read an unquoted number or boolean.
pub fn scalar_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

/// Reads a typed value. The error names the field that did not fit.
pub fn typed<T: serde::de::DeserializeOwned>(value: Value) -> Result<T, String> {
    serde_path_to_error::deserialize(value).map_err(|error| error.to_string())
}

/// The same, leaving the value as it is. Keeping track of the path is slow, so it waits for an error.
pub fn typed_copy<T: serde::de::DeserializeOwned>(value: &Value) -> Result<T, String> {
    T::deserialize(value).or_else(|_| typed(value.clone()))
}

/// The merge patch that turns `old` into `new`.
pub fn difference(old: &Value, new: &Value) -> Value {
    let (Value::Object(old_fields), Value::Object(new_fields)) = (old, new) else {
        return new.clone();
    };
    let changed = old_fields.keys().chain(new_fields.keys()).filter(|key| old[key] != new[key]);
    changed.map(|key| (key.clone(), difference(&old[key], &new[key]))).collect()
}

/// Whether it is a list or a mapping with nothing in it.
pub fn is_empty(value: &Value) -> bool {
    value.as_object().is_some_and(Map::is_empty) || value.as_array().is_some_and(Vec::is_empty)
}

/// The metadata of an object that the API server has sent.
pub fn metadata(object: &Value) -> ObjectMeta {
    ObjectMeta::deserialize(&object["metadata"]).unwrap_or_default()
}

/// A value of ours as JSON. Our types have string keys only, which is all that can go wrong.
pub fn to_value(value: &impl serde::Serialize) -> Value {
    serde_json::to_value(value).expect("maps have string keys")
}
