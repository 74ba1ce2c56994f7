//! Bringing an operator to the version and the state that its Subscription asks for.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use oplift_api::{
    Class, Phase, Reason, Release, Target,
    conditions::{self, Health, StatusMessage},
};
use oplift_core::{
    plan::install::Mode,
    resolve::{VersionPolicy, gate::Blocker},
};

use super::{
    begin::Start,
    events::Tone,
    report::{Outlook, Report},
    subscription::Pass,
};
use crate::pipeline::{Choice, Error, Prepared};

impl Pass<'_> {
    pub async fn converge(&mut self) -> Result<Report, Error> {
        self.check_package_is_free().await?;
        self.recover().await?;
        if self.subscription.spec.suspend == Some(true) {
            return self.suspended().await;
        }
        let mirrors = self.follow_mirrors().await?;
        let lingering = self.dismiss_tenants().await?;
        // A repair would bring back what is half removed.
        let mut report = match lingering.iter().find(|leaving| !leaving.needs_operator) {
            Some(leaving) => Report::of_fault(leaving.why.clone()),
            None => self.follow_channel().await?,
        };
        report.mirrors = mirrors;
        self.note_tenants(&lingering).await?;
        report.leaving =
            lingering.into_iter().find(|leaving| leaving.needs_operator).map(|leaving| leaving.why);
        self.note_neighbours(&mut report).await?;
        Ok(report)
    }

    /// Goes hop by hop for as long as nothing has to be waited for, so that `Ready` is never true
    /// at a version that is only on the way.
    async fn follow_channel(&mut self) -> Result<Report, Error> {
        loop {
            let choice =
                refusal(self.context.pipeline.choose(&self.subscription, &self.status).await)?;

            let start = match &choice {
                Ok(choice) => refusal(self.begin(choice).await)?,
                Err(why) => Err(why.clone()),
            };
            let (begun, obstacle, look_again) =
                match start.unwrap_or_else(|why| Start::Hindered(why.into())) {
                    Start::Nothing => (None, None, None),
                    Start::Begun(prepared) => (Some(*prepared), None, None),
                    Start::Hindered(Blocker { cause: why, until }) => (None, Some(why), until),
                };
            // Checks take time, in which the operator may have failed.
            self.achieved.take_if(|_| obstacle.is_some());
            // An edit may be the fix for a failed move, so it gets the whole timeout again.
            let has_new_spec = self.has_new_spec();
            if let Some(target) = self.status.target.as_mut().filter(|_| has_new_spec) {
                target.started_at = Time(Timestamp::now());
            }
            let mut report =
                match (self.status.target.clone(), self.status.installed.clone(), &obstacle) {
                    (Some(target), ..) => match self.advance(&target, begun).await? {
                        Some(report) => report,
                        None => continue,
                    },
                    (None, Some(installed), _) => {
                        self.maintain(installed, choice.as_ref().ok(), obstacle.as_ref()).await?
                    }
                    (None, None, Some(why)) => Report::of_fault(why.clone()),
                    (None, None, None) => {
                        return Err(Reason::UnknownVersion
                            .with_message("the channel has nothing to install")
                            .into());
                    }
                };
            if self.status.installed.is_some() {
                report.outlook = outlook(choice.as_ref(), obstacle, self.status.target.as_ref());
            }
            report.look_again = look_again;
            if choice.as_ref().ok().is_none_or(|choice| choice.providers.is_empty()) {
                self.status.awaited.clear();
            }
            report.deprecations = choice.map(|choice| choice.deprecations).unwrap_or_default();
            return Ok(report);
        }
    }

    /// Carries on with the move under way. `None` means that it is complete.
    async fn advance(
        &mut self,
        target: &Target,
        begun: Option<Prepared>,
    ) -> Result<Option<Report>, Error> {
        let release = &target.release;
        let moving = self.moving_to(release);
        let attempt = async {
            let prepared = match begun {
                Some(prepared) => prepared,
                None => self.prepare(release, Mode::Resume).await?,
            };
            self.apply(release, &prepared).await
        };
        let health = match refusal(attempt.await)? {
            Ok(None) => {
                self.set_phase(Phase::Complete).await?;
                self.status.upgraded_at =
                    self.status.installed.as_ref().map(|_| Time(Timestamp::now()));
                (self.status.installed, self.status.target) = (Some(release.clone()), None);
                self.store_status().await?;
                self.announce(Tone::Normal, &installed(self.subscription.package(), release)).await;
                return Ok(None);
            }
            Ok(Some(waiting)) => {
                Health::Reconciling(moving.reason.with_message(format!("{moving}: {waiting}")))
            }
            Err(why) => Health::from_problem(why),
        };
        if !self.is_overdue(target.started_at.0) {
            return Ok(Some(Report::of(health)));
        }
        self.set_phase(Phase::Failed).await?;
        let way_out = match &self.status.installed {
            Some(installed) => format!(
                "publish a later version, or go back with `oplift rollback {}`, which sets spec.version to {}",
                self.subscription.name(),
                installed.version
            ),
            None => "or choose another version".into(),
        };
        let message = format!(
            "not healthy after {}: {}. Fix the cause, {way_out}",
            self.subscription.spec.timeout(),
            health.why()
        );
        Ok(Some(Report::of(Health::Stalled(Reason::TimedOut.with_message(message)))))
    }

    /// Repairs the installed release, and judges whether it is what the spec asks for.
    async fn maintain(
        &mut self,
        mut release: Release,
        choice: Option<&Choice>,
        obstacle: Option<&StatusMessage>,
    ) -> Result<Report, Error> {
        if let Some(choice) = choice {
            release.catalog.clone_from(&choice.catalog);
            self.status.installed = Some(release.clone());
        }
        let mut report =
            Report::of(Health::Ready(installed(self.subscription.package(), &release)));
        let pending = match refusal(self.repair(&release, &mut report).await)? {
            Ok(pending) => pending,
            // Without its bundle an operator cannot be repaired, but it may well be running.
            Err(why)
                if why.reason.is_about_source()
                    && self.status.applied_generation == self.subscription.metadata.generation =>
            {
                report.health = Health::Ready(why.reason.with_message(format!(
                    "{}; drift cannot be repaired for now: {why}",
                    report.health.why()
                )));
                self.unready_workload()
                    .await?
                    .map(|waiting| format!("{waiting}; it cannot be repaired for now: {why}"))
            }
            Err(why) => return Ok(Report::of_fault(why)),
        };
        if let Some(why) = obstacle.filter(|why| !self.is_satisfied_by(&release, why)) {
            report.health = Health::from_problem(why.clone());
        } else if let Some(waiting) = pending {
            report.health = self.unavailable(&waiting);
        }
        Ok(report)
    }

    async fn suspended(&self) -> Result<Report, Error> {
        let why = Reason::Suspended.with_message(
            "nothing is installed, upgraded or repaired until spec.suspend is removed",
        );
        let (Some(release), None) = (&self.status.installed, &self.status.target) else {
            return Err(why.into());
        };
        let health = match self.unready_workload().await? {
            Some(waiting) => Health::Stalled(why.reason.with_message(format!("{waiting}; {why}"))),
            None if !self.is_satisfied_by(release, &why) => {
                Health::Stalled(why.reason.with_message(format!(
                    "{} is not what the spec asks for; {why}",
                    release.version
                )))
            }
            None => Health::Ready(why.reason.with_message(format!(
                "{}; {why}",
                installed(self.subscription.package(), release)
            ))),
        };
        let outlook =
            match refusal(self.context.pipeline.choose(&self.subscription, &self.status).await)? {
                Ok(choice) => outlook(Ok(&choice), Some(why), None),
                Err(unknown) => Outlook::Unknown(unknown),
            };
        Ok(Report { outlook, ..Report::of(health) })
    }

    pub async fn unready_workload(&self) -> Result<Option<String>, Error> {
        let workloads = self.status.inventory.iter().filter(|id| id.class() == Class::Workload);
        Ok(self.cluster().unready(&workloads.cloned().collect::<Vec<_>>()).await?)
    }

    fn unavailable(&self, waiting: &str) -> Health {
        let ready = conditions::find(&self.status.conditions, conditions::READY);
        let since = ready.filter(|ready| ready.status == "False" && !self.has_new_spec());
        let why = Reason::Unavailable.with_message(waiting);
        if since.is_some_and(|ready| self.is_overdue(ready.last_transition_time.0)) {
            Health::Stalled(why)
        } else {
            Health::Reconciling(why)
        }
    }

    /// Whether the installed release still answers the spec, although a move is hindered.
    fn is_satisfied_by(&self, release: &Release, obstacle: &StatusMessage) -> bool {
        let spec = &self.subscription.spec;
        VersionPolicy::from_spec(spec).is_ok_and(|wish| wish.allows(&release.version))
            && spec
                .catalog
                .as_ref()
                .is_none_or(|catalog| catalog.is_empty() || *catalog == release.catalog)
            && obstacle.reason != Reason::UnknownChannel
    }

    /// Whether the spec has changed since the operator was last found to match it.
    fn has_new_spec(&self) -> bool {
        let ready = conditions::find(&self.status.conditions, conditions::READY);
        ready
            .is_some_and(|ready| ready.observed_generation != self.subscription.metadata.generation)
    }

    pub fn is_overdue(&self, since: Timestamp) -> bool {
        Timestamp::now().duration_since(since).unsigned_abs()
            > self.subscription.spec.timeout().duration()
    }

    pub fn moving_to(&self, release: &Release) -> StatusMessage {
        match (&self.status.installed, &self.status.adopted_from) {
            (None, Some(origin)) => Reason::Installing
                .with_message(format!("adopting {} from {origin}", release.version)),
            (None, None) => {
                Reason::Installing.with_message(format!("installing {}", release.version))
            }
            (Some(from), _) if from.version < release.version => Reason::Upgrading
                .with_message(format!("upgrading from {} to {}", from.version, release.version)),
            (Some(_), _) => {
                Reason::Upgrading.with_message(format!("going back to {}", release.version))
            }
        }
    }
}

