//! `oplift check --manifests`: plain objects, and charts under the rules of Flux and Argo CD.

use serde_json::{Value, json};
use testbed::ChartRepository;

use super::{NARROW, checks, install, parsed, publish, report};
use crate::support::{Chart, ClusterEnv, TestEnv, Widget, items, yaml};

/// A CRD that takes anything, for the objects of a tool that does not run here.
pub fn serve(env: &ClusterEnv, api_version: &str, kind: &str, plural: &str, scope: &str) {
    let (group, version) = api_version.split_once('/').unwrap();
    env.apply(&format!(
        "{{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {{name: {plural}.{group}}},
          spec: {{group: {group}, scope: {scope}, names: {{kind: {kind}, plural: {plural}}}, versions: [{{name: {version}, served: true, storage: true,
            schema: {{openAPIV3Schema: {{type: object, x-kubernetes-preserve-unknown-fields: true}}}}}}]}}}}"
    ));
    env.kubectl(&format!("wait crd {plural}.{group} --for=condition=Established"));
}

pub fn helm_release(package: &str, url: &str, spec: &str) -> String {
    let metadata = format!("metadata: {{name: {package}, namespace: {package}-system}}");
    format!(
        "{{apiVersion: source.toolkit.fluxcd.io/v1, kind: HelmRepository, {metadata}, spec: {{url: '{url}'}}}}\n---\n\
         {{apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, {metadata}, spec: {{
           chart: {{spec: {{chart: {package}, version: '>=1', sourceRef: {{kind: HelmRepository, name: {package}}}}}}}, {spec}}}}}"
    )
}

pub fn application(package: &str, url: &str, version: &str) -> Value {
    yaml(&format!(
        "{{apiVersion: argoproj.io/v1alpha1, kind: Application, metadata: {{name: {package}, namespace: default}}, spec: {{
          source: {{repoURL: '{url}', chart: {package}, targetRevision: {version}}},
          destination: {{server: 'https://kubernetes.default.svc', namespace: {package}-system}}}}}}"
    ))
}

#[test]
#[ignore = "needs a cluster"]
fn plain_manifests_are_judged_as_kubectl_would_apply_them() {
    let env = ClusterEnv::without_oplift();
    env.kubectl("create namespace widget-system");
    let old = env.write("old.yaml", format!("---\n{}", Widget::new("1.0.0").manifests()));
    env.kubectl(&format!("apply -f {}", old.display()));
    env.kubectl("wait crd --all --for=condition=Established");
    env.apply(&Widget::resource("one", "{size: 3, colour: red}"));
    env.oplift("check --manifests old.yaml").exits(0, &["Nothing to do; 0 warnings, 0 unchecked"]);

    let mut new = Widget::new("2.0.0")
        .fields(NARROW)
        .with("{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, date: {}}");
    new.deployment["spec"]["selector"]["matchLabels"] = json!({"new": "a"});
    new.deployment["spec"]["template"]["metadata"]["labels"] = json!({"new": "a"});
    env.write(
        "new/deep/all.yml",
        format!("\u{feff}# comment\r\n---\r\n---\r\n{}", new.manifests()),
    );
    env.write("new/README.md", "text");
    let checked = report(&env, "check --manifests new");
    assert_eq!(checks(&checked, "block"), ["dry-run", "erased-field", "immutable-field"]);
    assert_eq!(
        parsed(env.oplift_with_input("check --manifests - -o json", &new.manifests())),
        checked
    );
    env.oplift("check --manifests -").refused(&["standard input has no manifests"]);
}

