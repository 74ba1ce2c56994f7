//! The decision as a table: a Subscription and a catalog in, intents out.

mod advice;

use std::{collections::BTreeSet, sync::Arc};

use oplift_api::{Reason, Subscription, conditions::Reportable, json, labels};
use oplift_format::{
    catalog::Package,
    testing::{package, v, yaml},
};
use serde_json::json;

use super::*;
use crate::{
    dependency::RequiredOperator,
    resolve::{Platform, VersionPolicy},
};

/// A Monday at noon.
const NOW: &str = "2027-01-04T12:00:00Z";
const CHANNEL: &str =
    "{name: 1.0.0}, {name: 1.1.0, replaces: 1.0.0}, {name: 1.2.0, replaces: 1.1.0}";
const SATURDAYS: &str = "window: {days: [Sat], start: '02:00', duration: 1h}";

/// `state` is `-`, an installed version, or `installed>target`, with `!` if that has timed out.
fn observed(spec: &str, state: &str) -> Observation {
    observed_in(&package(CHANNEL), spec, state, None)
}

/// A bundle called `1.0.0-r2` is the version 1.0.0 with the release number 2.
fn release(bundle: &str) -> Release {
    let version = bundle.split_once("-r").map_or(bundle, |(version, _)| version);
    Release { version: v(version), ..oplift_format::testing::release(bundle) }
}

fn with_release_numbers(entries: &str) -> Package {
    let mut package = package(entries);
    for (name, entry) in &mut package.bundles {
        if let Some((version, number)) = name.split_once("-r") {
            (entry.version, entry.release) = (v(version), number.into());
        }
    }
    package
}

fn observed_in(package: &Package, spec: &str, state: &str, kept: Option<&str>) -> Observation {
    let (installed, target) = state.trim_end_matches('!').split_once('>').unwrap_or((state, "-"));
    let mut status = json!({});
    if installed != "-" {
        status["installed"] = json!(release(installed));
    }
    if target != "-" {
        status["target"] = json!(release(target));
        status["target"]["startedAt"] = NOW.into();
    }
    if state.ends_with('!') {
        status["conditions"] = json!([{"type": "Stalled", "status": "True", "reason": "TimedOut", "message": "", "lastTransitionTime": NOW}]);
    }
    let finalizers = if state == "-" { vec![] } else { vec![labels::FINALIZER] };
    let metadata = json!({"name": "p", "finalizers": finalizers});
    let spec = yaml(&format!("{{{spec}}}"));
    let subscription: Subscription =
        json::typed(json!({"metadata": metadata, "spec": spec})).unwrap();
    let mut observed = Observation::new(subscription, json::typed(status).unwrap());

    let choice = choose(ChoiceInput {
        subscription: &observed.subscription,
        status: &observed.status,
        policy: &VersionPolicy::from_spec(&observed.subscription.spec).unwrap(),
        others: &[],
        catalogs: &[],
        catalog: "main",
        package,
        platform: &Platform { kubernetes: v("1.34.0"), absent_apis: BTreeSet::new() },
        adopted: None,
        kept: kept.map(release).as_ref(),
    });
    observed.next_release = match choice.as_ref().map(|choice| &choice.next) {
        Ok(NextTransition::To(entry)) => Some(Ok(release(&entry.name))),
        Ok(NextTransition::GoBack) => observed.status.installed.clone().map(Ok),
        _ => None,
    };
    observed.choice = Some(choice);
    observed
}

