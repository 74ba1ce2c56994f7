//! Tries the ways past an update that the server refuses or ignores: a patch first, or a recreate.

use kube::core::params::Patch;
use oplift_api::{Check, Class, Finding, kinds};
use oplift_core::plan::{
    in_place,
    install::{self, Observed},
    quota::ExceededQuota,
};
use oplift_format::object::Object;
use serde_json::Value;

use crate::client::{Client, Error, ObjectPath, ReplyDetail, ServedKind};

/// The patch that makes a refused update possible, if there is one and the server takes it.
pub async fn clearing_patch(
    client: &Client,
    observed: &Observed,
    path: &ObjectPath,
    object: &Object,
    status: &Value,
) -> Result<Option<Value>, Error> {
    let is_live = kinds::is_built_in(object.id().group())
        && object.class() != Class::Crd
        && observed.live.contains_key(object.id());
    if !is_live {
        return Ok(None);
    }
    let Some(refused) = in_place::refused_fields(status) else {
        return Ok(None);
    };
    let Some(patch) = in_place::clearing_patch(object.body(), &refused) else {
        return Ok(None);
    };
    let live: Value = client.get(path).await?.unwrap_or_default();
    if observed.field_decisions.contains_key(object.id()) {
        let narrow = in_place::keeping_additions(&patch, &live, &refused);
        if in_place::clears_a_field(&narrow, &live, &refused)
            && client.dry_run().patch(path, &Patch::Merge(narrow.clone())).await?.refusal.is_none()
        {
            return Ok(Some(narrow));
        }
    }
    if !in_place::clears_a_field(&patch, &live, &refused) {
        return Ok(None);
    }
    let reply = client.dry_run().patch(path, &Patch::Merge(patch.clone())).await?;
    match reply.refusal {
        None => Ok(Some(patch)),
        Some(_) if in_place::refused_fields(&reply.body).is_some() => Ok(None),
        // Admission sees only a valid change. A recreate would get around it.
        Some(refusal) => Err(refusal),
    }
}

/// The finding for an update that the server accepts, while it keeps the old value of `field`.
pub async fn ignored(
    client: &Client,
    object: &Object,
    kind: &ServedKind,
    field: &str,
) -> Result<Finding, Error> {
    Ok(recreate(client, object, kind, &[field], "").await?.unwrap_or_else(|| {
        let message = format!(
            "{field} cannot be changed in place, and the API server refuses it as a new object; choose a fixed version, or correct it with spec.config or a chart's values"
        );
        Check::DryRun.block(object.id(), message)
    }))
}

/// The finding for a live object whose `fields` cannot change. `None` if it is not valid as a new one
/// either. The deletion analysis has the last word, since it knows what the object holds.
///
/// A create is validated and admitted before the object is found to exist. So a conflict shows that
/// only the change is refused.
pub async fn recreate(
    client: &Client,
    object: &Object,
    kind: &ServedKind,
    fields: &[&str],
    refusal: &str,
) -> Result<Option<Finding>, Error> {
    let id = object.id();
    let live = client.get(&kind.path_to(id)).await?.unwrap_or_default();
    let replacement = in_place::as_replacement(object.body(), &live);
    let collection = kind.collection(id.namespace.as_deref());
    let reply = client.dry_run().create(&collection, &replacement, ReplyDetail::Metadata).await?;
    let exceeded = match &reply.refusal {
        Some(error) if error.is_conflict() => None,
        Some(Error::Response { message, .. })
            if let Some(it) = ExceededQuota::from_message(message) =>
        {
            Some(it)
        }
        _ => return Ok(None),
    };
    if install::may_hold_data(id) {
        let advice = "oplift never recreates what may hold data; keep the old value with spec.config, or recreate it yourself";
        let message = format!("the API server refuses the change: {refusal}; {advice}");
        return Ok(Some(Check::DryRun.block(id, message)));
    }
    // The refusal can quote a whole pod template, with the user's values.
    let fields = in_place::field_names(fields);
    let cause = format!("deleted and created again, as {fields} cannot be changed in place");
    if let Some(ExceededQuota { quota, .. }) =
        exceeded.filter(|it| !it.is_freed_by(&live, object.body()))
    {
        let message = format!(
            "it has to be {cause}, but the ResourceQuota {quota} may have no room for the new one; raise that quota"
        );
        return Ok(Some(Check::DryRun.block(id, message)));
    }
    let claims = if id.is(kinds::STATEFUL_SET) { "; its claims stay as they are" } else { "" };
    Ok(Some(Check::Recreate.warn(id, format!("it is {cause}{claims}"))))
}
