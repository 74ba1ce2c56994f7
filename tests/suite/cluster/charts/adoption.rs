//! Taking a release from the real Helm, Flux or Argo CD, and handing it back.

use serde_json::{Value, json};
use testbed::ChartRepository;

use super::{data, jobs_run, public_record};
use crate::support::{Chart, ClusterEnv, TestEnv, Widget, assert_mentions, findings, wait, yaml};

const PASSWORD: &str = "correct-horse";
const DEPLOYMENT: &str = "deployment widget -n widget-system";
const GENERATED: &str = "
apiVersion: v1
kind: Secret
metadata: {name: generated}
stringData:
  {{- $old := (lookup `v1` `Secret` .Release.Namespace `generated`).data }}
  key: {{ if $old }}{{ b64dec $old.key }}{{ else }}{{ randAlpha 20 }}{{ end }}
";

/// Only the first version sets `hostname`.
fn chart(mut widget: Widget) -> Chart {
    if widget.version == "1.0.0" {
        widget.deployment["spec"]["template"]["spec"]["hostname"] = "first".into();
    }
    let seen = [
        ("upgrade", ".Release.IsUpgrade"),
        ("password", ".Values.password"),
        ("account", ".Values.account"),
        ("default", ".Values.nested.default"),
    ];
    Chart::new(&widget)
        .file("values.yaml", "nested: {default: set}")
        .file("templates/generated.yaml", GENERATED)
        .config_map("seen", &seen)
        .hook("first", "{helm.sh/hook: pre-install}")
        .hook("before", "{helm.sh/hook: 'pre-install,pre-upgrade,pre-delete'}")
}

fn helm_in(env: &ClusterEnv, namespace: &str, line: &str) -> anyhow::Result<String> {
    env.try_helm(&format!("{line} -n {namespace}"))
}

#[track_caller]
fn helm(env: &ClusterEnv, line: &str) -> String {
    helm_in(env, "widget-system", line).unwrap()
}

/// What neither an adoption nor an ejection may change.
fn running(env: &ClusterEnv) -> Value {
    env.kubectl(&format!("rollout status {DEPLOYMENT}"));
    json!([
        env.find(DEPLOYMENT)["spec"],
        data(env, "secret generated"),
        data(env, "configmap seen")
    ])
}

fn package(env: &ClusterEnv, repository: &ChartRepository, widget: Widget) -> String {
    let version = widget.version.clone();
    let directory = chart(widget).write(env);
    helm(env, &format!("package {directory}"));
    let archive = std::fs::read(env.dir().join(format!("widget-{version}.tgz"))).unwrap();
    repository.add("widget", &version, archive);
    directory
}

