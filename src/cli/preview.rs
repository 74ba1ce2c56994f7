//! Showing what a change would do.

use anyhow::{Result, ensure};

use super::{
    Global,
    console::{self, Output},
    options::poll_catalogs,
};
use crate::{
    api::{Severity, Subscription},
    pipeline::Forecast,
};

/// Runs the pipeline for a Subscription as it would be, and prints the result.
pub async fn dry_run(global: &Global, subscription: &Subscription, output: Output) -> Result<()> {
    let pipeline = global.pipeline().await?;
    poll_catalogs(&pipeline, subscription.catalog()).await?;
    print(&pipeline.forecast(subscription).await?, output)
}

/// Fails if a finding blocks.
pub fn print(forecast: &Forecast, output: Output) -> Result<()> {
    output.print(forecast, || as_text(forecast))?;
    ensure!(!forecast.is_blocked(), "the change is blocked");
    Ok(())
}

pub fn as_text(forecast: &Forecast) -> String {
    let mut blocks = Vec::new();
    for steps in forecast.steps.chunk_by(|a, b| a.version == b.version) {
        let heading = steps[0]
            .version
            .as_ref()
            .map_or("Steps:".into(), |version| format!("Steps for {version}:"));
        let rows = steps.iter().map(|step| [format!("  {}", step.action), step.object.clone()]);
        blocks.push(format!("{heading}\n{}", console::table(rows)));
    }
    if forecast.steps.is_empty() && !forecast.is_blocked() {
        blocks.push("There is nothing to do.\n".into());
    }
    blocks.extend(forecast.findings.iter().map(|finding| {
        let severity = match finding.severity {
            Severity::Block => "BLOCK",
            Severity::Warn => "Warning",
            Severity::Unchecked => "Unchecked",
        };
        format!("{severity} [{}] {}\n  {}\n", finding.id, finding.object, finding.message)
    }));
    blocks.join("\n")
}
