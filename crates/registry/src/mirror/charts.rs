//! Finds the selected charts of a repository. An OCI chart is copied as it is, with its signatures. An
//! archive from an HTTP repository becomes the layer of a new OCI chart.

use std::collections::BTreeSet;

use oplift_api::{CatalogSpec, json::scalar_text, text};
use oplift_format::{
    catalog::{
        BundleEntry, Index,
        selection::{PackageFilter, Selection, SelectionError},
    },
    chart::Archive,
    document,
    reference::Reference,
};
use serde_json::Value;

use super::{
    Discovered, DiscoveryError, Error, MirrorImage, Role, discover::find_all, in_parallel,
};
use crate::{
    Packed, RegistryClient, blocking,
    catalog::{self, Tags},
    chart::{self, ArchiveLocation, ArchiveRequest},
    media_type,
};

/// Which charts to mirror.
pub struct ChartsRequest {
    /// The Catalog that would serve them from where they are.
    pub source: CatalogSpec,
    /// Empty means all.
    pub choices: Vec<PackageFilter>,
    /// Images that no chart shows.
    pub added: Vec<Reference>,
    /// Prefixes of images to leave out.
    pub skipped: Vec<String>,
    pub jobs: usize,
}

enum FoundChart {
    /// Its name, and its reference by digest.
    InRegistry(Reference, Reference),
    Packed(Box<MirrorImage>),
}

/// `images_of` finds the images that a chart runs, which takes Helm. Its error becomes a warning.
pub async fn discover_charts(
    client: &RegistryClient,
    request: &ChartsRequest,
    images_of: impl AsyncFn(&Archive) -> Result<BTreeSet<String>, String>,
) -> Result<Discovered, Error> {
    let source = &request.source;
    let (repository, signers) = (catalog::helm_repository(source)?, catalog::signers(source)?);
    let name =
        repository.as_ref().map_or_else(|| source.repositories.concat(), ToString::to_string);
    let refused = |cause| Error::Selection { catalog: name.clone(), cause };
    let mut tags = Tags::default();
    let content = catalog::poll(source, client, None, &mut tags).await?;
    let (mut index, faults) = content.map(|it| (it.index, it.faults)).unwrap_or_default();
    index.packages.retain(|_, package| package.is_chart());
    if index.packages.is_empty() {
        let cause = if faults.is_empty() { "only bundles".into() } else { text::some_of(&faults) };
        return Err(refused(DiscoveryError::NoCharts(cause)));
    }

    let selected = select(&index, &request.choices).map_err(refused)?;
    let lookups = selected.into_iter().map(async |entry| {
        let wanted = ArchiveRequest {
            entry,
            repository: repository.as_ref(),
            mirrors: &[],
            signers: signers.as_ref(),
            ignores_digest: false,
        };
        let archive = client.chart_archive(&wanted).await?;
        let related = images_of(&archive).await;
        let found = match wanted.locate()? {
            ArchiveLocation::Registry(image) => {
                let name = match tags.source_of(&image) {
                    Some(tagged) => tagged.clone(),
                    None if image.digest().is_some() => image.tagged(chart::tag(&entry.version)),
                    None => image.clone(),
                };
                FoundChart::InRegistry(name, image.at(&client.chart_digest(&image).await?))
            }
            ArchiveLocation::Http(repository, _) => {
                let name = repository.image_name(&archive.metadata.name);
                let name = name.ok_or_else(|| refused(DiscoveryError::NoImageName))?;
                let (packed, tag) = blocking(move || pack(&archive)).await;
                let root = client.read_manifest(&name.at(&client.pin(packed))).await?;
                let (name, below) = (name.tagged(tag), Vec::new());
                FoundChart::Packed(MirrorImage { name, role: Role::Chart, root, below }.into())
            }
        };
        Ok((found, related))
    });
    let mut discovered = Discovered { warnings: faults, ..Discovered::default() };
    let (mut images, mut wanted) = (Vec::new(), Vec::new());
    let mut related: BTreeSet<String> = request.added.iter().map(ToString::to_string).collect();
    for (found, its_images) in in_parallel(request.jobs, lookups).await? {
        match its_images {
            Ok(names) => related.extend(names),
            // A missing Helm is the same problem for every chart.
            Err(cause) if discovered.warnings.contains(&cause) => {}
            Err(cause) => discovered.warnings.push(cause),
        }
        match found {
            FoundChart::InRegistry(name, pinned) => wanted.push((Role::Chart, name, pinned)),
            FoundChart::Packed(image) => images.push(*image),
        }
    }
    let related = discovered.related(related, &request.skipped).into_iter();
    wanted.extend(related.map(|image| (Role::Related, image.clone(), image)));
    images.extend(find_all(client, wanted.into_iter(), request.jobs).await?);
    images.sort_by_cached_key(|image| (image.role, image.name.to_string()));
    Ok(Discovered { images, ..discovered })
}

fn select<'a>(
    index: &'a Index,
    choices: &[PackageFilter],
) -> Result<Vec<&'a BundleEntry>, DiscoveryError> {
    let selection = Selection::new(index, choices).map_err(|error| match error {
        SelectionError::UnknownPackage { name, similar: None } => {
            DiscoveryError::UnknownChart { name, known: text::some_of(index.packages.keys()) }
        }
        other => DiscoveryError::Filter(other.into()),
    })?;
    let selected = index.packages.values().flat_map(|package| {
        let entries = package.bundles.values();
        entries.filter(|entry| choices.is_empty() || selection.has(&package.name, &entry.name))
    });
    Ok(selected.collect())
}

/// An OCI chart with the archive unchanged, and the tag that `helm push` would give it.
fn pack(archive: &Archive) -> (Packed, String) {
    let files = archive.files().unwrap_or_default();
    let documents = files.get("Chart.yaml").and_then(|text| document::read(text).ok());
    let fields = documents.into_iter().flatten().next().map(|it| it.value);
    let fields = fields.unwrap_or_default();
    // YAML may have read a number where Helm wants a string.
    let texts = ["apiVersion", "name", "appVersion", "kubeVersion", "description", "type"];
    let texts = texts.into_iter().filter_map(|key| Some((key, scalar_text(&fields[key])?)));
    let mut config = texts.collect::<Value>();
    let has_prefix = fields["version"].as_str().is_some_and(|text| text.starts_with('v'));
    let (prefix, version) = (if has_prefix { "v" } else { "" }, &archive.metadata.version);
    config["version"] = format!("{prefix}{version}").into();
    config["deprecated"] = archive.metadata.deprecated.into();
    let config = (media_type::CHART_CONFIG, config.to_string().into());
    let packed = Packed::from_blobs(config, (media_type::CHART_ARCHIVE, archive.bytes().into()));
    (packed, format!("{prefix}{}", chart::tag(version)))
}
