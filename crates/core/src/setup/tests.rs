use oplift_api::Severity;
use oplift_format::testing::yaml;
use serde_json::json;

use super::*;

const MANIFESTS: [&str; 4] = [
    "{apiVersion: v1, kind: Namespace, metadata: {name: oplift-system, labels: {app.kubernetes.io/name: oplift}}}",
    "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: as.oplift.dev},
      spec: {versions: [{name: v1, schema: {openAPIV3Schema: {type: object, properties: {old: {type: string}}}}}]}}",
    "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: oplift},
      subjects: [{name: oplift, namespace: oplift-system}]}",
    "{apiVersion: apps/v1, kind: Deployment, metadata: {name: oplift, namespace: oplift-system},
      spec: {replicas: 1, template: {spec: {containers: [{name: controller, args: [controller], env: [{name: A, value: a}]}]}}}}",
];

fn plan(
    version: &str,
    installed: &InstalledOplift,
    change: fn(&mut SetupRequest<'_>),
) -> Result<Setup, NoImage> {
    let version = &version.parse().unwrap();
    let mut request = SetupRequest {
        namespace: "ops",
        version,
        image: None,
        default_image: Some("default"),
        allows_downgrade: false,
        flags: &[],
    };
    change(&mut request);
    let manifests = MANIFESTS.map(|it| Object::new(yaml(it)).unwrap());
    request.plan(in_namespace(manifests.into(), request.namespace), installed)
}

fn installed(version: &str) -> InstalledOplift {
    let setup = plan(version, &InstalledOplift::default(), |it| it.image = Some("mirror")).unwrap();
    let objects = setup.objects.into_iter().map(|it| (it.id().clone(), it.into_body())).collect();
    InstalledOplift { objects, leader_version: None }
}

fn edit(installed: &mut InstalledOplift, kind: kinds::Kind, patch: &str) {
    let (_, live) = installed.objects.iter_mut().find(|(id, _)| id.is(kind)).unwrap();
    json_patch::merge(live, &yaml(patch));
}

fn deployment(setup: &Setup) -> &Value {
    &setup.objects.last().unwrap().body()["spec"]
}

fn blocks(setup: &Setup) -> Vec<&str> {
    let blocking = setup.findings.iter().filter(|it| it.severity == Severity::Block);
    blocking.map(|it| it.message.as_str()).collect()
}

#[test]
fn the_running_image_stays_only_for_the_same_version() {
    let image = |version, change| {
        let setup = plan(version, &installed("1.0.0"), change).ok()?;
        Some(text(&deployment(&setup)["template"]["spec"]["containers"][0]["image"]).to_owned())
    };
    assert_eq!(image("1.0.0", |_| {}).unwrap(), "mirror");
    assert_eq!(image("1.0.0", |it| it.image = Some("given")).unwrap(), "given");
    assert_eq!(image("1.1.0", |_| {}).unwrap(), "default");
    assert_eq!(image("1.1.0", |it| it.default_image = None), None);
}

#[test]
fn a_downgrade_has_to_be_asked_for_and_erases_no_field() {
    let mut newer = installed("1.0.0");
    newer.leader_version = "2.0.0".parse().ok();
    let fields = "{spec: {versions: [{name: v1, schema: {openAPIV3Schema: {type: object, properties: {new: {type: string}}}}}]}}";
    edit(&mut newer, kinds::CRD, fields);
    assert!(blocks(&plan("1.0.0", &newer, |_| {}).unwrap())[0].contains("--allow-downgrade"));
    let allowed = plan("1.0.0", &newer, |it| it.allows_downgrade = true).unwrap();
    assert!(blocks(&allowed).is_empty());
    assert!(allowed.objects.iter().all(|it| it.class() != Class::Crd));
}

#[test]
fn what_users_have_tuned_stays_and_their_namespace_is_left_alone() {
    let mut tuned = installed("1.0.0");
    let container = json!({"name": "controller", "image": "default", "args": ["controller", "--mine"],
        "env": [{"name": "A", "value": "mine"}], "resources": {"limits": {"memory": "8Gi"}}});
    let spec = json!({"replicas": 3, "template": {"spec": {"containers": [container]}}});
    edit(&mut tuned, kinds::DEPLOYMENT, &json!({"spec": spec}).to_string());
    edit(&mut tuned, kinds::NAMESPACE, "{metadata: {labels: null}}");
    let setup = plan("1.1.0", &tuned, |_| {}).unwrap();
    assert_eq!(deployment(&setup), &spec);
    assert!(setup.objects.iter().all(|it| it.class() != Class::Namespace));
}

#[test]
fn an_install_of_another_tool_or_in_another_namespace_blocks() {
    for (patch, advice) in [
        ("{subjects: [{name: oplift, namespace: other}]}", "--controller-namespace other"),
        ("{metadata: {labels: {kustomize.toolkit.fluxcd.io/name: a}}}", "in Git"),
        (
            "{metadata: {labels: {app.kubernetes.io/managed-by: Helm}, annotations: {meta.helm.sh/release-name: a, meta.helm.sh/release-namespace: b}}}",
            "Helm release b/a",
        ),
    ] {
        let mut foreign = installed("1.0.0");
        edit(&mut foreign, kinds::CLUSTER_ROLE_BINDING, patch);
        assert!(blocks(&plan("1.0.0", &foreign, |_| {}).unwrap())[0].contains(advice), "{patch}");
    }
}