fn decision(observed: &Observation) -> String {
    let intents = decide(observed, NOW.parse().unwrap());
    intents.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

#[test]
fn the_spec_and_the_installed_version_decide_the_next_transition() {
    let in_window = format!("upgrade: {{{SATURDAYS}}}");
    let back_outside_window = format!("version: 1.0.0, {in_window}");
    for (spec, state, expected) in [
        ("", "-", "start 1.2.0"),
        ("version: 1.1.0", "-", "start 1.1.0"),
        ("version: 9.0.0", "-", "refuse (UnknownVersion)"),
        ("channel: beta", "-", "refuse (UnknownChannel)"),
        ("upgrade: {approval: Manual}", "-", "start 1.2.0"),
        (&in_window, "-", "start 1.2.0"),
        ("", "->1.2.0", "resume 1.2.0"),
        ("", "1.2.0", "repair 1.2.0"),
        ("version: 1.0.0", "1.0.0", "repair 1.0.0"),
        ("channel: beta", "1.0.0", "refuse (UnknownChannel), repair 1.0.0"),
        ("", "1.0.0", "start 1.1.0, repair 1.0.0"),
        ("upgrade: {approval: Manual}", "1.0.0", "defer 1.1.0 (AwaitingApproval), repair 1.0.0"),
        (
            "upgrade: {approval: Manual, approvedVersion: 1.1.0}",
            "1.0.0",
            "start 1.1.0, repair 1.0.0",
        ),
        (&in_window, "1.0.0", "defer 1.1.0 (OutsideWindow), repair 1.0.0"),
        ("upgrade: {window: {start: '11:00', duration: 2h}}", "1.0.0", "start 1.1.0, repair 1.0.0"),
        ("", "1.0.0>1.1.0", "resume 1.1.0"),
        ("", "1.0.0>1.1.0!", "start 1.2.0, resume 1.1.0"),
        (&in_window, "1.0.0>1.1.0!", "start 1.2.0, resume 1.1.0"),
        ("version: 1.1.0", "1.0.0>1.1.0!", "resume 1.1.0"),
        (&back_outside_window, "1.0.0>1.1.0", "start 1.0.0, resume 1.1.0"),
        ("suspend: true", "1.0.0", "stay suspended"),
        ("suspend: true", "1.0.0>1.1.0", "stay suspended"),
    ] {
        assert_eq!(decision(&observed(spec, state)), expected, "{{{spec}}} at {state}");
    }
}

#[test]
fn time_and_the_operator_can_delay_an_upgrade() {
    let after_upgrade_at = |time: &str| {
        let mut observed = observed("upgrade: {minInterval: 1h}", "1.0.0");
        observed.status.upgraded_at = Some(json::typed(json!(time)).unwrap());
        decision(&observed)
    };
    assert_eq!(after_upgrade_at("2027-01-04T11:00:01Z"), "defer 1.1.0 (Resting), repair 1.0.0");
    assert_eq!(after_upgrade_at("2027-01-04T11:00:00Z"), "start 1.1.0, repair 1.0.0");

    let operator_blocker = Some(Reason::Held.with_message("migrating"));
    let held = Observation { operator_blocker, ..observed("", "1.0.0") };
    assert_eq!(decision(&held), "defer 1.1.0 (Held), repair 1.0.0");
}

#[test]
fn a_failed_pull_still_leaves_the_repair() {
    let next_release =
        Some(Err(Refusal::Unobserved(Reason::RegistryUnreachable.with_message("down"))));
    let observed = Observation { next_release, ..observed("", "1.0.0") };
    assert_eq!(decision(&observed), "refuse (RegistryUnreachable), repair 1.0.0");
}

#[test]
fn a_tenant_that_has_left_the_spec_is_removed_first() {
    for (spec, expected) in [
        ("tenants: [red, blue]", "repair 1.2.0"),
        ("tenants: [red]", "remove tenant blue, repair 1.2.0"),
        ("tenants: [red], suspend: true", "stay suspended"),
    ] {
        let mut observed = observed(spec, "1.2.0");
        let workload =
            |tenant| oplift_api::ObjectId::new(oplift_api::kinds::DEPLOYMENT, Some(tenant), "d");
        observed.status.inventory = ["red", "blue"].map(workload).into();
        assert_eq!(decision(&observed), expected, "{spec}");
    }
}

#[test]
fn a_deleted_subscription_follows_its_policy() {
    type Change = fn(&mut Observation);
    let (unchanged, crd_deleted, half_adopted): (Change, Change, Change) = (
        |_| {},
        |observed| observed.is_own_crd_being_deleted = true,
        |observed| observed.status.adopted_from = Some("Helm".into()),
    );
    for (spec, state, change, expected) in [
        ("", "-", unchanged, ""),
        ("", "1.0.0", unchanged, "uninstall (DeleteIfUnused), keep 1.0.0 running"),
        (
            "uninstall: {policy: KeepData}",
            "1.0.0>1.1.0",
            unchanged,
            "uninstall (KeepData), keep 1.1.0 running",
        ),
        ("uninstall: {policy: Orphan}", "1.0.0", unchanged, "uninstall (Orphan)"),
        (
            "uninstall: {policy: DeleteAll}, suspend: true",
            "1.0.0",
            unchanged,
            "uninstall (DeleteAll)",
        ),
        ("uninstall: {policy: DeleteAll}", "1.0.0", crd_deleted, "uninstall (Orphan)"),
        ("uninstall: {policy: DeleteAll}", "->1.0.0", half_adopted, "abandon the adoption"),
    ] {
        let mut observed = observed(spec, state);
        observed.subscription.metadata.deletion_timestamp = Some(json::typed(json!(NOW)).unwrap());
        change(&mut observed);
        assert_eq!(decision(&observed), expected, "{{{spec}}} at {state}");
    }
}

#[test]
fn providers_come_before_the_release_that_needs_them() {
    let missing = RequiredOperator {
        package: "q".into(),
        version: v("1.0.0"),
        needed_by: "p".into(),
        depth: 1,
        subscription: None,
        source: Some(("main".into(), "stable".into())),
        ready: false,
        is_mutual: false,
    };
    let subscribed = RequiredOperator { subscription: Some("q".into()), ..missing.clone() };
    let ready = RequiredOperator { ready: true, ..subscribed.clone() };
    let mutual = RequiredOperator { is_mutual: true, ..missing.clone() };
    let stalled = format!(
        "spec: {{}}, status: {{conditions: [{{type: Stalled, status: 'True', reason: Blocked, message: m, lastTransitionTime: '{NOW}'}}]}}"
    );
    for (spec, provider, other, expected) in [
        ("", &missing, None, "subscribe to q, await the providers of 1.2.0 (AwaitingProviders)"),
        ("", &ready, None, "start 1.2.0"),
        ("", &mutual, None, "subscribe to q, start 1.2.0"),
        (
            "",
            &subscribed,
            Some(&stalled[..]),
            "subscribe to q, await the providers of 1.2.0 (Blocked)",
        ),
        ("", &missing, Some("spec: {package: other}"), "refuse (Conflict)"),
        ("dependencies: {install: false}", &missing, None, "refuse (Blocked)"),
    ] {
        let mut observed = observed(spec, "-");
        observed.choice.as_mut().unwrap().as_mut().unwrap().providers = vec![provider.clone()];
        let named_q =
            |rest| json::typed(yaml(&format!("{{metadata: {{name: q}}, {rest}}}"))).unwrap();
        observed.others.extend(other.map(named_q).map(Arc::new));
        assert_eq!(decision(&observed), expected, "{{{spec}}} with {provider:?}");
    }
}

/// The first intent and the hops' bundles, then the version that is held back.
fn course(observed: &Observation) -> String {
    let intents = decide(observed, NOW.parse().unwrap());
    let mut words = vec![intents[0].to_string()];
    if let Some(Ok(choice)) = &observed.choice {
        words.extend(choice.hops.iter().map(|hop| format!("> {}", hop.name)));
        words.extend(choice.held_back.iter().map(|(version, _)| format!("({version} held)")));
    }
    words.join(" ")
}

#[test]
fn a_pin_stays_on_the_installed_build_unless_it_names_another() {
    let package = package(
        "{name: 0.9.0}, {name: 1.0.0, replaces: 0.9.0}, {name: 1.0.0+2, replaces: 1.0.0}, {name: 1.0.0+3, replaces: 1.0.0+2}",
    );
    let back = "version: 1.0.0, upgrade: {ignoreGraphTo: 1.0.0}";
    for (spec, state, expected) in [
        ("version: 1.0.0", "1.0.0", "repair 1.0.0 (1.0.0+3 held)"),
        ("version: 1.0.0, upgrade: {approval: Manual}", "1.0.0", "repair 1.0.0 (1.0.0+3 held)"),
        ("version: 1.0.0", "1.0.0+2", "repair 1.0.0+2 (1.0.0+3 held)"),
        ("version: 1.0.0", "1.0.0+3", "repair 1.0.0+3"),
        ("version: 1.0.0", "-", "start 1.0.0+3 > 1.0.0+3"),
        ("version: 1.0.0", "0.9.0", "start 1.0.0 > 1.0.0 (1.0.0+3 held)"),
        ("version: 1.0.0+2", "-", "start 1.0.0+2 > 1.0.0+2 (1.0.0+3 held)"),
        ("version: 1.0.0+2", "1.0.0", "start 1.0.0+2 > 1.0.0+2 (1.0.0+3 held)"),
        ("version: 1.0.0+2", "1.0.0+2", "repair 1.0.0+2 (1.0.0+3 held)"),
        ("version: 1.0.0+2", "1.0.0+3", "refuse (NoUpgradePath)"),
        ("version: 1.0.0+9", "1.0.0", "refuse (UnknownVersion)"),
        ("version: '~1.0'", "1.0.0+2", "start 1.0.0+3 > 1.0.0+3"),
        // What `oplift rollback` writes, during a hop and after it.
        ("version: 1.0.0", "1.0.0>1.0.0+2!", "start 1.0.0 (1.0.0+3 held)"),
        (back, "1.0.0+2", "start 1.0.0 > 1.0.0 (1.0.0+3 held)"),
        (back, "1.1.0", "start 1.0.0 > 1.0.0 (1.0.0+3 held)"),
        (back, "1.0.0", "repair 1.0.0 (1.0.0+3 held)"),
    ] {
        let observed = observed_in(&package, spec, state, None);
        assert_eq!(course(&observed), expected, "{{{spec}}} at {state}");
    }
    let choice = observed_in(&package, "version: 1.0.0", "1.0.0", None).choice.unwrap().unwrap();
    insta::assert_snapshot!(choice.held_back.unwrap().1, @r#"1.0.0+3 is a newer build, and a pin stays on the installed one; to take it, set spec.version to "1.0.0+3""#);
}

#[test]
fn a_release_number_is_pinned_and_approved_as_a_build() {
    let package = with_release_numbers("{name: 1.0.0-r1}, {name: 1.0.0-r2, replaces: 1.0.0-r1}");
    let approving = |to| format!("upgrade: {{approval: Manual, approvedVersion: {to}}}");
    let awaiting = "defer 1.0.0 (AwaitingApproval) > 1.0.0-r2";
    for (spec, state, expected) in [
        ("version: 1.0.0", "1.0.0-r1", "repair 1.0.0 (1.0.0+2 held)"),
        ("version: 1.0.0+2", "1.0.0-r1", "start 1.0.0 > 1.0.0-r2"),
        ("version: 1.0.0+2", "1.0.0-r2", "repair 1.0.0"),
        ("version: 1.0.0+1", "1.0.0-r2", "refuse (NoUpgradePath)"),
        (
            "version: 1.0.0+1, upgrade: {ignoreGraphTo: 1.0.0+1}",
            "1.0.0-r2",
            "start 1.0.0 > 1.0.0-r1 (1.0.0+2 held)",
        ),
        ("", "1.0.0-r1", "start 1.0.0 > 1.0.0-r2"),
        (
            &format!("upgrade: {{{SATURDAYS}}}"),
            "1.0.0-r1",
            "defer 1.0.0 (OutsideWindow) > 1.0.0-r2",
        ),
        ("upgrade: {approval: Manual}", "1.0.0-r1", awaiting),
        (&approving("1.0.0"), "1.0.0-r1", awaiting),
        (&approving("1.0.0+2"), "1.0.0-r1", "start 1.0.0 > 1.0.0-r2"),
    ] {
        let observed = observed_in(&package, spec, state, None);
        assert_eq!(course(&observed), expected, "{{{spec}}} at {state}");
    }
    let choice = observed_in(&package, "", "1.0.0-r1", None).choice.unwrap().unwrap();
    assert_eq!(choice.destination, Some(v("1.0.0+2")));
}

#[test]
fn a_failed_return_to_the_installed_version_takes_no_new_content() {
    let choice = observed("version: 1.0.0", "1.0.0>1.0.0!").choice.unwrap().unwrap();
    assert!(matches!(choice.next, NextTransition::None));
}

#[test]
fn an_install_over_kept_resources_follows_the_graph_from_their_version() {
    let package = package(&format!("{CHANNEL}, {{name: 1.3.0, replaces: 1.2.0}}"));
    let manual = "upgrade: {approval: Manual}";
    for (spec, state, kept, expected) in [
        ("", "-", "1.1.0", "start 1.2.0 > 1.2.0 > 1.3.0"),
        ("", "-", "1.3.0", "start 1.3.0 > 1.3.0"),
        ("version: 1.1.0", "-", "1.1.0", "start 1.1.0 > 1.1.0 (1.3.0 held)"),
        ("version: 1.0.0", "-", "1.1.0", "start 1.0.0 > 1.0.0 (1.3.0 held)"),
        (manual, "-", "1.1.0", "start 1.1.0 > 1.1.0"),
        (
            "upgrade: {approval: Manual, approvedVersion: 1.2.0}",
            "-",
            "1.1.0",
            "start 1.2.0 > 1.2.0",
        ),
        ("", "-", "0.5.0", "refuse (NoUpgradePath)"),
        ("upgrade: {ignoreGraphTo: 1.3.0}", "-", "0.5.0", "start 1.3.0 > 1.3.0"),
        (
            "upgrade: {approval: Manual, ignoreGraphTo: 1.3.0}",
            "-",
            "1.0.5",
            "defer 1.3.0 (AwaitingApproval) > 1.3.0",
        ),
        ("", "->1.1.0!", "1.1.0", "start 1.2.0 > 1.2.0 > 1.3.0"),
    ] {
        let observed = observed_in(&package, spec, state, Some(kept));
        assert_eq!(course(&observed), expected, "{{{spec}}} at {state} over {kept}");
    }
    let refusal = observed_in(&package, "", "-", Some("0.5.0")).choice.unwrap().unwrap_err();
    insta::assert_snapshot!(refusal.status_message(), @"the cluster holds resources that 0.5.0 left, so the install counts as an upgrade: channel stable has no upgrade path from 0.5.0 to 1.3.0; choose a channel that has one, or if the operator supports the jump, set spec.upgrade.ignoreGraphTo to 1.3.0");
}
