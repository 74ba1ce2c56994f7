//! Protects the values of stored resources while their schema changes.
//!
//! Once the new schema applies, the server hides what it lacks, even where that is still stored. But
//! a watch that was opened before keeps the old schema until the last write under it has ended.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::{Stream, StreamExt, stream};
use kube::core::{WatchEvent, params::ListParams};
use oplift_api::{Check, ObjectId};
use oplift_core::{
    checks::resources::SchemaCheck,
    plan::{Plan, Progress},
};
use serde_json::{Value, json};
use tokio::{sync::oneshot, time::sleep};

use super::saver::Saver;
use crate::{
    client::{Client, Error, ObjectPath, Pages, ServedKind, found},
    engine::read::concurrently,
};

/// The server ends the watch about a second after the change, unless admission holds a write back.
const LONGEST_WRITE: Duration = Duration::from_secs(35);

/// Runs a step that narrows these schemas. A resource that has come to use a dropped field since the
/// checks keeps the step from running. One that does so during the step is saved.
pub async fn guard(
    client: &Client,
    saver: &Saver<'_>,
    plan: &Plan,
    checks: &[&SchemaCheck],
    step: impl Future<Output = Result<Progress, Error>>,
) -> Result<Progress, Error> {
    let accepted = plan.findings.iter().filter(|finding| finding.accepted);
    let accepted: BTreeSet<&ObjectId> = accepted.flat_map(|it| &it.resources).collect();
    let mut watches = Vec::new();
    for check in checks {
        let mut pages = all_resources(client, check);
        let affected = match found(matching(&mut pages, |it| is_affected(check, it)).await) {
            Ok(Some(affected)) => affected,
            Err(error) if error.may_succeed_on_retry() || must_be_readable(plan, check) => {
                return Err(error);
            }
            // An earlier step has stopped serving the version, or the plan says that it is unchecked.
            Ok(None) | Err(_) => continue,
        };
        if let Some(id) = affected.iter().map(ObjectId::from_body).find(|id| !accepted.contains(id))
        {
            return Ok(Progress::Waiting(format!("{id} has changed, and is checked again")));
        }
        saver.save_bodies(affected).await?;
        watches.push(Box::pin(affected_writes(pages.watch().await?, check)));
    }

    let before = generations(client, checks).await?;
    // The events are read during the step too, since the server drops a watch that falls behind.
    let (step_ended, on_step_ended) = oneshot::channel();
    let step = async {
        let progress = step.await;
        // A step that failed may have changed a CRD all the same.
        let is_unchanged = generations(client, checks).await.is_ok_and(|after| after == before);
        let _ = step_ended.send(if is_unchanged { Duration::ZERO } else { LONGEST_WRITE });
        progress
    };
    let deadline = async { sleep(on_step_ended.await.unwrap_or_default()).await };
    let late = stream::select_all(watches).take_until(deadline).collect();
    let (progress, late) = futures::join!(step, late);
    saver.save_bodies(newest_of_each(late)).await?;
    progress
}

/// An empty patch stores the defaults that the server has only filled in on reading. A resource that
/// cannot be patched safely, or that admission does not let through, is saved instead.
pub async fn store_defaults(
    client: &Client,
    saver: &Saver<'_>,
    check: &SchemaCheck,
) -> Result<(), Error> {
    let kind = check.rewritable_as().map(|version| ServedKind::from_crd(&check.crd, version));
    let store = async |resource: Value| {
        let Some(kind) = &kind else { return Ok(Some(resource)) };
        let path = kind.path_to(&ObjectId::from_body(&resource));
        match found(client.merge(&path, json!({})).await) {
            Err(error) if !error.may_succeed_on_retry() => Ok(Some(resource)),
            stored => stored.map(|_| None),
        }
    };
    let (mut pages, mut refused) = (all_resources(client, check), Vec::new());
    loop {
        let page = match pages.next::<Value>().await {
            Ok(Some(page)) => page,
            Err(error) if error.may_succeed_on_retry() => return Err(error),
            // The checks have reported resources that cannot be read.
            Ok(None) | Err(_) => return saver.save_bodies(refused).await,
        };
        let relying = page.into_iter().filter(|it| check.may_rely_on_default(it));
        refused.extend(concurrently(relying.map(&store)).await?.into_iter().flatten());
    }
}

fn all_resources<'a>(client: &'a Client, check: &SchemaCheck) -> Pages<'a> {
    let kind = ServedKind::from_crd(&check.crd, &check.read_as);
    Pages::bodies(client, kind.collection(None), ListParams::default())
}

async fn matching(
    pages: &mut Pages<'_>,
    is_wanted: impl Fn(&Value) -> bool,
) -> Result<Vec<Value>, Error> {
    let mut wanted = Vec::new();
    while let Some(page) = pages.next::<Value>().await? {
        wanted.extend(page.into_iter().filter(&is_wanted));
    }
    Ok(wanted)
}

fn is_affected(check: &SchemaCheck, resource: &Value) -> bool {
    !check.erased(resource, BTreeSet::new()).is_empty()
}

fn must_be_readable(plan: &Plan, check: &SchemaCheck) -> bool {
    check.is_essential
        && !plan.findings.iter().any(|it| it.accepted && it.is(Check::StoredResources))
}

fn affected_writes(
    events: impl Stream<Item = kube::Result<WatchEvent<Value>>>,
    check: &SchemaCheck,
) -> impl Stream<Item = Value> {
    events.filter_map(|event| {
        std::future::ready(match event {
            Ok(WatchEvent::Added(resource) | WatchEvent::Modified(resource)) => {
                is_affected(check, &resource).then_some(resource)
            }
            _ => None,
        })
    })
}

fn newest_of_each(resources: Vec<Value>) -> Vec<Value> {
    let by_id: BTreeMap<_, _> =
        resources.into_iter().map(|it| (ObjectId::from_body(&it), it)).collect();
    by_id.into_values().collect()
}

async fn generations(client: &Client, checks: &[&SchemaCheck]) -> Result<Vec<Option<i64>>, Error> {
    let paths: Vec<ObjectPath> = checks.iter().map(|it| ObjectPath::crd(&it.crd.name)).collect();
    let crds = concurrently(paths.iter().map(|path| client.metadata(path))).await?;
    Ok(crds.into_iter().map(|live| live?.generation).collect())
}
