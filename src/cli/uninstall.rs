//! `oplift uninstall`.

use super::value_parsers;
use std::path::PathBuf;

use anyhow::Result;
use k8s_openapi::api::core::v1::Event;
use oplift_api::{
    self as api, Reason, Subscription, SubscriptionStatus, UninstallPolicy, kinds, text,
};
use oplift_core::{
    dependency::dependents,
    plan::uninstall::{self, UninstallState},
};
use serde_json::json;

use super::{
    Global, backup, console,
    follow::{Change, Outcome},
    forecast::as_text,
    options::{self, object_name},
};
use crate::{
    cluster::{Cluster, Route},
    pipeline::{Forecast, Pipeline},
};

#[derive(clap::Args)]
pub struct Args {
    /// The Subscription
    #[arg(value_parser = object_name)]
    name: String,

    /// What becomes of custom resources and CRDs. The default is the Subscription's own policy
    #[arg(long, ignore_case = true, value_parser = value_parsers::uninstall_policy())]
    policy: Option<UninstallPolicy>,

    /// A new file for the resources that are deleted. The default is NAME-TIME.yaml
    #[arg(long, value_name = "FILE")]
    backup: Option<PathBuf>,

    #[command(flatten)]
    change: Change,
}

impl Args {
    pub async fn run(self, global: &Global) -> Result<()> {
        let pipeline = global.pipeline().await?;
        let (cluster, name) = (&pipeline.cluster, &self.name);
        let subscription = options::subscription(cluster, name).await?;
        let policy = self.policy.unwrap_or_else(|| subscription.spec.uninstall_policy());
        let (remains, forecast) = foresee(&pipeline, &subscription, policy).await?;
        if self.change.dry_run || forecast.is_blocked() {
            return self.change.preview.print(name, forecast);
        }
        console::say(as_text(name, &forecast));
        let deletes_resources =
            matches!(policy, UninstallPolicy::DeleteAll | UninstallPolicy::DeleteIfUnused)
                && !remains.resources.is_empty();
        if !self.change.yes {
            let resources = text::count(remains.resources.len(), "custom resource");
            console::confirm(&if deletes_resources {
                format!("Delete {resources} and uninstall {name}?")
            } else {
                format!("Uninstall {name}?")
            })?;
        }
        if deletes_resources {
            backup::save(cluster, &remains.crds, name, self.backup).await?;
        }
        let route = Route::one(api::SUBSCRIPTION, None, name);
        if policy != subscription.spec.uninstall_policy() {
            let patch = json!({"metadata": {"uid": subscription.metadata.uid}, "spec": {"uninstall": {"policy": policy}}});
            cluster.patch::<Subscription>(&route, &patch).await?;
        }
        cluster.delete(&route, subscription.metadata.uid.as_deref()).await?;
        if self.change.no_wait {
            console::say(format_args!("Asked for; `oplift status {name}` shows the progress"));
        } else if let Outcome::Stopped(_, error) =
            self.change.follow(cluster, &subscription).await?
        {
            return Err(error);
        } else {
            tell_what_stays(cluster, &subscription).await;
            console::say(format_args!("Uninstalled {name}"));
        }
        self.change.preview.output().print(&forecast, String::new)
    }
}

async fn foresee(
    pipeline: &Pipeline,
    subscription: &Subscription,
    policy: UninstallPolicy,
) -> Result<(UninstallState, Forecast)> {
    let is_half_adopted =
        subscription.status.as_ref().is_some_and(SubscriptionStatus::is_half_adopted);
    if !subscription.holds_package() || is_half_adopted || policy == UninstallPolicy::Orphan {
        return Ok(Default::default());
    }
    let mut remains =
        pipeline.remains(subscription, &pipeline.known_status(subscription).await?).await?;
    let removal = pipeline.removal(&mut remains, policy).await?;
    let mut forecast = Forecast::of(&removal.plan);
    let needed = dependents::in_use(subscription, &pipeline.cluster.neighbours().await?)
        .map(oplift_api::conditions::StatusMessage::from)
        .filter(|why| why.reason == Reason::InUse);
    if let Some(why) = needed.or_else(|| uninstall::in_use(subscription.name(), &removal.in_use)) {
        forecast = Forecast::default();
        forecast.refuse(subscription, &why);
    }
    Ok((remains, forecast))
}

/// The Subscription is gone, so its events are the only record. Not everyone may read those.
async fn tell_what_stays(cluster: &Cluster, subscription: &Subscription) {
    let uid = subscription.metadata.uid.as_deref().unwrap_or_default();
    let route = Route::all(kinds::EVENT, Some("default"))
        .with("fieldSelector", format_args!("involvedObject.uid={uid},reason={}", Reason::Kept));
    let events: Vec<Event> = cluster.list(&route).await.unwrap_or_default();
    events.into_iter().filter_map(|event| event.message).for_each(console::warn);
}
