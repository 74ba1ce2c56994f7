//! Beginning a move: its checks, its gates, and putting it on record before anything is written.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use oplift_api::{Phase, Reason, Release, Target, conditions::Health, text};
use oplift_core::{
    plan::{Plan, install::Mode},
    resolve::gate::Blocker,
};

use super::{Context, events::Tone, pace::Question, report::Report, subscription::Pass};
use crate::pipeline::{Choice, Error, Move, Prepared};

pub enum Start {
    /// There is no new move to make.
    Nothing,
    Begun(Box<Prepared>),
    Hindered(Blocker),
}

impl Pass<'_> {
    pub async fn begin(&mut self, choice: &Choice) -> Result<Start, Error> {
        let Context { pipeline, verdicts, .. } = self.context;
        let release = match (&choice.next, &self.status.installed) {
            (Move::Begin(listing), _) => {
                pipeline.release(&self.subscription, &self.status, &choice.catalog, listing).await?
            }
            (Move::Adopt(release), _) => (**release).clone(),
            (Move::GoBack, Some(installed)) => installed.clone(),
            _ => return Ok(Start::Nothing),
        };
        if self.status.target.as_ref().is_some_and(|target| target.release == release) {
            return Ok(Start::Nothing);
        }
        let hold = pipeline.hold(&self.subscription, &self.status, choice, &release).await?;
        if hold.is_none()
            && let Some(why) = self.provide(&release, &choice.providers).await?
        {
            return Ok(Start::Hindered(why.into()));
        }
        let question = Question::of(&self.subscription, &release, hold.as_ref());
        if let Some(hindrance) = verdicts.recall(&question, Timestamp::now()) {
            return Ok(Start::Hindered(hindrance));
        }
        // An upgrade that has to wait is checked too, so that its damage is known before its time comes.
        let prepared =
            pipeline.prepare(&self.subscription, &self.status, &release, Mode::Start, None).await?;
        let hindrance = match (prepared.block(&release), hold) {
            (Some(block), _) => Some((Phase::Blocked, Blocker::from(block), Duration::ZERO)),
            (None, hold) => hold.map(|hold| (Phase::Pending, hold, self.context.resync())),
        };
        if let Some((phase, hindrance, valid_for)) = hindrance {
            self.record_plan(&release, &prepared.plan, phase).await?;
            self.keep_vigil_over_blocks(&prepared.plan).await;
            return Ok(Start::Hindered(verdicts.remember(
                question,
                hindrance,
                valid_for,
                Timestamp::now(),
            )));
        }
        self.save_harmed(&prepared.plan, &release).await?;

        let turn = self.claim(&prepared.plan.inventory).await?;
        self.record_plan(&release, &prepared.plan, Phase::Running).await?;
        if !prepared.adoption.is_empty() {
            self.status.adopted_from.get_or_insert_with(|| prepared.adoption.origin());
        }
        let why = self.moving_to(&release);
        self.status.inventory.clone_from(&prepared.plan.inventory);
        self.status.awaited.clear();
        self.status.target = Some(Target { release, started_at: Time(Timestamp::now()) });
        self.status.set_contract(prepared.contract.clone());
        self.publish(&Report::of(Health::Reconciling(why.clone()))).await?;
        drop(turn);
        self.announce(Tone::Normal, &why).await;
        Ok(Start::Begun(prepared.into()))
    }

    /// Mirrors that are taken up go on record first, or a crash would restart the operator twice.
    pub async fn follow_mirrors(&mut self) -> Result<Option<Blocker>, Error> {
        let before = self.status.current().cloned();
        let hold =
            self.context.pipeline.follow_mirrors(&self.subscription, &mut self.status).await?;
        if self.status.current() != before.as_ref() {
            self.store_status().await?;
        }
        Ok(hold)
    }

    /// Saves the resources of accepted findings, and what an adoption alters. If that fails, the plan does not run.
    pub async fn save_harmed(&self, plan: &Plan, release: &Release) -> Result<(), Error> {
        let accepted = plan.findings.iter().filter(|finding| finding.accepted);
        let harmed = Vec::from_iter(
            accepted
                .flat_map(|finding| &finding.resources)
                .chain(&plan.to_save)
                .collect::<BTreeSet<_>>(),
        );
        let (name, namespace) = (self.subscription.name(), &self.context.pipeline.namespace);
        if let Some(backup) =
            self.cluster().save_backup(namespace, name, &release.version, &harmed).await?
        {
            let message = format!(
                "saved {} before changing or deleting them; `oplift backups {name} {backup}` prints them",
                text::count(harmed.len(), "object")
            );
            self.announce(Tone::Warning, &Reason::Saved.with_message(message)).await;
        }
        Ok(())
    }
}