#[test]
#[ignore = "needs a cluster and Helm"]
fn a_release_is_adopted_upgraded_and_handed_back() {
    let env = ClusterEnv::simulated();
    let [first, second, third] =
        ["1.0.0", "1.1.0", "1.2.0"].map(|version| chart(Widget::new(version)).write(&env));
    helm(
        &env,
        &format!(
            "install w {first} --create-namespace --set password={PASSWORD},account=123456789012"
        ),
    );
    env.kubectl(&format!("rollout restart {DEPLOYMENT}"));
    env.kubectl("annotate secret generated -n widget-system helm.sh/resource-policy=keep");
    let (before, offset) = (running(&env), env.audit_offset());

    let jobs = ["job first -n widget-system", "job before -n widget-system"];
    let uids = env.uids(&jobs);

    env.oplift("adopt widget").refused(&["no Catalog lists the chart widget", "--repo URL"]);
    env.oplift(&format!("adopt w --chart {second}")).refused(&["widget 1.0.0 runs", "is 1.1.0"]);
    let plan = env.oplift(&format!("adopt widget --chart {first} --dry-run -o json")).json();
    assert_eq!(findings(&plan), [""; 0], "{plan:#}");
    env.assert_no_writes_since(offset);
    let adopted = env.oplift(&format!("adopt widget --chart {first} -o json")).json();
    assert_eq!(
        ["version", "releaseName", "namespace"].map(|key| &adopted["spec"][key]),
        ["1.0.0", "w", "widget-system"]
    );
    assert_eq!((running(&env), env.uids(&jobs)), (before.clone(), uids.clone()));
    assert_eq!(helm(&env, "list -q"), "");
    assert!(!public_record(&env).contains(PASSWORD));

    env.oplift(&format!("upgrade widget --chart {second}")).ok();
    assert_eq!([0, 1].map(|at| env.uids(&jobs)[at] == uids[at]), [true, false]);
    let upgraded = running(&env);
    assert_eq!(upgraded[0]["template"]["spec"]["hostname"], Value::Null);
    assert_eq!(upgraded[1], before[1]);
    assert_eq!([&upgraded[2]["upgrade"], &upgraded[2]["account"]], ["true", "123456789012"]);

    let offset = env.audit_offset();
    env.oplift("eject widget --dry-run").exits(0, &["sh.helm.release.v1.w.v1"]);
    env.assert_no_writes_since(offset);
    env.oplift("eject widget --yes").ok();
    assert_eq!(running(&env), upgraded);
    let kinds = "crd,namespaces,clusterroles,deployments,jobs,secrets,configmaps";
    let all = env.kubectl(&format!("get {kinds} -A -l !oplift.dev/backup-of -o jsonpath={{..metadata.annotations}}{{..metadata.labels}}"));
    assert!(!all.contains("oplift.dev/"), "{all}");
    assert_mentions(&helm(&env, "list"), &["widget-1.1.0", "deployed"]);
    assert_eq!(yaml(&helm(&env, "get values w -o json"))["password"], PASSWORD);

    helm(&env, &format!("upgrade w {third} --reuse-values"));
    let last = running(&env);
    assert_mentions(&last.to_string(), &["widget:1.2.0", PASSWORD, r#""default":"set""#]);
    assert_eq!(last[1], before[1]);
    helm(&env, "rollback w 1");
    assert_eq!(running(&env), upgraded);
    helm(&env, "uninstall w");
    assert!(env.find(DEPLOYMENT).is_null() && env.find("crd widgets.widget.example").is_object());
}

#[test]
#[ignore = "needs a cluster and Helm"]
fn a_subscription_from_git_adopts_only_a_deployed_release_with_its_values() {
    if !testbed::run_long_test("adopting a chart from Git") {
        return;
    }
    let (env, repository) = (ClusterEnv::simulated(), ChartRepository::start().unwrap());
    let objects = env.objects();
    let first = package(&env, &repository, Widget::new("1.0.0"));
    let second = package(&env, &repository, Widget::new("1.1.0").fields("{size: {type: integer}}"));
    package(&env, &repository, Widget::new("1.2.0"));
    env.catalog("charts", &format!("helmRepository: '{}'", repository.url()));

    // As Helm 3 applies. It skips the second version's CRD, which would erase the colour.
    helm(&env, &format!("install w {first} --create-namespace --server-side=false"));
    env.apply(&Widget::resource("a", "{colour: red}"));
    helm(&env, &format!("upgrade w {second} --set password={PASSWORD}"));
    let failing = format!("upgrade w {second} --set before=exits-with-error");
    helm_in(&env, "widget-system", &failing).unwrap_err();

    env.subscribe("widget", "adopt: true");
    env.await_not_ready(
        "widget",
        "Conflict",
        &["spec.releaseName: w and spec.namespace: widget-system"],
    );
    env.delete("opsub widget");
    env.subscribe("widget", "adopt: true, releaseName: w, version: 1.1.0");
    env.await_not_ready(
        "widget",
        "Conflict",
        &["status failed", "`helm rollback -n widget-system w 2`"],
    );
    helm(&env, "rollback w 2");
    env.kubectl(
        "patch secret generated -n widget-system --patch={\"stringData\":{\"key\":\"rotated\"}}",
    );
    let (before, offset) = (running(&env), env.audit_offset());

    env.patch("opsub widget", "spec: {values: {other: 1}}");
    env.await_not_ready("widget", "Conflict", &["in other, password;", "helm get values"]);
    env.patch("opsub widget", &format!("spec: {{values: {{other: null, password: {PASSWORD}}}}}"));
    let rule = "{kind: Secret, name: generated, jsonPointers: [/data/key]}";
    env.await_not_ready("widget", "Blocked", &[rule]);
    env.patch("opsub widget", &format!("spec: {{ignoreDifferences: [{rule}]}}"));
    env.await_not_ready("widget", "Blocked", &["spec.colour"]);
    env.assert_no_writes_since(offset);

    let uids = env.uids(&["jobs -n widget-system"]);
    env.kubectl("delete widget a -n default");
    env.await_installed("widget", "1.1.0");
    assert_eq!((running(&env), env.uids(&["jobs -n widget-system"])), (before.clone(), uids));
    assert!(!env.find("crd widgets.widget.example")["spec"].to_string().contains("colour"));

    env.oplift("upgrade widget").ok();
    assert_eq!(running(&env)[1], before[1]);
    env.oplift("uninstall widget --yes").ok();
    assert_eq!(env.kubectl("get jobs,secrets -n widget-system -o name"), "");

    // What Helm leaves at an uninstall is no release.
    helm(&env, &format!("install w {first}"));
    helm(&env, "uninstall w --keep-history");
    env.oplift("adopt widget").refused(&["no workload of widget runs"]);
    let offset = env.audit_offset();
    env.subscribe("widget", "adopt: true, releaseName: w");
    assert_eq!(env.await_installed("widget", "1.2.0")["status"]["adoptedFrom"], Value::Null);
    assert_eq!(jobs_run(&env, offset), ["before", "first"]);
    assert_eq!(data(&env, "configmap seen")["upgrade"], "false");
    env.oplift("uninstall widget --yes").ok();
    env.delete("namespace widget-system");
    env.delete("opcat charts");
    env.kubectl("delete secrets -n oplift-system -l oplift.dev/backup-of");
    env.await_only(&objects);
}

/// Stands in for the CRD of a GitOps tool, and creates one object of it.
fn deployer(env: &ClusterEnv, api_version: &str, kind: &str, metadata: &str) {
    let ((group, version), plural) =
        (api_version.split_once('/').unwrap(), kind.to_lowercase() + "s");
    env.apply(&format!(
        "{{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {{name: {plural}.{group}}}, spec: {{
          group: {group}, scope: Namespaced, names: {{kind: {kind}, plural: {plural}}}, versions: [{{name: {version}, served: true, storage: true,
          schema: {{openAPIV3Schema: {{type: object, x-kubernetes-preserve-unknown-fields: true}}}}}}]}}}}"
    ));
    let object = format!(
        "{{apiVersion: {api_version}, kind: {kind}, metadata: {{name: app, namespace: default, {metadata}}}}}"
    );
    wait("the kind", || env.try_apply(&object).is_ok());
}

