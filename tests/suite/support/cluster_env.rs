//! A throwaway cluster and registry, with oplift's controller running.

use std::{collections::BTreeSet, path::Path, process::Command, time::Duration};

use serde_json::{Value, json};
use testbed::{AuditEntry, Cluster, Daemon, Patch, Pods, Program, eventually, process::Run};

use super::{TestEnv, Widget, assert_mentions, cli_env::OPLIFT, example, items, yaml};

/// Generous, since several clusters share few cores. A passing test never waits this long.
const WAIT_TIMEOUT: Duration = Duration::from_mins(3);

pub struct ClusterEnv {
    controller: Option<Daemon>,
    pub cluster: Cluster,
}

impl ClusterEnv {
    /// Pods are simulated, and the controller runs beside the cluster.
    pub fn simulated() -> Self {
        let mut env = Self::without_controller();
        env.start_controller("");
        env
    }

    pub fn without_controller() -> Self {
        let env = Self::without_oplift();
        env.cluster.apply_oplift_crds().unwrap();
        env
    }

    /// Not even oplift's CRDs are installed.
    pub fn without_oplift() -> Self {
        Self { controller: None, cluster: Cluster::start_or_reuse().unwrap() }
    }

    /// Pods are real, and the controller is one of them, from `deploy/`.
    pub fn real() -> Option<Self> {
        if !super::possible(Pods::Real.prepare()) {
            return None;
        }
        let cluster = Cluster::start(Pods::Real).unwrap();
        let images = cluster.push_images().unwrap();
        cluster.deploy_oplift(&images).unwrap();
        Some(Self { controller: None, cluster })
    }

    /// Starts a cluster with simulated pods, and a Catalog `main` with these widgets.
    pub fn with_catalog(widgets: &[Widget]) -> Self {
        let env = Self::simulated();
        for widget in widgets {
            env.publish(widget);
        }
        let packages: BTreeSet<&str> =
            widgets.iter().map(|widget| widget.package.as_str()).collect();
        env.create_catalog(&Vec::from_iter(packages));
        env
    }

    pub fn start_controller(&mut self, options: &str) {
        self.controller = Some(self.spawn_controller("oplift", options));
        wait("the controller", || {
            self.find("crd operatorconditions.operators.coreos.com").is_object()
        });
    }

    pub fn spawn_controller(&self, log: &str, options: &str) -> Daemon {
        self.cluster.spawn_controller(log, self.command(&format!("controller {options}"))).unwrap()
    }

    pub fn stop_controller(&mut self) {
        self.controller.take().unwrap().terminate().unwrap();
    }

    /// Sends SIGKILL, and deletes the Lease so that the next controller need not wait for it.
    pub fn kill_controller(&mut self) {
        self.controller = None;
        self.delete("lease oplift-leader -n oplift-system");
    }

    pub fn controller_log(&self) -> String {
        match &self.controller {
            Some(daemon) => daemon.log(),
            None => self.cluster.controller_pod_log(),
        }
    }

    #[track_caller]
    pub fn kubectl(&self, line: &str) -> String {
        self.try_kubectl(line).unwrap()
    }

    pub fn try_kubectl(&self, line: &str) -> anyhow::Result<String> {
        let mut words: Vec<&str> = line.split_whitespace().collect();
        // By default it waits for a week.
        let timeout = format!("--timeout={}s", WAIT_TIMEOUT.as_secs());
        if line.starts_with("delete ") {
            words.insert(1, &timeout);
        }
        self.cluster.kubectl(&words)
    }

    #[track_caller]
    pub fn helm(&self, line: &str) -> String {
        self.try_helm(line).unwrap()
    }

    pub fn try_helm(&self, line: &str) -> anyhow::Result<String> {
        let mut helm = self.cluster.command(Program::Helm.path()?);
        helm.args(line.replace("$R", self.host()).split_whitespace()).current_dir(self.dir()).read()
    }

