//! The steps that run a chart's hooks: one at a time, and each once.
//!
//! A hook's object names the run that created it, so a plan after a crash sees that it has started.
//! Its end is stored in the status before anything deletes the object.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{
    HookPolicy, HookResult, ObjectId, Release, Subscription, SubscriptionStatus,
    digest::Digest,
    json::{self, text},
    kinds, labels,
};
use oplift_format::{
    chart::hook::{HOOK, HOOK_DELETE_POLICY, Hook, HookEvent, Operation, deletes_on_success},
    object::Live,
};
use serde_json::Value;

use super::{ObjectUid, Plan, Progress, Step};
use crate::{
    deletion::{Analysis, DeletionRequest, Purpose},
    drift,
    managed_fields::{self, FieldTransfer},
    owner_label::OwnerLabel,
    rollout::{Pending, Rollout},
};

/// The hooks of one operation, and how far they are. The default has none.
#[derive(Debug, Clone, Default)]
pub struct Hooks {
    subscription: String,
    /// In the order in which they run.
    runs: Vec<HookRun>,
    live: Live,
}

/// One hook for one event.
#[derive(Debug, Clone)]
struct HookRun {
    event: HookEvent,
    hook: Hook,
    state: State,
    /// Whether the live object was created for this run.
    is_live: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum State {
    Due,
    Running,
    Succeeded,
    Failed { attempt: String },
}

/// The operation that a transition to `release` is for Helm. An adoption is none, but what takes the
/// place of an unfinished one is an upgrade.
pub fn operation(
    status: &SubscriptionStatus,
    release: &Release,
    adopts: bool,
) -> Option<Operation> {
    let is_first = status.hooks.transition <= 1 && status.current() == Some(release);
    match &status.installed {
        None if status.is_half_adopted() => (!is_first).then_some(Operation::Upgrade),
        None if adopts => None,
        None => Some(Operation::Install),
        Some(installed) if release.revision() <= installed.revision() => Some(Operation::Rollback),
        Some(_) => Some(Operation::Upgrade),
    }
}

/// Whether a hook of ours has left this object. It is not part of the release.
pub fn is_leftover(live: &ObjectMeta) -> bool {
    labels::annotation(live, labels::HOOK_RUN).is_some()
}

/// Whether a leftover was to be deleted once its event was over.
pub fn is_temporary(live: &ObjectMeta) -> bool {
    deletes_on_success(labels::annotation(live, HOOK_DELETE_POLICY))
}

/// Makes what one of Helm's runs of a hook has left count as a leftover of ours. `None` for any other object.
pub fn take_leftover(
    subscription: &Subscription,
    id: &ObjectId,
    live: &ObjectMeta,
) -> Option<FieldTransfer> {
    let patch = serde_json::json!({
        "labels": {labels::SUBSCRIPTION: subscription.name(), labels::PACKAGE: subscription.package()},
        "annotations": {labels::OBJECT: labels::object_name(id), labels::HOOK_RUN: "helm"},
    });
    let writers = managed_fields::writers(live).map(|(manager, _)| manager);
    let managers =
        writers.filter(|it| managed_fields::is_installer(it) && !it.starts_with("kubectl"));
    (labels::annotation(live, HOOK).is_some() && OwnerLabel::read(id, live) == OwnerLabel::Absent)
        .then(|| FieldTransfer {
            managers: managers.map(Into::into).collect(),
            is_of_chart: true,
            patch: Some(patch),
        })
}

/// Whether a Job or a Pod has run to its end. Any other hook has, once it exists.
pub fn outcome(live: &Value) -> Progress {
    let id = ObjectId::from_body(live);
    let waiting = || {
        Progress::Waiting(format!(
            "waiting for the hook {id} to finish (`{}` shows its log; if it never ends, delete it to run it again, or set spec.hooks to Skip)",
            log_command(&id)
        ))
    };
    if id.is(kinds::POD) {
        return match text(&live["status"]["phase"]) {
            "Succeeded" => Progress::Done,
            "Failed" => Progress::Failed(format!("the hook {id} has failed")),
            _ => waiting(),
        };
    }
    if !id.is(kinds::JOB) {
        return Progress::Done;
    }
    match Rollout::from_body(live).pending {
        None => Progress::Done,
        Some(Pending::Failed(_)) => Progress::Failed(format!("the hook {id} has failed")),
        Some(_) => waiting(),
    }
}

fn log_command(hook: &ObjectId) -> String {
    let namespace = hook.namespace.as_deref().unwrap_or_default();
    format!("kubectl logs -n {namespace} {}/{}", hook.kind.to_lowercase(), hook.name)
}

impl Hooks {
    /// `live` has the objects of the hooks that exist. `starts` is true for the first plan of a
    /// transition, which the status does not count yet.
    pub fn new(
        subscription: &Subscription,
        status: &SubscriptionStatus,
        (operation, starts): (Operation, bool),
        hooks: &[Hook],
        live: &BTreeMap<ObjectId, Value>,
    ) -> Self {
        if subscription.spec.hooks == Some(HookPolicy::Skip) {
            return Self::default();
        }
        let ObjectMeta { uid, generation, .. } = &subscription.metadata;
        let refresh = labels::annotation(&subscription.metadata, labels::REFRESH);
        let attempt = Digest::sha256(json::to_value(&(generation, refresh)).to_string()).short();
        let transition = status.hooks.transition.saturating_add(starts.into());
        let ended = if starts { &[] } else { &status.hooks.ended[..] };
        let mut runs = Vec::new();
        for event in operation.events() {
            let name = format!("{}/{transition}/{event}", uid.as_deref().unwrap_or_default());
            for mut hook in hooks.iter().filter(|hook| hook.runs_on(event)).cloned() {
                hook.0.set_annotation(labels::HOOK_RUN, &name);
                hook.0.set_annotation(labels::HOOK_ATTEMPT, &attempt);
                let own = live
                    .get(hook.0.id())
                    .filter(|it| it["metadata"]["annotations"][labels::HOOK_RUN] == name);
                let recorded = ended
                    .iter()
                    .find(|it| it.event == event.to_string() && it.object == *hook.0.id());
                let state = State::new(recorded, own, &attempt);
                runs.push(HookRun { event, hook, state, is_live: own.is_some() });
            }
        }
        let live = live.iter().map(|(id, body)| (id.clone(), json::metadata(body))).collect();
        Self { subscription: subscription.name().into(), runs, live }
    }

