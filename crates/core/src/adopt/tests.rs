mod advice;
mod manager_advice;

use oplift_api::{Config, Dependencies, Severity, SubscriptionSpec, json, kinds, labels};
use oplift_format::{
    catalog::BundleEntry,
    object::Object,
    testing::{objects, release, v, yaml},
};
use serde_json::{Value, json};

use super::{
    detect::{Confidence, Workload},
    *,
};
use crate::drift;

fn deployment(metadata: &str, pod_metadata: &str, pod: &str) -> Object {
    objects(&format!(
        "{{apiVersion: apps/v1, kind: Deployment, metadata: {{name: d, {metadata}}}, spec: {{template: {{metadata: {{{pod_metadata}}}, spec: {{{pod}}}}}}}}}"
    ))
    .remove(0)
}

fn compared(live: &Object, bundle: &Object) -> Comparison {
    Comparison::new(live.body().clone(), bundle, Some(bundle.body().clone()))
}

fn entry(version: &str) -> BundleEntry {
    let entry = json!({"name": format!("p.v{version}"), "version": version, "release": "", "image": "", "display_name": "", "summary": "", "native_apis": [], "dependencies": {}});
    json::typed(entry).unwrap()
}

#[test]
fn a_version_is_detected_from_olm_then_images_then_labels() {
    let running = |metadata: &str, image: &str| {
        Workload::from_object(&deployment(
            metadata,
            "",
            &format!("containers: [{{image: '{image}'}}]"),
        ))
    };
    let shipped = [running("namespace: home", "quay.io/a/op:1.2.0")];
    for (metadata, image, expected) in [
        (
            "namespace: ns, labels: {olm.owner: p.v1.2.0}",
            "other@sha256:0",
            Some(Confidence::Declared),
        ),
        ("namespace: ns", "mirror.example/op:1.2.0", Some(Confidence::Images)),
        ("namespace: ns", "op:v1.2.0@sha256:0", Some(Confidence::Version)),
        (
            "namespace: ns, labels: {app.kubernetes.io/version: 1.2.0}",
            "op@sha256:0",
            Some(Confidence::Version),
        ),
        (
            "namespace: ns, labels: {app.kubernetes.io/version: 1.2.0}",
            "op:1.3.0",
            Some(Confidence::Contradicted),
        ),
        (
            "namespace: ns, labels: {olm.owner: p.v1.1.0}",
            "op:latest",
            Some(Confidence::Contradicted),
        ),
        ("namespace: ns", "op:latest", Some(Confidence::Unstated)),
        ("namespace: ns", "unrelated:1.2.0", None),
    ] {
        let found = detect::match_release(
            &shipped,
            &entry("1.2.0"),
            release("1.2.0"),
            &[running(metadata, image)],
        );
        assert_eq!(
            found.map(|(best_match, _)| best_match.confidence),
            expected,
            "{metadata} {image}"
        );
    }

    let recognised = |other_image| {
        let live = [running("namespace: a", "op:1.2.0"), running("namespace: b", other_image)];
        detect::match_release(&shipped, &entry("1.2.0"), release("1.2.0"), &live).unwrap()
    };
    assert_eq!(recognised("op:1.1.0").0.confidence, Confidence::Contradicted);
    let (both, spec) =
        (recognised("op:1.2.0").1, |text| json::typed::<SubscriptionSpec>(yaml(text)).unwrap());
    assert!(both.check_namespaces(&spec("{tenants: [a, b]}")).is_ok());
    assert!(
        ["{}", "{namespace: a}", "{tenants: [a]}"]
            .iter()
            .all(|text| both.check_namespaces(&spec(text)).is_err())
    );
}

#[test]
fn only_a_certain_match_rules_out_a_bundle_that_cannot_be_read() {
    let running = |labels: &str, image: &str| {
        let metadata = format!("namespace: ns, labels: {{{labels}}}");
        [Workload::from_object(&deployment(
            &metadata,
            "",
            &format!("containers: [{{image: '{image}'}}]"),
        ))]
    };
    let other_label = "app.kubernetes.io/version: 1.3.0";
    for (shipped, labels, image, is_pinned, expected) in [
        ("op@sha256:0", "olm.owner: p.v1.2.0", "op@sha256:0", false, true),
        ("op:1.2.0", "", "op:1.2.0", false, true),
        ("op:1.2.0", other_label, "op:1.2.0", true, false),
        ("op@sha256:0", "", "op@sha256:0", false, false),
        ("op@sha256:0", "", "op@sha256:0", true, true),
        ("op@sha256:0", "", "op:1.2.0", true, false),
        ("op:1.2.0", "", "op:latest", true, false),
    ] {
        let own = running("", shipped);
        let live = running(labels, image);
        let (best_match, found) =
            detect::match_release(&own, &entry("1.2.0"), release("1.2.0"), &live).unwrap();
        let is_certain = found.rules_out(&entry("1.3.0"), best_match, is_pinned);
        assert_eq!(is_certain, expected, "{shipped} {labels} {image} {is_pinned}");
    }
}

