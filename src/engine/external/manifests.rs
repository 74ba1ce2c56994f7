//! The upgrades that applying some manifests stands for.

use oplift_api::{self as api, Check, Reason, kinds};
use oplift_core::{
    convert::FLUX_SOURCE_KINDS,
    external::{
        ExternalUpgrade, Tool, ToolRules,
        gitops::{self, DeclaredChart},
        survey,
    },
    render,
};
use oplift_format::object::Object;

use super::chart;
use crate::{
    client::{self, Client},
    engine::{
        Error,
        charts::values,
        read::foreign_install,
        sources::{Repository, UserAccess},
    },
};

/// What findings and backups call the objects that are no chart.
const NAME: &str = "manifests";

/// The first is for the plain objects, and one follows for each chart. `namespace` is for the objects
/// that name none.
pub async fn upgrades(
    client: &Client,
    objects: &[Object],
    namespace: &str,
    user: &UserAccess,
) -> Result<Vec<ExternalUpgrade>, Error> {
    let (mut given, mut findings) = (objects.to_vec(), Vec::new());
    for encrypted in given.extract_if(.., |it| it.body()["sops"].is_object()) {
        findings.push(Check::DryRun.unchecked(encrypted.id(), "it is encrypted"));
    }
    for subscription in given.extract_if(.., |it| it.id().is(api::SUBSCRIPTION)) {
        findings
            .push(Check::Release.unchecked(subscription.id(), "check it with `oplift plan -f`"));
    }
    let is_for_chart = |it: &Object| gitops::is_declaration(it.id()) || gitops::is_source(it.id());
    let plain = given.iter().filter(|it| !is_for_chart(it)).cloned().collect();
    let mut upgrades =
        vec![ExternalUpgrade::new(NAME, namespace, ToolRules::for_tool(Tool::Kubectl), plain)];

    given.retain(|it| {
        is_for_chart(it) || it.id().is(kinds::SECRET) || it.id().is(kinds::CONFIG_MAP)
    });
    for object in &mut given {
        render::set_scope(object, true, namespace);
        render::encode_string_data(object.body_mut());
    }
    let declarations: Vec<&Object> =
        given.iter().filter(|it| gitops::is_declaration(it.id())).collect();
    let mut live = Vec::new();
    if !declarations.is_empty() {
        live = match gitops_objects(client).await {
            Err(error) if error.is_forbidden() => {
                let message =
                    format!("only the files are used, so what is pruned may not be known: {error}");
                findings.push(Check::Release.unchecked(&"Flux's and Argo CD's objects", message));
                Vec::new()
            }
            live => live?,
        };
    }
    for declaration in declarations {
        let id = declaration.id();
        let charts = gitops::charts(declaration, &given, &live);
        let charts = charts.map_err(|error| Reason::InvalidSpec.with_message(error))?;
        if charts.is_empty() {
            let message =
                "it has no chart from a repository; render it, and give the result to --manifests";
            findings.push(Check::Release.unchecked(id, message));
        }
        for declared in charts {
            let upgrade = declared_upgrade(client, declared, &given, user).await;
            upgrades.push(upgrade.map_err(|error| match error {
                Error::Rejected(cause) => {
                    cause.reason.with_message(format!("{id}: {cause}")).into()
                }
                other @ Error::Api(_) => other,
            })?);
        }
    }
    upgrades[0].findings = findings;
    Ok(upgrades)
}

/// The cluster's HelmReleases with their sources, and its Applications.
pub(super) async fn gitops_objects(client: &Client) -> Result<Vec<Object>, client::Error> {
    let mut all = Vec::new();
    for kind in [kinds::HELM_RELEASE, kinds::APPLICATION].into_iter().chain(FLUX_SOURCE_KINDS) {
        all.extend(foreign_install::in_any_version(client, kind).await?);
    }
    Ok(all)
}

/// Reads the values into the release, and opens the chart's source if that is known.
pub(super) async fn resolve(
    client: &Client,
    declared: &mut DeclaredChart,
    given: &[Object],
    user: &UserAccess,
) -> Result<Option<Repository>, Error> {
    let namespace = &declared.release.namespace;
    declared.release.values = values::read_with(client, namespace, given, &declared.values).await?;
    let Some(mut source) = declared.source.take() else { return Ok(None) };
    if source.catalog.helm_repository.is_some() {
        source.catalog.charts = vec![declared.chart.clone()];
    }
    Repository::with_secret(client, &source.namespace, source.catalog, user).await.map(Some)
}

async fn declared_upgrade(
    client: &Client,
    mut declared: DeclaredChart,
    given: &[Object],
    user: &UserAccess,
) -> Result<ExternalUpgrade, Error> {
    let invalid = |message: String| Reason::InvalidSpec.with_message(message);
    let repository = resolve(client, &mut declared, given, user).await?.ok_or_else(|| {
        invalid(
            "its source is neither among the manifests nor in the cluster; give that too".into(),
        )
    })?;
    let DeclaredChart { release, chart, range, .. } = declared;
    let index = repository.index().await?;
    let entry = index.packages.get(&chart).and_then(|it| survey::newest(it, range.as_ref()));
    let entry = entry.ok_or_else(|| {
        let range = range.map(|it| format!(" {it}")).unwrap_or_default();
        invalid(format!(
            "{} has no chart {chart}{range}; correct its name or version",
            repository.address()
        ))
    })?;
    chart::upgrade(client, &release, &repository.archive(entry).await?).await
}
