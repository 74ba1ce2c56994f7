//! Reads and edits untyped JSON. Unlike mutable indexing of a `Value`, nothing here panics on an
//! unexpected type.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::{Map, Value};

pub trait Edit {
    /// The value at `path`, created if absent. Non-object values along the path are replaced.
    fn entry(&mut self, path: &[&str]) -> &mut Value;

    fn set(&mut self, path: &[&str], value: impl Into<Value>) {
        *self.entry(path) = value.into();
    }

    fn unset(&mut self, path: &[&str]) -> Option<Value>;

    /// The array at `path`, created if absent.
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

/// The items of an array, or an empty slice for any other value.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The strings in a list.
pub fn strings(value: &Value) -> impl Iterator<Item = &str> {
    items(value).iter().filter_map(Value::as_str)
}

/// The text of a string, or `""` for any other value.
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

/// Renames keys that match one of `names` ignoring case, because Go's JSON decoder accepts them.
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

/// A JSON value does not match the type it was read as. The message starts with the field's path.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct DecodeError {
    message: String,
}

/// Deserializes a value. The error names the field that did not match.
pub fn typed<T: serde::de::DeserializeOwned>(value: Value) -> Result<T, DecodeError> {
    serde_path_to_error::deserialize(value)
        .map_err(|error| DecodeError { message: error.to_string() })
}

/// Like [`typed`], but borrows the value. Tracking the field path is slow, so it is done only after
/// an error.
pub fn typed_copy<T: serde::de::DeserializeOwned>(value: &Value) -> Result<T, DecodeError> {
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

/// Whether the value is an empty array or object.
pub fn is_empty(value: &Value) -> bool {
    value.as_object().is_some_and(Map::is_empty) || value.as_array().is_some_and(Vec::is_empty)
}

/// Whether it is a scalar that the API server leaves out when it stores a built-in kind.
pub fn is_zero(value: &Value) -> bool {
    *value == "" || *value == 0 || *value == false
}

/// The metadata of an object that the API server has sent.
pub fn metadata(object: &Value) -> ObjectMeta {
    ObjectMeta::deserialize(&object["metadata"]).unwrap_or_default()
}

/// Serializes one of oplift's own types. This fails only for non-string map keys, which they never
/// have.
pub fn to_value(value: &impl serde::Serialize) -> Value {
    serde_json::to_value(value).expect("maps have string keys")
}
