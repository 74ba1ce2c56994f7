//! `oplift uninstall`.

use std::{collections::BTreeSet, path::PathBuf, time::Instant};

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::{api::core::v1::Event, apimachinery::pkg::apis::meta::v1::Time};
use kube::core::params::ListParams;
use oplift_api::{
    Class, HookPolicy, ObjectId, Reason, Subscription, SubscriptionSpec, UninstallPolicy, json,
    kinds, labels, text,
};
use oplift_core::{plan::Action, preview::Preview};
use serde_json::json;

use super::{
    Global, backup, console,
    follow::{CONTROLLER_TIMEOUT, ChangeArgs, FollowResult, POLL_INTERVAL},
    options::{self, object_name},
    value_parsers,
};
use crate::{
    client::{Client, CollectionPath, found, oplift_kinds},
    engine::{self, Engine, charts::values, preview::DryRun},
};

#[derive(clap::Args)]
pub struct Args {
    /// The Subscription
    #[arg(value_parser = object_name)]
    name: String,

    /// What becomes of custom resources and CRDs. The default is the Subscription's own policy
    #[arg(long, ignore_case = true, value_parser = value_parsers::uninstall_policy())]
    policy: Option<UninstallPolicy>,

    /// Whether a chart's delete hooks run. The default is the Subscription's own setting
    #[arg(long, ignore_case = true, value_parser = value_parsers::hook_policy())]
    hooks: Option<HookPolicy>,

    /// A new file for the resources that are deleted. The default is NAME-TIME.yaml
    #[arg(long, value_name = "FILE")]
    backup: Option<PathBuf>,

    #[command(flatten)]
    change: ChangeArgs,
}

impl Args {
    pub async fn run(self, global: &Global) -> Result<()> {
        let engine = self.change.preview.engine(global).await?;
        let (client, name) = (&engine.client, &self.name);
        let subscription = options::subscription(client, name).await?;
        let policy = self.policy.unwrap_or_else(|| subscription.spec.uninstall_policy());
        let mut deleted = as_deleted(&subscription, policy);
        deleted.spec.hooks = self.hooks.or(deleted.spec.hooks);
        let DryRun { preview, deleted_resources, .. } =
            engine::preview::dry_run(&engine, &deleted).await?;
        if policy == UninstallPolicy::Orphan {
            console::say(format_args!(
                "note: Orphan deletes Subscription {name}, and leaves the operator running"
            ));
        }
        if self.change.dry_run || preview.is_blocked() {
            return self.change.preview.print(name, preview);
        }
        if subscription.holds_package() {
            self.change.ensure_controller(client).await?;
        }
        console::say(preview.to_text(name));
        let to_save = for_the_file(&preview, &deleted_resources);
        if !self.change.yes {
            let resources = text::count(deleted_resources.len(), "custom resource");
            console::confirm(&if deleted_resources.is_empty() {
                format!("Uninstall {name}?")
            } else {
                format!("Delete {resources} and uninstall {name}?")
            })?;
        }
        // Most operators have a Secret, and that alone is no reason for a file that nobody asked for.
        if to_save.iter().any(|id| self.backup.is_some() || !id.is(kinds::SECRET)) {
            backup::write(client, &to_save, name, self.backup, backup::BackupCause::Uninstall)
                .await?;
        }
        delete(client, &subscription, &deleted.spec).await?;
        if subscription
            .status
            .iter()
            .flat_map(|it| &it.hooks.ended)
            .any(|it| it.failed_attempt.is_some())
            && subscription.is_deleting()
        {
            retry_hook(client, &subscription).await?;
        }
        // The controller sees no uninstall of a Subscription that never started.
        if !subscription.holds_package() {
            delete_uploads(&engine, &subscription).await?;
        }
        if self.change.no_wait {
            console::say(format_args!(
                "Uninstall started. Run `oplift status {name}` to follow it."
            ));
        } else if let FollowResult::Stopped(_, error) =
            self.change.follow(client, &subscription).await?
        {
            return Err(error);
        } else {
            warn_of_kept_objects(client, &subscription).await;
            console::say(format_args!("Uninstalled {name}"));
        }
        self.change.preview.output().print(&preview, String::new)
    }
}

/// The controller's backup is in the cluster, and this copy outlives that. It leaves out the CRDs and
/// namespaces, which `kubectl apply` would put back over newer ones.
fn for_the_file(preview: &Preview, resources: &BTreeSet<ObjectId>) -> BTreeSet<ObjectId> {
    let saved = preview.steps.iter().filter(|step| step.action == Action::Save);
    let saved = saved.map(|step| &step.object).filter(|id| id.class() == Class::Other);
    saved.chain(resources).cloned().collect()
}

