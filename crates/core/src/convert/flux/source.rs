//! Follows a HelmRelease to its HelmChart, HelmRepository or OCIRepository.

use oplift_api::{
    GoDuration, ObjectId, ValuesReference,
    json::Edit,
    kinds::{HELM_CHART, HELM_REPOSITORY, Kind, OCI_REPOSITORY},
    version,
};
use oplift_format::object::Object;
use serde_json::{Value, json};

use crate::convert::{
    Error,
    chart::{self, ChartCatalog, LOCAL_CHART, OWN_HOST},
    common::all,
    fields::Fields,
};

const URL: &str = "spec.url";
const CHART_LAYER: &str = "application/vnd.cncf.helm.chart.content.v1.tar+gzip";

pub struct ChartReference {
    pub name: String,
    pub version: Option<String>,
    pub values_files: Vec<ValuesReference>,
    pub catalog_name: String,
    pub catalog: Option<ChartCatalog>,
}

/// A `sourceRef` or a `chartRef`.
struct SourceRef {
    kind: String,
    name: String,
    namespace: Option<String>,
}

impl SourceRef {
    fn take(fields: &mut Fields<'_>, field: &str) -> Result<Self, Error> {
        fields.take::<String>(&format!("{field}.apiVersion"))?;
        let namespace = fields.take(&format!("{field}.namespace"))?;
        Ok(Self {
            kind: fields.require(&format!("{field}.kind"))?,
            name: fields.require(&format!("{field}.name"))?,
            namespace: namespace.or_else(|| fields.object.id().namespace.clone()),
        })
    }

    /// Files often leave namespaces to Kustomize. Then a name is enough, if only one source has it.
    fn find<'a>(&self, kind: Kind, context: &'a [Object]) -> Option<&'a Object> {
        let named = || all(context, kind).filter(|source| source.id().name == self.name);
        let mut possible =
            named().filter(|source| source.id().namespace.is_none() || self.namespace.is_none());
        let exact = named().find(|source| source.id().namespace == self.namespace);
        match (exact, possible.next(), possible.next()) {
            (None, Some(only), None) => Some(only),
            _ => exact,
        }
    }
}

/// Returns `None` for a chart that oplift cannot fetch. `interval` is the HelmRelease's.
pub fn chart(
    release: &mut Fields<'_>,
    context: &[Object],
    interval: Option<GoDuration>,
    used: &mut Vec<ObjectId>,
) -> Result<Option<ChartReference>, Error> {
    const REFERENCE: &str = "spec.chartRef";
    if !release.has(REFERENCE) {
        release.drop("spec.chart.metadata", "oplift makes no HelmChart");
        return helm_chart(release, "spec.chart.spec", context, interval, used);
    }
    if release.has("spec.chart") {
        return Err(release.error(REFERENCE, "Flux refuses it together with spec.chart; keep one"));
    }
    let reference = SourceRef::take(release, REFERENCE)?;
    let Some(kind) = [OCI_REPOSITORY, HELM_CHART].into_iter().find(|it| it.name == reference.kind)
    else {
        return Ok(release.leave_out(REFERENCE, format_args!("{}: {LOCAL_CHART}", reference.kind)));
    };
    let Some(source) = reference.find(kind, context) else {
        let SourceRef { kind, name, namespace } = reference;
        let place = namespace.map(|namespace| format!("{namespace}/")).unwrap_or_default();
        let cause = format!("only {kind} {place}{name} says which chart this is; give it too");
        return Err(release.error(REFERENCE, cause));
    };
    used.push(source.id().clone());
    let chart = release.related(source, |source| {
        if kind == OCI_REPOSITORY {
            return oci_repository(source).map(Some);
        }
        report_suspension(source);
        helm_chart(source, "spec", context, None, used)
    })?;
    Ok(chart.or_else(|| release.leave_out(REFERENCE, "its HelmChart is left out")))
}

