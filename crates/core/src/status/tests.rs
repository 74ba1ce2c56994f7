//! The status as a table: an outcome in; conditions, events and the requeue out.

use jiff::SignedDuration;
use oplift_api::{SubscriptionSpec, conditions::StatusMessage, json};
use oplift_format::testing::{release, v, yaml};

use super::{OperatorState::*, *};
use crate::{
    decide::{Choice, NextTransition},
    plan::Progress,
    resolve::gate::Blocker,
};

/// One Subscription across reconciles. Times are in seconds.
struct Machine {
    subscription: Subscription,
    status: SubscriptionStatus,
    requeue: Requeue,
    events: Vec<Event>,
}

fn at(second: i64) -> Timestamp {
    Timestamp::UNIX_EPOCH + SignedDuration::from_secs(second)
}

fn cause(reason: Reason) -> StatusMessage {
    reason.with_message("cause")
}

fn outcome(operator: OperatorState) -> Outcome {
    Outcome { operator, ..Outcome::default() }
}

fn applied() -> OperatorState {
    Applied { progress: Progress::Done, skipped: Vec::new() }
}

fn waiting() -> Progress {
    Progress::Waiting("pods".into())
}

fn api_error(operator: fn(StatusMessage) -> OperatorState, class: ErrorClass) -> Outcome {
    Outcome {
        api_error: Some(class),
        operator_error: Some(class),
        ..outcome(operator(cause(Reason::ApiError)))
    }
}

/// The operator runs, and 2.0.0 cannot start.
fn upgrade_blocked_by(blocker: Blocker) -> Outcome {
    let choice = Choice {
        catalog: "main".into(),
        next: NextTransition::None,
        awaits_approval: false,
        hops: oplift_format::testing::package("{name: 2.0.0}").bundles.into_values().collect(),
        destination: Some(v("2.0.0")),
        held_back: None,
        deprecations: Vec::new(),
        providers: Vec::new(),
    };
    Outcome { choice: Some(Ok(choice)), blocker: Some(blocker), ..outcome(applied()) }
}

impl Machine {
    fn new(spec: &str) -> Self {
        let spec: SubscriptionSpec = json::typed(yaml(&format!("{{{spec}}}"))).unwrap();
        let mut subscription = Subscription::new("db", spec);
        subscription.metadata.generation = Some(1);
        Self {
            subscription,
            status: SubscriptionStatus::default(),
            requeue: Requeue::default(),
            events: Vec::new(),
        }
    }

    fn ready(spec: &str) -> Self {
        let mut machine = Self::new(spec);
        machine.status.installed = Some(release("1.0.0"));
        assert_eq!(machine.reconcile(&outcome(applied()), 0), "Ready Installed");
        machine
    }

    fn upgrading() -> Self {
        let mut machine = Self::ready("");
        record::start_transition(
            &machine.subscription,
            &mut machine.status,
            release("2.0.0"),
            at(0),
        );
        machine
    }

    /// Returns the true conditions, each with its reason.
    fn reconcile(&mut self, outcome: &Outcome, second: i64) -> String {
        let next =
            next_status(&self.subscription, &self.status, outcome, &self.requeue, at(second));
        self.status = next.status;
        self.requeue = next.requeue;
        self.events = next.events;
        let conditions = self.status.conditions.iter().filter(|it| it.status == "True");
        conditions.map(|it| format!("{} {}", it.type_, it.reason)).collect::<Vec<_>>().join(", ")
    }

    fn delay(&self, requests: u32, second: i64) -> Option<u64> {
        self.requeue.delay(requests, at(second)).map(|delay| delay.as_secs())
    }
}

