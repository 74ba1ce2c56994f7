//! Where the command line finds a chart, and how a Subscription comes to refer to it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use kube::ResourceExt;
use oplift_api::{Catalog, CatalogSpec, SecretRef, SubscriptionSpec, digest::Digest, json, text};
use oplift_format::{catalog::Package, chart::Archive, limits};

use crate::{
    cli::{
        Global, console,
        options::{object_name, parse_version},
        prerequisites::Prerequisites,
    },
    engine::charts,
};

/// A package's name, or a chart as Helm's commands take it.
#[derive(Clone)]
pub enum ChartArg {
    Name(String),
    Local(PathBuf),
    /// With `oci://`, and without the tag.
    Oci {
        repository: String,
        version: Option<String>,
    },
}

#[derive(clap::Args)]
pub struct RepositoryArgs {
    /// The chart repository that has the chart. A Catalog is made for it, unless one exists
    #[arg(long, value_name = "URL", conflicts_with = "catalog")]
    pub repo: Option<String>,

    /// For a new Catalog: the Secret in the controller's namespace that has the repository's login
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    pull_secret: Option<String>,
}

/// A chart that was found.
pub struct LocatedChart {
    pub name: String,
    /// Its versions, if its repository was read.
    pub package: Option<Package>,
}

impl ChartArg {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        if text::is_dns_label(text) {
            return Ok(Self::Name(text.into()));
        }
        if let Some(reference) = text.strip_prefix("oci://") {
            if reference.contains('@') {
                return Err("name the chart by its version, and not by a digest");
            }
            let tag = reference.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
            let version = tag.map(|(_, tag)| parse_version(tag)).transpose()?;
            let repository = format!("oci://{}", tag.map_or(reference, |(name, _)| name));
            return Ok(Self::Oci { repository, version: version.map(|it| it.to_string()) });
        }
        if Path::new(text).exists() {
            return Ok(Self::Local(text.into()));
        }
        Err(
            "there is no such file or directory, and a name has at most 63 lower-case letters, digits and inner hyphens; for a chart in a repository, give its name and --repo URL",
        )
    }

    /// Points `spec` at the chart. A plain name is left to the Catalogs of the cluster.
    pub async fn locate(
        &self,
        global: &Global,
        repository: &RepositoryArgs,
        spec: &mut SubscriptionSpec,
        prerequisites: &mut Prerequisites,
    ) -> Result<LocatedChart> {
        let source = match (self, &repository.repo) {
            (Self::Name(name), None) => {
                return Ok(LocatedChart { name: name.clone(), package: None });
            }
            (Self::Name(name), Some(url)) => {
                let authority = url.split('/').nth(2).unwrap_or_default();
                ensure!(
                    !authority.contains('@'),
                    "a login in --repo would be stored in the Catalog; put it in a Secret with `kubectl create secret generic NAME -n {} --from-literal=username=USER --from-literal=password=PASSWORD`, and give --pull-secret NAME",
                    global.controller_namespace
                );
                if url.starts_with("oci://") {
                    in_registry(format!("{}/{name}", url.trim_end_matches('/')))
                } else {
                    CatalogSpec {
                        helm_repository: Some(url.clone()),
                        charts: vec![name.clone()],
                        ..CatalogSpec::default()
                    }
                }
            }
            (_, Some(_)) => bail!(
                "--repo takes a chart's name, and not a path or a reference; leave one of them out"
            ),
            (Self::Oci { repository, version }, None) => {
                spec.version = spec.version.take().or(version.clone());
                in_registry(repository.clone())
            }
            (Self::Local(path), None) => {
                let archive = read(path).await?;
                let name = archive.metadata.name.clone();
                (spec.catalog, spec.uploaded_chart) = (None, Some(archive.digest.clone()));
                spec.version.get_or_insert_with(|| archive.metadata.version.to_string());
                prerequisites.archive = Some(archive);
                return Ok(LocatedChart { name, package: None });
            }
        };
        let access = global.access()?;
        let source = CatalogSpec {
            plain_http: access.plain_http,
            ca_bundle: access.ca_bundle,
            pull_secret_ref: repository.pull_secret.clone().map(|name| SecretRef { name }),
            ..source
        };
        let (catalog, package) = load(global, source, prerequisites).await?;
        (spec.catalog, spec.uploaded_chart) = (Some(catalog), None);
        Ok(LocatedChart { name: package.name.clone(), package: Some(package) })
    }
}

fn in_registry(repository: String) -> CatalogSpec {
    CatalogSpec { repositories: vec![repository], ..CatalogSpec::default() }
}

/// A chart's directory or archive.
pub async fn read(path: &Path) -> Result<Archive> {
    let named = || path.display().to_string();
    if !path.is_dir() {
        let bytes = console::read_up_to(path, limits::CHART.download_bytes)?;
        return Archive::read(bytes).with_context(named);
    }
    // Helm's archive has the time in it, and an unchanged chart must keep its digest.
    let packaged = Archive::read(charts::package(path).await?);
    packaged.and_then(|archive| Archive::from_files(&archive.files()?)).with_context(named)
}

/// Returns the Catalog for a source of one chart, which may be yet to be created, and that chart.
async fn load(
    global: &Global,
    source: CatalogSpec,
    prerequisites: &mut Prerequisites,
) -> Result<(String, Package)> {
    let engine = global.engine().await?;
    let catalogs: Vec<Catalog> =
        engine.catalogs.list().await?.into_iter().map(|it| it.object).collect();
    let existing = catalogs.iter().find(|it| covers(&it.spec, &source));
    let catalog = existing.cloned().unwrap_or_else(|| Catalog::new("", source.clone()));
    // Only this chart is loaded, and under a uid of its own.
    let (repositories, charts) = (source.repositories.clone(), source.charts.clone());
    let mut narrowed = Catalog::new("", CatalogSpec { repositories, charts, ..catalog.spec });
    let identity = Digest::sha256(json::to_value(&narrowed.spec).to_string());
    narrowed.metadata.uid = Some(identity.to_string());
    let state = engine.catalogs.poll(&narrowed).await;
    let package = state.content.and_then(|it| it.index.packages.values().next().cloned());
    let package = match (package, state.last_error) {
        (Some(package), None) => package,
        (Some(package), Some(error)) if !error.reason.is_unreachable() => {
            console::warn(error);
            package
        }
        (_, Some(error)) => return Err(error.into()),
        (None, None) => bail!("the repository has no such chart"),
    };
    if let Some(existing) = existing {
        return Ok((existing.name_any(), package));
    }
    let mut name = package.name.clone();
    if catalogs.iter().any(|it| it.name_any() == name) {
        name = format!(
            "{}-{}",
            name[..name.len().min(54)].trim_end_matches('-'),
            &identity.short()[..8]
        );
    }
    prerequisites.catalogs.push(Catalog::new(&name, source));
    Ok((name, package))
}

fn covers(catalog: &CatalogSpec, source: &CatalogSpec) -> bool {
    let plain = |url: &String| url.trim_start_matches("oci://").trim_end_matches('/').to_owned();
    let has_chart = |name| catalog.charts.is_empty() || catalog.charts.contains(name);
    let has_repository = |wanted| catalog.repositories.iter().any(|it| plain(it) == plain(wanted));
    catalog.helm_repository.as_ref().map(plain) == source.helm_repository.as_ref().map(plain)
        && source.charts.iter().all(has_chart)
        && source.repositories.iter().all(has_repository)
        && (source.pull_secret_ref.is_none() || catalog.pull_secret_ref == source.pull_secret_ref)
}
