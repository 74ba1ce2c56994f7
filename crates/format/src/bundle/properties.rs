//! A bundle's properties, as `opm render` derives them.

use oplift_api::{Gvk, json::scalar_text};
use serde_json::Value;

use super::{
    Bundle,
    csv::{ApiDescription, Csv},
    csv_metadata,
};
use crate::{
    diagnostic::{Diagnostic, Location},
    property::{self, PackageVersion, Property},
};

/// Refuses what opm refuses to render: an API that the CSV names wrongly, or a malformed property.
pub fn check(bundle: &Bundle) -> Result<(), Diagnostic> {
    let Some(csv) = &bundle.csv else {
        return Ok(());
    };
    let apis = &csv.spec.crds;
    let crds = bundle.crds();
    if let Some(api) = apis.owned.iter().chain(&apis.required).find(|api| !api.name.contains('.')) {
        return Err(csv
            .location
            .diagnostic(format!("the CRD name {:?} must read <plural>.<group>", api.name)));
    }
    let is_shipped = |api: &&ApiDescription| {
        crds.iter().any(|crd| {
            crd.name == api.name && crd.kind == api.kind && crd.versions.contains(&api.version)
        })
    };
    if let Some(api) = apis.owned.iter().find(|api| !is_shipped(api)) {
        return Err(csv.location.diagnostic(format!(
            "it owns {}, which no CRD in manifests/ defines as {}; add it",
            api.as_crd(),
            api.name
        )));
    }
    let mut declared = property::with_type(&bundle.metadata.properties, property::GVK);
    declared
        .try_for_each(|api| api.read::<Gvk>().map(drop))
        .map_err(|cause| Location::file("metadata/").diagnostic(cause))
}

pub fn csv_metadata_property(csv: &Value) -> Property {
    Property::new(property::CSV_METADATA, &csv_metadata::from_csv(csv))
}

/// The bundle's package, provided APIs and requirements, in opm's order.
pub fn derive(bundle: &Bundle) -> Vec<Property> {
    let csv = bundle.csv.as_ref();
    let declared = bundle.metadata.properties.iter().filter(|p| p.kind != property::PACKAGE);
    let mut properties: Vec<Property> =
        declared.cloned().chain(csv.into_iter().flat_map(annotated)).collect();
    if property::with_type(&properties, property::PACKAGE).next().is_none() {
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
            let gvk =
                Gvk { group: crd.group.clone(), kind: crd.kind.clone(), version: version.clone() };
            Property::new(property::GVK, &gvk)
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

/// The properties in the CSV's `olm.properties` annotation. A malformed one is ignored, as in opm.
fn annotated(csv: &Csv) -> Vec<Property> {
    let text = csv.annotations.get("olm.properties");
    text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}
