//! The steps that wait. Each waits for a moment at most, and then says what is missing.

use std::{collections::BTreeSet, pin::pin, time::Duration};

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::{
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinitionCondition,
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
};
use kube::core::{WatchEvent, params::ListParams};
use oplift_api::{Check, Class, Finding, ObjectId, json, kinds, text::some_of};
use oplift_core::{
    backoff,
    plan::{ObjectUid, Progress, callers::CallerMatcher, hooks},
    rollout::{Pending, Rollout},
    seen::SeenVersions,
};
use oplift_format::object::Crd;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;
use tokio::time::timeout;

use crate::{
    client::{self, Client, Error, ObjectPath, Pages, ServedKind, found},
    engine::{
        poll::{self, POLL_TIMEOUT, Poller},
        read::{objects, readiness, resources},
    },
};

/// One of several API servers waits five seconds for the others.
const LONGEST_ESTABLISHING: Duration = Duration::from_secs(10);
const LONGEST_TERMINATING: Duration = Duration::from_secs(30);

pub async fn served(client: &Client, crds: &[Crd]) -> Result<Progress, Error> {
    let Some(crd) = poll::first_unserved(client, crds).await? else {
        return Ok(Progress::Done);
    };
    let path = ObjectPath::crd(&crd.name);
    let live: Value = client.get(&path).await?.unwrap_or_default();
    let conditions =
        Vec::<CustomResourceDefinitionCondition>::deserialize(&live["status"]["conditions"]);
    let conditions = conditions.unwrap_or_default();
    touch_unestablished_crd(client, &path, &live, &conditions).await?;
    let failed = conditions.iter().find(|condition| condition.status == "False");
    let cause = failed.and_then(|it| it.message.as_ref()).map(|message| format!(": {message}"));
    let cause = cause.unwrap_or_default();
    Ok(Progress::Waiting(format!("waiting for {} to be served{cause}", crd.id())))
}

/// An API server that stopped between accepting a CRD's names and establishing it goes on only when
/// the CRD is next written.
async fn touch_unestablished_crd(
    client: &Client,
    path: &ObjectPath,
    live: &Value,
    conditions: &[CustomResourceDefinitionCondition],
) -> Result<(), Error> {
    let position = |kind| conditions.iter().position(|it| it.type_ == kind && it.status == "True");
    let (Some(accepted), None) = (position("NamesAccepted"), position("Established")) else {
        return Ok(());
    };
    let now = Timestamp::now();
    let since = conditions[accepted].last_transition_time.as_ref();
    if since.is_some_and(|since| backoff::elapsed(since.0, now) < LONGEST_ESTABLISHING) {
        return Ok(());
    }
    let time =
        client::pointer(["status", "conditions", &accepted.to_string(), "lastTransitionTime"]);
    let unchanged = client::unchanged_since(&json::metadata(live));
    let patch = client::json_patch([unchanged, (time, json::to_value(&Time(now)))]);
    client.patch_status::<IgnoredAny>(path, &patch).await.map(drop)
}

/// For what was written just now. A quick rollout then needs no second reconcile.
pub async fn rolled_out(
    client: &Client,
    ids: &[ObjectId],
    seen: &mut SeenVersions,
) -> Result<Progress, Error> {
    let watch_all = async {
        for id in ids {
            let rolled_out = watch_rollout(client, id, seen).await?;
            seen.note_status(&rolled_out);
        }
        Some(())
    };
    match timeout(POLL_TIMEOUT, watch_all).await {
        Ok(Some(())) => Ok(Progress::Done),
        Ok(None) | Err(_) => readiness::check(client, ids).await,
    }
}

/// `None` if it fails, or if the watch ends first for whatever reason. A plain read then tells more.
async fn watch_rollout(client: &Client, id: &ObjectId, seen: &SeenVersions) -> Option<ObjectMeta> {
    let path = client.discovery().path_to(id).await.ok()??;
    let mut events = pin!(client.watch_once(&path).await.ok()?);
    loop {
        let (WatchEvent::Added(body) | WatchEvent::Modified(body)) = events.next().await?.ok()?
        else {
            return None;
        };
        let metadata = json::metadata(&body);
        if seen.is_outdated(id, &metadata) {
            continue;
        }
        match Rollout::from_body(&body).pending {
            None => return Some(metadata),
            Some(Pending::Waiting(_)) => {}
            Some(Pending::Failed(_) | Pending::ScaledToZero) => return None,
        }
    }
}

/// A failure is left to the next plan, which records it.
pub async fn hook(client: &Client, id: &ObjectId, seen: &SeenVersions) -> Result<Progress, Error> {
    let _ = timeout(POLL_TIMEOUT, watch_rollout(client, id, seen)).await;
    Ok(match objects::body(client, id).await?.as_ref().map(hooks::outcome) {
        Some(Progress::Done) => Progress::Done,
        Some(Progress::Waiting(what) | Progress::Failed(what)) => Progress::Waiting(what),
        None => Progress::Waiting(format!("the hook {id} was deleted, and runs again")),
    })
}

