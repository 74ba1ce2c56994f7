//! The mapping's decisions. The native status is set by hand.

use std::sync::Arc;

use oplift_api::{
    self as api, ObjectId,
    digest::Digest,
    json::{self, Edit},
    kinds::{self, Kind},
};
use oplift_format::{
    catalog::{Index, Snapshot},
    object::Object,
    testing::{self, package, yaml},
};
use serde_json::{Value, json};

use super::*;
use crate::resolve::CatalogView;

/// The namespace `home` subscribes to `p`, whose versions are 1.0.0 and 1.1.0.
struct State(WatchedObjects);

impl State {
    fn new(subscription: &str) -> Self {
        let index = Index {
            packages: [("p".into(), package("{name: 1.0.0}, {name: 1.1.0, replaces: 1.0.0}"))]
                .into(),
        };
        let content = Snapshot {
            digest: Digest::sha256(""),
            index,
            faults: Vec::new(),
            trust: json::typed(json!({"keys": [], "has_refused": false})).unwrap(),
        };
        let view = CatalogView {
            catalog: "olm.olm.demo".into(),
            priority: 0,
            content: Some(content.into()),
            last_error: None,
        };
        let options = Options { global_namespace: "olm".into(), ..Options::default() };
        let mut state =
            Self(WatchedObjects { options, content: vec![view], ..WatchedObjects::default() });
        state.set(kinds::NAMESPACE, "home", "{}");
        state.set(kinds::OPERATOR_GROUP, "home/g", "{}");
        state.set(kinds::CATALOG_SOURCE, "olm/demo", "spec: {image: registry.example/index}");
        let spec = format!("spec: {{name: p, source: demo, sourceNamespace: olm, {subscription}}}");
        state.set(kinds::OLM_SUBSCRIPTION, "home/s", &spec);
        state.settle();
        state
    }

    fn installed() -> Self {
        let mut state = Self::new("");
        state.0.bundles.insert(release("1.0.0").digest, testing::example("1.0.0").into());
        state.report(&json!({"installed": release("1.0.0")}));
        state
    }

    fn id(kind: Kind, path: &str) -> ObjectId {
        let (namespace, name) = path.split_once('/').map_or((None, path), |(a, b)| (Some(a), b));
        ObjectId::new(kind, namespace, name)
    }

    fn get(&self, kind: Kind, path: &str) -> &Value {
        self.0.objects.get(&Self::id(kind, path)).map_or(&Value::Null, |it| it.body())
    }

    fn native(&self) -> &Value {
        &self.get(api::SUBSCRIPTION, "p")["spec"]
    }

    fn set(&mut self, kind: Kind, path: &str, patch: &str) {
        self.merge(&Self::id(kind, path), &yaml(patch));
    }

    fn merge(&mut self, id: &ObjectId, patch: &Value) {
        let new = json!({"metadata": {"uid": id.to_string(), "generation": 1}});
        let mut body = self.0.objects.get(id).map_or(new, |it| it.body().clone());
        json_patch::merge(&mut body, patch);
        self.0.objects.insert(id.clone(), Arc::new(Object::generated(id.clone(), body)));
    }

    fn report(&mut self, status: &Value) {
        let mut patch = json!({"status": status});
        patch.set(&["status", "observedGeneration"], 1);
        self.merge(&Self::id(api::SUBSCRIPTION, "p"), &patch);
        self.settle();
    }

    /// Makes the writes until none is due, and returns what they deleted. Time moves on meanwhile.
    fn settle(&mut self) -> Vec<String> {
        let mut deleted = Vec::new();
        for second in 0..20 {
            let bodies = |kind| self.0.all(kind).map(|it| it.body().clone()).collect::<Value>();
            (self.0.subscriptions, self.0.catalogs) = (
                json::typed(bodies(api::SUBSCRIPTION)).unwrap(),
                json::typed(bodies(api::CATALOG)).unwrap(),
            );
            let due = writes(&self.0, Timestamp::from_second(second).unwrap());
            if due.is_empty() {
                return deleted;
            }
            for write in due {
                match write {
                    Write::Create(object) => self.merge(object.id(), object.body()),
                    Write::Update(id, patch) | Write::Status(id, patch) => self.merge(&id, &patch),
                    Write::Delete(id, _) => {
                        let policy = self.0.objects.remove(&id).unwrap().body()["spec"]["uninstall"]["policy"].clone();
                        deleted.push(format!("{} {}", id.kind, json::text(&policy)).trim().into());
                    }
                }
            }
        }
        panic!("the writes do not end");
    }

