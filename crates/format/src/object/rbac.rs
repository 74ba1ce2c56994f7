//! Recognises roles and bindings among objects.

use oplift_api::{ObjectId, json::text, kinds};

use super::Object;

pub fn is_rbac(id: &ObjectId) -> bool {
    id.group() == kinds::group_of(kinds::ROLE.api_version)
}

/// The role that a binding grants.
pub fn bound_role(binding: &Object) -> Option<ObjectId> {
    if !is_rbac(binding.id()) {
        return None;
    }
    let reference = binding.body().get("roleRef")?;
    Some(match text(&reference["kind"]) {
        "Role" => {
            ObjectId::new(kinds::ROLE, binding.id().namespace.as_deref(), text(&reference["name"]))
        }
        _ => ObjectId::new(kinds::CLUSTER_ROLE, None, text(&reference["name"])),
    })
}
