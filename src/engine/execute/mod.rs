//! The one executor. It writes nothing that is not a step of the plan.
//!
//! It runs steps until one has to wait, and never waits for long: the caller plans again when
//! something has changed.

mod adoption;
mod delete;
mod migrate;
mod owners;
mod saver;
mod stored_values;
mod waits;
mod write;

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use futures::future::join_all;
use oplift_api::{self as api, Finding, ObjectId};
use oplift_core::{
    plan::{Action, Plan, Progress, Step},
    seen::SeenVersions,
};
use oplift_format::{chart::Redactor, object::Object};
use serde::Serialize;

use self::saver::Saver;
use super::{
    Engine,
    backup::{Backups, Saved},
    read::{PARALLEL_REQUESTS, readiness},
};
use crate::client::{ApplyMode, Client, Error};

/// After the run has changed the cluster for this long, a deletion is analyzed again before it is made.
const ANALYSIS_LIFETIME: Duration = Duration::from_secs(1);
const RECHECK: &str = "checking the cluster again before the next step";

pub struct Executor<'a> {
    client: &'a Client,
    /// Whose plan it is, for the log.
    subscription: &'a str,
    is_uninstall: bool,
    saver: Saver<'a>,
    /// The versions of what was applied, and of what was seen rolled out.
    pub seen: SeenVersions,
    /// The objects that were created or updated.
    pub written: BTreeSet<ObjectId>,
    /// What was noticed on the way, such as a namespace that does not go.
    pub findings: Vec<Finding>,
    /// Hides a chart's values in what pods report.
    pub redactor: Redactor,
}

#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub enum Execution {
    Done,
    Waiting(String),
    /// Kubernetes has given up on what a step waits for.
    Failed(String),
    /// Waiting for something that only the running operator can do.
    WaitingForOperator(String),
    /// An uninstall stopped, because oplift's own CRD is being deleted.
    Abandoned,
}

impl From<Execution> for Progress {
    fn from(execution: Execution) -> Self {
        match execution {
            Execution::Waiting(what) | Execution::WaitingForOperator(what) => Self::Waiting(what),
            Execution::Failed(cause) => Self::Failed(cause),
            Execution::Done | Execution::Abandoned => Self::Done,
        }
    }
}

impl<'a> Executor<'a> {
    /// `before` says in each backup what it was made for, such as the version that is installed.
    pub fn new(engine: &'a Engine, subscription: &'a str, before: &'a str) -> Self {
        let (client, namespace) = (&engine.client, &engine.namespace);
        Self {
            client,
            subscription,
            is_uninstall: false,
            saver: Saver::new(Backups { client, namespace, subscription, before }),
            seen: SeenVersions::default(),
            written: BTreeSet::new(),
            findings: Vec::new(),
            redactor: Redactor::default(),
        }
    }

    /// Deleting oplift's CRD deletes every Subscription, and that must not uninstall anything. So
    /// this executor looks at the CRD again before each destructive step.
    pub fn for_uninstall(engine: &'a Engine, subscription: &'a str) -> Self {
        Self { is_uninstall: true, ..Self::new(engine, subscription, "uninstall") }
    }

    /// The backups that were written, also by a run that failed.
    pub fn take_backups(&self) -> Vec<Saved> {
        self.saver.take()
    }

    pub async fn run(&mut self, plan: &Plan) -> Result<Execution, Error> {
        log_steps(self.subscription, || plan.actions());
        let mut first_change: Option<Instant> = None;
        let mut is_prepared = false;
        for steps in plan.step_groups() {
            let [step] = steps else {
                self.apply_concurrently(steps).await?;
                first_change.get_or_insert_with(Instant::now);
                continue;
            };
            if self.is_uninstall
                && step.is_destructive()
                && self.client.is_crd_being_deleted(api::SUBSCRIPTION).await?
            {
                return Ok(Execution::Abandoned);
            }
            if let Some(deletion) = step.deletion() {
                if first_change.is_some_and(|time| time.elapsed() > ANALYSIS_LIFETIME) {
                    return Ok(Execution::Waiting(RECHECK.into()));
                }
                if !is_prepared
                    && let Progress::Waiting(what) =
                        delete::prepare(self.client, &self.saver, deletion.side_effects()).await?
                {
                    return Ok(Execution::Waiting(what));
                }
                is_prepared = true;
            }
            let mut progress = self.run_guarded(plan, step).await?;
            if matches!(step, Step::AwaitReady(_)) {
                progress = progress.redacted(&self.redactor);
            }
            match (progress, step) {
                (Progress::Done, _) => {}
                (Progress::Failed(cause), _) => return Ok(Execution::Failed(cause)),
                (
                    Progress::Waiting(what),
                    Step::AwaitFinalizers(_) | Step::AwaitConversion(_) | Step::EndConversion(_),
                ) => {
                    return Ok(Execution::WaitingForOperator(what));
                }
                (Progress::Waiting(what), _) => return Ok(Execution::Waiting(what)),
            }
            self.written.extend(step.written().map(|object| object.id().clone()));
            // The next plan does not repeat these, so planning again always gets further.
            if matches!(
                step,
                Step::Create(_)
                    | Step::Update(_)
                    | Step::Recreate(..)
                    | Step::RunHook { .. }
                    | Step::Delete(_)
                    | Step::AwaitFinalizers(_)
            ) {
                first_change.get_or_insert_with(Instant::now);
            }
        }
        Ok(Execution::Done)
    }

