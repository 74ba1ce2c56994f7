//! The controller for OLM's API. All its objects are reconciled together, from watches alone, so it
//! makes no request while nothing changes.

mod cache;
mod execute;
mod start;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt};
use jiff::Timestamp;
use oplift_api::{self as api, ObjectId, kinds};
use oplift_core::{
    backoff::ErrorClass,
    olm_api::{self, Options, WatchedObjects, Write},
    status::Requeue,
};
use oplift_format::object::Object;
use tokio::time::{sleep, timeout};
use tracing::Instrument;

use self::cache::WatchCache;
pub use self::start::{check_olm_has_stopped, prepare};
use super::context::Context;
use crate::{
    client::{Error, ObjectPath, request_count},
    engine,
};

/// Lets a burst of events, such as those of one `kubectl apply`, cost one reconcile.
const DEBOUNCE: Duration = Duration::from_millis(50);
/// The bundle is nearly always in the cache. A registry that hangs must not hold up other packages.
const BUNDLE_TIMEOUT: Duration = Duration::from_secs(5);
const PRUNED: &str = "does not keep the fields that are set on it; if oplift's CRDs are older than its controller, run `oplift setup`";

struct OlmReconciler {
    context: Arc<Context>,
    options: Options,
    cache: WatchCache,
    refusals: BTreeMap<ObjectId, String>,
}

pub async fn run(context: Arc<Context>, options: Options) {
    let (cache, mut events) = WatchCache::watch(context.client());
    let mut reconciler = OlmReconciler { context, options, cache, refusals: BTreeMap::new() };
    let (mut requeue, mut delay) = (Requeue::default(), None);
    loop {
        let is_due = tokio::select! {
            event = events.next() => {
                let Some(event) = event else { return };
                reconciler.cache.apply(event)
            }
            () = reconciler.context.catalog_changed.notified() => true,
            () = sleep(delay.unwrap_or_default()), if delay.is_some() => true,
        };
        if !is_due || !reconciler.cache.is_complete() {
            continue;
        }
        sleep(DEBOUNCE).await;
        while let Some(Some(event)) = tokio::task::unconstrained(events.next()).now_or_never() {
            reconciler.cache.apply(event);
        }
        let reconcile =
            reconciler.reconcile().instrument(tracing::info_span!("reconcile", api = "olm"));
        let (result, requests) = request_count::counted(Box::pin(reconcile)).await;
        let now = Timestamp::now();
        (requeue, delay) = match result {
            RoundEnd::Settled => (Requeue::default(), None),
            RoundEnd::Changed => (requeue, Some(Duration::ZERO)),
            RoundEnd::Failed(class) => {
                let requeue = Requeue::after_error(class, &requeue, now);
                let delay = requeue.delay(requests, now);
                (requeue, delay)
            }
        };
    }
}

/// How one reconcile of all objects has ended.
enum RoundEnd {
    Settled,
    /// The next reconcile has more to go by.
    Changed,
    Failed(ErrorClass),
}

impl OlmReconciler {
    async fn reconcile(&mut self) -> RoundEnd {
        let (observed, mut failure) = match self.observe().await {
            Ok(observed) => observed,
            Err(error) => {
                tracing::warn!(%error, "cannot reconcile");
                return RoundEnd::Failed(error.class());
            }
        };
        if let Some(olm) = olm_api::access::running_olm(observed.objects.values().map(Arc::as_ref))
        {
            tracing::error!("{olm}");
        }
        let writes = olm_api::writes(&observed, Timestamp::now());
        drop(observed);
        engine::execute::log_steps("olm-api/", || {
            writes.iter().filter_map(|write| Some((write.action()?, write.id().clone()))).collect()
        });
        let (mut has_written, mut refusals) = (false, BTreeMap::new());
        for write in &writes {
            match execute::run(self.context.client(), write).await {
                Ok(stored) => {
                    let has_changed = self.cache.note_written(write.id(), stored);
                    has_written |= has_changed;
                    if !has_changed && matches!(write, Write::Update(..)) {
                        refusals.insert(write.id().clone(), format!("{} {PRUNED}", write.id()));
                    }
                }
                Err(error) => {
                    if !error.is_conflict() {
                        tracing::warn!(%error, "a write failed, and is retried");
                    }
                    failure = failure.max(Some(error.class()));
                    if error.class() == ErrorClass::Terminal && !error.is_not_found() {
                        refusals.insert(write.id().clone(), error.to_string());
                    }
                }
            }
        }
        let has_changed = has_written || refusals.keys().ne(self.refusals.keys());
        self.refusals = refusals;
        match failure {
            _ if has_changed => RoundEnd::Changed,
            Some(class) => RoundEnd::Failed(class),
            None => RoundEnd::Settled,
        }
    }

    /// Also returns the class of a failure to read a bundle, which only delays what needs that bundle.
    async fn observe(&mut self) -> Result<(WatchedObjects, Option<ErrorClass>), Error> {
        let (context, engine) = (&self.context, &self.context.engine);
        let mut observed = self.cache.observed();
        let catalogs = self.cache.decoded();
        observed.content = engine.catalogs.views(&catalogs);
        observed.catalogs = catalogs.into_iter().map(|it| it.object).collect();
        observed.options = self.options.clone();
        observed.refusals = self.refusals.clone();
        read_causes_of_deletions(context, &mut observed).await?;
        let mut failure = None;
        for release in olm_api::needed_bundles(&observed) {
            if let Ok(Ok(bundle)) = timeout(BUNDLE_TIMEOUT, Box::pin(engine.bundle(&release))).await
            {
                observed.bundles.insert(release.digest, bundle);
            } else {
                // The native Subscription reports why.
                failure = Some(ErrorClass::Transient);
            }
        }
        Ok((observed, failure))
    }
}

/// Watches of different kinds are not in step, so the deletion of a namespace or a CRD may be seen
/// after those that it has caused.
async fn read_causes_of_deletions(
    context: &Context,
    observed: &mut WatchedObjects,
) -> Result<(), Error> {
    let client = context.client();
    if observed.subscriptions.iter().any(|it| it.is_for_olm_api() && it.is_deleting()) {
        observed.is_own_crd_being_deleted = client.is_crd_being_deleted(api::SUBSCRIPTION).await?;
    }
    let namespaces = observed.namespaces_of_deleted_csvs();
    if !namespaces.is_empty() {
        observed.is_csv_crd_being_deleted = client.is_crd_being_deleted(kinds::CSV).await?;
    }
    for name in namespaces {
        let id = ObjectId::new(kinds::NAMESPACE, None, &name);
        match client.get(&ObjectPath::new(kinds::NAMESPACE, None, &name)).await? {
            Some(body) => {
                observed.objects.insert(id, Object::with_kind(kinds::NAMESPACE, body).into())
            }
            None => observed.objects.remove(&id),
        };
    }
    Ok(())
}
