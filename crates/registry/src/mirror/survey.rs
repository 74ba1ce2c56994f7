//! Finding every image that a part of a catalog needs. Nothing is written but the cache.

use std::collections::{BTreeMap, BTreeSet, btree_map::Entry};

use oplift_api::text;
use oplift_format::{
    bundle::{Bundle, images},
    catalog::{
        Index,
        blob::{Blob, IndexMask},
        read,
        selection::{PackageFilter, Selection},
    },
    files::Files,
    reference::Reference,
};

use super::{Error, Image, Role, Source, attachments, in_parallel};
use crate::{Client, Content, Keys, Packed, blocking};

/// What to mirror.
pub struct Order {
    pub catalog: Reference,
    /// None stands for everything.
    pub choices: Vec<PackageFilter>,
    /// Whether the catalog itself is copied as it is, whatever is chosen.
    pub keep_catalog: bool,
    /// Prefixes of related images to leave out.
    pub skipped: Vec<String>,
    pub keys: Option<Keys>,
    pub jobs: usize,
}

#[derive(Default)]
pub struct Survey {
    /// By role, then name.
    pub images: Vec<Image>,
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
}

/// What the catalog's files say of the choice.
#[derive(Default)]
struct Reading {
    bundles: BTreeSet<String>,
    related: BTreeSet<String>,
    filtered: Option<Packed>,
    survey: Survey,
}

pub async fn survey(client: &Client, order: &Order) -> Result<Survey, Error> {
    let pinned = order.catalog.at(&client.digest(&order.catalog).await?);
    check_signature(client, &pinned, order).await?;
    let files = client.files(&client.image(&pinned).await?, Content::Catalog).await?;
    let (choices, keep_catalog) = (order.choices.clone(), order.keep_catalog);
    let reading = blocking(move || read_choice(&files, &choices, keep_catalog)).await;
    let Reading { bundles, mut related, filtered, mut survey } =
        reading.map_err(|cause| Error::Refused(format!("{}: {cause}", order.catalog)))?;

    let (role, pinned) = match filtered {
        Some(packed) => (Role::FilteredCatalog, pinned.at(&client.stash(&packed)?)),
        None => (Role::Catalog, pinned),
    };
    let name = order.catalog.digest().map_or(&order.catalog, |_| &pinned);
    let mut wanted = BTreeMap::from([(name.to_string(), (role, name.clone(), pinned.clone()))]);

    let bundles = survey.references(bundles);
    let opened = bundles.iter().map(|bundle| open_bundle(client, bundle, order));
    for (name, (pinned, images)) in bundles.iter().zip(in_parallel(order.jobs, opened).await?) {
        match images {
            Ok(images) => related.extend(images),
            Err(cause) => survey.warnings.push(format!(
                "only the related images that the catalog lists for {name} are copied: {cause}"
            )),
        }
        wanted.entry(name.to_string()).or_insert((Role::Bundle, name.clone(), pinned));
    }
    for image in survey.references(related) {
        let Entry::Vacant(entry) = wanted.entry(image.to_string()) else { continue };
        if order.skipped.iter().any(|prefix| entry.key().starts_with(prefix)) {
            survey.notes.push(format!("leaving out {image}"));
        } else {
            entry.insert((Role::Related, image.clone(), image));
        }
    }
    survey.images = find_all(client, wanted.into_values(), order.jobs).await?;
    Ok(survey)
}

impl Survey {
    fn references(&mut self, names: BTreeSet<String>) -> Vec<Reference> {
        let parsed = names.into_iter().filter(|name| !name.is_empty()).filter_map(|name| {
            let parsed = name.parse::<Reference>();
            let parsed =
                parsed.inspect_err(|error| self.warnings.push(format!("not copied: {error}")));
            // Beside a digest, a tag means nothing, and may have moved since.
            parsed
                .ok()
                .map(|image| image.digest().map_or(image.clone(), |digest| image.at(&digest)))
        });
        // One image may have been written in several ways.
        let unique: BTreeMap<_, _> = parsed.map(|image| (image.to_string(), image)).collect();
        unique.into_values().collect()
    }
}

