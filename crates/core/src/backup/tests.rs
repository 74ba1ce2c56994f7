use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::json::Edit;
use oplift_format::{
    limits,
    testing::{on_a_full_stack, seeded, yaml},
};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::{
    parts::{self, PART_BYTES, StatusChange, UnsavedBackup},
    *,
};

fn live(name: &str, spec: &Value) -> Value {
    json!({
        "apiVersion": "example.com/v1",
        "kind": "Thing",
        "metadata": {
            "name": name, "namespace": "a", "uid": format!("uid-{name}"), "resourceVersion": "7",
            "finalizers": ["example.com/hold"],
            "managedFields": [{"manager": "kubectl"}],
            "ownerReferences": [{"apiVersion": "v1", "kind": "Secret", "name": "o", "uid": "1"}],
        },
        "spec": spec,
        "status": {"beat": 1, "none": null},
    })
}

fn draft(bodies: &[Value], secrets: &[ObjectMeta], status: StatusChange) -> Option<UnsavedBackup> {
    let objects = bodies.iter().cloned().map(SavedObject::from_live).collect();
    UnsavedBackup::new("demo", "1.1.0", objects, &parts::stored(secrets), status)
}

fn secrets(draft: &UnsavedBackup) -> Vec<ObjectMeta> {
    let secret = |part: &parts::BackupPart| ObjectMeta {
        name: Some(part.name.clone()),
        annotations: Some(part.annotations.clone()),
        ..ObjectMeta::default()
    };
    draft.parts.iter().map(secret).collect()
}

fn assert_round_trip(spec: &Value) {
    let bodies = [live("a", spec), live("b", spec)];
    let parts = draft(&bodies, &[], StatusChange::Counts).unwrap().parts;
    let joined: Vec<u8> = parts.into_iter().flat_map(|part| part.bytes).collect();
    let objects = read(&joined).unwrap();
    // As text, since 0.0 equals -0.0.
    assert_eq!(objects[0].body["spec"].to_string(), spec.to_string());
    assert_eq!(objects, bodies.map(SavedObject::from_live));
}

fn text() -> impl Strategy<Value = String> {
    let words = "y|No|yes|ON|~|null|Null|0755|0o7|0x1F|1e3|1_0|1:30|\\.inf|NaN|inf|=|<<|---|\\.\\.\\.|2020-01-01|e1";
    prop_oneof![
        4 => prop::string::string_regex(words).unwrap(),
        4 => "([\\x00-\\x20\\x7f-\\xa0\u{2028}\u{2029}\u{feff}\u{fffe}\u{ffff}😀é]|\n---\n|[!-~]){0,8}",
        4 => "[a-zA-Z/][a-z0-9 _./:@+=#-]{0,6}",
        2 => prop::collection::vec(any::<char>(), 0..6).prop_map(String::from_iter),
        1 => ("[k\u{1}é ]", 150..1100_usize).prop_map(|(c, count)| c.repeat(count)),
    ]
}

fn any_json() -> impl Strategy<Value = Value> {
    let text = text().boxed();
    let leaf = prop_oneof![
        1 => prop::sample::select(vec![json!(null), json!(true), json!(i64::MIN), json!(u64::MAX), json!(1.0), json!(1e19)]),
        1 => any::<i64>().prop_map(Value::from),
        1 => any::<f64>().prop_map(Value::from),
        4 => text.clone().prop_map(Value::from),
    ];
    leaf.prop_recursive(5, 40, 5, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..5).prop_map(Value::from),
            prop::collection::vec((text.clone(), inner), 0..5).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_json_comes_back_from_a_backup(spec in any_json()) {
        assert_round_trip(&spec);
    }

    /// Without serde_json's `float_roundtrip`, the client would change a last digit here and there.
    #[test]
    fn a_number_is_read_as_the_server_wrote_it(number in any::<f64>()) {
        let text = json!(number).to_string();
        prop_assert_eq!(serde_json::from_str::<Value>(&text).unwrap().to_string(), text);
    }
}

#[test]
fn the_deepest_object_that_the_client_reads_comes_back() {
    on_a_full_stack(|| {
        let in_mapping = |inner| Value::from_iter([("a", inner)]);
        for wrap in [in_mapping, |inner: Value| Value::Array(vec![inner])] {
            assert_round_trip(&(2..limits::DEPTH).fold(json!(1), |inner, _| wrap(inner)));
        }
    });
}

#[test]
fn parts_may_end_inside_a_character() {
    assert_round_trip(&json!({"text": "😀é".repeat(PART_BYTES / 5), "<<": {"a": 1}}));
}

#[test]
fn kubectl_is_given_no_uid_or_owner() {
    let saved = yaml(&write(&[SavedObject::from_live(live("a", &json!({})))]));
    let fields: Vec<&String> = saved["metadata"].as_object().unwrap().keys().collect();
    assert_eq!(fields, ["annotations", "finalizers", "name", "namespace"]);
    assert_eq!(saved["status"], json!({"beat": 1, "none": null}));
}

#[test]
fn only_what_changed_is_saved_again() {
    let bodies = [live("a", &json!(1)), live("b", &json!(1))];
    let earlier = secrets(&draft(&bodies, &[], StatusChange::Ignored).unwrap());
    let saved_again = |path: &[&str], status| {
        let mut bodies = bodies.clone();
        bodies[0].set(path, "new");
        draft(&bodies, &earlier, status).map(|draft| draft.count)
    };
    assert!(draft(&bodies[1..], &earlier, StatusChange::Counts).is_none());
    assert_eq!(saved_again(&["metadata", "resourceVersion"], StatusChange::Counts), None);
    assert_eq!(saved_again(&["status"], StatusChange::Ignored), None);
    assert_eq!(saved_again(&["status"], StatusChange::Counts), Some(1));
    assert_eq!(saved_again(&["spec"], StatusChange::Ignored), Some(1));
    assert_eq!(saved_again(&["metadata", "uid"], StatusChange::Ignored), Some(1));
}

#[test]
fn a_backup_that_lacks_a_part_holds_nothing() {
    let bodies = [live("a", &json!("x".repeat(PART_BYTES)))];
    let whole = secrets(&draft(&bodies, &[], StatusChange::Ignored).unwrap());
    assert!(draft(&bodies, &whole, StatusChange::Ignored).is_none());
    for rest in [&whole[..1], &whole[1..]] {
        assert!(draft(&bodies, rest, StatusChange::Ignored).is_some());
    }
}
