//! Changes a Subscription's spec, follows the result, and reverts a change that is refused.

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use kube::{ResourceExt, core::params::Patch};
use oplift_api::{
    Check, Reason, Subscription, SubscriptionSpec,
    conditions::{self, UPGRADE_AVAILABLE},
    json::{self, difference},
    labels,
};
use oplift_core::resolve::VersionPolicy;
use serde_json::{Value, json};

use super::{
    Global, console,
    follow::{ChangeArgs, FollowResult, failure},
    options,
    prerequisites::Prerequisites,
};
use crate::client::{Client, json_patch, oplift_kinds, pointer};

/// The controller may write the status between a read and a patch.
const PATCH_ATTEMPTS: u32 = 10;

pub struct SpecEdit {
    pub client: Client,
    pub before: Subscription,
    pub wanted: Subscription,
    pub prerequisites: Prerequisites,
}

impl SpecEdit {
    pub async fn load(global: &Global, name: &str) -> Result<Self> {
        let client = global.client().await?;
        let before = options::subscription(&client, name).await?;
        ensure!(
            !before.is_deleting(),
            "Subscription {name} is being deleted; `oplift status {name}` shows what that waits for"
        );
        Ok(Self { client, wanted: before.clone(), before, prerequisites: Prerequisites::default() })
    }

    pub fn changes_spec(&self) -> bool {
        self.wanted.spec != self.before.spec
    }

    /// A spec that is refused outright is reverted. One that only has to wait stays.
    pub async fn apply(self, global: &Global, change: &ChangeArgs, question: &str) -> Result<()> {
        VersionPolicy::from_spec(&self.wanted.spec)?;
        if change.dry_run {
            return Box::pin(change.preview.dry_run_with(
                global,
                &self.wanted,
                &self.prerequisites,
            ))
            .await;
        }
        change.confirm(&self.client, question).await?;
        let submitted = Box::pin(self.submit(global, change)).await;
        if submitted.is_err() {
            Box::pin(self.prerequisites.withdraw(global, &self.wanted)).await;
        }
        submitted
    }

    async fn submit(&self, global: &Global, change: &ChangeArgs) -> Result<()> {
        let (name, spec) = (self.before.name(), &self.wanted.spec);
        self.prerequisites.create(global).await?;
        let updated = set_spec(&self.client, &self.before, spec).await?;
        if change.no_wait {
            console::say(format_args!(
                "Subscription updated. Run `oplift status {name}` to follow it."
            ));
            return Ok(());
        }
        let (after, error) = match change.follow(&self.client, &updated).await? {
            FollowResult::Ready(after)
                if let Some(error) = upgrade_blocker(&self.before, &after) =>
            {
                (after, error)
            }
            FollowResult::Ready(after) => {
                warn_of_findings(&self.client, &self.before, &after).await;
                return change.conclude(*after);
            }
            FollowResult::Waiting(after) => return change.conclude(*after),
            FollowResult::Stopped(after, error) => (after, error),
            FollowResult::Gone => bail!("Subscription {name} was deleted meanwhile"),
        };
        revert(&self.client, &self.before, spec, &after).await?;
        Err(error)
    }
}

/// A transition can succeed and yet leave a newer CRD, objects that it could not prune, or a chart
/// without its CRDs.
pub async fn warn_of_findings(client: &Client, before: &Subscription, after: &Subscription) {
    let plan = |it: &Subscription| it.status.as_ref().and_then(|status| status.plan.clone());
    if plan(before) == plan(after) {
        return;
    }
    // Not everyone may read InstallPlans, and the change itself has been made.
    let plans = oplift_kinds::install_plans(client, after.name()).await.unwrap_or_default();
    let findings =
        plans.last().and_then(|it| it.status.as_ref()).into_iter().flat_map(|it| &it.findings);
    let shown = [Check::Chart, Check::Downgrade, Check::GeneratedSecret, Check::Unlisted];
    findings.filter(|it| shown.iter().any(|check| it.is(*check))).for_each(console::warn);
}

/// Puts back the spec of `before`, unless a transition has started or someone else has edited it.
pub async fn revert(
    client: &Client,
    before: &Subscription,
    written: &SubscriptionSpec,
    after: &Subscription,
) -> Result<()> {
    if *written == before.spec {
        return Ok(());
    }
    let stored =
        patch_spec(client, after, before, |live| has_spec_and_same_release(live, written, before))
            .await?;
    if has_spec_and_same_release(&stored, &before.spec, before) {
        console::say("Nothing was changed, and the Subscription is as it was");
    } else {
        console::say(format_args!(
            "The edit stays, because the operator or its spec has changed since; `oplift status {}` shows its state",
            before.name()
        ));
    }
    Ok(())
}

/// Whether `live` has this spec, and has started no transition since `before`.
fn has_spec_and_same_release(
    live: &Subscription,
    spec: &SubscriptionSpec,
    before: &Subscription,
) -> bool {
    let [now, then] =
        [live, before].map(|it| it.status.as_ref().and_then(|status| status.current()));
    live.spec == *spec && now == then
}

/// Also asks for a poll of the catalogs.
pub async fn set_spec(
    client: &Client,
    live: &Subscription,
    spec: &SubscriptionSpec,
) -> Result<Subscription> {
    let mut wanted = Subscription::new(live.name(), spec.clone());
    request_refresh(&mut wanted);
    patch_spec(client, live, &wanted, |_| true).await
}

/// Asks for a poll of the catalogs, so that the answer rests on what the registries hold now.
pub fn request_refresh(subscription: &mut Subscription) {
    subscription.annotations_mut().insert(labels::REFRESH.into(), Timestamp::now().to_string());
}

