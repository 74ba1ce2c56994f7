//! What a chart adds to a plan: its hooks, and its own checks.

use std::collections::{BTreeMap, BTreeSet};

use oplift_api::{
    ChartPath, Check, Finding, ObjectId, Release, Subscription, SubscriptionStatus, kinds,
};
use oplift_core::{
    chart::checks,
    other_writers::ignored,
    plan::{hooks::Hooks, install::Observed},
    render,
};
use oplift_format::{
    bundle::Bundle,
    chart::{
        SecretKey,
        hook::{Hook, Operation},
    },
    object::Object,
};

use crate::{
    client::Client,
    engine::{Engine, error::Error, read::objects},
};

#[derive(Clone, Copy)]
pub struct ChartPlanInput<'a> {
    pub subscription: &'a Subscription,
    pub status: &'a SubscriptionStatus,
    pub release: &'a Release,
    pub bundle: &'a Bundle,
}

impl ChartPlanInput<'_> {
    /// `starts` is true for the first plan of a transition.
    pub async fn hooks(
        self,
        client: &Client,
        operation: Operation,
        starts: bool,
    ) -> Result<Hooks, Error> {
        let Self { subscription, status, release, bundle } = self;
        let (mut hooks, crds) =
            (render::hooks(bundle, operation, &release.namespace), bundle.crds());
        for hook in &mut hooks {
            if !crds.iter().any(|crd| crd.defines(hook.id()))
                && let Some(kind) = client.discovery().kind_of(hook.id()).await?
            {
                render::set_scope(hook, kind.namespaced, &release.namespace);
            }
        }
        super::desired::finish(&mut hooks, subscription, bundle, release)?;
        let ids = hooks.iter().map(|hook| hook.id().clone()).collect();
        let live = objects::bodies(client, &ids).await?;
        let live: BTreeMap<_, _> =
            live.into_iter().map(|it| (ObjectId::from_body(&it), it)).collect();
        for hook in &mut hooks {
            if let Some(live) = live.get(hook.id()) {
                ignored::carry_over(hook, live);
            }
        }
        let hooks: Vec<Hook> = hooks.into_iter().map(Hook).collect();
        Ok(Hooks::new(subscription, status, (operation, starts), &hooks, &live))
    }

    /// For a transition that is about to start.
    pub fn warnings(self) -> Vec<Finding> {
        let Self { subscription, status, release, bundle } = self;
        let warn = |message: &String| Check::Chart.warn(&bundle.name, message).with_detail(message);
        let skipped = match &status.installed {
            Some(from) if subscription.spec.upgrade().path != Some(ChartPath::EachMinor) => {
                checks::skipped_minor(from, release)
            }
            _ => None,
        };
        bundle.chart.iter().flat_map(|chart| &chart.warnings).map(warn).chain(skipped).collect()
    }

    /// Whether the plan replaces a generated value with another one.
    pub async fn check_secrets(
        self,
        engine: &Engine,
        desired: &[Object],
        observed: &Observed,
    ) -> Result<Vec<Finding>, Error> {
        let keys = |bundle: &Bundle| {
            bundle.chart.iter().flat_map(|it| it.generated.clone()).collect::<BTreeSet<_>>()
        };
        let (mut generated, installed) = (keys(self.bundle), self.status.installed.as_ref());
        let from = installed.and_then(Release::revision);
        // A first install is rendered only once, so a later revision knows better what is random.
        if self.release.revision() < from
            && let Some(later) = installed
            && let Ok(later) = engine.bundle(later).await
        {
            generated.extend(keys(&later));
        }
        let id = |it: &SecretKey| ObjectId::new(kinds::SECRET, Some(&it.namespace), &it.name);
        let secrets: BTreeSet<ObjectId> = generated.iter().map(id).collect();
        // Nothing can rely on a Secret that the chart deletes after use.
        let hooks =
            observed.hooks.unfinished().filter(|it| !it.is_deleted_on_success()).map(|it| &it.0);
        let written: Vec<&Object> =
            desired.iter().chain(hooks).filter(|it| secrets.contains(it.id())).collect();
        let mut findings = Vec::new();
        for secret in written {
            let Some(live) = objects::body(&engine.client, secret.id()).await? else { continue };
            let decisions = observed.field_decisions.get(secret.id());
            let secret =
                decisions.iter().fold(secret.clone(), |secret, decisions| decisions.merge(secret));
            findings.extend(checks::replaced_secret(
                &secret,
                &live,
                &generated,
                from,
                checks::ignore_keys,
            ));
        }
        Ok(findings)
    }
}
