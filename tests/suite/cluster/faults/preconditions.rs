//! What users, operators and Helm have done before an operation begins.

use serde_json::{Value, json};
use testbed::{Program, eventually, process::Run as _};

use super::{
    fault_env::{FaultEnv, WAIT_TIMEOUT},
    scenario::{Goal, Operation, lifecycle_release, no_pods},
    state::ComparableState,
};
use crate::support::{TestEnv, Widget, items, yaml};

const RESOURCES: usize = 2;
const CLAIM: &str = "apiVersion: v1, kind: PersistentVolumeClaim,
    spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}";

impl FaultEnv {
    /// Creates the operation's preconditions, and returns each operator's state before it.
    pub fn prepare(&mut self, operation: Operation) -> Vec<ComparableState> {
        match operation {
            Operation::Upgrade => self.create_resources(&["default"]),
            Operation::Adoption => {
                self.packages.iter().for_each(|package| self.install_with_helm(package));
                self.create_resources(&["default"]);
            }
            Operation::Recreate => {
                self.reach(Goal::version("0.9.0"));
                self.create_resources(&["default"]);
                self.reach(Goal::version("1.0.0"));
                let secret = "apiVersion: v1, kind: Secret, data: {key: Yg==}";
                let database =
                    format!("apiVersion: apps/v1, kind: StatefulSet, spec: {{{}}}", no_pods("db"));
                self.create_owned("deployment", &[("key", secret), ("db", &database)]);
                self.create_owned("statefulset", &[("data", CLAIM)]);
            }
            Operation::UninstallKeepingData => self.create_owned("deployment", &[("cache", CLAIM)]),
            Operation::AddTenant => {
                self.reach(Goal { tenants: &["red"], ..Goal::version("1.0.0") });
            }
            Operation::RemoveTenant => self.create_resources(&["*-red", "*-blue"]),
            _ => {}
        }
        self.states(operation.api_versions()[0])
    }

    fn reach(&mut self, goal: Goal) {
        self.begin(Some(goal));
        self.await_end(Some(goal), |_| {});
    }

    /// In a namespace's name, `*` stands for the package.
    fn create_resources(&self, namespaces: &[&str]) {
        let mut resources = Vec::new();
        for package in &self.packages {
            for namespace in namespaces {
                resources.extend((0..RESOURCES).map(|n| {
                    Widget::resource(&format!("{package}-{n}"), &format!("{{size: {n}}}"))
                        .replace("widget.example", &format!("{package}.example"))
                        .replace("default", &namespace.replace('*', package))
                }));
            }
        }
        let resources = resources.join("\n---\n");
        eventually("the CRDs", WAIT_TIMEOUT, || self.env.try_apply(&resources).map(Some)).unwrap();
    }

    /// Gives each operator's workload of this kind, its worker aside, dependents with these names
    /// and fields.
    fn create_owned(&self, kind: &str, dependents: &[(&str, &str)]) {
        let workloads = self.env.find(&format!("{kind} -A --field-selector metadata.name!=worker"));
        let mut objects = Vec::new();
        for package in &self.packages {
            let namespace = format!("{package}-system");
            let is_owner = |workload: &&Value| workload["metadata"]["namespace"] == namespace;
            let owner = items(&workloads["items"]).iter().find(is_owner).unwrap();
            let reference = json!({
                "apiVersion": owner["apiVersion"],
                "kind": owner["kind"],
                "name": owner["metadata"]["name"],
                "uid": owner["metadata"]["uid"],
            });
            for (name, fields) in dependents {
                let mut object = yaml(&format!("{{{fields}}}"));
                object["metadata"] =
                    json!({"name": name, "namespace": namespace, "ownerReferences": [reference]});
                objects.push(object.to_string());
            }
        }
        self.env.apply(&objects.join("\n---\n"));
    }

    fn install_with_helm(&self, package: &str) {
        self.env.write("chart/Chart.yaml", "{apiVersion: v2, name: widget, version: 1.0.0}");
        let manifests = lifecycle_release(package, "1.0.0").manifests();
        // Helm takes whatever starts with a brace for one JSON document.
        self.env.write(
            "chart/templates/all.yaml",
            format!("#\n{}", manifests.replace("---\n", "---\n#\n")),
        );
        let mut helm = self.env.cluster.command(Program::Helm.path().unwrap());
        helm.args([
            "install",
            package,
            "./chart",
            "--create-namespace",
            "--disable-openapi-validation",
        ]);
        helm.arg(format!("--namespace={package}-system"))
            .current_dir(self.env.dir())
            .read()
            .unwrap();
    }
}
