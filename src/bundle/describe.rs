//! A bundle's entry in a catalog: what `opm render` makes of it.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{
    Bundle,
    csv::{Api, Csv},
    csv_metadata,
};
use crate::{
    catalog::blob::{BundleBlob, RelatedImage},
    object::{
        Class,
        json::{items, scalar_text, text},
    },
    problem::{Place, Problem},
    property::{self, Gvk, PackageVersion, Property},
};

/// How much of a bundle its catalog entry repeats.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// Every manifest, as `olm.bundle.object`.
    Objects,
    /// The descriptive part of the CSV. An entry with no image keeps its objects all the same.
    CsvMetadata,
}

pub fn entry(bundle: &Bundle, image: &str, detail: Detail) -> BundleBlob {
    let mut properties = properties(bundle);
    let csv = bundle.csv.as_ref();
    if detail == Detail::CsvMetadata && !image.is_empty() {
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

/// Refuses what opm refuses to render: an API that the CSV names wrongly, or a malformed property.
pub fn check(bundle: &Bundle) -> Result<(), Problem> {
    let Some(csv) = &bundle.csv else {
        return Ok(());
    };
    let (apis, crds) = (&csv.spec.crds, bundle.crds());
    if let Some(api) = apis.owned.iter().chain(&apis.required).find(|api| !api.name.contains('.')) {
        return Err(csv
            .place
            .problem(format!("the CRD name {:?} must read <plural>.<group>", api.name)));
    }
    let is_shipped = |api: &&Api| {
        crds.iter().any(|crd| {
            crd.name == api.name && crd.kind == api.kind && crd.versions.contains(&api.version)
        })
    };
    if let Some(api) = apis.owned.iter().find(|api| !is_shipped(api)) {
        return Err(csv.place.problem(format!(
            "it owns {}, which no CRD in manifests/ defines as {}; add it",
            api.as_crd(),
            api.name
        )));
    }
    let mut declared = property::of_kind(&bundle.metadata.properties, property::GVK);
    declared
        .try_for_each(|api| api.read::<Gvk>().map(drop))
        .map_err(|cause| Place::file("metadata/").problem(cause))
}

pub fn csv_metadata_property(csv: &Value) -> Property {
    Property::new(property::CSV_METADATA, &csv_metadata::of(csv))
}

/// What the bundle is, provides and requires, in opm's order.
pub fn properties(bundle: &Bundle) -> Vec<Property> {
    let csv = bundle.csv.as_ref();
    let declared = bundle.metadata.properties.iter().filter(|p| p.kind != property::PACKAGE);
    let mut properties: Vec<Property> =
        declared.cloned().chain(csv.into_iter().flat_map(annotated)).collect();
    if property::of_kind(&properties, property::PACKAGE).next().is_none() {
        let package = PackageVersion {
            package_name: bundle.package().into(),
            version: bundle.version.to_string(),
            release: csv
                .and_then(|csv| scalar_text(&csv.body["spec"]["release"]))
                .unwrap_or_default(),
        };
        properties.push(Property::new(property::PACKAGE, &package));
    }
    for crd in bundle.crds() {
        properties.extend(crd.versions.iter().map(|version| {
            let (group, kind, version) = (crd.group.clone(), crd.kind.clone(), version.clone());
            Property::new(property::GVK, &Gvk { group, kind, version })
        }));
    }
    if let Some(spec) = csv.map(|csv| &csv.spec) {
        let owned = spec.api_services.owned.iter().map(|api| (property::GVK, api.as_aggregated()));
        let services = spec
            .api_services
            .required
            .iter()
            .map(|api| (property::GVK_REQUIRED, api.as_aggregated()));
        let crds = spec.crds.required.iter().map(|api| (property::GVK_REQUIRED, api.as_crd()));
        properties
            .extend(owned.chain(services).chain(crds).map(|(kind, gvk)| Property::new(kind, &gvk)));
    }
    properties.sort_by_cached_key(|property| (property.kind.clone(), property.value.to_string()));
    properties.dedup();
    properties
}

/// The properties in the CSV's own annotation. A malformed one counts as none, as in opm.
fn annotated(csv: &Csv) -> Vec<Property> {
    let text = csv.annotations.get("olm.properties");
    text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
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
            let (name, image) = (String::new(), image.into());
            related.push(RelatedImage { name, image });
        }
    }
    related.sort_by(|a, b| a.image.cmp(&b.image));
    related
}
