//! The custom resources that a release ships for its own CRDs.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{ObjectId, json};
use oplift_format::object::{Crd, Object, schema};
use serde_json::Value;

use crate::{
    diff::{self, FieldChange},
    drift, managed_fields,
};

/// The schema that a CRD has for a resource; `None` if it does not serve the resource's version.
pub fn schema_for(crd: &Value, resource: &ObjectId) -> Option<Value> {
    let (_, version) = resource.api_version.split_once('/')?;
    let entry = Crd::version_entry(crd, version);
    if entry["served"] != true {
        return None;
    }
    let mut schema = entry["schema"]["openAPIV3Schema"].clone();
    schema::drop_descriptions(&mut schema);
    Some(schema)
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
