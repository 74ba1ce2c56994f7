//! Scratch CRDs, through which the API server validates resources against a schema that is not installed.
//!
//! A scratch CRD holds no object, because every create in it is a dry run.

use std::{collections::BTreeMap, sync::Mutex, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::core::params::{ListParams, Patch, VersionMatch};
use oplift_api::{
    Finding,
    digest::Digest,
    json::{Edit, items},
    kinds, labels,
};
use oplift_core::{backoff, checks::resources::ValidationResult};
use oplift_format::{object::Crd, sync::lock};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::{
    sync::{RwLock, RwLockWriteGuard},
    time::Instant,
};

use crate::{
    client::{
        Client, CollectionPath, Error, ObjectPath, ReplyDetail, SCRATCH_GROUP_SUFFIX, ServedKind,
        identity_only,
    },
    engine::poll::{self, Poller},
};

/// A long check changes to a new scratch CRD at this age, so a much older one is known to be abandoned.
const RENEW_AT: Duration = Duration::from_secs(20);
const ABANDONED_AT: Duration = Duration::from_mins(1);
const VERSION: &str = "v1";
const PLURAL: &str = "oplifttrials";
/// The server has to compile and publish each.
const MOST_AT_ONCE: usize = 4;

/// The scratch CRDs that this process may have, by name.
static OWN: Mutex<BTreeMap<String, Client>> = Mutex::new(BTreeMap::new());
/// Held for reading while one is being created, and for writing once the process is ending.
static CREATING: RwLock<()> = RwLock::const_new(());

/// How much of a resource's metadata is validated. That of a stored one is known to be valid.
#[derive(Clone, Copy)]
pub enum ValidatedMetadata {
    OnlyName,
    Whole,
}

pub struct ScratchCrd {
    crd: Crd,
    created: Instant,
}

impl ScratchCrd {
    pub async fn create(client: &Client, schema: &Value) -> Result<Self, Error> {
        let group = format!("t{}{SCRATCH_GROUP_SUFFIX}", Digest::unique().short());
        let mut schema = schema.clone();
        for renamed in ["apiVersion", "kind"] {
            schema.unset(&["properties", renamed]);
        }
        let body = json!({
            "metadata": {"name": format!("{PLURAL}.{group}"), "labels": {labels::SCRATCH: "true"}},
            "spec": {
                "group": group,
                "scope": "Cluster",
                "names": names(),
                "versions": [{"name": VERSION, "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
            },
        });
        let scratch = Self { crd: Crd::read(&body), created: Instant::now() };
        create_own(client, &scratch.crd.name, body).await.map_err(|it| scratch.without_name(it))?;
        scratch.establish(client).await;
        while poll::first_unserved(client, std::slice::from_ref(&scratch.crd)).await?.is_some() {
            if scratch.is_due_for_renewal() {
                let name = scratch.crd.name.clone();
                scratch.delete(client).await;
                return Err(Error::SlowToServe(name));
            }
        }
        Ok(scratch)
    }

    pub fn is_due_for_renewal(&self) -> bool {
        self.created.elapsed() > RENEW_AT
    }

    /// If this fails, [`delete_abandoned`] does it later.
    pub async fn delete(self, client: &Client) {
        let _ = client.delete_latest(&ObjectPath::crd(&self.crd.name), None).await;
        lock(&OWN).remove(&self.crd.name);
        client.discovery().forget_group(&self.crd.group);
    }

    /// The status is validated too, because a scratch CRD has no status subresource.
    pub async fn validate(
        &self,
        client: &Client,
        resource: &Value,
        metadata: ValidatedMetadata,
    ) -> Result<ValidationResult, Error> {
        let kind = ServedKind::from_crd(&self.crd, VERSION);
        let mut body = resource.clone();
        match metadata {
            ValidatedMetadata::OnlyName => {
                body.set(&["metadata"], json!({"name": resource["metadata"]["name"]}));
            }
            ValidatedMetadata::Whole => {
                body.unset(&["metadata", "namespace"]);
                body.unset(&["metadata", "resourceVersion"]);
            }
        }
        body.set(&["apiVersion"], kind.resource.api_version.as_str());
        body.set(&["kind"], kind.resource.kind.as_str());
        let (collection, poller) = (kind.collection(None), Poller::start());
        loop {
            let reply = client.dry_run().create(&collection, &body, ReplyDetail::Metadata).await?;
            let causes = items(&reply.body["details"]["causes"]);
            let result = ValidationResult::from_response(&reply.warnings, causes);
            match reply.refusal {
                None => return Ok(result),
                Some(_) if !result.violations.is_empty() => return Ok(result),
                // One of several API servers may not know the CRD yet.
                Some(refusal) if refusal.is_not_found() && poller.again().await => {}
                Some(refusal) => return Err(self.without_name(refusal)),
            }
        }
    }

    /// The group is random, and would make the same refusal look like a new one each time.
    fn without_name(&self, mut error: Error) -> Error {
        if let Error::Response { action, message, .. } = &mut error {
            for text in [action, message] {
                *text = text.replace(&self.crd.group, &format!("*{SCRATCH_GROUP_SUFFIX}"));
            }
        }
        error
    }

    /// The server delays each create by two seconds while a CRD is newly established, so that its
    /// peers can catch up. A scratch CRD stores nothing and does not need that, so it gets an old
    /// date before the server sets today's. A failure only costs time.
    async fn establish(&self, client: &Client) {
        // With the server's own words, it has nothing to correct.
        let conditions = [
            ("NamesAccepted", "NoConflicts", "no conflicts found"),
            ("Established", "InitialNamesAccepted", "the initial names have been accepted"),
        ]
        .map(|(kind, reason, message)| {
            json!({"type": kind, "status": "True", "reason": reason, "message": message, "lastTransitionTime": Timestamp::UNIX_EPOCH})
        });
        let patch = json!({"status": {"acceptedNames": names(), "conditions": conditions}});
        let path = ObjectPath::crd(&self.crd.name);
        let _ = client.patch_status::<IgnoredAny>(&path, &Patch::Merge(patch)).await;
    }
}

/// With names of its own, a scratch CRD is never what a user's `kubectl get` finds.
fn names() -> Value {
    json!({"kind": "OpliftTrial", "listKind": "OpliftTrialList", "singular": "oplifttrial", "plural": PLURAL})
}

/// The request is a task of its own, so that it has ended before [`delete_own`] goes on, even if the
/// check is cancelled.
async fn create_own(client: &Client, name: &str, body: Value) -> Result<(), Error> {
    let (creating, client, name) = (CREATING.read().await, client.clone(), name.to_owned());
    let request = tokio::spawn(async move {
        client.create::<IgnoredAny>(&CollectionPath::new(kinds::CRD, None), &body).await?;
        lock(&OWN).insert(name, client);
        drop(creating);
        Ok(())
    });
    // The task is cancelled only when the runtime shuts down.
    request.await.unwrap_or(Err(Error::Fenced))
}

/// Deletes what cancelled checks have left. No scratch CRD is created while the result is kept.
pub async fn delete_own() -> RwLockWriteGuard<'static, ()> {
    let ending = CREATING.write().await;
    let own = std::mem::take(&mut *lock(&OWN));
    let delete = async |(name, client): (String, Client)| {
        client.delete_latest(&ObjectPath::crd(&name), None).await
    };
    futures::future::join_all(own.into_iter().map(delete)).await;
    ending
}

/// Runs checks that may each need a scratch CRD, a few at a time, and returns their findings in order.
pub fn concurrently<F: Future<Output = Result<Vec<Finding>, Error>>>(
    checks: impl IntoIterator<Item = F>,
) -> impl Future<Output = Result<Vec<Finding>, Error>> {
    let checks: Vec<F> = checks.into_iter().collect();
    stream::iter(checks).buffered(MOST_AT_ONCE).try_concat()
}

/// Deletes the scratch CRDs of checks that were killed, and counts those that may be in use.
pub async fn delete_abandoned(client: &Client) -> Result<usize, Error> {
    let crds = client.discovery().required(kinds::CRD).await?;
    // Any version will do. For the latest, the server may decode every CRD in the cluster.
    let params = ListParams::default()
        .labels(&format!("{}=true", labels::SCRATCH))
        .at("1")
        .matching(VersionMatch::NotOlderThan);
    let mut live = client.list_metadata(&crds, None, params, identity_only).await?;
    live.retain(|id, _| id.name.ends_with(SCRATCH_GROUP_SUFFIX));
    let (abandoned, recent): (Vec<_>, Vec<_>) = live.iter().partition(|(_, it)| is_abandoned(it));
    for (id, live) in abandoned {
        client.delete(&ObjectPath::crd(&id.name), live).await?;
        lock(&OWN).remove(&id.name);
    }
    Ok(recent.len())
}

fn is_abandoned(crd: &ObjectMeta) -> bool {
    let created = crd.creation_timestamp.as_ref();
    created.is_some_and(|created| backoff::elapsed(created.0, Timestamp::now()) >= ABANDONED_AT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refusals_of_different_scratch_crds_read_the_same() {
        let [first, second] = ["ta1", "tb2"].map(|random| {
            let group = format!("{random}{SCRATCH_GROUP_SUFFIX}");
            let crd = Crd::read(&json!({"spec": {"group": group}}));
            let refusal = Error::Response {
                action: format!("create oplifttrials ({group}/v1)"),
                code: http::StatusCode::UNPROCESSABLE_ENTITY,
                message: format!("oplifttrials.{group} is forbidden"),
            };
            ScratchCrd { crd, created: Instant::now() }.without_name(refusal).to_string()
        });
        assert_eq!(first, second);
    }
}
