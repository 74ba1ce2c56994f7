//! The Subscription controller: one pass reads a Subscription afresh, acts, and reports.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures::{Stream, StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use kube::{
    Api, ResourceExt,
    api::ObjectMeta,
    runtime::{
        Controller, WatchStreamExt,
        controller::{self, Action},
        reflector::{self, ObjectRef, Store},
        watcher::{self, Event, watcher},
    },
};
use oplift_api::{
    self as api, InstallPlan, ObjectId, Reason, Subscription, SubscriptionStatus,
    conditions::{self, Health, StatusMessage},
    labels,
};
use tokio::time::Instant;

use super::{
    Context,
    apply::Achieved,
    catalog,
    events::{self, Tone},
    pace,
    report::Report,
    watch::Wake,
};
use crate::{
    cluster::{Cluster, Error, Route, meter},
    pipeline,
};

/// Lets a burst of events, such as those of our own writes, cost one pass.
const DEBOUNCE: Duration = Duration::from_millis(10);
/// Nothing tells an uninstall that the users' resources are gone, so it has to look.
const LONGEST_UNINSTALL_PAUSE: Duration = Duration::from_secs(15);
const LONGEST_PAUSE: Duration = Duration::from_mins(5);

/// One reconcile of one Subscription.
pub struct Pass<'a> {
    pub context: &'a Context,
    /// As the API server last had it.
    pub subscription: Subscription,
    /// What is to be stored next.
    pub status: SubscriptionStatus,
    /// The record of a move that this pass began.
    pub running: Option<InstallPlan>,
    /// Present while the last plan of this pass has left nothing to do.
    pub achieved: Option<Achieved>,
}

pub async fn control(context: Arc<Context>, wakes: impl Stream<Item = Wake> + Send + 'static) {
    let (store, writer) = reflector::store();
    context.metrics.subscriptions.follow(store.clone());
    context.cluster().follow_subscriptions(store.clone());
    let on_delete = context.clone();
    let subscriptions =
        watcher(Api::<Subscription>::all(context.cluster().client()), watcher::Config::default())
            .default_backoff()
            .modify(|subscription| subscription.managed_fields_mut().clear())
            .reflect(writer)
            .inspect_ok(move |event| {
                if let Event::Delete(subscription) = event {
                    on_delete.watches.set(&subscription.name_any(), HashSet::new(), false);
                    on_delete.stalls.forget(&subscription.name_any());
                    on_delete.news.forget(&subscription.name_any());
                    on_delete.vigils.end(&subscription.name_any());
                    on_delete.verdicts.forget(&subscription.uid().unwrap_or_default());
                    // Another may have been waiting for its package or its objects.
                    on_delete.watches.wake(Wake::All);
                }
            });
    let (known, on_wake) = (store.clone(), context.clone());
    let woken = wakes.flat_map(move |wake| stream::iter(deliver(&wake, &known, &on_wake)));
    let retry = |subscription: Arc<Subscription>, error: &Error, context: Arc<Context>| {
        context.metrics.subscriptions.fail(&subscription.name_any(), error);
        Action::requeue(Duration::from_secs(if error.is_conflict() { 0 } else { 2 }))
    };
    let controller = Controller::for_stream(subscriptions.applied_objects(), store)
        .with_config(controller::Config::default().debounce(DEBOUNCE))
        .reconcile_on(woken);
    let reconcile = |seen, context| meter::metered(reconcile(seen, context));
    controller.run(reconcile, retry, context).for_each(async |_| {}).await;
}

/// Tells the Subscriptions that a wake is for, and returns them.
fn deliver(
    wake: &Wake,
    store: &Store<Subscription>,
    context: &Context,
) -> Vec<ObjectRef<Subscription>> {
    let woken = match wake {
        Wake::Show(name, _) | Wake::One(name) => Vec::from_iter(store.get(&ObjectRef::new(name))),
        Wake::All => store.state(),
    };
    for subscription in &woken {
        match wake {
            Wake::Show(name, object) => context.news.show(name, object.clone()),
            Wake::One(_) | Wake::All => context.news.summon(subscription.name()),
        }
    }
    woken.iter().map(|subscription| ObjectRef::from_obj(&**subscription)).collect()
}

