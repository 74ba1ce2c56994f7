//! Backups of the objects that oplift is about to change or delete.
//!
//! Each is a YAML stream, split over Secrets in the controller's namespace. oplift never deletes one.

mod read;

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::core::params::ListParams;
use oplift_api::{ObjectId, kinds, labels};
use oplift_core::backup::{
    SavedObject,
    parts::{self, StatusChange, StoredBackup, UnsavedBackup},
};
use oplift_format::object::Object;
use serde_json::{Value, json};

pub use self::read::{as_stored, existing, present_kind};
use super::charts::{self, values};
use crate::client::{ApplyMode, Client, CollectionPath, Error, MetadataOnly, ObjectPath, Pages};

const KEY: &str = "resources.yaml";

pub struct Backups<'a> {
    pub client: &'a Client,
    pub namespace: &'a str,
    pub subscription: &'a str,
    /// The version that is about to be installed, or "uninstall".
    pub before: &'a str,
}

/// A backup that has just been written.
pub struct Saved {
    pub name: String,
    pub count: usize,
}

impl Backups<'_> {
    /// Saves those of these objects that exist and that no backup holds yet, whatever their status.
    pub async fn save(&self, ids: &BTreeSet<ObjectId>) -> Result<Option<Saved>, Error> {
        self.store(existing(self.client, ids).await?, StatusChange::Ignored).await
    }

    /// Saves objects as the server sent them, unless a backup holds them with the same status.
    pub async fn save_bodies(&self, bodies: Vec<Value>) -> Result<Option<Saved>, Error> {
        self.store(bodies, StatusChange::Counts).await
    }

    async fn store(
        &self,
        bodies: Vec<Value>,
        status: StatusChange,
    ) -> Result<Option<Saved>, Error> {
        if bodies.is_empty() {
            return Ok(None);
        }
        let Self { client, namespace, subscription, before } = *self;
        let secrets = secrets(client, namespace, subscription).await?;
        let objects = bodies.into_iter().map(SavedObject::from_live).collect();
        let earlier = parts::stored(&secrets);
        let Some(draft) = UnsavedBackup::new(subscription, before, objects, &earlier, status)
        else {
            return Ok(None);
        };
        let path = |name: &str| ObjectPath::new(kinds::SECRET, Some(namespace), name);
        // What an interrupted attempt left must not be joined with the new parts.
        for secret in &secrets {
            if let Some((backup, number)) = parts::part_of(secret)
                && backup == draft.name
                && (number == 0 || number >= draft.parts.len())
            {
                let path = path(&parts::part_name(backup, number));
                client.delete_latest(&path, secret.uid.as_deref()).await?;
            }
        }
        // The first part is written last, and so shows that the backup is complete.
        for part in draft.parts.iter().rev() {
            let body = json!({
                "metadata": {
                    "labels": {labels::BACKUP_OF: subscription},
                    "annotations": part.annotations,
                },
                "data": {KEY: BASE64_STANDARD.encode(&part.bytes)},
            });
            let id = ObjectId::new(kinds::SECRET, Some(namespace), &part.name);
            let secret = Object::generated(id, body);
            let written = client.apply(&path(&part.name), secret.body(), ApplyMode::Update).await;
            written.map_err(Error::without_values)?;
        }
        Ok(Some(Saved { name: draft.name, count: draft.count }))
    }
}

/// Saves the values that the command line has stored for a chart, since they may be nowhere else.
pub async fn save_values(
    client: &Client,
    namespace: &str,
    subscription: &str,
    stored: &charts::StoredCharts,
) -> Result<Option<Saved>, Error> {
    let backups = Backups { client, namespace, subscription, before: "uninstall" };
    backups.save(&values::own_secrets(stored, namespace)).await
}

/// A Subscription's backups, from the oldest to the newest.
pub async fn list(
    client: &Client,
    namespace: &str,
    subscription: &str,
) -> Result<Vec<StoredBackup>, Error> {
    Ok(parts::stored(&secrets(client, namespace, subscription).await?))
}

/// The bytes of a backup. It is an error if a part is missing.
pub async fn content(
    client: &Client,
    namespace: &str,
    backup: &StoredBackup,
) -> Result<Vec<u8>, Error> {
    let mut content = Vec::new();
    for number in 0..backup.parts {
        let name = parts::part_name(&backup.name, number);
        let part: Option<Secret> =
            client.get(&ObjectPath::new(kinds::SECRET, Some(namespace), &name)).await?;
        let bytes = part.and_then(|part| part.data?.remove(KEY)).ok_or_else(|| {
            Error::InvalidRequest {
                action: format!("read the backup {}", backup.name),
                cause: format!(
                    "its part Secret {namespace}/{name} is missing or empty; put that back, or use another backup"
                ),
            }
        })?;
        content.extend(bytes.0);
    }
    Ok(content)
}

async fn secrets(
    client: &Client,
    namespace: &str,
    subscription: &str,
) -> Result<Vec<ObjectMeta>, Error> {
    let params = ListParams::default().labels(&format!("{}={subscription}", labels::BACKUP_OF));
    let path = CollectionPath::new(kinds::SECRET, Some(namespace));
    let mut pages = Pages::metadata(client, path, params);
    let mut secrets = Vec::new();
    while let Some(page) = pages.next::<MetadataOnly>().await? {
        secrets.extend(page.into_iter().map(|secret| secret.metadata));
    }
    Ok(secrets)
}
