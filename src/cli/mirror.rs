//! `oplift catalog mirror`.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use oplift_api::{
    Catalog, CatalogSpec, Verify,
    digest::Digest,
    text::{self, count},
};
use oplift_format::{
    bundle::images,
    catalog::selection::PackageFilter,
    chart::{Archive, Values},
    document,
    reference::Reference,
};
use oplift_registry::{
    Access, RegistryClient, Signers,
    chart::OCI_SCHEME,
    mirror::{
        self, ChartsRequest, CopyPlan, CopyProgress, Destination, Discovered, Layout, LayoutWriter,
        MirrorImage, MirrorRequest, MirrorSource, RegistryMirror, Role,
    },
};
use serde::Serialize;

use super::{
    Global,
    console::{self, Output},
    options::object_name,
};
use crate::engine::charts::{RenderRequest, SecondRendering};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Args {
    /// A catalog image, the URL of a chart repository, a chart written as oci://REPOSITORY, or a directory or archive that this command wrote
    source: super::source::SourceArg,

    /// A registry with an optional path, a directory written as ./DIR, or an archive written as
    /// FILE.tar
    destination: String,

    /// Mirror only this package and its dependencies, as NAME[:CHANNEL,...][@RANGE]; may be
    /// repeated
    #[arg(short, long = "package", value_name = "PACKAGE")]
    packages: Vec<PackageFilter>,

    /// Copy the catalog itself unfiltered, so that it keeps its digest and its signature
    #[arg(long, requires = "packages")]
    keep_catalog: bool,

    /// Skip related images whose full names start with this prefix; may be repeated
    #[arg(long = "skip-image", value_name = "PREFIX")]
    skipped: Vec<String>,

    /// Also copy this image, such as one that only your values or resources name; may be repeated
    #[arg(long = "image", value_name = "IMAGE")]
    added: Vec<Reference>,

    /// Require signatures by this public key, as spec.verify does; may be repeated
    #[arg(long = "key", value_name = "FILE")]
    keys: Vec<PathBuf>,

    /// The name of the Catalog that is printed
    #[arg(long, default_value = "mirror", value_parser = object_name)]
    name: String,

    /// Use plain HTTP for the destination only
    #[arg(long)]
    dest_plain_http: bool,

    /// How many requests to make at once
    #[arg(short, long, default_value_t = 6, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=64))]
    jobs: u8,

    /// Check everything and list the images, but copy nothing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ImageRow<'a> {
    image: String,
    role: Role,
    digest: &'a Digest,
    bytes: u64,
    missing_bytes: u64,
}

impl Args {
    pub async fn run(self, global: &Global) -> Result<()> {
        let mut access = global.access()?;
        let client = RegistryClient::new(access.clone(), global.cache()?)?;
        access.plain_http |= self.dest_plain_http;
        let destination = self.destination(global, &access)?;
        let keys: Vec<String> =
            self.keys.iter().map(|path| read_key(path)).collect::<Result<_>>()?;

        let layout;
        let verify =
            (!keys.is_empty()).then(|| Verify { public_keys: keys.clone(), ..Verify::default() });
        let (source, images) = if let Some(charts) = self.chart_source(verify.as_ref()) {
            (MirrorSource::Registry(&client), self.discover_charts(&client, charts).await?)
        } else if let Some(catalog) = self.catalog_image()? {
            (MirrorSource::Registry(&client), self.discover(&client, catalog, &keys).await?)
        } else {
            ensure!(
                self.packages.is_empty()
                    && self.added.is_empty()
                    && self.skipped.is_empty()
                    && keys.is_empty(),
                "{} is copied as it is; give --package, --image, --skip-image and --key when you make it",
                self.source
            );
            layout = Layout::open(Path::new(&self.source.to_string()))?;
            (MirrorSource::Layout(&layout), layout.images().await?)
        };
        let plan = CopyPlan::new(&images, &destination, self.jobs.into()).await?;
        let (blobs, bytes) = plan.totals();
        let amount = format!("{} ({})", count(blobs, "blob"), text::size(bytes));
        console::say(format_args!(
            "{} lacks {amount} of {}",
            self.destination,
            count(images.len(), "image")
        ));
        if !self.dry_run {
            copy(&plan, source)
                .await
                .context("the mirror is incomplete; run the same command again to resume")?;
            console::say(format_args!("Copied {amount} to {}", self.destination));
        }

        let catalog =
            images.iter().find(|image| image.role.is_catalog()).context("there is no catalog")?;
        let remote = match &destination {
            Destination::Registry(remote) => Some(remote),
            Destination::Layout(_) => None,
        };
        print_signing_note(catalog, remote)?;
        match remote {
            Some(remote) if !self.dry_run => {
                let mut repositories = BTreeSet::new();
                for chart in images.iter().filter(|image| image.role == Role::Chart) {
                    repositories.insert(remote.mirrored_name(&chart.name)?.repository());
                }
                let image = remote.mirrored_name(&catalog.name)?.to_string();
                let spec = CatalogSpec {
                    image: repositories.is_empty().then_some(image),
                    repositories: repositories.into_iter().collect(),
                    plain_http: access.plain_http,
                    ca_bundle: access.ca_bundle,
                    mirrors: mirror::mirrors(&remote.prefix, &images),
                    verify,
                    ..CatalogSpec::default()
                };
                let catalog = Catalog::new(&self.name, spec);
                self.output.print(&catalog, || document::to_yaml(&catalog))
            }
            _ => self.list(&images, &plan),
        }
    }

