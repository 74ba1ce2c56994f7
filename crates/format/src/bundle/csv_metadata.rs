//! Builds the `olm.csv.metadata` property. opm builds it by decoding a CSV into Go types, which
//! drops unknown fields, adds some defaults and omits some empty fields. The tables here mirror
//! those types.

use oplift_api::json::{is_empty, items, scalar_text};
use serde_json::{Value, json};

use self::GoType::{List, Opaque, Record, Text, TextMap};

enum GoType {
    Text,
    TextMap,
    /// Copied unchanged. The function gives the default for an absent value.
    Opaque(fn() -> Value),
    List(&'static GoType),
    /// Fields that are always written, then fields that are omitted when empty.
    Record(GoFields, GoFields),
}

type GoFields = &'static [(&'static str, GoType)];

const DESCRIPTORS: GoType = List(&Record(
    &[("path", Text)],
    &[
        ("displayName", Text),
        ("description", Text),
        ("x-descriptors", List(&Text)),
        ("value", Opaque(|| Value::Null)),
    ],
));

const RESOURCES: GoType = List(&Record(&[("name", Text), ("kind", Text), ("version", Text)], &[]));

const CRDS: GoType = List(&Record(
    &[("name", Text), ("version", Text), ("kind", Text)],
    &[
        ("displayName", Text),
        ("description", Text),
        ("resources", RESOURCES),
        ("statusDescriptors", DESCRIPTORS),
        ("specDescriptors", DESCRIPTORS),
        ("actionDescriptors", DESCRIPTORS),
    ],
));

const API_SERVICES: GoType = List(&Record(
    &[("name", Text), ("group", Text), ("version", Text), ("kind", Text)],
    &[
        ("deploymentName", Text),
        ("containerPort", Opaque(|| Value::Null)),
        ("displayName", Text),
        ("description", Text),
        ("resources", RESOURCES),
        ("statusDescriptors", DESCRIPTORS),
        ("specDescriptors", DESCRIPTORS),
        ("actionDescriptors", DESCRIPTORS),
    ],
));

const LINK: GoType = Record(&[], &[("name", Text), ("url", Text)]);

const METADATA: GoType = Record(
    &[
        (
            "apiServiceDefinitions",
            Record(&[], &[("owned", API_SERVICES), ("required", API_SERVICES)]),
        ),
        ("crdDescriptions", Record(&[], &[("owned", CRDS), ("required", CRDS)])),
        ("provider", LINK),
    ],
    &[
        ("annotations", TextMap),
        ("description", Text),
        ("displayName", Text),
        (
            "installModes",
            List(&Record(&[("type", Text), ("supported", Opaque(|| json!(false)))], &[])),
        ),
        ("keywords", List(&Text)),
        ("labels", TextMap),
        ("links", List(&LINK)),
        ("maintainers", List(&Record(&[], &[("name", Text), ("email", Text)]))),
        ("maturity", Text),
        ("minKubeVersion", Text),
        ("nativeAPIs", List(&Record(&[("group", Text), ("version", Text), ("kind", Text)], &[]))),
    ],
);

pub fn from_csv(csv: &Value) -> Value {
    let mut source = csv["spec"].as_object().cloned().unwrap_or_default();
    for (name, value) in [
        ("annotations", &csv["metadata"]["annotations"]),
        ("labels", &csv["metadata"]["labels"]),
        ("apiServiceDefinitions", &csv["spec"]["apiservicedefinitions"]),
        ("crdDescriptions", &csv["spec"]["customresourcedefinitions"]),
    ] {
        source.insert(name.into(), value.clone());
    }
    convert(&source.into(), &METADATA)
}

fn convert(value: &Value, go_type: &GoType) -> Value {
    match go_type {
        Text => scalar_text(value).unwrap_or_default().into(),
        TextMap => {
            let entries = value.as_object().into_iter().flatten();
            entries.map(|(key, value)| (key.clone(), convert(value, &Text))).collect()
        }
        Opaque(absent) if value.is_null() => absent(),
        Opaque(_) => value.clone(),
        List(item) => items(value).iter().map(|value| convert(value, item)).collect(),
        Record(always, optional) => {
            let field = |(name, go_type): &(&str, GoType)| {
                ((*name).to_owned(), convert(lookup(value, name), go_type))
            };
            let is_omitted = |value: &Value| value.is_null() || value == "" || is_empty(value);
            let optional = optional.iter().map(field).filter(|(_, value)| !is_omitted(value));
            always.iter().map(field).chain(optional).collect()
        }
    }
}

/// Go's decoder ignores case.
fn lookup<'a>(record: &'a Value, name: &str) -> &'a Value {
    let any_case = || {
        let mut fields = record.as_object()?.iter();
        fields.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    };
    record.get(name).or_else(any_case).unwrap_or(&Value::Null)
}
