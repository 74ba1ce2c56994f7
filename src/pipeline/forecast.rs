//! The dry run: what the controller would do for a Subscription, hop by hop, with nothing done.
//!
//! Every hop is tried against the cluster as it is today, so a later one is judged as a jump from
//! here. Its steps are then retold as what it adds to the hop before.

use std::collections::{BTreeMap, BTreeSet};

use oplift_api::{
    Check, Finding, ObjectId, Release, Severity, Subscription, conditions::StatusMessage,
    version::Version,
};
use oplift_core::{
    dependency::{self, Provider},
    diff::{self, FieldChange},
    ownership,
    plan::{Action, Plan, install::Mode},
};
use oplift_format::object::Object;
use serde::Serialize;

use super::{Error, Move, Pipeline, Prepared};

#[derive(Debug, Clone, Default, Serialize)]
pub struct Forecast {
    /// The version that is installed now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<Version>,
    /// The versions that are moved to, in order.
    pub path: Vec<Version>,
    /// What the first hop needs of other operators, as a tree in depth-first order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dependencies: Vec<Provider>,
    pub steps: Vec<ForecastStep>,
    pub findings: Vec<Finding>,
    /// The Subscription that `oplift adopt` would make.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subscription: Option<Subscription>,
}

#[derive(Debug, Clone, Serialize)]
pub struct ForecastStep {
    pub action: Action,
    #[serde(serialize_with = "as_text")]
    pub object: ObjectId,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<Version>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<FieldChange>,
}

fn as_text<S: serde::Serializer>(id: &ObjectId, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(id)
}

impl Forecast {
    pub fn of(plan: &Plan) -> Self {
        let step =
            |(action, object)| ForecastStep { action, object, version: None, changes: Vec::new() };
        Self {
            steps: plan.actions().into_iter().map(step).collect(),
            findings: plan.findings.clone(),
            ..Self::default()
        }
    }

    pub fn is_blocked(&self) -> bool {
        self.findings.iter().any(|finding| finding.severity == Severity::Block)
    }

    pub fn refuse(&mut self, subscription: &Subscription, why: &StatusMessage) {
        self.findings
            .insert(0, Finding::from_status_message(Severity::Block, subscription.name(), why));
    }

    /// Adds a hop. `earlier` is what the hop before it applies.
    fn extend(&mut self, version: &Version, prepared: &Prepared, earlier: Option<&[Object]>) {
        let by_id = |objects: &'_ [Object]| -> BTreeMap<ObjectId, Object> {
            objects.iter().map(|object| (object.id().clone(), object.clone())).collect()
        };
        let (earlier_objects, objects) =
            (by_id(earlier.unwrap_or_default()), by_id(&prepared.objects));
        let done: BTreeSet<(Action, ObjectId)> =
            self.steps.iter().map(|step| (step.action, step.object.clone())).collect();
        let mut actions = prepared.plan.actions();
        let pruned = earlier_objects.keys().filter(|id| {
            !objects.contains_key(id) && done.contains(&(Action::Create, (*id).clone()))
        });
        actions.extend(
            pruned
                .filter(|id| !oplift_core::plan::install::may_hold_data(id))
                .map(|id| (Action::Delete, id.clone())),
        );
        for (action, object) in actions {
            let changes = match earlier_objects.get(&object).zip(objects.get(&object)) {
                Some((old, new)) => Some(diff::between(old, new)),
                None => prepared.changes.get(&object).cloned(),
            };
            let is_repeat = done.contains(&(action, object.clone()));
            let action = match action {
                Action::Delete | Action::Migrate | Action::SetConversion if is_repeat => continue,
                Action::Create | Action::Recreate if !is_repeat => action,
                Action::Create | Action::Recreate | Action::Update
                    if changes.as_ref().is_some_and(Vec::is_empty) =>
                {
                    Action::Relabel
                }
                Action::Create | Action::Recreate => Action::Update,
                other => other,
            };
            let changes = changes
                .filter(|_| matches!(action, Action::Update | Action::Recreate))
                .unwrap_or_default();
            self.steps.push(ForecastStep {
                action,
                object,
                version: Some(version.clone()),
                changes,
            });
        }
        let is_known = |new: &&Finding| self.findings.iter().any(|old| is_same_problem(old, new));
        let news: Vec<Finding> =
            prepared.plan.findings.iter().filter(|finding| !is_known(finding)).cloned().collect();
        self.findings.extend(news);
    }
}