    /// The authorizer's answer to `kubectl auth can-i`. Any other failure is not a no.
    #[track_caller]
    pub fn can(&self, question: &str) -> bool {
        let mut kubectl = self.cluster.command(Program::Kubectl.path().unwrap());
        let output =
            kubectl.args(["auth", "can-i"]).args(question.split_whitespace()).output().unwrap();
        assert!(!output.stdout.is_empty(), "{output:?}");
        output.stdout.starts_with(b"yes")
    }

    /// Pushes these versions of the example operator to the repository `cache`.
    pub fn push_examples(&self, versions: &[&str]) {
        for version in versions {
            self.push(example(version), &format!("cache:{version}"));
        }
    }

    /// Null if it does not exist.
    #[track_caller]
    pub fn find(&self, what: &str) -> Value {
        let words: Vec<&str> = what.split_whitespace().collect();
        let found = match api_path(&words) {
            Some(path) => self.cluster.get_path(&path),
            None => self.cluster.get(&[&words[..], &["--ignore-not-found"]].concat()),
        };
        let mut found = found.unwrap();
        if let Some(Value::Object(metadata)) = found.get_mut("metadata")
            && !words.contains(&"--show-managed-fields")
        {
            metadata.remove("managedFields");
        }
        found
    }

    #[track_caller]
    pub fn apply(&self, manifest: &str) {
        self.try_apply(manifest).unwrap();
    }

    pub fn try_apply(&self, manifest: &str) -> anyhow::Result<String> {
        // kubectl takes whatever starts with a brace for JSON.
        self.cluster.apply(&format!("---\n{}", manifest.replace("$R", self.host())))
    }

    /// A merge patch, written as YAML.
    #[track_caller]
    pub fn patch(&self, what: &str, patch: &str) {
        self.try_patch(what, patch).unwrap();
    }

    pub fn try_patch(&self, what: &str, patch: &str) -> anyhow::Result<()> {
        let patch = yaml(&patch.replace("$R", self.host()));
        let words: Vec<&str> = what.split_whitespace().collect();
        if let Some(path) = api_path(&words) {
            return self.cluster.patch_path(&path, "kubectl-patch", Patch::Merge, &patch);
        }
        let patch = format!("--patch={patch}");
        self.cluster.kubectl(&[&["patch", "--type=merge", &patch], &words[..]].concat()).map(drop)
    }

    /// Deletes an object of a common kind, and waits until it is gone or another has its name.
    /// `kubectl delete` can miss that it was replaced, and then waits for the replacement to go.
    #[track_caller]
    pub fn delete(&self, what: &str) {
        let path = api_path(&what.split_whitespace().collect::<Vec<_>>()).unwrap();
        let uid = self.cluster.delete_path(&path).unwrap();
        self.await_object(what, |object| object["metadata"]["uid"] != uid);
    }

    /// Makes the Catalog `main`, of these repositories.
    pub fn create_catalog(&self, repositories: &[&str]) {
        let repositories: Vec<String> =
            repositories.iter().map(|name| format!("$R/{name}")).collect();
        self.catalog("main", &format!("repositories: {}", json!(repositories)));
        self.await_reason("opcat main", "Loaded");
    }

    pub fn catalog(&self, name: &str, spec: &str) {
        self.apply_one(["opcat", name], &format!("{{apiVersion: oplift.dev/v1alpha1, kind: Catalog, metadata: {{name: {name}}}, spec: {{plainHTTP: true, pollInterval: 1s, {spec}}}}}"));
    }

    pub fn subscribe(&self, name: &str, spec: &str) {
        self.apply_one(["opsub", name], &Self::subscription(name, spec));
    }

    fn apply_one(&self, what: [&str; 2], manifest: &str) {
        let object = yaml(&manifest.replace("$R", self.host()));
        self.cluster
            .patch_path(&api_path(&what).unwrap(), "kubectl", Patch::Apply, &object)
            .unwrap();
    }

    pub fn subscription(name: &str, spec: &str) -> String {
        format!(
            "{{apiVersion: oplift.dev/v1alpha1, kind: Subscription, metadata: {{name: {name}}}, spec: {{{spec}}}}}"
        )
    }

