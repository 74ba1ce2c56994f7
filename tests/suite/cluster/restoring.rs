//! `oplift restore`.

use serde_json::{Value, json};

use crate::support::{ClusterEnv, TestEnv, Widget, wait};

const RELEASED: &str = include_str!("../../../crates/core/src/backup/released.yaml");
const AWKWARD: &str = "\0\u{1b}\u{85}\u{9f}\u{2028}\u{feff}😀 \n---\n yes ";

#[test]
#[ignore = "needs a cluster"]
fn an_uninstalled_operators_resources_come_back_exactly() {
    let fields = "{size: {type: integer}, colour: {type: string}, any: {type: object, x-kubernetes-preserve-unknown-fields: true}}";
    let env = ClusterEnv::with_catalog(&[Widget::new("1.0.0").fields(fields)]);
    env.oplift("install widget").ok();
    let create = |metadata: Value, spec: &Value| {
        let body = json!({"apiVersion": "widget.example/v1", "kind": "Widget", "metadata": metadata, "spec": spec});
        env.write("new.json", body.to_string());
        env.kubectl(&format!("create -f {}", env.dir().join("new.json").display()));
    };
    let mut any =
        json!({"<<": {"a": 1}, "=": "0755", "none": null, "big": i64::MAX, "real": 0.1 + 0.2});
    any[AWKWARD] = AWKWARD.into();
    any["k".repeat(2000)] = json!([[], {}, "~"]);
    create(json!({"name": "parent"}), &json!({"size": 1, "any": any}));
    let link = |uid: &Value| json!([{"apiVersion": "widget.example/v1", "kind": "Widget", "name": "parent", "uid": uid}]);
    let owners = link(&env.find("widget parent")["metadata"]["uid"]);
    create(
        json!({"name": "child", "ownerReferences": owners}),
        &json!({"colour": "x".repeat(300_000)}),
    );
    env.patch("widget parent --subresource=status", "status: {phase: Running}");
    let content = || {
        ["widget parent", "widget child"]
            .map(|what| env.find(what))
            .map(|it| json!([it["spec"], it["status"]]))
    };
    let before = content();

    env.oplift("uninstall widget --policy DeleteAll --yes --backup saved.yaml")
        .exits(0, &["oplift restore -f saved.yaml"]);
    env.oplift("install widget").ok();
    let file = env.dir().join("saved.yaml");
    let by_kubectl = env.kubectl(&format!("create --dry-run=client -o json -f {}", file.display()));
    let mut by_kubectl = serde_json::Deserializer::from_str(&by_kubectl).into_iter::<Value>();
    assert!(by_kubectl.any(|object| object.unwrap()["spec"] == before[0][0]));

    env.oplift("restore -f saved.yaml --dry-run").exits(0, &["create", "Widget default/child"]);
    env.oplift("restore -f saved.yaml").refused(&["Pass --yes"]);
    assert!(env.find("widget parent").is_null());
    env.oplift_with_input("restore -f - --yes", &env.read("saved.yaml")).ok();
    assert!(content() == before);
    let owners = link(&env.find("widget parent")["metadata"]["uid"]);
    assert_eq!(env.find("widget child")["metadata"]["ownerReferences"], owners);
    assert_eq!(env.oplift("restore -f saved.yaml -o json").json()["steps"], json!([]));

    env.patch("widget parent", "spec: {size: 2}");
    env.patch("widget child", "spec: {colour: null}");
    env.oplift("restore -f saved.yaml --yes").refused(&["spec.size", "--overwrite"]);
    assert_eq!(env.find("widget parent")["spec"]["size"], 2);
    assert!(content()[1] == before[1]);
    env.oplift("restore -f saved.yaml --yes --overwrite").ok();
    assert!(content() == before);
}

#[test]
#[ignore = "needs a cluster"]
fn a_restore_needs_no_controller_and_reports_what_cannot_be_stored() {
    let env = ClusterEnv::without_controller();
    env.write("old.yaml", RELEASED);
    env.oplift("restore -f old.yaml --yes")
        .refused(&["does not serve Widget", "install the operator"]);

    // A retained volume, whose claim went with its namespace.
    let storage = "accessModes: [ReadWriteOnce], storageClassName: ''";
    env.apply(&format!(
        "{{apiVersion: v1, kind: PersistentVolume, metadata: {{name: disk}}, spec: {{{storage}, capacity: {{storage: 1Gi}},
          hostPath: {{path: /none}}, persistentVolumeReclaimPolicy: Retain, claimRef: {{namespace: team, name: data, uid: old}}}}}}"
    ));
    let claim = format!(
        "{{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {{name: data, namespace: team, uid: old,
          annotations: {{pv.kubernetes.io/bind-completed: 'yes'}}, ownerReferences: [{{apiVersion: gone.example/v1, kind: Gone, name: it, uid: x}}]}},
          spec: {{{storage}, volumeName: disk, resources: {{requests: {{storage: 1Gi}}}}}}}}"
    );
    let narrow = Widget::new("1.1.0").fields("{size: {type: integer}}").crd;
    env.write("all.yaml", format!("{RELEASED}---\n{claim}\n---\n{narrow}\n"));
    env.oplift("restore -f all.yaml --yes").refused(&[
        "would drop spec.colour",
        "never saved",
        "Gone it",
    ]);
    assert!(env.find("widget mine").is_null());
    let claim = env.find("pvc data -n team");
    assert_eq!(claim["metadata"]["ownerReferences"], Value::Null);
    assert_eq!(env.find("pv disk")["spec"]["claimRef"]["uid"], claim["metadata"]["uid"]);

    env.patch(
        "crd widgets.widget.example",
        &json!({"spec": Widget::new("1.0.0").crd["spec"]}).to_string(),
    );
    wait("the wider schema", || env.oplift("restore -f all.yaml --dry-run").code == Some(0));
    env.oplift("restore -f all.yaml --yes").exits(0, &["Restored 2 objects"]);
    assert_eq!(env.find("widget mine")["status"]["phase"], "Running");
    env.oplift("restore -f all.yaml").exits(0, &["Nothing to do"]);

    // A backup as the released version stored it.
    env.kubectl("delete widget mine");
    env.kubectl("create namespace saved");
    let secret = "secret oplift-backup-widget-0123456789-0000 -n saved";
    let from_file = format!("--from-file=resources.yaml={}", env.dir().join("old.yaml").display());
    env.kubectl(&format!("create {} {from_file}", secret.replace("secret", "secret generic")));
    env.kubectl(&format!("label {secret} oplift.dev/backup-of=widget"));
    let backup = "widget oplift-backup-widget-0123456789 --controller-namespace saved";
    assert_eq!(env.oplift(&format!("backups {backup}")).ok(), RELEASED);
    env.oplift(&format!("restore {backup} --yes")).exits(0, &["Restored 1 object"]);

    env.write("bad.yaml", Widget::resource("bad", "{size: hunter2}").replacen('{', "---\n{", 1));
    let output = env.oplift("restore -f bad.yaml --yes").refused(&["spec.size"]);
    assert!(!output.contains("hunter2"), "{output}");
}