    fn plan(&self) -> String {
        format!(
            "home/{}",
            json::text(
                &self.get(kinds::OLM_SUBSCRIPTION, "home/s")["status"]["installPlanRef"]["name"]
            )
        )
    }
}

fn release(version: &str) -> Release {
    Release { catalog: "olm.olm.demo".into(), ..testing::release(version) }
}

fn next(version: &str) -> Value {
    json!({"next": {"version": version, "bundle": version}})
}

const DELETED: &str = "metadata: {deletionTimestamp: '2027-01-01T00:00:00Z'}";

#[test]
fn an_approval_counts_for_the_version_that_it_names_until_it_is_withdrawn() {
    let mut state = State::new("installPlanApproval: Manual");
    let approved = |state: &mut State| {
        state.settle();
        state.native()["upgrade"]["approvedVersion"].as_str().map(String::from)
    };
    state.report(&next("1.0.0"));
    let plan = state.plan();
    assert_eq!(
        (approved(&mut state), &state.native()["upgrade"]["approval"]),
        (None, &json!("EachVersion"))
    );
    for (patch, expected) in [
        ("spec: {approved: true}", Some("1.0.0")),
        ("spec: {approved: false}", None),
        ("spec: {approved: true, clusterServiceVersionNames: [1.1.0]}", None),
        ("spec: {approved: true, approval: Automatic}", None),
    ] {
        state.set(kinds::OLM_INSTALL_PLAN, &plan, patch);
        assert_eq!(approved(&mut state).as_deref(), expected, "{patch}");
    }
    state.set(kinds::OLM_INSTALL_PLAN, &plan, "spec: {approved: true}");
    state.report(&next("1.1.0"));
    assert_eq!(approved(&mut state), None);
    assert_eq!(state.get(kinds::OLM_INSTALL_PLAN, &plan), &Value::Null);
}

#[test]
fn a_plan_that_nobody_approved_waits_once_approval_is_manual() {
    let mut state = State::installed();
    state.report(&next("1.1.0"));
    assert_eq!(state.get(kinds::OLM_INSTALL_PLAN, &state.plan())["spec"]["approved"], true);
    state.set(kinds::OLM_SUBSCRIPTION, "home/s", "spec: {installPlanApproval: Manual}");
    state.settle();
    assert_eq!(state.get(kinds::OLM_INSTALL_PLAN, &state.plan())["spec"]["approved"], false);
    assert_eq!(state.native()["upgrade"], json!({"approval": "EachVersion"}));
}

#[test]
fn a_restart_changes_nothing_while_the_catalog_is_read_again() {
    let mut waiting = State::new("installPlanApproval: Manual");
    waiting.report(&next("1.0.0"));
    let mut refused = State::installed();
    refused.set(kinds::OLM_SUBSCRIPTION, "home/s", "spec: {channel: unknown}");
    let ready = "{type: Ready, status: 'True', reason: Loaded, message: '', observedGeneration: 1, lastTransitionTime: '2027-01-01T00:00:00Z'}";
    for mut state in [waiting, refused] {
        state.set(api::CATALOG, "olm.olm.demo", &format!("status: {{conditions: [{ready}]}}"));
        state.settle();
        state.0.content.clear();
        assert_eq!(writes(&state.0, Timestamp::UNIX_EPOCH), []);
    }
}

#[test]
fn a_mistyped_approval_installs_nothing() {
    assert_eq!(State::new("installPlanApproval: manual").native(), &Value::Null);
}

#[test]
fn the_starting_version_is_pinned_until_it_is_installed() {
    let mut state = State::new("startingCSV: 1.0.0");
    assert_eq!(state.native()["version"], "1.0.0");
    state.report(&json!({"installed": release("1.0.0")}));
    assert_eq!(state.native()["version"], Value::Null);
}

