//! Backups of the objects that an accepted finding or an adoption will change.
//!
//! Each is a YAML stream, split over Secrets in the controller's namespace. oplift never deletes one.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{ResourceExt, core::params::ListParams};
use oplift_api::{ObjectId, digest::Digest, kinds, labels, version::Version};
use oplift_format::{document, object::Object};
use serde::Serialize;
use serde_json::json;

use super::read::{concurrently, objects};
use crate::client::{ApplyMode, Client, CollectionPath, Error, ObjectPath};

/// A Secret holds 1 MiB.
const PART_BYTES: usize = 900 << 10;
const KEY: &str = "resources.yaml";

#[derive(Debug, Clone, Default, Serialize)]
pub struct Backup {
    pub name: String,
    pub created: Option<Timestamp>,
    /// The version that was about to be installed.
    pub before: String,
    #[serde(skip)]
    pub content: Vec<u8>,
}

/// Returns the name of the new backup, or `None` if these generations are saved already.
pub async fn save(
    client: &Client,
    namespace: &str,
    subscription: &str,
    before: &Version,
    ids: &BTreeSet<&ObjectId>,
) -> Result<Option<String>, Error> {
    let documents = concurrently(ids.iter().map(|id| read(client, id))).await?;
    let (identities, content): (String, String) = documents.into_iter().flatten().unzip();
    let digest = Digest::sha256(format!("{before} {identities}"));
    let name = format!("oplift-backup-{subscription}-{}", &digest.short()[..10]);
    let part_name = |number: usize| format!("{name}-{number:04}");
    let path = |number| ObjectPath::new(kinds::SECRET, Some(namespace), &part_name(number));
    if content.is_empty() || client.metadata(&path(0)).await?.is_some() {
        return Ok(None);
    }
    let parts: Vec<&[u8]> = content.as_bytes().chunks(PART_BYTES).collect();
    // An interrupted attempt may have had one more part.
    client.delete_latest(&path(parts.len()), None).await?;
    // The first part is written last, and so shows that the backup is complete.
    for (number, bytes) in parts.into_iter().enumerate().rev() {
        let body = json!({
            "metadata": {
                "labels": {labels::BACKUP_OF: subscription},
                "annotations": {labels::BACKUP_BEFORE: before},
            },
            "data": {KEY: BASE64_STANDARD.encode(bytes)},
        });
        let id = ObjectId::new(kinds::SECRET, Some(namespace), &part_name(number));
        client.apply(&path(number), Object::generated(id, body).body(), ApplyMode::Update).await?;
    }
    Ok(Some(name))
}

/// A Subscription's complete backups, from the oldest to the newest.
pub async fn list(
    client: &Client,
    namespace: &str,
    subscription: &str,
) -> Result<Vec<Backup>, Error> {
    let params = ListParams::default().labels(&format!("{}={subscription}", labels::BACKUP_OF));
    let mut parts: Vec<Secret> =
        client.list(CollectionPath::new(kinds::SECRET, Some(namespace)), params).await?;
    parts.sort_by_key(ResourceExt::name_any);
    let mut backups: BTreeMap<String, Backup> = BTreeMap::new();
    for part in parts {
        let part_name = part.name_any();
        let Some((name, number)) = part_name.rsplit_once('-') else { continue };
        if number == "0000" {
            let before = labels::annotation(&part.metadata, labels::BACKUP_BEFORE);
            let backup = Backup {
                name: name.into(),
                created: part.creation_timestamp().map(|time| time.0),
                before: before.unwrap_or_default().into(),
                content: Vec::new(),
            };
            backups.insert(name.into(), backup);
        }
        if let Some(backup) = backups.get_mut(name) {
            backup.content.extend(part.data.unwrap_or_default().remove(KEY).unwrap_or_default().0);
        }
    }
    let mut backups: Vec<Backup> = backups.into_values().collect();
    backups.sort_by_key(|backup| backup.created);
    Ok(backups)
}

/// An object's uid and generation, and the object as YAML.
async fn read(client: &Client, id: &ObjectId) -> Result<Option<(String, String)>, Error> {
    Ok(objects::body(client, id).await?.map(|body| {
        let identity = format!("{} {}", body["metadata"]["uid"], body["metadata"]["generation"]);
        (identity, document::to_yaml_stream([Object::restorable(body)]))
    }))
}