/// Reads the spec of a HelmChart, or the template for one in a HelmRelease.
fn helm_chart(
    fields: &mut Fields<'_>,
    section: &str,
    context: &[Object],
    interval: Option<GoDuration>,
    used: &mut Vec<ObjectId>,
) -> Result<Option<ChartReference>, Error> {
    let field = |name: &str| format!("{section}.{name}");
    let path: String = fields.require(&field("chart"))?;
    let reference = SourceRef::take(fields, &field("sourceRef"))?;
    if reference.kind != HELM_REPOSITORY.name {
        let cause = format!("the chart is in a {}, and {LOCAL_CHART}", reference.kind);
        return Ok(fields.leave_out(&field("sourceRef"), cause));
    }
    // In a registry, the chart may be further down than the repository's URL.
    let name = fields.label(&field("chart"), path.rsplit('/').next().unwrap_or_default().into())?;
    let range = fields.take(&field("version"))?;
    let interval = fields.take::<GoDuration>(&field("interval"))?.or(interval);
    fields.drop_unless(&field("reconcileStrategy"), "ChartVersion", "oplift follows versions");
    report_verification(fields, &field("verify"));
    let catalog = reference.find(HELM_REPOSITORY, context).map(|repository| {
        used.push(repository.id().clone());
        fields.related(repository, |repository| {
            if is_oci(repository.object) {
                chart_in_registry(repository, &path, interval)
            } else {
                http_repository(repository)
            }
        })
    });
    let catalog = catalog.transpose()?;
    Ok(Some(ChartReference {
        version: chart::version(fields, &field("version"), range)?,
        values_files: values_files(fields, section, &name)?,
        catalog_name: catalog.as_ref().map_or(reference.name, |catalog| catalog.name.clone()),
        catalog,
        name,
    }))
}

fn values_files(
    fields: &mut Fields<'_>,
    section: &str,
    package: &str,
) -> Result<Vec<ValuesReference>, Error> {
    let field = format!("{section}.valuesFiles");
    let mut files = Vec::from_iter(fields.take::<String>(&format!("{section}.valuesFile"))?);
    files.extend(fields.take::<Vec<String>>(&field)?.unwrap_or_default());
    if !files.is_empty() && !files.iter().any(|file| chart::is_default_values(file)) {
        let cause = "these replaced the chart's values.yaml, and are now merged over it; set a default to null to remove it";
        fields.note(&field, cause);
    }
    fields.drop_unless(
        &format!("{section}.ignoreMissingValuesFiles"),
        false,
        "remove the entry of a missing file from spec.valuesFrom",
    );
    Ok(chart::values_files(fields, &field, &files, package))
}

/// The Catalog for a HelmRepository that no HelmRelease was given for. A registry cannot be listed.
pub fn standalone_catalog(fields: &mut Fields<'_>) -> Result<Option<ChartCatalog>, Error> {
    if is_oci(fields.object) {
        let cause = "a Catalog names each chart of a registry; give its HelmReleases too";
        return Ok(fields.skip_object("spec.type", cause));
    }
    http_repository(fields).map(Some)
}

fn is_oci(repository: &Object) -> bool {
    repository.body()["spec"]["type"] == "oci"
}

/// The Catalog has all of the charts, so it is the same whichever HelmReleases come with it.
fn http_repository(fields: &mut Fields<'_>) -> Result<ChartCatalog, Error> {
    let url: String = fields.require(URL)?;
    if url.starts_with("oci://") {
        return Err(fields.error(URL, "it names a registry; set spec.type to oci"));
    }
    fields.accept("spec.type", "default");
    let spec = chart::http_catalog(fields, URL, &url)?;
    let interval = fields.take::<GoDuration>("spec.interval")?;
    catalog(fields, &fields.object.id().name, spec, interval)
}

/// Flux ignores the interval of such a HelmRepository, and polls at the chart's.
fn chart_in_registry(
    fields: &mut Fields<'_>,
    path: &str,
    interval: Option<GoDuration>,
) -> Result<ChartCatalog, Error> {
    let url: String = fields.require(URL)?;
    fields.accept("spec.type", "oci");
    fields.take::<GoDuration>("spec.interval")?;
    let (spec, name) =
        chart::oci_catalog(fields, URL, &format!("{}/{path}", url.trim_end_matches('/')))?;
    catalog(fields, &name, spec, interval)
}

