//! What prunes, recreates and uninstalls would take with them.

use insta::assert_snapshot;
use serde_json::{Value, json};

use crate::support::{ClusterEnv, TestEnv, Widget, assert_mentions, findings, wait};

const DEPLOYMENT: &str = "deployment widget -n widget-system";
const CLAIM: &str = "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}";

fn create_owned(env: &ClusterEnv, kind: &str, name: &str, owner: &str, rest: &str) {
    let owner = env.owner(owner);
    env.apply(&format!(
        "{{apiVersion: v1, kind: {kind}, metadata: {{name: {name}, namespace: widget-system, ownerReferences: [{owner}]}}, {rest}}}"
    ));
}

fn secret(name: &str, rest: &str) -> String {
    format!(
        "{{apiVersion: v1, kind: Secret, metadata: {{name: {name}, {rest}}}, stringData: {{key: {name}-value}}}}"
    )
}

fn with_selector(version: &str, value: &str) -> Widget {
    let mut widget = Widget::new(version);
    widget.deployment["spec"]["selector"]["matchLabels"]["set"] = value.into();
    widget.deployment["spec"]["template"]["metadata"]["labels"]["set"] = value.into();
    widget
}

fn owner_uids(env: &ClusterEnv, what: &str) -> Value {
    let live = env.find(&format!("{what} -n widget-system"));
    assert!(live.is_object() && live["metadata"]["deletionTimestamp"].is_null(), "{what} is gone");
    live["metadata"]["ownerReferences"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|it| it["uid"].clone())
        .collect()
}

#[test]
#[ignore = "needs a cluster"]
fn what_a_recreated_or_removed_workload_owns_stays() {
    let mut in_place = with_selector("1.2.0", "b");
    in_place.deployment["spec"]["strategy"] = json!({"type": "Recreate"});
    let env = ClusterEnv::with_catalog(&[
        Widget::new("1.0.0"),
        with_selector("1.1.0", "b"),
        in_place,
        with_selector("1.3.0", "b"),
    ]);
    env.oplift("install widget --version 1.0.0").ok();
    create_owned(&env, "Secret", "key", DEPLOYMENT, "stringData: {key: only copy}");
    create_owned(&env, "ServiceAccount", "between", DEPLOYMENT, "secrets: []");
    create_owned(&env, "PersistentVolumeClaim", "data", "sa between -n widget-system", CLAIM);
    create_owned(&env, "ServiceAccount", "unneeded", DEPLOYMENT, "secrets: []");

    let plan = env.oplift("plan widget --to 1.1.0 -o json").json();
    assert_eq!(
        findings(&plan),
        [
            "warn OutOfRange Subscription widget",
            "warn recreate Deployment widget-system/widget",
            "warn kept PersistentVolumeClaim widget-system/data",
            "warn kept Secret widget-system/key",
        ]
    );
    env.oplift("upgrade widget --to 1.1.0").ok();
    env.await_object("sa unneeded -n widget-system", Value::is_null);
    let uid = env.find(DEPLOYMENT)["metadata"]["uid"].clone();
    assert_eq!(
        [owner_uids(&env, "secret key"), owner_uids(&env, "sa between")],
        [json!([uid]), json!([uid])]
    );
    assert!(env.find("opsub widget")["status"]["detached"].is_null());

    for (version, strategy) in [("1.2.0", "Recreate"), ("1.3.0", "RollingUpdate")] {
        env.oplift(&format!("upgrade widget --to {version}")).ok();
        let live = env.find(DEPLOYMENT);
        assert_eq!(
            json!([live["metadata"]["uid"], live["spec"]["strategy"]["type"]]),
            json!([uid, strategy])
        );
    }

    assert_snapshot!("keep_data", env.oplift("uninstall widget --policy KeepData --dry-run").ok());
    env.oplift("uninstall widget --policy KeepData --yes").ok();
    assert_eq!(owner_uids(&env, "secret key"), json!([]));
    assert_eq!(
        owner_uids(&env, "pvc data"),
        json!([env.find("sa between -n widget-system")["metadata"]["uid"]])
    );
}

#[test]
#[ignore = "needs a cluster"]
fn a_policys_refusal_is_no_reason_to_recreate() {
    let env = ClusterEnv::with_catalog(&[Widget::new("1.0.0"), Widget::new("1.1.0")]);
    env.oplift("install widget --version 1.0.0").ok();
    let uid = env.uids(&[DEPLOYMENT]);
    env.forbid("UPDATE", "deployments", &format!("annotate {DEPLOYMENT} a=b"));
    env.oplift("upgrade widget --to 1.1.0").refused(&["company policy"]);
    assert_eq!(env.uids(&[DEPLOYMENT]), uid);
}