async fn reconcile(seen: Arc<Subscription>, context: Arc<Context>) -> Result<Action, Error> {
    if let Some(rest) = context.news.rest_left(&seen, Instant::now()) {
        return Ok(Action::requeue(rest));
    }
    let timer = context.metrics.subscriptions.time();
    let Some(subscription) = context.cluster().subscription(&seen.name_any()).await? else {
        return Ok(Action::await_change());
    };
    context.metrics.note_subscription(&subscription);
    let mut pass = Pass {
        context: &context,
        status: subscription.status.clone().unwrap_or_default(),
        subscription,
        running: None,
        achieved: None,
    };
    let refresh =
        labels::annotation(&pass.subscription.metadata, labels::REFRESH).map(String::from);
    let outcome = if pass.subscription.is_deleting() {
        pass.uninstall().await
    } else {
        if !pass.subscription.has_refreshed() {
            catalog::refresh(&context, pass.subscription.catalog()).await?;
        }
        pass.converge().await.map(Some)
    };
    let is_hop_overdue =
        pass.status.target.as_ref().is_some_and(|target| pass.is_overdue(target.started_at.0));
    let report = match outcome {
        Ok(Some(report)) => report,
        Ok(None) => return Ok(Action::await_change()),
        // A hiccup of the API server says nothing about the operator, unless it outlasts a whole hop.
        Err(pipeline::Error::Cluster(error)) if error.is_passing() && !is_hop_overdue => {
            return Err(error);
        }
        Err(error) if is_hop_overdue && !pass.subscription.is_deleting() => {
            Report::of_fault(Reason::TimedOut.with_message(error))
        }
        Err(error) => Report::of_fault(error.into()),
    };
    pass.status.refreshed = refresh;
    pass.publish(&report).await?;
    let collections = context.cluster().collections_of(&pass.status.inventory).await?;
    context.watches.set(pass.subscription.name(), collections, !report.is_settled());
    if report.is_settled() {
        context.vigils.end(pass.subscription.name());
    }
    drop(timer);
    tokio::time::sleep(report.rest).await;
    let (pause, name) = (pass.next_look(&report), pass.subscription.name());
    if let Some(Achieved { mut stamps, .. }) = pass.achieved.filter(|_| report.is_settled()) {
        stamps.note(&ObjectId::new(api::SUBSCRIPTION, None, name), &pass.subscription.metadata);
        context.news.rest(name, stamps, Instant::now() + pause);
    }
    Ok(Action::requeue(pause))
}

impl Pass<'_> {
    pub fn cluster(&self) -> &Cluster {
        self.context.cluster()
    }

    pub fn route(&self) -> Route {
        Route::one(api::SUBSCRIPTION, None, self.subscription.name())
    }

    pub async fn announce(&self, tone: Tone, why: &StatusMessage) {
        events::record(self.cluster(), &self.subscription, tone, why).await;
    }

    /// Stores the status with this report's conditions, and announces what is news in it.
    pub async fn publish(&mut self, report: &Report) -> Result<(), Error> {
        let generation = self.subscription.metadata.generation;
        let news = report.write_into(&mut self.status, generation, Timestamp::now());
        self.store_status().await?;
        for (tone, why) in news {
            self.announce(tone, &why).await;
        }
        Ok(())
    }

    pub async fn store_status(&mut self) -> Result<(), Error> {
        if self.subscription.status.as_ref() != Some(&self.status) {
            let stored =
                self.cluster().set_subscription_status(&self.subscription, &self.status).await?;
            // After an edit that this pass has not read, its own version must stay the older one.
            if without_history(&stored) == without_history(&self.subscription.metadata) {
                self.subscription.metadata = stored;
            }
            let before = self.subscription.status.replace(self.status.clone()).unwrap_or_default();
            self.context.metrics.note_subscription(&self.subscription);
            self.wake_neighbours(&before);
        }
        Ok(())
    }

    /// A provider must hear of a change in what is needed, and a dependent of its provider's readiness.
    fn wake_neighbours(&self, before: &SubscriptionStatus) {
        let (now, watches) = (&self.status, &self.context.watches);
        let standing = |status: &SubscriptionStatus| {
            let health = [conditions::READY, conditions::STALLED]
                .map(|kind| conditions::is_true(&status.conditions, kind));
            (health, status.current().cloned())
        };
        if before.contract.needs != now.contract.needs || before.awaited != now.awaited {
            watches.wake(Wake::All);
        } else if standing(before) != standing(now) {
            watches.wake_expectant();
        }
    }

    /// Events bring most passes. This is for what sends none: a timeout, a registry, a certificate.
    fn next_look(&self, report: &Report) -> Duration {
        let resync = self.context.resync();
        let (name, stalls) = (self.subscription.name(), &self.context.stalls);
        if let Health::Stalled(why) = &report.health {
            return stalls.pause(name, why, meter::requests_so_far(), Instant::now()).min(resync);
        }
        stalls.forget(name);
        if let Some(deleted) = &self.subscription.metadata.deletion_timestamp {
            return pace::backoff(deleted.0, LONGEST_UNINSTALL_PAUSE);
        }
        let waiting = report
            .unsettled_condition()
            .and_then(|kind| conditions::find(&self.status.conditions, kind));
        let retry = waiting.map_or(resync, |condition| {
            pace::backoff(condition.last_transition_time.0, LONGEST_PAUSE.min(resync))
        });
        let opening = report.mirrors.as_ref().and_then(|hold| hold.until);
        let due = (report.look_again.into_iter().chain(opening).min())
            .map(|time| time.duration_since(Timestamp::now()).try_into().unwrap_or_default());
        due.map_or(retry, |due| retry.min(due))
    }
}

fn without_history(metadata: &ObjectMeta) -> ObjectMeta {
    ObjectMeta { resource_version: None, managed_fields: None, ..metadata.clone() }
}