    /// What `status.hooks.ended` must hold before the plan runs.
    pub fn ended(&self) -> Vec<HookResult> {
        let result = |run: &HookRun| {
            let failed_attempt = match &run.state {
                State::Due | State::Running => return None,
                State::Succeeded => None,
                State::Failed { attempt } => Some(attempt.clone()),
            };
            Some(HookResult {
                event: run.event.to_string(),
                object: run.id().clone(),
                failed_attempt,
            })
        };
        self.runs.iter().filter_map(result).collect()
    }

    /// The objects that are yet to be created or waited for.
    pub fn unfinished(&self) -> impl Iterator<Item = &Hook> {
        self.runs.iter().filter(|run| run.state != State::Succeeded).map(|run| &run.hook)
    }

    pub fn is_pending(&self, is_chosen: fn(HookEvent) -> bool) -> bool {
        self.runs.iter().any(|run| is_chosen(run.event) && run.state != State::Succeeded)
    }

    /// Whether an object was created for an event that is not over.
    pub fn is_using(&self, id: &ObjectId) -> bool {
        self.runs.iter().any(|run| run.id() == id && run.is_live && !self.is_over(run.event))
    }

    pub fn exists(&self, id: &ObjectId) -> bool {
        self.live.contains_key(id)
    }

    /// The objects of others that a hook would replace. What Helm's own hooks have left is nobody's.
    pub fn taken(&self, package: &str) -> impl Iterator<Item = (&ObjectId, &ObjectMeta)> {
        let existing = self.unfinished().filter_map(|hook| self.live.get_key_value(hook.0.id()));
        existing.filter(move |(id, live)| match OwnerLabel::read(id, live).package() {
            Some(owner) => owner != package,
            None => labels::annotation(live, HOOK).is_none(),
        })
    }

    pub fn add_deletions(&self, request: &mut DeletionRequest) {
        let live = |run: &HookRun| self.live.get_key_value(run.id());
        request.add(Purpose::Rerun, self.runs.iter().filter(|run| run.replaces()).filter_map(live));
        request.add(
            Purpose::Cleanup,
            self.runs.iter().filter(|run| self.is_used_up(run)).filter_map(live),
        );
    }

