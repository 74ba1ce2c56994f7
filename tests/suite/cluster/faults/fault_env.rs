//! Takes several operators through the same operations, with the controller behind a proxy.

use std::{
    collections::BTreeSet,
    ops::Range,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anyhow::ensure;
use oplift_api::labels::CHART_OF;
use serde_json::{Value, json};
use testbed::{BACKUP_PREFIX, Daemon, Program, eventually, process::Run as _, proxy::Proxy};

use super::{
    injector::{FaultInjector, Injection},
    scenario::{Goal, Operation, Scenario, provider, with_hooks},
    state::{ComparableState, KINDS},
};
use crate::support::{Chart, ClusterEnv, TestEnv, condition, items};

/// Shorter than the ten-minute resync and timeouts, which would hide a stuck reconcile.
pub const WAIT_TIMEOUT: Duration = Duration::from_mins(5);

pub struct FaultEnv {
    controller: Option<Daemon>,
    proxies: [Proxy; 2],
    injector: Arc<Mutex<FaultInjector>>,
    pub scenario: Scenario,
    pub packages: Vec<String>,
    pub env: ClusterEnv,
}

impl FaultEnv {
    pub fn new(scenario: Scenario) -> Self {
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
            scenario,
            packages: Vec::new(),
            env,
        };
        faults.restart_controller(FaultInjector::default());
        faults
    }

    pub fn injector(&self) -> MutexGuard<'_, FaultInjector> {
        self.injector.lock().unwrap()
    }

    pub fn new_injector(&self, injection: Injection) -> FaultInjector {
        let path = format!("/api/v1/secrets?labelSelector={CHART_OF}");
        let secrets = self.env.cluster.get_path(&path).unwrap();
        let owners = items(&secrets["items"]).iter().map(|it| {
            let metadata = &it["metadata"];
            [&metadata["name"], &metadata["labels"][CHART_OF]]
                .map(|text| text.as_str().unwrap().to_owned())
                .into()
        });
        FaultInjector::new(&self.packages, owners.collect(), injection)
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
        let scenario = self.scenario;
        let subscriptions = self.env.kubectl("get opsub -o name");
        if !subscriptions.is_empty() {
            self.env.patch(&subscriptions, "spec: {uninstall: {policy: Orphan}}");
            self.begin(None);
            self.await_end(None, |_| {});
        }
        self.packages = numbers.map(|number| format!("run{number:03}")).collect();
        let mut repositories = BTreeSet::new();
        for package in &self.packages {
            for release in scenario.releases(package) {
                repositories.insert(format!("{}/{}", self.proxies[1].address(), release.package));
                if scenario == Scenario::Hooks {
                    self.push_chart(&with_hooks(&release));
                    continue;
                }
                let directory = self.env.build(&release);
                if scenario == Scenario::Dependencies && release.package == *package {
                    let needed = json!({"packageName": provider(package), "version": ">=1.0.0"});
                    let file = json!({"dependencies": [{"type": "olm.package", "value": needed}]});
                    let path = directory.join("metadata/dependencies.yaml");
                    std::fs::write(path, file.to_string()).unwrap();
                }
                self.env.push(directory, &format!("{}:{}", release.package, release.version));
            }
        }
        let spec = json!({"plainHTTP": true, "repositories": repositories});
        self.env.apply(&format!("{{apiVersion: oplift.dev/v1alpha1, kind: Catalog, metadata: {{name: main}}, spec: {spec}}}"));
    }

    fn push_chart(&self, chart: &Chart) {
        let helm = |args: &[&str]| {
            let mut helm = self.env.cluster.command(Program::Helm.path().unwrap());
            helm.args(args).current_dir(self.env.dir()).read().unwrap();
        };
        let directory = chart.write(&self.env);
        helm(&["package", &directory]);
        let registry = format!("oci://{}", self.env.host());
        helm(&["push", "--plain-http", &format!("{directory}.tgz"), &registry]);
    }

    /// Applies the Subscriptions, or deletes them if there is no goal.
    pub fn begin(&self, goal: Option<Goal>) {
        let Some(goal) = goal else {
            self.env.kubectl("delete opsub --all --wait=false");
            return;
        };
        let all = self.packages.iter().map(|it| ClusterEnv::subscription(it, &goal.spec(it)));
        self.env.apply(&all.collect::<Vec<_>>().join("\n---\n"));
    }

    pub fn states_after(&self, operation: Operation) -> Vec<ComparableState> {
        self.states(operation.api_versions()[1])
    }

    /// Waits until each operator has finished or reached its crash point. Calls `meanwhile` on each poll.
    pub fn await_end(&mut self, goal: Option<Goal>, mut meanwhile: impl FnMut(&Self)) {
        self.supervise("the operation to end", |faults| {
            meanwhile(faults);
            let all = faults.env.cluster.get_path("/apis/oplift.dev/v1alpha1/subscriptions")?;
            let find = |name: &str| {
                let found = items(&all["items"]).iter().find(|it| it["metadata"]["name"] == name);
                found.unwrap_or(&Value::Null)
            };
            for package in
                faults.packages.iter().filter(|package| !faults.injector().has_crashed_for(package))
            {
                let (own, provider) = (find(package), find(&provider(package)));
                let is_done = goal.map_or(own.is_null() && provider.is_null(), |goal| {
                    let is_provided = is_installed(provider, "1.0.0")
                        && provider["status"]["neededBy"] == json!([package]);
                    is_installed(own, goal.version)
                        && items(&own["status"]["tenants"]).len() == goal.tenants.len()
                        && is_provided == goal.has_provider
                });
                let conditions = [own, provider].map(|it| &it["status"]["conditions"]);
                ensure!(is_done, "{package} and its provider have {:#}", json!(conditions));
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

    pub fn states(&self, api_version: Option<&str>) -> Vec<ComparableState> {
        let own = self
            .packages
            .iter()
            .filter_map(|package| Some(format!("widgets.{}.{package}.example", api_version?)));
        let kinds = own.chain([KINDS.into()]).collect::<Vec<_>>().join(",");
        let read = || self.env.cluster.get(&[&kinds, "--all-namespaces"]).map(Some);
        let all = eventually("every object", WAIT_TIMEOUT, read).unwrap();
        let has_jobs = self.scenario == Scenario::Hooks;
        let audit = if has_jobs { self.env.cluster.audit().unwrap() } else { Vec::new() };
        let state = |package: &String| {
            let prefix = format!("{BACKUP_PREFIX}{package}");
            let is_backup =
                |it: &Value| it["metadata"]["name"].as_str().unwrap().starts_with(&prefix);
            let has_backups = items(&all["items"]).iter().any(is_backup);
            let saved = if has_backups { self.saved_objects(package) } else { Vec::new() };
            ComparableState::new(package, items(&all["items"]), &saved, &audit)
        };
        self.packages.iter().map(state).collect()
    }

    /// The objects in all of a Subscription's backups.
    fn saved_objects(&self, name: &str) -> Vec<Value> {
        let backups = self.env.oplift(&format!("backups {name} -o json")).json();
        let read = |backup: &Value| -> Vec<Value> {
            let line = format!("backups {name} {}", backup["name"].as_str().unwrap());
            serde_saphyr::from_multiple(&self.env.oplift(&line).ok()).unwrap()
        };
        items(&backups).iter().flat_map(read).collect()
    }
}

fn is_installed(subscription: &Value, version: &str) -> bool {
    condition(subscription, "Ready")["reason"] == "Installed"
        && condition(subscription, "UpgradeAvailable")["status"] != "Unknown"
        && subscription["status"]["installed"]["version"] == version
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
