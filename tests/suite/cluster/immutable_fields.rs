//! A change to an immutable field, in each kind that has one.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::json;

use crate::support::{ClusterEnv, TestEnv, Widget, findings, yaml};

/// Each object's `apiVersion kind name`, its fields, and the values of `$V` in the two releases.
const OBJECTS: [(&str, &str, [&str; 2]); 16] = [
    ("storage.k8s.io/v1 StorageClass a", "provisioner: a.example/$V", ["a", "b"]),
    ("storage.k8s.io/v1 CSIDriver a", "spec: {attachRequired: $V}", ["true", "false"]),
    (
        "scheduling.k8s.io/v1 PriorityClass a",
        "value: 1, preemptionPolicy: $V",
        ["Never", "PreemptLowerPriority"],
    ),
    ("node.k8s.io/v1 RuntimeClass a", "handler: $V", ["a", "b"]),
    ("networking.k8s.io/v1 IngressClass a", "spec: {controller: a.example/$V}", ["a", "b"]),
    ("discovery.k8s.io/v1 EndpointSlice a", "addressType: $V, endpoints: []", ["IPv4", "IPv6"]),
    (
        "v1 ResourceQuota a",
        "spec: {hard: {pods: 9}, scopes: [$V]}",
        ["Terminating", "NotBestEffort"],
    ),
    ("v1 ConfigMap a", "immutable: true, data: {k: $V}", ["a", "b"]),
    ("v1 Secret frozen", "immutable: true, stringData: {k: $V}", ["old-value", "b"]),
    ("v1 Secret typed", "type: a.example/$V", ["a", "b"]),
    (
        "v1 Service a",
        "spec: {type: LoadBalancer, loadBalancerClass: a.example/$V, ports: [{port: 1, nodePort: 30001}]}",
        ["a", "b"],
    ),
    ("v1 Service headless", "spec: {ports: [{port: 1}], $V}", ["clusterIP: None", ""]),
    ("v1 Pod a", "spec: {containers: [{name: a, image: a, args: [$V]}]}", ["a", "b"]),
    ("scheduling.k8s.io/v1 PriorityClass fallback", "globalDefault: true, value: $V", ["1", "2"]),
    (
        "apps/v1 ReplicaSet a",
        "spec: {selector: {matchLabels: {set: $V}}, template: {metadata: {labels: {set: $V}}, spec: {containers: [{name: a, image: a}]}}}",
        ["a", "b"],
    ),
    ("widget.example/v1 Widget a", "spec: {colour: $V}", ["red", "blue"]),
];

const IMMUTABLE_TEXT: &str = "type: string, x-kubernetes-validations: [{rule: self == oldSelf}]";

fn with_each_kind(index: usize) -> Widget {
    // The schema changes too, so the plan cannot be sure that the resource is refused.
    let mut widget = Widget::new(&format!("1.{index}.0"))
        .fields(&format!("{{colour: {{maxLength: 1{index}, {IMMUTABLE_TEXT}}}}}"));
    for (object, fields, values) in OBJECTS {
        let words: Vec<&str> = object.split(' ').collect();
        let fields = fields.replace("$V", values[index]);
        widget = widget.with(&format!(
            "{{apiVersion: {}, kind: {}, metadata: {{name: {}}}, {fields}}}",
            words[0], words[1], words[2]
        ));
    }
    widget
}

