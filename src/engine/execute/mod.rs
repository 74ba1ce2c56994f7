//! The one executor. It writes nothing that is not a step of the plan.
//!
//! It runs steps until one has to wait, and never waits for long: the caller plans again when
//! something has changed.

mod adoption;
mod delete;
mod migrate;
mod namespace;
mod waits;
mod write;

use oplift_api::{Finding, ObjectId};
use oplift_core::{
    plan::{Action, Plan, Progress, Step},
    seen::SeenVersions,
};
use serde::Serialize;

use super::{Engine, read::readiness, subscriptions::SubscriptionCache};
use crate::client::{ApplyMode, Client, Error, oplift_kinds};

pub struct Executor<'a> {
    client: &'a Client,
    subscriptions: &'a SubscriptionCache,
    /// Whose plan it is, for the log.
    subscription: &'a str,
    is_uninstall: bool,
    /// The versions of what was applied, and of what was seen rolled out.
    pub seen: SeenVersions,
    /// What was noticed on the way, such as a namespace that is not empty.
    pub findings: Vec<Finding>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub enum Execution {
    Done,
    Waiting(String),
    /// Waiting for something that only the running operator can do.
    WaitingForOperator(String),
    /// An uninstall stopped, because oplift's own CRD is being deleted.
    Abandoned,
}

impl From<Execution> for Progress {
    fn from(execution: Execution) -> Self {
        match execution {
            Execution::Waiting(what) | Execution::WaitingForOperator(what) => Self::Waiting(what),
            Execution::Done | Execution::Abandoned => Self::Done,
        }
    }
}

impl<'a> Executor<'a> {
    pub fn new(engine: &'a Engine, subscription: &'a str) -> Self {
        Self {
            client: &engine.client,
            subscriptions: &engine.subscriptions,
            subscription,
            is_uninstall: false,
            seen: SeenVersions::default(),
            findings: Vec::new(),
        }
    }

    /// Deleting oplift's CRD deletes every Subscription, and that must not uninstall anything. So
    /// this executor looks at the CRD again before each destructive step.
    pub fn for_uninstall(self) -> Self {
        Self { is_uninstall: true, ..self }
    }

    pub async fn run(&mut self, plan: &Plan) -> Result<Execution, Error> {
        log(self.subscription, plan);
        for step in &plan.steps {
            if self.is_uninstall
                && step.is_destructive()
                && oplift_kinds::is_subscription_crd_being_deleted(self.client).await?
            {
                return Ok(Execution::Abandoned);
            }
            if let Progress::Waiting(what) = self.run_step(plan, step).await? {
                return Ok(match step {
                    Step::AwaitFinalizers(_) | Step::EndConversion(_) => {
                        Execution::WaitingForOperator(what)
                    }
                    _ => Execution::Waiting(what),
                });
            }
        }
        Ok(Execution::Done)
    }

    async fn run_step(&mut self, plan: &Plan, step: &Step) -> Result<Progress, Error> {
        let (client, seen) = (self.client, &mut self.seen);
        let done = |()| Progress::Done;
        match step {
            Step::Create(object) => {
                write::apply(client, object, ApplyMode::Create, seen).await.map(done)
            }
            Step::Update(object) => {
                write::apply(client, object, ApplyMode::Update, seen).await.map(done)
            }
            Step::Recreate(object, old) => write::recreate(client, object, old, seen).await,
            Step::Subscribe(provider) => write::subscribe(client, provider).await.map(done),
            Step::ReplaceSpec(crd) => write::replace_spec(client, crd).await.map(done),
            Step::RemoveOwnerRefs { object, owners } => {
                write::remove_owners(client, object, owners).await.map(done)
            }

            Step::Migrate(migrations) => migrate::run(client, migrations).await,
            Step::RestoreSchema(crd) => migrate::restore_schema(client, &crd.name).await.map(done),
            Step::EndConversion(crd) => migrate::end_conversion(client, crd).await,

            Step::Delete(targets) => delete::all(client, targets).await.map(done),
            Step::DeleteCrd(crd, target) => delete::crd_if_unused(client, crd, target).await,
            Step::DeleteNamespace(id) => {
                namespace::delete_if_empty(client, self.subscriptions, id, &mut self.findings).await
            }

            Step::OrphanOlmOwners { package, owners } => {
                adoption::orphan_olm_owners(client, package, owners).await
            }
            Step::TakeOver(transfers) => adoption::take_over(client, transfers).await.map(done),
            Step::ReleaseOlmOwners(owners) => {
                adoption::release_olm_owners(client, owners).await.map(done)
            }

            Step::Recheck => Ok(Progress::Waiting("checking the stored resources again".into())),
            Step::AwaitServed(crds) => waits::served(client, crds).await,
            Step::AwaitReady(ids) if plan.writes().any(|object| ids.contains(object.id())) => {
                waits::rolled_out(client, ids, seen).await
            }
            Step::AwaitReady(ids) => readiness::check(client, ids).await,
            Step::AwaitConversion(crd) => waits::converting(client, crd).await,
            Step::AwaitFinalizers(targets) | Step::AwaitGone(targets) => {
                waits::gone(client, targets).await
            }
            Step::AwaitPodsGone(workloads) => waits::pods_gone(client, workloads).await,
            Step::AwaitNoDependents { crds, owners } => {
                waits::no_dependents(client, crds, owners).await
            }
            Step::AwaitNoWebhooks(matcher) => waits::no_webhooks(client, matcher).await,
        }
    }
}

/// The tests compare these lines with the API server's audit log.
fn log(subscription: &str, plan: &Plan) {
    #[derive(Serialize)]
    struct LoggedStep {
        action: Action,
        #[serde(flatten)]
        object: ObjectId,
    }
    let steps = || {
        let steps =
            plan.actions().into_iter().map(|(action, object)| LoggedStep { action, object });
        oplift_api::json::to_value(&steps.collect::<Vec<_>>()).to_string()
    };
    tracing::debug!(target: "oplift::plan", subscription, steps = steps(), "executing a plan");
}
