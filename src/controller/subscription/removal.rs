//! Executes the intents that remove something: a tenant's instance, the operator, or an adoption.

use jiff::Timestamp;
use oplift_api::{Check, Reason, Subscription, UninstallPolicy, conditions::StatusMessage};
use oplift_core::{
    decide::{Intent, Observation},
    plan::{Action, Plan},
    status::{Event, Outcome, PendingRemoval, record},
};

use super::{backups, blocker_watch, claim, failure::Failure, install_plans, status_writer};
use crate::{
    client,
    controller::context::Context,
    engine::{
        self, Engine, backup,
        execute::{Execution, Executor},
        plan::{self, Block, CheckedPlan},
    },
};

pub enum UninstallProgress {
    /// The Subscription has been released, and the API server deletes it.
    Done,
    Waiting(StatusMessage),
    /// Only the running operator can finish what has been started.
    WaitingForOperator(StatusMessage),
    Blocked(Block),
    /// The operator is not repaired meanwhile, since a hook may have stopped it.
    HookFailed(StatusMessage),
    /// A step failed while resources are left, whose webhooks may need the operator.
    FailedWithResources(Failure),
}

/// Returns why the instance is still there, if it is.
pub async fn remove_tenant(
    context: &Context,
    observed: &mut Observation,
    outcome: &mut Outcome,
    intent: &Intent,
    tenant: &str,
) -> Result<Option<PendingRemoval>, Failure> {
    let pending = |cause, needs_operator| {
        Ok(Some(PendingRemoval { tenant: tenant.into(), cause, needs_operator }))
    };
    let checked = plan::for_intent(&context.engine, observed, intent, Timestamp::now()).await?;
    if let Some(block) = checked.block {
        outcome.note_api_error(block.api_error);
        return pending(block.cause, true);
    }
    match execute(context, observed, &checked.plan).await? {
        Execution::WaitingForOperator(what) => pending(Reason::Finalizing.with_message(what), true),
        Execution::Waiting(what) | Execution::Failed(what) => {
            let message = format!("removing the tenant {tenant}: {what}");
            pending(Reason::Uninstalling.with_message(message), false)
        }
        Execution::Abandoned => Ok(None),
        Execution::Done => {
            record::remove_tenant(&mut observed.status, &checked.removed.inventory);
            status_writer::store(context, observed).await.map_err(Failure::Fatal)?;
            let result = match observed.uninstall_policy() {
                UninstallPolicy::Orphan => "left running",
                _ => "removed",
            };
            let message = format!("the instance in {tenant} is {result}");
            let event = Event::Normal(Reason::Uninstalled.with_message(message));
            context.events.record(&observed.subscription, event).await;
            Ok(None)
        }
    }
}