#[test]
#[ignore = "needs a cluster"]
fn whatever_holds_no_data_is_recreated() {
    if !testbed::run_long_test("an immutable field of each kind") {
        return;
    }
    let env = ClusterEnv::with_catalog(&[with_each_kind(0), with_each_kind(1)]);
    let uids = || {
        OBJECTS.map(|(object, ..)| {
            let (_, named) = object.split_once(' ').unwrap();
            env.uids(&[&format!("{named} -n widget-system")])
        })
    };
    env.oplift("install widget --version 1.0.0").ok();
    let before = uids();

    env.patch("secret typed -n widget-system", "stringData: {key: only copy}");
    env.oplift("plan widget --to 1.1.0").refused(&["Secret widget-system/typed", "did not supply"]);
    env.patch("secret typed -n widget-system", "data: null");

    env.oplift("upgrade widget --to 1.1.0").ok();
    for ((before, after), (object, ..)) in before.iter().zip(&uids()).zip(OBJECTS) {
        assert_ne!(before, after, "{object}");
    }
    assert!(env.backups("widget").contains("frozen"));
}

#[test]
#[ignore = "needs a cluster"]
fn a_recreated_resource_is_foreseen_and_keeps_the_claim_that_it_owns() {
    let release = |version, colour, fields: &str| {
        Widget::new(version).fields(&format!("{{{fields}}}")).with(&format!(
            "{{apiVersion: widget.example/v1, kind: Widget, metadata: {{name: a}}, spec: {{colour: {colour}}}}}"
        ))
    };
    let env = ClusterEnv::with_catalog(&[
        release("1.0.0", "red", &format!("colour: {{{IMMUTABLE_TEXT}}}")),
        release("1.1.0", "blue", &format!("colour: {{{IMMUTABLE_TEXT}}}, new: {{type: string}}")),
        release("1.2.0", "grey", &format!("colour: {{maxLength: 9, {IMMUTABLE_TEXT}}}")),
    ]);
    env.oplift("install widget --version 1.0.0").ok();
    let (resource, claim) = ("widget a -n widget-system", "pvc data -n widget-system");
    env.apply(&format!(
        "{{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {{name: data, namespace: widget-system, ownerReferences: [{}]}},
          spec: {{accessModes: [ReadWriteOnce], resources: {{requests: {{storage: 1Gi}}}}}}}}",
        env.owner(resource)
    ));
    for (version, severity) in [("1.1.0", "warn"), ("1.2.0", "unchecked")] {
        let before = env.uids(&[resource]);
        let plan = env.oplift(&format!("plan widget --to {version} -o json")).json();
        let expected = format!("{severity} recreate Widget widget-system/a");
        assert!(findings(&plan).contains(&expected), "{:?}", findings(&plan));
        env.oplift(&format!("upgrade widget --to {version}")).ok();
        assert_ne!(env.uids(&[resource]), before);
        let metadata = &env.find(claim)["metadata"];
        assert_eq!(metadata["ownerReferences"], json!([yaml(&env.owner(resource))]));
        assert!(metadata["deletionTimestamp"].is_null());
    }
}

/// A new key pair's request, as the field `spec.request` has it.
fn signing_request() -> String {
    let key = rcgen::KeyPair::generate().unwrap();
    let request = rcgen::CertificateParams::default().serialize_request(&key).unwrap();
    BASE64_STANDARD.encode(request.pem().unwrap())
}