    /// No request is cancelled when another fails, so that none takes effect after the run has ended.
    async fn apply_concurrently(&mut self, steps: &[Step]) -> Result<(), Error> {
        for steps in steps.chunks(PARALLEL_REQUESTS) {
            let objects: Vec<&Object> = steps.iter().filter_map(Step::written).collect();
            let requests = (steps.iter().zip(&objects))
                .map(|(step, object)| write::apply(self.client, object, apply_mode(step)));
            let results = join_all(requests.collect::<Vec<_>>()).await;
            for (object, result) in objects.iter().zip(&results) {
                if let Ok(applied) = result {
                    self.seen.note(object.id(), applied);
                    self.written.insert(object.id().clone());
                }
            }
            results.into_iter().try_for_each(|result| result.map(drop))?;
        }
        Ok(())
    }

    async fn run_guarded(&mut self, plan: &Plan, step: &Step) -> Result<Progress, Error> {
        let Self { client, saver, seen, findings, .. } = self;
        let run = Box::pin(run_step(client, saver, seen, findings, plan, step));
        let narrowed: Vec<_> =
            plan.narrowings.iter().filter(|it| step.changes_schema_of(&it.crd)).collect();
        if narrowed.is_empty() {
            return run.await;
        }
        Box::pin(stored_values::guard(client, saver, plan, &narrowed, run)).await
    }
}

async fn run_step(
    client: &Client,
    saver: &Saver<'_>,
    seen: &mut SeenVersions,
    findings: &mut Vec<Finding>,
    plan: &Plan,
    step: &Step,
) -> Result<Progress, Error> {
    let done = |()| Progress::Done;
    match step {
        Step::Create(object) | Step::Update(object) | Step::RunHook { object, .. } => {
            seen.note(object.id(), &write::apply(client, object, apply_mode(step)).await?);
            Ok(Progress::Done)
        }
        Step::Recreate(object, old) => write::recreate(client, object, old, seen).await,
        Step::RetainClaims(id) => write::retain_claims(client, id).await,
        Step::Subscribe(provider) => write::subscribe(client, provider).await.map(done),
        Step::ReplaceSpec(crd) => write::replace_spec(client, crd).await.map(done),
        Step::ClearConflicts(id, patch) => {
            write::clear_conflicts(client, id, patch).await.map(done)
        }
        Step::ClaimFields(id, metadata) => {
            write::claim_fields(client, id, metadata).await.map(done)
        }
        Step::Relabel(object) => write::relabel(client, object).await.map(done),
        Step::Save(id) => saver.save(&[id.clone()].into()).await.map(done),
        Step::Attach(detached) => owners::attach(client, detached).await.map(done),
        Step::RemoveOwnerRefs { object, owners } => {
            owners::remove(client, object, owners).await.map(done)
        }

        Step::StoreDefaults(check) => {
            stored_values::store_defaults(client, saver, check).await.map(done)
        }
        Step::Migrate(migrations) => migrate::run(client, migrations).await,
        Step::RestoreSchema(crd) => migrate::restore_schema(client, &crd.name).await.map(done),
        Step::EndConversion(crd) => migrate::end_conversion(client, crd).await,

        Step::RemoveWebhooks(caller) => delete::webhooks(client, caller).await.map(done),
        Step::Delete(deletion) => delete::all(client, deletion).await,
        Step::DeleteCrd(crd, deletion) => delete::crd_if_unused(client, crd, deletion).await,

        Step::OrphanOlmOwners { package, owners } => {
            adoption::orphan_olm_owners(client, package, owners).await
        }
        Step::TakeOver(transfers) => adoption::take_over(client, transfers).await.map(done),
        Step::ReleaseOlmOwners(owners) => {
            adoption::release_olm_owners(client, owners).await.map(done)
        }

        Step::AwaitHook(id) => waits::hook(client, id, seen).await,
        Step::PrepareDeletion(_) => Ok(Progress::Done),
        Step::Fail(cause) => Ok(Progress::Failed(cause.clone())),

        Step::Recheck => Ok(Progress::Waiting(RECHECK.into())),
        Step::Pause(cause) => Ok(Progress::Waiting(cause.clone())),
        Step::AwaitServed(crds) => waits::served(client, crds).await,
        Step::AwaitReady(ids) if plan.writes().any(|object| ids.contains(object.id())) => {
            waits::rolled_out(client, ids, seen).await
        }
        Step::AwaitReady(ids) => readiness::check(client, ids).await,
        Step::AwaitCaBundles(awaited) => readiness::ca_bundles(client, awaited).await,
        Step::AwaitConversion(crd) => waits::converting(client, crd).await,
        Step::AwaitFinalizers(targets) | Step::AwaitGone(targets) => {
            waits::gone(client, targets).await
        }
        Step::AwaitPodsGone(workloads) => waits::pods_gone(client, workloads).await,
        Step::AwaitNamespacesGone(namespaces) => {
            waits::namespaces_gone(client, namespaces, findings).await
        }
        Step::AwaitNoCallers(matcher) => waits::no_callers(client, matcher).await,
    }
}

fn apply_mode(step: &Step) -> ApplyMode {
    match step {
        Step::Create(_) | Step::RunHook { exists: false, .. } => ApplyMode::Create,
        _ => ApplyMode::Update,
    }
}

/// The tests compare these lines with the API server's audit log.
pub fn log_steps(subscription: &str, actions: impl Fn() -> Vec<(Action, ObjectId)>) {
    #[derive(Serialize)]
    struct LoggedStep {
        action: Action,
        #[serde(flatten)]
        object: ObjectId,
    }
    let steps = || {
        let steps = actions().into_iter().map(|(action, object)| LoggedStep { action, object });
        oplift_api::json::to_value(&steps.collect::<Vec<_>>()).to_string()
    };
    tracing::debug!(target: "oplift::plan", subscription, steps = steps(), "executing a plan");
}
