//! The options that give a Subscription's chart its values.

use anyhow::{Result, ensure};
use oplift_api::{HookPolicy, RawExtension, Subscription, SubscriptionSpec, ValuesReference};
use oplift_format::chart::Values;

use super::value_flags::ValueFlags;
use crate::{
    cli::{Global, console, prerequisites::Prerequisites, value_parsers},
    engine::charts::values,
};

#[derive(clap::Args)]
pub struct ValuesArgs {
    #[command(flatten)]
    given: ValueFlags,

    /// Keep the values in the Subscription, where anyone who may read it sees them, and not in a Secret
    #[arg(long)]
    inline_values: bool,

    /// Whether the chart's hooks run, from now on
    #[arg(long, ignore_case = true, value_parser = value_parsers::hook_policy())]
    hooks: Option<HookPolicy>,
}

impl ValuesArgs {
    pub fn is_given(&self) -> bool {
        self.has_values() || self.hooks.is_some()
    }

    /// Merges these options over the values that the command line has stored and `spec.values`.
    /// `before` is the spec whose Secret is used again if it has the resulting values.
    pub async fn apply(
        &self,
        global: &Global,
        subscription: &mut Subscription,
        before: Option<&SubscriptionSpec>,
        prerequisites: &mut Prerequisites,
    ) -> Result<()> {
        let package = subscription.package().to_owned();
        let spec = &mut subscription.spec;
        spec.hooks = self.hooks.or(spec.hooks);
        if !self.has_values() {
            return Ok(());
        }
        let engine = global.engine().await?;
        // `spec.values` would win over the new Secret, so it moves in there too.
        let mut merged = values::read(&engine.charts, &own_sources(spec)).await?;
        merged.merge(self.given.read()?);
        reset(spec);
        if self.inline_values {
            spec.values = Some(inline(merged));
            return Ok(());
        }
        if let Some(stored) = before.map(own_sources).filter(|it| it.values.is_none())
            && values::read(&engine.charts, &stored).await.is_ok_and(|it| it == merged)
        {
            spec.values_from.extend(stored.values_from);
            return Ok(());
        }
        let secret = values::to_secret(&merged, &package, &engine.namespace);
        spec.values_from.push(ValuesReference::to_secret(&secret.id().name));
        prerequisites.values = Some(secret);
        Ok(())
    }

    /// Gives the Subscription the values of the release that it adopts, unless it has them.
    pub async fn keep(
        &self,
        global: &Global,
        subscription: &mut Subscription,
        running: Values,
        prerequisites: &mut Prerequisites,
    ) -> Result<()> {
        ensure!(
            !self.given.are_given(),
            "an adoption keeps the release's values; leave out --values and --set, and change them afterwards with `oplift upgrade {}`",
            subscription.name()
        );
        let (engine, package) = (global.engine().await?, subscription.package().to_owned());
        let spec = &mut subscription.spec;
        spec.hooks = self.hooks.or(spec.hooks);
        if values::read(&engine.charts, spec).await.is_ok_and(|it| it.tree == running.tree) {
            return Ok(());
        }
        reset(spec);
        if self.inline_values {
            spec.values = Some(inline(running));
        } else {
            let secret = values::to_secret(&running, &package, &engine.namespace);
            spec.values_from.push(ValuesReference::to_secret(&secret.id().name));
            prerequisites.values = Some(secret);
        }
        Ok(())
    }

    fn has_values(&self) -> bool {
        self.inline_values || self.given.are_given()
    }
}

/// `spec.values` cannot record which numbers came from `--set`.
fn inline(values: Values) -> RawExtension {
    for pointer in values.large_integers() {
        console::warn(format_args!(
            "spec.values is read like a values file, so the chart gets {pointer} as a float, such as 1e+06; use --set-string for it, or leave out --inline-values"
        ));
    }
    RawExtension(values.tree)
}

/// Drops the values that the command line manages. Other entries of `spec.valuesFrom` stay.
pub fn reset(spec: &mut SubscriptionSpec) {
    spec.values_from.retain(|it| !values::is_own(it));
    spec.values = None;
}

fn own_sources(spec: &SubscriptionSpec) -> SubscriptionSpec {
    let values_from = spec.values_from.iter().filter(|it| values::is_own(it)).cloned().collect();
    SubscriptionSpec { values_from, values: spec.values.clone(), ..SubscriptionSpec::default() }
}
