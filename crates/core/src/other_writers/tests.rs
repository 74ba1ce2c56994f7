use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use oplift_api::IgnoreDifference;
use oplift_format::testing::{objects, yaml};
use serde_json::json;

use super::*;
use crate::certificate;

const ACCOUNT: &str = "apiVersion: v1, kind: ServiceAccount";
const DEPLOYMENT: &str = "apiVersion: apps/v1, kind: Deployment";
const WEBHOOKS: &str =
    "apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration";

/// An object that oplift has applied, and `status.contested`.
struct Installed {
    kind: &'static str,
    ignored: Vec<String>,
    live: Value,
    contested: BTreeSet<ContestedField>,
    follows_hook: bool,
}

impl Installed {
    fn new(kind: &'static str, fields: &str) -> Self {
        let (ignored, contested) = (Vec::new(), BTreeSet::new());
        let mut installed =
            Self { kind, ignored, live: Value::Null, contested, follows_hook: false };
        installed.live = installed.release(fields).body().clone();
        installed
    }

    fn release(&self, fields: &str) -> Object {
        let mut release = objects(&format!("{{{}, metadata: {{name: a}}, {fields}}}", self.kind));
        let (kind, json_pointers) = (release[0].id().kind.clone(), self.ignored.clone());
        let rule = IgnoreDifference { kind, json_pointers, ..IgnoreDifference::default() };
        ignored::annotate(&mut release, &[rule]).unwrap();
        drift::with_applied_hash(release.remove(0), None)
    }

    /// Sets live fields, and gives oplift and another manager these sets. `a/b` has a subresource.
    fn write(&mut self, manager: &str, fields: &str, ours: &str, theirs: &str) {
        json_patch::merge(&mut self.live, &yaml(&format!("{{{fields}}}")));
        let mut parts = manager.split('/');
        let (manager, subresource) = (parts.next(), parts.next());
        let (ours, theirs) = (yaml(&format!("{{{ours}}}")), yaml(&format!("{{{theirs}}}")));
        self.live["metadata"]["managedFields"] = json!([
            {"manager": "oplift", "operation": "Apply", "fieldsV1": ours},
            {"manager": manager, "subresource": subresource, "fieldsV1": theirs},
        ]);
    }

    /// The fields that oplift applies for this release, unless it writes nothing.
    fn reconcile(&mut self, fields: &str) -> Option<Value> {
        let release = self.release(fields);
        let decisions = FieldDecisions::new(
            &release,
            self.live.clone(),
            History { contested: &self.contested, follows_hook: self.follows_hook },
        );
        self.contested.clone_from(&decisions.contested);
        let mut applied = (!decisions.is_satisfied(&release)).then(|| decisions.merge(release))?;
        let body = applied.body_mut();
        self.live["metadata"]["annotations"] = body["metadata"]["annotations"].clone();
        for key in ["apiVersion", "kind", "metadata"] {
            body.unset(&[key]);
        }
        Some(body.take())
    }

    fn yielded(&self) -> Vec<&str> {
        self.contested.iter().filter(|it| it.yielded).map(|it| it.pointer.as_str()).collect()
    }
}

fn applies(fields: &str) -> Option<Value> {
    yaml(&format!("{{{fields}}}")).into()
}

#[test]
fn an_addition_to_an_atomic_list_outlives_repairs_and_upgrades() {
    let list = "f:imagePullSecrets: {}";
    let mut account = Installed::new(ACCOUNT, "imagePullSecrets: [{name: a}]");
    account.write("platform", "imagePullSecrets: [{name: a}, {name: p}]", "", list);
    assert_eq!(account.reconcile("imagePullSecrets: [{name: a}]"), None);

    account.write("kubectl-edit", "imagePullSecrets: [{name: p}]", "", list);
    let repaired = "imagePullSecrets: [{name: a}, {name: p}]";
    assert_eq!(account.reconcile("imagePullSecrets: [{name: a}]"), applies(repaired));

    // From here on, oplift owns the list.
    account.write("platform", repaired, list, "");
    let upgraded = "imagePullSecrets: [{name: b}, {name: p}]";
    assert_eq!(account.reconcile("imagePullSecrets: [{name: b}]"), applies(upgraded));
    account.write("platform", upgraded, list, "");
    assert_eq!(account.reconcile("x: 1"), applies("x: 1, imagePullSecrets: [{name: p}]"));
    account.write("platform", "imagePullSecrets: [{name: p}]", list, "");
    assert_eq!(account.reconcile("x: 2"), applies("x: 2, imagePullSecrets: [{name: p}]"));
    assert!(account.contested.is_empty());
}