#[test]
fn the_state_of_an_installed_operator_sets_its_conditions() {
    let unreachable = || cause(Reason::RegistryUnreachable);
    let skipped = vec![oplift_api::ObjectId::new(oplift_api::kinds::SERVICE, None, "a")];
    for (operator, expected) in [
        (applied(), "Ready Installed"),
        (Applied { progress: Progress::Done, skipped }, "Ready Installed, Skipped ApiMissing"),
        (Applied { progress: waiting(), skipped: Vec::new() }, "Reconciling Unavailable"),
        (RepairFailed(cause(Reason::Conflict)), "Stalled Conflict"),
        (
            RepairUnavailable { cause: unreachable(), workloads: Progress::Done },
            "Ready RegistryUnreachable",
        ),
        (
            RepairUnavailable { cause: unreachable(), workloads: waiting() },
            "Reconciling Unavailable",
        ),
        (Suspended { workloads: Progress::Done }, "Ready Suspended"),
        (Suspended { workloads: waiting() }, "Stalled Suspended"),
        (RemovingTenant(cause(Reason::Uninstalling)), "Reconciling Uninstalling"),
        (UninstallWaiting(cause(Reason::Finalizing)), "Reconciling Finalizing"),
        (UninstallBlocked(cause(Reason::InUse)), "Stalled InUse"),
    ] {
        assert_eq!(
            Machine::ready("").reconcile(&outcome(operator.clone()), 1),
            expected,
            "{operator:?}"
        );
    }
}

#[test]
fn a_first_install_that_cannot_start_reports_its_blocker() {
    for (reason, expected) in [
        (Reason::CatalogLoading, "Reconciling CatalogLoading"),
        (Reason::AwaitingProviders, "Reconciling AwaitingProviders"),
        (Reason::Blocked, "Stalled Blocked"),
    ] {
        let outcome = Outcome { blocker: Some(cause(reason).into()), ..outcome(Absent) };
        assert_eq!(Machine::new("").reconcile(&outcome, 0), expected);
    }
}

#[test]
fn an_unfinished_first_install_reports_what_blocks_the_version_that_is_to_replace_it() {
    let blocker = Some(cause(Reason::Blocked).into());
    let blocked = Outcome { blocker, ..outcome(TransitionWaiting("pods".into())) };
    for (spec, expected) in [("version: 1.0.0", "Stalled Blocked"), ("", "Reconciling Installing")]
    {
        let mut machine = Machine::new(spec);
        record::start_transition(
            &machine.subscription,
            &mut machine.status,
            release("2.0.0"),
            at(0),
        );
        assert_eq!(machine.reconcile(&blocked, 1), expected);
    }
}

#[test]
fn a_blocked_upgrade_leaves_the_operator_ready_only_while_the_spec_allows_its_version() {
    let blocked = upgrade_blocked_by(cause(Reason::Blocked).into());
    let mut floating = Machine::ready("");
    assert_eq!(floating.reconcile(&blocked, 1), "Ready Installed, UpgradeAvailable Blocked");
    assert_eq!(floating.status.available, Some(v("2.0.0")));
    assert_eq!(floating.events, [Event::Warning(cause(Reason::Blocked))]);
    floating.reconcile(&blocked, 2);
    assert_eq!(floating.events, []);

    let mut pinned = Machine::ready("version: 2.0.0");
    assert_eq!(pinned.reconcile(&blocked, 1), "Stalled Blocked, UpgradeAvailable Blocked");
    assert_eq!(pinned.events.len(), 1);
}

#[test]
fn a_delayed_upgrade_is_requeued_for_its_time_and_not_polled() {
    let mut machine = Machine::ready("");
    let blocker = Blocker { cause: cause(Reason::OutsideWindow), until: Some(at(900)) };
    machine.reconcile(&upgrade_blocked_by(blocker), 100);
    assert_eq!(machine.delay(10, 100), Some(800));
    machine.reconcile(&upgrade_blocked_by(cause(Reason::AwaitingApproval).into()), 100);
    assert_eq!(machine.delay(10, 100), None);
}

