//! The steps that wait. Each answers `None` to go on, or says what it is waiting for.

use std::{collections::BTreeSet, pin::pin, time::Duration};

use futures::StreamExt;
use http::header::USER_AGENT;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use kube::api::WatchEvent;
use oplift_api::{
    Class, ObjectId,
    json::{self, items, text},
    kinds,
    text::some_of,
};
use oplift_core::{
    plan::DeleteTarget,
    rollout::{self, Rollout},
    seen::SeenVersions,
};
use oplift_format::object::Crd;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Cluster, Collection, Error, Route, observe::identity_only, request::AGENT};

pub type Waiting = Result<Option<String>, Error>;

/// How long a pass lingers over what usually takes a moment, before it reports that it waits.
const PATIENCE: Duration = Duration::from_secs(2);

/// One of several API servers waits five seconds for the others.
const LONGEST_ESTABLISHING: SignedDuration = SignedDuration::from_secs(10);

/// Pauses that grow until the patience is used up.
pub(super) struct Linger {
    began: Instant,
}

impl Linger {
    pub fn new() -> Self {
        Self { began: Instant::now() }
    }

    /// Whether to look again.
    pub async fn again(&self) -> bool {
        let elapsed = self.began.elapsed();
        if elapsed < PATIENCE {
            tokio::time::sleep((elapsed / 2).max(Duration::from_millis(5))).await;
        }
        elapsed < PATIENCE
    }
}

impl Cluster {
    /// A CRD appears in discovery only once it is established.
    pub async fn await_served(&self, crds: &[Crd]) -> Waiting {
        let wanted: Vec<(&Crd, String)> = crds
            .iter()
            .flat_map(|crd| crd.served.iter().map(move |v| (crd, format!("{}/{v}", crd.group))))
            .collect();
        for (_, api_version) in &wanted {
            self.forget(api_version);
        }
        let linger = Linger::new();
        for (crd, api_version) in &wanted {
            while self.collection(api_version, &crd.kind).await?.is_none() {
                if !linger.again().await {
                    let live = self.body(&crd.id()).await?.unwrap_or_default();
                    self.remind_of(&live).await?;
                    let refusal = items(&live["status"]["conditions"])
                        .iter()
                        .find(|c| c["status"] == "False");
                    let cause =
                        refusal.map(|condition| format!(": {}", text(&condition["message"])));
                    return Ok(Some(format!(
                        "waiting for {} to be served{}",
                        crd.id(),
                        cause.unwrap_or_default()
                    )));
                }
            }
        }
        Ok(None)
    }

    /// An API server that stopped between accepting a CRD's names and establishing it goes on only
    /// when the CRD is next written.
    async fn remind_of(&self, crd: &Value) -> Result<(), Error> {
        let conditions = items(&crd["status"]["conditions"]);
        let holding =
            |kind| conditions.iter().position(|c| c["type"] == kind && c["status"] == "True");
        let Some(at) = holding("NamesAccepted").filter(|_| holding("Established").is_none()) else {
            return Ok(());
        };
        let (since, now) = (text(&conditions[at]["lastTransitionTime"]).parse(), Timestamp::now());
        if since.is_ok_and(|since| now.duration_since(since) < LONGEST_ESTABLISHING) {
            return Ok(());
        }
        let patch = json!([
            {"op": "test", "path": "/metadata/resourceVersion", "value": crd["metadata"]["resourceVersion"]},
            {"op": "add", "path": format!("/status/conditions/{at}/lastTransitionTime"), "value": Time(now)},
        ]);
        let route = Route::one(kinds::CRD, None, text(&crd["metadata"]["name"])).status();
        self.patch::<IgnoredAny>(&route, &patch)
            .await
            .map(drop)
            .map_err(Error::failed_test_as_conflict)
    }

    /// For what was written just now. A quick rollout then needs no second pass.
    pub(super) async fn await_rollout(
        &self,
        ids: &[ObjectId],
        stamps: &mut SeenVersions,
    ) -> Waiting {
        let follow_all = async {
            for id in ids {
                stamps.note_status(&self.follow_rollout(id).await?);
            }
            Some(())
        };
        match tokio::time::timeout(PATIENCE, follow_all).await {
            Ok(Some(())) => Ok(None),
            _ => self.unready(ids).await,
        }
    }

