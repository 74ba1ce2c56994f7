//! Reads an object by removing each field that is used, so that the remaining ones can be reported.

use std::{collections::BTreeMap, fmt::Display};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube_core::Selector;
use oplift_api::{
    Config,
    json::{self, Edit},
    kinds, text,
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

const UNKNOWN: &str = "not carried over; oplift knows no such setting";

pub struct Fields<'a> {
    pub object: &'a Object,
    /// The path of `rest` in the object, with a final dot unless it is empty.
    prefix: String,
    rest: Value,
    pub notes: Vec<Note>,
}

impl<'a> Fields<'a> {
    pub fn new(object: &'a Object) -> Self {
        let mut rest = object.body().clone();
        for field in ["apiVersion", "kind", "metadata", "status"] {
            rest.unset(&[field]);
        }
        Self { object, prefix: String::new(), rest, notes: Vec::new() }
    }

    /// Whether a field is set, and has not been taken.
    pub fn has(&self, field: &str) -> bool {
        !self.peek(field).is_null()
    }

    fn peek(&self, field: &str) -> &Value {
        field.split('.').fold(&self.rest, |value, key| &value[key])
    }

    /// Reads `value`, which was taken from `field`, and reports what `read` leaves of it.
    pub fn part<T>(
        &mut self,
        field: &str,
        value: Value,
        read: impl FnOnce(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        if !value.is_object() {
            return Err(self.error(field, "it must be a mapping"));
        }
        let prefix = format!("{}{field}.", self.prefix);
        let mut part = Self { object: self.object, prefix, rest: value, notes: Vec::new() };
        let result = read(&mut part)?;
        part.report_rest();
        self.notes.append(&mut part.notes);
        Ok(result)
    }

    /// Takes a list, and reads each item as a [`Self::part`].
    pub fn each<T>(
        &mut self,
        field: &str,
        mut read: impl FnMut(&mut Self) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        let items = match self.take(field)? {
            None => Vec::new(),
            Some(Value::Array(items)) => items,
            Some(_) => return Err(self.error(field, "it must be a list")),
        };
        let items = items.into_iter().enumerate();
        items
            .map(|(index, item)| self.part(&format!("{field}[{index}]"), item, &mut read))
            .collect()
    }

    /// Reads an object that this one refers to, and keeps its notes.
    pub fn related<T>(
        &mut self,
        object: &Object,
        read: impl FnOnce(&mut Fields<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let Converted { spec, notes } = Fields::read(object, read)?;
        self.notes.extend(notes);
        Ok(spec)
    }

    /// Reads a whole object, and reports what `read` leaves of it.
    pub fn read<T>(
        object: &'a Object,
        read: impl FnOnce(&mut Self) -> Result<T, Error>,
    ) -> Result<Converted<T>, Error> {
        let mut fields = Self::new(object);
        let spec = read(&mut fields)?;
        Ok(fields.finish(spec))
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
        let tool = match self.object.id() {
            id if id.is(kinds::APPLICATION) => "Argo CD",
            id if id.group().ends_with(".fluxcd.io") => "Flux",
            _ => "OLM",
        };
        let value = self.take(field)?;
        value.ok_or_else(|| {
            self.error(field, format_args!("it is missing, and {tool} requires it too"))
        })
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

    /// Takes a field only if it has this value, which needs no note.
    pub fn accept(&mut self, field: &str, value: impl Into<Value>) {
        let value = value.into();
        if *self.peek(field) == value {
            self.drop_unless(field, value, "");
        }
    }

    /// Drops all remaining fields without a note.
    pub fn clear(&mut self) {
        self.rest = json!({});
    }

    /// Skips a request to install something, with a note.
    pub fn leave_out<T>(&mut self, field: &str, cause: impl Display) -> Option<T> {
        self.clear();
        self.note(field, format_args!("left out: {cause}"));
        None
    }

    /// Skips the whole object, with a note.
    pub fn skip_object<T>(&mut self, field: &str, cause: &str) -> Option<T> {
        self.clear();
        self.note(field, format_args!("no Catalog is made; {cause}"));
        None
    }

    pub fn note(&mut self, field: &str, message: impl Display) {
        self.notes.push(Note::new(self.object, format_args!("{}{field}: {message}", self.prefix)));
    }

    pub fn error(&self, field: &str, cause: impl Display) -> Error {
        Note::new(self.object, format_args!("{}{field}: {cause}", self.prefix)).into()
    }

    pub fn finish<T>(mut self, spec: T) -> Converted<T> {
        let annotations = metadata(self.object, "annotations").into_keys();
        let settings = annotations
            .filter(|key| is_olm_key(key) && !RECORDS.contains(&key.as_str()))
            .map(|key| format!("the annotation {key}"));
        self.report_rest();
        for setting in settings {
            self.note(&setting, UNKNOWN);
        }
        Converted { spec, notes: self.notes }
    }

    fn report_rest(&mut self) {
        for field in leaves(&self.rest, "") {
            self.note(&field, UNKNOWN);
        }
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
