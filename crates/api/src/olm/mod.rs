//! The kinds of `operators.coreos.com` that `controller --olm-api` serves.
//!
//! A cluster that ran OLM keeps OLM's CRDs. So a status has only fields that those have too, and all
//! that they require.

mod spec;
mod status;

use kube_core::CustomResourceExt;
use serde_json::{Value, json};

pub use self::{
    spec::{InstallPlanSpec, PlanApproval},
    status::{
        CatalogHealth, CatalogSourceStatus, ConnectionState, Connectivity, CsvPhase, CsvStatus,
        InstallPlanStatus, OldPlanReference, OperatorGroupStatus, PlanPhase, RequirementStatus,
        Step, StepResource, SubscriptionState, SubscriptionStatus,
    },
};
use crate::json::{self, Edit};

const SCHEMAS: [&str; 5] = ["spec", "versions", "*", "schema", "openAPIV3Schema"];

pub fn definitions() -> [Value; 5] {
    let mut definitions = [
        spec::OperatorGroup::crd(),
        spec::CatalogSource::crd(),
        spec::Subscription::crd(),
        spec::InstallPlan::crd(),
        spec::ClusterServiceVersion::crd(),
    ]
    .map(|crd| json::to_value(&crd));
    let [group, .., csv] = &mut definitions;
    for schema in group.each(&SCHEMAS) {
        // A group without a spec is for all namespaces.
        schema.unset(&["required"]);
    }
    let mut older = group["spec"]["versions"][0].clone();
    (older["name"], older["storage"]) = (json!("v1alpha2"), json!(false));
    group.list(&["spec", "versions"]).push(older);
    for schema in csv.each(&SCHEMAS) {
        keep_any_fields(schema.entry(&["properties", "spec"]));
    }
    for definition in &mut definitions {
        for schema in definition.each(&SCHEMAS) {
            keep_any_fields(schema.entry(&["properties", "status"]));
        }
        crate::unwrap_descriptions(definition);
    }
    definitions
}

/// Some clients write to a status, and a backup holds one as OLM wrote it.
fn keep_any_fields(schema: &mut Value) {
    schema.unset(&["required"]);
    schema.unset(&["enum"]);
    if schema["type"] == "object" {
        schema.set(&["x-kubernetes-preserve-unknown-fields"], true);
    }
    let fields = schema.get_mut("properties").and_then(Value::as_object_mut);
    fields.into_iter().flat_map(|fields| fields.values_mut()).for_each(keep_any_fields);
    schema.get_mut("items").into_iter().for_each(keep_any_fields);
}
