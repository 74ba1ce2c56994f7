//! Reads an object by removing each field that is used, so that the remaining ones can be reported.

use std::{collections::BTreeMap, fmt::Display};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube_core::Selector;
use oplift_api::{
    Config,
    json::{self, Edit},
    text,
};
use oplift_format::object::Object;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::{Converted, Error, Note};

/// The fields of OLM's `spec.config`. Each has the same meaning in oplift.
const CONFIG: [&str; 10] = [
    "affinity",
    "annotations",
    "env",
    "envFrom",
    "nodeSelector",
    "resources",
    "selector",
    "tolerations",
    "volumeMounts",
    "volumes",
];

/// Annotations that OLM writes for its own use. Its other annotations are settings.
const RECORDS: [&str; 2] = ["olm.generated-by", "olm.providedAPIs"];

pub struct Fields<'a> {
    pub object: &'a Object,
    rest: Value,
    pub notes: Vec<Note>,
}

impl<'a> Fields<'a> {
    pub fn new(object: &'a Object) -> Self {
        let mut rest = object.body().clone();
        for field in ["apiVersion", "kind", "metadata", "status"] {
            rest.unset(&[field]);
        }
        Self { object, rest, notes: Vec::new() }
    }

    /// Takes the field at a dotted path. As in Go, an empty string is no value.
    pub fn take<T: DeserializeOwned>(&mut self, field: &str) -> Result<Option<T>, Error> {
        let path: Vec<&str> = field.split('.').collect();
        let value = self.rest.unset(&path).filter(|value| !value.is_null() && value != "");
        let read = |value: Value| {
            let is_scalar = value.is_number() || value.is_boolean();
            json::typed(value).map_err(|cause| {
                let is_unquoted = is_scalar && cause.to_string().ends_with("a string");
                let advice = if is_unquoted { "; put it in quotes" } else { "" };
                self.error(field, format_args!("{cause}{advice}"))
            })
        };
        value.map(read).transpose()
    }

    pub fn require<T: DeserializeOwned>(&mut self, field: &str) -> Result<T, Error> {
        self.take(field)?.ok_or_else(|| self.error(field, "it is missing, and OLM requires it too"))
    }

    /// The name of a package or a namespace.
    pub fn label(&self, field: &str, name: String) -> Result<String, Error> {
        if text::is_dns_label(&name) {
            return Ok(name);
        }
        let rule = "at most 63 lower-case letters, digits and inner hyphens";
        Err(self.error(field, format_args!("{name:?} is not a name; use {rule}")))
    }

    /// Returns `None` for a selector that matches everything.
    pub fn selector(&mut self, field: &str) -> Result<Option<Selector>, Error> {
        let selector = LabelSelector {
            match_labels: self.take(&format!("{field}.matchLabels"))?,
            match_expressions: self.take(&format!("{field}.matchExpressions"))?,
        };
        let selector = Selector::try_from(selector).map_err(|cause| self.error(field, cause))?;
        Ok(Some(selector).filter(|selector| !selector.selects_all()))
    }

    pub fn config(&mut self, field: &str) -> Result<Option<Config>, Error> {
        let mut settings = Map::new();
        for key in CONFIG {
            if let Some(value) = self.take::<Value>(&format!("{field}.{key}"))? {
                // One at a time, so that an error can name the setting.
                json::typed::<Config>(json!({key: value}))
                    .map_err(|cause| self.error(&format!("{field}.{key}"), cause))?;
                settings.insert(key.into(), value);
            }
        }
        let config = json::typed(settings.into()).map_err(|cause| self.error(field, cause))?;
        Ok(Some(config).filter(|config| *config != Config::default()))
    }

    /// Drops a field, and says so unless it has the value that `needs_no_note`.
    pub fn drop_unless(&mut self, field: &str, needs_no_note: impl Into<Value>, cause: &str) {
        let value: Option<Value> = self.take(field).unwrap_or_default();
        if value.is_some_and(|value| value != needs_no_note.into()) {
            self.note(field, format_args!("not carried over; {cause}"));
        }
    }

    pub fn drop(&mut self, field: &str, cause: &str) {
        self.drop_unless(field, Value::Null, cause);
    }

    /// Skips the whole object, with a note.
    pub fn skip_object<T>(&mut self, field: &str, cause: &str) -> Option<T> {
        self.rest = json!({});
        self.note(field, format_args!("no Catalog is made; {cause}"));
        None
    }

    pub fn note(&mut self, field: &str, message: impl Display) {
        self.notes.push(Note::new(self.object, format_args!("{field}: {message}")));
    }

    pub fn error(&self, field: &str, cause: impl Display) -> Error {
        Note::new(self.object, format_args!("{field}: {cause}")).into()
    }

    pub fn finish<T>(mut self, spec: T) -> Converted<T> {
        let annotations = metadata(self.object, "annotations").into_keys();
        let settings = annotations
            .filter(|key| is_olm_key(key) && !RECORDS.contains(&key.as_str()))
            .map(|key| format!("the annotation {key}"));
        for field in leaves(&self.rest, "").into_iter().chain(settings) {
            self.note(&field, "not carried over; oplift knows no such setting");
        }
        Converted { spec, notes: self.notes }
    }
}

/// An object's `labels` or `annotations`.
pub fn metadata(object: &Object, which: &str) -> BTreeMap<String, String> {
    let entries = object.body()["metadata"][which].as_object().into_iter().flatten();
    entries.filter_map(|(key, value)| Some((key.clone(), json::scalar_text(value)?))).collect()
}

/// Whether a label or an annotation is one that OLM reads or writes.
pub fn is_olm_key(key: &str) -> bool {
    ["olm.", "operators.coreos.com/", "operatorframework.io/"]
        .iter()
        .any(|prefix| key.starts_with(prefix))
}

fn leaves(value: &Value, path: &str) -> Vec<String> {
    match value {
        Value::Object(fields) => {
            fields.iter().flat_map(|(key, field)| leaves(field, &format!("{path}.{key}"))).collect()
        }
        Value::Null => Vec::new(),
        _ => vec![path.trim_start_matches('.').into()],
    }
}
