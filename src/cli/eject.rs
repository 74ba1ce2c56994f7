//! `oplift eject`.

use anyhow::{Context, Result, ensure};
use oplift_api::{Subscription, SubscriptionSpec, UninstallPolicy, json};
use serde_json::json;

use super::{
    Global, console,
    follow::{ChangeArgs, FollowResult},
    options::{self, object_name},
};
use crate::{
    client::{Client, oplift_kinds},
    engine::{Engine, eject::Ejection},
};

#[derive(clap::Args)]
pub struct Args {
    /// The Subscription
    #[arg(value_parser = object_name)]
    name: String,

    #[command(flatten)]
    change: ChangeArgs,
}

impl Args {
    pub async fn run(self, global: &Global) -> Result<()> {
        let engine = self.change.preview.engine(global).await?;
        let (client, name) = (&engine.client, &self.name);
        let subscription = options::subscription(client, name).await?;
        let preview = Ejection::plan(&engine, &subscription).await?.preview(&subscription);
        if self.change.dry_run || preview.is_blocked() {
            return self.change.preview.print(name, preview);
        }
        console::say(preview.to_text(name));
        self.change.confirm(client, &format!("Hand {name} over to Helm?")).await?;

        let mut paused = subscription.spec.clone();
        paused.suspend = Some(true);
        paused.uninstall.get_or_insert_default().policy = Some(UninstallPolicy::Orphan);
        change_spec(client, &subscription, &subscription.spec, &paused).await?;
        let ejection = match self.plan_once_paused(&engine, &subscription).await {
            Ok(ejection) => ejection,
            Err(error) => {
                change_spec(client, &subscription, &paused, &subscription.spec).await?;
                return Err(error);
            }
        };
        let path = oplift_kinds::path::<Subscription>(name);
        let finish = async {
            ejection.run(&engine).await?;
            client.delete_latest(&path, subscription.metadata.uid.as_deref()).await
        };
        finish.await.with_context(|| {
            format!("the operator runs, but is only partly Helm's; run `oplift eject {name}` again")
        })?;
        if !self.change.no_wait
            && let FollowResult::Stopped(_, error) =
                self.change.follow(client, &subscription).await?
        {
            return Err(error);
        }
        let (release, namespace) = (subscription.release_name(), &ejection.release.namespace);
        console::say(format_args!(
            "Helm now manages it; `helm status {release} -n {namespace}` shows the release"
        ));
        self.change.preview.output().print(&preview, String::new)
    }

    /// The controller may have begun a transition before it saw the suspension.
    async fn plan_once_paused(&self, engine: &Engine, before: &Subscription) -> Result<Ejection> {
        let live = if before.is_deleting() {
            before.clone()
        } else {
            self.change.await_observed(&engine.client, before).await?
        };
        ensure!(
            oplift_core::chart::eject::is_paused(&live),
            "someone has put spec.suspend or spec.uninstall back; if a GitOps tool manages the Subscription, pause that first"
        );
        Ok(Ejection::plan(engine, &live).await?)
    }
}

async fn change_spec(
    client: &Client,
    subscription: &Subscription,
    from: &SubscriptionSpec,
    to: &SubscriptionSpec,
) -> Result<()> {
    let spec = json::difference(&json::to_value(from), &json::to_value(to));
    let patch = json!({"metadata": {"uid": subscription.metadata.uid}, "spec": spec});
    Ok(client.merge(&oplift_kinds::path::<Subscription>(subscription.name()), patch).await?)
}
