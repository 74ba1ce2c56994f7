//! The annotation that records which fields a release has set.
//!
//! `managedFields` cannot tell that for the parts of an atomic field, and a backup tool restores an
//! object without them.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oplift_api::{Class, labels};
use oplift_format::{
    document,
    object::{Object, rbac::is_rbac},
};
use serde_json::Value;

/// All annotations of an object share 256 KiB. A larger record is not written.
const LONGEST_RECORD: usize = 32 * 1024;

pub fn record(object: &mut Object) {
    let record = in_object(object).to_string();
    if record.len() <= LONGEST_RECORD {
        object.set_annotation(labels::APPLIED_FIELDS, &record);
    }
}

pub fn read(live: &ObjectMeta) -> Option<Value> {
    document::from_json(labels::annotation(live, labels::APPLIED_FIELDS)?.as_bytes()).ok()
}

/// The object with a placeholder for each value. A list item is recognized by its values, so lists
/// are kept whole.
pub fn in_object(object: &Object) -> Value {
    // These are long, and what others add to them is not kept.
    let protected_lists: &[&str] = match object.class() {
        Class::Crd => &["versions"],
        _ if is_rbac(object.id()) => &["rules", "subjects"],
        _ => &[],
    };
    without_values(object.body(), protected_lists)
}

fn without_values(value: &Value, protected_lists: &[&str]) -> Value {
    let Value::Object(fields) = value else { return 0.into() };
    let field = |(key, value): (&String, &Value)| {
        let is_kept = value.is_array() && !protected_lists.contains(&key.as_str());
        (key.clone(), if is_kept { value.clone() } else { without_values(value, protected_lists) })
    };
    // A blank value is for the operator to fill in.
    fields.iter().filter(|(key, value)| *value != "" && !labels::is_own(key)).map(field).collect()
}