#[test]
fn a_selector_keeps_a_platforms_terms_and_loses_the_old_releases() {
    let hook =
        |selector: &str| format!("webhooks: [{{name: w, namespaceSelector: {{{selector}}}}}]");
    let owning = r#"f:webhooks: {'k:{"name":"w"}': {f:namespaceSelector: {}}}"#;
    let old = hook("matchLabels: {a: b}, matchExpressions: [{key: k, values: [x, y]}]");
    let mut webhooks = Installed::new(WEBHOOKS, &old);
    let extended =
        "matchLabels: {a: b, p: q}, matchExpressions: [{key: p}, {key: k, values: [x, y, p]}]";
    webhooks.write("platform", &hook(extended), "", owning);
    assert_eq!(webhooks.reconcile(&old), None);
    assert_eq!(
        webhooks.reconcile(&hook("matchExpressions: [{key: k, values: [y, z]}]")),
        applies(&hook(
            "matchLabels: {p: q}, matchExpressions: [{key: k, values: [y, z, p]}, {key: p}]"
        ))
    );
}

#[test]
fn an_edited_rule_is_replaced_and_an_added_one_stays() {
    let hook = |rules: &str| format!("webhooks: [{{name: w, rules: [{rules}]}}]");
    let mut webhooks = Installed::new(WEBHOOKS, &hook("{resources: [a]}"));
    let owning = r#"f:webhooks: {'k:{"name":"w"}': {f:rules: {}}}"#;
    webhooks.write("kubectl-edit", &hook("{resources: [b]}, {resources: [p]}"), "", owning);
    let repaired = webhooks.reconcile(&hook("{resources: [a]}"));
    assert_eq!(repaired, applies(&hook("{resources: [a]}, {resources: [p]}")));
}

#[test]
fn a_field_is_repaired_once_and_then_yielded_until_the_release_changes_it() {
    let (release, field) = ("spec: {minReadySeconds: 1, x: 1}", "f:spec: {f:minReadySeconds: {}}");
    let mut deployment = Installed::new(DEPLOYMENT, release);
    for manager in ["kubectl-edit", "kubectl-edit", "helm", "helm", "one", "other"] {
        deployment.write(manager, "spec: {minReadySeconds: 9}", "", field);
        assert_eq!(deployment.reconcile(release), applies(release), "{manager}");
    }
    deployment.write("one", "spec: {minReadySeconds: 8}", "", field);
    assert_eq!(deployment.reconcile(release), None);
    assert_eq!(deployment.reconcile("spec: {minReadySeconds: 1, x: 2}"), applies("spec: {x: 2}"));
    assert_eq!(deployment.yielded(), ["/spec/minReadySeconds"]);

    let changed = "spec: {minReadySeconds: 2, x: 2}";
    assert_eq!(deployment.reconcile(changed), applies(changed));
    assert!(deployment.yielded().is_empty());
}

