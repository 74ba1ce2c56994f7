//! Finds the operators that Helm, Flux and Argo CD have installed from charts.

use futures::future::join_all;
use oplift_api::{CatalogSpec, Check, Finding, json::text, kinds, text::some_of};
use oplift_core::{
    adopt::helm,
    external::{
        Tool,
        chart::{ChartRelease, HelmHistory},
        gitops::{self, DeclaredChart},
        kubernetes::Requirements,
        survey::{self, ManagedBy, OperatorSummary},
    },
};
use oplift_format::{
    catalog::Index,
    chart::Record,
    object::{Crd, Object, rbac::is_rbac},
};

use super::installed::InstalledOperator;
use crate::{
    client::{self, Client},
    engine::{
        Error,
        external::manifests,
        read::{helm_releases, objects},
        sources::{Repository, UserAccess},
    },
};

/// One of the repositories that the user has added to Helm.
pub struct HelmRepository {
    pub name: String,
    pub url: String,
    pub access: UserAccess,
}

/// What identifies a release's chart in a repository, beside its version.
struct RecordedChart {
    name: String,
    app_version: Option<String>,
}

/// The Helm releases that are operators. `gitops` tells which of them are Flux's. `findings` gets why
/// a repository cannot be read, once for all of them.
pub async fn releases(
    client: &Client,
    gitops: &[Object],
    repositories: &[HelmRepository],
    user: &UserAccess,
    findings: &mut Vec<Finding>,
) -> Result<Vec<InstalledOperator>, client::Error> {
    let declarations = gitops.iter().filter(|it| it.id().is(kinds::HELM_RELEASE));
    let mut declared: Vec<DeclaredChart> =
        declarations.flat_map(|it| gitops::charts(it, &[], gitops).unwrap_or_default()).collect();
    let (mut all, mut by_hand) = (Vec::new(), Vec::new());
    for records in helm::by_release(helm_releases::in_storage(client, None, None).await?) {
        let HelmHistory::Found { current, .. } = helm_releases::history(client, &records).await?
        else {
            continue;
        };
        let Some(mut installed) = from_record(&current) else { continue };
        let is_its = |it: &DeclaredChart| {
            it.release.name == current.name && it.release.namespace == current.namespace
        };
        if let Some(at) = declared.iter().position(is_its) {
            installed.operator.manager = ManagedBy::Tool(Tool::Flux);
            let opened = add_declared(client, &mut installed, declared.swap_remove(at), user).await;
            installed.tolerate(opened)?;
            all.push(installed);
        } else if installed.operator.manager == ManagedBy::Tool(Tool::Helm) {
            let (name, app_version) =
                (current.chart().into(), current.app_version().map(Into::into));
            by_hand.push((installed, RecordedChart { name, app_version }));
        } else {
            all.push(installed);
        }
    }

    let mut charts: Vec<String> = by_hand.iter().map(|(_, chart)| chart.name.clone()).collect();
    charts.dedup();
    if charts.is_empty() {
        return Ok(all);
    }
    let opened = join_all(repositories.iter().map(|it| open(it, &charts))).await;
    let mut lacks_a_source = false;
    for (mut installed, chart) in by_hand {
        find_source(&mut installed, &chart, &opened);
        lacks_a_source |= installed.source.is_none();
        all.push(installed);
    }
    if !lacks_a_source {
        return Ok(all);
    }
    for (known, opened) in repositories.iter().zip(&opened) {
        let subject = format!("Helm repository {}", known.name);
        let message = |error| format!("it cannot be read: {error}");
        findings.extend(opened.as_ref().err().map(|it| Check::Chart.warn(&subject, message(it))));
    }
    Ok(all)
}