    /// Waits until an object passes a test, and returns it.
    #[track_caller]
    pub fn await_object(&self, what: &str, test: impl Fn(&Value) -> bool) -> Value {
        let awaited = eventually(what, WAIT_TIMEOUT, || {
            let object = self.find(what);
            anyhow::ensure!(
                test(&object),
                "its status is {:#}",
                json!([object["status"]["installed"]["version"], object["status"]["conditions"]])
            );
            Ok(Some(object))
        });
        awaited.unwrap()
    }

    /// Waits until a condition of the current spec has this reason, and returns its message.
    #[track_caller]
    pub fn await_condition(&self, what: &str, kind: &str, reason: &str) -> String {
        let object = self.await_object(what, |object| condition(object, kind)["reason"] == reason);
        condition(&object, kind)["message"].as_str().unwrap().into()
    }

    #[track_caller]
    pub fn await_reason(&self, what: &str, reason: &str) -> String {
        self.await_condition(what, "Ready", reason)
    }

    /// Waits until a Subscription is not ready for this reason, and checks the message.
    #[track_caller]
    pub fn await_not_ready(&self, name: &str, reason: &str, phrases: &[&str]) {
        assert_mentions(&self.await_reason(&format!("opsub {name}"), reason), phrases);
        assert_eq!(condition(&self.find(&format!("opsub {name}")), "Ready")["status"], "False");
    }

    #[track_caller]
    pub fn await_installed(&self, name: &str, version: &str) -> Value {
        self.await_object(&format!("opsub {name}"), |object| {
            object["status"]["installed"]["version"] == version
                && condition(object, "Ready")["status"] == "True"
        })
    }

    /// Waits until the cluster holds exactly these objects again.
    #[track_caller]
    pub fn await_only(&self, before: &BTreeSet<String>) {
        self.cluster.await_objects(before, WAIT_TIMEOUT).unwrap();
    }

    pub fn objects(&self) -> BTreeSet<String> {
        self.cluster.objects().unwrap()
    }

    /// The uid of each object, or those of each list, which must not be empty.
    pub fn uids(&self, objects: &[&str]) -> Vec<String> {
        let uids = |what: &&str| {
            self.kubectl(&format!("get {what} -o custom-columns=:metadata.uid --no-headers"))
        };
        objects.iter().map(uids).inspect(|uids| assert!(!uids.trim().is_empty())).collect()
    }

    /// The InstallPlans of a Subscription, each as `version phase`.
    pub fn history(&self, name: &str) -> Vec<String> {
        let plans = self.find(&format!("opplan -l oplift.dev/subscription={name}"));
        let line = |plan: &Value| {
            format!(
                "{} {}",
                plan["spec"]["to"].as_str().unwrap(),
                plan["status"]["phase"].as_str().unwrap_or("-")
            )
        };
        items(&plans["items"]).iter().map(line).collect()
    }

    /// An ownerReference to a live object, as YAML.
    pub fn owner(&self, what: &str) -> String {
        let live = self.find(what);
        let (name, uid) = (&live["metadata"]["name"], &live["metadata"]["uid"]);
        json!({"apiVersion": live["apiVersion"], "kind": live["kind"], "name": name, "uid": uid})
            .to_string()
    }

    /// The content of all backups of a Subscription.
    pub fn backups(&self, name: &str) -> String {
        let listed = self.oplift(&format!("backups {name} -o json")).json();
        let print = |it: &Value| {
            self.oplift(&format!("backups {name} {}", it["name"].as_str().unwrap())).ok()
        };
        items(&listed).iter().map(print).collect()
    }