#[test]
fn some_changes_are_yielded_at_once() {
    let hook = |fields: &str| format!("webhooks: [{{name: w, {fields}}}]");
    let of_hook = |fields: &str| format!(r#"f:webhooks: {{'k:{{"name":"w"}}': {{{fields}}}}}"#);
    let replicas = |count: u8| format!("spec: {{replicas: {count}}}");
    let (policy, of_replicas) =
        (of_hook("f:failurePolicy: {}"), "f:spec: {f:replicas: {}}".to_owned());
    let (ignore, fail) = (hook("failurePolicy: Ignore"), hook("failurePolicy: Fail"));
    let bundle = |value: &str| hook(&format!("clientConfig: {{caBundle: {value}}}"));
    let of_bundle = of_hook("f:clientConfig: {f:caBundle: {}}");
    let issued = certificate::current(
        &Value::Null,
        &["a.b.svc".into()],
        Duration::from_hours(24),
        Timestamp::UNIX_EPOCH,
    );
    let own_bundle = bundle(&BASE64_STANDARD.encode(issued.unwrap().authorities));
    let (key, of_key) =
        (|value: &str| format!("data: {{key: {value}}}"), "f:data: {f:key: {}}".to_owned());
    for (kind, release, manager, live, theirs, is_yielded) in [
        (DEPLOYMENT, &replicas(1), "hpa/scale", &replicas(3), &of_replicas, true),
        (DEPLOYMENT, &replicas(1), "kubectl/scale", &replicas(3), &of_replicas, false),
        (DEPLOYMENT, &replicas(1), "other", &replicas(3), &of_replicas, false),
        (WEBHOOKS, &ignore, "operator", &fail, &policy, true),
        (WEBHOOKS, &fail, "operator", &ignore, &policy, false),
        (WEBHOOKS, &bundle("a"), "injector", &bundle("b"), &of_bundle, true),
        (WEBHOOKS, &own_bundle, "injector", &bundle("b"), &of_bundle, false),
        ("apiVersion: v1, kind: Secret", &key("a"), "operator", &key("b"), &of_key, true),
        ("apiVersion: v1, kind: ConfigMap", &key("a"), "operator", &key("b"), &of_key, false),
    ] {
        let mut object = Installed::new(kind, release);
        object.write(manager, live, "", theirs);
        assert_eq!(object.reconcile(release).is_none(), is_yielded, "{manager}: {live}");
    }
}

#[test]
fn what_bears_on_security_is_never_yielded() {
    let pod = |fields: &str| format!("spec: {{template: {{spec: {{{fields}}}}}}}");
    let container = |fields: &str| pod(&format!("containers: [{{name: c, {fields}}}]"));
    let of_container = |field: &str| {
        format!(
            r#"f:spec: {{f:template: {{f:spec: {{f:containers: {{'k:{{"name":"c"}}': {{f:{field}: {{}}}}}}}}}}}}"#
        )
    };
    let role = "apiVersion: rbac.authorization.k8s.io/v1, kind: Role";
    let crd = "apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition";
    let target = |url: &str| format!("webhooks: [{{name: w, clientConfig: {{url: {url}}}}}]");
    let of_target = r#"f:webhooks: {'k:{"name":"w"}': {f:clientConfig: {f:url: {}}}}"#;
    for (kind, release, live, theirs) in [
        (DEPLOYMENT, &*container("image: a"), &*container("image: b"), &*of_container("image")),
        (DEPLOYMENT, &container("args: [a]"), &container("args: [a, b]"), &of_container("args")),
        (role, "rules: [{verbs: [get]}]", "rules: [{verbs: [get]}, {verbs: ['*']}]", "f:rules: {}"),
        (
            crd,
            "spec: {versions: [{name: a}]}",
            "spec: {versions: [{name: a}, {name: b}]}",
            "f:spec: {f:versions: {}}",
        ),
        (WEBHOOKS, &target("a"), &target("b"), of_target),
        ("apiVersion: g/v1, kind: K", "pods: [{name: a, image: a}]", "pods: []", "f:pods: {}"),
    ] {
        let mut object = Installed::new(kind, release);
        for _ in 0..3 {
            object.write("other", live, "", theirs);
            assert_eq!(object.reconcile(release), applies(release));
        }
        assert!(object.contested.is_empty());
    }
}

#[test]
fn an_ignored_field_keeps_its_live_value_whoever_owns_it() {
    let mut deployment = Installed::new(DEPLOYMENT, "spec: {a: 1, b: 1, c: 1}");
    deployment.ignored = ["/spec/a", "/spec/b", "/spec/new", "/metadata"].map(Into::into).into();
    deployment.write(
        "kubectl-edit",
        "spec: {a: 9}",
        "f:spec: {f:b: {}, f:c: {}}",
        "f:spec: {f:a: {}}",
    );
    let release = "spec: {a: 2, b: 2, c: 2, new: 2}";
    assert_eq!(deployment.reconcile(release), applies("spec: {b: 1, c: 2, new: 2}"));
    assert!(deployment.live["metadata"]["annotations"][labels::APPLIED].is_string());
    assert_eq!(deployment.reconcile(release), None);

    deployment.ignored.clear();
    assert_eq!(deployment.reconcile(release), applies(release));
}

#[test]
fn the_versions_of_a_crd_cannot_be_ignored() {
    let is_taken = |pointer: &str| {
        let mut crd = objects(
            "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: a}}",
        );
        let rule = format!("{{kind: CustomResourceDefinition, jsonPointers: ['{pointer}']}}");
        ignored::annotate(&mut crd, &[json::typed(yaml(&rule)).unwrap()]).is_ok()
    };
    assert_eq!(
        ["", "/spec", "/spec/versions/0", "/spec/conversion"].map(is_taken),
        [false, false, false, true]
    );
}

#[test]
fn only_a_restorers_share_of_dropped_fields_is_claimed() {
    let old = "spec: {probe: {port: 1}, containers: [{name: a}, {name: b}], labels: {old: x}, replicas: 1}";
    let mut deployment = Installed::new(DEPLOYMENT, old);
    let restored = r#"f:spec: {f:probe: {f:port: {}, f:timeout: {}}, f:labels: {f:old: {}, f:theirs: {}},
        f:containers: {'k:{"name":"a"}': {f:name: {}}, 'k:{"name":"b"}': {f:name: {}}}, f:paused: {}}"#;
    let release = deployment.release("spec: {containers: [{name: a}]}");
    let mut claimed = |theirs: &str| {
        deployment.write("velero", "", "", theirs);
        let claimed =
            restored::with_dropped_fields_claimed(&release, &json::metadata(&deployment.live))?;
        drift::owned_fields(&claimed).cloned().map(Value::from)
    };
    assert_eq!(claimed(restored), None);
    assert_eq!(
        claimed(&format!("f:metadata: {{f:labels: {{f:oplift.dev/package: {{}}}}}}, {restored}")),
        applies(
            r#"f:spec: {f:probe: {f:port: {}, f:timeout: {}}, f:labels: {f:old: {}}, f:containers: {'k:{"name":"b"}': {f:name: {}}}}"#
        )
    );
}

