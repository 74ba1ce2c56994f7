//! Planning and applying a release that is on record: the rest of a move, or a repair.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use oplift_api::{ObjectId, Reason, Release, text};
use oplift_core::{certificate, plan::install::Mode, seen::SeenVersions};
use oplift_format::object::Object;
use tokio::time::Instant;

use super::{events::Tone, report::Report, subscription::Pass};
use crate::{
    cluster::Guard,
    pipeline::{Error, Prepared},
};

/// A release that is in place, so that another plan for it would be empty.
pub struct Achieved {
    release: Release,
    pub stamps: SeenVersions,
}

impl Pass<'_> {
    /// Stores the inventory that the plan needs.
    pub async fn prepare(&mut self, release: &Release, mode: Mode) -> Result<Prepared, Error> {
        let pipeline = &self.context.pipeline;
        let prepared =
            pipeline.prepare(&self.subscription, &self.status, release, mode, None).await?;
        if let Some(block) = prepared.block(release) {
            self.keep_vigil_over_blocks(&prepared.plan).await;
            return Err(block.into());
        }
        self.save_harmed(&prepared.plan, release).await?;
        self.status.set_contract(prepared.contract.clone());
        // A renewal counts only once it is in the cluster.
        if !prepared.plan.writes().any(certificate::is_secret) {
            self.note_certificates(&prepared);
        }
        if !prepared.plan.inventory.is_subset(&self.status.inventory) || !self.holds_package() {
            let _turn = self.claim(&prepared.plan.inventory).await?;
            self.status.inventory.clone_from(&prepared.plan.inventory);
            self.store_status().await?;
        }
        self.status.inventory.clone_from(&prepared.plan.inventory);
        Ok(prepared)
    }

    /// Returns what is waited for, unless the plan has run.
    pub async fn apply(
        &mut self,
        release: &Release,
        prepared: &Prepared,
    ) -> Result<Option<String>, Error> {
        self.achieved = None;
        let mut stamps = prepared.stamps.clone();
        let pending = self
            .cluster()
            .execute_noting(&prepared.plan, Guard::None, &mut stamps)
            .await?
            .pending();
        // Whatever changes, prunes, adopts or leaves out is followed by a second look.
        let is_plain = prepared.plan.only_creates()
            && prepared.adoption.is_empty()
            && prepared.skipped.is_empty();
        if pending.is_none() && is_plain {
            self.note_certificates(prepared);
            self.achieved = Some(Achieved { release: release.clone(), stamps });
        }
        Ok(pending)
    }

    /// Puts back what has drifted, and returns what is waited for.
    pub async fn repair(
        &mut self,
        release: &Release,
        report: &mut Report,
    ) -> Result<Option<String>, Error> {
        self.achieved.take_if(|achieved| achieved.release != *release);
        let mut pending = None;
        if self.achieved.is_none() {
            let prepared = self.prepare(release, Mode::Repair).await?;
            pending = self.apply(release, &prepared).await?;
            let mut repaired: Vec<&ObjectId> = prepared.plan.writes().map(Object::id).collect();
            repaired.dedup();
            if !repaired.is_empty() {
                let message = format!(
                    "applied {}, to match the bundle and the spec",
                    text::some_of(repaired)
                );
                self.announce(Tone::Normal, &Reason::Repaired.with_message(message)).await;
                report.rest =
                    self.context.pace.after_repair(self.subscription.name(), Instant::now());
            }
            report.skipped = prepared.skipped;
        }
        self.status.applied_generation = self.subscription.metadata.generation;
        Ok(pending)
    }

    fn note_certificates(&mut self, prepared: &Prepared) {
        self.status.certificate_expires_at = certificate::first_expiry(&prepared.objects).map(Time);
    }
}
