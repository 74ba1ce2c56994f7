//! What users, operators and Helm have done before an operation begins.

use testbed::{Program, eventually, process::Run as _};

use super::{
    fault_env::{FaultEnv, WAIT_TIMEOUT},
    scenario::{Goal, Operation, lifecycle_release},
    state::ComparableState,
};
use crate::support::{TestEnv, Widget};

const RESOURCES: usize = 2;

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
            }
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
