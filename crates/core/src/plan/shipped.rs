//! The custom resources that a release ships for its own CRDs.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{Check, Finding, ObjectId, json};
use oplift_format::object::{Crd, Object, schema};
use serde_json::Value;

use crate::{
    checks::resources::used_part,
    diff::{self, FieldChange},
    drift, managed_fields,
};

/// The schema that a CRD has for a resource; `None` if it does not serve the resource's version.
fn schema_for(crd: &Value, resource: &ObjectId) -> Option<Value> {
    let (_, version) = resource.api_version.split_once('/')?;
    let entry = Crd::version_entry(crd, version);
    (entry["served"] == true).then(|| schema::from_version(entry))
}

/// A plan's change to the schema of one version of a CRD.
pub struct SchemaChange {
    old: Option<Value>,
    pub new: Value,
}

impl SchemaChange {
    /// `None` if the resource's version keeps its schema.
    pub fn find(resource: &ObjectId, live_crd: Option<&Value>, new_crd: &Object) -> Option<Self> {
        let new = schema_for(new_crd.body(), resource)?;
        let old = live_crd.and_then(|live| schema_for(live, resource));
        (old.as_ref() != Some(&new)).then_some(Self { old, new })
    }

    /// Whether the new schema may judge the resource differently, so that a dry run proves nothing.
    pub fn affects(&self, resource: &Object) -> bool {
        let used = |schema| used_part(schema, &[resource.body()]);
        self.old.as_ref().is_none_or(|old| used(old) != used(&self.new))
    }
}

/// For an affected resource, if the live CRD refuses its update. The new one may allow it.
pub fn may_be_recreated(resource: &ObjectId) -> Finding {
    let message = "it changes a field that the installed CRD does not let change. If the new CRD does not either, it is deleted and created again, or the upgrade stops there if it may hold data";
    Check::Recreate.unchecked(resource, message)
}

/// What applying `desired` changes, for when no dry run can tell because the CRD changes first.
pub fn changes(live: &Value, desired: &Object) -> Vec<FieldChange> {
    let metadata: ObjectMeta = json::metadata(live);
    let applied = match drift::owned_fields(&metadata) {
        Some(owned) => managed_fields::owned_part(live, owned),
        None => live.clone(),
    };
    diff::between(&Object::generated(desired.id().clone(), applied), desired)
}

#[cfg(test)]
mod tests {
    use oplift_format::testing::{objects, yaml};

    use super::*;

    #[test]
    fn changes_leave_out_defaults_and_what_others_wrote() {
        let live = yaml(
            "{apiVersion: g/v1, kind: K, spec: {bucket: old, dropped: 1, defaulted: 1}, status: {a: 1}, metadata: {name: k,
              managedFields: [{manager: oplift, operation: Apply, fieldsV1: {'f:spec': {'f:bucket': {}, 'f:dropped': {}}}}]}}",
        );
        let desired =
            objects("{apiVersion: g/v1, kind: K, metadata: {name: k}, spec: {bucket: new}}");
        let changes = changes(&live, &desired[0]).into_iter();
        let changes: Vec<_> =
            changes.map(|it| format!("{} {} {}", it.field, it.from, it.to)).collect();
        assert_eq!(changes, [r#"spec.bucket "old" "new""#, "spec.dropped 1 null"]);
    }
}
