//! In seeded channels and specs, every edit that a decision advises has the effect that it promises.

use oplift_api::conditions::StatusMessage;
use serde_json::Value;
use testbed::{advice, model::Random};

use super::*;

const VERSIONS: [&str; 6] = ["1.0.0", "1.0.1", "1.1.0", "1.2.0", "2.0.0", "2.1.0"];

/// Each entry replaces or skips the one before it, and some skip a range too.
fn channel(random: &mut Random) -> String {
    let mut versions = VERSIONS.to_vec();
    versions.remove(random.below(VERSIONS.len()));
    let mut entries = vec![format!("{{name: {}}}", versions[0])];
    for pair in versions.windows(2) {
        let (before, name) = (pair[0], pair[1]);
        entries.push(match random.below(4) {
            0 => format!("{{name: {name}, skips: [{before}]}}"),
            1 => format!("{{name: {name}, replaces: {before}, skipRange: '<{name}'}}"),
            _ => format!("{{name: {name}, replaces: {before}}}"),
        });
    }
    entries.join(", ")
}

fn subscription(random: &mut Random) -> Value {
    let ranges = ["", "9.0.0", "~1.0", "^1", "^2", "<1.2.0", "1.0.0 || 2.1.0", ">=1.1.0"];
    json!({"spec": {
        "version": random.among(ranges.into_iter().chain(VERSIONS)),
        "channel": random.one_in(8).then_some("beta"),
        "upgrade": {
            "approval": random.one_in(3).then_some("Manual"),
            "ignoreGraphTo": random.one_in(4).then(|| random.pick(&VERSIONS)),
        },
    }})
}

/// Runs every hop that starts. Returns the installed version, and what the status then says.
fn settle(
    package: &Package,
    subscription: &Value,
    installed: &str,
) -> (String, Option<StatusMessage>) {
    let mut spec = subscription["spec"].clone();
    json::drop_nulls(&mut spec);
    let (spec, mut installed) = (spec.to_string(), installed.to_owned());
    for _ in 0..=VERSIONS.len() {
        let observed = observed_in(package, &spec[1..spec.len() - 1], &installed, None);
        let message = match decide(&observed, NOW.parse().unwrap()).remove(0) {
            Intent::Start(release) => {
                installed = release.bundle;
                continue;
            }
            Intent::Refuse(refusal) => Some(refusal.status_message()),
            Intent::Defer(_, blocker) => Some(blocker.cause),
            _ => observed.choice.unwrap().unwrap().held_back.map(|(_, cause)| cause),
        };
        return (installed, message);
    }
    panic!("{spec} never settles");
}

/// One message may lead to another, about another field, but never back to itself.
fn follow_all(
    package: &Package,
    subscription: &Value,
    installed: &str,
    trail: &[StatusMessage],
) -> BTreeSet<String> {
    let (installed, Some(message)) = settle(package, subscription, installed) else {
        return BTreeSet::new();
    };
    assert!(!trail.contains(&message), "{subscription} at {installed} after {trail:#?}");
    let edits = advice::edits(&message.message);
    assert!(!edits.is_empty() || message.reason == Reason::OutOfRange, "no way out: {message}");
    let mut reasons = BTreeSet::from([message.reason.to_string()]);
    let trail = [trail, &[message]].concat();
    for edit in edits {
        for value in &edit.values {
            let mut edited = subscription.clone();
            edit.apply(&mut edited, value);
            reasons.extend(follow_all(package, &edited, &installed, &trail));
        }
    }
    reasons
}

#[test]
fn advice_about_versions_leads_to_a_state_that_needs_none() {
    let seeds = if testbed::run_long_test("more seeds of advice") { 5000 } else { 300 };
    let mut reasons = BTreeSet::new();
    for seed in 0..seeds {
        let random = &mut Random(seed);
        let channel = channel(random);
        let installed = random.among(VERSIONS.into_iter().chain(["-", "0.9.0", "3.0.0"])).unwrap();
        println!("seed {seed}: {installed} in {channel}");
        reasons.extend(follow_all(&package(&channel), &subscription(random), installed, &[]));
    }
    let expected =
        ["AwaitingApproval", "NoUpgradePath", "OutOfRange", "UnknownChannel", "UnknownVersion"];
    assert_eq!(Vec::from_iter(reasons), expected);
}

#[test]
fn only_versions_that_the_channel_leads_to_are_offered() {
    let refusal = observed("version: 9.0.0", "1.1.0").choice.unwrap().unwrap_err();
    assert_eq!(advice::edits(&refusal.to_string())[0].values, ["1.2.0", "1.1.0"]);
}