/// A field that an earlier hop erases is not there for a later one to erase.
fn is_same_problem(old: &Finding, new: &Finding) -> bool {
    let cause = |finding: &Finding| finding.message.split(", or add ").next().map(String::from);
    old.version != new.version
        && !new.is(Check::Takeover)
        && (&old.check, &old.object, cause(old)) == (&new.check, &new.object, cause(new))
}

impl Pipeline {
    /// The catalogs must have been polled. A refusal becomes a blocking finding.
    pub async fn forecast(&self, subscription: &Subscription) -> Result<Forecast, Error> {
        let mut forecast = Forecast::default();
        match Box::pin(self.foresee(subscription, &mut forecast)).await {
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
        let mirrors = self.follow_mirrors(subscription, &mut status).await?.map(|hold| hold.cause);
        ownership::namespace_mismatch(subscription, &status).map_or(Ok(()), Err)?;
        let choice = self.choose(subscription, &status).await?;
        let mut moves: Vec<(Release, Mode)> = Vec::new();
        match (&choice.next, &status.target, &status.installed) {
            (Move::Adopt(release), ..) => moves.push(((**release).clone(), Mode::Start)),
            (Move::GoBack, _, Some(installed)) => moves.push((installed.clone(), Mode::Start)),
            (Move::Stay, Some(target), _) => moves.push((target.release.clone(), Mode::Resume)),
            (Move::Stay, None, Some(installed)) => moves.push((installed.clone(), Mode::Repair)),
            (Move::Begin(again), ..) if choice.hops.is_empty() => moves.push((
                self.release(subscription, &status, &choice.catalog, again).await?,
                Mode::Resume,
            )),
            _ => {}
        }
        for hop in &choice.hops {
            let mut release = self.release(subscription, &status, &choice.catalog, hop).await?;
            if let Some((first, _)) = moves.first() {
                release.namespace.clone_from(&first.namespace);
            }
            moves.push((release, Mode::Start));
        }
        forecast.from = status.installed.as_ref().map(|release| release.version.clone());
        forecast.path = moves
            .iter()
            .filter(|(_, mode)| *mode != Mode::Repair)
            .map(|(release, _)| release.version.clone())
            .collect();
        let hold = match moves.first() {
            Some((release, Mode::Start)) => {
                self.hold(subscription, &status, &choice, release).await?.map(|hold| hold.cause)
            }
            _ => None,
        };
        let notices =
            hold.iter().chain(&mirrors).chain(choice.held_back.iter().map(|(_, why)| why));
        forecast.findings.extend(
            notices
                .map(|why| Finding::from_status_message(Severity::Warn, subscription.name(), why)),
        );
        forecast.dependencies.clone_from(&choice.providers);
        if let Some((release, _)) = moves.first() {
            dependency::check_install_allowed(subscription, &release.version, &choice.providers)
                .map_or(Ok(()), Err)?;
        }
        let unready = choice.providers.iter().filter(|provider| provider.subscription.is_none());
        forecast.findings.extend(unready.map(|provider| {
            Check::Dependency.unchecked(provider, "it is installed first, with checks of its own")
        }));
        let mut earlier: Option<Vec<Object>> = None;
        for (release, mode) in moves {
            let prepared =
                self.prepare(subscription, &status, &release, mode, earlier.as_deref()).await?;
            self.check_rivals(subscription, &prepared.plan.inventory).await?;
            forecast.extend(&release.version, &prepared, earlier.as_deref());
            earlier = Some(prepared.objects);
        }
        Ok(())
    }
}
