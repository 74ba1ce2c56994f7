//! Renders a bundle as an `olm.bundle` blob, as `opm render` does.

use base64::prelude::{BASE64_STANDARD, Engine};
use oplift_api::{
    Class,
    json::{items, text},
};
use serde_json::json;

use super::blob::{BundleBlob, RelatedImage};
use crate::{
    bundle::{
        Bundle,
        csv::Csv,
        properties::{csv_metadata_property, derive},
    },
    property::{self, Property},
};

/// How much of a bundle is embedded in its catalog entry.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MetadataLevel {
    /// Every manifest, as `olm.bundle.object`.
    Objects,
    /// The descriptive fields of the CSV. An entry without an image still embeds its objects.
    CsvMetadata,
}

pub fn entry(bundle: &Bundle, image: &str, detail: MetadataLevel) -> BundleBlob {
    let mut properties = derive(bundle);
    let csv = bundle.csv.as_ref();
    if detail == MetadataLevel::CsvMetadata && !image.is_empty() {
        properties.extend(csv.map(|csv| csv_metadata_property(&csv.body)));
    } else {
        let bodies = bundle.objects().map(crate::object::Object::body);
        properties.extend(bodies.chain(csv.map(|csv| &csv.body)).map(|body| {
            let data = BASE64_STANDARD.encode(body.to_string());
            Property::new(property::BUNDLE_OBJECT, &json!({"data": data}))
        }));
    }
    BundleBlob {
        name: bundle.name.clone(),
        package: bundle.package().into(),
        image: image.into(),
        properties,
        related_images: related_images(bundle, image),
    }
}

fn related_images(bundle: &Bundle, own: &str) -> Vec<RelatedImage> {
    let csv = bundle.csv.as_ref();
    let listed = csv.into_iter().flat_map(|csv| items(&csv.body["spec"]["relatedImages"]));
    let mut related: Vec<RelatedImage> = listed
        .map(|entry| RelatedImage {
            name: text(&entry["name"]).into(),
            image: text(&entry["image"]).into(),
        })
        .collect();
    let deployments = csv.into_iter().flat_map(Csv::deployments).map(|d| &d.spec);
    let workloads = bundle.objects().filter(|object| object.class() == Class::Workload);
    let images = deployments
        .chain(workloads.map(|workload| &workload.body()["spec"]))
        .flat_map(|spec| ["containers", "initContainers"].map(|key| &spec["template"]["spec"][key]))
        .flat_map(items)
        .map(|container| text(&container["image"]));
    for image in images.chain([own]).filter(|image| !image.is_empty()) {
        if related.iter().all(|known| known.image != image) {
            related.push(RelatedImage { name: String::new(), image: image.into() });
        }
    }
    related.sort_by(|a, b| a.image.cmp(&b.image));
    related
}