#[test]
fn a_pin_gives_back_what_an_administrator_had_set() {
    let mut state = State::installed();
    let own = "spec: {version: '~1', config: {replicas: 2}, upgrade: {accept: [own]}}";
    state.set(api::SUBSCRIPTION, "p", own);
    state.settle();
    let before = state.native().clone();
    state.set(
        kinds::OLM_SUBSCRIPTION,
        "home/s",
        "metadata: {annotations: {oplift.dev/accept: 'a, b'}}",
    );
    let subscription = state.0.objects.remove_entry(&State::id(kinds::OLM_SUBSCRIPTION, "home/s"));
    state.settle();
    assert_eq!(state.native()["version"], "1.0.0");
    state.0.objects.extend(subscription);
    state.settle();
    assert_eq!(state.native()["upgrade"]["accept"], json!(["own", "a", "b"]));
    state.set(kinds::OLM_SUBSCRIPTION, "home/s", "metadata: {annotations: null}");
    state.settle();
    assert_eq!(*state.native(), before);
}

#[test]
fn only_a_users_deletion_of_the_current_csv_uninstalls() {
    type Change = fn(&mut State);
    let cases: [(Change, bool); 6] = [
        (|_| {}, true),
        (|it| it.set(api::SUBSCRIPTION, "p", "spec: {uninstall: {policy: DeleteAll}}"), true),
        (|it| it.set(kinds::NAMESPACE, "home", DELETED), false),
        (|it| it.0.is_csv_crd_being_deleted = true, false),
        (|it| it.0.options.namespaces = ["other".into()].into(), false),
        (|it| it.report(&json!({"installed": release("1.1.0")})), false),
    ];
    for (number, (change, uninstalls)) in cases.into_iter().enumerate() {
        let mut state = State::installed();
        state.set(kinds::CSV, "home/1.0.0", DELETED);
        change(&mut state);
        let expected = if uninstalls { &["Subscription KeepData"][..] } else { &[] };
        assert_eq!(state.settle(), expected, "case {number}");
        assert_eq!(state.native().is_null(), uninstalls, "case {number}");
        assert_eq!(state.get(kinds::CSV, "home/1.0.0")["metadata"]["finalizers"], json!([]));
    }
}

#[test]
fn a_missing_csv_is_made_again_and_a_missing_subscription_pins() {
    let mut state = State::installed();
    for (kind, path) in [(kinds::CSV, "home/1.0.0"), (kinds::OLM_SUBSCRIPTION, "home/s")] {
        state.0.objects.remove(&State::id(kind, path));
    }
    assert_eq!(state.settle(), [""; 0]);
    assert_eq!(state.native()["version"], "1.0.0");
    assert_eq!(state.get(kinds::CSV, "home/1.0.0")["status"]["phase"], "Succeeded");
}

#[test]
fn nothing_is_written_while_olm_runs() {
    let mut state = State::installed();
    state.set(
        kinds::DEPLOYMENT,
        "olm/catalog-operator",
        "{spec: {replicas: 0}, status: {replicas: 1}}",
    );
    state.set(kinds::CSV, "home/1.0.0", DELETED);
    assert_eq!(writes(&state.0, Timestamp::UNIX_EPOCH), []);
}

#[test]
fn a_role_opens_the_api_if_it_is_aggregated_and_allows_a_write() {
    let opens = |label: &str, rule: &str| {
        let labels = format!("{{rbac.authorization.k8s.io/{label}: 'true'}}");
        let body = yaml(&format!("{{metadata: {{labels: {labels}}}, rules: [{{{rule}}}]}}"));
        access::opens_the_api(&Object::generated(State::id(kinds::CLUSTER_ROLE, "r"), body))
    };
    let rule = |group, resource, verb| {
        format!("apiGroups: [{group}], resources: [{resource}], verbs: [{verb}]")
    };
    let olm = "operators.coreos.com";
    assert!(opens("aggregate-to-admin", &rule(olm, "installplans", "patch")));
    assert!(opens("aggregate-to-edit", &rule("'*'", "'*'", "'*'")));
    assert!(!opens("aggregate-to-edit", &rule(olm, "subscriptions", "list")));
    assert!(!opens("aggregate-to-edit", &rule("postgresql.cnpg.io", "subscriptions", "create")));
    assert!(!opens("other", &rule(olm, "subscriptions", "create")));
}

