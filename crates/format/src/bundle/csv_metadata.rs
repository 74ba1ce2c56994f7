//! The `olm.csv.metadata` property. opm passes a CSV through Go types to make it, which drops
//! unknown fields, fills some in and omits others when empty; the tables here state that shape.

use oplift_api::json::{is_empty, items, scalar_text};
use serde_json::{Value, json};

use self::Shape::{List, Opaque, Record, Text, TextMap};

enum Shape {
    Text,
    TextMap,
    /// Kept as written. The value is what stands in for an absent one.
    Opaque(fn() -> Value),
    List(&'static Shape),
    /// Fields that are always written, then fields that are omitted when empty.
    Record(Fields, Fields),
}

type Fields = &'static [(&'static str, Shape)];

const DESCRIPTORS: Shape = List(&Record(
    &[("path", Text)],
    &[
        ("displayName", Text),
        ("description", Text),
        ("x-descriptors", List(&Text)),
        ("value", Opaque(|| Value::Null)),
    ],
));

const RESOURCES: Shape = List(&Record(&[("name", Text), ("kind", Text), ("version", Text)], &[]));

const CRDS: Shape = List(&Record(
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

const API_SERVICES: Shape = List(&Record(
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

const LINK: Shape = Record(&[], &[("name", Text), ("url", Text)]);

const METADATA: Shape = Record(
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

pub fn of(csv: &Value) -> Value {
    let mut source = csv["spec"].as_object().cloned().unwrap_or_default();
    for (name, value) in [
        ("annotations", &csv["metadata"]["annotations"]),
        ("labels", &csv["metadata"]["labels"]),
        ("apiServiceDefinitions", &csv["spec"]["apiservicedefinitions"]),
        ("crdDescriptions", &csv["spec"]["customresourcedefinitions"]),
    ] {
        source.insert(name.into(), value.clone());
    }
    fit(&source.into(), &METADATA)
}

fn fit(value: &Value, shape: &Shape) -> Value {
    match shape {
        Text => scalar_text(value).unwrap_or_default().into(),
        TextMap => {
            let entries = value.as_object().into_iter().flatten();
            entries.map(|(key, value)| (key.clone(), fit(value, &Text))).collect()
        }
        Opaque(absent) if value.is_null() => absent(),
        Opaque(_) => value.clone(),
        List(item) => items(value).iter().map(|value| fit(value, item)).collect(),
        Record(always, optional) => {
            let field = |(name, shape): &(&str, Shape)| {
                ((*name).to_owned(), fit(lookup(value, name), shape))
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