#[test]
fn settings_are_kept_but_nothing_that_names_the_release() {
    let bundle = deployment(
        "labels: {app.kubernetes.io/version: 1.2.0}",
        "",
        "containers: [{name: op, image: 'op:1.2.0', args: [--a=1, --b], env: [{name: AGENT, value: 'agent:1.2.0'}]}]",
    );
    let live = deployment(
        "labels: {team: db, helm.sh/chart: op-7}",
        "annotations: {kubectl.kubernetes.io/restartedAt: now}",
        "priorityClassName: high, tolerations: [{key: db}], containers: [{name: op, image: 'corp/op:1.2.0', workingDir: /w, args: [--b, --a=2],
          env: [{name: AGENT, value: corp/agent}, {name: LEVEL, value: debug}], resources: {limits: {cpu: 1}}}]",
    );
    let mut config = Config::default();
    settings::record_differences(
        &[(live.id().clone(), compared(&live, &bundle))].into(),
        &v("1.2.0"),
        &mut config,
    );
    let patches: Vec<Value> = config.patches.drain(..).map(|patch| yaml(&patch.patch)).collect();
    assert_eq!(
        json::to_value(&config),
        yaml(
            "{tolerations: [{key: db}], containers: [{name: op, args: [--a=2], env: [{name: LEVEL, value: debug}], resources: {limits: {cpu: 1}}}]}"
        )
    );
    assert_eq!(
        patches,
        [
            yaml(
                "{metadata: {labels: {team: db}}, spec: {template: {spec: {priorityClassName: high}}}}"
            ),
            yaml(
                "[{op: test, path: /spec/template/spec/containers/0/name, value: op}, {op: add, path: /spec/template/spec/containers/0/workingDir, value: /w}]"
            ),
        ]
    );
}

#[test]
fn pods_do_not_restart_or_drift_if_only_installer_metadata_differs() {
    let ours = |extra: &str| {
        let pod = format!(
            "hostNetwork: false, containers: [{{name: op, env: [{{name: OPERATOR_CONDITION_NAME, value: p}}{extra}]}}]"
        );
        deployment("", "annotations: {olm.operatorGroup: p, olm.targetNamespaces: ''}", &pod)
    };
    let live = deployment("", "annotations: {olmcahash: abc}", "containers: [{name: op}]");
    let written = |wanted: &Object| {
        let mut stored = wanted.body().clone();
        json::Edit::unset(&mut stored, &["spec", "template", "spec", "hostNetwork"]);
        let mut with_applied_hash = drift::with_applied_hash(wanted.clone(), None);
        Comparison::new(live.body().clone(), wanted, Some(stored))
            .keep_pod_template(&mut with_applied_hash);
        with_applied_hash
    };
    let spared = written(&ours(""));
    assert_eq!(
        spared.body()["spec"]["template"],
        yaml(
            "{metadata: {annotations: {olmcahash: abc}}, spec: {hostNetwork: false, containers: [{name: op}]}}"
        )
    );
    let changed = ours(", {name: NEW}");
    assert_eq!(written(&changed), drift::with_applied_hash(changed, None));

    let owning = |pod: &str| {
        let fields = format!(
            r#"{{"f:metadata": {{"f:annotations": {{}}}}, "f:spec": {{"f:template": {{"f:metadata": {{}}, "f:spec": {{{pod}}}}}}}}}"#
        );
        let annotations = &spared.body()["metadata"]["annotations"];
        json::typed(yaml(&format!("{{annotations: {annotations}, managedFields: [{{manager: oplift, operation: Apply, fieldsV1: {fields}}}]}}"))).unwrap()
    };
    let wanted = drift::with_applied_hash(ours(""), None);
    assert!(drift::is_current(&wanted, &owning("'f:hostNetwork': {}, 'f:containers': {}")));
    assert!(!drift::is_current(&wanted, &owning("'f:hostNetwork': {}")));
}