/// Runs the kubectl commands in a message.
fn follow(env: &ClusterEnv, message: &str) {
    let commands = message.split('`').filter_map(|piece| piece.strip_prefix("kubectl "));
    let outputs: Vec<String> = commands.map(|line| env.kubectl(&line.replace('\'', ""))).collect();
    assert_eq!(outputs.len(), 2, "{message}");
}

#[test]
#[ignore = "needs a cluster and Helm"]
fn what_flux_or_argo_cd_manages_is_adopted_once_the_steps_are_taken() {
    if !testbed::run_long_test("adopting from Flux and Argo CD") {
        return;
    }
    let (env, repository) = (ClusterEnv::simulated(), ChartRepository::start().unwrap());
    package(&env, &repository, Widget::new("1.0.0"));
    let adopt = format!("adopt widget --repo {}", repository.url());

    // Flux labels the objects, and keeps the records beside its HelmRelease. Its post-renderers can add objects.
    let edited = chart(Widget::new("1.0.0"))
        .config_map("added", &[("a", "1")])
        .config_map("deleted", &[("a", "1")]);
    let first = edited.write(&env);
    helm(&env, &format!("install w {first} --create-namespace --set password={PASSWORD}"));
    env.delete("configmap deleted -n widget-system");
    let mut record = env.find("secret sh.helm.release.v1.w.v1 -n widget-system");
    record["metadata"] = json!({"name": "sh.helm.release.v1.w.v1", "namespace": "default", "labels": record["metadata"]["labels"]});
    env.apply(&record.to_string());
    env.delete("secret sh.helm.release.v1.w.v1 -n widget-system");
    env.kubectl(&format!("label {DEPLOYMENT} --field-manager=helm-controller helm.toolkit.fluxcd.io/name=app helm.toolkit.fluxcd.io/namespace=default"));
    let before = running(&env);
    env.oplift(&adopt).refused(&["Flux", "--accept"]);
    deployer(&env, "helm.toolkit.fluxcd.io/v2", "HelmRelease", "");
    follow(&env, &env.oplift(&adopt).refused(&["Flux"]));
    env.oplift(&adopt).exits(0, &["renders ConfigMap added otherwise"]);
    assert_eq!(
        [data(&env, "configmap added"), data(&env, "configmap deleted")],
        [json!({"a": "1"}), Value::Null]
    );
    assert_eq!(running(&env), before);
    assert_eq!(helm_in(&env, "default", "list -q").unwrap(), "");
    assert!(!env.find(DEPLOYMENT).to_string().contains("fluxcd"));
    env.oplift("uninstall widget --yes").ok();

    let mut widget = Widget::new("1.1.0");
    widget.deployment["metadata"]["labels"] = json!({"helm.sh/chart": "widget-1.1.0"});
    widget.deployment["spec"]["template"]["metadata"]["labels"]["app.kubernetes.io/instance"] =
        "{{ .Release.Name }}".into();
    let second = package(&env, &repository, widget);
    package(&env, &repository, Widget::new("1.2.0"));
    let values = format!("--set password={PASSWORD}");
    env.write(
        "argo.yaml",
        helm(&env, &format!("template app {second} --include-crds --no-hooks {values}")),
    );
    let manifests = env.dir().join("argo.yaml");
    env.kubectl(&format!(
        "apply -n widget-system --field-manager=argocd-controller -f {}",
        manifests.display()
    ));
    deployer(
        &env,
        "argoproj.io/v1alpha1",
        "Application",
        "finalizers: [resources-finalizer.argocd.argoproj.io]",
    );
    env.kubectl(&format!("annotate {DEPLOYMENT} argocd.argoproj.io/tracking-id=app:apps/Deployment:widget-system/widget"));
    let (before, offset) = (running(&env), env.audit_offset());
    follow(
        &env,
        &env.oplift("adopt widget").refused(&[
            "Argo CD",
            "no record of its values",
            "ConfigMap widget-system/seen",
        ]),
    );
    let adopted = env.oplift(&format!("adopt widget {values} -o json")).json();
    assert_eq!([&adopted["spec"]["version"], &adopted["spec"]["releaseName"]], ["1.1.0", "app"]);
    assert_eq!((running(&env), jobs_run(&env, offset)), (before, vec![]));
}

