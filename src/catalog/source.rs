//! Loading a Catalog's content from its registry.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Index, Tags, repositories};
use crate::{
    api::{CatalogSpec, Reason, conditions::Explanation},
    digest::Digest,
    registry::{self, Client, Content, Keys, Reference},
    sync::blocking,
};

/// A catalog's content at one moment.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub digest: Digest,
    pub index: Index,
    /// What is wrong with it. The index holds the rest.
    pub faults: Vec<String>,
    #[serde(default)]
    pub trust: Trust,
}

/// How content was checked, so that it is not used under a stricter spec than it passed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Trust {
    /// The fingerprints of the keys that were accepted. With none, nothing was checked.
    keys: BTreeSet<Digest>,
    /// Whether a tag was left out for its signature.
    pub has_refused: bool,
}

impl Trust {
    pub(super) fn under(keys: Option<&Keys>) -> Self {
        Self { keys: keys.map(Keys::fingerprints).unwrap_or_default(), has_refused: false }
    }

    /// Whether every key that may have vouched for the content is still accepted.
    pub fn satisfies(&self, spec: &CatalogSpec) -> bool {
        let is_accepted =
            |keys: Keys| !self.keys.is_empty() && self.keys.is_subset(&keys.fingerprints());
        keys(spec).is_ok_and(|keys| keys.is_none_or(is_accepted))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Registry(#[from] registry::Error),
    #[error("{0}")]
    Spec(String),
}

impl Error {
    pub fn unsigned(&self) -> Option<&Digest> {
        match self {
            Self::Registry(registry::Error::Unverified { digest, .. }) => Some(digest),
            _ => None,
        }
    }
}

impl From<Error> for Explanation {
    fn from(error: Error) -> Self {
        match error {
            Error::Registry(error) => error.into(),
            Error::Spec(message) => Reason::InvalidSpec.because(message),
        }
    }
}

/// The keys that a Catalog demands a signature by, if it does.
pub fn keys(spec: &CatalogSpec) -> Result<Option<Keys>, Error> {
    let parsed = spec.verify.as_ref().map(|verify| {
        let texts = verify.public_keys.iter().enumerate();
        Keys::parse(
            texts.map(|(at, text)| (format!("spec.verify.publicKeys[{at}]"), text.as_str())),
        )
    });
    parsed.transpose().map_err(Error::Spec)
}

/// The current content, or `None` if it still has the `known` digest.
pub async fn poll(
    spec: &CatalogSpec,
    client: &Client,
    known: Option<&Digest>,
    tags: &mut Tags,
) -> Result<Option<Snapshot>, Error> {
    let keys = keys(spec)?;
    let Some(image) = &spec.image else {
        return repositories::poll(spec, client, keys.as_ref(), known, tags).await;
    };
    let reference: Reference =
        image.parse().map_err(|error| Error::Spec(format!("spec.image: {error}")))?;
    let digest = client.digest(&reference).await?;
    if let Some(keys) = &keys {
        client.verify(&reference, &digest, keys).await?;
    }
    if known == Some(&digest) {
        return Ok(None);
    }
    let image = client.image(&reference.at(&digest)).await?;
    let layers = client.layers(&image, Content::Catalog).await?;
    let (index, problems) = blocking(move || Index::read(&layers)).await?;
    let mut faults: Vec<String> = problems.iter().map(ToString::to_string).collect();
    if index.packages.is_empty() && faults.is_empty() {
        faults.push(format!("{reference} has no packages"));
    }
    Ok(Some(Snapshot { digest, index, faults, trust: Trust::under(keys.as_ref()) }))
}