#[test]
fn the_installers_fields_move_and_a_third_partys_stay() {
    let wanted =
        objects("{apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: {a: '1', b: '2'}}")
            .remove(0);
    let entry = |manager: &str, keys: &[&str]| {
        let data: Value = keys.iter().map(|key| (format!("f:{key}"), json!({}))).collect();
        json!({"manager": manager, "operation": "Update", "fieldsV1": {"f:data": data}})
    };
    let mut live = wanted.body().clone();
    live["data"] = yaml("{a: '1', b: '2', edited: x, injected: z}");
    live["metadata"] = json!({
        "name": "c",
        "labels": {"olm.owner": "p.v1", "team": "db"},
        "ownerReferences": [{"apiVersion": "operators.coreos.com/v1alpha1", "kind": "ClusterServiceVersion", "name": "p.v1", "uid": "1"}],
        "managedFields": [entry("terraform", &["a", "b"]), entry("kubectl-edit", &["edited"]), entry("injector", &["injected"])],
    });
    let old = Comparison::new(live, &wanted, Some(wanted.body().clone()));
    let differing: Vec<String> =
        old.differences().iter().map(|change| change.field.to_string()).collect();
    assert_eq!(differing, ["data.edited", "metadata.labels.team"]);

    let patch = old.transfer.patch(&old.metadata, "v1")["metadata"].take();
    assert_eq!(
        json!([patch["labels"], patch["ownerReferences"]]),
        json!([{"olm.owner": null}, []])
    );
    assert_eq!(patch["managedFields"][0], entry("injector", &["injected"]));
    assert_eq!(patch["managedFields"][1]["manager"], labels::FIELD_MANAGER);
    assert_eq!(patch["managedFields"][1]["fieldsV1"], entry("", &["a", "b", "edited"])["fieldsV1"]);
}

/// The objects that block the adoption of `live` from the ClusterServiceVersion `p.v1`, or the refusal.
fn blockers(live: &[Object], other_csv: &str) -> Result<Vec<String>, AdoptionError> {
    let bundle = [
        deployment("", "", ""),
        objects("{apiVersion: v1, kind: Secret, metadata: {name: s}, data: {key: bmV3}}").remove(0),
    ];
    let csv = |name: &str, metadata: &str| {
        (ObjectId::new(kinds::CSV, Some("ns"), name), json::typed(yaml(metadata)).unwrap())
    };
    let own = csv("p.v1", "labels: {operators.coreos.com/p.n: ''}");
    let previous = |name: &str| PreviousManager {
        manager: Manager::OlmV0 { namespace: "ns".into(), csv: name.into() },
        records: Live::new(),
        owners: [own.clone()].into(),
        contents: BTreeSet::new(),
    };
    let named =
        live.iter().filter_map(|object| object.body()["metadata"]["labels"]["olm.owner"].as_str());
    let adoption = Adoption {
        previous_managers: named.map(previous).collect(),
        inherited: live
            .iter()
            .zip(&bundle)
            .map(|(live, bundle)| (live.id().clone(), compared(live, bundle)))
            .collect(),
        ..Adoption::default()
    };
    let input = CheckInput {
        adoption: &adoption,
        package: "p",
        release: &release("1.0.0"),
        dependencies: &Dependencies::default(),
        desired: &bundle,
        issues_certificates: true,
        csvs: &[own.clone(), csv("other", other_csv)].into(),
        olm_has_stopped: false,
    };
    let findings = check(&input)?.into_iter();
    Ok(findings
        .filter(|finding| finding.severity == Severity::Block)
        .map(|finding| finding.object)
        .collect())
}

#[test]
fn what_would_undo_an_adoption_or_be_lost_in_it_blocks() {
    let owned = |more: &str, pod: &str| {
        deployment(
            &format!("labels: {{olm.owner: p.v1, olm.owner.namespace: ns, {more}}}"),
            pod,
            "",
        )
    };
    let secret =
        |rest: &str| objects(&format!("{{apiVersion: v1, kind: Secret, {rest}}}")).remove(0);
    assert_eq!(blockers(&[owned("", "")], "{}").unwrap(), [""; 0]);
    assert_eq!(
        blockers(&[owned("kustomize.toolkit.fluxcd.io/name: apps", "")], "{}").unwrap(),
        ["Flux"]
    );
    assert_eq!(
        blockers(&[owned("", "annotations: {olm.targetNamespaces: a}")], "{}").unwrap(),
        ["Deployment d"]
    );
    let filled = secret("metadata: {name: s}, data: {key: b2xk}");
    assert_eq!(blockers(&[owned("", ""), filled], "{}").unwrap(), ["Secret s"]);

    let needs = r#"annotations: {operatorframework.io/properties: '{"properties": [{"type": "olm.package.required", "value": {"packageName": "p", "versionRange": ">=1.0.0"}}]}'}"#;
    assert_eq!(blockers(&[owned("", "")], needs).unwrap(), ["ClusterServiceVersion ns/other"]);
    let successor = blockers(&[owned("", "")], "labels: {operators.coreos.com/p.n: ''}");
    assert!(successor.unwrap_err().to_string().contains("in the middle of an upgrade"));
    let anothers =
        secret("metadata: {name: s, labels: {olm.owner: q.v1, olm.owner.namespace: ns}}");
    assert!(
        blockers(&[owned("", ""), anothers], "{}")
            .unwrap_err()
            .to_string()
            .contains("another operator")
    );
}
