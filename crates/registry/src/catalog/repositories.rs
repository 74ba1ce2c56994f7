//! A catalog made of repositories whose version tags are bundles.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use oplift_api::{
    CatalogSpec, Mirror,
    digest::Digest,
    version::{self, Version},
};
use oplift_format::{
    bundle::Bundle,
    catalog::{
        Index, Snapshot, add,
        blob::BundleBlob,
        edges::{DECLARED, Declared},
    },
    property::{self, PackageVersion, Property},
    reference::Reference,
};

use super::Error;
use crate::{Client, Keys, blocking};

const PARALLEL_PULLS: usize = 8;

/// What each version tag stood for when it was last looked up. A poll looks up only the others.
#[derive(Debug, Clone, Default)]
pub struct Tags(BTreeMap<String, Tagged>);

impl Tags {
    /// Where the tag is that a listed image was found under.
    pub fn source_of(&self, image: &Reference) -> Option<&Reference> {
        let tag = self.0.values().find(|tag| tag.reference.at(&tag.digest) == *image)?;
        Some(&tag.source)
    }
}

#[derive(Debug, Clone)]
struct Tagged {
    version: Version,
    reference: Reference,
    /// Where it is pulled from, which may be a mirror.
    source: Reference,
    digest: Digest,
}

pub(super) async fn poll(
    spec: &CatalogSpec,
    client: &Client,
    keys: Option<&Keys>,
    known: Option<&Digest>,
    tags: &mut Tags,
) -> Result<Option<Snapshot>, Error> {
    let (names, mut repositories) = (&spec.repositories, Vec::new());
    for name in names {
        repositories.push(semver_tags(name, &spec.mirrors, client, tags).await?);
    }
    tags.0 =
        repositories.iter().flatten().map(|tag| (tag.source.to_string(), tag.clone())).collect();
    // Of two tags for one image, such as `1.0.0` and `v1.0.0`, one is kept.
    for tags in &mut repositories {
        let mut seen = BTreeSet::new();
        tags.retain(|tag| seen.insert(tag.digest.clone()));
    }
    let listing =
        repositories.iter().flatten().map(|tag| format!("{} {}", tag.reference, tag.digest));
    let digest = Digest::sha256(listing.collect::<Vec<_>>().join("\n"));
    if known == Some(&digest) {
        return Ok(None);
    }
    let (mut blobs, mut faults, mut trust) = (Vec::new(), Vec::new(), super::trust_under(keys));
    for (name, tags) in names.iter().zip(repositories) {
        if tags.is_empty() {
            faults.push(format!("{name} has no tag that is a version, such as 1.2.3 or v1.2.3"));
        }
        let pulls: Vec<_> = tags.iter().map(|tag| pull_entry(tag, client, keys)).collect();
        let pulled: Vec<_> = stream::iter(pulls).buffered(PARALLEL_PULLS).collect().await;
        let (mut entries, mut broken) = (Vec::new(), Vec::new());
        for (tag, entry) in tags.iter().zip(pulled) {
            let entry = match entry {
                Err(error) if error.is_about_content() => {
                    trust.has_refused |= matches!(error, crate::Error::Unverified { .. });
                    Err(error.to_string())
                }
                entry => entry?,
            };
            match entry {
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
    let (index, problems) = Index::from_blobs(blobs, "spec.repositories");
    faults.extend(problems.iter().map(ToString::to_string));
    Ok(Some(Snapshot { digest, index, faults, trust }))
}

/// By ascending version.
async fn semver_tags(
    name: &str,
    mirrors: &[Mirror],
    client: &Client,
    known: &Tags,
) -> Result<Vec<Tagged>, Error> {
    let invalid =
        |cause: &dyn std::fmt::Display| Error::Spec(format!("spec.repositories: {cause}"));
    let repository: Reference = name.parse().map_err(|error| invalid(&error))?;
    if name.rsplit('/').next().is_some_and(|last| last.contains([':', '@'])) {
        return Err(invalid(&format!("{name} names one image; leave out the tag or digest")));
    }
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
        Ok(Tagged { version, reference, source, digest })
    });
    let lookups: Vec<_> = lookups.collect();
    let found: Vec<Result<Tagged, crate::Error>> =
        stream::iter(lookups).buffered(PARALLEL_PULLS).collect().await;
    // Some registries go on listing a tag whose image was deleted.
    let found = found.into_iter().filter(|tag| !matches!(tag, Err(crate::Error::NotFound(_))));
    Ok(found.collect::<Result<_, _>>()?)
}

/// The inner error says why the bundle's files cannot be read.
async fn pull_entry(
    tag: &Tagged,
    client: &Client,
    keys: Option<&Keys>,
) -> Result<Result<BundleBlob, String>, crate::Error> {
    if let Some(keys) = keys {
        client.verify(&tag.source, &tag.digest, keys).await?;
    }
    let files = client.bundle(&tag.source.at(&tag.digest)).await?;
    let pinned = tag.reference.at(&tag.digest);
    Ok(blocking(move || {
        let bundle = Bundle::parse(&files).map_err(|problem| problem.to_string())?;
        Ok(add::entry(&bundle, &pinned.to_string()))
    })
    .await)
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
        // Not pinned, which would be to vouch for it.
        image: tag.reference.to_string(),
        properties: vec![
            Property::new(property::PACKAGE, &identity),
            Property::new(DECLARED, &Declared { channels, ..Declared::default() }),
        ],
        related_images: Vec::new(),
    })
}
