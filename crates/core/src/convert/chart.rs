//! What the conversions of Flux and Argo CD share.

use oplift_api::{
    self as api, RawExtension, SubscriptionSpec, ValuesKind, ValuesReference,
    version::{Constraint, Version},
};
use oplift_format::{object::Object, reference::Reference};
use serde_json::{Map, Value, json};

use super::{Error, fields::Fields};

/// Helm's limit.
pub const RELEASE_NAME_LENGTH: usize = 53;

pub const LOCAL_CHART: &str = "oplift reads charts from chart repositories and registries; publish the chart to one, or run `oplift install ./CHART` in a checkout";
pub const SKIPPED_CRDS: &str = "oplift installs a chart's CRDs; if they have another owner, list their groups in spec.dependencies.externalAPIGroups";
pub const DRIFT: &str = "oplift repairs drift, except in the fields of spec.ignoreDifferences";
pub const SCHEMA: &str = "values must satisfy the chart's schema";
pub const OWN_HOST: &str = "a login is sent only to the repository's own host";
pub const RETRIES: &str =
    "oplift retries by itself, and a failed upgrade waits for an edit or for `oplift rollback`";

/// The Subscription to one chart.
pub struct ChartInstall {
    pub name: String,
    /// `package` and `catalog` are always set.
    pub spec: SubscriptionSpec,
    /// Absent if the chart's source was not given.
    pub catalog: Option<ChartCatalog>,
}

pub struct ChartCatalog {
    pub name: String,
    pub spec: Value,
    pub origin: Object,
}

/// The spec of a Catalog for an HTTP repository.
pub fn http_catalog(fields: &Fields<'_>, field: &str, url: &str) -> Result<Value, Error> {
    let Some(("http" | "https", rest)) = url.split_once("://") else {
        return Err(fields.error(field, "it must start with https:// or http://"));
    };
    if rest.split('/').next().is_some_and(|host| host.contains('@')) {
        let advice = "it holds a login; remove that, and give the Catalog a spec.pullSecretRef";
        return Err(fields.error(field, advice));
    }
    Ok(json!({"helmRepository": url}))
}

/// The spec of a Catalog for one chart in a registry, and the chart's name.
pub fn oci_catalog(fields: &Fields<'_>, field: &str, url: &str) -> Result<(Value, String), Error> {
    let repository = url.strip_prefix("oci://").unwrap_or(url).trim_end_matches('/');
    repository.parse::<Reference>().map_err(|cause| fields.error(field, cause))?;
    let name = repository.rsplit('/').next().unwrap_or_default();
    Ok((json!({"repositories": [repository]}), fields.label(field, name.into())?))
}

/// Both tools read ranges as oplift does, but they also follow one across a major version.
pub fn version(
    fields: &mut Fields<'_>,
    field: &str,
    range: Option<String>,
) -> Result<Option<String>, Error> {
    let range = range.filter(|range| !matches!(range.trim(), "" | "*"));
    let parsed = range.as_deref().map(str::parse::<Constraint>).transpose();
    let parsed = parsed.map_err(|cause| fields.error(field, cause))?;
    if parsed.is_none_or(|range| range.allows(&Version::new(u32::MAX.into(), 0, 0))) {
        fields.note(
            field,
            "it has no upper bound; oplift installs the newest version, and then crosses a major version only when spec.version names it",
        );
    }
    Ok(range)
}

pub fn release_name(fields: &Fields<'_>, field: &str, name: String) -> Result<String, Error> {
    if name.len() <= RELEASE_NAME_LENGTH && api::check_name(&name).is_ok() {
        return Ok(name);
    }
    let rule = "at most 53 lower-case letters, digits, inner hyphens and dots";
    Err(fields.error(field, format_args!("{name:?} is not a release name; set one of {rule}")))
}

/// Takes inline values. Unlike [`Fields::take`], its error does not quote them.
pub fn inline_values(
    fields: &mut Fields<'_>,
    field: &str,
) -> Result<Option<Map<String, Value>>, Error> {
    match fields.take(field)? {
        None => Ok(None),
        Some(Value::Object(values)) => Ok(Some(values)),
        Some(_) => Err(fields.error(field, "it must be a mapping; remove any | or quotes")),
    }
}

pub fn unless_empty(values: Map<String, Value>) -> Option<RawExtension> {
    (!values.is_empty()).then_some(RawExtension(values))
}

/// oplift cannot read the files, so each becomes a ConfigMap that the user has to create. These
/// are not optional, so that nothing is installed without their values.
pub fn values_files(
    fields: &mut Fields<'_>,
    field: &str,
    files: &[String],
    package: &str,
) -> Vec<ValuesReference> {
    let files = match files {
        [first, others @ ..] if is_default_values(first) => others,
        all => all,
    };
    let namespace = fields.object.id().namespace.clone();
    let mut references = Vec::new();
    for (file, number) in files.iter().zip(1..) {
        let name = format!("{package}-values-{number}");
        let place = namespace.as_deref().unwrap_or("CONTROLLER_NAMESPACE");
        fields.note(field, format_args!(
            "oplift cannot read {file}, so the Subscription waits for a copy; run `kubectl create configmap {name} -n {place} --from-file=values.yaml=FILE` with that file"
        ));
        references.push(ValuesReference {
            kind: ValuesKind::ConfigMap,
            namespace: namespace.clone(),
            ..ValuesReference::to_secret(&name)
        });
    }
    references
}

/// Whether a path names the chart's own defaults.
pub fn is_default_values(file: &str) -> bool {
    file.trim_start_matches("./") == ValuesReference::DEFAULT_KEY
}

/// Keeps the JSON Pointers that a Subscription can hold, and reports the others.
pub fn pointers(fields: &mut Fields<'_>, field: &str) -> Result<Vec<String>, Error> {
    let is_pointer = |text: &String| {
        (text.is_empty() || text.starts_with('/'))
            && text.split('~').skip(1).all(|rest| rest.starts_with(['0', '1']))
    };
    let given: Vec<String> = fields.take(field)?.unwrap_or_default();
    let (pointers, others): (Vec<String>, Vec<String>) = given.into_iter().partition(is_pointer);
    for other in others {
        let advice = "write it like /spec/replicas, in spec.ignoreDifferences";
        fields
            .note(field, format_args!("not carried over; {other:?} is no JSON Pointer; {advice}"));
    }
    Ok(pointers)
}
