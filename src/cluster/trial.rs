//! Judging every stored resource of a CRD by a new schema, a page at a time.

use std::time::Duration;

use oplift_api::{Finding, ObjectId};
use oplift_core::checks::{
    resources::{SchemaCheck, Summary, ValidationResult},
    schema,
};
use serde_json::Value;
use tokio::time::Instant;

use super::{Cluster, Collection, Error, Pages, Scrutiny, observe::gather, scratch::Scratch};

/// After a longer trial, the first resources may have changed. A quick second look finds erasures.
const STALE_AFTER: Duration = Duration::from_secs(3);

/// One schema on the server, from when a resource first needs it.
struct Bench<'a> {
    cluster: &'a Cluster,
    schema: &'a Value,
    scrutiny: Scrutiny,
    scratch: Option<Scratch>,
    /// Why there can be no scratch CRD.
    obstacle: Option<String>,
    /// The server failed to make one, which says nothing about the resources.
    has_failed: bool,
}

impl Cluster {
    pub async fn run_trial(
        &self,
        trial: &SchemaCheck,
        scrutiny: Scrutiny,
    ) -> Result<Vec<Finding>, Error> {
        let bench = |schema| Bench {
            cluster: self,
            schema,
            scrutiny,
            scratch: None,
            has_failed: false,
            obstacle: (scrutiny == Scrutiny::ReadOnly)
                .then(|| "that takes a scratch CRD, which --read-only rules out".into()),
        };
        let (mut new, mut old) = (bench(&trial.new_schema), bench(&trial.old_schema));
        let tally = self.tally(trial, &mut new, &mut old).await;
        new.close().await;
        old.close().await;
        match tally {
            Ok(tally) => Ok(tally.findings(trial)),
            Err(error) if error.is_passing() || new.has_failed || old.has_failed => Err(error),
            Err(error) if error.code() == Some(403) && scrutiny != Scrutiny::Acting => {
                Ok(vec![SchemaCheck { is_essential: false, ..trial.clone() }.unreadable(&error)])
            }
            Err(error) => Ok(vec![trial.unreadable(&error)]),
        }
    }

    async fn tally(
        &self,
        trial: &SchemaCheck,
        new: &mut Bench<'_>,
        old: &mut Bench<'_>,
    ) -> Result<Summary, Error> {
        let mut tally = Summary::default();
        let (route, began) =
            (Collection::of_crd(&trial.crd, &trial.read_as).route(None), Instant::now());
        let mut pages = Pages::of_bodies(&route);
        while let Some(resources) = pages.next::<Value>(self).await? {
            let judgements = new.judge(resources.iter().collect()).await?;
            let invalid = resources
                .iter()
                .zip(&judgements)
                .filter(|(_, judgement)| !judgement.violations.is_empty());
            let mut before =
                old.judge(invalid.map(|(resource, _)| resource).collect()).await?.into_iter();
            for (resource, mut judgement) in resources.iter().zip(judgements) {
                let baseline = if judgement.violations.is_empty() { None } else { before.next() };
                // The server's warnings are cut off after a few kilobytes.
                judgement.erased.extend(schema::erased(resource, &trial.new_schema));
                tally.add(&ObjectId::from_body(resource), judgement, &baseline.unwrap_or_default());
            }
        }
        if new.scrutiny == Scrutiny::Acting && began.elapsed() > STALE_AFTER {
            let mut pages = Pages::of_bodies(&route);
            while let Some(resources) = pages.next::<Value>(self).await? {
                for resource in &resources {
                    tally.add_erased(
                        &ObjectId::from_body(resource),
                        &schema::erased(resource, &trial.new_schema),
                    );
                }
            }
        }
        Ok(tally)
    }
}

impl Bench<'_> {
    async fn judge(&mut self, resources: Vec<&Value>) -> Result<Vec<ValidationResult>, Error> {
        if !resources.is_empty()
            && self.obstacle.is_none()
            && self.scratch.as_ref().is_none_or(Scratch::is_due)
        {
            self.close().await;
            match self.cluster.create_scratch(self.schema).await {
                Ok(scratch) => self.scratch = Some(scratch),
                Err(error) => {
                    self.has_failed =
                        self.scrutiny == Scrutiny::Acting && error.code() >= Some(500);
                    self.obstacle = Some(self.excuse("creating a scratch CRD", error)?);
                }
            }
        }
        let unjudged = |why| ValidationResult { unjudged: why, ..ValidationResult::default() };
        let Some(scratch) = &self.scratch else {
            return Ok(vec![unjudged(self.obstacle.clone()); resources.len()]);
        };
        let judge = async |resource| match self.cluster.judge(scratch, resource).await {
            Err(error) => Ok(unjudged(Some(self.excuse("the dry run", error)?))),
            judged => judged,
        };
        gather(resources.into_iter().map(judge).collect::<Vec<_>>()).await
    }

    /// A preview goes on without the server's word. The controller must not.
    fn excuse(&self, what: &str, error: Error) -> Result<String, Error> {
        match error.code().filter(|_| !error.is_passing() && self.scrutiny != Scrutiny::Acting) {
            Some(code) => Ok(format!("{what} was answered with {code}")),
            None => Err(error.without_values()),
        }
    }

    async fn close(&mut self) {
        if let Some(scratch) = self.scratch.take() {
            self.cluster.delete_scratch(scratch).await;
        }
    }
}
