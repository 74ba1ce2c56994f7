//! Backups of the resources that an accepted finding will harm.
//!
//! Each is a YAML stream, cut into Secrets in the controller's namespace. oplift never deletes one.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use oplift_api::{ObjectId, digest::Digest, kinds, labels, version::Version};
use oplift_format::{document, object::Object};
use serde::Serialize;
use serde_json::json;

use super::{Apply, Cluster, Error, Route, observe::gather};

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

impl Cluster {
    /// Returns the name of a new backup, or `None` if these generations of the resources are saved already.
    pub async fn save_backup(
        &self,
        namespace: &str,
        subscription: &str,
        before: &Version,
        resources: &[&ObjectId],
    ) -> Result<Option<String>, Error> {
        let read = async |id: &ObjectId| {
            let body = self.body(id).await?;
            Ok(body.map(|body| {
                let identity =
                    format!("{} {}", body["metadata"]["uid"], body["metadata"]["generation"]);
                (identity, document::to_yaml_stream([Object::restorable(body)]))
            }))
        };
        let documents = gather(resources.iter().map(|id| read(id)).collect::<Vec<_>>()).await?;
        let (identities, content): (String, String) = documents.into_iter().flatten().unzip();
        let name = format!(
            "oplift-backup-{subscription}-{}",
            &Digest::sha256(format!("{before} {identities}")).short()[..10]
        );
        let part = |number: usize| {
            ObjectId::new(kinds::SECRET, Some(namespace), &format!("{name}-{number:04}"))
        };
        let route = |id: &ObjectId| Route::one(kinds::SECRET, Some(namespace), &id.name);
        if content.is_empty() || self.metadata(&route(&part(0))).await?.is_some() {
            return Ok(None);
        }
        // The first part is written last, and so shows that the backup is whole.
        let parts: Vec<&[u8]> = content.as_bytes().chunks(PART_BYTES).collect();
        self.delete(&route(&part(parts.len())), None).await?;
        for (number, bytes) in parts.into_iter().enumerate().rev() {
            let metadata = json!({"labels": {labels::BACKUP_OF: subscription}, "annotations": {labels::BACKUP_BEFORE: before}});
            let secret = Object::generated(
                part(number),
                json!({"metadata": metadata, "data": {KEY: BASE64_STANDARD.encode(bytes)}}),
            );
            self.apply(&route(secret.id()), secret.body(), Apply::Update).await?;
        }
        Ok(Some(name))
    }

    /// A Subscription's backups, from the oldest to the newest.
    pub async fn backups(&self, namespace: &str, subscription: &str) -> Result<Vec<Backup>, Error> {
        let mut parts: Vec<Secret> = self
            .list(
                &Route::all(kinds::SECRET, Some(namespace))
                    .labelled(labels::BACKUP_OF, subscription),
            )
            .await?;
        parts.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
        let whole: Vec<String> = parts
            .iter()
            .filter_map(|part| part.metadata.name.as_ref()?.strip_suffix("-0000").map(Into::into))
            .collect();
        let mut backups: BTreeMap<String, Backup> = BTreeMap::new();
        for Secret { metadata, data, .. } in parts {
            let name = metadata
                .name
                .as_deref()
                .and_then(|name| name.rsplit_once('-'))
                .map_or("", |(name, _)| name);
            let backup = backups.entry(name.into()).or_insert_with(|| Backup {
                name: name.into(),
                created: metadata.creation_timestamp.as_ref().map(|time| time.0),
                before: labels::annotation(&metadata, labels::BACKUP_BEFORE)
                    .unwrap_or_default()
                    .into(),
                content: Vec::new(),
            });
            backup.content.extend(data.unwrap_or_default().remove(KEY).unwrap_or_default().0);
        }
        let mut backups: Vec<Backup> =
            backups.into_values().filter(|backup| whole.contains(&backup.name)).collect();
        backups.sort_by_key(|backup| backup.created);
        Ok(backups)
    }
}
