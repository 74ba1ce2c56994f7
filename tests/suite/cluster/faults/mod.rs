//! Checks that the final state is the same with and without faults. See docs/internals/faults.md.

mod expectations;
mod fault_env;
mod injector;
mod olm_api;
mod preconditions;
mod scenario;
mod state;

use std::{
    collections::BTreeSet,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use anyhow::ensure;
use testbed::{eventually, proxy::Fault};

use self::{
    fault_env::FaultEnv,
    injector::{FaultInjector, Injection, MaskedRequest, seeded_random},
    scenario::{Operation, Scenario},
    state::ComparableState,
};

/// Set by `cargo xtask faults`.
const SEED: &str = "OPLIFT_FAULTS_SEED";
const SAMPLED_CRASHES: usize = 2;
const SAMPLED_RANDOM_RUNS: usize = 2;
const LIFECYCLE_RANDOM_RUNS: usize = 8;
const OTHER_RANDOM_RUNS: usize = 4;
/// How long Kubernetes' garbage collection may take.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(45);

/// Its Service does not exist, so the API server answers for it with 503.
pub const BROKEN_API: &str = "{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.broken.example}, spec: {
    group: broken.example, version: v1, groupPriorityMinimum: 1, versionPriority: 1, service: {name: absent, namespace: default}}}";

/// The writes and final state of an operation without faults.
struct Baseline {
    operation: Operation,
    writes: Vec<MaskedRequest>,
    end: ComparableState,
}

struct FaultTest {
    faults: FaultEnv,
    is_exhaustive: bool,
    seed: String,
    failures: Vec<String>,
}

#[test]
#[ignore = "needs a cluster"]
fn lifecycle() {
    run(Scenario::Lifecycle);
}

#[test]
#[ignore = "needs a cluster"]
fn data() {
    if is_requested("faults while data is kept and saved") {
        run(Scenario::Data);
    }
}

#[test]
#[ignore = "needs a cluster"]
fn tenants() {
    if is_requested("faults while tenants change") {
        run(Scenario::Tenants);
    }
}

#[test]
#[ignore = "needs a cluster"]
fn dependencies() {
    if is_requested("faults with dependencies") {
        run(Scenario::Dependencies);
    }
}

#[test]
#[ignore = "needs a cluster and Helm"]
fn hooks() {
    if is_requested("faults while a chart's hooks run") {
        run(Scenario::Hooks);
    }
}

/// A scenario runs dozens of operators at once, which fills two cores. Several scenarios together
/// would slow each other past their time limits.
fn run(scenario: Scenario) {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    FaultTest::new(scenario).run();
}

/// Whether to run a part that even as a sample takes too long for every change.
fn is_requested(what: &str) -> bool {
    std::env::var_os(SEED).is_some() || testbed::run_long_test(what)
}

impl FaultTest {
    fn new(scenario: Scenario) -> Self {
        Self {
            faults: FaultEnv::new(scenario),
            is_exhaustive: testbed::run_long_test(
                "all but a sample of the crash points and faults",
            ),
            seed: std::env::var(SEED).unwrap_or_else(|_| "1".into()),
            failures: Vec::new(),
        }
    }

    fn run(mut self) {
        let baselines = self.run_baselines();
        let unrelated_objects = Self::unrelated_objects(&self.faults).unwrap();
        self.run_random_faults(&baselines);
        self.run_crashes(&baselines);
        assert!(self.failures.is_empty(), "{}", self.failures.join("\n"));

        self.faults.supervise("leftover objects to be deleted", |faults| {
            let mut leftovers = &Self::unrelated_objects(faults)? - &unrelated_objects;
            // A scratch CRD is swept when it is a minute old, which a sample does not wait for.
            leftovers.retain(|it| self.is_exhaustive || !it.contains(".scratch.oplift.dev"));
            ensure!(leftovers.is_empty(), "{leftovers:?}");
            Ok(())
        });
    }

    fn run_baselines(&mut self) -> Vec<Baseline> {
        let faults = &mut self.faults;
        let operations = faults.scenario.operations();
        faults.publish_operators(0..1);
        let run = |&operation: &Operation| {
            let before = faults.prepare(operation).remove(0);
            *faults.injector() = faults.new_injector(Injection::None);
            faults.begin(operation.goal());
            faults.await_end(operation.goal(), |_| {});
            let end = eventually("deletions to finish", CLEANUP_TIMEOUT, || {
                let state = faults.states_after(operation).remove(0);
                Ok((!state.has_terminating_objects()).then_some(state))
            });
            let end = end.unwrap();
            assert_eq!(end.replaced_since(&before), operation.recreates());
            expectations::assert_outcome(operation, &end);
            expectations::assert_no_data_is_lost(operation, &before, &end);
            if faults.scenario == Scenario::Hooks {
                expectations::assert_each_hook_ran_once(operation, &before, &end);
            }
            let writes = faults.injector().writes.pop_first().unwrap().1;
            Baseline { operation, writes, end }
        };
        operations.iter().map(run).collect()
    }

