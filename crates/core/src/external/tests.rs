use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::json::metadata;
use oplift_format::{
    object::Object,
    testing::{objects, package, v, yaml},
};
use serde_json::json;

use super::{kubernetes::Requirements, *};

fn object(text: &str) -> Object {
    objects(text).remove(0)
}

fn upgrade(tool: Tool) -> ExternalUpgrade {
    ExternalUpgrade::new("a", "ns", ToolRules::for_tool(tool), Vec::new())
}

#[test]
fn kubectl_writes_an_object_in_the_way_that_it_was_last_written() {
    let new = object("{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {b: b}}");
    let write = |live: &ObjectMeta| upgrade(Tool::Kubectl).write(&new, Some(live)).unwrap();
    let applied = metadata(&yaml(
        "metadata: {managedFields: [{manager: kustomize-controller, operation: Apply}]}",
    ));
    assert_eq!(
        write(&applied),
        WriteMethod::Apply { manager: "kustomize-controller".into(), forces: true }
    );

    let last = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a", "annotations": {}}, "data": {"a": "a"}});
    let annotations = json!({"kubectl.kubernetes.io/last-applied-configuration": last.to_string()});
    let patched = metadata(&json!({"metadata": {"annotations": annotations}}));
    assert!(
        matches!(write(&patched), WriteMethod::ThreeWay { last } if last["data"] == json!({"a": "a"}))
    );
}

#[test]
fn a_default_is_not_taken_for_a_change_of_an_immutable_field() {
    for (old, new, is_changed) in [
        ("{selector: {matchLabels: {a: a, b: b}}}", "{selector: {matchLabels: {a: a}}}", true),
        ("{podManagementPolicy: OrderedReady}", "{}", false),
        ("{podManagementPolicy: OrderedReady}", "{podManagementPolicy: Parallel}", true),
        (
            "{volumeClaimTemplates: [{spec: {size: 1, volumeMode: Filesystem}}]}",
            "{volumeClaimTemplates: [{spec: {size: 1}}]}",
            false,
        ),
        (
            "{volumeClaimTemplates: [{spec: {size: 1}}]}",
            "{volumeClaimTemplates: [{spec: {size: 2}}]}",
            true,
        ),
        ("{replicas: 1}", "{replicas: 2}", false),
    ] {
        let set = |spec| {
            object(&format!(
                "{{apiVersion: apps/v1, kind: StatefulSet, metadata: {{name: a}}, spec: {spec}}}"
            ))
        };
        assert_eq!(
            upgrade(Tool::Helm).immutable_change(set(old).body(), &set(new)).is_some(),
            is_changed,
            "{new}"
        );
    }
}

#[test]
fn limits_and_removed_apis_stand_in_the_way_from_their_own_minor_version_on() {
    let schema = object(
        "{apiVersion: flowcontrol.apiserver.k8s.io/v1beta3, kind: FlowSchema, metadata: {name: a}}",
    );
    let limits = Requirements {
        minimum: Some(v("1.30.2")),
        maximum: Some(v("1.31.0")),
        ..Requirements::default()
    };
    for (requirements, fitting) in [
        (Requirements::from_objects([schema.id()]), &[29, 30, 31][..]),
        (Requirements::default().with_range(Some(">=1.30.0-0 <1.33.0-0")), &[30, 31, 32]),
        (limits, &[30, 31]),
    ] {
        let fits = |minor: &u64| requirements.blockers(&v(&format!("1.{minor}.0"))).is_empty();
        assert_eq!((29..=33).filter(fits).collect::<Vec<_>>(), fitting);
    }
}

#[test]
fn of_many_newer_versions_the_nearest_and_the_newest_minors_are_tried() {
    let entries: Vec<String> =
        (0..40).map(|at| format!("{{name: 1.{}.{}}}", at / 2, at % 2)).collect();
    let package = package(&entries.join(", "));
    let tried = survey::candidates(survey::newer(&package, Some("stable"), &v("1.0.0")));
    assert!(tried.iter().all(|it| it.version.patch == 1));
    assert!(tried.iter().map(|it| it.version.minor).eq((0..8).chain(12..20)));
}

#[test]
fn a_manifest_gets_a_login_only_for_the_source_that_the_cluster_uses_it_for() {
    let release = object(
        "{apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, metadata: {name: a, namespace: ns},
          spec: {chart: {spec: {chart: a, sourceRef: {kind: HelmRepository, name: r}}}}}",
    );
    let source = |host| {
        objects(&format!(
            "{{apiVersion: source.toolkit.fluxcd.io/v1, kind: HelmRepository, metadata: {{name: r, namespace: ns}},
              spec: {{url: 'https://{host}', secretRef: {{name: login}}}}}}"
        ))
    };
    for (given, live, has_login) in [
        (vec![], source("a"), true),
        (source("a"), source("a"), true),
        (source("b"), source("a"), false),
        (source("a"), vec![], false),
    ] {
        let chart = gitops::charts(&release, &given, &live).unwrap().remove(0);
        assert_eq!(chart.source.unwrap().catalog.pull_secret_ref.is_some(), has_login);
    }
}

#[test]
fn a_release_is_an_operator_if_it_defines_or_reports_on_a_custom_kind() {
    let role = |rule| {
        objects(&format!(
            "{{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {{name: a}}, rules: [{rule}]}}"
        ))
    };
    for (rule, count) in [
        ("{apiGroups: [a.example], resources: [things/status], verbs: [patch]}", 1),
        ("{apiGroups: [a.example], resources: [things], verbs: [create]}", 0),
        ("{apiGroups: [apps], resources: ['*'], verbs: ['*']}", 0),
    ] {
        assert_eq!(survey::operated_groups(&role(rule)).len(), count, "{rule}");
    }
}

#[test]
fn a_kubernetes_that_is_older_than_the_clusters_is_pointed_out() {
    let about = |target| survey::about_target(Some(&v("1.33.4")), &v(target));
    assert!(about("1.32.0")[0].message.ends_with("give --kubernetes 1.34"));
    assert!(about("1.33.0").is_empty() && about("1.34.0").is_empty());
}

#[test]
fn an_object_that_has_lost_a_field_is_written_although_its_manifest_is_the_same() {
    let map = object(
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: ns}, data: {a: a, b: b}}",
    );
    let before = PreviousObjects::Manifests(vec![map.clone()]);
    let same = ExternalUpgrade { before, objects: vec![map.clone()], ..upgrade(Tool::Helm) };
    let writes = |owned: &str| {
        let entry =
            json!({"manager": "helm", "operation": "Apply", "fieldsV1": {"f:data": yaml(owned)}});
        let mut state = ClusterState::default();
        state
            .observed
            .live
            .insert(map.id().clone(), metadata(&json!({"metadata": {"managedFields": [entry]}})));
        same.plan(&state).writes().count()
    };
    assert_eq!([writes("{'f:a': {}, 'f:b': {}}"), writes("{'f:a': {}}")], [0, 1]);
}
