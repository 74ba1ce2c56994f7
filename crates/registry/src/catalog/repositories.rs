//! Builds a catalog from repositories whose version tags are bundles or charts.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use oplift_api::{
    CatalogSpec, Mirror,
    digest::Digest,
    version::{self, Version},
};
use oplift_format::{
    bundle::Bundle,
    catalog::{
        BundleEntry, Index, Package, Snapshot, add,
        blob::BundleBlob,
        edges::{DECLARED, DeclaredEdges},
    },
    diagnostic::Diagnostic,
    property::{self, PackageVersion, Property},
    reference::Reference,
};

use super::Error;
use crate::{
    RegistryClient, Signers, blocking,
    chart::{OCI_SCHEME, OciChart},
};

const PARALLEL_REPOSITORIES: usize = 4;
const PARALLEL_PULLS: usize = 8;

/// The digest of each version tag at its last lookup. A poll resolves only tags that are not in
/// here.
#[derive(Debug, Clone, Default)]
pub struct Tags(BTreeMap<String, ResolvedTag>);

impl Tags {
    /// The tag that a catalog image was found under, with mirrors applied.
    pub fn source_of(&self, image: &Reference) -> Option<&Reference> {
        let tag = self.0.values().find(|tag| tag.reference.at(&tag.digest) == *image)?;
        Some(&tag.source)
    }
}

#[derive(Debug, Clone)]
struct ResolvedTag {
    version: Version,
    reference: Reference,
    /// Where it is pulled from, which may be a mirror.
    source: Reference,
    digest: Digest,
}

/// What a tag holds.
enum Tagged {
    Bundle(BundleBlob),
    Chart(OciChart),
}

pub(super) async fn poll(
    spec: &CatalogSpec,
    client: &RegistryClient,
    signers: Option<&Signers>,
    known: Option<&Digest>,
    tags: &mut Tags,
) -> Result<Option<Snapshot>, Error> {
    let names = &spec.repositories;
    let listings: Vec<_> =
        names.iter().map(|name| semver_tags(name, &spec.mirrors, client, tags)).collect();
    let mut repositories: Vec<_> =
        stream::iter(listings).buffered(PARALLEL_REPOSITORIES).try_collect().await?;
    tags.0 =
        repositories.iter().flatten().map(|tag| (tag.source.to_string(), tag.clone())).collect();
    // Of two tags for one image, such as `1.0.0` and `v1.0.0`, one is kept.
    for tags in &mut repositories {
        let mut seen = BTreeSet::new();
        tags.retain(|tag| seen.insert(tag.digest.clone()));
    }
    let lines =
        repositories.iter().flatten().map(|tag| format!("{} {}", tag.reference, tag.digest));
    let digest = Digest::sha256(lines.collect::<Vec<_>>().join("\n"));
    if known == Some(&digest) {
        return Ok(None);
    }
    let mut blobs = Vec::new();
    let mut charts = Vec::new();
    let mut faults = Vec::new();
    let mut trust = super::initial_trust(signers);
    let pulls: Vec<_> =
        repositories.iter().flatten().map(|tag| pull_entry(tag, client, signers)).collect();
    let mut pulled = stream::iter(pulls).buffered(PARALLEL_PULLS);
    for (name, tags) in names.iter().zip(&repositories) {
        if tags.is_empty() {
            faults.push(format!("{name} has no tag that is a version, such as 1.2.3 or v1.2.3"));
        }
        let pulled: Vec<_> = pulled.by_ref().take(tags.len()).collect().await;
        let mut entries = Vec::new();
        let mut broken = Vec::new();
        for (tag, entry) in tags.iter().zip(pulled) {
            let entry = match entry {
                Err(error) if error.is_about_content() => {
                    trust.has_refused |= matches!(error, crate::Error::Unverified { .. });
                    Err(error.to_string())
                }
                entry => entry?.map_err(|diagnostic| diagnostic.to_string()),
            };
            match entry {
                Ok(Tagged::Bundle(entry)) => entries.push((tag.version.clone(), entry)),
                Ok(Tagged::Chart(chart)) => charts.push((tag, chart)),
                Err(cause) => {
                    faults.push(format!("{}: {cause}", tag.reference));
                    broken.push(tag);
                }
            }
        }
        let placeholders: Vec<_> =
            broken.iter().filter_map(|tag| placeholder_entry(tag, &entries)).collect();
        for entry in entries.into_iter().map(|(_, entry)| entry).chain(placeholders) {
            if let Err(error) = add::to_blobs(&mut blobs, entry) {
                faults.push(format!("{name}: {error}"));
            }
        }
    }
    let (mut index, diagnostics) = Index::from_blobs(blobs, "spec.repositories");
    faults.extend(diagnostics.iter().map(ToString::to_string));
    faults.extend(add_charts(&mut index, charts));
    Ok(Some(Snapshot { digest, index, faults, trust }))
}

