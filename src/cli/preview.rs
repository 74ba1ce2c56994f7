//! Dry runs, and the options that say how one is made and shown.

use anyhow::{Result, ensure};
use oplift_api::Subscription;
use oplift_core::preview::Preview;
use oplift_format::catalog::output::Format;

use super::{Global, console::Output, options::poll_catalogs, prerequisites::Prerequisites};
use crate::engine::{self, CheckMode, Engine};

#[derive(Clone, Copy, clap::Args)]
pub struct PreviewArgs {
    /// In a dry run or a check, show each field that changes. A Secret's values are masked
    #[arg(long)]
    pub diff: bool,

    /// In a dry run or a check, make no scratch CRD: erased fields are still found, and validity is unchecked
    #[arg(long)]
    read_only: bool,

    /// Print data, or a dry run as Markdown, instead of text
    #[arg(short = 'o', long = "output", value_name = "FORMAT")]
    style: Option<Style>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Style {
    // Helm's name for it is accepted too.
    #[value(alias = "table")]
    Text,
    Json,
    Yaml,
    #[value(alias = "md")]
    Markdown,
}

impl PreviewArgs {
    pub fn output(self) -> Output {
        let format = self.style.and_then(|style| match style {
            Style::Json => Some(Format::Json),
            Style::Yaml => Some(Format::Yaml),
            Style::Text | Style::Markdown => None,
        });
        Output { format }
    }

    pub fn is_markdown(self) -> bool {
        self.style == Some(Style::Markdown)
    }

    pub fn check_mode(self) -> CheckMode {
        if self.read_only { CheckMode::ReadOnly } else { CheckMode::Preview }
    }

    /// Prints what the controller would do for this Subscription.
    pub async fn dry_run(self, global: &Global, subscription: &Subscription) -> Result<()> {
        self.dry_run_with(global, subscription, &Prerequisites::default()).await
    }

    /// The same, as if these objects had been created.
    pub async fn dry_run_with(
        self,
        global: &Global,
        subscription: &Subscription,
        prerequisites: &Prerequisites,
    ) -> Result<()> {
        self.print(subscription.name(), self.preview(global, subscription, prerequisites).await?)
    }

    pub async fn preview(
        self,
        global: &Global,
        subscription: &Subscription,
        prerequisites: &Prerequisites,
    ) -> Result<Preview> {
        let mut engine = self.engine(global).await?;
        prerequisites.assume(&mut engine);
        if !subscription.is_deleting() && subscription.spec.uploaded_chart.is_none() {
            poll_catalogs(&engine, subscription.catalog()).await?;
        }
        Ok(engine::preview::dry_run(&engine, subscription).await?.preview)
    }

    pub async fn engine(self, global: &Global) -> Result<Engine> {
        Ok(Engine { check_mode: self.check_mode(), ..global.engine().await? })
    }

    /// Without the changed fields, unless they are asked for.
    pub fn trimmed(self, mut preview: Preview) -> Preview {
        if !self.diff {
            preview.steps.iter_mut().for_each(|step| step.changes.clear());
        }
        preview
    }

    /// Fails if a finding blocks.
    pub fn print(self, name: &str, preview: Preview) -> Result<()> {
        let preview = self.trimmed(preview);
        self.output().print(&preview, || match self.style {
            Some(Style::Markdown) => preview.to_markdown(name),
            _ => preview.to_text(name),
        })?;
        ensure!(!preview.is_blocked(), "the change is blocked");
        Ok(())
    }
}
