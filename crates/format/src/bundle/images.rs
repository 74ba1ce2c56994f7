//! The images that an operator's pods run or refer to.

use std::collections::BTreeSet;

use oplift_api::{
    Class, ObjectId,
    json::{items, text},
};
use serde_json::Value;

use super::{Bundle, csv::Csv};
use crate::{chart::Manifest, object::Object};

pub const CONTAINERS: [&str; 2] = ["containers", "initContainers"];
const RELATED_IMAGE: &str = "RELATED_IMAGE_";

/// Every image that a bundle names, as it is written there.
pub fn in_bundle(bundle: &Bundle) -> BTreeSet<String> {
    let csv = bundle.csv.iter();
    let listed = csv.clone().flat_map(|csv| items(&csv.body["spec"]["relatedImages"]));
    let deployed = csv.flat_map(Csv::deployments).map(|d| &d.spec["template"]["spec"]);
    let images = listed
        .map(|related| text(&related["image"]))
        .chain(deployed.chain(bundle.objects().filter_map(pod_of)).flat_map(named_in));
    images.filter(|image| !image.is_empty()).map(String::from).collect()
}

/// Every image that a rendered chart names, also in its hooks.
pub fn in_manifests(manifests: Vec<Manifest>) -> BTreeSet<String> {
    let objects: Vec<_> = manifests.into_iter().map(|it| Object::restorable(it.object)).collect();
    objects.iter().filter_map(pod_of).flat_map(named_in).map(String::from).collect()
}

pub fn pod_path(id: &ObjectId) -> Option<&'static [&'static str]> {
    match (id.group(), id.kind.as_str(), id.class()) {
        ("", "Pod", _) => Some(&["spec"]),
        ("batch", "CronJob", _) => Some(&["spec", "jobTemplate", "spec", "template", "spec"]),
        ("", "PodTemplate", _) => Some(&["template", "spec"]),
        (.., Class::Workload | Class::Task) => Some(&["spec", "template", "spec"]),
        _ => None,
    }
}

pub fn pod_of(object: &Object) -> Option<&Value> {
    Some(pod_path(object.id())?.iter().fold(object.body(), |value, key| &value[key]))
}

pub fn named_in(pod: &Value) -> impl Iterator<Item = &str> {
    CONTAINERS.iter().flat_map(|kind| items(&pod[kind])).flat_map(|container| {
        let related = items(&container["env"]).iter().filter(|variable| is_related_image(variable));
        related.map(|variable| text(&variable["value"])).chain([text(&container["image"])])
    })
}

pub fn is_related_image(variable: &Value) -> bool {
    text(&variable["name"]).starts_with(RELATED_IMAGE)
}
