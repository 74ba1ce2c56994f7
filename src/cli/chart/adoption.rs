//! Finds the release that `oplift adopt` is asked for, and the source of its chart.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use oplift_api::{Subscription, SubscriptionStatus};
use oplift_core::{
    adopt::helm::ReleaseQuery,
    resolve::{self, CatalogView},
};
use oplift_format::{catalog::Package, chart::Values};

use super::{
    location::{ChartArg, RepositoryArgs},
    values::ValuesArgs,
};
use crate::{
    cli::{
        Global,
        options::{dns_label, poll_catalogs, release_name},
        prerequisites::Prerequisites,
    },
    engine::{
        Engine,
        observe::recovered_status,
        read::{foreign_install, helm_releases},
    },
};

#[derive(clap::Args)]
pub struct AdoptionArgs {
    /// The chart, in the version that runs: ./DIRECTORY, ARCHIVE.tgz or oci://REFERENCE
    #[arg(long, value_parser = ChartArg::parse, conflicts_with = "catalog")]
    chart: Option<ChartArg>,

    /// The namespace of the Helm release
    #[arg(short, long, value_name = "NS", value_parser = dns_label)]
    namespace: Option<String>,

    /// The name of the Helm release
    #[arg(long, value_name = "NAME", value_parser = release_name)]
    release_name: Option<String>,

    #[command(flatten)]
    repository: RepositoryArgs,

    #[command(flatten)]
    values: ValuesArgs,
}

/// What runs, as far as that is known.
struct RunningChart {
    chart: Option<String>,
    release_name: Option<String>,
    namespace: Option<String>,
    values: Option<Values>,
}

impl AdoptionArgs {
    /// Gives the draft the chart, the name, the namespace and the values of the release. False if the
    /// operator is to be adopted from a bundle. Either way, the Catalogs that it needs are polled.
    pub async fn complete(
        &self,
        global: &Global,
        engine: &mut Engine,
        draft: &mut Subscription,
        prerequisites: &mut Prerequisites,
    ) -> Result<bool> {
        let repository = &self.repository;
        ensure!(
            !matches!(self.chart, Some(ChartArg::Name(_))) || repository.repo.is_some(),
            "--chart takes a path such as ./NAME, oci://REFERENCE, or a name with --repo"
        );
        let mut chart = draft.spec.package.clone();
        if let Some(given) = &self.chart {
            chart =
                Some(given.locate(global, repository, &mut draft.spec, prerequisites).await?.name);
        }
        let has_source = self.chart.is_some()
            || repository.repo.is_some()
            || draft.spec.uploaded_chart.is_some();
        let mut catalogs = Vec::new();
        if !has_source {
            poll_catalogs(engine, draft.catalog()).await?;
            catalogs = engine.catalogs.views(&engine.catalogs.list().await?);
            if listing(&catalogs, draft.package(), true).is_empty()
                && !listing(&catalogs, draft.package(), false).is_empty()
            {
                return self.check_unused(draft).map(|()| false);
            }
        }

        let running = self.running(engine, draft, chart).await?;
        let package = running.chart.clone().unwrap_or_else(|| draft.package().into());
        name_release(draft, &package, &running)?;
        if self.chart.is_none() && repository.repo.is_some() {
            ChartArg::Name(package)
                .locate(global, repository, &mut draft.spec, prerequisites)
                .await?;
        } else if !has_source {
            let charts = listing(&catalogs, &package, true);
            if charts.is_empty() {
                let has_failed = |view: &CatalogView| view.content.is_none();
                let is_none_loaded = !catalogs.is_empty() && catalogs.iter().all(has_failed);
                ensure!(
                    running.namespace.is_none() || is_none_loaded,
                    "no Catalog lists the chart {package}, and Helm does not record where a chart is from; add --repo URL, --chart oci://REFERENCE or --chart ./DIRECTORY"
                );
                return Ok(false);
            }
            draft.spec.catalog =
                Some(resolve::find_source(&charts, &package, None)?.0.catalog.clone());
        }
        match running.values {
            Some(values) => self.values.keep(global, draft, values, prerequisites).await?,
            None => self.values.apply(global, draft, None, prerequisites).await?,
        }
        prerequisites.assume(engine);
        if has_source && draft.spec.uploaded_chart.is_none() {
            poll_catalogs(engine, draft.catalog()).await?;
        }
        Ok(true)
    }

