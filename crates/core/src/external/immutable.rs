//! The common fields that cannot change, for when no API server can be asked.

use oplift_api::{Finding, json::items, kinds};
use oplift_format::object::Object;
use serde_json::Value;

use super::upgrade::ExternalUpgrade;

/// Each kind with its space-separated fields.
const FIELDS: [(&str, &str); 14] = [
    ("ClusterRoleBinding", "roleRef"),
    ("CSIDriver", "spec.attachRequired spec.volumeLifecycleModes"),
    ("DaemonSet", "spec.selector"),
    ("Deployment", "spec.selector"),
    ("IngressClass", "spec.controller"),
    ("Job", "spec.selector spec.template"),
    ("PersistentVolumeClaim", "spec.accessModes spec.storageClassName spec.volumeMode"),
    ("PriorityClass", "value preemptionPolicy"),
    ("RoleBinding", "roleRef"),
    ("RuntimeClass", "handler"),
    ("Secret", "type"),
    ("Service", "spec.clusterIP"),
    (
        "StatefulSet",
        "spec.selector spec.serviceName spec.podManagementPolicy spec.volumeClaimTemplates",
    ),
    ("StorageClass", "provisioner parameters reclaimPolicy volumeBindingMode"),
];

/// The server adds no defaults to these, so a key that is removed is a change too.
const WITHOUT_DEFAULTS: [&str; 3] = ["spec.selector", "parameters", "data"];

impl ExternalUpgrade {
    /// `old` is the last manifest or the live object. A field that only one of the two has may be a default.
    pub fn immutable_change(&self, old: &Value, new: &Object) -> Option<Finding> {
        let id = new.id();
        let listed =
            FIELDS.iter().filter(|(kind, _)| *kind == id.kind && kinds::is_built_in(id.group()));
        let content = (old["immutable"] == true).then_some("data");
        let is_changed = |field: &&str| {
            let [old, new] =
                [old, new.body()].map(|it| field.split('.').fold(it, |it, key| &it[key]));
            let is_set = |it: &Value| !it.is_null() && it != "";
            let is_same =
                if WITHOUT_DEFAULTS.contains(field) { old == new } else { agree(old, new) };
            is_set(old) && is_set(new) && !is_same
        };
        let fields = listed.flat_map(|(_, fields)| fields.split(' ')).chain(content);
        let changed: Vec<&str> = fields.filter(is_changed).collect();
        (!changed.is_empty()).then(|| self.immutable(id, &changed))
    }
}

/// Whether two values are equal wherever both say something.
fn agree(old: &Value, new: &Value) -> bool {
    match new {
        Value::Object(fields) => {
            fields.iter().all(|(key, it)| old[key].is_null() || agree(&old[key], it))
        }
        Value::Array(list) => {
            list.len() == items(old).len()
                && items(old).iter().zip(list).all(|(old, new)| agree(old, new))
        }
        _ => old == new,
    }
}
