//! Scratch CRDs, through which the API server judges resources by a schema that is not installed.
//!
//! One holds no object, as every create in it is a dry run. It is the only thing that a check writes.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{
    digest::Digest,
    json::{Edit, items},
    kinds, labels,
};
use oplift_core::checks::resources::ValidationResult;
use oplift_format::object::Crd;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Cluster, Collection, Detail, Error, Route, observe::identity_only, waits::Linger};

/// A long check moves on to a new scratch CRD at this age, so an older one is known to be abandoned.
const RENEW_AT: Duration = Duration::from_secs(20);
const ABANDONED_AT: Duration = Duration::from_mins(1);
pub const GROUP_SUFFIX: &str = ".scratch.oplift.dev";
const VERSION: &str = "v1";

pub struct Scratch {
    crd: Crd,
    made: Instant,
}

impl Scratch {
    pub fn is_due(&self) -> bool {
        self.made.elapsed() > RENEW_AT
    }
}

impl Cluster {
    pub(super) async fn create_scratch(&self, schema: &Value) -> Result<Scratch, Error> {
        let group = format!("t{}{GROUP_SUFFIX}", Digest::unique().short());
        let mut schema = schema.clone();
        for renamed in ["apiVersion", "kind"] {
            schema.unset(&["properties", renamed]);
        }
        // With names of its own, it is never what a user's `kubectl get` finds.
        let body = json!({
            "metadata": {"name": format!("oplifttrials.{group}"), "labels": {labels::SCRATCH: "true"}},
            "spec": {
                "group": group,
                "scope": "Cluster",
                "names": {"kind": "OpliftTrial", "plural": "oplifttrials"},
                "versions": [{"name": VERSION, "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
            },
        });
        let scratch = Scratch { crd: Crd::read(&body), made: Instant::now() };
        self.create::<IgnoredAny>(&Route::all(kinds::CRD, None), &body).await?;
        while let Some(waiting) = self.await_served(std::slice::from_ref(&scratch.crd)).await? {
            if scratch.is_due() {
                self.delete_scratch(scratch).await;
                return Err(Error::Refused {
                    action: "judge by a new schema".into(),
                    code: 429,
                    message: waiting,
                });
            }
        }
        self.backdate(&scratch.crd).await;
        Ok(scratch)
    }

    /// The server delays each create by two seconds while a CRD is newly established, so that its
    /// peers can catch up. A scratch CRD stores nothing and needs no such care. Failing costs only time.
    async fn backdate(&self, crd: &Crd) {
        let route = Route::one(kinds::CRD, None, &crd.name);
        if let Ok(Some(mut live)) = self.get::<Value>(&route).await {
            for time in live.each(&["status", "conditions", "*", "lastTransitionTime"]) {
                *time = json!(Timestamp::UNIX_EPOCH);
            }
            let patch = json!({"status": {"conditions": live["status"]["conditions"]}});
            let _ = self.patch::<IgnoredAny>(&route.status(), &patch).await;
        }
    }

    /// If this fails, the sweep does it later.
    pub(super) async fn delete_scratch(&self, scratch: Scratch) {
        let _ = self.delete(&Route::one(kinds::CRD, None, &scratch.crd.name), None).await;
        self.forget_group(&scratch.crd.group);
    }

    /// Deletes the scratch CRDs of checks that were killed, and counts those that may be in use.
    pub async fn sweep_scratch(&self) -> Result<usize, Error> {
        let route = Route::all(kinds::CRD, None).labelled(labels::SCRATCH, "true");
        let mut live =
            self.list_metadata(&self.builtin(kinds::CRD).await?, &route, identity_only).await?;
        live.retain(|id, _| id.name.ends_with(GROUP_SUFFIX));
        let (abandoned, young): (Vec<_>, Vec<_>) =
            live.iter().partition(|(_, live)| age(live) >= ABANDONED_AT);
        for (id, live) in abandoned {
            self.delete(&Route::one(kinds::CRD, None, &id.name), live.uid.as_deref()).await?;
        }
        Ok(young.len())
    }

    /// Asks the server what it would make of a resource. Status is judged too, as there is no subresource.
    pub(super) async fn judge(
        &self,
        scratch: &Scratch,
        resource: &Value,
    ) -> Result<ValidationResult, Error> {
        let collection = Collection::of_crd(&scratch.crd, VERSION);
        let mut body = resource.clone();
        body.set(&["metadata"], json!({"name": resource["metadata"]["name"]}));
        body.set(&["apiVersion"], collection.api_version.as_str());
        body.set(&["kind"], collection.kind.as_str());
        let (route, linger) =
            (collection.route(None).with("fieldValidation", "Warn"), Linger::new());
        loop {
            let reply = self.try_create(&route, &body, Detail::Metadata).await?;
            let judgement = ValidationResult::from_response(
                &reply.warnings,
                items(&reply.body["details"]["causes"]),
            );
            match reply.refusal.filter(|_| judgement.violations.is_empty()) {
                None => return Ok(judgement),
                // One of several API servers may not know the CRD yet.
                Some(refusal) if refusal.is_not_found() && linger.again().await => {}
                Some(refusal) => return Err(refusal),
            }
        }
    }
}

fn age(metadata: &ObjectMeta) -> Duration {
    let created = metadata.creation_timestamp.as_ref().map_or(Timestamp::MAX, |time| time.0);
    Timestamp::now().duration_since(created).try_into().unwrap_or_default()
}
