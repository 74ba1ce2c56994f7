//! Runs a sample of the model's cases through the controller and a real API server. The model's checker
//! is applied to the real outcome, and the model has to have predicted it.

#[path = "../../../../crates/core/tests/data_model/engine/mod.rs"]
#[allow(dead_code, reason = "only the test without a cluster removes rules")]
mod engine;
mod manifests;
mod operations;
mod twin;

use std::thread;

use testbed::model::{Case, Names, Profile, check_invariants};

use self::{engine::Engine, twin::Twin};
use crate::support::ClusterEnv;

const ROUNDS: u64 = 4;
const CASES_AT_ONCE: u64 = 4;

#[test]
#[ignore = "needs a cluster"]
fn a_real_cluster_loses_no_data_and_agrees_with_the_model() {
    if !testbed::run_long_test("the data model on a real cluster") {
        return;
    }
    for round in 0..ROUNDS {
        let env = ClusterEnv::simulated();
        let seeds = round * CASES_AT_ONCE..(round + 1) * CASES_AT_ONCE;
        thread::scope(|scope| {
            for seed in seeds {
                let (env, named) = (&env, thread::Builder::new().name(format!("seed {seed}")));
                named.spawn_scoped(scope, move || run(env, seed)).unwrap();
            }
        });
    }
}

fn run(env: &ClusterEnv, seed: u64) {
    let names = Names { package: format!("case{seed}") };
    let mut case = Case::new(seed, Profile::Real);
    let mut engine = Engine::new(names.clone(), &case, None);
    let mut twin = Twin::new(env, &names);
    operations::publish(env, &names, &case.releases);
    while let Some(turn) = case.next_turn() {
        let expected = engine.run(&mut case, &turn.operation).ending;
        operations::suspend(env, &names);
        twin.make(&turn);
        let mut report = operations::run(&twin, &turn.operation);
        let (after, agrees) = twin.await_state(&turn.before, &case.cluster);
        report.saved = operations::saved(env, &names, &turn.before);

        let story = format!(
            "{}\nbefore:\n{:?}predicted:\n{:?}real:\n{after:?}{report:?}",
            turn.operation, turn.before, case.cluster
        );
        assert_eq!(check_invariants(&turn, &after, &report), [], "{story}");
        assert!(agrees && report.ending == expected, "the model is wrong about {story}");
        println!("seed {seed}: {}: {expected:?}, {:?} went", turn.operation, report.named_as_going);
        case.end_turn(&turn.operation, expected);
    }
}