/// A read of one resource shows whether the conversion webhook works.
pub async fn converting(client: &Client, crd: &Crd) -> Result<Progress, Error> {
    let Some(version) = crd.readable_version() else {
        return Ok(Progress::Done);
    };
    let collection = ServedKind::from_crd(crd, version).collection(None);
    let mut pages = Pages::bodies(client, collection, ListParams::default().limit(1));
    match found(pages.next::<IgnoredAny>().await) {
        Err(Error::Response { message, .. }) => Ok(Progress::Waiting(format!(
            "waiting for the conversion webhook of {}: {message}",
            crd.id()
        ))),
        read => read.map(|_| Progress::Done),
    }
}

pub async fn gone(client: &Client, targets: &[ObjectUid]) -> Result<Progress, Error> {
    let poller = Poller::start();
    for ObjectUid { id, uid } in targets {
        let Some(path) = client.discovery().path_to(id).await? else {
            continue;
        };
        while let Some(live) = client.metadata(&path).await?.filter(|live| live.uid == *uid) {
            if !poller.again().await {
                return Ok(Progress::Waiting(still_terminating(id, &live)));
            }
        }
    }
    Ok(Progress::Done)
}

/// Any broken API in the cluster keeps every namespace terminating. That must not keep a Subscription
/// too, so the wait ends with a finding.
pub async fn namespaces_gone(
    client: &Client,
    namespaces: &[ObjectUid],
    findings: &mut Vec<Finding>,
) -> Result<Progress, Error> {
    for ObjectUid { id, uid } in namespaces {
        let live = client.metadata(&ObjectPath::new(kinds::NAMESPACE, None, &id.name)).await?;
        let Some(since) = live.filter(|live| live.uid == *uid).and_then(|it| it.deletion_timestamp)
        else {
            continue;
        };
        if backoff::elapsed(since.0, Timestamp::now()) <= LONGEST_TERMINATING {
            return Ok(Progress::Waiting(format!("waiting for {id} to be gone")));
        }
        findings.push(Check::Kept.warn(id, "it is still terminating; its conditions say why"));
    }
    Ok(Progress::Done)
}

/// A pod that is still shutting down could create again what is deleted next.
pub async fn pods_gone(client: &Client, workloads: &[ObjectId]) -> Result<Progress, Error> {
    let poller = Poller::start();
    let namespaces: BTreeSet<_> = workloads.iter().map(|id| id.namespace.as_deref()).collect();
    for namespace in namespaces {
        loop {
            let pods = resources::built_in(client, kinds::POD, namespace).await?;
            let is_left = |pod| workloads.iter().any(|workload| is_pod_of(workload, pod));
            let Some((pod, _)) = pods.iter().find(|(_, pod)| is_left(pod)) else {
                break;
            };
            if !poller.again().await {
                return Ok(Progress::Waiting(format!("waiting for {pod} to stop")));
            }
        }
    }
    Ok(Progress::Done)
}

pub async fn no_callers(client: &Client, matcher: &CallerMatcher) -> Result<Progress, Error> {
    Ok(match matcher.find(&resources::registrations(client).await?).whole.keys().next() {
        Some(id) => Progress::Waiting(format!("{id} has appeared, and is deleted next")),
        None => Progress::Done,
    })
}

/// Matches by name, since the workload is gone. A ReplicaSet is named `<deployment>-<hash>`.
fn is_pod_of(workload: &ObjectId, pod: &ObjectMeta) -> bool {
    let is_workload = |kind: &str, name: &str| match kind {
        "ReplicaSet" if workload.is(kinds::DEPLOYMENT) => {
            name.rsplit_once('-').is_some_and(|(stem, _)| stem == workload.name)
        }
        _ => kind == workload.kind && name == workload.name,
    };
    pod.namespace == workload.namespace
        && pod.owner_references.iter().flatten().any(|owner| is_workload(&owner.kind, &owner.name))
}

fn still_terminating(id: &ObjectId, live: &ObjectMeta) -> String {
    let finalizers = live.finalizers.as_deref().unwrap_or_default();
    if finalizers.is_empty() || id.class() == Class::Crd {
        return format!("waiting for {id} to be gone");
    }
    let namespace = id.namespace.as_ref().map(|name| format!(" -n {name}")).unwrap_or_default();
    let resource = format!("{}.{}", id.kind.to_lowercase(), id.group());
    format!(
        "waiting for {id}, held by the finalizer {}; if that is stuck and its cleanup can be skipped, remove it with `kubectl edit {} {}{namespace}`",
        some_of(finalizers),
        resource.trim_end_matches('.'),
        id.name
    )
}
