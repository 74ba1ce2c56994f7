//! What `kubectl apply` accepts is installed, upgraded, saved and restored.

use serde_json::{Value, json};

use crate::support::{ClusterEnv, TestEnv, Widget, findings, wait, yaml};

/// JSON allows all of these unescaped, and YAML none.
const CONTROLS: &str = "a\u{7f}\u{80} \u{85} \u{2028} \u{fffe}";
const HOME: &str = "namespace: widget-system";

/// Deeper than serde_json reads by default.
fn deep(leaf: &str) -> Value {
    (1..150).fold(json!({"x": leaf, "kept": 1}), |inner, _| json!({"x": inner}))
}

fn widget(version: &str, properties: &str) -> Widget {
    let pod = "{serviceAccountName: widget, priorityClassName: widget, runtimeClassName: widget,
        imagePullSecrets: [{name: a}, {name: a}, {}], hostAliases: [{ip: 192.0.2.1, hostnames: [a]}, {ip: 192.0.2.1, hostnames: [b]}],
        containers: [{name: c, image: registry.example/c, env: [{name: A, value: a}, {name: A, value: '$(A)b'}],
          ports: [{containerPort: 80}, {containerPort: 80}]}]}";
    let tree = "tree: {type: object, x-kubernetes-preserve-unknown-fields: true}";
    let mut widget = Widget::new(version)
        .fields(&format!("{{{tree}, {properties}}}"))
        .with("{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: widget}, value: 5}")
        .with("{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: widget}, handler: runc}")
        .with(&format!("{{apiVersion: v1, kind: Pod, metadata: {{name: tool, {HOME}}}, spec: {pod}}}"))
        .with(&format!("{{apiVersion: v1, kind: PodTemplate, metadata: {{name: tool, {HOME}}}, template: {{spec: {pod}}}}}"))
        .with(&format!(
            "{{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token,
              metadata: {{name: token, {HOME}, annotations: {{kubernetes.io/service-account.name: widget}}}}}}"
        ));
    let schema = &mut widget.crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    schema["description"] = CONTROLS.into();
    let rules = json!([{"rule": "true"}, {"rule": "true"}]);
    schema["properties"]["spec"]["x-kubernetes-validations"] = rules.clone();
    schema["properties"]["list"] = json!({"type": "array", "maxItems": 1, "items": {"type": "integer", "x-kubernetes-validations": rules}});
    let mut shipped =
        yaml("{apiVersion: widget.example/v1, kind: Widget, metadata: {name: shipped}}");
    shipped["spec"] = json!({"tree": deep(version)});
    shipped["spec"]["tree"][CONTROLS.repeat(100)] = json!(1);
    widget.others.push(shipped);
    widget
}

fn read(env: &ClusterEnv, what: &str, path: &str) -> String {
    env.kubectl(&format!("get {what} -o jsonpath={{{path}}}")).trim_end().into()
}

#[test]
#[ignore = "needs a cluster"]
fn repeats_prerequisites_control_characters_and_deep_resources_hold_nothing_up() {
    let env = ClusterEnv::with_catalog(&[
        widget("1.0.0", "size: {type: integer}"),
        widget("1.1.0", "colour: {type: string}"),
    ]);
    env.kubectl("create namespace widget-system");
    let plan: Value = env.oplift("install widget --version 1.0.0 --dry-run -o json").json();
    assert!(findings(&plan).iter().all(|it| !it.contains("dry-run")), "{plan:#}");
    env.oplift("install widget --version 1.0.0").ok();
    let description = ".spec.versions[0].schema.openAPIV3Schema.description";
    assert_eq!(read(&env, "crd widgets.widget.example", description), CONTROLS);
    assert_eq!(read(&env, "pod tool -n widget-system", ".spec.containers[0].env[*].value"), "ab");
    env.await_object("secret token -n widget-system", |it| it["data"]["token"].is_string());

    // Only a watch of the deep resource's metadata shows that it has been edited.
    let shipped = "widgets.widget.example shipped -n widget-system";
    let leaf = format!(".spec.tree{}", ".x".repeat(150));
    let edit = json!({"spec": {"tree": deep("edited")}});
    env.kubectl(&format!("patch {shipped} --type=merge --patch={edit}"));
    wait("the repair", || read(&env, shipped, &leaf) == "1.0.0");

    env.apply(&Widget::resource("mine", &format!("{{tree: {}}}", deep("mine"))));
    env.oplift("upgrade widget --to 1.1.0 --yes").ok();
    env.oplift("uninstall widget --policy DeleteAll --yes --backup saved.yaml").ok();
    env.oplift("install widget").ok();
    env.oplift("restore -f saved.yaml --yes").ok();
    assert_eq!(read(&env, "widgets.widget.example mine -n default", &leaf), "mine");
}