    /// The Catalog that would serve the source, if that is a repository of charts.
    fn chart_source(&self, verify: Option<&Verify>) -> Option<CatalogSpec> {
        let source = self.source.to_string();
        let spec = CatalogSpec { verify: verify.cloned(), ..CatalogSpec::default() };
        if source.starts_with(OCI_SCHEME) {
            return Some(CatalogSpec { repositories: vec![source], ..spec });
        }
        source.contains("://").then_some(CatalogSpec { helm_repository: Some(source), ..spec })
    }

    fn catalog_image(&self) -> Result<Option<Reference>> {
        if is_path(&self.source.to_string()) { Ok(None) } else { self.source.image() }
    }

    fn destination(&self, global: &Global, access: &Access) -> Result<Destination> {
        ensure!(
            !has_extension(&self.destination, &["gz", "tgz", "zip", "zst"]),
            "an archive is not compressed, as its layers are already; name it like mirror.tar"
        );
        if is_path(&self.destination) {
            return Ok(Destination::Layout(LayoutWriter::new(Path::new(&self.destination))?));
        }
        let prefix = self.destination.trim_end_matches('/');
        let sample = format!("{prefix}/any/name");
        if !sample.parse::<Reference>().is_ok_and(|parsed| parsed.repository() == sample) {
            bail!(
                "the destination is neither a registry nor a path; write it like registry.example/mirror, with no scheme, credentials or tag, or like ./mirror or mirror.tar"
            );
        }
        let cache = global.cache()?;
        Ok(Destination::Registry(RegistryMirror {
            drafts: cache.drafts_for(prefix),
            client: RegistryClient::new(access.clone(), cache)?,
            prefix: prefix.into(),
        }))
    }

    async fn discover(
        &self,
        client: &RegistryClient,
        catalog: Reference,
        keys: &[String],
    ) -> Result<Vec<MirrorImage>> {
        let named =
            self.keys.iter().zip(keys).map(|(path, key)| (console::input_name(path), key.as_str()));
        let signers = (!keys.is_empty()).then(|| Signers::from_keys(named)).transpose()?;
        let request = MirrorRequest {
            signers,
            choices: self.packages.clone(),
            keep_catalog: self.keep_catalog,
            added: self.added.clone(),
            skipped: self.skipped.clone(),
            jobs: self.jobs.into(),
            catalog,
        };
        console::say(format_args!("Reading {}, its bundles and their images", request.catalog));
        Ok(report(mirror::discover(client, &request).await?))
    }

    async fn discover_charts(
        &self,
        client: &RegistryClient,
        source: CatalogSpec,
    ) -> Result<Vec<MirrorImage>> {
        ensure!(!self.keep_catalog, "charts have no catalog image; leave out --keep-catalog");
        let request = ChartsRequest {
            source,
            choices: self.packages.clone(),
            added: self.added.clone(),
            skipped: self.skipped.clone(),
            jobs: self.jobs.into(),
        };
        let mut discovered = mirror::discover_charts(client, &request, default_images).await?;
        discovered.notes.push(
            "a chart's images are those that its pods run with its default values. Give --image for each that only your values or your cluster bring in, or that the operator starts itself".into(),
        );
        Ok(report(discovered))
    }

