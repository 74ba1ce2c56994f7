//! Moves a CRD's resources into one storage version, while others go on writing them.
//!
//! No resource's content is ever sent. An empty patch makes the server store a resource again if its
//! encoding differs, and does nothing otherwise. So a repeat is cheap, and loses nobody's write.

use std::{collections::HashSet, time::Duration};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::StatusCode;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::core::params::{ListParams, Patch};
use oplift_api::{
    json::{self, Edit},
    text::some_of,
};
use oplift_core::plan::{Progress, crds::Migration, lifted_schema};
use oplift_format::object::Crd;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{
    client::{self, Client, Error, MetadataOnly, ObjectPath, Pages, ServedKind, found},
    engine::{check, poll::Poller, read::concurrently},
};

/// For the server's handlers, and its peers, to follow a switch that discovery already shows.
const SWITCH_DELAY: Duration = Duration::from_secs(2);
const ATTEMPTS_PER_RESOURCE: usize = 10;

pub async fn run(client: &Client, migrations: &[Migration]) -> Result<Progress, Error> {
    for migration in migrations {
        if let waiting @ Progress::Waiting(_) = await_admission(client, migration).await? {
            return Ok(waiting);
        }
    }
    let mut switched = Vec::new();
    for migration in migrations {
        switched.extend(switch_storage(client, migration).await?.map(|crd| (migration, crd)));
    }
    for (Migration { to, .. }, crd) in &switched {
        if !is_stored_in(client, crd, to).await? {
            return Ok(Progress::Waiting(format!("waiting for {} to be stored in {to}", crd.id())));
        }
    }
    if switched.iter().any(|(migration, crd)| crd.stored != [migration.to.as_str()]) {
        tokio::time::sleep(SWITCH_DELAY).await;
    }
    for (migration, crd) in &switched {
        match rewrite_all(client, migration, crd).await {
            Err(error) if !error.is_inconclusive() => {
                let (id, to, cause) = (crd.id(), &migration.to, error.without_values());
                return Ok(Progress::Waiting(format!("migrating {id} to {to}: {cause}")));
            }
            rewritten => rewritten?,
        }
        trim_stored_versions(client, migration).await?;
    }
    Ok(Progress::Done)
}

/// Going back is easy until storage is switched, so that waits until every rewrite would be admitted.
/// The plan's check could not ask the new operator's webhooks, nor write in a new version.
async fn await_admission(client: &Client, migration: &Migration) -> Result<Progress, Error> {
    let live = client.get::<Value>(&ObjectPath::crd(&migration.crd.name)).await?;
    let Some(live) = live.as_ref().map(Crd::read) else { return Ok(Progress::Done) };
    if live.storage.as_ref() == Some(&migration.to) {
        return Ok(Progress::Done);
    }
    let denials = check::migration::denials(client, &live, migration).await?;
    let cause = denials.iter().find_map(|(denial, resources)| {
        Some(format!("{}: {}", some_of(resources), denial.explain(migration, resources.first()?)))
    });
    Ok(cause.map_or(Progress::Done, Progress::Waiting))
}

/// Without the webhook, the server would only relabel other versions, which corrupts them. So every
/// resource is rewritten while the webhook still answers, and no other version is served afterwards.
pub async fn end_conversion(client: &Client, crd: &Crd) -> Result<Progress, Error> {
    let Some(storage) = crd.storage.clone() else {
        return Ok(Progress::Done);
    };
    let retired = crd.versions.iter().filter(|version| **version != storage).cloned().collect();
    let progress = run(client, &[Migration { crd: crd.clone(), to: storage, retired }]).await?;
    if progress == Progress::Done {
        let patch = json!({"spec": {"conversion": {"strategy": "None", "webhook": null}}});
        client.merge(&ObjectPath::crd(&crd.name), patch).await?;
    }
    Ok(progress)
}

pub async fn restore_schema(client: &Client, crd: &str) -> Result<(), Error> {
    let restore = |live: &mut Value| {
        lifted_schema::restore(live);
    };
    edit_versions(client, crd, restore).await.map(drop)
}

/// Changes `spec.versions` of a live CRD, and returns the CRD if it exists.
async fn edit_versions(
    client: &Client,
    name: &str,
    edit: impl FnOnce(&mut Value),
) -> Result<Option<Value>, Error> {
    let path = ObjectPath::crd(name);
    let Some(live) = client.get::<Value>(&path).await? else {
        return Ok(None);
    };
    let mut edited = live.clone();
    edit(&mut edited);
    if edited == live {
        return Ok(Some(live));
    }
    let versions = (client::pointer(["spec", "versions"]), edited["spec"]["versions"].take());
    let patch = client::json_patch([client::unchanged_since(&json::metadata(&live)), versions]);
    client.patch(&path, &patch).await.map(Some)
}

