//! Changing a Subscription's spec, and following what comes of it.

use anyhow::{Result, bail, ensure};
use oplift_api::{
    self as api, Reason, Subscription, SubscriptionSpec,
    conditions::{self, UPGRADE_AVAILABLE},
    json::{self, difference},
};
use oplift_core::resolve::VersionPolicy;
use serde_json::json;

use super::{
    Global, console,
    follow::{Change, Outcome, failure, refresh_request},
    options,
};
use crate::cluster::{Cluster, Route};

pub struct Edit {
    pub cluster: Cluster,
    before: Subscription,
    pub wanted: Subscription,
}

impl Edit {
    pub async fn of(global: &Global, name: &str) -> Result<Self> {
        let cluster = global.cluster().await?;
        let before = options::subscription(&cluster, name).await?;
        ensure!(
            !before.is_deleting(),
            "Subscription {name} is being deleted; `oplift status {name}` shows what that waits for"
        );
        Ok(Self { cluster, wanted: before.clone(), before })
    }

    /// A spec that is refused outright is taken back. One that only has to wait stays.
    pub async fn carry_out(self, global: &Global, change: &Change, question: &str) -> Result<()> {
        let (name, spec) = (self.before.name(), &self.wanted.spec);
        VersionPolicy::from_spec(spec)?;
        if change.dry_run {
            return Box::pin(change.preview.dry_run(global, &self.wanted)).await;
        }
        change.confirm(question)?;
        let asked = set_spec(&self.cluster, &self.before, spec).await?;
        if change.no_wait {
            console::say(format_args!("Asked for; `oplift status {name}` shows the progress"));
            return Ok(());
        }
        let (after, error) = match change.follow(&self.cluster, &asked).await? {
            Outcome::Ready(after) => match hindrance(&after) {
                Some(error) => (after, error),
                None => return change.conclude(*after),
            },
            Outcome::Waiting(after) => return change.conclude(*after),
            Outcome::Stopped(after, error) => (after, error),
            Outcome::Gone => bail!("Subscription {name} was deleted meanwhile"),
        };
        let position = |subscription: &Subscription| {
            subscription.status.as_ref().and_then(|status| status.current().cloned())
        };
        if position(&after) == position(&self.before)
            && after.spec == *spec
            && *spec != self.before.spec
        {
            set_spec(&self.cluster, &after, &self.before.spec).await?;
            console::say("Nothing was changed, and the Subscription is as it was");
        }
        Err(error)
    }
}

/// Patches only what differs, so that fields of a newer oplift are kept.
pub async fn set_spec(
    cluster: &Cluster,
    live: &Subscription,
    spec: &SubscriptionSpec,
) -> Result<Subscription> {
    let (key, value) = refresh_request();
    let patch = json!({
        "metadata": {"uid": live.metadata.uid, "annotations": {key: value}},
        "spec": difference(&json::to_value(&live.spec), &json::to_value(spec)),
    });
    Ok(cluster.patch(&Route::one(api::SUBSCRIPTION, None, live.name()), &patch).await?)
}

/// Why a ready Subscription will not get to the version that it was asked to go to.
fn hindrance(subscription: &Subscription) -> Option<anyhow::Error> {
    let available = conditions::find(&subscription.status.as_ref()?.conditions, UPGRADE_AVAILABLE)?;
    let is_as_asked = [Reason::UpToDate, Reason::OutOfRange, Reason::AwaitingApproval]
        .into_iter()
        .chain(Reason::DELAYS)
        .any(|reason| reason.is_reason_of(available));
    (!is_as_asked).then(|| failure(available))
}
