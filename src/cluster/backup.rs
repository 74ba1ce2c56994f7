//! Backups of the resources that an accepted finding will harm.
//!
//! Each is a YAML stream, cut into Secrets in the controller's namespace. oplift never deletes one.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use serde::{Serialize, de::IgnoredAny};
use serde_json::json;

use super::{Cluster, Error, Route, observe::gather};
use crate::{
    api::marks,
    digest::Digest,
    document,
    object::{Object, ObjectId, kinds},
    version::Version,
};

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
    /// Returns the backup's name. That follows from its content, so a repeat overwrites nothing.
    pub async fn save_backup(
        &self,
        namespace: &str,
        subscription: &str,
        before: &Version,
        resources: &[&ObjectId],
    ) -> Result<String, Error> {
        let read = async |id: &ObjectId| {
            let body = self.body(id).await?;
            Ok(body
                .map(|body| document::to_yaml_stream([Object::restorable(body)]))
                .unwrap_or_default())
        };
        let content =
            gather(resources.iter().map(|id| read(id)).collect::<Vec<_>>()).await?.concat();
        let name = format!("oplift-backup-{subscription}-{}", &Digest::of(&content).short()[..10]);
        for (number, part) in content.as_bytes().chunks(PART_BYTES).enumerate() {
            let secret = json!({
                "metadata": {
                    "name": format!("{name}-{number:04}"),
                    "labels": {marks::BACKUP_OF: subscription},
                    "annotations": {marks::BACKUP_BEFORE: before},
                },
                "immutable": true,
                "data": {KEY: BASE64_STANDARD.encode(part)},
            });
            match self
                .create::<IgnoredAny>(&Route::all(kinds::SECRET, Some(namespace)), &secret)
                .await
            {
                Err(error) if !error.is_conflict() => return Err(error),
                _ => {}
            }
        }
        Ok(name)
    }

    /// A Subscription's backups, from the oldest to the newest.
    pub async fn backups(&self, namespace: &str, subscription: &str) -> Result<Vec<Backup>, Error> {
        let mut parts: Vec<Secret> = self
            .list(
                &Route::all(kinds::SECRET, Some(namespace))
                    .labelled(marks::BACKUP_OF, subscription),
            )
            .await?;
        parts.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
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
                before: marks::annotation(&metadata, marks::BACKUP_BEFORE)
                    .unwrap_or_default()
                    .into(),
                content: Vec::new(),
            });
            backup.content.extend(data.unwrap_or_default().remove(KEY).unwrap_or_default().0);
        }
        let mut backups: Vec<Backup> = backups.into_values().collect();
        backups.sort_by_key(|backup| backup.created);
        Ok(backups)
    }
}
