//! From a bundle and a Subscription's settings to the objects that should exist.

mod config;
mod csv;
pub mod images;
mod narrow;
mod normalize;
mod plain;
mod rbac;
mod serving;
mod tenants;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use oplift_api::json;
use serde_json::{Value, json};

pub use self::{serving::endpoints, tenants::render_for_each};
use crate::certificate::Certificate;
use oplift_api::{Class, ObjectId, Release, SubscriptionSpec, kinds, labels};
use oplift_format::{
    bundle::Bundle,
    object::{Crd, Object},
};

/// Where and how an operator is to run.
#[derive(Clone, Copy)]
pub struct RenderInput<'a> {
    pub spec: &'a SubscriptionSpec,
    pub namespace: &'a str,
    /// By Secret, for each of [`endpoints`]. Without one, its fields are left empty.
    pub certificates: &'a BTreeMap<ObjectId, Certificate>,
}

impl<'a> RenderInput<'a> {
    /// For looking at the objects, not for applying them.
    pub fn without_certificates(spec: &'a SubscriptionSpec, namespace: &'a str) -> Self {
        Self { spec, namespace, certificates: const { &BTreeMap::new() } }
    }
}

/// A setting that this bundle cannot run with.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

pub fn render(bundle: &Bundle, setting: RenderInput<'_>) -> Result<Vec<Object>, Error> {
    let crds = bundle.crds();
    let shipped = bundle
        .objects()
        .filter(|object| !bundle.is_stray_sample(object.id()))
        .map(|object| scoped(object.clone(), &crds, setting.namespace));
    let (template, objects) = match &bundle.csv {
        Some(csv) => {
            (csv.namespace_template(), csv::objects(bundle, csv, shipped.collect(), setting)?)
        }
        None => (Value::Null, plain::objects(bundle, shipped.collect(), setting)?),
    };
    let mut objects =
        last_of_each([namespace(setting.namespace, &template)].into_iter().chain(objects));
    let external =
        setting.spec.dependencies.iter().flat_map(|d| &d.external_api_groups).collect::<Vec<_>>();
    objects.retain(|object| {
        object.class() != Class::Crd || !external.contains(&&Crd::read(object.body()).group)
    });
    if let Some(config) = &setting.spec.config {
        config::apply(config, &mut objects)?;
    }
    objects.iter_mut().for_each(normalize::for_apply);
    Ok(objects)
}

/// Marks an object as belonging to a release.
pub fn add_labels(object: &mut Object, subscription: &str, package: &str, release: &Release) {
    object.set_label(labels::SUBSCRIPTION, subscription);
    object.set_label(labels::PACKAGE, package);
    object.set_annotation(labels::RELEASE, &json::to_value(release).to_string());
    if object.class() == Class::Crd {
        // A label in the bundle can make Argo CD take the CRD for its own, and prune it with its data.
        object.set_annotation("argocd.argoproj.io/sync-options", "Prune=false,Delete=false");
        object.set_annotation("argocd.argoproj.io/compare-options", "IgnoreExtraneous");
    }
}

/// Gives an object a namespace exactly if its kind has one.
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

/// The template's labels apply under any name: they often grant the pod security level it needs.
fn namespace(name: &str, template: &Value) -> Object {
    let metadata = &template["metadata"];
    let body =
        json!({"metadata": {"labels": metadata["labels"], "annotations": metadata["annotations"]}});
    Object::generated(ObjectId::new(kinds::NAMESPACE, None, name), body)
}

/// Sorts by identity. Of objects that share one, the last stays.
fn last_of_each(objects: impl Iterator<Item = Object>) -> Vec<Object> {
    let mut by_id = BTreeMap::new();
    for object in objects {
        by_id.insert(object.id().clone(), object);
    }
    by_id.into_values().collect()
}
