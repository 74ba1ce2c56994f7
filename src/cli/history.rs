//! `history` and `backups`.

use anyhow::{Context, Result};
use kube::ResourceExt;
use oplift_api::{InstallPlan, Severity, text};

use super::{
    Global,
    console::{self, Output, or_dash},
    options::{self, object_name},
};
use crate::{
    client::{Client, oplift_kinds},
    engine::backup,
};

#[derive(clap::Args)]
pub struct HistoryArgs {
    /// The Subscription
    #[arg(value_parser = object_name)]
    name: String,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
pub struct BackupsArgs {
    /// The Subscription, which need not exist any more
    #[arg(value_parser = object_name)]
    name: String,
    /// A backup to print, as YAML that kubectl applies. Without one, all are listed
    backup: Option<String>,
    #[command(flatten)]
    output: Output,
}

impl HistoryArgs {
    pub async fn run(self, global: &Global) -> Result<()> {
        let client = global.client().await?;
        options::subscription(&client, &self.name).await?;
        let mut plans = oplift_kinds::install_plans(&client, &self.name).await?;
        for plan in &mut plans {
            plan.metadata.managed_fields = None;
        }
        self.output.print(&plans, || {
            console::headed_table(
                ["PLAN", "CREATED", "FROM", "TO", "PHASE", "FINDINGS"],
                plans.iter().map(row),
            )
        })
    }
}

fn row(plan: &InstallPlan) -> [String; 6] {
    let findings = plan.status.iter().flat_map(|status| &status.findings);
    let grave = findings.filter(|finding| finding.severity == Severity::Block || finding.accepted);
    [
        plan.name_any(),
        or_dash(plan.creation_timestamp().map(|time| time.0)),
        or_dash(plan.spec.from.as_ref()),
        match plan.spec.revision {
            Some(revision) => format!("{} (revision {revision})", plan.spec.to),
            None => plan.spec.to.to_string(),
        },
        or_dash(plan.status.as_ref().map(|status| format!("{:?}", status.phase))),
        text::some_of(grave.map(|finding| {
            format!("{}{}", finding.id, if finding.accepted { " (accepted)" } else { "" })
        })),
    ]
}

impl BackupsArgs {
    pub async fn run(self, global: &Global) -> Result<()> {
        let (client, namespace) = (global.client().await?, &global.controller_namespace);
        if let Some(wanted) = &self.backup {
            return console::bytes(&backup_content(&client, namespace, &self.name, wanted).await?);
        }
        let backups = backup::list(&client, namespace, &self.name).await?;
        let rows = backups
            .iter()
            .map(|backup| [backup.name.clone(), or_dash(backup.created), backup.before.clone()]);
        self.output.print(&backups, || console::headed_table(["BACKUP", "CREATED", "BEFORE"], rows))
    }
}

/// The bytes of the backup that a user has named.
pub async fn backup_content(
    client: &Client,
    namespace: &str,
    subscription: &str,
    wanted: &str,
) -> Result<Vec<u8>> {
    let backups = backup::list(client, namespace, subscription).await?;
    let known = || {
        let names = text::some_of(backups.iter().map(|backup| &backup.name));
        format!("{subscription} has no backup {wanted}; it has: {names}")
    };
    let found = backups.iter().find(|backup| backup.name == wanted).with_context(known)?;
    Ok(backup::content(client, namespace, found).await?)
}
