//! The dry run: what the controller would do for a Subscription, hop by hop, with nothing done.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{Error, Move, Pipeline};
use crate::{
    api::{
        Finding, Release, Severity, StepSummary, Subscription, SubscriptionStatus,
        conditions::Explanation,
    },
    plan::{Plan, install::Occasion, ownership},
    version::Version,
};

#[derive(Debug, Clone, Default, Serialize)]
pub struct Forecast {
    /// The versions that are moved to, in order.
    pub path: Vec<Version>,
    pub steps: Vec<StepSummary>,
    pub findings: Vec<Finding>,
}

impl Forecast {
    pub fn of(plan: &Plan) -> Self {
        Self { path: Vec::new(), steps: plan.summary(), findings: plan.findings.clone() }
    }

    pub fn is_blocked(&self) -> bool {
        self.findings.iter().any(|finding| finding.severity == Severity::Block)
    }

    pub fn refuse(&mut self, subscription: &Subscription, why: &Explanation) {
        self.findings.insert(0, Finding::of_refusal(Severity::Block, subscription.name(), why));
    }
}

impl Pipeline {
    /// The catalogs must have been polled. A refusal becomes a blocking finding.
    pub async fn forecast(&self, subscription: &Subscription) -> Result<Forecast, Error> {
        let mut forecast = Forecast::default();
        match self.foresee(subscription, &mut forecast).await {
            Err(Error::Refused(why)) if !why.reason.is_unreachable() => {
                forecast.refuse(subscription, &why)
            }
            other => other?,
        }
        forecast.findings.sort_by_key(|finding| finding.severity);
        Ok(forecast)
    }

    async fn foresee(
        &self,
        subscription: &Subscription,
        forecast: &mut Forecast,
    ) -> Result<(), Error> {
        self.check_rivals(subscription, &BTreeSet::new()).await?;
        let mut status = self.known_status(subscription).await?;
        ownership::misplaced(subscription, &status).map_or(Ok(()), Err)?;
        let choice = self.choose(subscription, &status).await?;
        let mut moves: Vec<(Release, Occasion)> = Vec::new();
        match (&choice.next, &status.target, &status.installed) {
            (Move::GoBack, _, Some(installed)) => moves.push((installed.clone(), Occasion::Begin)),
            (Move::Stay, Some(target), _) => moves.push((target.release.clone(), Occasion::Resume)),
            (Move::Stay, None, Some(installed)) => {
                moves.push((installed.clone(), Occasion::Repair))
            }
            _ => {}
        }
        for hop in &choice.hops {
            moves.push((
                self.release(subscription, &status, &choice.catalog, hop).await?,
                Occasion::Begin,
            ));
        }
        let versions = moves.iter().filter(|(_, occasion)| *occasion != Occasion::Repair);
        forecast.path = versions.map(|(release, _)| release.version.clone()).collect();
        let notices = choice
            .held_back
            .iter()
            .map(|(_, why)| Finding::of_refusal(Severity::Warn, subscription.name(), why));
        forecast.findings.extend(notices);
        for (release, occasion) in moves {
            let plan = self.prepare(subscription, &status, &release, occasion).await?.plan;
            self.check_rivals(subscription, &plan.inventory).await?;
            forecast.steps.extend(
                plan.summary().into_iter().map(|step| step.on_the_way_to(&release.version)),
            );
            forecast.findings.extend(plan.findings);
            status = SubscriptionStatus {
                installed: Some(release),
                target: None,
                inventory: plan.inventory,
                ..status
            };
        }
        Ok(())
    }
}
