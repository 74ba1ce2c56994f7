//! Finds every image that the selected packages need. Writes only to the cache.

use std::collections::{BTreeMap, BTreeSet};

use oplift_format::{
    bundle::{Bundle, images},
    catalog::{
        Index,
        blob::{Blob, IndexMask},
        read,
        selection::{PackageFilter, Selection},
    },
    diagnostic::Diagnostic,
    files::Files,
    reference::Reference,
};

use super::{DiscoveryError, Error, MirrorImage, MirrorSource, Role, attachments, in_parallel};
use crate::{ImageContent, Packed, RegistryClient, Signers, blocking};

/// What to mirror.
pub struct MirrorRequest {
    pub catalog: Reference,
    /// The packages to mirror. Empty means all.
    pub choices: Vec<PackageFilter>,
    /// Copy the catalog image unfiltered, even if only some packages are selected.
    pub keep_catalog: bool,
    /// Related images that no bundle names.
    pub added: Vec<Reference>,
    /// Prefixes of related images to leave out.
    pub skipped: Vec<String>,
    pub signers: Option<Signers>,
    pub jobs: usize,
}

#[derive(Default)]
pub struct Discovered {
    /// Sorted by role, then by name.
    pub images: Vec<MirrorImage>,
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
}

/// The images that the catalog lists for the selected packages, and the filtered catalog.
#[derive(Default)]
struct SelectedContent {
    bundles: BTreeSet<String>,
    related: BTreeSet<String>,
    filtered: Option<Packed>,
    discovered: Discovered,
}

pub async fn discover(
    client: &RegistryClient,
    request: &MirrorRequest,
) -> Result<Discovered, Error> {
    let pinned = request.catalog.at(&client.digest(&request.catalog).await?);
    check_signature(client, &pinned, request).await?;
    let files = client.files(&client.image(&pinned).await?, ImageContent::Catalog).await?;
    let choices = request.choices.clone();
    let keep_catalog = request.keep_catalog;
    let selected = blocking(move || select_content(&files, &choices, keep_catalog)).await;
    let SelectedContent { bundles, mut related, filtered, mut discovered } = selected
        .map_err(|cause| Error::Selection { catalog: request.catalog.to_string(), cause })?;

    let (role, pinned) = match filtered {
        Some(packed) => (Role::FilteredCatalog, pinned.at(&client.pin(packed))),
        None => (Role::Catalog, pinned),
    };
    let name = if request.catalog.digest().is_some() { &pinned } else { &request.catalog };
    let mut wanted = BTreeMap::from([(name.to_string(), (role, name.clone(), pinned.clone()))]);

    let bundles = discovered.references(bundles);
    let inspections = bundles.iter().map(|bundle| inspect_bundle(client, bundle, request));
    for (name, (pinned, images)) in
        bundles.iter().zip(in_parallel(request.jobs, inspections).await?)
    {
        match images {
            Ok(images) => related.extend(images),
            Err(cause) => discovered.warnings.push(format!(
                "only the related images that the catalog lists for {name} are copied: {cause}"
            )),
        }
        wanted.entry(name.to_string()).or_insert((Role::Bundle, name.clone(), pinned));
    }
    related.extend(request.added.iter().map(ToString::to_string));
    for image in discovered.related(related, &request.skipped) {
        wanted.entry(image.to_string()).or_insert((Role::Related, image.clone(), image));
    }
    discovered.images = find_all(client, wanted.into_values(), request.jobs).await?;
    Ok(discovered)
}

impl Discovered {
    /// These images, without those that start with one of the `skipped` prefixes.
    pub(super) fn related(
        &mut self,
        names: BTreeSet<String>,
        skipped: &[String],
    ) -> Vec<Reference> {
        let mut images = self.references(names);
        let is_skipped =
            |image: &mut Reference| skipped.iter().any(|it| image.to_string().starts_with(it));
        self.notes.extend(images.extract_if(.., is_skipped).map(|it| format!("leaving out {it}")));
        images
    }

    fn references(&mut self, names: BTreeSet<String>) -> Vec<Reference> {
        // One image may be written in several ways.
        let mut unique = BTreeMap::new();
        for name in names.into_iter().filter(|name| !name.is_empty()) {
            match name.parse::<Reference>() {
                Ok(mut image) => {
                    // Drop a tag that comes with a digest, since the tag may have moved.
                    if let Some(digest) = image.digest() {
                        image = image.at(&digest);
                    }
                    unique.insert(image.to_string(), image);
                }
                Err(error) => self.warnings.push(format!("not copied: {error}")),
            }
        }
        unique.into_values().collect()
    }
}