/// Gives the Subscription the spec and the refresh request of `wanted`. `read` may be as old as a
/// prompt, so the patch is made for what is stored now, and holds only for that. If that does
/// not meet the precondition, it is returned as it is.
async fn patch_spec(
    client: &Client,
    read: &Subscription,
    wanted: &Subscription,
    precondition: impl Fn(&Subscription) -> bool,
) -> Result<Subscription> {
    let (name, mut attempts) = (read.name(), 1..PATCH_ATTEMPTS);
    loop {
        let live = options::find_subscription(client, name).await?;
        let Some(live) = live.filter(|it| it.metadata.uid == read.metadata.uid) else {
            bail!("Subscription {name} was deleted meanwhile");
        };
        if !precondition(&live) {
            return Ok(live);
        }
        let patch = spec_patch(read, &live, wanted)?;
        match client.patch(&oplift_kinds::path::<Subscription>(name), &patch).await {
            Err(error) if error.is_conflict() && attempts.next().is_some() => {}
            patched => return Ok(patched?),
        }
    }
}

/// It has only what differs between `read` and `wanted`, so that the edits of others and the fields
/// of a newer oplift are kept.
fn spec_patch(
    read: &Subscription,
    live: &Subscription,
    wanted: &Subscription,
) -> Result<Patch<Value>> {
    let [old, now, new] = [read, live, wanted].map(|it| json::to_value(&it.spec));
    let changes = difference(&old, &new);
    let keys = || changes.as_object().into_iter().flat_map(|fields| fields.keys());
    if let Some(key) = keys().find(|key| now[key] != old[key] && now[key] != new[key]) {
        bail!(
            "someone has changed spec.{key} meanwhile, so this edit is not made; run the command again"
        );
    }
    let refresh = labels::annotation(&wanted.metadata, labels::REFRESH);
    let version = json!(live.metadata.resource_version);
    if wanted.spec.values.is_none() || wanted.spec.values == read.spec.values {
        let metadata =
            json!({"resourceVersion": version, "annotations": {labels::REFRESH: refresh}});
        return Ok(Patch::Merge(json!({"metadata": metadata, "spec": changes})));
    }
    // A merge patch cannot set a null, by which values remove a default.
    let mut annotations = live.annotations().clone();
    annotations.remove(labels::REFRESH);
    annotations.extend(refresh.map(|it| (labels::REFRESH.into(), it.into())));
    let metadata = [("resourceVersion", version), ("annotations", json!(annotations))];
    let metadata = metadata.map(|(key, value)| (pointer(["metadata", key]), value));
    Ok(json_patch(keys().map(|key| (pointer(["spec", key]), new[key].clone())).chain(metadata)))
}

/// Why a ready Subscription will not reach the version that was asked for.
fn upgrade_blocker(before: &Subscription, subscription: &Subscription) -> Option<anyhow::Error> {
    let available = conditions::find(&subscription.status.as_ref()?.conditions, UPGRADE_AVAILABLE)?;
    let is_as_asked = [Reason::UpToDate, Reason::OutOfRange, Reason::AwaitingApproval]
        .into_iter()
        .chain(Reason::DELAYS)
        .any(|reason| reason.is_reason_of(available));
    // A stored chart is applied although its repository cannot say what is newer.
    let chart = |it: &Subscription| it.status.as_ref()?.installed.as_ref()?.chart.clone();
    let is_applied = available.status == "Unknown" && chart(before) != chart(subscription);
    (!is_as_asked && !is_applied).then(|| failure(available))
}

#[cfg(test)]
mod tests {
    use oplift_api::digest::Digest;
    use oplift_format::testing::yaml;

    use super::*;

    fn subscription(metadata: &str, spec: &str) -> Subscription {
        json::typed(yaml(&format!("{{metadata: {{name: a, {metadata}}}, spec: {{{spec}}}}}")))
            .unwrap()
    }

    #[test]
    fn a_revert_needs_the_written_spec_and_no_new_transition() {
        let (before, written) = (subscription("", ""), subscription("", "version: 2.0.0"));
        let may_revert = |live| has_spec_and_same_release(live, &written.spec, &before);
        assert!(may_revert(&written));
        let edited = subscription("", "version: 3.0.0");
        assert!(!may_revert(&edited));
        let status = yaml(&format!(
            "target: {{version: 2.0.0, bundle: a, repository: a, digest: '{}', catalog: a, namespace: a, startedAt: '2026-01-01T00:00:00Z'}}",
            Digest::sha256("")
        ));
        let started =
            Subscription { status: Some(json::typed(status).unwrap()), ..written.clone() };
        assert!(!may_revert(&started));
    }

    #[test]
    fn an_edit_keeps_what_was_written_since_the_read_or_is_refused() {
        let (read, wanted) =
            (subscription("", "values: {a: 1}"), subscription("", "values: {a: 2}"));
        let live = subscription("annotations: {team: db}", "values: {a: 1}, channel: fast");
        let Ok(Patch::Json(patch)) = spec_patch(&read, &live, &wanted) else { panic!("no patch") };
        let mut patched = json::to_value(&live);
        ::json_patch::patch(&mut patched, &patch).unwrap();
        assert_eq!(patched["metadata"]["annotations"], yaml("team: db"));
        assert_eq!(patched["spec"], yaml("{values: {a: 2}, channel: fast}"));

        let refusal = spec_patch(&read, &subscription("", "values: {a: 1, b: 1}"), &wanted);
        assert!(refusal.unwrap_err().to_string().contains("changed spec.values meanwhile"));
        assert!(spec_patch(&read, &wanted, &wanted).is_ok());
    }
}