/// Returns the faults.
fn add_charts(index: &mut Index, mut charts: Vec<(&ResolvedTag, OciChart)>) -> Vec<String> {
    // Of two images of one version, the one under that version's tag counts.
    charts.sort_by_key(|(tag, chart)| tag.version != chart.metadata.version);
    let mut faults = Vec::new();
    for (tag, OciChart { metadata, archive_digest, .. }) in charts {
        let name = &metadata.name;
        let package =
            index.packages.entry(name.clone()).or_insert_with(|| Package::for_chart(name));
        if !package.bundles.is_empty() && !package.is_chart() {
            faults.push(format!(
                "{} is a chart, but {name} also has bundles; give each kind a Catalog of its own",
                tag.reference
            ));
            continue;
        }
        let url = format!("{OCI_SCHEME}{}", tag.reference.at(&tag.digest));
        let entry = BundleEntry::from_chart(&metadata, url, Some(archive_digest));
        package.bundles.entry(entry.name.clone()).or_insert(entry);
    }
    faults
}

/// Resolves a repository's version tags, in ascending order of version.
async fn semver_tags(
    name: &str,
    mirrors: &[Mirror],
    client: &RegistryClient,
    known: &Tags,
) -> Result<Vec<ResolvedTag>, Error> {
    let repository = super::repository(name)?;
    let tags = client.tags(&repository.through(mirrors).map_err(crate::Error::from)?).await?;
    let versions: BTreeMap<_, _> = tags
        .iter()
        .filter_map(|tag| Some(((version::from_tag(tag)?, tag), repository.with_tag(tag).ok()?)))
        .collect();
    let lookups = versions.into_iter().map(|((version, _), reference)| async move {
        let source = reference.through(mirrors)?;
        let digest = match known.0.get(&source.to_string()) {
            Some(tag) => tag.digest.clone(),
            None => client.digest(&source).await?,
        };
        Ok(ResolvedTag { version, reference, source, digest })
    });
    let lookups: Vec<_> = lookups.collect();
    let found: Vec<Result<ResolvedTag, crate::Error>> =
        stream::iter(lookups).buffered(PARALLEL_PULLS).collect().await;
    // Some registries still list a tag whose image was deleted.
    let found = found.into_iter().filter(|tag| !matches!(tag, Err(crate::Error::NotFound(_))));
    Ok(found.collect::<Result<_, _>>()?)
}

/// The inner error says why the bundle's files cannot be read.
async fn pull_entry(
    tag: &ResolvedTag,
    client: &RegistryClient,
    signers: Option<&Signers>,
) -> Result<Result<Tagged, Diagnostic>, crate::Error> {
    if let Some(signers) = signers {
        client.verify(&tag.source, &tag.digest, signers).await?;
    }
    let source = tag.source.at(&tag.digest);
    if let Some(chart) = client.chart(&source).await? {
        return Ok(Ok(Tagged::Chart(chart)));
    }
    let files = client.bundle(&source).await?;
    let pinned = tag.reference.at(&tag.digest);
    Ok(blocking(move || {
        let bundle = Bundle::parse(&files)?;
        Ok(Tagged::Bundle(add::entry(&bundle, &pinned.to_string())))
    })
    .await)
}

/// A placeholder for a broken tag whose minor version has no valid bundle. Without it, an upgrade
/// would skip that minor version. With it, the upgrade stops there and reports the error.
fn placeholder_entry(tag: &ResolvedTag, valid: &[(Version, BundleBlob)]) -> Option<BundleBlob> {
    let minor = |version: &Version| (version.major, version.minor);
    let (version, next) =
        valid.iter().find(|(version, _)| minor(version) >= minor(&tag.version))?;
    if minor(version) == minor(&tag.version) {
        return None;
    }
    let channels = property::values::<DeclaredEdges>(&next.properties, DECLARED).pop()?.channels;
    let identity = PackageVersion {
        package_name: next.package.clone(),
        version: tag.version.to_string(),
        release: String::new(),
    };
    Some(BundleBlob {
        name: format!("{}.v{}", next.package, tag.version),
        package: next.package.clone(),
        // Not pinned to a digest, because a pinned image counts as verified.
        image: tag.reference.to_string(),
        properties: vec![
            Property::new(property::PACKAGE, &identity),
            Property::new(DECLARED, &DeclaredEdges { channels, ..DeclaredEdges::default() }),
        ],
        related_images: Vec::new(),
    })
}
