//! Dry runs, and the options that say how one is made and shown.

use anyhow::{Result, ensure};
use oplift_api::{Catalog, Subscription};
use oplift_format::catalog::output::Format;

use super::{
    Global,
    console::Output,
    forecast::{as_markdown, as_text},
    options::poll_catalogs,
};
use crate::{cluster::Scrutiny, pipeline::Forecast};

#[derive(Clone, Copy, clap::Args)]
pub struct Preview {
    /// In a dry run, show each field that changes. A Secret's values are masked
    #[arg(long)]
    diff: bool,

    /// In a dry run, make no scratch CRD: erased fields are still found, and validity is unchecked
    #[arg(long)]
    read_only: bool,

    /// Print data, or a dry run as Markdown, instead of text
    #[arg(short = 'o', long = "output", value_name = "FORMAT")]
    style: Option<Style>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Style {
    Json,
    Yaml,
    #[value(alias = "md")]
    Markdown,
}

impl Preview {
    pub fn output(self) -> Output {
        let format = self.style.and_then(|style| match style {
            Style::Json => Some(Format::Json),
            Style::Yaml => Some(Format::Yaml),
            Style::Markdown => None,
        });
        Output { format }
    }

    /// Runs the pipeline for a Subscription as it would be, and prints the result.
    pub async fn dry_run(self, global: &Global, subscription: &Subscription) -> Result<()> {
        self.dry_run_with(global, subscription, &[]).await
    }

    /// The same, as if these Catalogs had been created.
    pub async fn dry_run_with(
        self,
        global: &Global,
        subscription: &Subscription,
        catalogs: &[Catalog],
    ) -> Result<()> {
        let mut pipeline = global.pipeline().await?;
        for catalog in catalogs {
            pipeline.library.suppose(catalog.clone());
        }
        pipeline.scrutiny = self.scrutiny();
        poll_catalogs(&pipeline, subscription.catalog()).await?;
        self.print(subscription.name(), pipeline.forecast(subscription).await?)
    }

    pub fn scrutiny(self) -> Scrutiny {
        if self.read_only { Scrutiny::ReadOnly } else { Scrutiny::Previewing }
    }

    /// Without the changed fields, unless they are asked for.
    pub fn trimmed(self, mut forecast: Forecast) -> Forecast {
        if !self.diff {
            forecast.steps.iter_mut().for_each(|step| step.changes.clear());
        }
        forecast
    }

    /// Fails if a finding blocks.
    pub fn print(self, name: &str, forecast: Forecast) -> Result<()> {
        let forecast = self.trimmed(forecast);
        let render = if self.style == Some(Style::Markdown) { as_markdown } else { as_text };
        self.output().print(&forecast, || render(name, &forecast))?;
        ensure!(!forecast.is_blocked(), "the change is blocked");
        Ok(())
    }
}
