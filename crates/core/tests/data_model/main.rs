//! Runs generated cases through the real planners, on a model of Kubernetes, and judges what is lost.
//! See `docs/internals/data-model.md`.

mod engine;

use std::{env, fmt::Write, num::NonZero, ops::Range, panic, thread};

use testbed::model::{Case, Names, Profile, Rule, Violation, check_invariants};

use self::engine::{Engine, Handicap};

const CASES: u64 = 10_000;
/// One seed, or a range such as `0..1000000`.
const SEEDS: &str = "OPLIFT_MODEL_SEEDS";

struct Failure {
    seed: u64,
    violations: Vec<Violation>,
    story: String,
}

fn run(seed: u64, handicap: Option<Handicap>) -> Option<Failure> {
    let outcome = panic::catch_unwind(|| run_turns(seed, handicap));
    outcome.unwrap_or_else(|_| panic!("{SEEDS}={seed} panicked"))
}

/// Stops at the first operation that breaks a rule.
fn run_turns(seed: u64, handicap: Option<Handicap>) -> Option<Failure> {
    let mut case = Case::new(seed, Profile::Full);
    let mut engine = Engine::new(Names { package: "p".into() }, &case, handicap);
    while let Some(turn) = case.next_turn() {
        let report = engine.run(&mut case, &turn.operation);
        let violations = check_invariants(&turn, &case.cluster, &report);
        if !violations.is_empty() {
            let mut story = format!("{}, lagging: {}\n", turn.operation, case.is_lagging);
            write!(story, "before:\n{:?}after:\n{:?}{report:?}", turn.before, case.cluster)
                .unwrap();
            return Some(Failure { seed, violations, story });
        }
        case.end_turn(&turn.operation, report.ending);
    }
    None
}

fn seeds() -> Range<u64> {
    let Ok(text) = env::var(SEEDS) else { return 0..CASES };
    let number = |text: &str| text.parse::<u64>().expect(SEEDS);
    match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}

#[test]
fn no_case_loses_data() {
    let threads = thread::available_parallelism().map_or(1, NonZero::get);
    let share = |first| -> Vec<Failure> {
        seeds().skip(first).step_by(threads).filter_map(|seed| run(seed, None)).take(10).collect()
    };
    let failures: Vec<Failure> = thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|at| scope.spawn(move || share(at))).collect();
        workers.into_iter().flat_map(|it| it.join().unwrap()).collect()
    });
    for Failure { seed, violations, .. } in &failures {
        println!("{SEEDS}={seed}: {violations:?}");
    }
    if let Some(shortest) = failures.iter().min_by_key(|it| it.story.len()) {
        panic!("{SEEDS}={}: {:?}\n{}", shortest.seed, shortest.violations, shortest.story);
    }
}

#[test]
fn the_checker_notices_each_rule_that_is_removed() {
    let expectations = [
        (Handicap::Keep, Rule::LostProtected),
        (Handicap::Finalizers, Rule::LostProtected),
        (Handicap::Edits, Rule::LostProtected),
        (Handicap::ForeignKeys, Rule::LostProtected),
        (Handicap::DeepOwners, Rule::LostProtected),
        (Handicap::AbsentOwners, Rule::LostProtected),
        (Handicap::Volumes, Rule::NotNamed),
        (Handicap::NamespaceContents, Rule::LostUnrelated),
        (Handicap::CrdContents, Rule::LostProtected),
        (Handicap::MarkName, Rule::LostUnrelated),
        (Handicap::SecondApi, Rule::LostProtected),
        (Handicap::Unlisted, Rule::LostProtected),
        (Handicap::Save, Rule::NotSaved),
        (Handicap::Detach, Rule::LostProtected),
        (Handicap::Attach, Rule::LostLink),
    ];
    let is_unnoticed = |(handicap, rule): &(Handicap, Rule)| {
        let mut failures = (0..CASES).filter_map(|seed| run(seed, Some(*handicap)));
        let first = failures.find(|it| it.violations.iter().any(|(broken, _)| broken == rule));
        first.inspect(|it| println!("{handicap:?}: {rule:?} at seed {}", it.seed)).is_none()
    };
    let unnoticed: Vec<_> = expectations.into_iter().filter(is_unnoticed).collect();
    assert_eq!(unnoticed, []);
}