#[test]
#[ignore = "needs a cluster and Helm"]
fn a_helm_release_or_an_application_stands_for_its_chart_under_its_own_rules() {
    let (env, repository) = (ClusterEnv::without_oplift(), ChartRepository::start().unwrap());
    install(&env, "widget", &Chart::new(&Widget::new("1.0.0")), "");
    let chart = Chart::new(&Widget::new("2.0.0").fields(NARROW));
    publish(
        &env,
        &repository,
        &chart.config_map("settings", &[("size", r#"required "no size" .Values.size"#)]),
    );
    publish(&env, &repository, &Chart::new(&Widget::new("0.9.0")).without("crds/crd.yaml"));
    let check =
        |manifests: &str| parsed(env.oplift_with_input("check --manifests - -o json", manifests));
    let url = repository.url();

    let values = "\n---\n{apiVersion: v1, kind: Secret, metadata: {name: v, namespace: widget-system}, stringData: {values.yaml: 'size: 1'}}";
    let skipped =
        check(&(helm_release("widget", &url, "valuesFrom: [{kind: Secret, name: v}]") + values));
    assert_eq!(
        (checks(&skipped, "block"), checks(&skipped, "warn")),
        (vec![], vec!["skipped-crd".into()])
    );
    assert_eq!((&skipped["from"], &skipped["path"]), (&json!("1.0.0"), &json!(["2.0.0"])));
    let replaced =
        check(&helm_release("widget", &url, "values: {size: 1}, upgrade: {crds: CreateReplace}"));
    assert_eq!(checks(&replaced, "block"), ["erased-field"]);
    assert_eq!(checks(&check(&helm_release("widget", &url, "")), "block"), ["chart"]);
    env.oplift_with_input("check --manifests -", &helm_release("widget", "http://127.0.0.1:1", ""))
        .exits(3, &["127.0.0.1:1"]);

    let mut app = application("widget", &url, "2.0.0");
    app["spec"]["source"]["helm"] = json!({"valuesObject": {"size": 1}});
    assert_eq!(checks(&check(&app.to_string()), "block"), ["erased-field"]);
    app["spec"]["source"]["helm"]["skipCrds"] = true.into();
    assert_eq!(checks(&check(&app.to_string()), "block"), [""; 0]);

    serve(&env, "argoproj.io/v1alpha1", "Application", "applications", "Namespaced");
    let mut app = application("widget", &url, "0.9.0");
    let crd = json!({"group": "apiextensions.k8s.io", "version": "v1", "kind": "CustomResourceDefinition", "name": "widgets.widget.example"});
    let mut live = app.clone();
    live["status"] = json!({"resources": [crd]});
    env.apply(&live.to_string());
    assert_eq!(checks(&check(&app.to_string()), "warn"), ["prune"]);
    app["spec"]["syncPolicy"] = json!({"automated": {"prune": true}});
    let pruned = check(&app.to_string());
    assert_eq!(checks(&pruned, "block"), ["deleted-crd"]);
    assert!(items(&pruned["steps"]).contains(
        &json!({"action": "collect", "object": "Widget default/one", "version": "0.9.0"})
    ));
    let advice = testbed::advice::commands(pruned["findings"][0]["message"].as_str().unwrap())
        .next()
        .unwrap();
    env.kubectl(advice.trim_start_matches("kubectl "));
    assert_eq!(checks(&check(&app.to_string()), "block"), [""; 0]);
}

#[test]
#[ignore = "needs a cluster and Helm"]
fn what_was_changed_or_removed_by_hand_is_seen() {
    if !testbed::run_long_test("checks after edits by hand") {
        return;
    }
    let (env, mut widget) = (ClusterEnv::without_oplift(), Widget::new("1.0.0"));
    let map = "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {a: a, b: b}}";
    install(&env, "widget", &Chart::new(&widget.clone().with(map)), "");
    let arguments = "widget ./widget-1.0.0 -n widget-system";
    assert_eq!(report(&env, &format!("check {arguments}"))["steps"], json!([]));
    env.patch("configmap settings -n widget-system", "data: {b: null}");
    env.oplift(&format!("check {arguments} --diff")).exits(0, &["data.b"]);

    env.kubectl("set env deployment/widget -n widget-system NODE=one");
    widget.deployment["spec"]["template"]["spec"]["containers"][0]["env"] =
        yaml("[{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]");
    Chart::new(&widget).write(&env);
    env.oplift(&format!("check {arguments}"))
        .refused(&["both a value and a valueFrom", "remove that variable with `kubectl set env`"]);
    env.kubectl("set env deployment/widget -n widget-system NODE-");
    env.oplift(&format!("check {arguments}")).ok();
    env.helm(&format!("upgrade {arguments}"));
}
