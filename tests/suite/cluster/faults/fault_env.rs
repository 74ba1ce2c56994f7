//! Takes several operators through the same operations, with the controller behind a proxy.

use std::{
    ops::Range,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anyhow::ensure;
use serde_json::{Value, json};
use testbed::{Daemon, Program, eventually, process::Run as _, proxy::Proxy};

use super::{
    injector::FaultInjector,
    state::{KINDS, OperatorState},
};
use crate::support::{ClusterEnv, TestEnv, Widget, condition, items};

/// Shorter than the ten-minute resync and timeouts, which would hide a stuck reconcile.
const WAIT_TIMEOUT: Duration = Duration::from_mins(5);
const RESOURCES: usize = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Install,
    /// To a release that has only another API version, and drops an object.
    Upgrade,
    Uninstall,
    /// From Helm, which needs a superset of the writes of an adoption from kubectl.
    Adoption,
}

pub struct FaultEnv {
    controller: Option<Daemon>,
    proxies: [Proxy; 2],
    injector: Arc<Mutex<FaultInjector>>,
    pub packages: Vec<String>,
    pub env: ClusterEnv,
}

impl Operation {
    pub const ALL: [Self; 4] = [Self::Install, Self::Upgrade, Self::Uninstall, Self::Adoption];

    /// The release that runs after it.
    fn version(self) -> Option<&'static str> {
        match self {
            Self::Install | Self::Adoption => Some("1.0.0"),
            Self::Upgrade => Some("1.1.0"),
            Self::Uninstall => None,
        }
    }

    /// The API version that is served before it and after it.
    fn api_versions(self) -> [Option<&'static str>; 2] {
        match self {
            Self::Install => [None, Some("v1")],
            Self::Upgrade => [Some("v1"), Some("v2")],
            Self::Uninstall => [Some("v2"), None],
            Self::Adoption => [Some("v1"), Some("v1")],
        }
    }
}

fn release(package: &str, version: &str) -> Widget {
    let api_version = if version == "1.0.0" { "v1" } else { "v2" };
    // The description identifies the operator that a scratch CRD belongs to.
    let fields = format!("{{size: {{type: integer, description: {package} {version}}}}}");
    Widget::for_package(package, version).versions([Widget::api_version(api_version, true, &fields)]).with(&format!(
        "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: settings-{version}, namespace: {package}-system}}}}"
    ))
}

impl FaultEnv {
    pub fn new() -> Self {
        let env = ClusterEnv::without_controller();
        let injector = Arc::<Mutex<FaultInjector>>::default();
        let api = injector.clone();
        let registry = injector.clone();
        let proxies = [
            Proxy::for_api_server(&env.cluster, "proxied", move |request| {
                api.lock().unwrap().on_api(request)
            }),
            Proxy::for_registry(env.cluster.registry(), move |request| {
                registry.lock().unwrap().on_registry(request)
            }),
        ];
        let mut faults = Self {
            controller: None,
            proxies: proxies.map(Result::unwrap),
            injector,
            packages: Vec::new(),
            env,
        };
        faults.restart_controller(FaultInjector::default());
        faults
    }

