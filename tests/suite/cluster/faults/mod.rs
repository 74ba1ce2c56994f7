//! Checks that the final state is the same with and without faults. See docs/internals/faults.md.

mod fault_env;
mod injector;
mod state;

use std::{collections::BTreeSet, time::Duration};

use anyhow::ensure;
use serde_json::json;
use testbed::{eventually, proxy::Fault};

use self::{
    fault_env::{FaultEnv, Operation},
    injector::{FaultInjector, Injection, MaskedRequest, seeded_random},
    state::OperatorState,
};

const SAMPLED_CRASHES: usize = 4;
const SAMPLED_RANDOM_RUNS: usize = 2;
const ALL_RANDOM_RUNS: usize = 8;
/// How long Kubernetes' garbage collection may take.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(45);

/// Its Service does not exist, so the API server answers for it with 503.
pub const BROKEN_API: &str = "{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.broken.example}, spec: {
    group: broken.example, version: v1, groupPriorityMinimum: 1, versionPriority: 1, service: {name: absent, namespace: default}}}";

/// The writes and final state of an operation without faults.
struct Baseline {
    operation: Operation,
    writes: Vec<MaskedRequest>,
    end: OperatorState,
}

struct FaultTest {
    faults: FaultEnv,
    is_exhaustive: bool,
    seed: String,
    failures: Vec<String>,
}

#[test]
#[ignore = "needs a cluster"]
fn the_final_state_is_the_same_with_and_without_faults() {
    let mut test = FaultTest {
        faults: FaultEnv::new(),
        is_exhaustive: testbed::run_long_test("all but a sample of the crash points and faults"),
        seed: std::env::var("OPLIFT_FAULTS_SEED").unwrap_or_else(|_| "1".into()),
        failures: Vec::new(),
    };
    let baselines = test.run_baselines();
    let unrelated_objects = FaultTest::unrelated_objects(&test.faults).unwrap();
    test.run_random_faults(&baselines);
    test.run_crashes(&baselines);
    assert!(test.failures.is_empty(), "{}", test.failures.join("\n"));

    let is_exhaustive = test.is_exhaustive;
    test.faults.supervise("leftover objects to be deleted", |faults| {
        let mut leftovers = &FaultTest::unrelated_objects(faults)? - &unrelated_objects;
        // A scratch CRD is swept when it is a minute old, which a sample does not wait for.
        leftovers.retain(|object| is_exhaustive || !object.contains(".scratch.oplift.dev"));
        ensure!(leftovers.is_empty(), "{leftovers:?}");
        Ok(())
    });
}

impl FaultTest {
    fn run_baselines(&mut self) -> Vec<Baseline> {
        let faults = &mut self.faults;
        faults.publish_operators(0..1);
        let baselines = Operation::ALL.map(|operation| {
            let before = faults.prepare(operation).remove(0);
            *faults.injector() = FaultInjector::new(&faults.packages, Injection::None);
            faults.begin(operation);
            faults.await_end(operation, |_| {});
            let end = faults.states_after(operation).remove(0);
            assert_eq!(end.replaced_since(&before), [""; 0]);
            let writes = faults.injector().writes.pop_first().unwrap().1;
            Baseline { operation, writes, end }
        });
        let [_, upgraded, uninstalled, adopted] = baselines.each_ref().map(|it| &it.end.objects);
        assert_eq!(
            upgraded["CustomResourceDefinition /widgets.*.example"]["status"],
            json!(["v2"])
        );
        for objects in [upgraded, adopted] {
            assert_eq!(objects["Widget default/*-1"]["spec"], json!({"size": 1}));
        }
        assert!(uninstalled.is_empty(), "{uninstalled:?}");
        assert!(adopted.keys().all(|key| !key.contains("sh.helm.release")));
        baselines.into()
    }

    fn run_crashes(&mut self, baselines: &[Baseline]) {
        let most = baselines.iter().map(|baseline| baseline.writes.len()).max().unwrap();
        self.faults
            .publish_operators(100..100 + if self.is_exhaustive { most } else { SAMPLED_CRASHES });
        let packages = self.faults.packages.clone();
        for baseline @ Baseline { operation, writes, .. } in baselines {
            let mut points = writes.clone();
            if !self.is_exhaustive {
                points
                    .sort_by_key(|call| seeded_random(&format!("{} {call:?}", self.seed), 1 << 16));
                points.truncate(packages.len());
            }
            let before = self.faults.prepare(*operation);
            let scenario = Injection::Crash(packages.iter().cloned().zip(points.clone()).collect());
            *self.faults.injector() = FaultInjector::new(&packages, scenario);
            self.faults.begin(*operation);
            self.faults.await_end(*operation, |_| {});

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
            self.faults.await_end(*operation, |_| {});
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
        let runs = if self.is_exhaustive { ALL_RANDOM_RUNS } else { SAMPLED_RANDOM_RUNS };
        self.faults.publish_operators(1..1 + runs);
        for baseline @ Baseline { operation, writes, .. } in baselines {
            let before = self.faults.prepare(*operation);
            // No namespace can be deleted while an API is broken.
            if *operation != Operation::Uninstall {
                self.faults.env.apply(BROKEN_API);
            }
            let seed = format!("{} {operation:?}", self.seed);
            let mut restart_after = (self.is_exhaustive || *operation == Operation::Upgrade)
                .then(|| 1 + seeded_random(&seed, runs * writes.len() / 2));
            let scenario = Injection::RandomFaults {
                seed,
                hangs: self.is_exhaustive && *operation == Operation::Upgrade,
            };
            self.faults.restart_controller(FaultInjector::new(&self.faults.packages, scenario));
            self.faults.begin(*operation);
            self.faults.await_end(*operation, |faults| {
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
        before: &[OperatorState],
        name: impl Fn(usize) -> String,
    ) {
        let Baseline { operation, end, .. } = baseline;
        let comparison = eventually("the baseline's final state", CLEANUP_TIMEOUT, || {
            let states = self.faults.states_after(*operation);
            let faults =
                states.iter().zip(before).enumerate().flat_map(|(run, (state, before))| {
                    let faults = [state.differences(end), state.replaced_since(before)].concat();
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
