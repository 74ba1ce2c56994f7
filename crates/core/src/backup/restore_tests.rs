use oplift_api::{Finding, Severity, json::Edit};
use oplift_format::testing::yaml;
use serde_json::{Value, json};

use super::{
    restore::{Decision, ObjectRestore},
    *,
};

/// Written by `oplift uninstall` of oplift 0.1.
const RELEASED: &str = include_str!("released.yaml");

fn thing(metadata: &str, rest: &str) -> Value {
    yaml(&format!(
        "{{apiVersion: example.com/v1, kind: Thing, metadata: {{name: a, namespace: n1, {metadata}}}, {rest}}}"
    ))
}

fn restoring(saved: &SavedObject) -> ObjectRestore<'_> {
    ObjectRestore { saved, has_status_subresource: true, overwrite: false }
}

fn saved() -> SavedObject {
    SavedObject::from_live(thing(
        "uid: old",
        "spec: {size: 1, word: secret}, status: {id: 1, at: 1}",
    ))
}

fn severity(finding: Option<&Finding>) -> Option<Severity> {
    finding.map(|finding| finding.severity)
}

#[test]
fn the_same_object_gets_what_it_lacks_and_keeps_what_differs() {
    let live = thing("uid: old, resourceVersion: '5'", "spec: {word: other}");
    let (decision, finding) = restoring(&saved()).decide(Some(&live));
    let filled = thing("uid: old, resourceVersion: '5'", "spec: {size: 1, word: other}");
    assert_eq!(decision, Decision::Update(filled));
    assert!(restoring(&saved()).filled(&live).unwrap().message.contains("spec.size"));
    let Finding { severity, message, .. } = finding.unwrap();
    assert_eq!(severity, Severity::Block);
    assert!(message.contains("spec.word") && message.contains("--overwrite"), "{message}");
    assert!(!message.contains("secret") && !message.contains("other"), "{message}");
}

#[test]
fn another_object_of_that_name_is_left_whole_if_it_differs() {
    let saved = saved();
    for (metadata, expected) in [
        ("uid: new", Severity::Block),
        ("uid: new, labels: {oplift.dev/package: p}", Severity::Warn),
    ] {
        let live = thing(metadata, "spec: {word: other}");
        let (decision, finding) = restoring(&saved).decide(Some(&live));
        assert_eq!((decision, severity(finding.as_ref())), (Decision::LeaveWhole, Some(expected)));
        let (decision, _) =
            ObjectRestore { overwrite: true, ..restoring(&saved) }.decide(Some(&live));
        assert_eq!(decision, Decision::Update(thing(metadata, "spec: {size: 1, word: secret}")));
    }
}

#[test]
fn labels_and_status_are_no_conflicts() {
    let saved = SavedObject::from_live(thing(
        "uid: old, labels: {oplift.dev/package: p}, annotations: {oplift.dev/applied: a}",
        "status: {id: 1}",
    ));
    let live = thing("uid: new, annotations: {oplift.dev/applied: b}", "status: {id: 2}");
    for has_status_subresource in [true, false] {
        let restoring = ObjectRestore { has_status_subresource, ..restoring(&saved) };
        assert_eq!(restoring.decide(Some(&live)), (Decision::Present, None));
    }
}

#[test]
fn the_saved_status_wins_only_on_a_new_object() {
    let live = thing("uid: new", "status: {at: 2, more: 1}");
    let status = |is_new| restoring(&saved()).with_status(&live, is_new).unwrap()["status"].take();
    assert_eq!(status(true), json!({"id": 1, "at": 1, "more": 1}));
    assert_eq!(status(false), json!({"id": 1, "at": 2, "more": 1}));
}

#[test]
fn an_object_that_is_being_deleted_is_not_taken_for_restored() {
    let live = thing("uid: old, deletionTimestamp: now", "spec: {size: 1, word: secret}");
    let (decision, finding) = restoring(&saved()).decide(Some(&live));
    assert_eq!(
        (decision, severity(finding.as_ref())),
        (Decision::LeaveWhole, Some(Severity::Block))
    );
}

#[test]
fn a_value_that_the_server_drops_blocks() {
    let sent = thing("", "spec: {list: [{a: 1, b: 2}]}, status: {id: 1}");
    let check = |stored| restoring(&saved()).check(&sent, &thing("uid: new", stored));
    assert_eq!(check("spec: {list: [{a: 1, b: 2, default: 3}]}"), None);
    assert_eq!(severity(check("spec: {list: [{a: 0, b: 2}]}").as_ref()), Some(Severity::Warn));
    let dropped = check("spec: {list: [{a: 0}]}").unwrap();
    assert!(dropped.severity == Severity::Block && dropped.message.contains("spec.list[0].b"));
}

