//! Moving a CRD's resources into one storage version, while others go on writing them.
//!
//! No resource's content is ever sent: an empty patch makes the server store it anew if its
//! encoding differs, and does nothing otherwise. So a repeat is cheap and loses no one's write.

use std::{collections::HashSet, time::Duration};

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{
    ObjectId,
    json::{Edit, items, text},
    kinds,
};
use oplift_core::plan::crds::Migration;
use oplift_format::object::Crd;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{
    Cluster, Collection, Error, Pages, Route, found,
    observe::gather,
    request::MetadataOnly,
    waits::{Linger, Waiting},
};

/// For the server's handlers, and its peers, to follow a switch that discovery already shows.
const SETTLING: Duration = Duration::from_secs(2);
const ATTEMPTS_PER_RESOURCE: usize = 10;

impl Cluster {
    pub(super) async fn migrate(&self, migrations: &[Migration]) -> Waiting {
        let mut switched = Vec::new();
        for migration in migrations {
            switched.extend(self.switch_storage(migration).await?.map(|crd| (migration, crd)));
        }
        for (migration, crd) in &switched {
            if !self.await_storage(crd, &migration.to).await? {
                return Ok(Some(format!(
                    "waiting for {} to be stored in {}",
                    crd.id(),
                    migration.to
                )));
            }
        }
        if switched.iter().any(|(migration, crd)| crd.stored != [migration.to.as_str()]) {
            tokio::time::sleep(SETTLING).await;
        }
        for (migration, crd) in &switched {
            match self.rewrite_all(migration, crd).await {
                Err(error) if !error.is_passing() => {
                    return Ok(Some(format!(
                        "migrating {} to {}: {}",
                        crd.id(),
                        migration.to,
                        error.without_values()
                    )));
                }
                other => other?,
            }
        }
        Ok(None)
    }

    /// A retired version stops being served, so that no write can name it again.
    async fn switch_storage(
        &self,
        Migration { crd, to, retired }: &Migration,
    ) -> Result<Option<Crd>, Error> {
        let route = Route::one(kinds::CRD, None, &crd.name);
        let Some(live) = self.get::<Value>(&route).await? else {
            return Ok(None);
        };
        let mut patch = Vec::new();
        for (position, version) in items(&live["spec"]["versions"]).iter().enumerate() {
            let name = text(&version["name"]);
            let served = name == to
                || (version["served"] == true && !retired.iter().any(|retired| retired == name));
            let path = |field: &str| format!("/spec/versions/{position}/{field}");
            for (field, value) in [("storage", name == to), ("served", served)]
                .into_iter()
                .filter(|(field, value)| version[field] != *value)
            {
                patch.extend([
                    json!({"op": "test", "path": path("name"), "value": name}),
                    json!({"op": "add", "path": path(field), "value": value}),
                ]);
            }
        }
        let live = if patch.is_empty() {
            live
        } else {
            self.patch(&route, &patch.into()).await.map_err(Error::failed_test_as_conflict)?
        };
        self.forget_group(&crd.group);
        Ok(Some(Crd::read(&live)))
    }

    /// Discovery gives a hash of the storage version, for just this purpose.
    async fn await_storage(&self, crd: &Crd, version: &str) -> Result<bool, Error> {
        let api_version = format!("{}/{version}", crd.group);
        let hash =
            BASE64_STANDARD.encode(&Sha256::digest(format!("{api_version}/{}", crd.kind))[..8]);
        let linger = Linger::new();
        loop {
            let served: Value =
                self.get(&Route::api_version(&api_version)).await?.unwrap_or_default();
            if items(&served["resources"]).iter().any(|resource| {
                resource["name"] == crd.plural && resource["storageVersionHash"] == hash
            }) {
                return Ok(true);
            } else if !linger.again().await {
                return Ok(false);
            }
        }
    }

