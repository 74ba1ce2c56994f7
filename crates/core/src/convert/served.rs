//! Reads OLM v0's objects for [`crate::olm_api`]. They stay in the cluster, so fewer of their fields
//! are lost than in a conversion, and one that would widen an operator's rights is refused.

use kube_core::SelectorExt;
use oplift_api::{CatalogSpec, Config, NamespacedSecretRef, json, olm::PlanApproval};
use oplift_format::object::Object;
use serde_json::Value;

use super::{
    Converted, Error,
    fields::{self, Fields},
    v0::{self, Targets},
};

#[derive(Debug, Clone, PartialEq)]
pub struct SubscriptionFields {
    pub source: String,
    pub source_namespace: String,
    pub channel: Option<String>,
    pub starting_csv: Option<String>,
    pub config: Config,
}

pub fn subscription(object: &Object) -> Result<Converted<SubscriptionFields>, Error> {
    Fields::read(object, |fields| {
        let package = fields.require("spec.name")?;
        fields.label("spec.name", package)?;
        // OLM takes any other word for Automatic, so that a typing error installs unasked.
        fields.take::<PlanApproval>("spec.installPlanApproval")?;
        Ok(SubscriptionFields {
            source: fields.require("spec.source")?,
            source_namespace: fields.require("spec.sourceNamespace")?,
            channel: fields.take("spec.channel")?,
            starting_csv: fields.take("spec.startingCSV")?,
            config: fields.config("spec.config")?.unwrap_or_default(),
        })
    })
}

/// The namespaces that an OperatorGroup stands for, in order; none for all.
pub fn targets<'a>(
    group: &Object,
    namespaces: impl Iterator<Item = &'a Object>,
) -> Result<Converted<Vec<String>>, Error> {
    Fields::read(group, |fields| {
        if fields.take::<String>(v0::ACCOUNT)?.is_some() {
            let cause = "oplift installs with its own permissions, and cannot keep to that account's; remove the field to accept that";
            return Err(fields.error(v0::ACCOUNT, cause));
        }
        let mut names = match v0::stated_targets(fields)? {
            Targets::Listed(names) => names,
            Targets::Selected(selector) => {
                let selected =
                    namespaces.filter(|it| selector.matches(&fields::metadata(it, "labels")));
                let names: Vec<String> = selected.map(|it| it.id().name.clone()).collect();
                if names.is_empty() {
                    let cause = "no namespace matches it; label one, or change the selector";
                    return Err(fields.error("spec.selector", cause));
                }
                names
            }
        };
        names.sort();
        names.dedup();
        Ok(names)
    })
}

pub fn catalog(source: &Object) -> Result<Converted<CatalogSpec>, Error> {
    Fields::read(source, |fields| {
        if let Some(field) = v0::source_without_image(fields) {
            let cause =
                format_args!("it is not supported; {}. Then set spec.image", v0::NEEDS_IMAGE);
            return Err(fields.error(field, cause));
        }
        let mut spec = v0::image_spec(fields)?;
        json::drop_nulls(&mut spec);
        let spec: CatalogSpec = json::typed(spec).map_err(|cause| fields.error("spec", cause))?;
        let namespace = source.id().namespace.clone().unwrap_or_default();
        let secrets: Vec<String> = fields.take("spec.secrets")?.unwrap_or_default();
        let in_namespace = |name| NamespacedSecretRef { namespace: namespace.clone(), name };
        v0::drop_pod_settings(fields);
        for field in v0::DISPLAY_FIELDS {
            fields.take::<Value>(field)?;
        }
        let secrets = secrets.into_iter().filter(|name| !name.is_empty());
        Ok(CatalogSpec { pull_secrets: secrets.map(in_namespace).collect(), ..spec })
    })
}
