//! How a backup is split over Secrets, and which objects a new one has to hold.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{
    digest::Digest,
    json::Edit,
    labels::{self, BACKUP_BEFORE, BACKUP_HOLDS, BACKUP_PARTS},
};
use serde::Serialize;
use serde_json::json;

use super::{SavedObject, write};

/// A Secret holds 1 MiB.
pub const PART_BYTES: usize = 900 << 10;

/// Whether a changed status alone is a reason to save an object again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StatusChange {
    Ignored,
    Counts,
}

/// A backup whose first part exists. That part is written last.
#[derive(Debug, Clone, Serialize)]
pub struct StoredBackup {
    pub name: String,
    pub created: Option<Timestamp>,
    /// The version that was about to be installed, or "uninstall".
    pub before: String,
    #[serde(skip)]
    pub parts: usize,
    /// Orders the backups of one second.
    #[serde(skip)]
    revision: Option<u64>,
    /// Empty if someone has deleted a part.
    #[serde(skip)]
    holds: Vec<String>,
}

/// A backup that is yet to be written.
#[derive(Debug)]
pub struct UnsavedBackup {
    pub name: String,
    pub count: usize,
    pub parts: Vec<BackupPart>,
}

#[derive(Debug)]
pub struct BackupPart {
    pub name: String,
    pub annotations: BTreeMap<String, String>,
    pub bytes: Vec<u8>,
}

pub fn part_name(backup: &str, number: usize) -> String {
    format!("{backup}-{number:04}")
}

/// The backup that a Secret is a part of, and its number.
pub fn part_of(secret: &ObjectMeta) -> Option<(&str, usize)> {
    let (backup, number) = secret.name.as_deref()?.rsplit_once('-')?;
    Some((backup, number.parse().ok()?))
}

/// The backups that these Secrets make up, from the oldest to the newest.
pub fn stored(secrets: &[ObjectMeta]) -> Vec<StoredBackup> {
    let mut backups: BTreeMap<&str, BTreeMap<usize, &ObjectMeta>> = BTreeMap::new();
    for secret in secrets {
        if let Some((backup, number)) = part_of(secret) {
            backups.entry(backup).or_default().insert(number, secret);
        }
    }
    let describe = |(name, found): (&str, BTreeMap<usize, &ObjectMeta>)| {
        let first = found.get(&0)?;
        let declared = labels::annotation(first, BACKUP_PARTS).and_then(|text| text.parse().ok());
        // oplift 0.1 did not note the number of parts.
        let parts = declared.unwrap_or(found.keys().last()?.saturating_add(1));
        let is_there =
            |number| found.get(&number).is_some_and(|it| it.deletion_timestamp.is_none());
        let is_whole = (0..parts).all(is_there);
        let lists = found.values().filter_map(|part| labels::annotation(part, BACKUP_HOLDS));
        Some(StoredBackup {
            name: name.into(),
            created: first.creation_timestamp.as_ref().map(|time| time.0),
            before: labels::annotation(first, BACKUP_BEFORE).unwrap_or_default().into(),
            parts,
            revision: first.resource_version.as_ref().and_then(|text| text.parse().ok()),
            holds: if is_whole {
                lists.flat_map(str::split_whitespace).map(Into::into).collect()
            } else {
                Vec::new()
            },
        })
    };
    let mut backups: Vec<StoredBackup> = backups.into_iter().filter_map(describe).collect();
    backups.sort_by_key(|backup| (backup.created, backup.revision));
    backups
}

impl UnsavedBackup {
    /// A backup of those objects that no earlier one holds as they are now, if there are any.
    pub fn new(
        subscription: &str,
        before: &str,
        objects: Vec<SavedObject>,
        earlier: &[StoredBackup],
        status: StatusChange,
    ) -> Option<Self> {
        let held = earlier.iter().flat_map(|backup| &backup.holds);
        let mut held: BTreeSet<String> = held.map(|print| status.compared(print).into()).collect();
        let (mut prints, objects): (Vec<String>, Vec<SavedObject>) = objects
            .into_iter()
            .map(|object| (fingerprint(&object, before), object))
            .filter(|(print, _)| held.insert(status.compared(print).into()))
            .unzip();
        if objects.is_empty() {
            return None;
        }
        // A second attempt gets the same name, and so replaces what the first one left.
        prints.sort();
        let identity: String = prints.iter().map(|print| status.compared(print)).collect();
        let name =
            format!("oplift-backup-{subscription}-{}", &Digest::sha256(identity).short()[..10]);

        let text = write(&objects);
        let total = text.len().div_ceil(PART_BYTES);
        // Spread evenly, the fingerprints of even the smallest objects fit a part's annotations.
        let mut shares = prints.chunks(prints.len().div_ceil(total));
        let part = |(number, bytes): (usize, &[u8])| BackupPart {
            name: part_name(&name, number),
            annotations: BTreeMap::from([
                (BACKUP_BEFORE.into(), before.into()),
                (BACKUP_PARTS.into(), total.to_string()),
                (BACKUP_HOLDS.into(), shares.next().unwrap_or_default().join(" ")),
            ]),
            bytes: bytes.into(),
        };
        let parts = text.as_bytes().chunks(PART_BYTES).enumerate().map(part).collect();
        Some(Self { name, count: objects.len(), parts })
    }
}

impl StatusChange {
    fn compared(self, fingerprint: &str) -> &str {
        match (self, fingerprint.split_once('.')) {
            (Self::Ignored, Some((content, _))) => content,
            _ => fingerprint,
        }
    }
}

/// A digest of the object, a dot, and a digest of its status. Finalizers are left out, since they
/// go one by one while the object is deleted.
fn fingerprint(object: &SavedObject, before: &str) -> String {
    let mut body = object.body.clone();
    let status = body.unset(&["status"]).unwrap_or_default();
    body.unset(&["metadata", "finalizers"]);
    let content = json!([before, object.uid, object.owners, body]);
    let [content, status] = [content, status].map(|part| Digest::sha256(part.to_string()).short());
    format!("{content}.{}", &status[..10])
}