fn oci_repository(fields: &mut Fields<'_>) -> Result<ChartReference, Error> {
    let url: String = fields.require(URL)?;
    let (spec, name) = chart::oci_catalog(fields, URL, &url)?;
    fields.drop_unless("spec.layerSelector.mediaType", CHART_LAYER, "oplift reads a chart's layer");
    fields.take::<String>("spec.layerSelector.operation")?;
    fields.drop("spec.ignore", "oplift uses the whole chart");
    fields.drop("spec.ref.semverFilter", "narrow spec.version instead");
    report_verification(fields, "spec.verify");
    let interval = fields.take::<GoDuration>("spec.interval")?;
    let catalog = catalog(fields, &fields.object.id().name, spec, interval)?;
    Ok(ChartReference {
        name,
        version: oci_version(fields)?,
        values_files: Vec::new(),
        catalog_name: catalog.name.clone(),
        catalog: Some(catalog),
    })
}

/// In Flux a digest wins over a range, and a range over a tag.
fn oci_version(fields: &mut Fields<'_>) -> Result<Option<String>, Error> {
    const TAG: &str = "spec.ref.tag";
    const DIGEST: &str = "spec.ref.digest";
    const RANGE: &str = "spec.ref.semver";
    let range: Option<String> = fields.take(RANGE)?;
    let tag: String = fields.take(TAG)?.unwrap_or_else(|| "latest".into());
    let (tag, tag_digest) = tag.split_once('@').unwrap_or((&tag, ""));
    let tagged = version::from_tag(tag).map(|version| version.to_string());
    if fields.take::<String>(DIGEST)?.is_some() || (range.is_none() && !tag_digest.is_empty()) {
        let Some(version) = tagged else {
            return Err(fields.error(DIGEST, "oplift pins by version; give that in spec.ref.tag"));
        };
        fields
            .note(DIGEST, format_args!("not carried over; the tag's version {version} is pinned"));
        return Ok(Some(version));
    }
    match (range, tagged) {
        (Some(range), _) => chart::version(fields, RANGE, Some(range)),
        (None, None) if tag != "latest" => {
            Err(fields.error(TAG, format_args!("{tag:?} is not a version; name one, as in 1.2.3")))
        }
        (None, tagged) => chart::version(fields, TAG, tagged),
    }
}

/// Adds the settings that every kind of repository has.
fn catalog(
    fields: &mut Fields<'_>,
    name: &str,
    mut spec: Value,
    interval: Option<GoDuration>,
) -> Result<ChartCatalog, Error> {
    const LOGIN: &str = "put a login in a Secret, and name it in the Catalog's spec.pullSecretRef";
    spec.set(&["pollInterval"], interval.map(|interval| interval.to_string()));
    spec.set(&["plainHTTP"], fields.take::<bool>("spec.insecure")?.filter(|is_set| *is_set));
    if let Some(secret) = fields.take::<String>("spec.secretRef.name")? {
        let advice = format!("copy the Secret {secret} to the controller's namespace");
        fields.note("spec.secretRef", advice);
        spec.set(&["pullSecretRef"], json!({"name": secret}));
    }
    fields.drop("spec.certSecretRef", "put its ca.crt in the Catalog's spec.caBundle");
    fields.drop_unless("spec.provider", "generic", LOGIN);
    fields.drop("spec.serviceAccountName", LOGIN);
    fields.drop_unless("spec.passCredentials", false, OWN_HOST);
    fields.drop("spec.proxySecretRef", "set HTTPS_PROXY for the controller");
    fields.drop("spec.accessFrom", "a Catalog serves the whole cluster");
    fields.drop_unless("spec.timeout", "60s", "oplift has its own timeouts");
    report_suspension(fields);
    Ok(ChartCatalog { name: name.into(), spec, origin: fields.object.clone() })
}

fn report_suspension(fields: &mut Fields<'_>) {
    fields.drop_unless("spec.suspend", false, "set spec.suspend in the Subscriptions instead");
}

fn report_verification(fields: &mut Fields<'_>, field: &str) {
    fields.drop(field, "signatures are not checked until you set the Catalog's spec.verify");
}