    /// From Helm's record, else from what an earlier Subscription has stored, else from labels.
    async fn running(
        &self,
        engine: &Engine,
        draft: &Subscription,
        chart: Option<String>,
    ) -> Result<RunningChart> {
        let (client, spec) = (&engine.client, &draft.spec);
        let query = ReleaseQuery {
            name: draft.name(),
            chart: chart.as_deref(),
            release_name: self.release_name.as_deref().or(spec.release_name.as_deref()),
            namespace: self.namespace.as_deref().or(spec.namespace.as_deref()),
        };
        if let Some(release) = query.among(&helm_releases::list(client, None).await?)? {
            release.check_deployed()?;
            let read = helm_releases::read(client, &release.newest).await?;
            let (_, record) = read.ok_or_else(|| release.unreadable())?;
            return Ok(RunningChart {
                chart: release.chart.clone(),
                values: Some(record.values()),
                release_name: Some(record.name),
                namespace: Some(record.namespace),
            });
        }

        let mut probe = draft.clone();
        probe.spec.package.clone_from(&chart);
        let status =
            recovered_status(engine, &probe, &SubscriptionStatus::default(), Timestamp::now())
                .await?;
        if let Some(stored) = status.current().and_then(|it| it.chart.as_ref()) {
            let rendering = engine.charts.rendering(&stored.rendering).await?;
            return Ok(RunningChart {
                chart,
                release_name: Some(rendering.release_name),
                namespace: Some(rendering.namespace),
                values: Some(rendering.values),
            });
        }

        let workloads = foreign_install::workloads(client, probe.package()).await?;
        let labelled = workloads.into_iter().find(|it| {
            it.chart_version(probe.package()).is_some()
                && query.namespace.is_none_or(|name| it.id.namespace.as_deref() == Some(name))
        });
        let (release_name, namespace) =
            labelled.map(|it| (it.release_name, it.id.namespace)).unwrap_or_default();
        Ok(RunningChart {
            release_name: query.release_name.map(Into::into).or(release_name),
            namespace: query.namespace.map(Into::into).or(namespace),
            chart,
            values: None,
        })
    }

    fn check_unused(&self, draft: &Subscription) -> Result<()> {
        ensure!(
            self.namespace.is_none() && self.release_name.is_none() && !self.values.is_given(),
            "the Catalogs have {} as bundles, and --namespace, --release-name and values are for charts; leave them out, or give the chart with --repo or --chart",
            draft.package()
        );
        Ok(())
    }
}

/// None of these fields can change in a Subscription that exists.
fn name_release(draft: &mut Subscription, chart: &str, running: &RunningChart) -> Result<()> {
    let name = draft.name().to_owned();
    if draft.metadata.uid.is_some() {
        ensure!(
            draft.package() == chart,
            "Subscription {name} is for {}, and the chart is {chart}; delete it first, or choose another name",
            draft.package()
        );
        return Ok(());
    }
    draft.spec.package = (chart != name).then(|| chart.into());
    draft.spec.release_name.clone_from(&running.release_name);
    draft.spec.namespace.clone_from(&running.namespace);
    Ok(())
}

/// The loaded Catalogs that have a package as charts, or as bundles.
fn listing(catalogs: &[CatalogView], package: &str, as_charts: bool) -> Vec<CatalogView> {
    let has_it =
        |view: &&CatalogView| view.package(package).map(Package::is_chart) == Some(as_charts);
    catalogs.iter().filter(has_it).cloned().collect()
}
