//! Applies `spec.config.patches`.

use oplift_api::{Patch, json};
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
    let is_target = |object: &&mut Object| {
        object.id().kind == target.kind
            && target.name.as_ref().is_none_or(|name| *name == object.id().name)
    };
    let mut targets = objects.iter_mut().filter(is_target).peekable();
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