    /// `None` if the watch ends first, for whatever reason: a plain read then tells more.
    async fn follow_rollout(&self, id: &ObjectId) -> Option<ObjectMeta> {
        let collection = self.collection(&id.api_version, &id.kind).await.ok()??;
        let route = collection
            .route(id.namespace.as_deref())
            .with("watch", true)
            .with("fieldSelector", format_args!("metadata.name={}", id.name));
        let request =
            http::Request::get(route.path).header(USER_AGENT, AGENT).body(Vec::new()).ok()?;
        let mut events = pin!(self.client.request_events::<Value>(request).await.ok()?);
        while let WatchEvent::Added(body) | WatchEvent::Modified(body) =
            events.next().await?.ok()?
        {
            if Rollout::from_body(&body).pending.is_none() {
                return Some(json::metadata(&body));
            }
        }
        None
    }

    /// A watch on these objects brings the next pass, so this looks only once.
    pub async fn unready(&self, ids: &[ObjectId]) -> Waiting {
        for id in ids {
            let Some(body) = self.body(id).await? else {
                return Ok(Some(format!("waiting for {id}: it does not exist")));
            };
            if let Some(pending) = Rollout::from_body(&body).pending {
                let last_error =
                    self.pod_problem(id, &body).await?.map(|last_error| format!(" ({last_error})"));
                return Ok(Some(format!(
                    "waiting for {id}: {pending}{}",
                    last_error.unwrap_or_default()
                )));
            }
        }
        Ok(None)
    }

    async fn pod_problem(&self, id: &ObjectId, workload: &Value) -> Result<Option<String>, Error> {
        let Some(labels) = workload["spec"]["selector"]["matchLabels"].as_object() else {
            return Ok(rollout::pod_problem(workload));
        };
        let selector: Vec<String> =
            labels.iter().map(|(key, value)| format!("{key}={}", text(value))).collect();
        let route = Route::all(kinds::POD, id.namespace.as_deref())
            .with("labelSelector", selector.join(","));
        Ok(self.list::<Value>(&route).await?.iter().find_map(rollout::pod_problem))
    }

    pub(super) async fn unconverted(&self, crd: &Crd) -> Waiting {
        let Some(version) = crd.readable_version() else {
            return Ok(None);
        };
        match self
            .get::<IgnoredAny>(&Collection::of_crd(crd, version).route(None).with("limit", 1))
            .await
        {
            Err(Error::Refused { message, .. }) => {
                Ok(Some(format!("waiting for the conversion webhook of {}: {message}", crd.id())))
            }
            other => other.map(|_| None),
        }
    }

    pub(super) async fn await_gone(&self, doomed: &[DeleteTarget]) -> Waiting {
        let linger = Linger::new();
        for DeleteTarget { id, uid } in doomed {
            let Some(route) = self.route(id).await? else {
                continue;
            };
            while let Some(live) = self.metadata(&route).await?.filter(|live| live.uid == *uid) {
                if !linger.again().await {
                    return Ok(Some(held(id, &live)));
                }
            }
        }
        Ok(None)
    }

    /// A pod that is still shutting down could make again what is deleted next.
    pub(super) async fn await_pods_gone(&self, workloads: &[ObjectId]) -> Waiting {
        let pods = self.builtin(kinds::POD).await?;
        let linger = Linger::new();
        for namespace in workloads.iter().map(|id| id.namespace.as_deref()).collect::<BTreeSet<_>>()
        {
            loop {
                let live = self.list_metadata(&pods, &pods.route(namespace), identity_only).await?;
                let Some((pod, _)) = live
                    .iter()
                    .find(|(_, pod)| workloads.iter().any(|workload| runs(workload, pod)))
                else {
                    break;
                };
                if !linger.again().await {
                    return Ok(Some(format!("waiting for {pod} to stop")));
                }
            }
        }
        Ok(None)
    }
}

/// Goes by names, since the workload is gone: a ReplicaSet's is its Deployment's and a hash.
fn runs(workload: &ObjectId, pod: &ObjectMeta) -> bool {
    let is_workload = |kind: &str, name: &str| match kind {
        "ReplicaSet" => {
            workload.is(kinds::DEPLOYMENT)
                && name.rsplit_once('-').is_some_and(|(stem, _)| stem == workload.name)
        }
        _ => kind == workload.kind && name == workload.name,
    };
    pod.namespace == workload.namespace
        && pod.owner_references.iter().flatten().any(|owner| is_workload(&owner.kind, &owner.name))
}

fn held(id: &ObjectId, live: &ObjectMeta) -> String {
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
