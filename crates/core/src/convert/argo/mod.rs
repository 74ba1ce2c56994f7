//! Converts Argo CD's Application. Each of its charts becomes a Subscription and a Catalog.

mod sync;
mod values;

use oplift_api::{SubscriptionSpec, json::Edit, version};
use serde_json::{Value, json};

use super::{
    Error,
    chart::{self, ChartCatalog, ChartInstall, LOCAL_CHART, OWN_HOST, SCHEMA, SKIPPED_CRDS},
    fields::Fields,
};

const URL: &str = "repoURL";

pub fn application(fields: &mut Fields<'_>) -> Result<Vec<ChartInstall>, Error> {
    const NAMESPACE: &str = "spec.destination.namespace";
    const SOURCE: &str = "spec.source";
    let namespace =
        fields.take(NAMESPACE)?.map(|name| fields.label(NAMESPACE, name)).transpose()?;
    let mut sources = fields.each("spec.sources", |it| source(it, namespace.as_deref()))?;
    if sources.is_empty() {
        let only = fields.require(SOURCE)?;
        sources.push(fields.part(SOURCE, only, |it| source(it, namespace.as_deref()))?);
    }
    fields.drop(SOURCE, "Argo CD also ignores it beside spec.sources");
    let mut installs: Vec<ChartInstall> = sources.into_iter().flatten().collect();
    match &mut installs[..] {
        [] => {
            return Ok(fields.leave_out("spec", "it has no chart to convert").unwrap_or_default());
        }
        [only] => only.name.clone_from(&fields.object.id().name),
        _ => {}
    }
    if installs.iter().any(|install| install.spec.namespace.is_none()) {
        fields.note(NAMESPACE, "there is none, so oplift chooses one; set spec.namespace");
    }
    let policy = sync::policy(fields)?;
    for ChartInstall { spec, .. } in &mut installs {
        policy.apply_to(spec);
    }
    let remote = "apply the Subscription to that cluster, with oplift on it";
    for same_cluster in ["https://kubernetes.default.svc", "https://kubernetes.default.svc/"] {
        fields.accept("spec.destination.server", same_cluster);
    }
    fields.drop("spec.destination.server", remote);
    fields.drop_unless("spec.destination.name", "in-cluster", remote);
    fields.drop_unless("spec.project", "default", "a project's restrictions do not bind oplift");
    fields.drop("spec.revisionHistoryLimit", "oplift keeps its own history");
    fields.drop("spec.info", "it is for display only");
    fields.drop("operation", "it is a sync that Argo CD has yet to run");
    Ok(installs)
}

/// Returns `None` for a source that is not a chart in a repository.
fn source(fields: &mut Fields<'_>, namespace: Option<&str>) -> Result<Option<ChartInstall>, Error> {
    const RELEASE: &str = "helm.releaseName";
    const RENDERED_FOR: &str = "helm.namespace";
    let Some((catalog, package)) = repository(fields)? else { return Ok(None) };
    let application = fields.object;
    let release = fields.take(RELEASE)?.unwrap_or_else(|| application.id().name.clone());
    let rendered_for = fields.take(RENDERED_FOR)?.map(|name| fields.label(RENDERED_FOR, name));
    let rendered_for = rendered_for.transpose()?;
    if rendered_for.is_some() && rendered_for.as_deref() != namespace {
        fields.note(RENDERED_FOR, "it is also used for the objects that name no namespace");
    }
    let values_from = values::files(fields, &package)?;
    let spec = SubscriptionSpec {
        package: Some(package.clone()),
        catalog: Some(package.clone()),
        version: revision(fields)?,
        namespace: rendered_for.or(namespace.map(Into::into)),
        release_name: Some(chart::release_name(fields, RELEASE, release)?),
        values: chart::unless_empty(values::inline(fields, namespace, !values_from.is_empty())?),
        values_from,
        ..SubscriptionSpec::default()
    };
    fields.drop_unless("helm.skipCrds", false, SKIPPED_CRDS);
    fields.drop_unless("helm.skipSchemaValidation", false, SCHEMA);
    fields.drop_unless("helm.passCredentials", false, OWN_HOST);
    fields.drop_unless("helm.version", "v3", "the controller has its own Helm");
    for field in ["helm.kubeVersion", "helm.apiVersions"] {
        fields.drop(field, "the chart is rendered with the cluster's version and APIs");
    }
    // Neither Argo CD nor oplift runs test hooks.
    fields.take::<bool>("helm.skipTests")?;
    fields.drop("name", "it is for display only");
    // Named after the chart, so that Applications can be converted one at a time.
    let catalog =
        ChartCatalog { name: package.clone(), spec: catalog, origin: application.clone() };
    Ok(Some(ChartInstall { name: package, spec, catalog: Some(catalog) }))
}

/// The spec of a Catalog, and the chart's name.
fn repository(fields: &mut Fields<'_>) -> Result<Option<(Value, String)>, Error> {
    let url: String = fields.require(URL)?;
    let name: Option<String> = fields.take("chart")?;
    let path: Option<String> = fields.take("path")?;
    let is_root = path.as_deref().is_none_or(|path| matches!(path, "." | "./"));
    let is_plain = ["directory", "kustomize", "plugin"].iter().any(|tool| fields.has(tool));
    match name {
        // With this scheme the URL is the chart's own, whatever `chart` says.
        _ if url.starts_with("oci://") && is_root && !is_plain => {
            let (spec, package) = chart::oci_catalog(fields, URL, &url)?;
            if name.is_some_and(|name| name != package) {
                let advice = "with oci://, it must end in the chart's name; add that";
                return Err(fields.error(URL, advice));
            }
            Ok(Some((spec, package)))
        }
        Some(name) if url.contains("://") => {
            let mut spec = chart::http_catalog(fields, URL, &url)?;
            let name = fields.label("chart", name)?;
            spec.set(&["charts"], json!([name]));
            Ok(Some((spec, name)))
        }
        Some(name) => {
            chart::oci_catalog(fields, URL, &format!("{}/{name}", url.trim_end_matches('/')))
                .map(Some)
        }
        // It only holds values files, which are reported where they are used.
        None if path.is_none() && fields.has("ref") => {
            fields.clear();
            Ok(None)
        }
        None => {
            let cause = format!("keep plain manifests in Argo CD; {LOCAL_CHART}");
            Ok(fields.leave_out("path", cause))
        }
    }
}

fn revision(fields: &mut Fields<'_>) -> Result<Option<String>, Error> {
    const FIELD: &str = "targetRevision";
    let revision = match fields.take::<String>(FIELD)? {
        Some(digest) if digest.contains("sha256:") => {
            return Err(fields.error(FIELD, "oplift pins by version; give the chart's version"));
        }
        // A tag spells + as _.
        Some(tag) if version::from_tag(&tag).is_some() => Some(tag.replace('_', "+")),
        range => range,
    };
    chart::version(fields, FIELD, revision)
}
