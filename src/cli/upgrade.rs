//! `oplift upgrade`.

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::{
    Global,
    build::parse_version,
    console,
    follow::{Change, Outcome, failure, refresh_request},
    options::{self, object_name, poll_catalogs},
    preview,
};
use crate::{
    api::{
        self, Reason, Subscription, SubscriptionSpec,
        conditions::{self, UPGRADE_AVAILABLE},
    },
    cluster::{Cluster, Route},
    document,
    resolve::Wish,
    version::Version,
};

#[derive(clap::Args)]
pub struct Args {
    /// The Subscription
    #[arg(value_parser = object_name)]
    name: String,

    /// The version or range to set. Without it a pin moves to the newest version, and a range stays
    #[arg(long, value_name = "VERSION", visible_alias = "version")]
    to: Option<String>,

    /// The channel to follow from now on
    #[arg(long, value_name = "NAME")]
    channel: Option<String>,

    /// The Catalog to follow from now on
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    catalog: Option<String>,

    /// Jump or downgrade to the version in --to, though the channel has no edge to it
    #[arg(long, requires = "to")]
    ignore_graph: bool,

    #[command(flatten)]
    change: Change,
}

impl Args {
    pub async fn run(self, global: &Global) -> Result<()> {
        let cluster = global.cluster().await?;
        let before = options::subscription(&cluster, &self.name).await?;
        ensure!(!before.is_deleting(), "Subscription {} is being deleted", self.name);
        let mut wanted = before.clone();
        wanted.spec.channel = self.channel.clone().or(wanted.spec.channel);
        wanted.spec.catalog = self.catalog.clone().or(wanted.spec.catalog);
        wanted.spec.version = self.to.clone().or(wanted.spec.version);
        if let Some(to) = self.to.as_ref().filter(|_| self.ignore_graph) {
            let version = parse_version(to).map_err(|advice| {
                anyhow::anyhow!("--ignore-graph needs one version in --to; {advice}")
            })?;
            wanted.spec.upgrade.get_or_insert_default().ignore_graph_to = Some(version.to_string());
        }
        if Wish::of(&wanted.spec)?.is_pin() && self.to.is_none() {
            wanted.spec.version = newest(global, &wanted)
                .await?
                .map(|version| version.to_string())
                .or(wanted.spec.version);
        }
        if self.change.dry_run {
            return preview::dry_run(global, &wanted, self.change.output).await;
        }
        let goal = wanted.spec.version.as_deref().unwrap_or("the newest version");
        self.change.confirm(&format!("Upgrade {} to {goal}?", self.name))?;
        edit(&cluster, &self.change, &before, &wanted.spec).await
    }
}

/// The newest version that the channel leads to.
async fn newest(global: &Global, pinned: &Subscription) -> Result<Option<Version>> {
    let pipeline = global.pipeline().await?;
    poll_catalogs(&pipeline, pinned.catalog()).await?;
    let mut floating = pinned.clone();
    floating.spec.version = None;
    let choice = pipeline.choose(&floating, &pipeline.known_status(pinned).await?).await?;
    Ok(choice.hops.last().map(|hop| hop.version.clone()))
}

/// Sets the spec and follows the move. A spec that is refused outright is taken back.
async fn edit(
    cluster: &Cluster,
    change: &Change,
    before: &Subscription,
    spec: &SubscriptionSpec,
) -> Result<()> {
    let name = before.name();
    let asked = set_spec(cluster, before, spec).await?;
    if change.no_wait {
        console::say(format_args!("Asked for; `oplift status {name}` shows the progress"));
        return Ok(());
    }
    let (after, error) = match change.follow(cluster, &asked).await? {
        Outcome::Ready(after) => match hindrance(&after) {
            Some(error) => (after, error),
            None => return change.conclude(*after),
        },
        Outcome::Stopped(after, error) => (after, error),
        Outcome::Gone => bail!("Subscription {name} was deleted meanwhile"),
    };
    let position = |subscription: &Subscription| {
        subscription.status.as_ref().and_then(|status| status.current().cloned())
    };
    if position(&after) == position(before) && after.spec == *spec && *spec != before.spec {
        set_spec(cluster, &after, &before.spec).await?;
        console::say("Nothing was upgraded, and the Subscription is as it was");
    }
    Err(error)
}

/// Why a ready Subscription is not at the version that it was asked to go to.
fn hindrance(subscription: &Subscription) -> Option<anyhow::Error> {
    let available = conditions::find(&subscription.status.as_ref()?.conditions, UPGRADE_AVAILABLE)?;
    (available.status != "False" && !Reason::OutOfRange.is_reason_of(available))
        .then(|| failure(available))
}

/// Patches only what differs, so that fields of a newer oplift are kept.
async fn set_spec(
    cluster: &Cluster,
    live: &Subscription,
    spec: &SubscriptionSpec,
) -> Result<Subscription> {
    let (key, value) = refresh_request();
    let patch = json!({
        "metadata": {"uid": live.metadata.uid, "annotations": {key: value}},
        "spec": difference(&document::to_value(&live.spec), &document::to_value(spec)),
    });
    Ok(cluster.patch(&Route::one(api::SUBSCRIPTION, None, live.name()), &patch).await?)
}

/// The merge patch that turns `old` into `new`.
fn difference(old: &Value, new: &Value) -> Value {
    let (Value::Object(old_fields), Value::Object(new_fields)) = (old, new) else {
        return new.clone();
    };
    let changed = old_fields.keys().chain(new_fields.keys()).filter(|key| old[key] != new[key]);
    changed.map(|key| (key.clone(), difference(&old[key], &new[key]))).collect()
}
