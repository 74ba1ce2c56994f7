//! `oplift upgrade-crds`.

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::{Result, bail, ensure};
use clap::ArgGroup;
use oplift_api::{ObjectId, text};
use oplift_core::{
    backoff::Backoff,
    checks::gate::AcceptableBlocks,
    external::{ExternalUpgrade, Tool},
    preview::Preview,
};
use tokio::time::Instant;

use super::{
    Global, backup,
    check::SubjectArgs,
    console,
    gate::{self, GateArgs},
    preview::PreviewArgs,
    report::{CheckReport, Reporter},
};
use crate::{
    client::Client,
    engine::{
        CheckMode, Engine,
        execute::Execution,
        external::{CheckOptions, crd_upgrade::CheckedCrds},
    },
};

#[derive(clap::Args)]
#[command(group(ArgGroup::new("subject").required(true).args(["release", "manifests"])))]
#[command(override_usage = "oplift upgrade-crds RELEASE CHART [OPTIONS]
       oplift upgrade-crds --manifests FILE|DIR|- [OPTIONS]")]
pub struct Args {
    /// A new file for the resources that are at risk. The default is one in the current directory
    #[arg(long, value_name = "FILE")]
    backup: Option<PathBuf>,

    /// Do not ask for confirmation in a terminal
    #[arg(short, long)]
    yes: bool,

    #[command(flatten)]
    preview: PreviewArgs,

    #[command(flatten)]
    gate: GateArgs,

    #[command(flatten)]
    subject: SubjectArgs,
}

/// What the steps of one run share.
struct CrdUpgrader<'a> {
    global: &'a Global,
    client: Client,
    reporter: Reporter,
    options: CheckOptions,
}

impl Args {
    pub async fn run(self, global: &Global) -> Result<()> {
        let helm = &self.subject.helm;
        let global = &global.with_helm_settings(helm.cluster());
        let run = CrdUpgrader {
            global,
            client: global.client().await?,
            reporter: Reporter {
                style: self.preview,
                gate: self.gate.read()?,
                acceptable_blocks: AcceptableBlocks::OnlyAcceptable,
            },
            options: CheckOptions { mode: self.preview.check_mode(), diff: self.preview.diff },
        };
        ensure!(
            helm.is_dry_run() || run.options.mode != CheckMode::ReadOnly,
            "--read-only needs --dry-run"
        );
        let subject = self.subject.load(global).await?;
        let mut all = Vec::new();
        for upgrade in Box::pin(subject.upgrades(global, &run.client)).await? {
            let mut upgrade = upgrade.crds_only();
            let checked = run.check(&mut upgrade).await?;
            all.push((upgrade, checked));
        }
        let preview =
            Preview::joined(all.iter().map(|(_, checked)| checked.preview.clone()).collect());
        let has_steps = !preview.steps.is_empty();
        run.reporter
            .print(CheckReport::new(&format!("the CRDs of {}", subject.name()), preview))?;
        if helm.is_dry_run() {
            return Ok(());
        }
        if has_steps && !self.yes {
            console::confirm_on_terminal("Apply these CRDs?")?;
        }

        let mut at_risk = BTreeSet::<ObjectId>::new();
        for (_, checked) in &all {
            at_risk.extend(checked.at_risk(&run.client).await?);
        }
        if !at_risk.is_empty()
            && let Some((first, _)) = all.last()
        {
            let before = backup::BackupCause::CrdUpgrade;
            backup::write(&run.client, &at_risk, &first.name, self.backup, before).await?;
        }
        let deadline = Instant::now() + helm.timeout.duration();
        for (upgrade, checked) in all {
            Box::pin(run.apply(upgrade, checked, deadline)).await?;
        }
        Ok(())
    }
}

impl CrdUpgrader<'_> {
    async fn check(&self, upgrade: &mut ExternalUpgrade) -> Result<CheckedCrds> {
        let mut checked = Box::pin(CheckedCrds::new(&self.client, upgrade, self.options)).await?;
        self.reporter.gate.accept(&mut checked.preview.findings, self.reporter.acceptable_blocks);
        Ok(checked)
    }

    async fn apply(
        &self,
        mut upgrade: ExternalUpgrade,
        mut checked: CheckedCrds,
        deadline: Instant,
    ) -> Result<()> {
        let client = self.client.applying_as(upgrade.tool().field_manager());
        let engine = Engine::new(
            client,
            &upgrade.namespace,
            self.global.cache()?,
            self.global.access()?.credentials,
        );
        let (name, tool, has_steps) =
            (upgrade.name.clone(), upgrade.tool(), !checked.preview.steps.is_empty());
        // Plain manifests have no name, and kubectl has no upgrade.
        let (crds, next) = match tool {
            Tool::Kubectl => ("CRDs".into(), "apply the manifests with kubectl".into()),
            _ => (format!("CRDs of {name}"), format!("upgrade with {tool}")),
        };
        let started = Instant::now();
        loop {
            let (execution, backups) = checked.run(&engine, &mut upgrade).await;
            for saved in backups {
                console::say(format_args!(
                    "Saved {} in the cluster too; `oplift restore {name} {} --controller-namespace {}` puts that back",
                    text::count(saved.count, "resource"),
                    saved.name,
                    upgrade.namespace
                ));
            }
            let waiting = match execution {
                Ok(Execution::Done | Execution::Abandoned) => break,
                Ok(Execution::WaitingForOperator(what)) => {
                    console::warn(format_args!(
                        "the {crds} are applied, but their storage can move only once the new operator runs ({what}). Now {next}, and then run this command again"
                    ));
                    return Ok(());
                }
                Ok(Execution::Waiting(what) | Execution::Failed(what)) => what,
                Err(error) if error.is_conflict() => error.to_string(),
                Err(error) => return Err(anyhow::Error::from(error).context(RESUMES)),
            };
            if Instant::now() > deadline {
                bail!("{RESUMES}: {waiting}");
            }
            console::say(waiting);
            let next = Instant::now() + Backoff::WAITING.delay(started.elapsed());
            tokio::time::sleep_until(next.min(deadline)).await;
            checked = self.check(&mut upgrade).await?;
            if let Err(error) =
                gate::ensure_passed(&self.reporter.gate, &checked.preview.findings, false)
            {
                checked.preview.findings_to_text().for_each(console::say);
                return Err(error.context(RESUMES));
            }
        }
        if has_steps {
            console::say(format_args!("The {crds} are up to date. Now {next}"));
        }
        Ok(())
    }
}

const RESUMES: &str = "the CRDs are not all upgraded, and the same command goes on from here";