/// The Subscription as the controller will see it.
fn as_deleted(subscription: &Subscription, policy: UninstallPolicy) -> Subscription {
    let mut deleted = subscription.clone();
    deleted.spec.uninstall.get_or_insert_default().policy = Some(policy);
    deleted.metadata.deletion_timestamp.get_or_insert_with(|| Time(Timestamp::now()));
    deleted
}

/// Sets the policy and deletes. A policy must not stay behind if the delete is refused: a later
/// delete, perhaps by a GitOps tool, would follow it.
async fn delete(
    client: &Client,
    subscription: &Subscription,
    spec: &SubscriptionSpec,
) -> Result<()> {
    let path = oplift_kinds::path::<Subscription>(subscription.name());
    let uid = subscription.metadata.uid.as_deref();
    let policy = spec.uninstall_policy();
    if policy == subscription.spec.uninstall_policy() && spec.hooks == subscription.spec.hooks {
        return Ok(client.delete_latest(&path, uid).await?);
    }
    if let Some(refusal) = client.dry_run().delete(&path).await?.refusal {
        return Err(refusal.into());
    }
    let old = json::to_value(&subscription.spec);
    let new = json::to_value(spec);
    let change = |from, to| json!({"metadata": {"uid": uid}, "spec": json::difference(from, to)});
    client.merge(&path, change(&old, &new)).await?;
    let Err(error) = client.delete_latest(&path, uid).await else { return Ok(()) };

    // The delete may have been carried out although its answer was lost.
    let put_back = async {
        match client.metadata(&path).await? {
            Some(live) if live.deletion_timestamp.is_none() => {
                let mut patch = change(&new, &old);
                patch["metadata"]["resourceVersion"] = live.resource_version.into();
                client.merge(&path, patch).await
            }
            _ => Ok(()),
        }
    };
    if let Err(cause) = put_back.await {
        console::warn(format_args!(
            "spec.uninstall.policy is now {policy:?}, and could not be put back: {cause}; correct it with `kubectl edit opsub {}`",
            subscription.name()
        ));
    }
    Err(error.into())
}

/// Returns once the controller has seen the request, so that the old failure is not taken for the answer.
async fn retry_hook(client: &Client, subscription: &Subscription) -> Result<()> {
    let (path, request) =
        (oplift_kinds::path::<Subscription>(subscription.name()), Timestamp::now().to_string());
    found(
        client.merge(&path, json!({"metadata": {"annotations": {labels::REFRESH: request}}})).await,
    )?;
    let began = Instant::now();
    while let Some(live) = options::find_subscription(client, subscription.name()).await?
        && live.status.is_some_and(|it| it.refreshed.as_ref() != Some(&request))
        && began.elapsed() < CONTROLLER_TIMEOUT
    {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Ok(())
}

/// Deletes the chart and the values that `install` has stored, unless an operator runs on them.
async fn delete_uploads(engine: &Engine, subscription: &Subscription) -> Result<()> {
    let spec = &subscription.spec;
    if spec.uploaded_chart.is_none() && !spec.values_from.iter().any(values::is_own) {
        return Ok(());
    }
    let stored = engine.charts.list(subscription).await?;
    let others = oplift_kinds::list_lenient::<Subscription>(&engine.client).await?;
    if stored.revisions.is_empty() && others.iter().all(|it| it.package() != subscription.package())
    {
        let (Engine { client, namespace, .. }, name) = (engine, subscription.name());
        if let Some(saved) = engine::backup::save_values(client, namespace, name, &stored).await? {
            console::say(format_args!(
                "Saved its values; `oplift backups {name} {}` prints them",
                saved.name
            ));
        }
        engine.charts.delete(stored.secrets.iter().collect()).await?;
    }
    Ok(())
}

/// The Subscription is gone, so its events are the only record. Not everyone may read those.
async fn warn_of_kept_objects(client: &Client, subscription: &Subscription) {
    let uid = subscription.metadata.uid.as_deref().unwrap_or_default();
    let kept =
        ListParams::default().fields(&format!("involvedObject.uid={uid},reason={}", Reason::Kept));
    let events =
        client.list::<Event>(CollectionPath::new(kinds::EVENT, Some("default")), kept).await;
    events.into_iter().flatten().filter_map(|event| event.message).for_each(console::warn);
}