#[test]
#[ignore = "needs a cluster and Helm"]
fn an_ejection_goes_on_after_an_interruption_and_can_be_undone() {
    if !testbed::run_long_test("ejecting a chart") {
        return;
    }
    let env = ClusterEnv::with_catalog(&[Widget::for_package("other", "1.0.0")]);
    env.oplift("install other").ok();
    env.oplift("eject other").refused(&["from a bundle", "--policy Orphan"]);

    // It has no workload.
    let directory = chart(Widget::new("1.0.0")).file("templates/operator.yaml", "").write(&env);
    env.oplift(&format!("install {directory} --set password={PASSWORD}")).ok();
    env.oplift("upgrade widget --set before=exits-with-error").refused(&["pre-upgrade hook"]);
    env.oplift("eject widget").refused(&["has not finished", "`oplift rollback widget`"]);
    env.oplift("rollback widget").ok();
    let contents = || [data(&env, "secret generated"), data(&env, "configmap seen")];
    let before = contents();

    env.forbid("UPDATE", "configmaps", "annotate configmap seen -n widget-system a=b");
    env.oplift("eject widget").refused(&["company policy", "run `oplift eject widget` again"]);
    env.kubectl("delete validatingadmissionpolicybinding company");
    wait("the policy's end", || {
        env.try_kubectl("annotate configmap seen -n widget-system a=b --dry-run=server").is_ok()
    });
    env.oplift("eject widget").ok();
    assert_eq!(env.kubectl("get secrets -n oplift-system -l oplift.dev/chart-of -o name"), "");

    env.oplift(&format!("adopt widget --chart {directory} --inline-values")).ok();
    assert_eq!(env.find("opsub widget")["spec"]["values"], json!({"password": PASSWORD}));
    assert_eq!((contents(), helm(&env, "list -q")), (before, String::new()));
}