#[test]
fn a_transition_times_out_and_an_edit_restarts_its_timeout() {
    let (mut machine, rolling_out) =
        (Machine::upgrading(), outcome(TransitionWaiting("pods".into())));
    assert_eq!(machine.reconcile(&rolling_out, 600), "Reconciling Upgrading");
    assert_eq!(machine.reconcile(&rolling_out, 601), "Stalled TimedOut");
    assert!(machine.status.has_failed());
    insta::assert_snapshot!(machine.status.conditions[0].message, @"not healthy after 10m: upgrading from 1.0.0 to 2.0.0: pods. Fix the cause, publish a later version, or go back with `oplift rollback db`, which sets spec.version to 1.0.0");

    machine.subscription.metadata.generation = Some(2);
    assert_eq!(machine.reconcile(&rolling_out, 700), "Reconciling Upgrading");
    assert_eq!(machine.reconcile(&rolling_out, 1301), "Stalled TimedOut");
}

#[test]
fn a_failed_rollout_stalls_at_once_and_can_be_superseded() {
    let mut machine = Machine::upgrading();
    let failed = outcome(RolloutFailed("job".into()));
    assert_eq!(machine.reconcile(&failed, 1), "Stalled RolloutFailed");
    assert!(machine.status.has_failed());

    let failed = Applied { progress: Progress::Failed("pods".into()), skipped: Vec::new() };
    assert_eq!(Machine::ready("").reconcile(&outcome(failed), 1), "Stalled RolloutFailed");
}

#[test]
fn a_passing_server_error_does_not_flip_ready() {
    for class in [ErrorClass::Transient, ErrorClass::Conflict] {
        for operator in [Unknown, RepairFailed] {
            let (mut machine, failing) = (Machine::ready(""), api_error(operator, class));
            let states = [10, 60, 129].map(|second| machine.reconcile(&failing, second));
            assert_eq!(states, ["Ready Installed"; 3]);
            assert!(machine.delay(1, 129).is_some());
            assert_eq!(machine.reconcile(&failing, 130), "Reconciling ApiError");

            machine.reconcile(&outcome(applied()), 131);
            assert_eq!(machine.reconcile(&failing, 500), "Ready Installed");
        }
    }
}

#[test]
fn a_refusal_shows_at_once_and_is_retried_within_the_request_budget() {
    let (mut machine, refused) = (Machine::ready(""), api_error(Unknown, ErrorClass::Terminal));
    assert_eq!(machine.reconcile(&refused, 0), "Reconciling ApiError");
    let attempts = [0, 2, 6, 18, 54, 118].map(|second| {
        let state = machine.reconcile(&refused, second);
        (state.starts_with("Stalled"), machine.delay(8, second).unwrap())
    });
    assert_eq!(attempts, [(false, 2), (false, 4), (false, 12), (true, 36), (true, 80), (true, 80)]);
}

#[test]
fn a_lasting_refusal_elsewhere_does_not_let_a_passing_error_flip_ready() {
    let mut machine = Machine::ready("");
    let api_error = Some(ErrorClass::Terminal);
    let refused = Outcome { api_error, ..upgrade_blocked_by(cause(Reason::ApiError).into()) };
    let expected = "Ready Installed, UpgradeAvailable ApiError";
    assert_eq!(machine.reconcile(&refused, 1), expected);
    let operator = RepairFailed(cause(Reason::ApiError));
    let both = Outcome { operator, operator_error: Some(ErrorClass::Transient), ..refused };
    assert_eq!(machine.reconcile(&both, 1000), expected);
}

#[test]
fn a_refresh_counts_only_once_the_poll_was_made() {
    let mut machine = Machine::ready("");
    machine.subscription.metadata.annotations =
        Some([(labels::REFRESH.into(), "now".into())].into());
    machine.reconcile(
        &Outcome { is_refresh_pending: true, ..api_error(Unknown, ErrorClass::Terminal) },
        1,
    );
    assert_eq!(machine.status.refreshed, None);
    machine.reconcile(&outcome(applied()), 2);
    assert_eq!(machine.status.refreshed.as_deref(), Some("now"));
}