    fn list(&self, images: &[MirrorImage], plan: &CopyPlan<'_>) -> Result<()> {
        let rows = images.iter().map(|image| {
            let (bytes, missing_bytes) = plan.image_sizes(image);
            ImageRow {
                image: image.name.to_string(),
                role: image.role,
                digest: image.root.digest(),
                bytes,
                missing_bytes,
            }
        });
        let rows: Vec<ImageRow> = rows.collect();
        self.output.print(&rows, || {
            let cells = |row: &ImageRow| {
                [
                    format!("{:?}", row.role),
                    text::size(row.bytes),
                    text::size(row.missing_bytes),
                    row.image.clone(),
                ]
            };
            let missing = if self.dry_run { "MISSING" } else { "COPIED" };
            console::headed_table(["ROLE", "SIZE", missing, "IMAGE"], rows.iter().map(cells))
        })
    }
}

/// The images of a first install with the chart's default values, and with no cluster.
async fn default_images(archive: &Archive) -> Result<BTreeSet<String>, String> {
    let request = RenderRequest {
        archive,
        // A chart's own name may be too long for a release.
        release_name: "release-name",
        namespace: "default",
        values: &Values::default(),
        secret_namespaces: &[],
        revision: 1,
        is_upgrade: false,
        second: SecondRendering::Never,
        emulation: None,
    };
    match Box::pin(request.render_for(None)).await {
        Ok(rendered) => Ok(images::in_manifests(rendered.manifests)),
        Err(error) => Err(format!(
            "a chart is copied without its images, unless you name each with --image; `helm template` with your values shows them. {error}"
        )),
    }
}

fn report(Discovered { images, notes, warnings }: Discovered) -> Vec<MirrorImage> {
    for note in notes {
        console::say(format_args!("note: {note}"));
    }
    warnings.iter().for_each(console::warn);
    images
}

/// Decides by spelling alone, so that a local file with a registry's name cannot redirect a push.
fn is_path(text: &str) -> bool {
    text.starts_with(['.', '/']) || has_extension(text, &["tar"])
}

fn has_extension(text: &str, extensions: &[&str]) -> bool {
    Path::new(text).extension().is_some_and(|end| extensions.iter().any(|known| end == *known))
}

fn read_key(path: &Path) -> Result<String> {
    let content = console::read_input(path)?;
    let text = document::decode(&content).with_context(|| console::input_name(path))?;
    Ok(text.replace("\r\n", "\n"))
}

async fn copy(plan: &CopyPlan<'_>, source: MirrorSource<'_>) -> Result<(), mirror::Error> {
    let progress = CopyProgress::default();
    let (blobs, bytes) = plan.totals();
    let report = async {
        loop {
            let before = progress.traffic.get();
            tokio::time::sleep(PROGRESS_INTERVAL).await;
            console::say(format_args!(
                "{} of {blobs} blobs, {} of {}; {}/s",
                progress.blobs.get(),
                text::size(progress.bytes.get()),
                text::size(bytes),
                text::size((progress.traffic.get() - before) / PROGRESS_INTERVAL.as_secs())
            ));
        }
    };
    tokio::select! {
        outcome = plan.run(source, &progress) => outcome,
        never = report => never,
    }
}

fn print_signing_note(catalog: &MirrorImage, remote: Option<&RegistryMirror>) -> Result<()> {
    if catalog.role == Role::FilteredCatalog {
        let sign = match remote {
            Some(remote) => format!(
                "run `cosign sign --key cosign.key {}`",
                remote.mirrored_name(&catalog.name)?.at(catalog.root.digest())
            ),
            None => "sign it once it is in a registry,".into(),
        };
        console::say(format_args!(
            "note: the filtered catalog has a new digest, which its publisher has not signed. For spec.verify, {sign} and add your public key; or mirror with --keep-catalog"
        ));
    }
    Ok(())
}
