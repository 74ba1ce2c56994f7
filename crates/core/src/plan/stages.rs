//! The order in which a release's objects are applied.

use oplift_api::Class;
use oplift_format::object::{Crd, Object};

/// A release's objects, in the order of an install.
#[derive(Default)]
pub(super) struct Stages {
    pub namespaces: Vec<Object>,
    pub crds: Vec<Object>,
    pub support: Vec<Object>,
    pub webhooks: Vec<Object>,
    pub workloads: Vec<Object>,
    pub api_services: Vec<Object>,
    pub resources: Vec<Object>,
}

/// Sorts objects as an install applies them.
pub fn in_order(objects: Vec<Object>) -> Vec<Object> {
    let (_, Stages { namespaces, crds, support, webhooks, workloads, api_services, resources }) =
        Stages::sort(objects);
    [namespaces, crds, support, webhooks, workloads, api_services, resources]
        .into_iter()
        .flatten()
        .collect()
}

impl Stages {
    /// Also returns the CRDs among the objects.
    pub fn sort(objects: Vec<Object>) -> (Vec<Crd>, Self) {
        let crds = Crd::among(&objects);
        let mut stages = Self::default();
        for object in objects {
            let stage = match object.class() {
                Class::Namespace => &mut stages.namespaces,
                Class::Crd => &mut stages.crds,
                Class::Webhooks => &mut stages.webhooks,
                Class::Workload | Class::Task => &mut stages.workloads,
                Class::ApiService => &mut stages.api_services,
                Class::Other if crds.iter().any(|crd| crd.defines(object.id())) => {
                    &mut stages.resources
                }
                Class::Other => &mut stages.support,
            };
            stage.push(object);
        }
        (crds, stages)
    }
}