    fn run_crashes(&mut self, baselines: &[Baseline]) {
        let scenario = self.faults.scenario;
        let crash_points = |baseline: &Baseline| -> Vec<MaskedRequest> {
            baseline.writes.iter().filter(|write| scenario.crashes_after(write)).cloned().collect()
        };
        let most = baselines.iter().map(|baseline| crash_points(baseline).len()).max().unwrap();
        let runs = if self.is_exhaustive { most } else { SAMPLED_CRASHES };
        self.faults.publish_operators(100..100 + runs);
        let packages = self.faults.packages.clone();
        for baseline @ Baseline { operation, writes, .. } in baselines {
            let mut points = crash_points(baseline);
            if !self.is_exhaustive {
                points
                    .sort_by_key(|call| seeded_random(&format!("{} {call:?}", self.seed), 1 << 16));
                points.truncate(packages.len());
            }
            let before = self.faults.prepare(*operation);
            let injection =
                Injection::Crash(packages.iter().cloned().zip(points.clone()).collect());
            *self.faults.injector() = self.faults.new_injector(injection);
            self.faults.begin(operation.goal());
            self.faults.await_end(operation.goal(), |_| {});

            let missed = packages
                .iter()
                .zip(&points)
                .filter(|(package, _)| !self.faults.injector().has_crashed_for(package));
            let missed: Vec<&MaskedRequest> = missed.map(|(_, point)| point).collect();
            assert!(
                missed.iter().all(|point| point.depends_on_timing()),
                "never written: {missed:?}"
            );
            self.faults.restart_controller(FaultInjector::default());
            self.faults.await_end(operation.goal(), |_| {});
            self.compare_with_baseline(baseline, &before, |run| {
                format!("a crash after {:?}", points.get(run))
            });
            println!(
                "{operation:?}: stopped after {} of {} writes; not made this time: {missed:?}",
                points.len() - missed.len(),
                writes.len()
            );
        }
    }

    fn run_random_faults(&mut self, baselines: &[Baseline]) {
        let runs = match self.faults.scenario {
            _ if !self.is_exhaustive => SAMPLED_RANDOM_RUNS,
            Scenario::Lifecycle => LIFECYCLE_RANDOM_RUNS,
            _ => OTHER_RANDOM_RUNS,
        };
        self.faults.publish_operators(1..1 + runs);
        for baseline @ Baseline { operation, writes, .. } in baselines {
            let before = self.faults.prepare(*operation);
            if operation.survives_a_broken_api() {
                self.faults.env.apply(BROKEN_API);
            }
            let seed = format!("{} {operation:?}", self.seed);
            let mut restart_after = (self.is_exhaustive || *operation == Operation::Upgrade)
                .then(|| 1 + seeded_random(&seed, runs * writes.len() / 2));
            let injection = Injection::RandomFaults {
                seed,
                hangs: self.is_exhaustive && *operation == Operation::Upgrade,
            };
            self.faults.restart_controller(self.faults.new_injector(injection));
            self.faults.begin(operation.goal());
            self.faults.await_end(operation.goal(), |faults| {
                let written = faults.injector().writes.values().flatten().count();
                if restart_after.is_some_and(|due| written >= due) {
                    restart_after = None;
                    faults.env.cluster.restart_api_server().unwrap();
                } else if *operation == Operation::Upgrade {
                    faults.relabel_crds();
                }
            });
            assert_eq!(restart_after, None);
            let finished = std::mem::take(&mut *self.faults.injector());
            self.faults.env.kubectl("delete apiservice v1.broken.example --ignore-not-found");
            self.compare_with_baseline(baseline, &before, |run| {
                format!("random faults, run {run}")
            });

            let expired = finished
                .injected
                .iter()
                .filter(|fault| matches!(fault, Fault::ExpireWatch(_)))
                .count();
            assert!(finished.injected.len() > expired, "nothing was injected");
            println!(
                "{operation:?}: {runs} runs met {} faulty replies, {expired} expired watches, and from the registry {:?}",
                finished.injected.len() - expired,
                finished.injected_in_registry
            );
        }
    }

    fn compare_with_baseline(
        &mut self,
        baseline: &Baseline,
        before: &[ComparableState],
        name: impl Fn(usize) -> String,
    ) {
        let Baseline { operation, end, .. } = baseline;
        let comparison = eventually("the baseline's final state", CLEANUP_TIMEOUT, || {
            let states = self.faults.states_after(*operation);
            let faults =
                states.iter().zip(before).enumerate().flat_map(|(run, (state, before))| {
                    let mut faults = state.differences(end);
                    let replaced = state.replaced_since(before);
                    if replaced != operation.recreates() {
                        faults.push(format!("it replaced {replaced:?}"));
                    }
                    let name = name(run);
                    faults
                        .into_iter()
                        .map(move |fault| format!("{operation:?} with {name}: {fault}"))
                });
            let faults = faults.collect::<Vec<_>>().join("\n");
            ensure!(faults.is_empty(), "{faults}");
            Ok(Some(()))
        });
        if let Err(failure) = comparison {
            println!("{failure:#}");
            self.failures
                .push(format!("{operation:?} differs from its baseline with seed {}", self.seed));
        }
    }

    /// All objects that belong to no test operator. An IPAddress belongs to its Service.
    fn unrelated_objects(faults: &FaultEnv) -> anyhow::Result<BTreeSet<String>> {
        let mut objects = faults.env.cluster.objects()?;
        objects.retain(|object| {
            ["run0", "run1", "IPAddress", "kube-system"].iter().all(|word| !object.contains(word))
        });
        Ok(objects)
    }
}