    pub fn injector(&self) -> MutexGuard<'_, FaultInjector> {
        self.injector.lock().unwrap()
    }

    /// Kills the controller. The next one has an empty cache, as a new pod does, and no Lease to wait for.
    pub fn restart_controller(&mut self, injector: FaultInjector) {
        self.controller = None;
        *self.injector() = injector;
        self.start_controller();
    }

    fn start_controller(&mut self) {
        let _ = std::fs::remove_dir_all(self.env.dir().join("cache"));
        let _ = self.env.try_kubectl("delete lease oplift-leader -n oplift-system --wait=false");
        self.controller =
            Some(self.env.spawn_controller("oplift", "--kubeconfig proxied --cache-dir cache"));
    }

    /// Publishes a new set of operators. The previous set is left running, unmanaged.
    pub fn publish_operators(&mut self, numbers: Range<usize>) {
        if !self.packages.is_empty() {
            self.subscribe("version: 1.0.0, adopt: true, uninstall: {policy: Orphan}");
            self.env.kubectl("delete opsub --all --wait=false");
            self.await_end(Operation::Uninstall, |_| {});
        }
        self.packages = numbers.map(|number| format!("run{number:03}")).collect();
        for package in &self.packages {
            for version in ["1.0.0", "1.1.0"] {
                self.env.publish(&release(package, version));
            }
        }
        let host = self.proxies[1].address();
        let repositories = self.packages.iter().map(|package| format!("{host}/{package}"));
        let spec = json!({"plainHTTP": true, "repositories": repositories.collect::<Vec<_>>()});
        self.env.apply(&format!("{{apiVersion: oplift.dev/v1alpha1, kind: Catalog, metadata: {{name: main}}, spec: {spec}}}"));
    }

    /// Creates the operation's preconditions, and returns each operator's state before it.
    pub fn prepare(&self, operation: Operation) -> Vec<OperatorState> {
        if operation == Operation::Adoption {
            self.packages.iter().for_each(|package| self.install_with_helm(package));
        }
        if matches!(operation, Operation::Upgrade | Operation::Adoption) {
            let resources = self.packages.iter().flat_map(|package| {
                (0..RESOURCES).map(move |n| {
                    Widget::resource(&format!("{package}-{n}"), &format!("{{size: {n}}}"))
                        .replace("widget.example", &format!("{package}.example"))
                })
            });
            let resources = resources.collect::<Vec<_>>().join("\n---\n");
            eventually("the CRDs", WAIT_TIMEOUT, || self.env.try_apply(&resources).map(Some))
                .unwrap();
        }
        self.states(operation.api_versions()[0])
    }

    /// Starts the operation by applying or deleting the Subscriptions.
    pub fn begin(&self, operation: Operation) {
        match operation.version() {
            Some(version) => self.subscribe(&format!(
                "version: {version}, adopt: {}, uninstall: {{policy: DeleteAll}}",
                operation == Operation::Adoption
            )),
            None => drop(self.env.kubectl("delete opsub --all --wait=false")),
        }
    }

    pub fn states_after(&self, operation: Operation) -> Vec<OperatorState> {
        self.states(operation.api_versions()[1])
    }

    /// Waits until each operator has finished or reached its crash point. Calls `meanwhile` on each poll.
    pub fn await_end(&mut self, operation: Operation, mut meanwhile: impl FnMut(&Self)) {
        self.supervise(&format!("the end of {operation:?}"), |faults| {
            meanwhile(faults);
            let all = faults.env.cluster.get(&["opsub"])?;
            for package in
                faults.packages.iter().filter(|package| !faults.injector().has_crashed_for(package))
            {
                let found =
                    items(&all["items"]).iter().find(|item| item["metadata"]["name"] == *package);
                let is_done = found.map_or(operation.version().is_none(), |found| {
                    condition(found, "Ready")["reason"] == "Installed"
                        && condition(found, "UpgradeAvailable")["status"] != "Unknown"
                        && operation.version().is_some_and(|version| {
                            found["status"]["installed"]["version"] == version
                        })
                });
                ensure!(
                    is_done,
                    "{package} has {:#}",
                    found.map_or(&Value::Null, |found| &found["status"]["conditions"])
                );
            }
            Ok(())
        });
    }

    /// Waits, and as a kubelet would, starts the controller again if it exits.
    pub fn supervise(&mut self, what: &str, mut check: impl FnMut(&Self) -> anyhow::Result<()>) {
        let awaited = eventually(what, WAIT_TIMEOUT, || {
            if self.controller.as_mut().is_some_and(Daemon::has_exited) {
                self.start_controller();
            }
            check(self).map(Some)
        });
        awaited.unwrap();
    }

    /// A conflict over a CRD must not fail an upgrade.
    pub fn relabel_crds(&self) {
        let value = jiff::Timestamp::now().as_millisecond();
        let _ = self
            .env
            .try_kubectl(&format!("label crds -l oplift.dev/package --overwrite touched={value}"));
    }

    fn subscribe(&self, spec: &str) {
        let all = self.packages.iter().map(|package| ClusterEnv::subscription(package, spec));
        self.env.apply(&all.collect::<Vec<_>>().join("\n---\n"));
    }

    fn install_with_helm(&self, package: &str) {
        self.env.write("chart/Chart.yaml", "{apiVersion: v2, name: widget, version: 1.0.0}");
        let manifests = release(package, "1.0.0").manifests();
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

    fn states(&self, api_version: Option<&str>) -> Vec<OperatorState> {
        let own = self
            .packages
            .iter()
            .filter_map(|package| Some(format!("widgets.{}.{package}.example", api_version?)));
        let kinds = own.chain([KINDS.into()]).collect::<Vec<_>>().join(",");
        let read = || self.env.cluster.get(&[&kinds, "--all-namespaces"]).map(Some);
        let all = eventually("every object", WAIT_TIMEOUT, read).unwrap();
        self.packages.iter().map(|package| OperatorState::from_list(package, &all)).collect()
    }
}

impl Drop for FaultEnv {
    fn drop(&mut self) {
        if std::thread::panicking()
            && let Some(controller) = &self.controller
        {
            eprintln!("The controller's log ends:\n{}", controller.tail());
        }
    }
}
