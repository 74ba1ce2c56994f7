//! Validates a bundle without a cluster.

use std::collections::BTreeMap;

use oplift_api::{
    Class, kinds, text,
    version::{self, CatalogRange},
};

use super::{
    Bundle, BundleManifest,
    csv::{Csv, WebhookKind},
    metadata::{CHANNELS_KEY, MEDIA_TYPE_KEY, PLAIN_V0, REGISTRY_V1},
};
use crate::{
    diagnostic::{Diagnostic, Diagnostics},
    object::Crd,
    property::{self, PackageRange},
};

/// The errors that make a bundle impossible to install on any cluster.
pub fn install_errors(bundle: &Bundle) -> Vec<Diagnostic> {
    let mut diagnostics = Diagnostics::default();
    for manifest @ BundleManifest { location, object } in &bundle.manifests {
        let id = object.id();
        if kinds::is_retired(&id.api_version) {
            diagnostics.error(location, format!(
                "{id} is written as {}, which Kubernetes no longer serves; write it as v1 (`oplift bundle build` converts CRDs and RBAC)",
                id.api_version
            ));
        } else if object.class() == Class::Crd {
            check_crd(manifest, &mut diagnostics);
        }
    }
    if let Some(csv) = &bundle.csv {
        check_references(csv, &bundle.crds(), &mut diagnostics);
    }
    diagnostics.errors
}

/// Everything that an author should fix before publishing.
pub fn validate(bundle: &Bundle) -> Diagnostics {
    let mut diagnostics = Diagnostics {
        errors: install_errors(bundle),
        warnings: bundle.metadata.unreadable.clone(),
    };
    diagnostics.errors.extend_from_slice(&bundle.ignored);
    if bundle.csv.is_none() {
        warn_of_repeats(bundle, &mut diagnostics);
    }
    let metadata = &bundle.metadata;
    let location = &metadata.location;
    if !text::is_dns_label(bundle.package()) {
        diagnostics.error(location, format!(
            "the package name {:?} must be at most 63 lower-case letters, digits and inner hyphens",
            bundle.package()
        ));
    }
    if !matches!(metadata.get(MEDIA_TYPE_KEY), Some(REGISTRY_V1 | PLAIN_V0)) {
        diagnostics.error(location, format!("set {MEDIA_TYPE_KEY} to {REGISTRY_V1} or {PLAIN_V0}"));
    }
    if metadata.channels().is_empty() {
        diagnostics.error(location, format!("the bundle is in no channel; set {CHANNELS_KEY}"));
    }
    for required in
        property::values::<PackageRange>(&metadata.properties, property::PACKAGE_REQUIRED)
    {
        if let Err(error) = required.version_range.parse::<CatalogRange>() {
            diagnostics.warn(location, format!("dependency {}: {error}", required.package_name));
        }
    }
    let edges_location = bundle.csv.as_ref().map_or(location, |csv| &csv.location);
    let skip_range = &bundle.edges.skip_range;
    if !skip_range.is_empty()
        && let Err(error) = skip_range.parse::<CatalogRange>()
    {
        diagnostics.warn(edges_location, format!("the skip range has no effect: {error}"));
    }
    if let Some(csv) = &bundle.csv {
        let minimum = &csv.spec.min_kube_version;
        if !minimum.is_empty() && version::parse_tolerant(minimum).is_err() {
            diagnostics.warn(
                &csv.location,
                format!("minKubeVersion {minimum:?} is not a version, and has no effect"),
            );
        }
    }
    diagnostics
}

/// Of several definitions of an object the last one is installed, as kubectl and OLM do it.
fn warn_of_repeats(bundle: &Bundle, diagnostics: &mut Diagnostics) {
    let mut seen = BTreeMap::new();
    for BundleManifest { location, object } in &bundle.manifests {
        let id = object.id();
        if let Some(earlier) = seen.insert(id, location) {
            diagnostics.warn(
                location,
                format!("{id} is also defined at {earlier}, which is not used; remove one"),
            );
        }
    }
}

fn check_crd(BundleManifest { location, object }: &BundleManifest, diagnostics: &mut Diagnostics) {
    let crd = Crd::read(object.body());
    if crd.name != format!("{}.{}", crd.plural, crd.group) {
        diagnostics.error(
            location,
            format!("{} must be named <spec.names.plural>.<spec.group>", object.id()),
        );
    }
    if crd.storage.is_none() {
        diagnostics
            .error(location, format!("{} needs one version with `storage: true`", object.id()));
    }
}

/// Checks that what the CSV names exists.
fn check_references(csv: &Csv, crds: &[Crd], diagnostics: &mut Diagnostics) {
    let spec = &csv.spec;
    let location = &csv.location;
    if !spec.install_modes.iter().any(|mode| mode.supported) {
        diagnostics.error(location, "no install mode is supported; mark one in spec.installModes");
    }
    let converted = spec.webhooks.iter().filter(|webhook| webhook.kind == WebhookKind::Conversion);
    let converted = converted.flat_map(|webhook| &webhook.conversion_crds);
    for name in spec.crds.owned.iter().map(|api| &api.name).chain(converted) {
        if crds.iter().all(|crd| crd.name != *name) {
            diagnostics.error(
                location,
                format!("the CRD {name} is named here but is not in manifests/; add it"),
            );
        }
    }
    let webhooks = spec.webhooks.iter().map(|w| (&w.generate_name, &w.deployment_name));
    let apis = spec.api_services.owned.iter().map(|api| (&api.name, &api.deployment_name));
    for (served, deployment) in webhooks.chain(apis) {
        if csv.deployments().iter().all(|known| known.name != *deployment) {
            let known = text::some_of(csv.deployments().iter().map(|known| &known.name));
            diagnostics.error(location, format!("{served} is served by the deployment {deployment:?}, but the deployments are: {known}"));
        }
    }
}
