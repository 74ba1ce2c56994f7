//! Applies `spec.config.patches`.

use std::collections::BTreeSet;

use oplift_api::{Config, ObjectId, Patch, json};
use oplift_format::{
    document::{self, AliasBudget},
    object::Object,
};
use serde_json::Value;

use crate::render::{
    error::{Error, PatchError},
    normalize,
};

pub fn apply(patches: &[Patch], objects: &mut [Object]) -> Result<(), Error> {
    let aliases = AliasBudget::default();
    for (position, patch) in patches.iter().enumerate() {
        apply_one(patch, objects, &aliases).map_err(|cause| Error::Patch { position, cause })?;
    }
    Ok(())
}

/// Refuses a patch of an object that the plan leaves as it is, such as a namespace that existed.
pub fn check_applied(
    config: &Config,
    objects: &[Object],
    inventory: &BTreeSet<ObjectId>,
) -> Result<(), Error> {
    for (position, Patch { target, .. }) in config.patches.iter().enumerate() {
        let mut left_out = objects.iter().map(Object::id).filter(|id| !inventory.contains(id));
        if let Some(id) = left_out.find(|id| target.matches(id)) {
            return Err(Error::Patch { position, cause: PatchError::NotOwned(id.to_string()) });
        }
    }
    Ok(())
}

fn apply_one(
    Patch { target, patch }: &Patch,
    objects: &mut [Object],
    aliases: &AliasBudget,
) -> Result<(), PatchError> {
    let documents = document::read_within(patch.as_bytes(), aliases)
        .map_err(|error| PatchError::Syntax(error.to_string()))?;
    let [document] = &documents[..] else {
        return Err(PatchError::NotOneDocument);
    };
    let mut targets = objects.iter_mut().filter(|object| target.matches(object.id())).peekable();
    if targets.peek().is_none() {
        return Err(PatchError::NoTarget);
    }
    for object in targets {
        let mut body = object.body().clone();
        if document.value.is_array() {
            let operations: json_patch::Patch = serde_json::from_value(document.value.clone())
                .map_err(|error| PatchError::Syntax(error.to_string()))?;
            json_patch::patch(&mut body, &operations).map_err(|cause| PatchError::Failed {
                object: Box::new(object.id().clone()),
                cause: cause.to_string(),
            })?;
        } else {
            json_patch::merge(&mut body, &document.value);
        }
        let patched = Object::new(body).ok().filter(|patched| patched.id() == object.id());
        let id = Box::new(object.id().clone());
        let Some(patched) = patched else { return Err(PatchError::ChangesIdentity(id)) };
        if let Some(field) = unapplied_change(object, &patched) {
            return Err(PatchError::NeverApplied { object: id, field });
        }
        *object = patched;
    }
    Ok(())
}

/// A field that the patch has set, and that would be left out when the object is applied.
fn unapplied_change(old: &Object, new: &Object) -> Option<String> {
    // Adoption records the usual placeholder of a `caBundle`, a line break in base64.
    let is_blank = |value: &Value| json::is_empty(value) || value == "" || value == "Cg==";
    normalize::unapplied_fields(new).into_iter().find(|field| {
        let value = new.body().pointer(field);
        value.is_some_and(|value| !is_blank(value)) && value != old.body().pointer(field)
    })
}
