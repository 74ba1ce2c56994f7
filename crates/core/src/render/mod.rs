//! Renders a bundle and a Subscription's settings into the desired objects.

mod chart;
mod config;
mod csv;
mod error;
pub mod images;
mod instance;
mod kube_system;
mod names;
mod narrow;
mod normalize;
mod plain;
mod rbac;
mod repeats;
mod serving;
mod tenants;
#[cfg(test)]
mod tests;
mod variables;

use std::collections::BTreeMap;

use oplift_api::{Class, ObjectId, Release, SubscriptionSpec, json, kinds, labels};
use oplift_format::{
    bundle::Bundle,
    chart::hook::Operation,
    object::{Crd, Object},
};
use serde_json::{Value, json};

pub use self::{
    config::{
        apply as apply_config, check_applied as check_patches_applied,
        without_effect as settings_without_effect,
    },
    error::{Error, PatchError, TenantError},
    names::Names,
    normalize::encode_string_data,
    serving::endpoints,
    tenants::render_for_each,
};
use crate::certificate::Certificate;

/// A label in the bundle can make Argo CD treat a CRD as its own, and prune it with its data.
pub const CRD_ANNOTATIONS: [(&str, &str); 2] = [
    ("argocd.argoproj.io/sync-options", "Prune=false,Delete=false"),
    ("argocd.argoproj.io/compare-options", "IgnoreExtraneous"),
];

/// Where and how an operator is to run.
#[derive(Clone, Copy)]
pub struct RenderInput<'a> {
    pub spec: &'a SubscriptionSpec,
    pub namespace: &'a str,
    /// The certificate of each of [`endpoints`], by its Secret. If one is missing, its fields are
    /// left empty.
    pub certificates: &'a BTreeMap<ObjectId, Certificate>,
    pub names: Names<'a>,
}

impl<'a> RenderInput<'a> {
    /// For inspecting the objects. The result cannot be applied.
    pub fn without_certificates(spec: &'a SubscriptionSpec, namespace: &'a str) -> Self {
        Self { spec, namespace, certificates: const { &BTreeMap::new() }, names: Names::USUAL }
    }
}

pub fn render(bundle: &Bundle, input: RenderInput<'_>) -> Result<Vec<Object>, Error> {
    chart::check_settings(bundle, input.spec)?;
    let crds = bundle.crds();
    let shipped = bundle
        .objects()
        .filter(|object| !bundle.is_stray_sample(object.id()))
        .map(|object| scoped(object.clone(), &crds, input.namespace));
    let (template, objects) = match &bundle.csv {
        Some(csv) => {
            (csv.namespace_template(), csv::objects(bundle, csv, shipped.collect(), input)?)
        }
        // Helm has rendered it for this namespace.
        None if bundle.chart.is_some() => (Value::Null, shipped.collect()),
        None => (Value::Null, plain::objects(bundle, shipped.collect(), input)?),
    };
    let mut objects =
        deduplicate([namespace(input.namespace, &template)].into_iter().chain(objects));

    objects.retain(|object| {
        object.class() != Class::Crd || !input.spec.leaves_group(&Crd::read(object.body()).group)
    });
    if let Some(config) = &input.spec.config {
        config::apply(config, &mut objects)?;
    }
    objects.iter_mut().for_each(normalize::for_apply);
    repeats::resolve(&mut objects);
    Ok(objects)
}

/// A chart's hooks for an operation, in the order in which they run.
pub fn hooks(bundle: &Bundle, operation: Operation, namespace: &str) -> Vec<Object> {
    let crds = bundle.crds();
    let all = bundle.chart.iter().flat_map(|chart| &chart.hooks);
    let chosen = all.filter(|hook| operation.events().into_iter().any(|it| hook.runs_on(it)));
    let mut objects: Vec<Object> =
        chosen.map(|hook| scoped(hook.0.clone(), &crds, namespace)).collect();
    objects.iter_mut().for_each(normalize::for_apply);
    repeats::resolve(&mut objects);
    objects
}

/// Labels and annotates an object as part of a release.
pub fn add_labels(object: &mut Object, subscription: &str, package: &str, release: &Release) {
    object.set_label(labels::SUBSCRIPTION, subscription);
    object.set_label(labels::PACKAGE, package);
    object.set_annotation(labels::RELEASE, &json::to_value(release).to_string());
    if object.class() == Class::Crd {
        for (key, value) in CRD_ANNOTATIONS {
            object.set_annotation(key, value);
        }
    }
}

/// Sets or removes an object's namespace to match the scope of its kind.
pub fn set_scope(object: &mut Object, namespaced: bool, default: &str) {
    if namespaced != object.id().namespace.is_some() {
        object.set_namespace(namespaced.then_some(default));
    }
}

fn scoped(mut object: Object, crds: &[Crd], namespace: &str) -> Object {
    let id = object.id();
    let defined = crds.iter().find(|crd| crd.defines(id)).map(|crd| crd.namespaced);
    let namespaced = defined.unwrap_or_else(|| !kinds::is_cluster_scoped(id.group(), &id.kind));
    set_scope(&mut object, namespaced, namespace);
    object
}

/// The template's labels are applied whatever the namespace is called, because they often set the
/// pod security level that the operator needs.
fn namespace(name: &str, template: &Value) -> Object {
    let metadata = &template["metadata"];
    let body =
        json!({"metadata": {"labels": metadata["labels"], "annotations": metadata["annotations"]}});
    Object::generated(ObjectId::new(kinds::NAMESPACE, None, name), body)
}

/// Sorts by id. Of objects with the same id, the last is kept.
fn deduplicate(objects: impl Iterator<Item = Object>) -> Vec<Object> {
    let mut by_id = BTreeMap::new();
    for object in objects {
        by_id.insert(object.id().clone(), object);
    }
    by_id.into_values().collect()
}
