//! What deleting a Subscription does.

use oplift_api::{
    Class, Reason, UninstallPolicy,
    conditions::{Health, StatusMessage},
};
use oplift_core::{
    dependency::dependents,
    plan::{Step, install::Mode, uninstall},
};

use super::{converge::refusal, events::Tone, report::Report, subscription::Pass};
use crate::{
    cluster::{Guard, Progress},
    pipeline::Error,
};

impl Pass<'_> {
    /// `None` means that the Subscription is released.
    pub async fn uninstall(&mut self) -> Result<Option<Report>, Error> {
        if !self.holds_package() {
            return Ok(None);
        }
        let is_retiring = self.cluster().is_own_crd_going().await?;
        let policy = if is_retiring {
            UninstallPolicy::Orphan
        } else {
            self.subscription.spec.uninstall_policy()
        };
        let outcome = match policy {
            _ if self.status.is_half_adopted() => {
                let plan = self
                    .context
                    .pipeline
                    .abandonment(self.subscription.package(), &self.status)
                    .await?;
                if let Some(waiting) = self.cluster().execute(&plan, Guard::None).await?.pending() {
                    return Ok(Some(Report::of_fault(Reason::Uninstalling.with_message(waiting))));
                }
                "the adoption was not finished, so the operator is left running"
            }
            UninstallPolicy::Orphan => "the operator is left running",
            _ => match self.remove(policy).await? {
                Ok(outcome) => outcome,
                Err(health) => return Ok(Some(Report::of(health))),
            },
        };
        self.announce(Tone::Normal, &Reason::Uninstalled.with_message(outcome)).await;
        self.delete_plans().await?;
        self.release_claim().await?;
        Ok(None)
    }

    /// What became of the operator, or else what is waited for.
    async fn remove(
        &mut self,
        policy: UninstallPolicy,
    ) -> Result<Result<&'static str, Health>, Error> {
        let pipeline = &self.context.pipeline;
        self.status = pipeline.known_status(&self.subscription).await?;
        // Labels are found only while a CRD or a workload is left, so what they told must be kept.
        self.store_status().await?;
        let mut remains = pipeline.remains(&self.subscription, &self.status).await?;
        let removal = match refusal(pipeline.removal(&mut remains, policy).await)? {
            Ok(removal) => removal,
            // Reading the resources may need the operator's conversion webhook.
            Err(why) => return Ok(Err(Health::from_problem(self.revived(why).await?))),
        };
        if let Some(why) = uninstall::in_use(self.subscription.name(), &removal.in_use) {
            self.keep_vigil(removal.in_use.first()).await;
            return Ok(Err(Health::Stalled(self.revived(why).await?)));
        }
        if let Some(why) =
            dependents::in_use(&self.subscription, &self.cluster().neighbours().await?)
        {
            return Ok(Err(Health::from_problem(self.revived(why.into()).await?)));
        }
        let executed = self.cluster().execute(&removal.plan, Guard::OwnCrdStays).await;
        let progress = match refusal(executed.map_err(|error| error.without_values().into()))? {
            Ok(progress) => progress,
            // The operator's admission webhook may have a say in what happens to its resources.
            Err(why) if !remains.resources.is_empty() => {
                return Ok(Err(Health::from_problem(self.revived(why).await?)));
            }
            Err(why) => return Err(why.into()),
        };
        let why = match progress {
            Progress::Abandoned => {
                return Ok(Ok(
                    "oplift's CRD is being deleted, so what is left of the operator stays",
                ));
            }
            Progress::Done(noticed) => {
                for finding in removal.plan.findings.iter().chain(&noticed) {
                    self.announce(Tone::Warning, &Reason::Kept.with_message(finding)).await;
                }
                return Ok(Ok(match policy {
                    UninstallPolicy::KeepData => {
                        "the operator is removed; its CRDs and resources stay"
                    }
                    _ => "the operator is removed",
                }));
            }
            Progress::Waiting(what) => Reason::Uninstalling.with_message(what),
            Progress::WaitingForOperator(what) => {
                let held =
                    remains.resources.iter().find(|(_, live)| live.deletion_timestamp.is_some());
                self.keep_vigil(held.map(|(id, _)| id)).await;
                self.revived(Reason::Finalizing.with_message(what)).await?
            }
        };
        let deleted = self.subscription.metadata.deletion_timestamp.as_ref();
        let is_overdue = deleted.is_some_and(|deleted| self.is_overdue(deleted.0));
        Ok(Err(if is_overdue { Health::Stalled(why) } else { Health::Reconciling(why) }))
    }

    /// Keeps the operator running while the uninstall needs it, and adds to `why` if it is not.
    async fn revived(&mut self, why: StatusMessage) -> Result<StatusMessage, Error> {
        let release =
            self.status.current().filter(|_| self.subscription.spec.suspend != Some(true));
        let Some(release) = release.cloned() else {
            return Ok(why);
        };
        let repair = async {
            let mut prepared = self.prepare(&release, Mode::KeepAliveForUninstall).await?;
            if self.subscription.spec.uninstall_policy() == UninstallPolicy::KeepData {
                // That policy changes the CRDs on purpose.
                prepared.plan.steps.retain(|step| {
                    !matches!(step, Step::Update(object) if object.class() == Class::Crd)
                        && !matches!(step, Step::AwaitServed(_))
                });
            }
            Ok(self.cluster().execute(&prepared.plan, Guard::None).await?.pending())
        };
        let pending = match refusal(repair.await)? {
            Ok(pending) => pending,
            Err(obstacle) => self
                .unready_workload()
                .await?
                .map(|waiting| format!("{waiting}; it cannot be repaired: {obstacle}")),
        };
        Ok(match pending {
            Some(waiting) => {
                why.reason.with_message(format!("{why}. The operator is not running: {waiting}"))
            }
            None => why,
        })
    }
}