/// For [`Intent::Uninstall`] and [`Intent::AbandonAdoption`].
pub async fn uninstall(
    context: &Context,
    observed: &mut Observation,
    intent: &Intent,
) -> Result<UninstallProgress, Failure> {
    let CheckedPlan { plan, block, removed, .. } =
        plan::for_intent(&context.engine, observed, intent, Timestamp::now()).await?;
    if let Some(block) = block {
        blocker_watch::start(context, &observed.subscription, block.resource.as_ref()).await;
        return Ok(UninstallProgress::Blocked(block));
    }
    let has_new_hooks = !plan.inventory.is_subset(&observed.status.inventory);
    observed.status.inventory.extend(plan.inventory.iter().cloned());
    if record::hooks(&mut observed.status, &plan) || has_new_hooks {
        status_writer::store(context, observed).await.map_err(Failure::Fatal)?;
    }
    let subscription = &observed.subscription;
    let execution = match execute(context, observed, &plan).await {
        Err(error) if !removed.resources.is_empty() => {
            return Ok(UninstallProgress::FailedWithResources(error.into()));
        }
        execution => execution?,
    };
    let is_left_running = execution == Execution::Abandoned
        || matches!(intent, Intent::Uninstall(UninstallPolicy::Orphan) | Intent::AbandonAdoption);
    let result = match execution {
        Execution::Failed(cause) => {
            return Ok(UninstallProgress::HookFailed(Reason::RolloutFailed.with_message(cause)));
        }
        Execution::Waiting(what) => {
            return Ok(UninstallProgress::Waiting(Reason::Uninstalling.with_message(what)));
        }
        Execution::WaitingForOperator(what) => {
            let mut resources = removed.resources.iter();
            let terminating = resources.find(|(_, live)| live.deletion_timestamp.is_some());
            blocker_watch::start(context, subscription, terminating.map(|(id, _)| id)).await;
            return Ok(UninstallProgress::WaitingForOperator(
                Reason::Finalizing.with_message(what),
            ));
        }
        Execution::Abandoned => {
            "oplift's CRD is being deleted, so what is left of the operator stays"
        }
        Execution::Done => describe_result(intent),
    };

    // A later Subscription takes a running operator up from its stored rendering.
    let is_chart = subscription.spec.uploaded_chart.is_some()
        || observed.status.current().is_some_and(|it| it.chart.is_some());
    if is_chart && !is_left_running {
        delete_stored_charts(context, subscription).await?;
    }
    install_plans::delete_all(context.client(), subscription.name()).await?;
    claim::release(context, &mut observed.subscription).await?;
    let event = Event::Normal(Reason::Uninstalled.with_message(result));
    context.events.record(&observed.subscription, event).await;
    Ok(UninstallProgress::Done)
}

async fn delete_stored_charts(
    context: &Context,
    subscription: &Subscription,
) -> Result<(), client::Error> {
    let Engine { client, namespace, charts, .. } = &context.engine;
    let stored = charts.list(subscription).await?;
    let saved = backup::save_values(client, namespace, subscription.name(), &stored).await?;
    backups::report(context, subscription, saved).await;
    charts.delete(stored.secrets.iter().collect()).await
}

/// Reports what stays when the plan is done, and also when it has detached something: later plans no
/// longer reach that.
async fn execute(
    context: &Context,
    observed: &Observation,
    plan: &Plan,
) -> Result<Execution, engine::Error> {
    let subscription = &observed.subscription;
    let mut executor = Executor::for_uninstall(&context.engine, subscription.name());
    let execution = executor.run(plan).await;
    backups::report(context, subscription, executor.take_backups()).await;
    let execution = match execution {
        Err(error) => return Err(without_values(&context.engine, observed, error).await),
        Ok(execution) => execution,
    };
    if execution == Execution::Done
        || plan.actions().iter().any(|(action, _)| *action == Action::Keep)
    {
        for finding in plan
            .findings
            .iter()
            .chain(&executor.findings)
            .filter(|it| !it.is(Check::Volume) && !it.is(Check::Chart))
        {
            let event = Event::Warning(Reason::Kept.with_message(finding));
            context.events.record(subscription, event).await;
        }
    }
    Ok(execution)
}

/// The API server quotes what it refuses, such as a delete hook. The chart is read only now, since
/// an uninstall must not depend on it.
async fn without_values(
    engine: &Engine,
    observed: &Observation,
    error: client::Error,
) -> engine::Error {
    let Some(release) = observed.status.current().filter(|it| it.chart.is_some()) else {
        return error.into();
    };
    match engine.bundle(release).await {
        Ok(bundle) => engine::Error::Api(error).redacted(&bundle.redactor()),
        Err(_) => error.without_values().into(),
    }
}

fn describe_result(intent: &Intent) -> &'static str {
    match intent {
        Intent::AbandonAdoption => "the adoption was not finished, so the operator is left running",
        Intent::Uninstall(UninstallPolicy::Orphan) => "the operator is left running",
        Intent::Uninstall(UninstallPolicy::KeepData) => {
            "the operator is removed; its CRDs and resources stay"
        }
        _ => "the operator is removed",
    }
}
