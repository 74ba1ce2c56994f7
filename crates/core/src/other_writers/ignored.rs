//! Applies `spec.ignoreDifferences` to a release's objects.

use std::collections::BTreeSet;

use json_patch::jsonptr::{Pointer, PointerBuf};
use oplift_api::{Check, Class, Finding, IgnoreDifference, ObjectId, json, labels};
use oplift_format::object::Object;
use serde_json::Value;

const CRD_VERSIONS: &Pointer = Pointer::from_static("/spec/versions");

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "spec.ignoreDifferences has {pointer:?} for {crd}, but the versions of a CRD must follow the release, or its resources could not be checked and migrated; remove that pointer"
)]
pub struct CoversCrdVersions {
    crd: Box<ObjectId>,
    pointer: String,
}

/// Writes its pointers into each object. They are then part of the applied hash, so a field that is
/// no longer ignored gets the release's value again.
pub fn annotate(
    objects: &mut [Object],
    rules: &[IgnoreDifference],
) -> Result<(), CoversCrdVersions> {
    for object in objects {
        let matching = rules.iter().filter(|rule| rule.matches(object.id()));
        let pointers: BTreeSet<&String> = matching.flat_map(|rule| &rule.json_pointers).collect();
        let covers_versions = |pointer: &&&String| {
            Pointer::parse(pointer.as_str())
                .is_ok_and(|it| it.starts_with(CRD_VERSIONS) || CRD_VERSIONS.starts_with(it))
        };
        if object.class() == Class::Crd
            && let Some(pointer) = pointers.iter().find(covers_versions)
        {
            let crd = object.id().clone().into();
            return Err(CoversCrdVersions { crd, pointer: (*pointer).clone() });
        }
        if !pointers.is_empty() {
            object.set_annotation(labels::IGNORED_FIELDS, &json::to_value(&pointers).to_string());
        }
    }
    Ok(())
}

/// A rule that matches nothing may have a typo. It is no error, since another release may match it.
pub fn unused(objects: &[&Object], rules: &[IgnoreDifference]) -> Vec<Finding> {
    let is_unused = |(_, rule): &(usize, &IgnoreDifference)| {
        let matching = objects.iter().filter(|object| rule.matches(object.id()));
        let is_set =
            |pointer: &String| matching.clone().any(|it| it.body().pointer(pointer).is_some());
        !rule.json_pointers.iter().all(is_set)
    };
    let warn = |(index, _)| {
        let message = "it names an object or a field that this release does not have; correct it or remove it";
        Check::Ignored.warn(&format!("spec.ignoreDifferences[{index}]"), message)
    };
    rules.iter().enumerate().filter(is_unused).map(warn).collect()
}

/// For an object that is replaced as a whole, as a hook is.
pub fn carry_over(object: &mut Object, live: &Value) {
    for pointer in pointers(object) {
        if let (Some(old), Some(new)) =
            (live.pointer(pointer.as_str()), object.body_mut().pointer_mut(pointer.as_str()))
        {
            new.clone_from(old);
        }
    }
}

pub(super) fn pointers(object: &Object) -> Vec<PointerBuf> {
    let list = object.annotation(labels::IGNORED_FIELDS);
    list.and_then(|list| serde_json::from_str(list).ok()).unwrap_or_default()
}
