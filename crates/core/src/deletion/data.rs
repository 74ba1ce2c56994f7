//! Which objects may hold data, judged by their metadata.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{Class, ObjectId, kinds, labels};
use serde_json::Value;

use crate::{drift, managed_fields};

pub const RESOURCE_POLICY: &str = "helm.sh/resource-policy";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Data {
    Crd,
    Namespace,
    Claim,
    Volume,
    CustomResource,
    /// Of a Secret or ConfigMap.
    Content,
}

/// What an object may hold that no release can give back.
pub(super) fn held_by(id: &ObjectId, live: &ObjectMeta, is_shipped: bool) -> Option<Data> {
    let has_finalizer = live.finalizers.iter().flatten().next().is_some();
    match id.class() {
        Class::Crd => Some(Data::Crd),
        Class::Namespace => Some(Data::Namespace),
        _ if id.is(kinds::VOLUME_CLAIM) => Some(Data::Claim),
        _ if id.is(kinds::VOLUME) => Some(Data::Volume),
        // An admission webhook can fill a Secret without a trace in `managedFields`.
        _ if id.is(kinds::SECRET) && !is_shipped => Some(Data::Content),
        _ if id.is(kinds::SECRET) || id.is(kinds::CONFIG_MAP) => {
            has_foreign_keys(live, is_shipped).then_some(Data::Content)
        }
        _ if kinds::is_built_in(id.group()) => None,
        // oplift makes one for each release, and the operator reports on that release in it.
        _ if id.is(kinds::OPERATOR_CONDITION) && is_shipped => None,
        _ => (!is_shipped || has_finalizer || is_edited(live)).then_some(Data::CustomResource),
    }
}

/// Whether the object asks to outlive its release, in the way that Helm reads it.
pub fn is_kept(live: &ObjectMeta) -> bool {
    labels::annotation(live, RESOURCE_POLICY)
        .is_some_and(|it| it.trim().eq_ignore_ascii_case("keep"))
}

/// Drops what the rules do not read from the metadata of a custom resource that was not shipped.
pub fn trim_resource(live: &mut ObjectMeta) {
    live.managed_fields = None;
    live.labels = None;
    if let Some(annotations) = &mut live.annotations {
        annotations.retain(|key, _| key == RESOURCE_POLICY || key == labels::OBJECT);
    }
}

pub fn is_storage(id: &ObjectId) -> bool {
    id.is(kinds::VOLUME_CLAIM) || id.is(kinds::VOLUME)
}

/// Whether someone else has set more than the status and the owners. Without oplift's own entry in
/// `managedFields`, nothing shows that they have not.
pub(super) fn is_edited(live: &ObjectMeta) -> bool {
    let is_content = |(key, below): (&String, &Value)| match key.as_str() {
        "f:status" => false,
        "f:metadata" => keys(below).any(|key| key != "f:ownerReferences"),
        _ => true,
    };
    let mut theirs = managed_fields::owned_by_others(live).filter_map(Value::as_object).flatten();
    drift::owned_fields(live).is_none() || theirs.any(is_content)
}

fn has_foreign_keys(live: &ObjectMeta, is_shipped: bool) -> bool {
    let supplied = if is_shipped { drift::owned_fields(live) } else { None };
    may_have_key(live, |map, key| supplied.and_then(|it| it.get(map)?.get(key)).is_none())
}

/// Whether a Secret or ConfigMap is known to have no other keys than these.
pub(super) fn has_only_keys(live: &ObjectMeta, allowed: &[&str]) -> bool {
    !may_have_key(live, |_, key| !key.strip_prefix("f:").is_some_and(|it| allowed.contains(&it)))
}

/// `is_sought` takes a map and one of its keys, as `managedFields` spells them.
fn may_have_key(live: &ObjectMeta, is_sought: impl Fn(&str, &str) -> bool) -> bool {
    let entries = live.managed_fields.as_deref().unwrap_or_default();
    let has_key = |fields: &Value| {
        let mut maps = ["f:data", "f:binaryData", "f:stringData"].into_iter();
        maps.any(|map| keys(&fields[map]).any(|key| is_sought(map, key)))
    };
    entries.is_empty()
        || entries.iter().filter_map(|entry| entry.fields_v1.as_ref()).any(|it| has_key(&it.0))
}

fn keys(fields: &Value) -> impl Iterator<Item = &String> {
    fields.as_object().into_iter().flat_map(|fields| fields.keys()).filter(|key| *key != ".")
}