#[test]
fn ending_a_pin_removes_no_other_annotation() {
    let mut state = State::new("startingCSV: 1.0.0");
    state.0.subscriptions[0].status = json::typed(json!({"installed": release("1.0.0")})).unwrap();
    let due = writes(&state.0, Timestamp::UNIX_EPOCH);
    let [Write::Update(_, patch)] = &due[..] else { panic!("{due:?}") };
    assert_eq!(patch["metadata"]["annotations"], json!({"oplift.dev/version-before-pin": null}));
}

#[test]
fn a_csv_that_the_server_refuses_shows_on_the_subscription() {
    let mut state = State::installed();
    state.0.refusals.insert(State::id(kinds::CSV, "home/1.0.0"), "company policy".into());
    state.settle();
    let status = &state.get(kinds::OLM_SUBSCRIPTION, "home/s")["status"];
    assert_eq!(status["state"], "UpgradeFailed");
    assert_eq!(status["conditions"][1]["message"], "company policy");
}

#[test]
fn an_unusable_subscription_holds_the_version_and_changes_no_setting() {
    for (kind, path, patch) in [
        (
            kinds::OPERATOR_GROUP,
            "home/g",
            "spec: {serviceAccountName: limited, targetNamespaces: [a]}",
        ),
        (kinds::OLM_SUBSCRIPTION, "home/s", "spec: {channel: stabel}"),
        (kinds::OLM_SUBSCRIPTION, "home/s", "spec: {source: unloaded}"),
    ] {
        let mut state = State::installed();
        state.set(kinds::CATALOG_SOURCE, "olm/unloaded", "spec: {image: registry.example/none}");
        state.report(&next("1.1.0"));
        let (mut expected, plan) = (state.native().clone(), state.plan());
        expected.set(&["upgrade", "approval"], "EachVersion");
        state.set(kind, path, patch);
        state.settle();
        assert_eq!(*state.native(), expected, "{patch}");
        assert!(state.get(kinds::OLM_INSTALL_PLAN, &plan).is_object(), "{patch}");
    }
}

#[test]
fn a_plan_that_never_ran_here_is_deleted_and_one_that_ran_is_approved() {
    let mut state = State::new("installPlanApproval: Manual");
    let owner = "metadata: {ownerReferences: [{uid: Subscription home/s}]}";
    state.set(kinds::OLM_INSTALL_PLAN, "home/by-olm", owner);
    state.report(&next("1.0.0"));
    assert_eq!(state.get(kinds::OLM_INSTALL_PLAN, "home/by-olm"), &Value::Null);
    state.report(&json!({"next": null, "installed": release("1.0.0")}));
    assert_eq!(state.get(kinds::OLM_INSTALL_PLAN, &state.plan())["spec"]["approved"], true);

    let mut state = State::new("installPlanApproval: Manual");
    state.report(&next("1.0.0"));
    let record = json!({"metadata": {}, "status": {"phase": "Complete"},
        "spec": {"subscription": "p", "to": "1.0.0", "digest": release("1.0.0").digest}});
    state.0.install_plans.push(json::typed(record).unwrap());
    let unapproved = state.plan();
    state.report(&next("1.1.0"));
    assert_eq!(state.get(kinds::OLM_INSTALL_PLAN, &unapproved), &Value::Null);
}

#[test]
fn a_dependent_that_its_provider_does_not_watch_gets_a_subscription_to_it() {
    for (group, is_needed) in [
        ("{}", false),
        ("spec: {targetNamespaces: [home]}", true),
        ("spec: {targetNamespaces: [home, b]}", false),
    ] {
        let mut state = State::installed();
        state.set(kinds::OPERATOR_GROUP, "home/g", group);
        state.set(kinds::OLM_SUBSCRIPTION, "home/s", "spec: {config: {nodeSelector: {a: b}}}");
        state.settle();
        state.set(kinds::NAMESPACE, "b", "{}");
        state.set(kinds::OLM_SUBSCRIPTION, "b/app", "spec: {name: app}");
        state.report(&json!({"neededBy": ["app"]}));
        let generated = state.get(kinds::OLM_SUBSCRIPTION, "b/p-demo-olm");
        assert_eq!(
            generated["spec"]["config"] == yaml("nodeSelector: {a: b}"),
            is_needed,
            "{group}"
        );
    }
}
