//! Uses OLM's API on a test cluster.

use std::path::PathBuf;

use serde_json::Value;
use testbed::process::Run as _;

use super::{ClusterEnv, TestEnv, children, items, wait};

pub const FLAGS: &str = "--olm-api --plain-http";
pub const GROUP: &str = "operators.coreos.com";

impl ClusterEnv {
    pub fn with_olm_api() -> Self {
        let mut env = Self::without_controller();
        env.start_controller(FLAGS);
        env.await_olm_api();
        env
    }

    pub fn await_olm_api(&self) {
        let path = format!("/apis/{GROUP}/v1alpha1");
        // Four kinds, each with its status.
        wait("OLM's API", || {
            self.cluster.get_path(&path).is_ok_and(|it| items(&it["resources"]).len() == 8)
        });
    }

    /// Pushes a catalog image of these bundles, as `$R/<name>-index`.
    pub fn push_index(&self, name: &str, bundles: &[PathBuf]) {
        for bundle in bundles {
            let tag = bundle.file_name().unwrap().display();
            let pushed = self.push(bundle, &format!("{name}:{tag}"));
            self.oplift(&format!("catalog add {name}-index {pushed} --plain-http")).ok();
        }
        self.oplift(&format!("catalog push {name}-index $R/{name}-index --plain-http")).ok();
    }

    /// Creates the CatalogSource `olm/<name>`, or adds these bundles to it.
    pub fn catalog_source(&self, name: &str, bundles: &[PathBuf]) {
        self.push_index(name, bundles);
        let poll = "updateStrategy: {registryPoll: {interval: 1s}}";
        let spec = format!("sourceType: grpc, image: $R/{name}-index, {poll}");
        self.apply(&manifest("CatalogSource", "olm", name, &spec));
    }

    /// A namespace whose OperatorGroup has this spec.
    pub fn operator_group(&self, namespace: &str, spec: &str) {
        let group = manifest("OperatorGroup", namespace, "group", spec);
        self.apply(&format!(
            "{{apiVersion: v1, kind: Namespace, metadata: {{name: {namespace}}}}}\n---\n{group}"
        ));
    }

    /// To the package of that name, in the CatalogSource `olm/demo`.
    pub fn olm_subscribe(&self, namespace: &str, package: &str, rest: &str) {
        let spec = format!("name: {package}, source: demo, sourceNamespace: olm, {rest}");
        self.apply(&manifest("Subscription", namespace, package, &spec));
    }

    /// Waits until a Subscription has this state and `currentCSV`, and returns it.
    #[track_caller]
    pub fn await_state(&self, namespace: &str, name: &str, state: &str, csv: &str) -> Value {
        self.await_object(&format!("sub {name} -n {namespace}"), |it| {
            it["status"]["state"] == state
                && it["status"]["currentCSV"].as_str().unwrap_or_default() == csv
        })
    }

    /// Waits until a true condition of this type has the phrase, and returns its message.
    #[track_caller]
    pub fn await_message(&self, what: &str, kind: &str, phrase: &str) -> String {
        let message = |object: &Value| {
            let mut conditions = items(&object["status"]["conditions"]).iter();
            let found = conditions.find(|it| it["type"] == kind && it["status"] == "True")?;
            found["message"].as_str().filter(|it| it.contains(phrase)).map(String::from)
        };
        message(&self.await_object(what, |it| message(it).is_some())).unwrap()
    }

    /// Runs the first command that a message has in backquotes.
    #[track_caller]
    pub fn run_advice(&self, message: &str) {
        let command = message.split('`').nth(1).unwrap();
        self.cluster.command("sh").args(["-c", command]).read().unwrap();
    }

    #[track_caller]
    pub fn approve(&self, namespace: &str, name: &str, bundle: &str) {
        let what = format!("sub {name} -n {namespace}");
        self.run_advice(&self.await_message(
            &what,
            "InstallPlanPending",
            &format!("{bundle} waits for approval"),
        ));
    }

    /// Runs the script whose output under OLM v0 is recorded, and compares the two.
    pub fn assert_same_as_olm(&self) {
        let output =
            self.cluster.command("bash").arg(client_files().join("client.sh")).read().unwrap();
        let recorded = std::fs::read_to_string(client_files().join("olm-v0.txt")).unwrap();
        assert_eq!(output.trim(), recorded.trim(), "oplift gave:\n{output}");
    }
}

fn client_files() -> PathBuf {
    testbed::workspace_root().join("tests/olm-client")
}

/// 1.0.0, 1.1.0 and 1.2.0 of the package `gadget`.
pub fn gadgets() -> Vec<PathBuf> {
    children(&client_files().join("bundles"))
}

pub fn manifest(kind: &str, namespace: &str, name: &str, spec: &str) -> String {
    let version = if kind == "OperatorGroup" { "v1" } else { "v1alpha1" };
    format!(
        "{{apiVersion: {GROUP}/{version}, kind: {kind}, metadata: {{name: {name}, namespace: {namespace}}}, spec: {{{spec}}}}}"
    )
}

/// The rules that Argo CD has built in for a Subscription.
pub fn argo_health(subscription: &Value) -> &'static str {
    let status = &subscription["status"];
    let conditions = items(&status["conditions"]);
    let is_true =
        |kind: &str| conditions.iter().find(|it| it["type"] == kind && it["status"] == "True");
    let failures = ["CatalogSourcesUnhealthy", "InstallPlanFailed", "ResolutionFailed"];
    let pending = is_true("InstallPlanPending");
    if status["state"].is_null() || status["conditions"].is_null() {
        "Progressing"
    } else if status["state"] == "UpgradeFailed"
        || failures.into_iter().any(|kind| is_true(kind).is_some())
        || conditions.iter().any(|it| it["type"] == "InstallPlanMissing")
    {
        "Degraded"
    } else if status["state"] == "UpgradePending"
        && status["installedCSV"].is_string()
        && pending.is_some_and(|it| it["reason"] == "RequiresApproval")
    {
        "Healthy"
    } else if pending.is_some() || status["state"] != "AtLatestKnown" {
        "Progressing"
    } else {
        "Healthy"
    }
}