fn select_content(
    files: &Files,
    choices: &[PackageFilter],
    keep_catalog: bool,
) -> Result<SelectedContent, DiscoveryError> {
    let (index, diagnostics) = Index::from_files(files);
    let mut selected = SelectedContent::default();
    let mut selection = (!choices.is_empty())
        .then(|| Selection::new(&index, choices))
        .transpose()
        .map_err(|error| DiscoveryError::Filter(error.into()))?;
    match selection.as_mut().filter(|selection| !keep_catalog && !selection.is_everything()) {
        Some(selection) => {
            let kept =
                selection.filter(files).map_err(|error| DiscoveryError::Filter(error.into()))?;
            selected.filtered = Some(Packed::catalog(&kept).map_err(DiscoveryError::Pack)?);
        }
        None if index.packages.is_empty() => return Err(DiscoveryError::EmptyCatalog),
        None => selected.discovered.warnings.extend(diagnostics.iter().map(ToString::to_string)),
    }
    let images = |blob| match blob {
        Blob::Bundle(bundle)
            if selection.as_ref().is_none_or(|s| s.has(&bundle.package, &bundle.name)) =>
        {
            Some((bundle.image, bundle.related_images))
        }
        _ => None,
    };
    read::for_each(files, IndexMask, images, |located| {
        if let Some((image, related)) = located.blob {
            selected.bundles.insert(image);
            selected.related.extend(related.into_iter().map(|related| related.image));
        }
    });
    if let Some(selection) = selection {
        selected.discovered.notes = selection.notes;
        selected.discovered.warnings.extend(selection.warnings);
    }
    Ok(selected)
}

async fn check_signature(
    client: &RegistryClient,
    pinned: &Reference,
    request: &MirrorRequest,
) -> Result<(), Error> {
    if let Some(signers) = &request.signers {
        client.verify(pinned, &client.digest(pinned).await?, signers).await?;
    }
    Ok(())
}

/// Returns the bundle's pinned reference and the images in its manifests, since a catalog's
/// `relatedImages` may be incomplete.
async fn inspect_bundle(
    client: &RegistryClient,
    name: &Reference,
    request: &MirrorRequest,
) -> Result<(Reference, Result<BTreeSet<String>, Diagnostic>), Error> {
    let pinned = name.at(&client.digest(name).await?);
    if name.digest().is_none() {
        check_signature(client, &pinned, request).await?;
    }
    let files = client.bundle(&pinned).await?;
    let images = blocking(move || Bundle::parse(&files).map(|bundle| images::in_bundle(&bundle)));
    Ok((pinned, images.await))
}

/// Published bundles often name images that no longer exist, so all such errors are reported
/// together.
pub(super) async fn find_all(
    client: &RegistryClient,
    wanted: impl Iterator<Item = (Role, Reference, Reference)>,
    jobs: usize,
) -> Result<Vec<MirrorImage>, Error> {
    let lookups =
        wanted.map(async |(role, name, pinned)| match find(client, role, name, &pinned).await {
            Err(Error::Registry(error)) if role == Role::Related => Ok(Err(error)),
            found => found.map(Ok),
        });
    let mut images = Vec::new();
    let mut unavailable = Vec::new();
    for found in in_parallel(jobs, lookups).await? {
        match found {
            Ok(found) => images.extend(found),
            Err(error) => unavailable.push(error),
        }
    }
    if !unavailable.is_empty() {
        return Err(Error::UnavailableImages(unavailable));
    }
    images.sort_by_cached_key(|image| (image.role, image.name.to_string()));
    images.dedup_by(|a, b| a.name == b.name);
    Ok(images)
}

/// Fetches the manifests of an image and of its attachments.
async fn find(
    client: &RegistryClient,
    role: Role,
    name: Reference,
    pinned: &Reference,
) -> Result<Vec<MirrorImage>, Error> {
    let image = MirrorSource::Registry(client)
        .image(name, role, client.read_manifest(pinned).await?)
        .await?;
    let mut found = attachments::find(client, &image).await?;
    found.push(image);
    Ok(found)
}
