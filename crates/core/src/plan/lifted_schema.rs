//! Lifting a CRD's schema during a storage migration, in a way that a crash cannot make permanent.
//!
//! The API server stores no resource that its schema refuses, so invalid resources can be migrated
//! only while the storage version has no schema. The real one is kept meanwhile in the CRD itself,
//! as a version that is not served. Any later plan finds it there and restores it.

use oplift_api::json::Edit;
use oplift_format::object::Crd;
use serde_json::{Value, json};

/// Stored data: a later release must still understand it.
const SAVED_VERSION: &str = "oplift-saved-schema";

pub fn is_lifted(crd: &Crd) -> bool {
    crd.versions.iter().any(|name| name == SAVED_VERSION)
}

/// Lets the storage version accept any resource.
pub fn lift(crd: &mut Value) {
    restore(crd);
    let versions = crd.list(&["spec", "versions"]);
    let Some(storage) = versions.iter_mut().find(|version| version["storage"] == true) else {
        return;
    };
    let mut saved = storage.clone();
    saved.set(&["name"], SAVED_VERSION);
    saved.set(&["served"], false);
    saved.set(&["storage"], false);
    let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    storage.set(&["schema", "openAPIV3Schema"], anything);
    storage.unset(&["selectableFields"]);
    versions.push(saved);
}

/// Undoes [`lift`], and returns whether there was anything to undo.
pub fn restore(crd: &mut Value) -> bool {
    let versions = crd.list(&["spec", "versions"]);
    let Some(position) = versions.iter().position(|version| version["name"] == SAVED_VERSION)
    else {
        return false;
    };
    let mut saved = versions.remove(position);
    if let Some(storage) = versions.iter_mut().find(|version| version["storage"] == true) {
        for field in ["name", "served", "storage"] {
            saved.set(&[field], storage[field].clone());
        }
        *storage = saved;
    }
    true
}

#[cfg(test)]
mod tests {
    use oplift_format::testing::yaml;

    use super::*;

    #[test]
    fn a_lifted_schema_is_restored_from_the_crd_alone() {
        let original = yaml(
            "{spec: {versions: [{name: v1, served: false, storage: false}, {name: v2, served: true, storage: true,
              selectableFields: [{jsonPath: .a}], schema: {openAPIV3Schema: {type: object, required: [a]}}}]}}",
        );
        let mut crd = original.clone();
        lift(&mut crd);
        lift(&mut crd);
        assert!(Crd::version_entry(&crd, "v2")["schema"]["openAPIV3Schema"]["required"].is_null());
        assert!(is_lifted(&Crd::read(&crd)));
        assert_eq!(Crd::read(&crd).served, ["v2"]);

        assert!(restore(&mut crd));
        assert!(!restore(&mut crd));
        assert_eq!(crd, original);
    }
}
