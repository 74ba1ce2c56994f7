//! What the conversions of OLM v0 and OLM v1 share.

use oplift_api::{GoDuration, json::text, kinds::Kind};
use oplift_format::{object::Object, reference::Reference};
use serde_json::{Value, json};

use super::{Error, fields::Fields};

pub const OWN_PERMISSIONS: &str =
    "oplift installs with its own permissions, and `oplift audit` shows what the operator gets";

pub fn all(objects: &[Object], kind: Kind) -> impl Iterator<Item = &Object> {
    objects.iter().filter(move |object| object.id().is(kind))
}

/// `spec` is from [`catalog_spec`].
pub fn note_added_polling(fields: &mut Fields<'_>, image_field: &str, spec: &Value) {
    let image = text(&spec["image"]).parse::<Reference>();
    if spec["pollInterval"].is_null() && image.is_ok_and(|image| image.digest().is_none()) {
        fields.note(
            image_field,
            "OLM did not poll this tag, and oplift does every 10m; use a digest to pin it",
        );
    }
}

/// Converts the fields that CatalogSource and ClusterCatalog share.
pub fn catalog_spec(
    fields: &mut Fields<'_>,
    image_field: &str,
    poll: Option<GoDuration>,
) -> Result<Value, Error> {
    let image: String = fields.require(image_field)?;
    image.parse::<Reference>().map_err(|cause| fields.error(image_field, cause))?;
    let priority: Option<i32> = fields.take("spec.priority")?;
    Ok(json!({
        "image": image,
        "pollInterval": poll.map(|interval| interval.to_string()),
        "priority": priority.filter(|priority| *priority != 0),
    }))
}