#[test]
#[ignore = "needs a cluster"]
fn a_secret_stays_or_is_saved_and_without_a_backup_nothing_is_deleted() {
    let keep = "annotations: {helm.sh/resource-policy: keep}";
    let old = [("plain", ""), ("filled", ""), ("kept", keep), ("changed", "")];
    let old =
        old.iter().fold(Widget::new("1.0.0"), |it, (name, rest)| it.with(&secret(name, rest)));
    let new = Widget::new("1.1.0").with(&secret("changed", "").replace("-value", "-new"));
    let env = ClusterEnv::with_catalog(&[old, new]);
    env.oplift("install widget --version 1.0.0").ok();
    env.patch("secret filled -n widget-system", "stringData: {generated: only copy}");
    assert_snapshot!("secrets", env.oplift("plan widget --to 1.1.0").ok());

    env.kubectl("create quota full -n oplift-system --hard=secrets=0");
    wait("the quota", || {
        env.try_kubectl("create secret generic a -n oplift-system --dry-run=server").is_err()
    });
    let before = env.find("secrets -n widget-system");
    env.patch("opsub widget", "spec: {version: 1.1.0}");
    env.await_not_ready("widget", "ApiError", &["oplift-backup-widget"]);
    assert_eq!(env.find("secrets -n widget-system"), before);

    env.kubectl("delete quota full -n oplift-system");
    env.await_installed("widget", "1.1.0");
    let names = || env.kubectl("get secrets -n widget-system -o name").replace('\n', " ");
    assert_eq!(names().trim(), "secret/changed secret/filled secret/kept");
    // The values `plain-value` and `changed-value`.
    assert_mentions(&env.backups("widget"), &["cGxhaW4tdmFsdWU=", "Y2hhbmdlZC12YWx1ZQ=="]);

    env.oplift("uninstall widget --policy DeleteAll --yes")
        .exits(0, &["holds Secret widget-system/kept"]);
    assert_eq!(names().trim(), "secret/kept");
    assert_mentions(&env.backups("widget"), &["generated"]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_kind_that_cannot_be_listed_holds_deletions_back_until_that_is_accepted() {
    let old = Widget::new("1.0.0").with("{apiVersion: v1, kind: ConfigMap, metadata: {name: old}}");
    let env = ClusterEnv::with_catalog(&[old, Widget::new("1.1.0")]);
    env.oplift("install widget --version 1.0.0").ok();
    env.kubectl("create service clusterip down --tcp=443");
    for group in ["broken.example", "metrics.k8s.io"] {
        env.apply(&format!(
            "{{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {{name: v1.{group}}}, spec: {{group: {group}, version: v1,
              groupPriorityMinimum: 1, versionPriority: 1, service: {{name: down, namespace: default}}}}}}"
        ));
    }
    let plan = env.oplift("plan widget --to 1.1.0 -o json").json();
    assert_eq!(findings(&plan), ["unchecked unlisted broken.example/v1"]);
    env.oplift("upgrade widget --to 1.1.0").ok();
    assert!(env.find("configmap old -n widget-system").is_object());

    let offset = env.audit_offset();
    env.kubectl("delete opsub widget --wait=false");
    let message = env.await_reason("opsub widget", "Blocked");
    env.assert_no_writes_since(offset);
    let id = message.split(' ').find(|word| word.starts_with("unlisted-")).unwrap();
    env.patch(
        "opsub widget",
        &format!("spec: {{uninstall: {{policy: KeepData}}, upgrade: {{accept: [{id}]}}}}"),
    );
    env.await_object("opsub widget", Value::is_null);
    assert!(env.find(DEPLOYMENT).is_null());
}

#[test]
#[ignore = "needs a cluster"]
fn a_registered_webhook_with_a_finalizer_does_not_hold_an_uninstall() {
    let env = ClusterEnv::with_catalog(&[Widget::new("1.0.0")]);
    env.oplift("install widget").ok();
    let mut webhook = Widget::new("1.0.0").others.pop().unwrap();
    webhook["metadata"] = json!({"name": "registered", "finalizers": ["widget.example/cleanup"]});
    env.apply(&webhook.to_string());
    env.oplift("uninstall widget --policy KeepData --yes").ok();
    let live = env.find("validatingwebhookconfiguration registered");
    assert!(live["metadata"]["deletionTimestamp"].is_string());
}

#[test]
#[ignore = "needs a cluster"]
fn a_first_install_whose_api_never_answers_is_left_and_its_pruned_services_are_remembered() {
    if !testbed::run_long_test("leaving a first install whose API is down") {
        return;
    }
    let service = |name: &str| {
        format!(
            "{{apiVersion: v1, kind: Service, metadata: {{name: {name}}}, spec: {{ports: [{{port: 443}}]}}}}"
        )
    };
    let failing = Widget::new("1.1.0").with(&service("api")).with(&service("reused")).with(
        "{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.own.example}, spec: {group: own.example, version: v1,
          groupPriorityMinimum: 1, versionPriority: 1, insecureSkipTLSVerify: true, service: {name: api, namespace: widget-system}}}",
    );
    let env = ClusterEnv::with_catalog(&[Widget::new("1.0.0"), failing]);
    env.subscribe("widget", "");
    env.await_object("apiservice v1.own.example", |it| {
        it["status"]["conditions"][0]["status"] == "False"
    });
    env.oplift("upgrade widget --to 1.0.0").ok();
    assert!(env.find("apiservice v1.own.example").is_null());

    env.kubectl("create service clusterip reused --tcp=443 -n widget-system");
    for name in ["api", "reused"] {
        env.apply(&format!(
            "{{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {{name: {name}}}, webhooks: [{{
              name: a.widget.example, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {{service: {{name: {name}, namespace: widget-system}}}}}}]}}"
        ));
    }
    env.oplift("uninstall widget --yes").ok();
    let left = env.kubectl("get validatingwebhookconfigurations -o name");
    assert_eq!(left.trim().rsplit_once('/').map(|(_, name)| name), Some("reused"));
    assert_eq!(left.lines().count(), 1, "{left}");
}
