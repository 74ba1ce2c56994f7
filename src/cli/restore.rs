//! `oplift restore`.

use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use oplift_api::{Severity, text};
use oplift_core::{
    backup::{self, SavedObject},
    plan::Action,
    preview::Preview,
};
use oplift_format::limits;

use super::{
    Global,
    console::{self, Output},
    history,
    options::object_name,
};
use crate::engine::restore::Restore;

#[derive(clap::Args)]
pub struct Args {
    /// The Subscription, which need not exist any more
    #[arg(value_parser = object_name, required_unless_present = "file", requires = "backup")]
    name: Option<String>,

    /// One of the backups that `oplift backups NAME` lists
    backup: Option<String>,

    /// A file that `oplift uninstall` or `kubectl get -o yaml` wrote, or - for standard input
    #[arg(short, long, value_name = "FILE", conflicts_with = "name")]
    file: Option<PathBuf>,

    /// Also replace the values of existing objects that differ from the saved ones
    #[arg(long)]
    overwrite: bool,

    /// Show what would happen, as checked by the API server, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// Do not ask for confirmation
    #[arg(short, long)]
    yes: bool,

    #[command(flatten)]
    output: Output,
}

impl Args {
    pub async fn run(self, global: &Global) -> Result<()> {
        let (source, objects) = self.read(global).await?;
        let client = &global.client().await?;
        let restore = Restore { client, overwrite: self.overwrite, dry_run: true };
        let plan = restore.run(&objects).await?;
        let plan_text = plan.to_text(&format!("restoring {source}"));
        if self.dry_run || written(&plan) == 0 {
            self.output.print(&plan, || plan_text)?;
            return ensure_complete(&plan);
        }
        console::say(plan_text);
        if !self.yes {
            console::confirm(&format!("Restore {}?", text::count(written(&plan), "object")))?;
        }
        let done = Restore { dry_run: false, ..restore }.run(&objects).await?;
        done.findings
            .iter()
            .filter(|finding| !plan.findings.contains(finding))
            .for_each(console::warn);
        console::say(format_args!("Restored {}", text::count(written(&done), "object")));
        self.output.print(&done, String::new)?;
        ensure_complete(&done)
    }

    /// What messages call the input, and its objects.
    async fn read(&self, global: &Global) -> Result<(String, Vec<SavedObject>)> {
        let (source, bytes) = if let Some(path) = &self.file {
            (console::input_name(path), console::read_up_to(path, limits::BACKUP_BYTES)?)
        } else {
            let [name, wanted] =
                [&self.name, &self.backup].map(|it| it.as_deref().unwrap_or_default());
            let (client, namespace) = (global.client().await?, &global.controller_namespace);
            (wanted.into(), history::backup_content(&client, namespace, name, wanted).await?)
        };
        let objects = backup::read(&bytes).map_err(|error| {
            anyhow!(
                "cannot restore {source}: {error}. Nothing was changed; give `oplift restore -f` a corrected copy, or a file that `oplift uninstall`, `oplift backups NAME BACKUP` or `kubectl get -o yaml` wrote"
            )
        })?;
        Ok((source, objects))
    }
}

fn written(preview: &Preview) -> usize {
    preview.steps.iter().filter(|step| step.action != Action::Keep).count()
}

fn ensure_complete(preview: &Preview) -> Result<()> {
    let mut blocks = preview.findings.iter().filter(|finding| finding.severity == Severity::Block);
    let Some(first) = blocks.next() else { return Ok(()) };
    let others = blocks.count();
    ensure!(
        others == 0,
        "not everything can be restored: {first} (and {})",
        text::count(others, "other finding")
    );
    Err(anyhow!("not everything can be restored: {first}"))
}