#[test]
fn links_take_the_present_uid_and_never_a_second_controller() {
    let link = |name: &str, uid: &str| json!({"apiVersion": "v1", "kind": "Secret", "name": name, "uid": uid, "controller": true});
    let owned_by = |link| {
        let mut live = thing("", "");
        live.set(&["metadata", "ownerReferences"], json!([link]));
        live
    };
    let links = [serde_json::from_value(link("o", "new")).unwrap()];
    let linked = owned_by(link("o", "new"));
    assert_eq!(owners::relink(&thing("", ""), &links).0.as_ref(), Some(&linked));
    assert_eq!(owners::relink(&owned_by(link("o", "old")), &links).0.as_ref(), Some(&linked));
    assert_eq!(owners::relink(&linked, &links), (None, Vec::new()));
    let (body, findings) = owners::relink(&owned_by(link("another", "1")), &links);
    assert_eq!((body, findings.len()), (None, 1));
}

#[test]
fn only_the_saved_claims_retained_volume_is_rebound() {
    let claim = SavedObject::from_live(yaml(
        "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: c, namespace: n1, uid: old}}",
    ));
    let volume = |policy, uid| {
        yaml(&format!(
            "{{apiVersion: v1, kind: PersistentVolume, metadata: {{name: v}},
              spec: {{persistentVolumeReclaimPolicy: {policy}, claimRef: {{name: c, namespace: n1, uid: {uid}}}}}}}"
        ))
    };
    let rebind = |policy, uid| volumes::rebind(&claim, "new", &volume(policy, uid));
    assert_eq!(rebind("Retain", "old"), Some(volume("Retain", "new")));
    let mut released = volume("Retain", "restored-earlier");
    released.set(&["status", "phase"], "Released");
    assert!(volumes::rebind(&claim, "new", &released).is_some());
    assert_eq!(
        [rebind("Retain", "new"), rebind("Retain", "x"), rebind("Delete", "old")],
        [None, None, None]
    );

    let (decision, _) = restoring(&SavedObject::from_live(volume("Retain", "old"))).decide(None);
    let Decision::Create(body) = decision else { panic!("{decision:?}") };
    assert_eq!(body["spec"]["claimRef"], json!({"name": "c", "namespace": "n1"}));
}

#[test]
fn a_file_of_the_released_version_is_read() {
    let objects = read(RELEASED.as_bytes()).unwrap();
    assert!(objects.iter().all(|object| object.uid.is_none()));
    assert_eq!(objects[0].body["spec"], json!({"colour": "no", "size": 3}));
    assert_eq!(objects[0].body["status"], json!({"phase": "Running"}));
    assert_eq!(objects[1].body["spec"]["colour"], "red\n---\nand é\n");
}

#[test]
fn files_read_alike_however_they_were_saved() {
    let owned = "uid: old, ownerReferences: [{apiVersion: v1, kind: Secret, name: o, uid: '1'}]";
    let secret =
        yaml("{apiVersion: v1, kind: Secret, metadata: {name: z, namespace: n1, uid: '2'}}");
    let live = [secret, thing(owned, "spec: {text: \"a\\nb\"}")];
    let expected = live.clone().map(SavedObject::from_live);
    let text = write(&expected);
    for file in [
        format!("\u{feff}# note\n{text}").replace('\n', "\r\n"),
        text.repeat(2),
        format!("{}\n{}", live[1], live[0]),
        json!(live).to_string(),
        json!({"apiVersion": "v1", "kind": "List", "items": live}).to_string(),
    ] {
        assert_eq!(read(file.as_bytes()).unwrap(), expected, "{file}");
    }
}

#[test]
fn bad_input_is_named() {
    for (file, cause) in [
        ("# nothing".into(), "holds no objects"),
        ("\ntext".into(), "line 2: this is not a Kubernetes object"),
        (thing("annotations: {oplift.dev/saved: x}", "").to_string(), "damaged annotation"),
        (thing("ownerReferences: 1", "").to_string(), "damaged metadata.uid or"),
        (format!("{}\n{}", thing("", "a: 1"), thing("", "a: 2")), "lines 1 and 2 hold different"),
    ] {
        let error = read(file.as_bytes()).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