/// The Applications for this cluster whose charts are operators.
pub async fn applications(
    client: &Client,
    gitops: &[Object],
    user: &UserAccess,
) -> Result<Vec<InstalledOperator>, client::Error> {
    let is_local = |it: &&Object| {
        let destination = &it.body()["spec"]["destination"];
        destination["name"] == "in-cluster"
            || text(&destination["server"]).starts_with("https://kubernetes.default.svc")
    };
    let applications = gitops.iter().filter(|it| it.id().is(kinds::APPLICATION)).filter(is_local);
    let mut all = Vec::new();
    for declared in applications.flat_map(|it| gitops::charts(it, &[], gitops).unwrap_or_default())
    {
        let ChartRelease { name, namespace, tracked, installed, .. } = &declared.release;
        let roles = objects::restorable(
            client,
            &tracked.iter().filter(|id| is_rbac(id)).cloned().collect(),
        )
        .await?;
        let mut groups = survey::operated_groups(&roles);
        groups.extend(
            tracked.iter().filter(|id| id.is(kinds::CRD)).map(|id| Crd::group_in(&id.name).into()),
        );
        // Without a list of its objects, it may be an operator.
        if groups.is_empty() && !tracked.is_empty() {
            continue;
        }
        let version = installed.clone().or_else(|| declared.range.as_ref()?.pin().cloned());
        let operator =
            OperatorSummary::new(name, Some(namespace), ManagedBy::Tool(Tool::ArgoCd), version);
        let requirements = Some(Requirements::from_objects(tracked));
        let mut installed =
            InstalledOperator { groups, requirements, ..InstalledOperator::new(operator) };
        let opened = add_declared(client, &mut installed, declared, user).await;
        installed.tolerate(opened)?;
        all.push(installed);
    }
    Ok(all)
}

/// `None` if the release is no operator.
fn from_record(record: &Record) -> Option<InstalledOperator> {
    let manifests = record.manifests(record.revision).unwrap_or_default();
    let objects: Vec<Object> =
        manifests.into_iter().map(|it| Object::restorable(it.object)).collect();
    let mut groups = survey::operated_groups(&objects);
    groups.extend(record.untemplated_crds().into_iter().map(|crd| crd.group));
    let tool = if objects.iter().any(gitops::is_from_flux) { Tool::Flux } else { Tool::Helm };
    let operator = OperatorSummary::new(
        &record.name,
        Some(&record.namespace),
        ManagedBy::Tool(tool),
        record.version(),
    );
    let requirements = Requirements::from_objects(objects.iter().map(Object::id));
    (!groups.is_empty()).then(|| InstalledOperator {
        groups,
        requirements: Some(requirements.with_range(record.kube_version())),
        release: Some(ChartRelease::new(tool, &record.name, &record.namespace)),
        ..InstalledOperator::new(operator)
    })
}

async fn add_declared(
    client: &Client,
    installed: &mut InstalledOperator,
    mut declared: DeclaredChart,
    user: &UserAccess,
) -> Result<(), Error> {
    if let Some(repository) = manifests::resolve(client, &mut declared, &[], user).await? {
        installed.operator.source = Some(repository.address());
        let index = repository.index().await?;
        installed.set_source(repository, &index, &declared.chart, None);
    }
    installed.release = Some(declared.release);
    Ok(())
}

async fn open(known: &HelmRepository, charts: &[String]) -> Result<(Repository, Index), Error> {
    let (helm_repository, charts) = (Some(known.url.clone()), charts.to_vec());
    let spec = CatalogSpec { helm_repository, charts, ..CatalogSpec::default() };
    let repository = Repository::new(spec, known.access.clone())?;
    let index = repository.index().await?;
    Ok((repository, index))
}

/// A record does not name its source. So that counts as known only if exactly one of the user's
/// repositories has the very chart that runs.
fn find_source(
    installed: &mut InstalledOperator,
    chart: &RecordedChart,
    opened: &[Result<(Repository, Index), Error>],
) {
    let has_it = |index: &Index| {
        let mut entries =
            index.packages.get(&chart.name).into_iter().flat_map(|it| it.bundles.values());
        entries.any(|entry| {
            Some(&entry.version) == installed.operator.version.as_ref()
                && entry.chart.as_ref().is_some_and(|it| {
                    it.app_version.is_none() || it.app_version == chart.app_version
                })
        })
    };
    let mut found: Vec<_> = opened.iter().flatten().filter(|(_, index)| has_it(index)).collect();
    found.sort_by_key(|(repository, _)| repository.address());
    found.dedup_by_key(|(repository, _)| repository.address());
    let cause = match &found[..] {
        [(repository, index)] => {
            return installed.set_source(repository.clone(), index, &chart.name, None);
        }
        [] if opened.iter().all(Result::is_ok) => return,
        [] => "not every repository can be read".into(),
        _ => format!(
            "several repositories have this chart: {}",
            some_of(found.iter().map(|(it, _)| it.address()))
        ),
    };
    installed.operator.note_unchecked(Check::Chart, format!("its source is unknown, as {cause}"));
}