#[test]
#[ignore = "needs a cluster"]
fn a_change_is_made_or_foreseen_whatever_the_server_answers() {
    let request = signing_request();
    let release = |minor: usize| {
        let pick = |values: [&'static str; 2]| values[minor.min(1)];
        let (driver, service) =
            (pick(["attachRequired: false", ""]), pick(["clusterIP: None", "clusterIP: ''"]));
        let (letter, path) = (pick(["a", "b"]), if minor == 2 { "/b" } else { "/a" });
        [
            format!("storage.k8s.io/v1, kind: CSIDriver, spec: {{requiresRepublish: {}, {driver}}}", minor > 0),
            format!("certificates.k8s.io/v1, kind: CertificateSigningRequest, spec: {{request: {request}, usages: [client auth], signerName: a.example/{letter}}}"),
            format!("v1, kind: Service, spec: {{ports: [{{port: 1}}], {service}}}"),
            format!("v1, kind: Secret, type: a.example/{letter}"),
            format!("v1, kind: PersistentVolume, spec: {{accessModes: [ReadWriteOnce], capacity: {{storage: 1Gi}}, hostPath: {{path: {path}}}}}"),
        ]
        .iter()
        .fold(Widget::new(&format!("1.{minor}.0")), |widget, object| {
            widget.with(&format!("{{metadata: {{name: a}}, apiVersion: {object}}}"))
        })
    };
    let env = ClusterEnv::with_catalog(&[0, 1, 2].map(release));
    let recreated =
        ["csidriver a", "csr a", "service a -n widget-system", "secret a -n widget-system"];
    let limit_secrets = |count: &str| {
        env.apply(&format!("{{apiVersion: v1, kind: ResourceQuota, metadata: {{name: q, namespace: widget-system}}, spec: {{hard: {{secrets: '{count}'}}}}}}"));
        env.await_object("resourcequota q -n widget-system", |it| {
            it["status"] == json!({"hard": {"secrets": count}, "used": {"secrets": "1"}})
        });
    };
    env.oplift("install widget --version 1.0.0").ok();
    let before = recreated.map(|it| env.uids(&[it]));

    limit_secrets("0");
    env.oplift("plan widget --to 1.1.0").refused(&["ResourceQuota q", "raise that quota"]);
    limit_secrets("1");
    env.patch("opsub widget", "spec: {version: 1.1.0}");
    env.await_installed("widget", "1.1.0");
    for (object, before) in recreated.iter().zip(before) {
        assert_ne!(env.uids(&[object]), before, "{object}");
    }
    env.oplift("plan widget --to 1.2.0").refused(&["PersistentVolume a", "never recreates"]);
}

fn stateful_set(version: &str, name: &str, when_deleted: &str) -> Widget {
    let mut widget = Widget::new(version);
    let changes = yaml(&format!(
        "{{kind: StatefulSet, spec: {{replicas: 2, serviceName: {name}, selector: {{matchLabels: {{set: {name}}}}},
           template: {{metadata: {{labels: {{set: {name}}}}}}},
           persistentVolumeClaimRetentionPolicy: {{whenDeleted: {when_deleted}, whenScaled: Delete}},
           volumeClaimTemplates: [{{metadata: {{name: data, labels: {{set: {name}}}}},
             spec: {{accessModes: [ReadWriteOnce], resources: {{requests: {{storage: 1Gi}}}}}}}}]}}}}"
    ));
    json_patch::merge(&mut widget.deployment, &changes);
    widget
}

#[test]
#[ignore = "needs a cluster"]
fn a_recreated_stateful_set_keeps_its_claims_under_any_retention_policy() {
    if !testbed::run_long_test("recreating a StatefulSet") {
        return;
    }
    let env = ClusterEnv::with_catalog(&[
        stateful_set("1.0.0", "a", "Delete"),
        stateful_set("1.1.0", "b", "Delete"),
        stateful_set("1.2.0", "c", "Retain"),
    ]);
    let claim = "pvc data-widget-1 -n widget-system";
    let await_owner = || {
        let set = env.find("statefulset widget -n widget-system");
        env.await_object(claim, |it| {
            it["metadata"]["ownerReferences"][0]["uid"] == set["metadata"]["uid"]
        });
    };
    env.oplift("install widget --version 1.0.0").ok();
    await_owner();
    let claims = env.uids(&["pvc -n widget-system"]);

    env.oplift("upgrade widget --to 1.1.0").ok();
    await_owner();
    env.oplift("upgrade widget --to 1.2.0").ok();
    assert_eq!(env.uids(&["pvc -n widget-system"]), claims);
    let metadata = &env.find(claim)["metadata"];
    assert_eq!(
        json!([metadata["ownerReferences"], metadata["deletionTimestamp"]]),
        json!([null, null])
    );
    assert_eq!(env.find("pod widget-1 -n widget-system")["spec"]["subdomain"], "c");
}
