//! The order in which a release's objects are applied.

use oplift_api::{Class, kinds};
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
        stages.support.sort_by_key(SupportOrder::for_object);
        (crds, stages)
    }
}

/// Kubernetes acts on some objects as they are created, by what exists at that moment.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum SupportOrder {
    /// A default class is given only to the Ingresses and claims that are created after it.
    DefaultClass,
    Any,
    /// A token Secret is deleted if its account is missing.
    NeedsAccount,
}

impl SupportOrder {
    fn for_object(object: &Object) -> Self {
        let id = object.id();
        let is_token = object.body()["type"] == "kubernetes.io/service-account-token";
        match (id.group(), id.kind.as_str()) {
            ("networking.k8s.io", "IngressClass") | ("storage.k8s.io", "StorageClass") => {
                Self::DefaultClass
            }
            _ if id.is(kinds::SECRET) && is_token => Self::NeedsAccount,
            _ => Self::Any,
        }
    }
}

#[cfg(test)]
mod tests {
    use oplift_format::testing::objects;

    use super::*;

    #[test]
    fn an_object_follows_what_kubernetes_looks_up_when_it_is_created() {
        let sorted = in_order(objects(
            "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: claim}}\n---
             {apiVersion: v1, kind: Pod, metadata: {name: pod}}\n---
             {apiVersion: v1, kind: Secret, metadata: {name: token}, type: kubernetes.io/service-account-token}\n---
             {apiVersion: v1, kind: ServiceAccount, metadata: {name: account}}\n---
             {apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: class}}",
        ));
        let names: Vec<&str> = sorted.iter().map(|it| it.id().name.as_str()).collect();
        assert_eq!(names, ["class", "claim", "account", "token", "pod"]);
    }
}