#[test]
fn the_record_of_a_secret_has_none_of_its_values() {
    let secret = Installed::new("apiVersion: v1, kind: Secret", "data: {key: c2VjcmV0, blank: ''}");
    let record = applied_fields::read(&json::metadata(&secret.live)).unwrap();
    assert_eq!(record["data"], json!({"key": 0}));
}

#[test]
fn an_edit_of_the_only_key_of_a_schemaless_map_is_repaired() {
    let release = "spec: {map: {key: 1}}";
    let mut resource = Installed::new("apiVersion: g/v1, kind: K", release);
    let ours = "f:metadata: {}, f:spec: {f:map: {}}";
    let mut is_current = |theirs| {
        resource.write("kubectl-edit", "spec: {map: {key: 2}}", ours, theirs);
        drift::is_current(&resource.release(release), &json::metadata(&resource.live))
    };
    assert!(is_current("") && !is_current("f:spec: {f:map: {f:key: {}}}"));
    assert_eq!(resource.reconcile(release), applies(release));
}

#[test]
fn anothers_term_for_the_same_key_is_not_merged_with_the_releases() {
    let terms = |terms: &str| format!("selector: {{matchExpressions: [{terms}]}}");
    let (ours, theirs) =
        ("{key: k, operator: In, values: [a]}", "{key: k, operator: NotIn, values: [b]}");
    let mut object = Installed::new(DEPLOYMENT, "selector: {}");
    object.write("platform", &terms(theirs), "", "f:selector: {}");
    assert_eq!(object.reconcile(&terms(ours)), applies(&terms(&format!("{ours}, {theirs}"))));
}

#[test]
fn an_addition_inside_an_unnamed_item_outlives_a_change_of_that_item() {
    let mut policy = Installed::new(DEPLOYMENT, "ingress: [{port: 1, from: [{ip: a}]}]");
    policy.write("platform", "ingress: [{port: 1, from: [{ip: a}, {ip: p}]}]", "", "f:ingress: {}");
    let upgraded = policy.reconcile("ingress: [{port: 2, from: [{ip: a}]}]");
    assert_eq!(upgraded, applies("ingress: [{port: 2, from: [{ip: a}, {ip: p}]}]"));
}

#[test]
fn yielded_replicas_may_go_to_zero() {
    let mut deployment = Installed::new(DEPLOYMENT, "spec: {replicas: 1}");
    for (replicas, theirs) in [(3, "f:spec: {f:replicas: {}}"), (0, "")] {
        deployment.write("hpa/scale", &format!("spec: {{replicas: {replicas}}}"), "", theirs);
        assert_eq!(deployment.reconcile("spec: {replicas: 1}"), None);
    }
}

#[test]
fn a_replaced_empty_dir_is_repaired() {
    let mut pod = Installed::new(DEPLOYMENT, "volume: {emptyDir: {}}");
    pod.write(
        "kubectl-edit",
        "volume: {emptyDir: null, hostPath: a}",
        "",
        "f:volume: {f:hostPath: {}}",
    );
    assert_eq!(pod.reconcile("volume: {emptyDir: {}}"), applies("volume: {emptyDir: {}}"));
}

#[test]
fn what_a_hook_wrote_with_kubectl_stays_but_a_persons_edit_does_not() {
    let (release, theirs) = ("data: {key: YQ==}", "f:data: {f:key: {}}");
    let mut secret = Installed::new("apiVersion: v1, kind: Secret", release);
    secret.write("kubectl-patch", "data: {key: Yg==}", "", theirs);
    for follows_hook in [true, false, false] {
        secret.follows_hook = follows_hook;
        assert_eq!(secret.reconcile(release), None);
    }
    secret.write("kubectl-patch", "data: {key: Yw==}", "", theirs);
    assert_eq!(secret.reconcile(release), applies(release));
}