#[test]
fn an_outage_that_outlasts_a_transition_times_it_out() {
    let (mut machine, failing) = (Machine::upgrading(), api_error(Unknown, ErrorClass::Transient));
    assert_eq!(machine.reconcile(&failing, 1), "Reconciling Upgrading");
    assert_eq!(machine.reconcile(&failing, 6), "Reconciling ApiError");
    assert_eq!(machine.reconcile(&failing, 601), "Stalled TimedOut");
}

#[test]
fn an_operator_or_an_uninstall_that_waits_too_long_is_stalled() {
    let mut machine = Machine::ready("");
    let down = outcome(Applied { progress: waiting(), skipped: Vec::new() });
    let states = [10, 610, 611].map(|second| machine.reconcile(&down, second));
    assert_eq!(
        states,
        ["Reconciling Unavailable", "Reconciling Unavailable", "Stalled Unavailable"]
    );

    machine.subscription.metadata.deletion_timestamp = Some(Time(at(1000)));
    let finalizing = outcome(UninstallWaiting(cause(Reason::Finalizing)));
    assert_eq!(machine.reconcile(&finalizing, 1600), "Reconciling Finalizing");
    assert_eq!(machine.delay(10, 1600), Some(15));
    assert_eq!(machine.reconcile(&finalizing, 1601), "Stalled Finalizing");
}

#[test]
fn a_tenant_that_cannot_be_removed_is_reported_and_retried() {
    let mut machine = Machine::ready("tenants: [red]");
    let workload = oplift_api::ObjectId::new(oplift_api::kinds::DEPLOYMENT, Some("blue"), "d");
    machine.status.inventory.insert(workload);
    let pending =
        PendingRemoval { tenant: "blue".into(), cause: cause(Reason::InUse), needs_operator: true };
    let outcome = Outcome {
        pending_removals: vec![pending],
        tenants: [("blue".into(), Progress::Done)].into(),
        ..outcome(applied())
    };
    assert_eq!(machine.reconcile(&outcome, 1), "Ready Installed, TenantLeaving InUse");
    assert!(machine.delay(10, 1).is_some());
    let tenants = machine
        .status
        .tenants
        .iter()
        .map(|it| (&it.namespace[..], it.ready, it.message.as_deref()));
    assert!(
        tenants
            .eq([("blue", true, Some("cause")), ("red", false, Some("it is not installed yet"))])
    );
}

#[test]
fn changed_content_is_a_warning_that_leaves_the_operator_ready() {
    let (mut machine, notice) = (Machine::ready(""), cause(Reason::ContentChanged));
    let changed = Outcome { changed_content: Some(notice.clone()), ..outcome(applied()) };
    assert_eq!(machine.reconcile(&changed, 1), "Ready Installed, ContentChanged ContentChanged");
    assert_eq!(machine.events, [Event::Warning(notice)]);
    assert_eq!(machine.delay(10, 1), None);
    machine.reconcile(&changed, 2);
    assert_eq!(machine.events, []);
    assert_eq!(machine.reconcile(&outcome(applied()), 3), "Ready Installed");
}

#[test]
fn a_pin_on_a_build_that_is_blocked_is_not_ready() {
    let blocked = upgrade_blocked_by(cause(Reason::Blocked).into());
    let mut machine = Machine::ready("version: 1.0.0+2");
    assert_eq!(machine.reconcile(&blocked, 1), "Stalled Blocked, UpgradeAvailable Blocked");
}

#[test]
fn a_postponed_deletion_is_tried_again_while_the_operator_stays_ready() {
    let mut machine = Machine::ready("");
    let postponed = Outcome { has_postponed_deletions: true, ..outcome(applied()) };
    for (second, delay) in [(100, 5), (160, 30), (3000, 300)] {
        assert_eq!(machine.reconcile(&postponed, second), "Ready Installed");
        assert_eq!(machine.delay(1, second), Some(delay));
    }
    machine.reconcile(&outcome(applied()), 3001);
    assert_eq!(machine.delay(1, 3001), None);
}
