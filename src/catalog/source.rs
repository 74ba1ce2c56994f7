//! Loading a Catalog's content from its registry.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};

use super::{
    Index, add,
    blob::BundleBlob,
    edges::{DECLARED, Declared},
};
use crate::{
    api::{CatalogSpec, Reason, conditions::Explanation},
    bundle::Bundle,
    digest::Digest,
    property::{self, PackageVersion, Property},
    registry::{self, Client, Content, Reference},
    sync::blocking,
    version::{self, Version},
};

const PARALLEL_PULLS: usize = 8;

/// A catalog's content at one moment.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub digest: Digest,
    pub index: Index,
    /// What is wrong with it. The index holds the rest.
    pub faults: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Registry(#[from] registry::Error),
    #[error("{0}")]
    Spec(String),
}

impl From<Error> for Explanation {
    fn from(error: Error) -> Self {
        match error {
            Error::Registry(error) => error.into(),
            Error::Spec(message) => Reason::InvalidSpec.because(message),
        }
    }
}

/// The current content, or `None` if it still has the `known` digest.
pub async fn poll(
    spec: &CatalogSpec,
    client: &Client,
    known: Option<&Digest>,
) -> Result<Option<Snapshot>, Error> {
    let Some(image) = &spec.image else {
        return poll_repositories(&spec.repositories, client, known).await;
    };
    let reference: Reference =
        image.parse().map_err(|error| Error::Spec(format!("spec.image: {error}")))?;
    let digest = client.digest(&reference).await?;
    if known == Some(&digest) {
        return Ok(None);
    }
    let image = client.image(&reference.at(&digest)).await?;
    let files = client.files(&image, Content::Catalog).await?;
    let (index, problems) = blocking(move || Index::of(&files)).await;
    let mut faults: Vec<String> = problems.iter().map(ToString::to_string).collect();
    if index.packages.is_empty() && faults.is_empty() {
        faults.push(format!("{reference} has no packages"));
    }
    Ok(Some(Snapshot { digest, index, faults }))
}

struct Tagged {
    version: Version,
    reference: Reference,
    digest: Digest,
}

async fn poll_repositories(
    names: &[String],
    client: &Client,
    known: Option<&Digest>,
) -> Result<Option<Snapshot>, Error> {
    let mut repositories = Vec::new();
    for name in names {
        repositories.push(semver_tags(name, client).await?);
    }
    let listing =
        repositories.iter().flatten().map(|tag| format!("{} {}", tag.reference, tag.digest));
    let digest = Digest::of(listing.collect::<Vec<_>>().join("\n"));
    if known == Some(&digest) {
        return Ok(None);
    }
    let (mut blobs, mut faults) = (Vec::new(), Vec::new());
    for (name, tags) in names.iter().zip(repositories) {
        if tags.is_empty() {
            faults.push(format!("{name} has no tag that is a version, such as 1.2.3 or v1.2.3"));
        }
        let pulls: Vec<_> = tags.iter().map(|tag| pull_entry(tag, client)).collect();
        let pulled: Vec<_> = stream::iter(pulls).buffered(PARALLEL_PULLS).collect().await;
        let (mut entries, mut broken) = (Vec::new(), Vec::new());
        for (tag, entry) in tags.iter().zip(pulled) {
            match entry? {
                Ok(entry) => entries.push((tag.version.clone(), entry)),
                Err(cause) => {
                    faults.push(format!("{}: {cause}", tag.reference));
                    broken.push(tag);
                }
            }
        }
        let stand_ins: Vec<_> = broken.iter().filter_map(|tag| stand_in(tag, &entries)).collect();
        for entry in entries.into_iter().map(|(_, entry)| entry).chain(stand_ins) {
            faults.extend(
                add::to_blobs(&mut blobs, entry).err().map(|error| format!("{name}: {error}")),
            );
        }
    }
    let (index, problems) = Index::of_blobs(blobs, "spec.repositories");
    faults.extend(problems.iter().map(ToString::to_string));
    Ok(Some(Snapshot { digest, index, faults }))
}

/// By ascending version. Of two tags for one image, such as `1.0.0` and `v1.0.0`, one is kept.
async fn semver_tags(name: &str, client: &Client) -> Result<Vec<Tagged>, Error> {
    let invalid =
        |cause: &dyn std::fmt::Display| Error::Spec(format!("spec.repositories: {cause}"));
    let repository: Reference = name.parse().map_err(|error| invalid(&error))?;
    if name.rsplit('/').next().is_some_and(|last| last.contains([':', '@'])) {
        return Err(invalid(&format!("{name} names one image; leave out the tag or digest")));
    }
    let tags = client.tags(&repository).await?;
    let versions: BTreeMap<_, _> = tags
        .iter()
        .filter_map(|tag| Some(((version::from_tag(tag)?, tag), repository.with_tag(tag).ok()?)))
        .collect();
    let lookups = versions.into_iter().map(|((version, _), reference)| async move {
        let digest = client.digest(&reference).await?;
        Ok(Tagged { version, reference, digest })
    });
    let lookups: Vec<_> = lookups.collect();
    let found: Vec<Result<Tagged, registry::Error>> =
        stream::iter(lookups).buffered(PARALLEL_PULLS).collect().await;
    // Some registries go on listing a tag whose image was deleted.
    let found = found.into_iter().filter(|tag| !matches!(tag, Err(registry::Error::NotFound(_))));
    let mut tags = found.collect::<Result<Vec<_>, _>>()?;
    let mut seen = BTreeSet::new();
    tags.retain(|tag| seen.insert(tag.digest.clone()));
    Ok(tags)
}

/// The outer error fails the poll. The inner one is the fault of this bundle alone.
async fn pull_entry(
    tag: &Tagged,
    client: &Client,
) -> Result<Result<BundleBlob, String>, registry::Error> {
    let pinned = tag.reference.at(&tag.digest);
    match client.bundle(&pinned).await {
        Ok(files) => Ok(blocking(move || {
            let bundle = Bundle::parse(&files).map_err(|problem| problem.to_string())?;
            Ok(add::entry(&bundle, &pinned.to_string()))
        })
        .await),
        Err(error) if error.is_about_content() => Ok(Err(error.to_string())),
        Err(error) => Err(error),
    }
}

/// An entry for a broken tag that is all there is of a minor between two others. Without it, edges
/// by version would lead past that minor; with it, an upgrade stops there and says why.
fn stand_in(tag: &Tagged, sound: &[(Version, BundleBlob)]) -> Option<BundleBlob> {
    let minor = |version: &Version| (version.major, version.minor);
    let (version, next) =
        sound.iter().find(|(version, _)| minor(version) >= minor(&tag.version))?;
    if minor(version) == minor(&tag.version) {
        return None;
    }
    let channels = property::values::<Declared>(&next.properties, DECLARED).pop()?.channels;
    let identity = PackageVersion {
        package_name: next.package.clone(),
        version: tag.version.to_string(),
        release: String::new(),
    };
    Some(BundleBlob {
        name: format!("{}.v{}", next.package, tag.version),
        package: next.package.clone(),
        image: tag.reference.at(&tag.digest).to_string(),
        properties: vec![
            Property::new(property::PACKAGE, &identity),
            Property::new(DECLARED, &Declared { channels, ..Declared::default() }),
        ],
        related_images: Vec::new(),
    })
}