    /// Adds the steps of the chosen events. If a hook has yet to end, the reconcile ends after them.
    pub(super) fn add_steps(
        &self,
        is_chosen: fn(HookEvent) -> bool,
        analysis: &Analysis,
        plan: &mut Plan,
    ) {
        let runs = || self.runs.iter().filter(|run| is_chosen(run.event));
        let used_up: Vec<&ObjectId> =
            runs().filter(|run| self.is_used_up(run)).map(HookRun::id).collect();
        let cleanup = analysis.approve(|it| used_up.contains(&it.id()) && !it.is_terminating());
        plan.steps.extend(cleanup.map(Step::Delete));
        for run in runs() {
            match &run.state {
                State::Succeeded => {}
                State::Failed { .. } => plan.steps.push(Step::Fail(self.failure(run))),
                State::Running => plan.steps.push(Step::AwaitHook(run.id().clone())),
                State::Due => plan.steps.extend(self.start(run, analysis)),
            }
        }
        if self.is_pending(is_chosen) {
            plan.steps.push(Step::Recheck);
        }
    }

    /// An earlier object that may hold data is updated instead of being deleted.
    fn start(&self, run: &HookRun, analysis: &Analysis) -> Vec<Step> {
        let (id, mut steps) = (run.id(), Vec::new());
        let mut earlier = self.live.get_key_value(id);
        if let Some(old @ (_, live)) = earlier {
            let deletion =
                analysis.approve(|it| run.replaces() && it.id() == id && !it.is_terminating());
            if deletion.is_some() || live.deletion_timestamp.is_some() {
                steps.extend(deletion.map(Step::Delete));
                steps.push(Step::AwaitGone(vec![ObjectUid::from_live(old)]));
                earlier = None;
            } else if run.hook.is_awaited() {
                return vec![Step::Fail(format!(
                    "the {} hook {id} cannot run, as oplift may not delete the one from before; delete that yourself",
                    run.event
                ))];
            } else if id.is(kinds::SECRET) {
                steps.push(Step::Save(id.clone()));
            }
        }
        let object = drift::with_applied_hash(run.hook.0.clone(), earlier.map(|(_, live)| live));
        steps.push(Step::RunHook { object, exists: earlier.is_some() });
        steps.extend(run.hook.is_awaited().then(|| Step::AwaitHook(id.clone())));
        steps
    }

    /// A Job's account has to outlive the Job, so nothing that succeeded goes before the event is over.
    fn is_used_up(&self, run: &HookRun) -> bool {
        run.is_live
            && match run.state {
                State::Succeeded => run.hook.is_deleted_on_success() && self.is_over(run.event),
                State::Failed { .. } => run.hook.is_deleted_on_failure(),
                State::Due | State::Running => false,
            }
    }

    fn is_over(&self, event: HookEvent) -> bool {
        self.runs.iter().all(|run| run.event != event || run.state == State::Succeeded)
    }

    /// It quotes nothing of the hook's pods, since their messages may hold values.
    fn failure(&self, run: &HookRun) -> String {
        let (id, event) = (run.id(), run.event);
        let log = log_command(id);
        let note = if run.hook.is_deleted_on_failure() {
            " while it runs, as the chart then deletes it"
        } else {
            ""
        };
        format!(
            "the {event} hook {id} has failed; `{log}` shows its log{note}. To run it again, edit the spec or run `{}`. To go on without hooks, set spec.hooks to Skip",
            labels::refresh_command(&self.subscription)
        )
    }
}

impl HookRun {
    fn id(&self) -> &ObjectId {
        self.hook.0.id()
    }

    fn replaces(&self) -> bool {
        self.state == State::Due && self.hook.replaces_earlier()
    }
}

impl State {
    /// A failure counts only for the attempt that it happened in.
    fn new(recorded: Option<&HookResult>, live: Option<&Value>, attempt: &str) -> Self {
        let failed = || Self::Failed { attempt: attempt.into() };
        match (recorded.map(|it| it.failed_attempt.as_deref()), live.map(|it| (outcome(it), it))) {
            (Some(None), _) | (_, Some((Progress::Done, _))) => Self::Succeeded,
            (Some(Some(earlier)), _) if earlier == attempt => failed(),
            (_, Some((Progress::Failed(_), live)))
                if live["metadata"]["annotations"][labels::HOOK_ATTEMPT] == attempt =>
            {
                failed()
            }
            (_, Some((Progress::Waiting(_), _))) => Self::Running,
            (_, Some((Progress::Failed(_), _)) | None) => Self::Due,
        }
    }
}

pub(super) fn is_pre(event: HookEvent) -> bool {
    matches!(event, HookEvent::Pre(_))
}

pub(super) fn is_post(event: HookEvent) -> bool {
    matches!(event, HookEvent::Post(_))
}

#[cfg(test)]
mod tests {
    use oplift_api::SubscriptionSpec;
    use oplift_format::testing::objects;
    use serde_json::json;

    use super::*;

