//! Volumes and claims, which are bound to each other by the claim's uid.

use oplift_api::{Check, Finding, ObjectId, json::Edit, kinds};
use serde_json::Value;

use super::SavedObject;

/// Leaves a binding by name, which Kubernetes completes. A claim that says it is bound already,
/// while its volume names another uid, would be marked as lost.
pub(super) fn unbind(id: &ObjectId, body: &mut Value) {
    if id.is(kinds::VOLUME) {
        body.unset(&["spec", "claimRef", "uid"]);
        body.unset(&["spec", "claimRef", "resourceVersion"]);
    } else if id.is(kinds::VOLUME_CLAIM) {
        for key in ["pv.kubernetes.io/bind-completed", "pv.kubernetes.io/bound-by-controller"] {
            body.unset(&["metadata", "annotations", key]);
        }
    }
}

/// The volume that a saved claim was bound to.
pub fn volume_of(claim: &SavedObject) -> Option<ObjectId> {
    let name = claim.body["spec"]["volumeName"].as_str().filter(|name| !name.is_empty())?;
    claim.id.is(kinds::VOLUME_CLAIM).then(|| ObjectId::new(kinds::VOLUME, None, name))
}

/// A retained volume that still names the saved claim, or was released by a later one of that name, changed
/// to name the claim with this uid.
pub fn rebind(claim: &SavedObject, uid: &str, volume: &Value) -> Option<Value> {
    let reference = &volume["spec"]["claimRef"];
    let names_the_saved_claim = reference["name"] == claim.id.name
        && reference["namespace"].as_str() == claim.id.namespace.as_deref()
        && (volume["status"]["phase"] == "Released"
            || claim.uid.as_ref().is_some_and(|old| reference["uid"] == *old));
    let is_retained = volume["spec"]["persistentVolumeReclaimPolicy"] == "Retain";
    (names_the_saved_claim && is_retained && reference["uid"] != uid).then(|| {
        let mut volume = volume.clone();
        volume.set(&["spec", "claimRef", "uid"], uid);
        volume.unset(&["spec", "claimRef", "resourceVersion"]);
        volume
    })
}

/// The warning for a volume or claim that is created.
pub fn content_not_saved(id: &ObjectId) -> Option<Finding> {
    let message = "a volume's content is never saved: it is there only if the storage was retained; otherwise restore it from your own backup";
    (id.is(kinds::VOLUME) || id.is(kinds::VOLUME_CLAIM)).then(|| Check::Volume.warn(id, message))
}

pub fn volume_gone(claim: &ObjectId, volume: &ObjectId) -> Finding {
    let message = format!(
        "{volume} does not exist, so the claim stays Pending; create that volume, or for an empty one, create the claim without spec.volumeName"
    );
    Check::Volume.warn(claim, message).with_detail(volume)
}
