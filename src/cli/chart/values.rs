//! The options that give a chart its values.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use oplift_api::{HookPolicy, RawExtension, Subscription, SubscriptionSpec, ValuesReference};
use oplift_format::{
    chart::{Typing, Values},
    document,
};

use crate::{
    cli::{Global, console, prerequisites::Prerequisites, value_parsers},
    engine::charts::values,
};

#[derive(clap::Args)]
pub struct ValuesArgs {
    /// A file of values; `-` for standard input; repeat it for several
    #[arg(long, value_name = "FILE", value_delimiter = ',')]
    values: Vec<PathBuf>,

    /// Values, as `helm --set` takes them
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,

    /// The same, as strings
    #[arg(long, value_name = "KEY=VALUE")]
    set_string: Vec<String>,

    /// The same, as JSON
    #[arg(long, value_name = "KEY=JSON")]
    set_json: Vec<String>,

    /// One string, which may hold commas
    #[arg(long, value_name = "KEY=VALUE")]
    set_literal: Vec<String>,

    /// One string, from a file
    #[arg(long, value_name = "KEY=FILE")]
    set_file: Vec<String>,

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
        merged.merge(self.read()?);
        reset(spec);
        if self.inline_values {
            spec.values = Some(RawExtension(merged.tree));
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
            !self.sets_values(),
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
            spec.values = Some(RawExtension(running.tree));
        } else {
            let secret = values::to_secret(&running, &package, &engine.namespace);
            spec.values_from.push(ValuesReference::to_secret(&secret.id().name));
            prerequisites.values = Some(secret);
        }
        Ok(())
    }

    fn has_values(&self) -> bool {
        self.inline_values || self.sets_values()
    }

    fn sets_values(&self) -> bool {
        let expressions =
            [&self.set, &self.set_string, &self.set_json, &self.set_literal, &self.set_file];
        !self.values.is_empty() || expressions.iter().any(|it| !it.is_empty())
    }

    /// In Helm's order, whatever the order on the command line.
    fn read(&self) -> Result<Values> {
        let mut values = Values::default();
        for path in &self.values {
            values.merge(
                Values::parse(&console::read_input(path)?)
                    .with_context(|| console::input_name(path))?,
            );
        }
        for (option, expressions, typing) in [
            ("--set-json", &self.set_json, Typing::Json),
            ("--set", &self.set, Typing::Inferred),
            ("--set-string", &self.set_string, Typing::String),
            ("--set-file", &self.file_expressions()?, Typing::Literal),
            ("--set-literal", &self.set_literal, Typing::Literal),
        ] {
            for expression in expressions {
                values.set(expression, typing).context(option)?;
            }
        }
        Ok(values)
    }

    fn file_expressions(&self) -> Result<Vec<String>> {
        let with_content = |expression: &String| {
            let (key, path) = expression.split_once('=').context("--set-file takes KEY=FILE")?;
            let content = console::read_input(path.as_ref())?;
            Ok(format!("{key}={}", document::decode(&content).with_context(|| path.to_owned())?))
        };
        self.set_file.iter().map(with_content).collect()
    }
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
