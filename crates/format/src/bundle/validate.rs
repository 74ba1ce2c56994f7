//! What is wrong with a bundle, as far as that can be told without a cluster.

use std::collections::BTreeMap;

use oplift_api::{
    Class, kinds, text,
    version::{self, CatalogRange},
};

use super::{
    Bundle, Manifest,
    csv::{Csv, WebhookKind},
    metadata::{CHANNELS_KEY, MEDIA_TYPE_KEY, PLAIN_V0, REGISTRY_V1},
};
use crate::{
    diagnostic::{Diagnostic, Diagnostics},
    object::Crd,
    property::{self, PackageRange},
};

/// The faults that make a bundle impossible to install anywhere.
pub fn obstacles(bundle: &Bundle) -> Vec<Diagnostic> {
    let mut verdict = Diagnostics::default();
    let mut seen = BTreeMap::new();
    for manifest @ Manifest { place, object } in &bundle.manifests {
        let id = object.id();
        if kinds::is_retired(&id.api_version) {
            verdict.error(place, format!(
                "{id} is written as {}, which Kubernetes no longer serves; write it as v1 (`oplift bundle build` converts CRDs and RBAC)",
                id.api_version
            ));
        } else if object.class() == Class::Crd {
            check_crd(manifest, &mut verdict);
        }
        // registry+v1 bundles are published with such repeats, and OLM lets the last win.
        if let Some(first) = seen.insert(id, place).filter(|_| bundle.csv.is_none()) {
            verdict.error(place, format!("{id} is also defined at {first}; remove one"));
        }
    }
    if let Some(csv) = &bundle.csv {
        check_references(csv, &bundle.crds(), &mut verdict);
    }
    verdict.errors
}

/// Everything that an author should fix before publishing.
pub fn validate(bundle: &Bundle) -> Diagnostics {
    let mut verdict =
        Diagnostics { errors: obstacles(bundle), warnings: bundle.metadata.unreadable.clone() };
    verdict.errors.extend_from_slice(&bundle.ignored);
    let metadata = &bundle.metadata;
    let place = &metadata.place;
    if !text::is_dns_label(bundle.package()) {
        verdict.error(place, format!(
            "the package name {:?} must be at most 63 lower-case letters, digits and inner hyphens",
            bundle.package()
        ));
    }
    if !matches!(metadata.get(MEDIA_TYPE_KEY), Some(REGISTRY_V1 | PLAIN_V0)) {
        verdict.error(place, format!("set {MEDIA_TYPE_KEY} to {REGISTRY_V1} or {PLAIN_V0}"));
    }
    if metadata.channels().is_empty() {
        verdict.error(place, format!("the bundle is in no channel; set {CHANNELS_KEY}"));
    }
    for required in
        property::values::<PackageRange>(&metadata.properties, property::PACKAGE_REQUIRED)
    {
        if let Err(error) = required.version_range.parse::<CatalogRange>() {
            verdict.warn(place, format!("dependency {}: {error}", required.package_name));
        }
    }
    let edges_place = bundle.csv.as_ref().map_or(place, |csv| &csv.place);
    let skip_range = &bundle.edges.skip_range;
    if let (false, Err(error)) = (skip_range.is_empty(), skip_range.parse::<CatalogRange>()) {
        verdict.warn(edges_place, format!("the skip range has no effect: {error}"));
    }
    if let Some(csv) = &bundle.csv {
        let minimum = &csv.spec.min_kube_version;
        if !minimum.is_empty() && version::parse_tolerant(minimum).is_err() {
            verdict.warn(
                &csv.place,
                format!("minKubeVersion {minimum:?} is not a version, and has no effect"),
            );
        }
    }
    verdict
}

fn check_crd(Manifest { place, object }: &Manifest, verdict: &mut Diagnostics) {
    let crd = Crd::read(object.body());
    if crd.name != format!("{}.{}", crd.plural, crd.group) {
        verdict.error(
            place,
            format!("{} must be named <spec.names.plural>.<spec.group>", object.id()),
        );
    }
    if crd.storage.is_none() {
        verdict.error(place, format!("{} needs one version with `storage: true`", object.id()));
    }
}

/// Checks that what the CSV names exists.
fn check_references(csv: &Csv, crds: &[Crd], verdict: &mut Diagnostics) {
    let (spec, place) = (&csv.spec, &csv.place);
    if !spec.install_modes.iter().any(|mode| mode.supported) {
        verdict.error(place, "no install mode is supported; mark one in spec.installModes");
    }
    let converted = spec.webhooks.iter().filter(|webhook| webhook.kind == WebhookKind::Conversion);
    let converted = converted.flat_map(|webhook| &webhook.conversion_crds);
    for name in spec.crds.owned.iter().map(|api| &api.name).chain(converted) {
        if crds.iter().all(|crd| crd.name != *name) {
            verdict.error(
                place,
                format!("the CRD {name} is named here but is not in manifests/; add it"),
            );
        }
    }
    let webhooks = spec.webhooks.iter().map(|w| (&w.generate_name, &w.deployment_name));
    let apis = spec.api_services.owned.iter().map(|api| (&api.name, &api.deployment_name));
    for (served, deployment) in webhooks.chain(apis) {
        if csv.deployments().iter().all(|known| known.name != *deployment) {
            let known = text::some_of(csv.deployments().iter().map(|known| &known.name));
            verdict.error(place, format!("{served} is served by the deployment {deployment:?}, but the deployments are: {known}"));
        }
    }
}
