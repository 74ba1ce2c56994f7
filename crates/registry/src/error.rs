//! What can go wrong with a registry. No variant holds a credential or a signed URL.

use oplift_api::{Reason, conditions::StatusMessage, digest::Digest};
use oplift_format::{
    files, layers,
    reference::{InvalidMirror, Reference},
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot set up the registry client: {0}")]
    Setup(String),

    #[error("cannot reach the registry for {subject}: {cause}; {hint}")]
    Unreachable { subject: String, cause: String, hint: &'static str },

    #[error(
        "the registry denied access to {subject}, {tried}; check the name, and the login's rights"
    )]
    Denied { subject: String, tried: String },

    #[error("cannot get a login for {subject}: {cause}")]
    Credentials { subject: String, cause: String },

    #[error("the registry has no {0}; check the name, or push it")]
    NotFound(String),

    #[error("the registry refused {subject}: {cause}")]
    Refused { subject: String, cause: String },

    #[error(
        "{subject} is corrupt: content that should have the digest {expected} has {actual}; push it again"
    )]
    Corrupt { subject: String, expected: Digest, actual: Digest },

    #[error(
        "{subject} is truncated: {digest} ended after {received} of {expected} bytes; push it again if this lasts"
    )]
    Truncated { subject: String, digest: Digest, received: u64, expected: u64 },

    #[error("{subject} is over the limit of {limit}")]
    TooLarge { subject: String, limit: String },

    #[error("{subject} is not usable: {cause}")]
    Unusable { subject: String, cause: String },

    #[error(
        "{repository}@{digest} is not trusted: {cause}; sign it with `cosign sign --key`, or add its signer's public key"
    )]
    Unverified { repository: String, digest: Digest, cause: &'static str },

    #[error("a layer of {subject} is not usable: {cause}")]
    Layer { subject: String, cause: layers::Error },

    #[error("the cache failed: {0}; choose another with --cache-dir")]
    Cache(#[from] files::Error),

    #[error(transparent)]
    Disk(files::Error),
}

impl Error {
    /// Whether the registry, rather than what was asked of it, is at fault.
    pub fn is_unreachable(&self) -> bool {
        matches!(self, Self::Unreachable { .. })
    }

    /// Whether this concerns one image's content, and not the way to the registry.
    pub fn is_about_content(&self) -> bool {
        !matches!(
            self,
            Self::Setup(_)
                | Self::Unreachable { .. }
                | Self::Denied { .. }
                | Self::Credentials { .. }
                | Self::Cache(_)
                | Self::Disk(_)
        )
    }

    pub(super) fn unusable(reference: &Reference, cause: impl std::fmt::Display) -> Self {
        Self::Unusable { subject: reference.to_string(), cause: cause.to_string() }
    }
}

impl From<Error> for StatusMessage {
    fn from(error: Error) -> Self {
        let reason = match error {
            Error::Unreachable { .. } => Reason::RegistryUnreachable,
            Error::Unverified { .. } => Reason::Unverified,
            _ => Reason::RegistryError,
        };
        reason.with_message(error)
    }
}

impl From<Box<InvalidMirror>> for Error {
    fn from(error: Box<InvalidMirror>) -> Self {
        Self::unusable(&error.reference, &error)
    }
}
