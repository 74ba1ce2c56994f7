//! The `oplift.dev/v1alpha1` API. The CRDs in `crds/` are generated from these types, and their
//! doc comments are what `kubectl explain` shows.
//!
//! This crate is internal to oplift. Its API may change in any release.

#![allow(missing_docs, reason = "an internal crate documents what its names do not say")]

mod catalog;
pub mod conditions;
mod config;
pub mod digest;
mod duration;
mod finding;
mod gvk;
mod install_plan;
pub mod json;
pub mod kinds;
pub mod labels;
mod mirror;
mod object_id;
pub mod olm;
mod requirement;
mod subscription;
#[cfg(test)]
mod testing;
pub mod text;
mod upgrade;
pub mod version;

pub use catalog::{
    Catalog, CatalogSpec, CatalogStatus, Identity, NamespacedSecretRef, Provider, SecretRef, Verify,
};
pub use conditions::Reason;
pub use config::{Config, ContainerConfig, ContainerSettings, Patch, PatchTarget, RawExtension};
pub use duration::GoDuration;
pub use finding::{Check, Finding, Severity};
pub use gvk::Gvk;
pub use install_plan::{InstallPlan, InstallPlanSpec, InstallPlanStatus, Phase, StepSummary};
pub use kinds::Class;
pub use mirror::Mirror;
pub use object_id::ObjectId;
pub use requirement::{Dependencies, Requirement};
use serde_json::{Value, json};
pub use subscription::{
    ChartRevision, ContestedField, DependenciesSpec, Detached, HookPolicy, HookProgress,
    HookResult, IgnoreDifference, NextVersion, Release, Rollback, Subscription, SubscriptionSpec,
    SubscriptionStatus, Target, TenantStatus, Uninstall, UninstallPolicy, ValuesKind,
    ValuesReference,
};
pub use upgrade::{Approval, ChartPath, Upgrade, Window};

use crate::{json::Edit, kinds::Kind};

const API_VERSION: &str = "oplift.dev/v1alpha1";

pub const CATALOG: Kind = Kind { api_version: API_VERSION, name: "Catalog", plural: "catalogs" };

pub const SUBSCRIPTION: Kind =
    Kind { api_version: API_VERSION, name: "Subscription", plural: "subscriptions" };

pub const INSTALL_PLAN: Kind =
    Kind { api_version: API_VERSION, name: "InstallPlan", plural: "installplans" };

const DNS_LABEL: &str = "^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$";

const DNS_SUBDOMAIN: &str = "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$";

/// The names of Catalogs and Subscriptions become label values.
const NAME_LENGTH: usize = 63;

/// Whether a Catalog or a Subscription can have this name.
pub fn check_name(name: &str) -> Result<(), InvalidName> {
    let is_valid = name.len() <= NAME_LENGTH && name.split('.').all(text::is_dns_label);
    if is_valid { Ok(()) } else { Err(InvalidName) }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("use at most 63 lower-case letters, digits, inner hyphens and dots")]
pub struct InvalidName;

/// oplift's own CRDs.
pub fn definitions() -> [Value; 3] {
    use kube_core::CustomResourceExt;
    let mut definitions =
        [Catalog::crd(), Subscription::crd(), InstallPlan::crd()].map(|crd| json::to_value(&crd));
    for definition in &mut definitions[..2] {
        for schema in definition.each(&["spec", "versions", "*", "schema", "openAPIV3Schema"]) {
            let name = json!({"type": "string", "maxLength": NAME_LENGTH});
            let metadata = json!({"type": "object", "properties": {"name": name}});
            schema.set(&["properties", "metadata"], metadata);
        }
    }
    for schema in definitions[1].each(&["spec", "versions", "*", "schema", "openAPIV3Schema"]) {
        // `spec` is optional.
        schema.unset(&["required"]);
        schema.set(&["properties", "spec", "default"], json!({}));
        // Only a rule at the root sees the name, which is the package's default.
        let package_is_immutable = json!({
            "rule": "(has(self.spec.__package__) ? self.spec.__package__ : self.metadata.name) == (has(oldSelf.spec.__package__) ? oldSelf.spec.__package__ : self.metadata.name)",
            "message": "spec.package is immutable; delete this Subscription and create another",
        });
        schema.set(&["x-kubernetes-validations"], json!([package_is_immutable]));
    }
    definitions.iter_mut().for_each(unwrap_descriptions);
    definitions
}

/// Doc comments are wrapped for the source, and `kubectl explain` would wrap them again.
fn unwrap_descriptions(value: &mut Value) {
    if let Some(Value::String(description)) = value.get_mut("description") {
        *description = description.replace('\n', " ");
    }
    match value {
        Value::Object(fields) => fields.values_mut().for_each(unwrap_descriptions),
        Value::Array(items) => items.iter_mut().for_each(unwrap_descriptions),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn undescribed(schema: &Value, path: &str) -> Vec<String> {
        let fields = schema["properties"].as_object().into_iter().flatten();
        let mut found = Vec::new();
        for (name, field) in fields.filter(|(name, _)| *name != "metadata") {
            let path = format!("{path}.{name}");
            if field["description"].is_null() {
                found.push(path.clone());
            }
            found.extend(undescribed(field, &path));
            found.extend(undescribed(&field["items"], &path));
        }
        found
    }

    #[test]
    fn kubectl_can_explain_every_field() {
        for crd in definitions() {
            let schema = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
            assert!(schema["properties"]["spec"]["properties"].is_object());
            assert_eq!(undescribed(schema, ""), [""; 0]);
        }
    }
}