    /// An upgrade with an account and a Job, against the objects that its plans have created.
    struct Upgrade {
        subscription: Subscription,
        status: SubscriptionStatus,
        live: BTreeMap<ObjectId, Value>,
    }

    impl Upgrade {
        fn new() -> Self {
            let subscription = Subscription::new("db", SubscriptionSpec::default());
            Self { subscription, status: SubscriptionStatus::default(), live: BTreeMap::new() }
        }

        fn hooks(&self) -> Hooks {
            let annotations = "{helm.sh/hook: 'pre-install, pre-upgrade', helm.sh/hook-delete-policy: hook-succeeded}";
            let mut hooks: Vec<Hook> = [("batch/v1", "Job"), ("v1", "ServiceAccount")]
                .map(|(api, kind)| format!("{{apiVersion: {api}, kind: {kind}, metadata: {{name: a, namespace: db, annotations: {annotations}}}}}"))
                .map(|text| Hook(objects(&text).remove(0)))
                .into();
            hooks.sort_by_key(Hook::order);
            Hooks::new(
                &self.subscription,
                &self.status,
                (Operation::Upgrade, false),
                &hooks,
                &self.live,
            )
        }

        /// Plans, records and creates as the controller does, and returns the kinds that it created.
        fn reconcile(&mut self) -> (Vec<String>, Option<Step>) {
            let (hooks, mut plan, mut created) = (self.hooks(), Plan::default(), Vec::new());
            hooks.add_steps(is_pre, &Analysis::default(), &mut plan);
            self.status.hooks.ended = hooks.ended();
            for step in plan.steps {
                let Step::RunHook { object, .. } = step else { return (created, Some(step)) };
                created.push(object.id().kind.clone());
                self.live.insert(object.id().clone(), object.into_body());
            }
            (created, None)
        }

        fn end_job(&mut self, condition: &str) {
            let job = self.live.values_mut().find(|it| it["kind"] == "Job").unwrap();
            job["status"] = json!({"conditions": [{"type": condition, "status": "True"}]});
        }

        fn used_up(&self) -> usize {
            let hooks = self.hooks();
            hooks.runs.iter().filter(|run| hooks.is_used_up(run)).count()
        }
    }

    #[test]
    fn a_hook_runs_once_in_a_transition_and_its_account_outlives_it() {
        let mut upgrade = Upgrade::new();
        assert_eq!(upgrade.reconcile().0, ["ServiceAccount", "Job"]);
        assert!(
            matches!(upgrade.reconcile(), (created, Some(Step::AwaitHook(_))) if created.is_empty())
        );
        assert_eq!(upgrade.used_up(), 0);

        upgrade.end_job("Complete");
        assert_eq!(upgrade.reconcile(), (vec![], None));
        assert_eq!(upgrade.used_up(), 2);
        upgrade.live.clear();
        assert_eq!(upgrade.reconcile(), (vec![], None));
    }

    #[test]
    fn a_failed_hook_runs_again_only_after_an_edit_and_can_be_skipped() {
        let mut upgrade = Upgrade::new();
        upgrade.reconcile();
        upgrade.end_job("Failed");
        let (_, Some(Step::Fail(message))) = upgrade.reconcile() else { panic!("it goes on") };
        assert!(message.contains("`kubectl logs -n db job/a`"), "{message}");

        upgrade.live.retain(|id, _| id.kind != "Job");
        assert!(matches!(upgrade.reconcile().1, Some(Step::Fail(_))));
        upgrade.subscription.metadata.generation = Some(2);
        assert_eq!(upgrade.reconcile().0, ["Job"]);

        upgrade.subscription.spec.hooks = Some(HookPolicy::Skip);
        assert_eq!(upgrade.reconcile(), (vec![], None));
    }

    #[test]
    fn a_hook_that_never_ends_is_left_as_advised() {
        let mut upgrade = Upgrade::new();
        upgrade.reconcile();
        let job = upgrade.live.values().find(|it| it["kind"] == "Job").unwrap();
        let Progress::Waiting(message) = outcome(job) else { panic!("it has ended") };
        for advice in
            ["`kubectl logs -n db job/a`", "delete it to run it again", "spec.hooks to Skip"]
        {
            assert!(message.contains(advice), "{message}");
        }
        upgrade.live.retain(|id, _| id.kind != "Job");
        assert_eq!(upgrade.reconcile().0, ["Job"]);
        upgrade.subscription.spec.hooks = Some(HookPolicy::Skip);
        assert_eq!(upgrade.reconcile(), (vec![], None));
    }
}
