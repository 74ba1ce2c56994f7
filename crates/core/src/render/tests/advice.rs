//! A spec that a bundle cannot be rendered with works after the edit that the error advises.

use oplift_api::IgnoreDifference;
use oplift_format::testing::files;
use testbed::advice;

use super::*;
use crate::other_writers::ignored;

const WATCH_VARIABLE: &str = "oplift.dev/watch-variable: WATCHED";
const BOUND_TO_VIEW: &str = "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: b},
    roleRef: {kind: ClusterRole, name: view}, subjects: [{kind: ServiceAccount, name: a, namespace: home}]}";
const WEBHOOKS: &str = "{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: w}}";

fn plain(annotation: &str, manifest: &str) -> Bundle {
    let key = "operators.operatorframework.io.bundle";
    let annotations = format!(
        "annotations: {{{key}.mediatype.v1: plain+v0, {key}.package.v1: p, oplift.dev/version: 1.0.0, {annotation}}}"
    );
    let content = [("metadata/annotations.yaml", &*annotations), ("manifests/a.yaml", manifest)];
    Bundle::parse(&files(&content)).unwrap()
}

fn supporting(mode: &str) -> Bundle {
    let mut bundle = example("1.1.0");
    bundle.csv.as_mut().unwrap().spec.install_modes.retain(|it| it.name == mode);
    bundle
}

#[test]
fn about_watched_namespaces() {
    for bundle in [plain("", WEBHOOKS), plain(WATCH_VARIABLE, BOUND_TO_VIEW)] {
        let mut subscription = yaml("spec: {watchNamespaces: [a]}");
        let message = rendered(&bundle, "watchNamespaces: [a]").unwrap_err().to_string();
        advice::edits(&message)[0].apply(&mut subscription, "");
        json::drop_nulls(&mut subscription);
        let spec = json::typed(subscription["spec"].take()).unwrap();
        render(&bundle, RenderInput::without_certificates(&spec, "home")).unwrap();
    }
    rendered(&plain(WATCH_VARIABLE, WEBHOOKS), "watchNamespaces: [a]").unwrap();

    let single = supporting("SingleNamespace");
    let message = rendered(&single, "watchNamespaces: [a, b]").unwrap_err().to_string();
    assert!(message.ends_with("only SingleNamespace; change spec.watchNamespaces"), "{message}");
    rendered(&single, "watchNamespaces: [a]").unwrap();
}

#[test]
fn about_tenants() {
    for bundle in [
        supporting("AllNamespaces"),
        example("1.2.0"),
        plain("", WEBHOOKS),
        plain(WATCH_VARIABLE, WEBHOOKS),
        plain(WATCH_VARIABLE, BOUND_TO_VIEW),
    ] {
        let spec = SubscriptionSpec::default();
        let input = RenderInput::without_certificates(&spec, "home");
        let refusal = tenants::render_for_each(&bundle, input, &["a".into(), "b".into()].into());
        let message = refusal.unwrap_err().to_string();
        assert!(message.ends_with("a Subscription without spec.tenants"), "{message}");
        let is_narrowed = message.contains("use spec.watchNamespaces");
        rendered(&bundle, if is_narrowed { "watchNamespaces: [a, b]" } else { "" }).unwrap();
    }
}

#[test]
fn about_ignored_fields() {
    let mut objects = rendered(&example("1.1.0"), "").unwrap();
    let rules = |pointers: &str| -> Vec<IgnoreDifference> {
        let rule = format!("[{{kind: CustomResourceDefinition, jsonPointers: [{pointers}]}}]");
        json::typed(yaml(&rule)).unwrap()
    };
    let refusal = ignored::annotate(&mut objects, &rules("/spec/names, /spec/versions/0"));
    let message = refusal.unwrap_err().to_string();
    assert!(message.contains("\"/spec/versions/0\"") && message.ends_with("remove that pointer"));
    ignored::annotate(&mut objects, &rules("/spec/names")).unwrap();

    let warnings = ignored::unused(&Vec::from_iter(&objects), &rules("/spec/nmaes"));
    assert!(warnings[0].message.ends_with("correct it or remove it"));
    assert_eq!(ignored::unused(&Vec::from_iter(&objects), &rules("/spec/names")), []);
}

#[test]
fn about_the_target_of_a_patch() {
    let bundle = example("1.1.0");
    let patched = |name: &str| {
        let patch = format!(
            "{{target: {{kind: Deployment, name: {name}}}, patch: 'spec: {{minReadySeconds: 7}}'}}"
        );
        rendered(&bundle, &format!("config: {{patches: [{patch}]}}"))
    };
    let message = patched("typo").unwrap_err().to_string();
    assert_eq!(advice::commands(&message).next(), Some("oplift bundle manifests"));
    let listed = rendered(&bundle, "").unwrap();
    let id = listed.iter().map(Object::id).find(|id| id.kind == "Deployment").unwrap();
    assert_eq!(find(&patched(&id.name).unwrap(), &id.to_string())["spec"]["minReadySeconds"], 7);
}