    async fn rewrite_all(&self, migration: &Migration, crd: &Crd) -> Result<(), Error> {
        let collection = Collection::of_crd(crd, &migration.to);
        let is_stored_elsewhere = crd.stored != [migration.to.as_str()];
        let mut rewritten = HashSet::new();
        // The second round catches a write that began before the switch and landed after the first.
        for _ in 0..2 {
            let (mut pages, mut invalid) =
                (Pages::of_metadata(&collection.route(None)), Vec::new());
            while let Some(page) = pages.next::<MetadataOnly>(self).await? {
                let listed = page
                    .into_iter()
                    .map(|item| item.metadata)
                    .filter(|live| !rewritten.contains(&live.resource_version));
                let due = listed
                    .filter(|live| is_stored_elsewhere || relabelled(live, migration).is_some());
                let rewrite = async |live: ObjectMeta| match self
                    .rewrite(&collection, live.clone(), migration)
                    .await
                {
                    Err(error) if breaks_schema(&error) => Ok(Err(live)),
                    other => other.map(Ok),
                };
                for outcome in gather(due.map(rewrite).collect::<Vec<_>>()).await? {
                    match outcome {
                        Ok(version) => drop(rewritten.insert(version)),
                        Err(live) => invalid.push(live),
                    }
                }
            }
            if !invalid.is_empty() {
                rewritten.extend(self.rewrite_unvalidated(&collection, invalid, migration).await?);
            }
        }
        let position =
            crd.versions.iter().position(|name| *name == migration.to).unwrap_or_default();
        let trim = json!([
            {"op": "test", "path": format!("/spec/versions/{position}/name"), "value": migration.to},
            {"op": "test", "path": format!("/spec/versions/{position}/storage"), "value": true},
            {"op": "add", "path": "/status/storedVersions", "value": [migration.to]},
        ]);
        self.patch::<IgnoredAny>(&Route::one(kinds::CRD, None, &crd.name).status(), &trim)
            .await
            .map(drop)
            .map_err(Error::failed_test_as_conflict)
    }

    /// The server stores no resource that its schema refuses, though the user has accepted that
    /// these are invalid. So the schema is lifted for just this long; after a crash the next apply restores it.
    async fn rewrite_unvalidated(
        &self,
        collection: &Collection,
        invalid: Vec<ObjectMeta>,
        migration: &Migration,
    ) -> Result<Vec<Option<String>>, Error> {
        let route = Route::one(kinds::CRD, None, &migration.crd.name);
        let live: Value = self.get(&route).await?.unwrap_or_default();
        let strict = Crd::version_entry(&live, &migration.to);
        let position = items(&live["spec"]["versions"])
            .iter()
            .position(|entry| entry == strict)
            .unwrap_or_default();
        let mut lenient = strict.clone();
        lenient.set(
            &["schema", "openAPIV3Schema"],
            json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}),
        );
        lenient.unset(&["selectableFields"]);
        let put = async |entry: &Value| {
            let path = format!("/spec/versions/{position}");
            let patch = json!([{"op": "test", "path": format!("{path}/name"), "value": migration.to}, {"op": "replace", "path": path, "value": entry}]);
            self.patch::<IgnoredAny>(&route, &patch).await.map_err(Error::failed_test_as_conflict)
        };
        put(&lenient).await?;
        let linger = Linger::new();
        let rewritten = loop {
            let rewrites: Vec<_> = invalid
                .iter()
                .map(|live| self.rewrite(collection, live.clone(), migration))
                .collect();
            match gather(rewrites).await {
                Err(error) if breaks_schema(&error) && linger.again().await => {}
                outcome => break outcome,
            }
        };
        put(strict).await.and(rewritten)
    }

    /// Returns the resource version that is known to be migrated.
    async fn rewrite(
        &self,
        collection: &Collection,
        mut live: ObjectMeta,
        migration: &Migration,
    ) -> Result<Option<String>, Error> {
        let id: ObjectId = collection.id_of(&live);
        let route = collection.route_to(&id);
        let mut attempts = 0;
        loop {
            let patch = relabelled(&live, migration).unwrap_or_else(|| json!({}));
            attempts += 1;
            match found(self.patch::<MetadataOnly>(&route, &patch).await) {
                Err(error) if error.is_conflict() && attempts < ATTEMPTS_PER_RESOURCE => {
                    live = self.metadata(&route).await?.unwrap_or_default()
                }
                patched => {
                    return Ok(patched?.and_then(|patched| patched.metadata.resource_version));
                }
            }
        }
    }
}

/// A patch for the `managedFields` that name a retired version. Left alone, they would make every
/// later apply fail.
fn relabelled(live: &ObjectMeta, Migration { crd, to, retired }: &Migration) -> Option<Value> {
    let mut entries = json!(live.managed_fields);
    let is_retired = |api_version: &&mut Value| {
        retired.iter().any(|version| **api_version == format!("{}/{version}", crd.group))
    };
    let stale: Vec<&mut Value> =
        entries.each(&["*", "apiVersion"]).into_iter().filter(is_retired).collect();
    if stale.is_empty() {
        return None;
    }
    for api_version in stale {
        *api_version = format!("{}/{to}", crd.group).into();
    }
    Some(json!({"metadata": {"resourceVersion": live.resource_version, "managedFields": entries}}))
}

/// An admission webhook can answer with the same code, and no change of schema would satisfy it.
fn breaks_schema(error: &Error) -> bool {
    matches!(error, Error::Refused { code: 422, message, .. } if !message.starts_with("admission webhook"))
}
