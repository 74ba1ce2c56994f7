//! How a CRD's resources are converted and stored while one release replaces another.

use oplift_api::{ObjectId, json, labels};
use oplift_format::object::Crd;
use serde_json::Value;

use crate::{managed_fields, owner_label::OwnerLabel};

/// The versions that resources pass through.
pub struct StoragePath {
    /// The storage version while the new operator starts.
    pub interim_storage: String,
    pub destination: String,
    pub dropped: Vec<String>,
    /// Whether migrating to that version needs the old CRD's conversion.
    pub migrates_early: bool,
}

impl StoragePath {
    pub fn between(old: &Crd, new: &Crd) -> Option<Self> {
        let (storage, destination) = (old.storage.as_ref()?, new.storage.as_ref()?);
        let dropped: Vec<String> =
            old.versions.iter().filter(|name| !new.versions.contains(name)).cloned().collect();
        let migrates_early = ends(old, new)
            || ((old.converts_by_webhook || new.converts_by_webhook) && !dropped.is_empty());
        // Once the webhook is gone, nothing can convert to the destination any more.
        let preferred =
            if new.converts_by_webhook { [storage, destination] } else { [destination, storage] };
        let mut shared = preferred
            .into_iter()
            .chain(&old.served)
            .filter(|name| old.versions.contains(name) && new.versions.contains(name));
        let interim_storage =
            if migrates_early { shared.next().unwrap_or(storage) } else { storage };
        Some(Self {
            interim_storage: interim_storage.clone(),
            destination: destination.clone(),
            dropped,
            migrates_early,
        })
    }
}

/// An apply cannot remove a webhook while another manager owns its `caBundle`.
pub fn ends(old: &Crd, new: &Crd) -> bool {
    old.converts_by_webhook && !new.converts_by_webhook
}

/// A release's CRD as it will be in the cluster. Conversion that no release configured stays, since
/// some operators configure their own when they start.
pub fn successor(live: &Value, new: &Value) -> Crd {
    let mut next = Crd::read(new);
    next.converts_by_webhook |= Crd::read(live).converts_by_webhook
        && !is_set_by_a_release(live, &["f:spec", "f:conversion", "f:strategy"]);
    next
}

/// Whether the server will prune unknown fields. A CRD from before Kubernetes 1.22 may keep them.
pub fn will_prune(live: &Value, new: &Value) -> bool {
    match new["spec"]["preserveUnknownFields"].as_bool() {
        Some(preserves) => !preserves,
        None => prunes(live) || is_set_by_a_release(live, &["f:spec", "f:preserveUnknownFields"]),
    }
}

pub fn prunes(live: &Value) -> bool {
    live["spec"]["preserveUnknownFields"] != true
}

/// Such a field goes when a release omits it. An adoption makes the installers' fields oplift's.
fn is_set_by_a_release(live: &Value, path: &[&str]) -> bool {
    let metadata = json::metadata(live);
    let is_adopted = OwnerLabel::read(&ObjectId::from_body(live), &metadata) == OwnerLabel::Absent;
    managed_fields::writers(&metadata).any(|(manager, fields)| {
        (manager == labels::FIELD_MANAGER || (is_adopted && managed_fields::is_installer(manager)))
            && !path.iter().fold(fields, |fields, key| &fields[key]).is_null()
    })
}
