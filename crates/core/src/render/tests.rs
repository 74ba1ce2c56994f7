mod advice;

use oplift_api::json::{self, items};
use oplift_format::testing::{example, objects, yaml};

use super::*;

fn rendered(bundle: &Bundle, spec: &str) -> Result<Vec<Object>, Error> {
    let spec = json::typed(yaml(&format!("{{{spec}}}"))).unwrap();
    render(bundle, RenderInput::without_certificates(&spec, "home"))
}

fn find(objects: &[Object], id: &str) -> Value {
    objects
        .iter()
        .find(|object| object.id().to_string() == id)
        .map(Object::body)
        .cloned()
        .unwrap_or_default()
}

fn pod(spec: &str) -> Value {
    find(&rendered(&example("1.1.0"), spec).unwrap(), "Deployment home/cache-operator")["spec"]["template"].take()
}

#[test]
fn pods_get_what_olm_gives_them() {
    let pod = pod("");
    let annotations = &pod["metadata"]["annotations"];
    assert_eq!(
        [&annotations["olm.operatorNamespace"], &annotations["olm.targetNamespaces"]],
        ["home", ""]
    );
    assert_eq!(annotations["operatorframework.io/suggested-namespace"], "cache-system");
    let container = &pod["spec"]["containers"][0];
    assert_eq!(
        container["env"][1],
        json!({"name": "OPERATOR_CONDITION_NAME", "value": "cache.v1.1.0"})
    );
    assert_eq!(container["volumeMounts"][0]["mountPath"], "/tmp/k8s-webhook-server/serving-certs");
}

#[test]
fn watched_namespaces_narrow_roles_and_webhooks() {
    let objects = rendered(&example("1.1.0"), "watchNamespaces: [b, a]").unwrap();
    let grants = objects
        .iter()
        .map(Object::id)
        .filter(|id| id.name == "oplift:cache:cache-operator" && id.kind.ends_with("Role"));
    assert_eq!(
        grants.map(|id| id.namespace.as_deref()).collect::<Vec<_>>(),
        [Some("a"), Some("b"), Some("home")]
    );
    let webhook =
        find(&objects, "ValidatingWebhookConfiguration validate.caches.example.oplift.dev");
    assert_eq!(
        webhook["webhooks"][0]["namespaceSelector"]["matchExpressions"][0]["values"],
        json!(["a", "b"])
    );
    assert_eq!(
        pod("watchNamespaces: [b, a]")["metadata"]["annotations"]["olm.targetNamespaces"],
        "a,b"
    );
}

#[test]
fn each_install_mode_must_be_supported() {
    let cases = [
        ("", "AllNamespaces"),
        ("home", "OwnNamespace"),
        ("a", "SingleNamespace"),
        ("a, b", "MultiNamespace"),
    ];
    for (_, supported) in cases {
        let mut bundle = example("1.1.0");
        bundle.csv.as_mut().unwrap().spec.install_modes.retain(|mode| mode.name == supported);
        for (watched, needed) in cases {
            let falls_back = watched.is_empty() && supported == "OwnNamespace";
            let result = rendered(&bundle, &format!("watchNamespaces: [{watched}]"));
            assert_eq!(
                result.is_ok(),
                needed == supported || falls_back,
                "{watched} with {supported}"
            );
        }
    }
}

#[test]
fn config_is_merged_by_olms_rules() {
    let pod = pod("config: {
        env: [{name: WATCH_NAMESPACE, value: x}, {name: NEW, value: z}], resources: {limits: {cpu: 1}}, nodeSelector: {disk: ssd},
        tolerations: [{key: a}, {key: a}], volumes: [{name: webhook-cert, emptyDir: {}}], affinity: {nodeAffinity: {k: 1}, podAffinity: {}},
        annotations: {olm.operatorNamespace: lost, note: kept}, imagePullSecrets: [{name: pull}], args: [--level=1],
        containers: [{name: operator, image: mine, args: [--level=2, -v]}]}");
    let spec = &pod["spec"];
    let container = &spec["containers"][0];
    let names: Vec<&Value> =
        items(&container["env"]).iter().map(|variable| &variable["name"]).collect();
    assert_eq!(names, ["WATCH_NAMESPACE", "OPERATOR_CONDITION_NAME", "NEW"]);
    assert_eq!(container["env"][0], json!({"name": "WATCH_NAMESPACE", "value": "x"}));
    assert_eq!(
        json!([container["resources"], container["image"], container["args"]]),
        json!([{"limits": {"cpu": 1}}, "mine", ["--level=2", "-v"]])
    );
    assert_eq!(
        json!([spec["tolerations"], spec["affinity"], spec["nodeSelector"]]),
        json!([[{"key": "a"}], {"nodeAffinity": {"k": 1}}, {"disk": "ssd"}])
    );
    assert_eq!(
        json!([spec["volumes"][0], spec["imagePullSecrets"]]),
        json!([{"name": "webhook-cert", "emptyDir": {}}, [{"name": "pull"}]])
    );
    let annotations = &pod["metadata"]["annotations"];
    assert_eq!([&annotations["olm.operatorNamespace"], &annotations["note"]], ["home", "kept"]);
}

#[test]
fn a_patch_must_match_and_may_not_rename() {
    let patched = |kind: &str, patch: &str| {
        rendered(
            &example("1.1.0"),
            &format!(
                "config: {{replicas: 3, patches: [{{target: {{kind: {kind}}}, patch: '{patch}'}}]}}"
            ),
        )
    };
    let objects = patched("Deployment", "[{op: remove, path: /spec/minReadySeconds}]").unwrap();
    let spec = &find(&objects, "Deployment home/cache-operator")["spec"];
    assert_eq!(json!([spec["replicas"], spec["minReadySeconds"]]), json!([3, null]));
    assert!(patched("Job", "{}").unwrap_err().to_string().contains("matches nothing"));
    assert!(
        patched("Service", "metadata: {name: other}")
            .unwrap_err()
            .to_string()
            .contains("may not change")
    );
}

#[test]
fn conversion_and_aggregated_apis_are_wired_to_the_service() {
    let objects = rendered(&example("1.2.0"), "").unwrap();
    let conversion =
        &find(&objects, "CustomResourceDefinition caches.example.oplift.dev")["spec"]["conversion"];
    let service = json!({"name": "cache-operator-service", "namespace": "home", "port": 443, "path": "/convert"});
    assert_eq!(conversion["webhook"]["clientConfig"]["service"], service);
    assert_eq!(
        find(&objects, "APIService v1alpha1.info.example.oplift.dev")["spec"]["service"]["port"],
        9443
    );
    assert_eq!(
        items(&find(&objects, "Service home/cache-operator-service")["spec"]["ports"]).len(),
        2
    );
}

#[test]
fn manifests_are_normalized_for_server_side_apply() {
    let mut pair = objects(
        "{apiVersion: apps/v1, kind: Deployment, metadata: {name: a, labels: {number: 1}}, status: {}, spec: {namespace_mismatch: 1, selector: {},
          template: {spec: {containers: [{name: c, env: [{name: A, value: old}, {name: A, value: new}]}]}}}}\n---
         {apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {k: v}}",
    );
    for object in &mut pair {
        normalize::for_apply(object);
        normalize::as_olm_decodes(object);
    }
    repeats::resolve(&mut pair);
    let expected = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: a, labels: {number: '1'}}, spec: {selector: {},
        template: {spec: {containers: [{name: c, env: [{name: A, value: new}]}]}}}}";
    assert_eq!(*pair[0].body(), yaml(expected));
    assert_eq!(pair[1].body()["data"], json!({"k": "dg=="}));
}
