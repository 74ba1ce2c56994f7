//! Loads a Catalog's content from its registry or its chart repository.

mod repositories;

use oplift_api::{CatalogSpec, Reason, conditions::Reportable, digest::Digest};
use oplift_format::{
    catalog::{Index, Snapshot, Trust},
    reference::Reference,
};

use crate::{
    ImageContent, RegistryClient, Signers, blocking,
    chart::{InvalidRepositoryUrl, OCI_SCHEME, RepositoryUrl},
    signature::InvalidSigners,
};

pub use self::repositories::Tags;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Registry(#[from] crate::Error),
    #[error(transparent)]
    InvalidSigners(#[from] InvalidSigners),
    #[error("{field}: {cause}")]
    InvalidReference { field: &'static str, cause: <Reference as std::str::FromStr>::Err },
    #[error("spec.repositories: {0} names one image; leave out the tag or digest")]
    NotARepository(String),
    #[error("spec.helmRepository: {0}")]
    InvalidUrl(#[from] InvalidRepositoryUrl),
}

impl Error {
    /// The digest that failed signature verification, if that is the error.
    pub fn unsigned(&self) -> Option<&Digest> {
        match self {
            Self::Registry(crate::Error::Unverified { digest, .. }) => Some(digest),
            _ => None,
        }
    }
}

impl Reportable for Error {
    fn reason(&self) -> Reason {
        match self {
            Self::Registry(error) => error.reason(),
            Self::InvalidSigners(_)
            | Self::InvalidReference { .. }
            | Self::NotARepository(_)
            | Self::InvalidUrl(_) => Reason::InvalidSpec,
        }
    }
}

/// Parses `spec.verify`, if it is set.
pub fn signers(spec: &CatalogSpec) -> Result<Option<Signers>, Error> {
    Ok(spec.verify.as_ref().map(Signers::from_spec).transpose()?)
}

/// Parses `spec.helmRepository`, if it is set.
pub fn helm_repository(spec: &CatalogSpec) -> Result<Option<RepositoryUrl>, Error> {
    Ok(spec.helm_repository.as_deref().map(str::parse).transpose()?)
}

/// Parses an item of `spec.repositories`.
fn repository(name: &str) -> Result<Reference, Error> {
    let name = name.strip_prefix(OCI_SCHEME).unwrap_or(name);
    let repository = name
        .parse()
        .map_err(|cause| Error::InvalidReference { field: "spec.repositories", cause })?;
    if name.rsplit('/').next().is_some_and(|last| last.contains([':', '@'])) {
        return Err(Error::NotARepository(name.into()));
    }
    Ok(repository)
}

/// The hosts that a login without a host of its own is for: those that the content is listed at.
pub fn login_hosts(spec: &CatalogSpec) -> Vec<String> {
    let listed = spec.repositories.iter().filter_map(|name| {
        Some(repository(name).ok()?.through(&spec.mirrors).ok()?.registry().into())
    });
    listed.chain(helm_repository(spec).ok().flatten().map(|url| url.host().into())).collect()
}

/// The current content, or `None` if it still has the `known` digest.
pub async fn poll(
    spec: &CatalogSpec,
    client: &RegistryClient,
    known: Option<&Digest>,
    tags: &mut Tags,
) -> Result<Option<Snapshot>, Error> {
    let signers = signers(spec)?;
    if let Some(repository) = helm_repository(spec)? {
        // An index has no signature. Each archive is verified when it is downloaded.
        let content = client.chart_index(&repository, spec, known).await?;
        return Ok(content.map(|it| Snapshot { trust: initial_trust(signers.as_ref()), ..it }));
    }
    let Some(image) = &spec.image else {
        return repositories::poll(spec, client, signers.as_ref(), known, tags).await;
    };
    let reference: Reference =
        image.parse().map_err(|cause| Error::InvalidReference { field: "spec.image", cause })?;
    let digest = client.digest(&reference).await?;
    if let Some(signers) = &signers {
        client.verify(&reference, &digest, signers).await?;
    }
    if known == Some(&digest) {
        return Ok(None);
    }
    let image = client.image(&reference.at(&digest)).await?;
    let layers = client.layers(&image, ImageContent::Catalog).await?;
    let (index, diagnostics) = blocking(move || Index::read(&layers)).await?;
    let mut faults: Vec<String> = diagnostics.iter().map(ToString::to_string).collect();
    if index.packages.is_empty() && faults.is_empty() {
        faults.push(format!("{reference} has no packages"));
    }
    Ok(Some(Snapshot { digest, index, faults, trust: initial_trust(signers.as_ref()) }))
}

fn initial_trust(signers: Option<&Signers>) -> Trust {
    Trust { keys: signers.map(Signers::fingerprints).unwrap_or_default(), has_refused: false }
}

/// Whether the spec still accepts every signer that may have signed the content.
pub fn is_trusted(content: &Snapshot, spec: &CatalogSpec) -> bool {
    let used = &content.trust.keys;
    spec.verify.as_ref().is_none_or(|verify| {
        !used.is_empty() && Signers::fingerprints_of(verify).is_ok_and(|it| used.is_subset(&it))
    })
}

#[cfg(test)]
mod tests {
    use oplift_api::json::{self, Edit};
    use serde_json::{Value, json};
    use sigstore_verify::trust_root::SIGSTORE_PRODUCTION_TRUSTED_ROOT;

    use super::*;

    /// An ECDSA P-256 key, in the form of `cosign.pub`.
    const PUBLIC_KEY: &str = "-----BEGIN PUBLIC KEY-----
MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEnBoXu2IeYs/MbIpebC1wrPZZRdt9
djq0FRhwHK6VTR5cLlTzb32VgjJ2sn/rF60qe7WbQnSyq32y77namnvXOQ==
-----END PUBLIC KEY-----
";

    #[test]
    fn keys_that_are_given_as_advised_are_read() {
        let read = |texts: &[&str]| {
            signers(&json::typed(json!({"verify": {"publicKeys": texts}})).unwrap())
        };
        let without_header = PUBLIC_KEY.split_once('\n').unwrap().1;
        for (wrong, advice) in [
            (&["cosign.pub"][..], "give the content of cosign.pub"),
            (&[without_header], PUBLIC_KEY.lines().next().unwrap()),
            (&[], "there is no public key; give one"),
        ] {
            let message = read(wrong).err().unwrap().to_string();
            assert!(message.contains(advice), "{message}");
        }
        assert_eq!(read(&[PUBLIC_KEY]).unwrap().unwrap().fingerprints().len(), 1);
    }

    #[test]
    fn content_stays_trusted_while_the_root_and_the_identities_only_grow() {
        let spec = |root: &Value, subject: &str| -> CatalogSpec {
            let identities = json!([{"issuer": "a", "subject": subject}]);
            json::typed(
                json!({"verify": {"identities": identities, "trustedRoot": root.to_string()}}),
            )
            .unwrap()
        };
        let loaded_under = |root| {
            let trust = initial_trust(signers(&spec(root, "b")).unwrap().as_ref());
            Snapshot {
                digest: Digest::sha256(""),
                index: Index::default(),
                faults: Vec::new(),
                trust,
            }
        };
        let full: Value = serde_json::from_str(SIGSTORE_PRODUCTION_TRUSTED_ROOT).unwrap();
        let mut smaller = full.clone();
        smaller.list(&["certificateAuthorities"]).remove(0);
        assert!(is_trusted(&loaded_under(&smaller), &spec(&full, "b")));
        assert!(!is_trusted(&loaded_under(&full), &spec(&smaller, "b")));
        assert!(!is_trusted(&loaded_under(&full), &spec(&full, "other")));
    }
}