/// A retired version stops being served, so that no write can name it again.
async fn switch_storage(client: &Client, migration: &Migration) -> Result<Option<Crd>, Error> {
    let Migration { crd, to, retired } = migration;
    let switch = |live: &mut Value| {
        for version in live.list(&["spec", "versions"]) {
            let is_storage = version["name"] == *to;
            let is_retired = retired.iter().any(|name| version["name"] == *name);
            version.set(&["served"], is_storage || (version["served"] == true && !is_retired));
            version.set(&["storage"], is_storage);
        }
    };
    let live = edit_versions(client, &crd.name, switch).await?;
    client.discovery().forget_group(&crd.group);
    Ok(live.as_ref().map(Crd::read))
}

/// Discovery gives a hash of the storage version for this purpose.
async fn is_stored_in(client: &Client, crd: &Crd, version: &str) -> Result<bool, Error> {
    let api_version = format!("{}/{version}", crd.group);
    let hash = BASE64_STANDARD.encode(&Sha256::digest(format!("{api_version}/{}", crd.kind))[..8]);
    let poller = Poller::start();
    loop {
        let served = client.discovery().resources(&api_version).await?;
        let resource = served.iter().find(|resource| resource.name == crd.plural);
        if resource.is_some_and(|resource| resource.storage_version_hash.as_ref() == Some(&hash)) {
            return Ok(true);
        }
        if !poller.again().await {
            return Ok(false);
        }
    }
}

async fn rewrite_all(client: &Client, migration: &Migration, crd: &Crd) -> Result<(), Error> {
    let kind = ServedKind::from_crd(crd, &migration.to);

    let mut migrated_versions = HashSet::new();
    // The second round catches a write that began before the switch and ended after the first round.
    for _ in 0..2 {
        let mut invalid = Vec::new();
        let mut pages = Pages::metadata(client, kind.collection(None), ListParams::default());
        while let Some(page) = pages.next::<MetadataOnly>().await? {
            let is_due = |live: &ObjectMeta| {
                !migrated_versions.contains(&live.resource_version)
                    && migration.rewrites(&crd.stored, live)
            };
            let due = page.into_iter().map(|item| item.metadata).filter(is_due);
            let rewrite_if_valid = async |live: ObjectMeta| match rewrite(
                client,
                &kind,
                live.clone(),
                migration,
            )
            .await
            {
                Err(error) if breaks_schema(&error) => Ok(Err(live)),
                rewritten => rewritten.map(Ok),
            };
            for result in concurrently(due.map(rewrite_if_valid)).await? {
                match result {
                    Ok(version) => _ = migrated_versions.insert(version),
                    Err(live) => invalid.push(live),
                }
            }
        }
        if !invalid.is_empty() {
            migrated_versions.extend(rewrite_invalid(client, &kind, &invalid, migration).await?);
        }
    }
    Ok(())
}

async fn trim_stored_versions(client: &Client, migration: &Migration) -> Result<(), Error> {
    let path = ObjectPath::crd(&migration.crd.name);
    let live: Value = client.get(&path).await?.unwrap_or_default();
    if Crd::read(&live).storage.as_ref() != Some(&migration.to) {
        return Err(Error::Changed { object: migration.crd.id().to_string() });
    }
    let stored = (client::pointer(["status", "storedVersions"]), json!([migration.to]));
    let patch = client::json_patch([client::unchanged_since(&json::metadata(&live)), stored]);
    client.patch_status::<IgnoredAny>(&path, &patch).await.map(drop)
}

/// The server stores no resource that its schema refuses, so the schema is lifted for just this long.
async fn rewrite_invalid(
    client: &Client,
    kind: &ServedKind,
    invalid: &[ObjectMeta],
    migration: &Migration,
) -> Result<Vec<Option<String>>, Error> {
    edit_versions(client, &migration.crd.name, lifted_schema::lift).await?;
    let poller = Poller::start();
    let rewritten = loop {
        let rewrites = invalid.iter().map(|live| rewrite(client, kind, live.clone(), migration));
        match concurrently(rewrites).await {
            // The server takes a moment to follow the change.
            Err(error) if breaks_schema(&error) && poller.again().await => {}
            result => break result,
        }
    };
    restore_schema(client, &migration.crd.name).await?;
    rewritten
}

/// Returns the resource version that is known to be migrated.
async fn rewrite(
    client: &Client,
    kind: &ServedKind,
    mut live: ObjectMeta,
    migration: &Migration,
) -> Result<Option<String>, Error> {
    let path = kind.path_to(&kind.id_of(&live));
    let mut attempts = 0;
    loop {
        let patch = migration.managed_fields_patch(&live).unwrap_or_else(|| json!({}));
        attempts += 1;
        match found(client.patch::<MetadataOnly>(&path, &Patch::Merge(patch)).await) {
            Err(error) if error.is_conflict() && attempts < ATTEMPTS_PER_RESOURCE => {
                live = client.metadata(&path).await?.unwrap_or_default();
            }
            patched => return Ok(patched?.and_then(|patched| patched.metadata.resource_version)),
        }
    }
}

/// A policy or a webhook can answer with the same code, and no change of schema would satisfy it.
fn breaks_schema(error: &Error) -> bool {
    error.code() == Some(StatusCode::UNPROCESSABLE_ENTITY)
        && check::migration::denial(error).is_none()
}