    /// Has a policy refuse an operation on a resource, and waits until it refuses the kubectl line `probe`.
    pub fn forbid(&self, operation: &str, resource: &str, probe: &str) {
        let kind = "apiVersion: admissionregistration.k8s.io/v1, metadata: {name: company}, kind";
        self.apply(&format!(
            "{{{kind}: ValidatingAdmissionPolicy, spec: {{validations: [{{expression: 'false', message: company policy}}], matchConstraints: {{resourceRules: [
               {{apiGroups: ['*'], apiVersions: ['*'], resources: [{resource}], operations: [{operation}]}}]}}}}}}\n---
             {{{kind}: ValidatingAdmissionPolicyBinding, spec: {{policyName: company, validationActions: [Deny]}}}}"
        ));
        wait("the policy", || {
            let probed = self.try_kubectl(&format!("{probe} --dry-run=server"));
            probed.is_err_and(|error| error.to_string().contains("company policy"))
        });
    }

    /// The current length of the audit log, to pass to `requests_since` or `writes_since`.
    pub fn audit_offset(&self) -> usize {
        self.cluster.audit().unwrap().len()
    }

    pub fn requests_since(&self, offset: usize) -> Vec<AuditEntry> {
        self.cluster.audit().unwrap().split_off(offset)
    }

    /// oplift's writes since an audit log offset, without those to its own bookkeeping objects.
    pub fn writes_since(&self, offset: usize) -> Vec<AuditEntry> {
        let mut writes = self.requests_since(offset);
        writes.retain(AuditEntry::changes_an_operator);
        writes
    }

    #[track_caller]
    pub fn assert_no_writes_since(&self, offset: usize) {
        let writes = self.writes_since(offset);
        assert!(writes.is_empty(), "{writes:#?}");
    }
}

impl TestEnv for ClusterEnv {
    fn dir(&self) -> &Path {
        self.cluster.dir()
    }

    fn host(&self) -> &str {
        self.cluster.registry().host()
    }

    fn bare_command(&self) -> Command {
        self.cluster.command(OPLIFT)
    }
}

impl Drop for ClusterEnv {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.controller_log();
            let lines: Vec<&str> = log.lines().collect();
            eprintln!(
                "The controller's log ends:\n{}",
                lines[lines.len().saturating_sub(25)..].join("\n")
            );
        } else {
            self.cluster.check_planned_writes(0).unwrap();
        }
    }
}

/// The path of an object of a common kind. A request to it is much cheaper than starting kubectl.
fn api_path(kubectl_words: &[&str]) -> Option<String> {
    let (kind, name, scope) = match *kubectl_words {
        [kind, name] => (kind, name, None),
        [kind, name, "-n", namespace] => (kind, name, Some(namespace)),
        _ => return None,
    };
    let within = format!("namespaces/{}", scope.unwrap_or("default"));
    let collection = match kind {
        "opsub" => "apis/oplift.dev/v1alpha1/subscriptions",
        "opcat" => "apis/oplift.dev/v1alpha1/catalogs",
        "opplan" => "apis/oplift.dev/v1alpha1/installplans",
        "crd" => "apis/apiextensions.k8s.io/v1/customresourcedefinitions",
        "clusterrole" => "apis/rbac.authorization.k8s.io/v1/clusterroles",
        "sub" => &format!("apis/operators.coreos.com/v1alpha1/{within}/subscriptions"),
        "csv" => &format!("apis/operators.coreos.com/v1alpha1/{within}/clusterserviceversions"),
        "namespace" => "api/v1/namespaces",
        "deployment" => &format!("apis/apps/v1/{within}/deployments"),
        "job" => &format!("apis/batch/v1/{within}/jobs"),
        "lease" => &format!("apis/coordination.k8s.io/v1/{within}/leases"),
        "configmap" | "pod" | "secret" | "service" => &format!("api/v1/{within}/{kind}s"),
        _ => return None,
    };
    (!name.starts_with('-')).then(|| format!("/{collection}/{name}"))
}

/// An object's condition; null if it is absent or describes an earlier spec.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let conditions = items(&object["status"]["conditions"]).iter();
    let mut current = conditions
        .filter(|condition| condition["observedGeneration"] == object["metadata"]["generation"]);
    current.find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

/// The index of the first request with this verb and resource.
#[track_caller]
pub fn position(requests: &[AuditEntry], verb: &str, resource: &str) -> usize {
    let found = requests.iter().position(|entry| entry.verb == verb && entry.resource == resource);
    found.unwrap_or_else(|| panic!("there was no {verb} of {resource}"))
}

#[track_caller]
pub fn wait(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, WAIT_TIMEOUT, || Ok(holds().then_some(()))).unwrap();
}