fn read_choice(
    files: &Files,
    choices: &[PackageFilter],
    keep_catalog: bool,
) -> Result<Reading, String> {
    let (index, faults) = Index::from_files(files);
    let mut reading = Reading::default();
    let mut selection = (!choices.is_empty())
        .then(|| Selection::new(&index, choices))
        .transpose()
        .map_err(|error| error.to_string())?;
    match selection.as_mut().filter(|selection| !keep_catalog && !selection.is_everything()) {
        Some(selection) => {
            let packed =
                Packed::catalog(&selection.filter(files).map_err(|error| error.to_string())?);
            reading.filtered = Some(packed.map_err(|error| error.to_string())?);
        }
        None if index.packages.is_empty() => return Err("it has no packages".into()),
        None => reading.survey.warnings.extend(faults.iter().map(ToString::to_string)),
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
            reading.bundles.insert(image);
            reading.related.extend(related.into_iter().map(|related| related.image));
        }
    });
    if let Some(selection) = selection {
        reading.survey.notes = selection.notes;
        reading.survey.warnings.extend(selection.warnings);
    }
    Ok(reading)
}

async fn check_signature(client: &Client, pinned: &Reference, order: &Order) -> Result<(), Error> {
    if let Some(keys) = &order.keys {
        client.verify(pinned, &client.digest(pinned).await?, keys).await?;
    }
    Ok(())
}

/// The bundle by digest, and the images that it names: a catalog need not list all that a mirror
/// will redirect.
async fn open_bundle(
    client: &Client,
    name: &Reference,
    order: &Order,
) -> Result<(Reference, Result<BTreeSet<String>, String>), Error> {
    let pinned = name.at(&client.digest(name).await?);
    if name.digest().is_none() {
        check_signature(client, &pinned, order).await?;
    }
    let files = client.bundle(&pinned).await?;
    let images = blocking(move || Bundle::parse(&files).map(|bundle| images::in_bundle(&bundle)));
    Ok((pinned, images.await.map_err(|problem| problem.to_string())))
}

/// Published bundles often name images that are gone, so all of those are reported at once.
async fn find_all(
    client: &Client,
    wanted: impl Iterator<Item = (Role, Reference, Reference)>,
    jobs: usize,
) -> Result<Vec<Image>, Error> {
    let lookups =
        wanted.map(async |(role, name, exactly)| match find(client, role, name, &exactly).await {
            Err(Error::Registry(error)) if role == Role::Related => Ok(Err(error)),
            found => found.map(Ok),
        });
    let (mut images, mut lost) = (Vec::new(), Vec::<crate::Error>::new());
    for found in in_parallel(jobs, lookups).await? {
        match found {
            Ok(found) => images.extend(found),
            Err(error) => lost.push(error),
        }
    }
    if !lost.is_empty() {
        return Err(Error::Lost(lost));
    }
    images.sort_by_cached_key(|image| (image.role, image.name.to_string()));
    images.dedup_by(|a, b| a.name == b.name);
    Ok(images)
}

/// An image, and what is attached to it.
async fn find(
    client: &Client,
    role: Role,
    name: Reference,
    exactly: &Reference,
) -> Result<Vec<Image>, Error> {
    let image =
        Source::Registry(client).image(name, role, client.read_manifest(exactly).await?).await?;
    let mut found = attachments::of(client, &image).await?;
    found.push(image);
    Ok(found)
}

pub(super) fn describe_lost(lost: &[crate::Error]) -> String {
    let lines: Vec<String> = lost.iter().map(|error| format!("  {error}")).collect();
    format!(
        "{} cannot be had; --skip-image leaves out one that you can do without:\n{}",
        text::count(lost.len(), "related image"),
        lines.join("\n")
    )
}