/// Sets apart what is reported from what ends the pass: a passing fault of the API server.
pub fn refusal<T>(result: Result<T, Error>) -> Result<Result<T, StatusMessage>, Error> {
    match result {
        Err(Error::Cluster(error)) if error.is_passing() => Err(error.into()),
        other => Ok(other.map_err(StatusMessage::from)),
    }
}

fn installed(package: &str, release: &Release) -> StatusMessage {
    Reason::Installed.with_message(format!(
        "{package} {} is installed in {}",
        release.version, release.namespace
    ))
}

fn outlook(
    choice: Result<&Choice, &StatusMessage>,
    obstacle: Option<StatusMessage>,
    target: Option<&Target>,
) -> Outlook {
    let choice = match choice {
        Ok(choice) => choice,
        Err(why) => return Outlook::Unknown(why.clone()),
    };
    let end =
        choice.hops.last().map(|hop| &hop.version).or(target.map(|target| &target.release.version));
    match (end, &choice.held_back) {
        (Some(end), _) => Outlook::Available(
            end.clone(),
            obstacle
                .unwrap_or_else(|| Reason::Upgrading.with_message(format!("on the way to {end}"))),
        ),
        (None, Some((version, why))) => Outlook::Available(version.clone(), why.clone()),
        (None, None) => Outlook::UpToDate,
    }
}
